//! `cargo xtask exam` grades what the agent says about the cases in `exam/cases`.
//!
//! A [`case`] is [installed](install), and then [run] in a guest while the agent records. The [`judge`]
//! replays that recording. The recording and its [`grades`] are kept, so that CI can judge them again
//! without a guest. `docs/internals/contributing.md` says how to add a case.

mod case;
mod grades;
mod install;
mod judge;
mod run;
pub mod sizes;

use std::{path::Path, sync::Mutex, thread};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

pub use self::install::install_servers;
use self::{
    case::{Case, Kind, State},
    grades::Grades,
    judge::{Grade, Judgement, Report},
    run::{Outcome, Run},
};
use crate::{
    cargo,
    guest::{Guest, quote},
    root,
    test::in_lanes,
    tools,
};

/// Only a run with this seed is kept.
const USUAL_SEED: u64 = 2;
/// This page has the table of first runs.
const PAGE: &str = "docs/measurements.md";

#[derive(clap::Args)]
pub struct Args {
    /// Folders of exam/cases, or FOLDER/VARIANT; the default is all of them
    cases: Vec<String>,
    /// Check on this machine that the programs do what their story says, with and without the fix
    #[arg(long, conflicts_with = "replay")]
    rehearse: bool,
    /// Grade what `inspect --for 20s` says of leaks and healthy programs on this machine, and keep nothing
    #[arg(long, conflicts_with_all = ["replay", "rehearse"])]
    inspect: bool,
    /// Judge the kept recordings with the present engine, and keep any better grade
    #[arg(long)]
    replay: bool,
    /// Draw other limits and rates in the cases that were made here, and keep nothing
    #[arg(long, conflicts_with = "replay")]
    seed: Option<u64>,
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    let cases = Case::named(&args.cases)?;
    if args.replay {
        return replay(sh, &cases, Grades::save);
    }
    // The copy keeps a build from changing the agent during a long exam.
    let copies = sh.create_temp_dir()?;
    let agent = copies.path().join("nodescope");
    if !args.rehearse {
        sh.copy_file(cargo::build(sh, &[])?.get("nodescope")?, &agent)?;
    }
    let mut installed = Vec::new();
    for case in &cases {
        installed.push(install::install(sh, case).with_context(|| case.name.clone())?);
    }
    let seed = args.seed.unwrap_or(USUAL_SEED);
    let runs = cases.iter().zip(&installed);
    let runs: Vec<_> =
        runs.map(|(case, installed)| Run { case, installed, seed, is_control: false }).collect();
    if args.inspect {
        return inspect(sh, &agent, &runs);
    }
    if args.rehearse { rehearse(sh, &runs) } else { sit(sh, &agent, &runs, args.seed.is_none()) }
}

/// The part of the exam that CI runs: no case that has passed may fail, and the docs must be true.
pub fn check(sh: &Shell) -> Result<()> {
    let cases = Case::named(&[])?;
    replay(sh, &cases, |_, case| {
        println!("`cargo xtask exam --replay {}` keeps that grade", case.name);
        Ok(())
    })?;

    let mut first_runs = Vec::new();
    for case in cases.iter().filter(|case| !case.is_made_here()) {
        let grades = Grades::of(case)?;
        let grades = grades.with_context(|| format!("run `cargo xtask exam {}`", case.name))?;
        first_runs.extend(grades.first.map(|grade| (case.answer.kind, grade)));
    }
    let table = grades::table(first_runs);
    for page in ["README.md", PAGE] {
        ensure!(sh.read_file(page)?.contains(&table), "{page} must have this table:\n{table}");
    }
    Ok(())
}

/// Installs a case, and returns the lines that let a guest's tests start its driver as `$DRIVER`.
pub fn prelude(sh: &Shell, name: &str) -> Result<String> {
    let installed = install::install(sh, &Case::named(&[name.into()])?[0])?;
    let driver = quote(run::runner(&installed));
    Ok(format!("export DRIVER={driver}\n{}\n", run::cache_binaries(&installed)))
}

/// The programs mostly wait, so all of them run at once.
fn rehearse(sh: &Shell, runs: &[Run]) -> Result<()> {
    tools::busybox(sh)?;
    let controls = runs.iter().filter(|run| run.case.has_control());
    let all = runs.iter().copied().chain(controls.map(|run| Run { is_control: true, ..*run }));
    let is_true = |run: Run| {
        let outcome = Shell::new().map_err(Into::into).and_then(|sh| run.rehearse(&sh));
        let name = format!("{}{}", run.case.name, if run.is_control { ", fixed" } else { "" });
        match &outcome {
            Ok(outcome) => println!("{name}: {}", outcome.describe()),
            Err(error) => println!("{name}: FAILED: {error:#}"),
        }
        outcome.is_ok()
    };
    let failures = thread::scope(|scope| {
        let threads: Vec<_> = all.map(|run| scope.spawn(move || is_true(run))).collect();
        threads
            .into_iter()
            .map(thread::ScopedJoinHandle::join)
            .filter(|end| !matches!(end, Ok(true)))
            .count()
    });
    ensure!(failures == 0, "{failures} rehearsals went against their story");
    Ok(())
}

/// All rehearsals share one CPU, so only a few run at once.
fn inspect(sh: &Shell, agent: &Path, runs: &[Run]) -> Result<()> {
    const AT_ONCE: usize = 7;
    tools::busybox(sh)?;
    let inspect_one = |run: &Run| -> Result<_> {
        let output = run.inspect(&Shell::new()?, agent).with_context(|| run.case.name.clone())?;
        let judgement = judge::inspection(&run.case.answer, &output);
        Ok((run.case.answer.kind, false, announce(run.case, judgement)))
    };
    let runs: Vec<_> = runs
        .iter()
        .filter(|run| matches!(run.case.answer.kind, Kind::Leak | Kind::Healthy))
        .collect();
    let mut results = Vec::new();
    for batch in runs.chunks(AT_ONCE) {
        thread::scope(|scope| {
            let threads: Vec<_> =
                batch.iter().map(|run| scope.spawn(|| inspect_one(run))).collect();
            results.extend(threads.into_iter().map(|thread| thread.join().expect("no run panics")));
        });
    }
    summarize(&results.into_iter().collect::<Result<Vec<_>>>()?);
    Ok(())
}

/// Runs each case in a guest of its own.
fn sit(sh: &Shell, agent: &Path, runs: &[Run], keeps: bool) -> Result<()> {
    Guest::default().install(sh)?;
    let results = Mutex::new(Vec::new());
    let ran = in_lanes(runs, |sh, run| {
        let case = run.case;
        let sit_one = || {
            let share = Guest::share(sh, &format!("exam-{}", case.flat_name()))?;
            let outcome = run.in_guest(sh, agent, &share)?;
            println!("{}: {}", case.name, outcome.describe());
            let recording = share.join("recording");
            let report = Report::replay(sh, agent, &recording, &outcome.cgroup)?;
            sh.write_file(share.join("story"), report.story())?;
            let grade = announce(case, report.judge(&case.answer, &outcome));
            results.lock().expect("no lane panics").push((case.answer.kind, outcome.died, grade));
            if keeps { keep(sh, case, grade, outcome, &recording) } else { Ok(()) }
        };
        sit_one().with_context(|| case.name.clone())
    });
    summarize(&results.into_inner()?);
    ran
}

fn keep(sh: &Shell, case: &Case, grade: Grade, outcome: Outcome, recording: &Path) -> Result<()> {
    let first = match Grades::of(case)? {
        Some(kept) => {
            ensure!(kept.now != Grade::Right || grade == Grade::Right, "it has passed before");
            kept.first
        }
        None if case.state == State::Fresh => Some(grade),
        None => None,
    };
    // Nothing that is kept may show where this checkout or its cache is.
    let mut text = sh.read_file(recording)?;
    let home = std::env::home_dir().context("there is no home directory")?;
    for (path, name) in [(root(), "nodescope"), (&tools::cache(), "packages"), (&home, "home")] {
        text = text.replace(&format!("{}/", path.display()), &format!("/{name}/"));
    }
    let packed = cmd!(sh, "gzip -9n").stdin(text).quiet().output()?.stdout;
    sh.write_file(case.kept().join("recording.jsonl.gz"), packed)?;
    Grades { first, now: grade, outcome }.save(case)
}

/// Judges the kept recordings again. `on_change` gets the new grades of a case that did not pass before.
fn replay(
    sh: &Shell,
    cases: &[Case],
    on_change: impl Fn(&Grades, &Case) -> Result<()>,
) -> Result<()> {
    let agent = cargo::build(sh, &[])?.get("nodescope")?;
    let mut results = Vec::new();
    let mut lost = Vec::new();
    for case in cases {
        let Some(kept) = Grades::of(case)? else { continue };
        let recording = case.kept().join("recording.jsonl.gz");
        let report = Report::replay(sh, &agent, &recording, &kept.outcome.cgroup)?;
        let grade = announce(case, report.judge(&case.answer, &kept.outcome));
        results.push((case.answer.kind, kept.outcome.died, grade));
        match kept.now {
            before if before == grade => {}
            Grade::Right => lost.push(case.name.as_str()),
            _ => on_change(&Grades { now: grade, ..kept }, case)?,
        }
    }
    summarize(&results);
    ensure!(lost.is_empty(), "these cases no longer pass: {}", lost.join(", "));
    Ok(())
}

fn announce(case: &Case, Judgement { grade, said }: Judgement) -> Grade {
    println!("{:<8}{}: {said:.400}", format!("{grade:?}"), case.name);
    grade
}

/// Each result has the kind of its case, and whether the workload died.
fn summarize(results: &[(Kind, bool, Grade)]) {
    println!("\n{}", grades::table(results.iter().map(|(kind, _, grade)| (*kind, *grade))));
    let forecasts = results.iter().filter(|(kind, ..)| *kind == Kind::Forecast);
    if let Some(f1) = grades::f1(forecasts.map(|(_, died, grade)| (*died, *grade))) {
        println!("The forecasts have an F1 score of {f1:.2}.");
    }
}

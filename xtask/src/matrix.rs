//! `cargo xtask matrix`: the end-to-end tests on every supported kernel, and the table that says so.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use crate::{
    arm64,
    guest::Guest,
    root,
    test::{self, ON_EVERY_HOOK},
};

const PAGE: &str = "docs/reference/kernels.md";
const MARKS: [&str; 2] = ["<!-- matrix -->\n", "<!-- /matrix -->"];

#[derive(clap::Args)]
pub struct Args {
    /// Run only these rows, such as 5.10 or no-psi. The table is written once every row has passed
    rows: Vec<String>,
}

struct Row {
    name: &'static str,
    guest: Guest,
    /// Each kind of hook, with the tests that run on it.
    runs: Vec<(&'static str, Vec<&'static str>)>,
    gaps: &'static [Gap],
}

/// Something that a kernel cannot do. A test is skipped only because of a gap.
struct Gap {
    /// The text for the table's last column.
    what: &'static str,
    /// The probe that cannot attach. The tests fail if it does attach, or if another probe does not.
    probe: Option<&'static str>,
    tests: &'static [&'static str],
}

const NO_COOKIES: Gap = Gap {
    what: "parses are not seen, because parser probes need Linux 5.15",
    probe: Some("parsers"),
    tests: &["parsers::", "discovery::", "harm::", "trace::it_attaches_to_parsers"],
};

const fn cannot(what: &'static str) -> Gap {
    Gap { what, probe: None, tests: &[] }
}

fn rows() -> [Row; 7] {
    let on = |kernel: &str| Guest { kernel: kernel.into(), one_thread: true, ..Guest::default() };
    let every_hook = |best| {
        let first =
            [&ON_EVERY_HOOK[..], &["parsers::", "harm::", "pressure::", "trace::"]].concat();
        vec![(best, first), ("kprobe", ON_EVERY_HOOK.into()), ("tracepoint", ON_EVERY_HOOK.into())]
    };
    // Of the programs with parsers, the arm64 guest has only those written in Go.
    let of_arm64: Vec<_> = ON_EVERY_HOOK
        .into_iter()
        .filter(|module| *module != "discovery::")
        .chain(["discovery::so_is_a_restart"])
        .collect();
    let leaks_in_go =
        ["leaks::the_heap_profile", "leaks::without_a_profile", "leaks::goroutines_are"];
    let in_go =
        ["parsers::each_go_library", "parsers::viper_has", "parsers::a_parser_that_recurses"];
    let row = |name, guest, runs, gaps| Row { name, guest, runs, gaps };
    [
        row(
            "7.3",
            on("7.3"),
            every_hook("fentry"),
            const { &[cannot("[preemption](#preemption) can hide a load from fentry")] as &[_] },
        ),
        row("6.1", on("6.1"), every_hook("fentry"), &[]),
        row("6.12", on("6.12"), every_hook("fentry"), &[]),
        row(
            "5.10",
            on("5.10"),
            every_hook("auto"),
            const {
                &[NO_COOKIES, cannot("fentry cannot time stalls, so `auto` uses a kprobe for them")]
            },
        ),
        row(
            "arm64",
            on("6.1-arm64"),
            vec![
                ("kprobe", [&of_arm64[..], &in_go, &leaks_in_go].concat()),
                ("tracepoint", of_arm64),
            ],
            const { &[cannot("fentry needs Linux 6.4 on arm64")] },
        ),
        row(
            "cgroup-v1",
            Guest { cgroup_v1: true, ..on("6.1") },
            ["fentry", "kprobe", "tracepoint"].map(|hooks| (hooks, vec!["cgroup_v1::"])).into(),
            const { &[cannot("pressure and kernel memory are not seen")] },
        ),
        row(
            "no-psi",
            Guest { boot_flags: "psi=0".into(), ..on("6.12") },
            vec![("fentry", vec!["without_psi::", "kills::"])],
            const { &[cannot("pressure is not seen")] },
        ),
    ]
}

impl Row {
    fn share(&self) -> PathBuf {
        root().join("target/guest").join(format!("matrix-{}", self.name))
    }

    /// The script goes on after a failure, so that one boot shows every failure.
    fn script(&self) -> String {
        let lacks: Vec<_> = self.gaps.iter().filter_map(|gap| gap.probe).collect();
        let skips = self.gaps.iter().flat_map(|gap| gap.tests).flat_map(|test| ["--skip", test]);
        let mut script =
            format!("export TEST_LACKS={}\nuname -rm > /share/kernel\nset +e\n", lacks.join(","));
        for (hooks, modules) in &self.runs {
            let arguments: Vec<_> = modules.iter().copied().chain(skips.clone()).collect();
            script += "(set -e\n";
            script += &test::tests(hooks, &arguments);
            script += ")\n[ $? = 0 ] || failed=1\n";
        }
        script + "[ -z \"$failed\" ]"
    }

    /// Returns the row's line of the table, or `None` unless the row passed when it last ran.
    fn line(&self, sh: &Shell) -> Option<String> {
        let read = |name| sh.read_file(self.share().join(name)).ok();
        read("status").filter(|status| status.trim() == "0")?;
        let kernel = read("kernel")?;
        let hooks: Vec<_> = self.runs.iter().map(|(hooks, _)| *hooks).collect();
        let hooks = hooks.join(", ");
        let gaps: Vec<_> = self.gaps.iter().map(|gap| gap.what).collect();
        let gaps = gaps.join("; ");
        Some(format!("| {} | {} | {hooks} | passed | {gaps} |\n", self.name, kernel.trim()))
    }
}

pub fn run(sh: &Shell, Args { rows: wanted }: Args) -> Result<()> {
    let mut all = rows();
    let names = all.each_ref().map(|row| row.name);
    ensure!(
        wanted.iter().all(|name| names.contains(&name.as_str())),
        "the rows are {}",
        names.join(", ")
    );
    let chosen: Vec<_> = all
        .iter()
        .filter(|row| wanted.is_empty() || wanted.iter().any(|name| name == row.name))
        .collect();
    let mut preludes = BTreeMap::new();
    for row in &chosen {
        row.guest.install(sh)?;
        if let std::collections::btree_map::Entry::Vacant(entry) =
            preludes.entry(arm64::is_for(&row.guest.kernel))
        {
            entry.insert(test::prelude_for(sh, &row.guest)?);
        }
    }
    test::in_lanes(&chosen, |sh, row| {
        let script = preludes[&arm64::is_for(&row.guest.kernel)].clone() + &row.script();
        let ran = test::boot(sh, &format!("matrix-{}", row.name), &row.guest, &script);
        if let Err(error) = ran {
            eprintln!("error: {error:#}");
        }
        Ok(())
    })?;
    let failed: Vec<_> =
        chosen.iter().filter(|row| row.line(sh).is_none()).map(|row| row.name).collect();
    ensure!(failed.is_empty(), "these rows failed: {}", failed.join(", "));

    all.sort_by_key(|row| {
        row.name.split('.').map(|part| part.parse().unwrap_or(u32::MAX)).collect::<Vec<_>>()
    });
    let Some(lines) = all.iter().map(|row| row.line(sh)).collect::<Option<String>>() else {
        return Ok(());
    };
    let header = "| Row | Kernel | Hook kinds tested | Result | Limitations |";
    let table = format!("{header}\n|---|---|---|---|---|\n{lines}");
    let page = sh.read_file(PAGE)?;
    let start = page.find(MARKS[0]).context("the page has no mark before the table")?;
    let end = page.find(MARKS[1]).context("the page has no mark after the table")?;
    print!("{table}");
    Ok(sh.write_file(PAGE, [&page[..start], MARKS[0], &table, &page[end..]].concat())?)
}

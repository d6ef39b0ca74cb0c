//! `cargo xtask test`, and the end-to-end tests that it runs in guests.

use std::{iter, sync::Mutex, thread, time::Duration};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{
    arm64, cargo, debian, ebpf,
    guest::{Guest, Misemulated, quote},
    lint, step, tools, workloads,
};

const GUEST_LIMIT: Duration = Duration::from_mins(30);

/// These take too long for every run.
pub const FAULTS: [&str; 4] = ["caps::slow::", "faults::", "floods::", "outage::"];

/// The tests whose subjects differ with the kind of hook.
pub const ON_EVERY_HOOK: [&str; 6] =
    ["loads::", "kills::", "stalls::", "discovery::", "updates::seen::", "inotify::"];

#[derive(clap::Args)]
pub struct GuestArgs {
    #[command(flatten)]
    guest: Guest,
    /// The kind of hook that the agent uses
    #[arg(long, default_value = "auto")]
    hooks: String,
    /// Run this shell command instead of tests; $NODESCOPE and $ACTOR name the built programs
    #[arg(long, conflicts_with = "filters")]
    command: Option<String>,
    /// Run the tests whose names contain one of these
    #[arg(required_unless_present = "command")]
    filters: Vec<String>,
}

pub fn everything(sh: &Shell) -> Result<()> {
    lint::run(sh)?;
    step("eBPF objects", || ebpf::check(sh))?;
    // The fuzzers have no tests, and their features would have the agent compiled twice.
    let unit = cmd!(sh, "cargo test --locked --workspace --exclude fuzz");
    step("tests that need no kernel", || Ok(unit.run()?))?;

    let prelude = prelude(sh)?;
    let boots = boots();
    boots.iter().try_for_each(|(_, guest, _)| guest.install(sh).map(drop))?;
    two_at_once(&boots, |sh, (name, guest, runs)| {
        boot(sh, name, guest, &format!("{prelude}{}", runs.join("\n")))
    })
}

/// Guests spend much of their time waiting, so two at once finish sooner.
pub fn two_at_once<T: Sync>(
    all: &[T],
    work: impl Fn(&Shell, &T) -> Result<()> + Sync,
) -> Result<()> {
    let waiting = Mutex::new(all.iter());
    let lane = || {
        let sh = &Shell::new()?;
        iter::from_fn(|| waiting.lock().ok()?.next()).try_for_each(|next| work(sh, next))
    };
    thread::scope(|scope| {
        let other = scope.spawn(lane);
        lane().and(other.join().ok().context("a guest's thread panicked")?)
    })
}

pub fn boot(sh: &Shell, name: &str, guest: &Guest, script: &str) -> Result<()> {
    let boot = || guest.run(sh, &Guest::share(sh, name)?, script, GUEST_LIMIT);
    let twice =
        || boot().or_else(|error| if error.is::<Misemulated>() { boot() } else { Err(error) });
    step(&format!("guest {name}"), twice).with_context(|| name.to_owned())
}

/// Each guest, longest first, with its runs of the tests.
fn boots() -> [(&'static str, Guest, Vec<String>); 11] {
    let of_pods = ["incident::", "pods::", "security::", "updates::"];
    // Whatever is not named elsewhere runs in the first, so that no new module is left out.
    let elsewhere = [
        "parsers::",
        "cgroup_v1::",
        "forecast::",
        "runtime::",
        "without_psi::",
        "preempted::",
        "lockdown::",
        "soak::",
        "crowd::",
        "caps::",
        "costs::",
        "hangs::",
        "harm::",
    ];
    let elsewhere: Vec<_> = elsewhere
        .into_iter()
        .chain(of_pods)
        .chain(FAULTS)
        .flat_map(|module| ["--skip", module])
        .collect();
    let usual = Guest::default;
    [
        ("fentry", usual(), vec![tests("fentry", &elsewhere)]),
        (
            "fallbacks",
            usual(),
            vec![tests("kprobe", &ON_EVERY_HOOK), tests("tracepoint", &ON_EVERY_HOOK)],
        ),
        ("pods", usual(), vec![tests("fentry", &of_pods)]),
        ("parsers", Guest { one_thread: true, ..usual() }, vec![tests("fentry", &["parsers::"])]),
        ("harm", Guest { one_thread: true, ..usual() }, vec![tests("fentry", &["harm::"])]),
        ("hangs", Guest { one_thread: true, ..usual() }, vec![tests("fentry", &["hangs::"])]),
        (
            "counted",
            Guest { count_instructions: true, ..usual() },
            vec![tests("fentry", &["caps::", "costs::", "--skip", "caps::slow::"])],
        ),
        // Leaks take minutes, which pass quickly here, and at one pace however busy the host is.
        (
            "small",
            Guest { count_instructions: true, memory: 512, ..usual() },
            vec![tests("fentry", &["forecast::"]), tests("tracepoint", &["forecast::the_node"])],
        ),
        (
            "wide",
            Guest { cpus: 8, boot_flags: "psi=0".into(), ..usual() },
            vec![tests("fentry", &["runtime::", "without_psi::"])],
        ),
        (
            "preempted",
            Guest { boot_flags: "preempt=full".into(), ..usual() },
            vec![tests("fentry", &["preempted::"]), tests("auto", &["lockdown::"])],
        ),
        // Debian builds 6.12 without the v1 memory controller.
        (
            "cgroup-v1",
            Guest { cgroup_v1: true, kernel: "6.1".into(), ..usual() },
            vec![tests("fentry", &["cgroup_v1::"]), tests("tracepoint", &["cgroup_v1::"])],
        ),
    ]
}

pub fn guest(sh: &Shell, args: GuestArgs) -> Result<()> {
    let script = prelude_for(sh, &args.guest)?
        + &args.command.unwrap_or_else(|| tests(&args.hooks, &args.filters));
    args.guest.run(
        sh,
        &Guest::share(sh, &format!("manual-{}", std::process::id()))?,
        &script,
        GUEST_LIMIT,
    )
}

/// Runs tests in a guest whose idle time passes at once.
pub fn patiently(sh: &Shell, name: &str, modules: &[&str]) -> Result<()> {
    let script = prelude(sh)? + &tests("fentry", modules);
    Guest { count_instructions: true, ..Guest::default() }.run(
        sh,
        &Guest::share(sh, name)?,
        &script,
        3 * GUEST_LIMIT,
    )
}

/// The same in a guest with room for 2,500 pods.
pub fn crowd(sh: &Shell) -> Result<()> {
    let script = prelude(sh)? + &tests("fentry", &["crowd::"]);
    let guest = Guest { count_instructions: true, memory: 6144, ..Guest::default() };
    guest.run(sh, &Guest::share(sh, "crowd")?, &script, 3 * GUEST_LIMIT)
}

pub fn prelude_for(sh: &Shell, guest: &Guest) -> Result<String> {
    if arm64::is_for(&guest.kernel) { arm64::prelude(sh) } else { prelude(sh) }
}

/// Builds and installs what the tests run, and tells a guest's shell where each is.
fn prelude(sh: &Shell) -> Result<String> {
    let built = cargo::build(sh, &["--bins", "--example", "actor", "--test", "guest"])?;
    debian::require(sh, "tmux", "tmux")?;
    debian::require(sh, "bindfs", "bindfs")?;
    let prometheus = tools::prometheus(sh)?;
    let programs = [
        ("NODESCOPE", built.get("nodescope")?),
        ("ACTOR", built.get("actor")?),
        ("TESTS", built.get("guest")?),
        ("WORKLOADS", workloads::build(sh)?),
        ("JAEGER", tools::jaeger(sh)?),
        ("PROMETHEUS", prometheus.join("prometheus")),
        ("PROMTOOL", prometheus.join("promtool")),
    ];
    let exports = programs.map(|(name, path)| format!("export {name}={}\n", quote(path))).concat();
    // Copies, so that a build in the meantime cannot change them under the guest.
    Ok(exports
        + "mkdir bin; cp \"$NODESCOPE\" \"$ACTOR\" bin; cp \"$TESTS\" bin/tests
NODESCOPE=/scratch/bin/nodescope ACTOR=/scratch/bin/actor TESTS=/scratch/bin/tests\n")
}

/// The shell lines for one run of the tests. A filter that matches no test is a failure.
pub fn tests(hooks: &str, arguments: &[impl AsRef<str>]) -> String {
    let arguments: Vec<_> = arguments.iter().map(|argument| quote(argument.as_ref())).collect();
    let arguments = arguments.join(" ");
    // The tests' shared agent outlives them, and would go on watching the next run.
    format!(
        "echo '--hooks {hooks}'
         \"$TESTS\" --list {arguments} | grep -c ': test$' >> /share/counts
         TEST_HOOKS={hooks} \"$TESTS\" --nocapture --color never --test-threads 1 {arguments}
         while /run/busybox killall -q nodescope; do sleep 1; done"
    )
}

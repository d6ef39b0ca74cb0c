//! `cargo xtask test`, and the end-to-end tests that it runs in guests.

use std::time::Duration;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{
    cargo, ebpf,
    guest::{Guest, quote},
    lint, step, tools,
};

const GUEST_LIMIT: Duration = Duration::from_secs(20 * 60);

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
    step("tests that need no kernel", || Ok(cmd!(sh, "cargo test --locked --workspace").run()?))?;

    let prelude = prelude(sh)?;
    let boot = |name: &str, guest: Guest, runs: &[String]| {
        let script = format!("{prelude}{}", runs.join("\n"));
        step(&format!("guest: {name}"), || {
            guest.run(sh, &Guest::share(sh, name)?, &script, GUEST_LIMIT)
        })
    };
    let on_every_hook = ["loads::", "kills::", "stalls::"];
    let runs = [
        tests("fentry", &["--skip", "cgroup_v1::", "--skip", "forecast::"]),
        tests("kprobe", &on_every_hook),
        tests("tracepoint", &on_every_hook),
    ];
    boot("cgroup-v2", Guest::default(), &runs)?;
    // Leaks take minutes, which pass quickly here, and at the same pace however busy the host is.
    let small = Guest { count_instructions: true, memory: 512, ..Guest::default() };
    let runs = [tests("fentry", &["forecast::"]), tests("tracepoint", &["forecast::the_node"])];
    boot("small", small, &runs)?;
    let runs = ["fentry", "tracepoint"].map(|hooks| tests(hooks, &["cgroup_v1::"]));
    // Debian builds 6.12 without the v1 memory controller.
 boot("cgroup-v1", Guest { cgroup_v1: true, kernel: "6.1".into(), ..Guest::default() }, &runs)
}

pub fn guest(sh: &Shell, args: GuestArgs) -> Result<()> {
    let script = prelude(sh)? + &args.command.unwrap_or_else(|| tests(&args.hooks, &args.filters));
    args.guest.run(sh, &Guest::share(sh, "manual")?, &script, GUEST_LIMIT)
}

/// Builds and installs what the tests run, and tells a guest's shell where each is.
fn prelude(sh: &Shell) -> Result<String> {
    let built = cargo::build(sh, &["--bins", "--example", "actor", "--test", "guest"])?;
    let prometheus = tools::prometheus(sh)?;
    let programs = [
        ("NODESCOPE", built.get("nodescope")?),
        ("ACTOR", built.get("actor")?),
        ("TESTS", built.get("guest")?),
        ("JAEGER", tools::jaeger(sh)?),
        ("PROMETHEUS", prometheus.join("prometheus")),
        ("PROMTOOL", prometheus.join("promtool")),
    ];
    Ok(programs.map(|(name, path)| format!("export {name}={}\n", quote(path))).concat())
}

/// The shell lines for one run of the tests. A filter that matches no test is a failure.
fn tests(hooks: &str, arguments: &[impl AsRef<str>]) -> String {
    let arguments: Vec<_> = arguments.iter().map(|argument| quote(argument.as_ref())).collect();
    let arguments = arguments.join(" ");
    // The tests' shared agent outlives them, so they run in a PID namespace that ends with them.
    format!(
        "echo '--hooks {hooks}'\n\"$TESTS\" --list {arguments} | grep -c ': test$' >/dev/null\n\
         TEST_HOOKS={hooks} unshare --pid --fork --mount-proc \"$TESTS\" --nocapture --color never --test-threads 1 {arguments}"
    )
}

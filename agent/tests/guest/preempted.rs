//! Tests for a guest booted with `preempt=full`, where a task can be preempted inside a BPF
//! program.

use crate::harness::*;

const LOADS: f64 = 500.0;

/// Runs a reader that keeps preempting a task that opens files. Returns the number of loads that
/// the agent saw, and the number of BPF program runs that the kernel skipped.
fn interrupted(hooks: &str) -> (f64, f64) {
    let busy = Cgroup::new("busy");
    let urgent = Cgroup::new("urgent");
    let flags = ["--hooks", hooks, "--parser-probes", "false"];
    let agent = Agent::start_with(Agent::command(), &flags);
    let files = directory(&[("app.yaml", "a: 1"), ("data", "")]);
    let opener = busy.start(&format!("say ready wait repeat 100000000 read {files}/data"));
    let reader = urgent.start(&format!("say ready wait poll {files}/app.yaml {LOADS}"));
    let mut both = [opener, reader];
    for (actor, priority) in both.iter_mut().zip(["--other -p 0", "--fifo -p 1"]) {
        actor.line();
        shell(&format!("taskset -p 1 {0} && chrt {priority} {0}", actor.id()));
        actor.send_line("");
    }
    assert!(both[1].ended().success());

    // A load is lost only if the program at the end of its open is skipped, so only that one
    // counts.
    let metrics = agent.metrics();
    let skipped =
        metrics.get("bpf_skipped_runs_total", &[("program", "open_fexit")]).unwrap_or(0.0);
    assert!(agent.dropped("kernel", "run_skipped") >= skipped);

    let loads = || agent.load_count(&urgent.path, "ok");
    let seen = wait_for("every load", || loads().filter(|seen| seen + skipped >= LOADS));
    (seen, skipped)
}

#[test]
fn the_runs_that_fentry_skips_are_counted() {
    let (seen, skipped) = interrupted("fentry");
    println!("{seen} of {LOADS} loads were seen, and {skipped} runs skipped");
    assert!(skipped > 0.0);
    assert!(seen <= LOADS);
}

#[test]
fn kprobes_miss_no_load() {
    assert_eq!(interrupted("kprobe"), (LOADS, 0.0));
}

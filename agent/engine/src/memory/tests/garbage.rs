//! Tests that a runtime's figures keep the forecast quiet about garbage, and about nothing else.

use super::*;

/// Whether a ramp from 10 to 88 MiB is warned of. `change` gets the MiB of growth so far.
fn is_warned(runtime: Runtime, change: impl Fn(&mut RuntimeFigures, f64)) -> bool {
    let mut node = Node::new();
    node.make("/app");
    let (cgroup, pid) = (node.id("/app"), 7);
    let process = observation::JvmProcess { pid, comm: "app".into(), cgroup, figures: None };
    node.see(Fact::JvmProcess(process.into()));
    play(&mut node, 100.0, 1.0, |node, time| {
        let grown = time.min(78.0);
        node.sample("/app", |memory| limited(memory, 10.0 + grown));
        let mut figures = RuntimeFigures {
            heap_live_bytes: Some(mib(5)),
            heap_committed_bytes: Some(size(5.0 + grown)),
            gc_cycles: Some(time as u64 / 10),
            ..RuntimeFigures::empty(runtime)
        };
        change(&mut figures, grown);
        node.see(Fact::Runtime { cgroup, pid, figures: Some(figures.into()) });
        true
    });
    !warnings(&node).is_empty()
}

#[test]
fn go_is_quiet_only_while_garbage_fills_a_heap_whose_goal_fits() {
    let limit = |figures: &mut RuntimeFigures, limit| figures.heap_limit_bytes = Some(mib(limit));
    assert!(!is_warned(Runtime::Go, |figures, _| limit(figures, 85)));
    assert!(!is_warned(Runtime::Go, |figures, _| figures.gogc = Some(1450)));

    assert!(is_warned(Runtime::Go, |figures, _| limit(figures, 98)));
    assert!(is_warned(Runtime::Go, |figures, _| figures.gogc = Some(2000)));
    assert!(is_warned(Runtime::Go, |figures, grown| {
        limit(figures, 85);
        figures.heap_live_bytes = Some(size(5.0 + grown / 2.0));
    }));
    // This one leaks in C code.
    assert!(is_warned(Runtime::Go, |figures, _| {
        limit(figures, 20);
        figures.heap_committed_bytes = Some(mib(8));
    }));
}

#[test]
fn a_jvm_is_quiet_only_while_its_heap_can_be_what_grows_and_fits() {
    let with_heap =
        |limit| is_warned(Runtime::Jvm, |own, _| own.heap_limit_bytes = Some(mib(limit)));
    assert_eq!([30, 84, 120].map(with_heap), [true, false, true]);
}

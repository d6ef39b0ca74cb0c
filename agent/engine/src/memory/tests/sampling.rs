//! Tests of how often memory is sampled, and of what is known between samples.

use super::*;

#[test]
fn sampling_quickens_with_risk_and_slows_again() {
    let node = follow(120.0, 1.0, |time| if time < 60.0 { (time * 4.0).min(80.0) } else { 10.0 });
    let paces = [Pace::Urgent, Pace::Close, Pace::Quiet]
        .map(|pace| Request::SetPace(node.id("/app"), pace));
    let requested: Vec<_> = node
        .requests
        .into_iter()
        .filter(|request| matches!(request, Request::SetPace(..)))
        .collect();
    assert_eq!(requested, paces);
}

#[test]
fn a_kill_carries_the_breakdown_with_its_age_or_none_at_all() {
    let mut node = Node::new();
    for path in ["/sampled", "/brief"] {
        node.make(path);
    }
    node.sample("/sampled", |memory| limited(memory, 1.0));
    node.wait(0.75);
    node.kill("/sampled", 1, |_| ());
    node.wait(0.1);
    node.kill("/brief", 2, |kill| kill.resident.anon = mib(1));
    node.wait(1.0);
    let reported: Vec<_> = node
        .kills()
        .iter()
        .map(|kill| (kill.memory.map(|memory| memory.age_seconds), kill.cause))
        .collect();
    assert_eq!(reported, [(Some(0.75), Some(Cause::Anon)), (None, None)]);
}

#[test]
fn a_workload_that_is_seldom_sampled_still_has_a_growth_rate() {
    let mut node = Node::new();
    node.make("/still");
    for _ in 0..3 {
        node.wait(61.0);
        node.sample("/still", |sample| sample.breakdown.anon = mib(10));
    }
    assert_eq!(node.workload("/still").memory.unwrap().growth_bytes_per_second, Some(0.0));
}

//! Tests of what the forecast remembers when the agent or the workload starts again.

use super::*;

/// Plays a noisy leak of three hours, and restarts the agent at these minutes.
fn leak_with_restarts(minutes: &[f64]) -> Node {
    let mut node = Node::new();
    node.make("/app");
    let began = node.now;
    play(&mut node, 4.0 * HOUR, 10.0, |node, played| {
        if minutes.contains(&(played / 60.0)) {
            node.restart(30.0);
        }
        let time = (node.now - began).as_secs_f64();
        let level = 10.0 + 89.0 * time / (3.0 * HOUR) + noise(time);
        node.sample("/app", |memory| limited(memory, level.min(100.0)));
        level < 100.0
    });
    node.kill("/app", 7, |_| ());
    node.wait(1.0);
    node
}

#[test]
fn a_slow_leak_is_warned_of_once_and_charted_whole_whenever_the_agent_restarts() {
    for minutes in [&[120.0][..], &[140.0], &[170.0], &[30.0, 60.0, 90.0, 120.0, 150.0]] {
        let node = leak_with_restarts(minutes);
        let (lead, forecast) = lead(&node);
        assert!(lead >= 0.7 * HOUR && (forecast / lead - 1.0).abs() < 0.25, "{lead}, {forecast}");
        assert_eq!(warnings(&node)[0].1.cause, Some(Cause::Anon));

        let history = &node.kills()[0].history;
        let ages: Vec<_> = history.iter().map(|point| point.seconds_before / HOUR).collect();
        assert!(ages[0] > 2.8 && ages.windows(2).all(|pair| pair[0] - pair[1] < 0.3), "{ages:?}");
    }
}

#[test]
fn peaks_and_counters_outlive_the_agent() {
    let mut node = Node::new();
    for (path, peak) in [("/killed", 20.0), ("/spiky", 70.0)] {
        node.make(path);
        node.sample(path, |memory| limited(memory, 10.0));
        node.wait(1.0);
        node.see(Fact::Usages(node.id(path), vec![(node.now, size(peak))]));
    }
    node.kill("/killed", 7, |_| ());
    node.wait(1.0);
    node.restart(5.0);
    let shown = ["/killed", "/spiky"].map(|path| {
        node.sample(path, |memory| limited(memory, 10.0));
        let shown = node.workload(path);
        (shown.counters.oom_kills, shown.memory.unwrap().peak_bytes)
    });
    assert_eq!(shown, [(1, Some(mib(100))), (0, Some(mib(70)))]);
}

/// Plays one life that stays at `level` under `limit`, and is then killed without any growth.
/// Returns for how many seconds it was warned.
fn live(node: &mut Node, seconds: f64, level: f64, limit: u64) -> Option<f64> {
    play(node, seconds, 1.0, |node, _| {
        node.sample("/app", |memory| {
            limited(memory, level);
            memory.max = Limit::At(mib(limit));
        });
        true
    });
    node.kill("/app", 7, |_| ());
    node.wait(1.0);
    node.kills().last().unwrap().warned_seconds.map(f64::round)
}

fn after_two_lives() -> Node {
    let mut node = Node::new();
    node.make("/app");
    assert_eq!([100.0, 110.0].map(|seconds| live(&mut node, seconds, 30.0, 100)), [None; 2]);
    node
}

#[test]
fn a_workload_that_died_twice_at_one_age_is_warned_halfway_there() {
    let mut node = after_two_lives();
    node.restart(0.0);
    assert_eq!(live(&mut node, 104.0, 30.0, 100), Some(55.0));
    let [(_, warning)] = &warnings(&node)[..] else { panic!("{:?}", node.events) };
    assert_eq!((warning.earlier_lives, warning.seconds_to_oom), (Some(2), 50.0));
}

#[test]
fn earlier_lives_say_nothing_of_one_that_differs_or_outlasts_them() {
    assert_eq!(live(&mut after_two_lives(), 104.0, 30.0, 200), None);
    assert_eq!(live(&mut after_two_lives(), 104.0, 15.0, 100), None);

    let mut node = after_two_lives();
    assert_eq!(live(&mut node, 300.0, 30.0, 100), None);
    assert_eq!((node.count("oom.warning", "/app"), node.count("oom.cleared", "/app")), (1, 1));
    assert_eq!(live(&mut node, 104.0, 30.0, 100), None);
}

#[test]
fn a_warning_from_earlier_lives_ends_when_the_limit_is_raised() {
    let mut node = after_two_lives();
    play(&mut node, 65.0, 1.0, |node, time| {
        node.sample("/app", |memory| {
            limited(memory, 30.0);
            memory.max = Limit::At(mib(if time < 60.0 { 100 } else { 150 }));
        });
        true
    });
    assert_eq!(cleared_because(&node), Some(ClearReason::MoreRoom));
}

#[test]
fn a_restarted_container_inherits_lives_unless_one_ended_without_a_kill() {
    let pod = "/kubepods/pod00000000-0000-4000-8000-000000000001";
    let is_last_warned = |ends: [bool; 3]| {
        let mut node = Node::new();
        node.make(pod);
        for (life, is_killed) in ends.into_iter().chain([false]).enumerate() {
            node.events.clear();
            let id = format!("{life:064x}");
            let (namespace, container) = ("shop".into(), Some("app".into()));
            node.see(Fact::ContainerNamed(
                id.clone(),
                Names { namespace, pod: "job".into(), container },
            ));
            let path = format!("{pod}/{id}");
            node.make(&path);
            play(&mut node, 60.0, 1.0, |node, _| {
                node.sample(&path, |memory| limited(memory, 30.0));
                true
            });
            if is_killed {
                node.kill(&path, 7, |_| ());
            }
            node.remove(&path);
            node.wait(40.0);
        }
        !warnings(&node).is_empty()
    };
    assert_eq!([[false, true, true], [true, true, false]].map(is_last_warned), [true, false]);
}

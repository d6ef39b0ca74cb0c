//! Tests of the caps that workloads share. In each, `/flood` fills the cap. `/quiet` must still be
//! served, whether it came before or after the flood, and the loss must be counted.

use model::{change::*, event::*, observation::*, *};

use crate::testing::{Node, mib};

const BEFORE_AND_AFTER: [u64; 2] = [1, 2];

fn node() -> Node {
    let mut node = Node::new();
    for path in ["/flood", "/quiet"] {
        node.make(path);
    }
    node.wait(1.0);
    node
}

/// Runs `quiet` with 1, then the flood, then `quiet` with 2.
fn around(
    node: &mut Node,
    quiet: impl Fn(&mut Node, u64),
    count: u64,
    flood: impl Fn(&mut Node, u64),
) {
    quiet(node, 1);
    for number in 100..100 + count {
        flood(node, number);
    }
    quiet(node, 2);
}

fn load(node: &mut Node, cgroup: &str, pid: u64, place: u64) {
    node.now = Moment(node.now.0 + 1);
    node.load(cgroup, |load| {
        load.process.pid = Some(pid as u32);
        load.path = format!("/{place}.yaml");
        let version = Version(1);
        load.identity =
            Some(Identity { place: Place(place), version, key: Part::Whole, pinned: false });
    });
}

fn write(node: &mut Node, place: u64, version: u64) {
    let change = Change {
        time: node.now,
        place: Place(place),
        version: Some(Version(version)),
        how: ChangeKind::Written,
        pid: None,
        cgroup: None,
        size: Some(Bytes(version)),
    };
    node.see(Fact::Changed(change));
}

fn assert_quiet_goes_stale(node: &mut Node) {
    node.wait(1.0);
    node.wait(121.0);
    assert_eq!(node.count("config.stale", "/quiet"), 2);
}

#[test]
fn files() {
    let mut node = node();
    let quiet = |node: &mut Node, place| load(node, "/quiet", 1, place);
    around(&mut node, quiet, 10_000, |node, place| load(node, "/flood", 2, place));
    node.wait(1.0);
    assert_eq!(node.lost(Loss::TooManyFiles), 10_002 - 8192);
    for place in BEFORE_AND_AFTER {
        write(&mut node, place, 2);
    }
    assert_quiet_goes_stale(&mut node);
}

#[test]
fn readers_and_the_loads_that_wait_for_a_parse() {
    let mut node = node();
    let quiet = |node: &mut Node, place| load(node, "/quiet", 1, place);
    around(&mut node, quiet, 20_000, |node, pid| load(node, "/flood", pid, 99));
    node.wait(0.1);
    assert_eq!(node.count("config.load", "/quiet"), 0);
    node.wait(1.0);
    assert_eq!([Loss::TooManyParses, Loss::TooManyFiles].map(|loss| node.lost(loss)), [3618; 2]);
    for place in BEFORE_AND_AFTER {
        write(&mut node, place, 2);
    }
    assert_quiet_goes_stale(&mut node);
}

#[test]
fn updates_waiting() {
    let mut node = node();
    for place in BEFORE_AND_AFTER {
        load(&mut node, "/quiet", 1, place);
    }
    load(&mut node, "/flood", 2, 99);
    node.wait(1.0);
    around(
        &mut node,
        |node, place| write(node, place, 2),
        2000,
        |node, version| write(node, 99, version),
    );
    assert_eq!(node.lost(Loss::TooManyFiles), 2002 - 1024);
    assert_quiet_goes_stale(&mut node);
}

#[test]
fn standing_conditions() {
    let mut node = node();
    let stale = |cgroup: &'static str| {
        move |node: &mut Node, number: u64| {
            let event = serde_json::json!({"pid": 1, "comm": "app", "path": number.to_string(), "reason": "not_reloaded", "processes": 1});
            let event = serde_json::from_value(event).unwrap();
            let standing = checkpoint::Standing {
                place: Place(1),
                key: Part::Whole,
                cgroup: node.id(cgroup),
                since: node.now,
                event,
            };
            node.see(Fact::Restored(checkpoint::Entry::Stale(standing).into()));
        }
    };
    around(&mut node, stale("/quiet"), 21_000, stale("/flood"));
    assert_eq!(node.lost(Loss::TooManyOutcomes), 21_002 - 20_480);
    assert_eq!(node.workload("/quiet").stale_files, ["1", "2"]);
}

#[test]
fn storms() {
    let mut node = node();
    for file in 0..5000 {
        node.load("/flood", |load| {
            load.path = file.to_string();
            load.nth = Some(1);
        });
    }
    for nth in 1..=60 {
        node.load("/quiet", |load| load.nth = Some(nth));
        node.now = node.now + std::time::Duration::from_millis(100);
    }
    assert_eq!((node.count("config.storm", "/quiet"), node.lost(Loss::TooManyStorms)), (1, 905));
}

#[test]
fn advice() {
    let mut node = node();
    let start = |cgroup: &'static str| {
        move |node: &mut Node, number: u64| {
            let go = GoSettings {
                version: "go1.22.1".into(),
                gomemlimit: None,
                gomaxprocs: None,
                cpus: 1,
                fits_cpu_itself: false,
                fits_memory_itself: false,
                has_memory_limit: true,
            };
            let (comm, cgroup) = (number.to_string(), node.id(cgroup));
            let process =
                RuntimeFound { launch: None, pid: 7, comm, cgroup, go: Some(go), figures: None };
            node.see(Fact::RuntimeFound(process.into()));
        }
    };
    for cgroup in ["/flood", "/quiet"] {
        node.sample(cgroup, |memory| memory.max = Limit::At(mib(200)));
    }
    around(&mut node, start("/quiet"), 9000, start("/flood"));
    start("/quiet")(&mut node, 1);
    assert_eq!((node.count("runtime.advice", "/quiet"), node.lost(Loss::TooMuchAdvice)), (2, 810));
}

#[test]
fn dead_cgroups() {
    let mut node = node();
    let die = |parent: &'static str| {
        move |node: &mut Node, number: u64| {
            let path = format!("{parent}/{number}");
            node.make(&path);
            node.load(&path, |_| ());
            node.see(Fact::LoadCounts(node.id(&path), LoadCounts::default().into()));
            node.remove(&path);
        }
    };
    around(&mut node, die("/quiet"), 5000, die("/flood"));
    node.wait(1.0);
    assert_eq!(node.lost(Loss::ForgottenEarly), 5002 - 4096);
    assert_eq!(node.shown().iter().filter(|path| path.starts_with("/quiet/")).count(), 2);
}

fn names(pod: &str, container: Option<u64>) -> Names {
    Names { namespace: "shop".into(), pod: pod.into(), container: container.map(|n| n.to_string()) }
}

fn container_id(number: u64) -> String {
    format!("{number:064x}")
}

#[test]
fn names_of_containers() {
    let mut node = Node::new();
    let name = |pod: &'static str| {
        move |node: &mut Node, number| {
            node.see(Fact::ContainerNamed(container_id(number), names(pod, Some(number))));
        }
    };
    around(&mut node, name("quiet"), 33_000, name("flood"));
    assert_eq!(node.lost(Loss::TooManyNames), 33_002 - 32_768);
    for number in BEFORE_AND_AFTER {
        let path = format!("/{}", container_id(number));
        node.make(&path);
        node.load(&path, |_| ());
        assert_eq!(node.events.pop().unwrap().names, Some(names("quiet", Some(number))));
    }
}

#[test]
fn events_waiting_for_a_name() {
    let mut node = Node::new();
    let mut make_unnamed_container = |number: u64, pod: &str| {
        let uid = format!("{number:032x}");
        node.see(Fact::PodNamed(uid.clone(), names(pod, None)));
        let path = format!("/pod{uid}/{}", container_id(number));
        node.make(&format!("/pod{uid}"));
        node.make(&path);
        path
    };
    let quiet = make_unnamed_container(1, "quiet");
    let flood = make_unnamed_container(2, "flood");
    let send_profile = |path: String| {
        move |node: &mut Node, number| {
            let profile = HeapProfile { path: String::new(), bytes: Bytes(1) };
            node.see(Fact::HeapProfile(node.id(&path), TraceId(u128::from(number)), profile));
        }
    };
    around(&mut node, send_profile(quiet.clone()), 5000, send_profile(flood));
    assert_eq!((node.count("heap.profile", &quiet), node.lost(Loss::HeldFull)), (0, 906));
    node.see(Fact::ContainerNamed(container_id(1), names("quiet", Some(1))));
    node.wait(0.2);
    let named = node.events.iter().filter(|event| event.names == Some(names("quiet", Some(1))));
    assert_eq!(named.count(), 2);
}

#[test]
fn followed_processes() {
    let mut node = node();
    let sample = |pid| ProcessSample { pid, anon: mib(10), ..Default::default() };
    node.see(Fact::ProcessSamples(node.id("/quiet"), vec![sample(1)]));
    node.see(Fact::ProcessSamples(node.id("/flood"), (2..5002).map(sample).collect()));

    assert_eq!(node.lost(Loss::TooManyFollowed), 5001 - 4096);
    assert_eq!(node.engine.memory.known.processes.at(node.id("/quiet"), node.now).count(), 1);
}

#[test]
fn samples_of_processes() {
    let mut node = node();
    let rise = |node: &mut Node, path: &str, step: u64| {
        node.requests.clear();
        node.sample(path, |sample| {
            sample.max = Limit::At(mib(1000));
            sample.breakdown.anon = mib(500 + 20 * step);
        });
        let is_sampled =
            node.requests.iter().any(|one| matches!(one, Request::SampleProcesses { .. }));
        let count = if path == "/quiet" { 1 } else { 256 };
        let samples = (0..count).map(|pid| ProcessSample { pid, ..ProcessSample::default() });
        node.see(Fact::ProcessSamples(node.id(path), samples.collect()));
        is_sampled
    };
    let mut samples = [0, 0];
    for step in 0..20 {
        samples[0] += u32::from(rise(&mut node, "/flood", step));
        samples[1] += u32::from(rise(&mut node, "/quiet", step));
        node.wait(0.5);
    }
    assert_eq!(samples, [2, 20]);

    // It takes many such workloads to use up the node's budget.
    let crowd: Vec<_> = (0..10).map(|number| format!("/crowd{number}")).collect();
    for step in [0, 20] {
        for path in &crowd {
            if step == 0 {
                node.make(path);
            }
            rise(&mut node, path, step);
        }
        node.wait(6.0);
    }
    assert!(node.lost(Loss::ProcessSamplesSkipped) > 0);
}

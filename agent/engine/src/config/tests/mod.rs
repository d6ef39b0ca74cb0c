//! Tests of how a change reaches its readers: updates, reloads, staleness and storms.

mod certificates;
mod complaints;
mod delivery;
mod outcomes;
mod pod;
mod readers;
mod restarts;

use model::{change::*, observation::*, *};
use serde_json::{Value, json};

use crate::testing::{Node, mib};

const PLACE: Place = Place(1);
const VOLUMES: &str = "/var/lib/kubelet/pods/uid/volumes";

fn node() -> Node {
    let mut node = Node::new();
    node.make("/app");
    node.sample("/app", |_| {});
    node.wait(1.0);
    node
}

/// Key 0 stands for a file outside a volume. Such a file's size is its version.
fn load(node: &mut Node, version: u64, key: u64, change: impl FnOnce(&mut Load)) {
    node.wait(0.001);
    node.load("/app", |load| {
        load.identity = Some(Identity {
            place: PLACE,
            version: Version(version),
            key: key.into(),
            pinned: false,
        });
        load.size = Bytes(version);
        change(load);
    });
}

fn change(node: &mut Node, version: u64, how: ChangeKind) {
    let is_volume = matches!(how, ChangeKind::Populated | ChangeKind::Swapped);
    node.see(Fact::Changed(Change {
        time: node.now,
        place: PLACE,
        version: Some(Version(version)),
        how,
        pid: Some(1),
        cgroup: None,
        size: if is_volume { None } else { Some(Bytes(version)) },
    }));
}

/// Writes a version of a volume. Each key's id is its position in the list, counted from 1.
fn fill(node: &mut Node, volume: &str, version: u64, keys: &[(&str, Option<u32>)]) {
    change(node, version, if version == 1 { ChangeKind::Populated } else { ChangeKind::Swapped });
    let keys = keys.iter().zip(1..).map(|((name, edition), id)| Key {
        name: (*name).into(),
        id: Part::from(id),
        content: Content { edition: *edition, ..Content::default() },
    });
    let path = format!("{VOLUMES}/kubernetes.io~{volume}");
    let version = Some(Version(version));
    let keys = keys.collect();
    let volume = Volume {
        place: PLACE,
        prompted: node.now,
        path,
        version,
        swapped: None,
        written: None,
        keys,
        is_too_large: false,
    };
    node.see(Fact::Volume(volume.into()));
}

fn swap(node: &mut Node, version: u64, [a, b]: [u32; 2]) {
    fill(node, "configmap/conf", version, &[("a", Some(a)), ("b", Some(b))]);
}

fn pass(node: &mut Node, seconds: u32) {
    for _ in 0..seconds {
        node.wait(1.0);
    }
}

fn events(node: &Node, kind: &str) -> Vec<Value> {
    node.events.iter().filter(|event| event.body.name() == kind).map(|event| json!(event)).collect()
}

/// The named fields of each event of one type.
fn fields(node: &Node, kind: &str, names: &[&str]) -> Value {
    let pick = |event: &Value| names.iter().map(|name| event[name].clone()).collect::<Value>();
    events(node, kind).iter().map(pick).collect()
}

fn load_as(node: &mut Node, pid: u32, version: u64) {
    load(node, version, 0, |load| load.process.pid = Some(pid));
}

#[test]
fn only_a_reader_of_the_changed_key_goes_stale_and_a_rollback_clears_it() {
    let mut node = node();
    swap(&mut node, 1, [1, 2]);
    load(&mut node, 1, 1, |_| {});
    load(&mut node, 1, 2, |load| load.path = "/b".into());
    swap(&mut node, 2, [1, 3]);
    pass(&mut node, 119);
    assert_eq!(events(&node, "config.update")[0]["keys"], json!(["b"]));
    assert!(events(&node, "config.stale").is_empty());
    pass(&mut node, 60);
    assert_eq!(node.workload("/app").stale_files, ["/b"]);
    assert_eq!(events(&node, "config.stale").len(), 1);

    swap(&mut node, 3, [1, 2]);
    pass(&mut node, 2);
    assert_eq!(
        (node.workload("/app").stale_files.len(), events(&node, "config.fresh").len()),
        (0, 1)
    );
}

#[test]
fn a_load_that_opened_the_old_version_after_the_swap_is_no_reload() {
    let mut node = node();
    swap(&mut node, 1, [1, 2]);
    swap(&mut node, 2, [3, 2]);
    load(&mut node, 1, 1, |_| {});
    pass(&mut node, 125);
    assert_eq!(events(&node, "config.load")[0]["reload_lag_ns"], json!(null));
    assert_eq!(events(&node, "config.stale").len(), 1);
}

#[test]
fn endless_updates_do_not_put_staleness_off_and_their_events_are_bounded() {
    let mut node = node();
    load(&mut node, 1, 0, |_| {});
    for version in 2..200 {
        change(&mut node, version, ChangeKind::Replaced);
        node.wait(1.0);
    }
    assert_eq!(events(&node, "config.stale").len(), 1);
    assert_eq!(node.snapshot().config_updates[""], 198);
    assert!(events(&node, "config.update").len() < 100);
}

#[test]
fn a_reader_that_has_gone_or_wrote_the_file_itself_makes_no_update() {
    let mut node = node();
    load(&mut node, 1, 0, |_| {});
    load(&mut node, 1, 0, |load| load.process.pid = Some(1));
    // The reader's exit arrives while its load is still held back.
    node.see(Fact::ReaderGone(7));
    node.wait(0.1);
    change(&mut node, 2, ChangeKind::Written);
    pass(&mut node, 125);
    assert_eq!(
        node.events.iter().filter(|event| event.body.event_type().is_journaled()).count(),
        0
    );
}

#[test]
fn a_rotated_token_is_no_update_but_an_unread_secret_is_one_of_every_key() {
    for (volume, expected) in [("projected/vault", 0), ("downward-api/info", 0), ("secret/keys", 1)]
    {
        let mut node = node();
        for version in 1..=2 {
            fill(&mut node, volume, version, &[("ca.crt", None), ("token", None)]);
        }
        pass(&mut node, 2);
        let updates = events(&node, "config.update");
        assert_eq!(updates.len(), expected, "{volume}");
        for update in updates {
            assert_eq!(
                (&update["keys"], &update["content_unknown"]),
                (&json!(["ca.crt", "token"]), &json!(true))
            );
        }
    }
}

#[test]
fn an_edit_names_the_trace_and_a_silent_api_only_delays_it() {
    for edit in [
        Some(Edit { uid: "u".into(), resource_version: "7".into(), time: Some(WallTime(5)) }),
        None,
    ] {
        let mut node = node();
        let config_maps =
            [("conf".into(), ConfigMapVolume { name: "settings".into(), items: [].into() })].into();
        node.see(Fact::PodNamed(
            "uid".into(),
            Names { namespace: "shop".into(), pod: "web".into(), container: None },
        ));
        node.see(Fact::PodDetails(
            "uid".into(),
            PodDetails { config_maps, ..PodDetails::default() }.into(),
        ));
        swap(&mut node, 1, [1, 2]);
        load(&mut node, 1, 1, |_| {});
        pass(&mut node, 1);
        node.events.clear();
        swap(&mut node, 2, [3, 2]);
        let swapped = node.now;
        load(&mut node, 2, 1, |_| {});
        pass(&mut node, 2);
        assert!(
            matches!(&node.requests[..], [Request::FindEdit(query)] if query.config_map.name == "settings")
        );
        assert!(node.events.is_empty());
        if edit.is_some() {
            node.see(Fact::Edited(PLACE, swapped, edit.clone()));
        }
        pass(&mut node, 4);

        let update = &events(&node, "config.update")[0];
        let load = &events(&node, "config.load")[0];
        assert_eq!(
            (&update["configmap"], &update["pod"], &update["trace_id"]),
            (&json!("settings"), &json!("web"), &load["trace_id"])
        );
        // Nodes on different releases must agree on this trace id.
        assert_eq!(
            update["trace_id"] == "a68c8028308b5822836dbc791b35438a",
            edit.is_some(),
            "{update}"
        );
    }
}

#[test]
fn an_edit_is_not_dated_before_the_version_that_it_replaced() {
    for (edited_at, is_kept) in [(10, false), (110, true)] {
        let mut node = node();
        let settings = ConfigMapVolume { name: "settings".into(), items: [].into() };
        let details =
            PodDetails { config_maps: [("conf".into(), settings)].into(), ..Default::default() };
        let names = Names { namespace: "shop".into(), pod: "web".into(), container: None };
        node.see(Fact::PodNamed("uid".into(), names));
        node.see(Fact::PodDetails("uid".into(), details.into()));
        pass(&mut node, 100);
        swap(&mut node, 1, [1, 2]);
        pass(&mut node, 20);
        swap(&mut node, 2, [3, 2]);
        let time = Some(WallTime(edited_at * 1_000_000_000));
        let edit = Edit { uid: "u".into(), resource_version: "7".into(), time };
        node.see(Fact::Edited(PLACE, node.now, Some(edit)));
        pass(&mut node, 2);
        assert_eq!(events(&node, "config.update")[0]["edited"].is_string(), is_kept);
    }
}

#[test]
fn a_storm_is_announced_once_counts_unreported_loads_and_ends() {
    let mut node = node();
    let mut nth = 0;
    let mut run = |node: &mut Node, seconds: f64, gap: f64, each: u64| {
        for _ in 0..(seconds / gap) as u32 {
            nth += each;
            node.load("/app", |load| load.nth = Some(nth));
            node.wait(gap);
        }
        events(node, "config.storm")
    };
    assert_eq!(run(&mut node, 60.0, 0.5, 1).len(), 0);
    pass(&mut node, 5);
    assert_eq!(run(&mut node, 4.0, 0.01, 1).len(), 0);
    pass(&mut node, 5);
    assert_eq!(run(&mut node, 20.0, 0.1, 50)[0]["loads_per_second"], 500.0);
    pass(&mut node, 20);
    assert_eq!(run(&mut node, 20.0, 0.1, 1).len(), 1);
    assert_eq!(run(&mut node, 35.0, 1.0, 1).len(), 1);
    assert_eq!(run(&mut node, 7.0, 0.334, 1).len(), 2);
}

#[test]
fn a_kill_names_the_first_of_the_updates_before_it_with_the_growth_on_either_side() {
    let mut node = node();
    load(&mut node, 1, 0, |_| {});
    for second in 0..120u64 {
        node.sample("/app", |sample| sample.breakdown.anon = mib(10 + second.saturating_sub(80)));
        if (80..83).contains(&second) {
            change(&mut node, second, ChangeKind::Written);
        }
        node.wait(1.0);
    }
    node.kill("/app", 7, |_| {});
    node.wait(1.0);
    let update = node.kills()[0].config_update.clone().unwrap();
    assert_eq!(json!(update.span.trace_id), events(&node, "config.update")[0]["trace_id"]);
    assert_eq!((update.updates, update.seconds_before), (3, 40.0));
    let rates = [update.growth_before_bytes_per_second, update.growth_after_bytes_per_second];
    assert_eq!(rates.map(|rate| rate.unwrap() >> 10), [0, 1024]);
}

#[test]
fn a_start_up_just_before_an_update_is_not_growth_before_it() {
    let mut node = node();
    load(&mut node, 1, 0, |_| {});
    for second in 0..30u64 {
        node.sample("/app", |sample| sample.breakdown.anon = mib(10 * second.min(3)));
        if second == 14 {
            change(&mut node, second, ChangeKind::Written);
        }
        node.wait(1.0);
    }
    node.kill("/app", 7, |_| {});
    node.wait(1.0);
    let update = node.kills()[0].config_update.clone().unwrap();
    assert_eq!(update.growth_before_bytes_per_second, Some(0));
}

#[test]
fn a_load_is_torn_unless_it_got_what_its_writer_went_on_to_leave() {
    let mut node = node();
    load(&mut node, 2, 0, |load| load.torn = true);
    node.wait(0.1);
    change(&mut node, 2, ChangeKind::Written);
    pass(&mut node, 2);
    // The file was overwritten while this load had it open.
    load(&mut node, 2, 0, |load| load.torn = true);
    change(&mut node, 3, ChangeKind::Emptied);
    load(&mut node, 3, 0, |_| {});
    pass(&mut node, 125);
    load(&mut node, 3, 0, |_| {});
    pass(&mut node, 1);
    let torn: Vec<_> =
        events(&node, "config.load").iter().map(|load| load["torn"] == true).collect();
    assert_eq!((torn, events(&node, "config.stale").len()), (vec![false, true, true, false], 0));
}

#[test]
fn a_deleted_file_is_forgotten_unless_a_successor_comes_soon() {
    for (successor, followed, stale) in [(false, vec![], 0), (true, vec![PLACE], 1)] {
        let mut node = node();
        load(&mut node, 1, 0, |_| {});
        pass(&mut node, 1);
        node.see(Fact::Deleted(PLACE));
        pass(&mut node, 5);
        if successor {
            change(&mut node, 2, ChangeKind::Written);
        }
        pass(&mut node, 125);
        assert_eq!(node.followed().places, followed);
        assert_eq!(events(&node, "config.stale").len(), stale);
    }
}

#[test]
fn a_file_that_is_deleted_before_its_load_is_reported_is_forgotten_unless_too_many_were() {
    for (others, followed) in [(8191, vec![]), (8192, vec![PLACE])] {
        let mut node = node();
        for number in 0..others {
            node.see(Fact::Deleted(Place(u64::MAX - number)));
        }
        node.see(Fact::Deleted(PLACE));
        load(&mut node, 1, 0, |load| {
            let earlier = |time: Moment| Moment(time.0 - 2_000_000);
            [load.started, load.opened, load.ended] =
                [load.started, load.opened, load.ended].map(earlier);
        });
        pass(&mut node, 130);
        assert_eq!(node.followed().places, followed);
    }
}

#[test]
fn readers_that_stay_behind_are_not_reviewed_again_until_something_changes() {
    let mut node = node();
    swap(&mut node, 1, [1, 2]);
    load(&mut node, 1, 1, |_| {});
    swap(&mut node, 2, [3, 2]);
    pass(&mut node, 2);
    let reviews = |node: &Node| node.engine.config.staleness.reviews;
    let before = reviews(&node);
    for _ in 0..600 {
        load(&mut node, 2, 2, |load| load.path = "/b".into());
        pass(&mut node, 1);
    }
    assert_eq!((reviews(&node) - before, events(&node, "config.stale").len()), (1, 1));
    node.remove("/app");
    pass(&mut node, 1);
    assert_eq!(events(&node, "config.fresh").len(), 1);
}

#[test]
fn nobody_is_called_stale_for_a_volume_whose_keys_are_too_many_to_follow() {
    let mut node = node();
    for version in [1, 2] {
        change(
            &mut node,
            version,
            if version == 1 { ChangeKind::Populated } else { ChangeKind::Swapped },
        );
        let volume = Volume {
            place: PLACE,
            prompted: node.now,
            path: format!("{VOLUMES}/kubernetes.io~configmap/conf"),
            version: Some(Version(version)),
            swapped: None,
            written: None,
            keys: Vec::new(),
            is_too_large: true,
        };
        node.see(Fact::Volume(volume.into()));
        load(&mut node, 1, 1, |_| {});
    }
    pass(&mut node, 125);
    assert_eq!(events(&node, "config.update")[0]["content_unknown"], true);
    assert!(events(&node, "config.stale").is_empty());
    assert_eq!(node.workload("/app").config_state, Some(ConfigState::Uncertain));
}

#[test]
fn a_file_that_is_sent_and_never_read_makes_no_storm() {
    let mut node = node();
    for nth in 1..200 {
        node.load("/app", |load| {
            load.nth = Some(nth);
            load.position = Bytes::ZERO;
        });
        node.wait(0.1);
    }
    assert!(events(&node, "config.storm").is_empty());
}

#[test]
fn churn_counts_the_updates_of_one_file_and_not_of_many() {
    for (places, expected) in [(10, 1), (1, 10)] {
        let mut node = node();
        for place in (1..=places).map(Place) {
            load(&mut node, 1, 0, |load| load.identity.as_mut().unwrap().place = place);
        }
        for edit in 0..10 {
            pass(&mut node, 5);
            node.see(Fact::Changed(Change {
                time: node.now,
                place: Place(1 + edit % places),
                version: Some(Version(2 + edit)),
                how: ChangeKind::Replaced,
                pid: Some(1),
                cgroup: None,
                size: Some(Bytes(2 + edit)),
            }));
        }
        pass(&mut node, 5);
        assert_eq!(node.snapshot().config_churn[""], expected);
        pass(&mut node, 300);
        assert!(node.snapshot().config_churn.is_empty());
    }
}

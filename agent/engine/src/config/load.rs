//! Turning a load that the kernel saw into a `config.load` event.

use model::{
    Bytes, Event, Exemplar, Moment,
    event::{Body, ConfigLoad, LoadError},
    observation::{Ending, Load},
};

use crate::{cgroups::Cgroups, context::Context, events::event_in};

pub fn announce(seen: &Load, load: ConfigLoad, cgroups: &mut Cgroups, context: &mut Context) {
    let (cgroup, started) = (seen.process.cgroup, seen.started);
    let workload = cgroups.workload_of(cgroup);
    let trace_id = load.update.map_or_else(|| context.new_trace(), |update| update.trace_id);
    if let Some(parse) = &load.parse {
        workload.counters.parses.get_or_insert_default().observe(parse.duration_ns);
    }
    if let Some(duration_ns) = load.duration_ns.filter(|_| !load.still_open) {
        workload.counters.exemplify(Exemplar { trace_id, duration_ns });
    }
    let event = event_in(cgroup, started, Body::ConfigLoad(load.into()), cgroups, context);
    context.effects.events.push(Event { trace_id: Some(trace_id), ..event });
}

pub fn describe(load: &Load) -> ConfigLoad {
    let since_start = |moment: Moment| moment.0.saturating_sub(load.started.0);
    let is_seen = load.ending != Ending::Unseen;
    // `pread` and `mmap` leave the position at zero, however much they read.
    let position_tells =
        load.source.is_none() && (load.position > Bytes::ZERO || load.size == Bytes::ZERO);
    let error = load.errno.map(LoadError::from_errno);
    let is_lone_miss = load.misses == 1 && error == Some(LoadError::NotFound);
    ConfigLoad {
        pid: load.process.pid,
        comm: load.process.comm.clone(),
        executable: load.process.executable.clone(),
        path: tidy(&load.path),
        path_cut: load.path_cut,
        source: load.source.clone(),
        // A seek can put the position beyond the end. Files in /proc have no size to compare with.
        bytes: (error.is_none() && is_seen && position_tells).then(|| match load.size {
            Bytes::ZERO => load.position,
            size => load.position.min(size),
        }),
        duration_ns: is_seen.then(|| since_start(load.ended)),
        open_ns: since_start(load.opened),
        error,
        still_open: load.ending == Ending::StillOpen,
        misses: if is_lone_miss { 0 } else { load.misses },
        missed_paths: load.missed.iter().filter(|_| !is_lone_miss).map(|path| tidy(path)).collect(),
        ..ConfigLoad::default()
    }
}

/// Drops `.` and doubled slashes. `..` stays, because a symlink may come before it.
pub fn tidy(path: &str) -> String {
    let parts = path.split('/').enumerate();
    let parts = parts.filter(|(index, part)| *index == 0 || !matches!(*part, "" | "."));
    parts.map(|(_, part)| part).collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Node;

    fn described(change: impl FnOnce(&mut Load)) -> ConfigLoad {
        let mut node = Node::new();
        node.make("/app");
        node.load("/app", change);
        match node.events.remove(0).body {
            Body::ConfigLoad(load) => *load,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn bytes_are_left_out_when_the_position_cannot_tell() {
        let bytes = |position, size| {
            described(|load| (load.position, load.size) = (Bytes(position), Bytes(size))).bytes
        };
        assert_eq!(bytes(40, 100), Some(Bytes(40)));
        assert_eq!(bytes(0, 0), Some(Bytes(0)));
        assert_eq!(bytes(5000, 100), Some(Bytes(100)));
        assert_eq!(bytes(0, 100), None);
    }

    #[test]
    fn a_release_that_was_not_seen_has_no_duration() {
        let load = described(|load| load.ending = Ending::Unseen);
        assert_eq!((load.duration_ns, load.bytes), (None, None));
    }

    proptest::proptest! {
        #[test]
        fn a_tidy_path_names_the_same_file(path in "(/{1,2}(\\.|\\.\\.|[a.\n é]{1,3})){0,6}/a") {
            let tidy = tidy(&path);
            assert_eq!(std::path::Path::new(&tidy), std::path::Path::new(&path));
            assert!(!tidy.contains("//") && !tidy.contains("/./"));
        }
    }

    #[test]
    fn paths_lose_dots_but_keep_their_meaning() {
        assert_eq!(tidy("//etc/./app//bin/../app.yaml"), "/etc/app/bin/../app.yaml");
        assert_eq!(tidy("t/of/a/long/path.yaml"), "t/of/a/long/path.yaml");
    }

    #[test]
    fn the_rate_limit_covers_all_of_a_workloads_cgroups_and_no_other_workload() {
        let mut node = Node::new();
        for path in ["/app.service", "/app.service/a", "/app.service/b", "/quiet"] {
            node.make(path);
        }
        for _ in 0..80 {
            node.load("/app.service/a", |_| ());
            node.load("/app.service/b", |_| ());
        }
        assert_eq!((node.events.len(), node.losses.len()), (100, 60));
        node.load("/quiet", |_| ());
        assert_eq!(node.events.len(), 101);
        node.wait(1.0);
        (0..20).for_each(|_| node.load("/app.service/a", |_| ()));
        assert_eq!(node.events.len(), 111);
    }
}

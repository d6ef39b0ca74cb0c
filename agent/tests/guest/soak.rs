//! Tests that the agent does not leak while cgroups come and go. `cargo xtask soak` runs this in a
//! guest that skips idle time.

use std::{collections::BTreeSet, fs, thread::sleep, time::Duration};

use aya::maps::{MapData, MapType};

use crate::harness::*;

const ROUNDS: usize = 10;
const CGROUPS: usize = 500;
/// One cgroup in this many has a kill.
const KILL_EVERY: usize = 5;
/// The number of processes in each cgroup.
const PROCESSES: usize = 10;
/// The agent keeps removed cgroups for ten minutes. With rounds of this length, it has the same
/// number of them at the end of each round.
const ROUND: Duration = Duration::from_secs(330);
const WARM_UP: usize = 3;

/// Returns the figures that must not grow: resident KiB, file descriptors, map entries and series.
fn footprint(agent: &Agent) -> [usize; 4] {
    let pid = agent.process.id();
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let resident =
        status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    let series = agent.metrics().0.lines().filter(|line| !line.starts_with('#')).count();
    [resident, descriptors, entries(), series]
}

/// Counts the entries in the BPF hash maps that never evict.
fn entries() -> usize {
    let hashes = aya::maps::loaded_maps()
        .flatten()
        .filter(|map| matches!(map.map_type(), Ok(MapType::Hash | MapType::PerCpuHash)));
    hashes.map(|map| keys(&MapData::from_id(map.id()).unwrap())).sum()
}

/// Counts the keys of a map with a raw system call, because aya would need the map's types.
fn keys(map: &MapData) -> usize {
    use std::os::fd::{AsFd, AsRawFd};
    const GET_NEXT_KEY: u32 = 4;
    let mut key = [0u8; 512];
    let mut attributes = [map.fd().as_fd().as_raw_fd() as u64, 0, key.as_mut_ptr() as u64];
    let mut count = 0;
    // SAFETY: the kernel reads one key and writes another, and the buffer has room for any.
    while unsafe {
        libc::syscall(libc::SYS_bpf, GET_NEXT_KEY, attributes.as_ptr(), size_of_val(&attributes))
    } == 0
    {
        // The first call passes no key. Each later call continues from the key just returned.
        attributes[1] = attributes[2];
        count += 1;
    }
    count
}

#[test]
fn churn_leaves_memory_descriptors_maps_and_series_flat_and_every_kill_counted() {
    let agent = Agent::start(&[]);
    let keeper = Cgroup::new("keeper");
    let volume = Volume::new("uid", "configmap", &[("app.yaml", "0")]);
    let path = volume.file("app.yaml");
    let _reader = keeper.start(&format!("read {path} wait"));
    let mut footprints = Vec::new();
    let mut killed = BTreeSet::new();
    for round in 0..ROUNDS {
        let began = std::time::Instant::now();
        for number in 0..CGROUPS {
            let cgroup = Cgroup::new("brief").limited(1);
            let steps = format!("repeat {} in-child read {path} read {path}", PROCESSES - 1);
            if number % KILL_EVERY == 0 {
                cgroup.die(&format!("{steps} allocate 2"));
                killed.insert(cgroup.path.clone());
            } else {
                cgroup.act(&steps);
            }
            if number % 50 == 0 {
                volume.swap(&[("app.yaml", &format!("{round} {number}"))]);
            }
        }
        sleep(ROUND.saturating_sub(began.elapsed()));
        footprints.push(footprint(&agent));
        println!(
            "round {round}: KiB resident, descriptors, map entries and series are {:?}",
            footprints[round]
        );
    }

    let kills = agent.read_journal(&["events", "--json", "--type", "oom.kill"]);
    let reported: BTreeSet<_> = serde_json::Deserializer::from_str(&kills)
        .into_iter::<Value>()
        .map(|kill| kill.unwrap()["cgroup"].as_str().unwrap().to_owned())
        .collect();
    assert!(reported == killed, "{} of {} kills", reported.len(), killed.len());
    assert_eq!(killed.len(), 1000);

    for later in &footprints[WARM_UP..] {
        for (now, warm) in later.iter().zip(footprints[WARM_UP]) {
            assert!(
                now.abs_diff(warm) * 20 <= warm,
                "{later:?} is not within 5% of {:?}",
                footprints[WARM_UP]
            );
        }
    }
    sleep(ROUND);
    assert!(!agent.metrics().0.contains("/brief-"));
}

//! Tests of config loads. They run with each kind of hook.

use std::{
    fs,
    os::unix::process::CommandExt,
    time::{Duration, SystemTime},
};

use crate::harness::*;

const YAML: &str = "level: debug\n";

/// Runs the actor's steps in a new cgroup, and returns the load events.
fn loads_of(steps: &str) -> Vec<Value> {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("loads");
    cgroup.act(steps);
    agent.all_events("config.load", &cgroup.path)
}

fn paths_of(steps: &str) -> Vec<String> {
    loads_of(steps).iter().map(|load| load["path"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_stock_program_reading_a_file_is_one_load() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("stock");
    let path = app_yaml(YAML);
    let before = SystemTime::now();
    let mut md5sum = Running::start(cgroup.command("md5sum").arg(&path));
    md5sum.ended();

    let load = agent.only_event("config.load", &cgroup.path);
    let expected = json!([md5sum.id(), "md5sum", path, YAML.len(), cgroup.path, null]);
    assert_eq!(pick(&load, &["pid", "comm", "path", "bytes", "cgroup", "error"]), expected);
    assert!((before..SystemTime::now()).contains(&time_of(&load)));
    assert!(load["open_ns"].as_u64() > Some(0));
    assert!(load["open_ns"].as_u64() < load["duration_ns"].as_u64());
    assert_eq!(agent.load_count(&cgroup.path, "ok"), Some(1.0));

    let seconds = agent.metrics().of("config_load_duration_seconds_sum", &cgroup.path);
    assert_eq!(seconds, Some(load["duration_ns"].as_f64().unwrap() / 1e9));
}

/// The kernel releases the file of a failed open too. That file has no inode, and on Linux 5.10 a probe
/// that follows the pointer can crash the kernel.
#[test]
fn a_failed_open_beside_a_load_harms_nothing() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("failed");
    let path = app_yaml(YAML);
    let script = format!("exec 3< {path}; true < /missing/file; true > /missing/file; exec 3<&-");
    let output = cgroup.command("bash").args(["-c", &script]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(agent.only_event("config.load", &cgroup.path)["path"], path);
}

#[test]
fn every_way_of_naming_a_file_gives_its_absolute_path() {
    let top = directory(&[("etc/app.yaml", YAML), ("bin/app", "")]);
    let steps = format!(
        "cd {top}/etc  read app.yaml  read ./app.yaml  read-by-open app.yaml  read-by-openat2 app.yaml
         cd {top}/bin  read ../etc/app.yaml  read-at {top} etc/app.yaml  read-at {top}/bin {top}/etc/app.yaml
         cd /  read {}//etc/./app.yaml",
        &top[1..]
    );
    assert_eq!(paths_of(&steps), vec![format!("{top}/etc/app.yaml"); 8]);
}

#[test]
fn a_symlink_is_left_unresolved() {
    let top = directory(&[("v2", YAML)]);
    std::os::unix::fs::symlink("v2", format!("{top}/app.yaml")).unwrap();
    assert_eq!(paths_of(&format!("cd {top} read app.yaml")), [format!("{top}/app.yaml")]);
}

#[test]
fn a_long_path_keeps_its_end_and_says_that_it_was_cut() {
    let deep = vec!["d".repeat(200); 4].join("/");
    let top = directory(&[(&format!("{deep}/app.yaml"), YAML)]);
    let loads = loads_of(&format!("read {top}/{deep}/app.yaml  cd {top}/{deep} read app.yaml"));
    assert_eq!(loads.len(), 2);

    for load in loads {
        let path = load["path"].as_str().unwrap();
        assert!(path.len() > 500, "{load}");
        assert!(format!("{deep}/app.yaml").ends_with(path), "{load}");
        assert_eq!(load["path_cut"], true, "{load}");
    }
}

#[test]
fn an_unreadable_file_is_permission_denied() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("denied");
    let path = app_yaml(YAML);
    shell(&format!("chmod 000 {path}"));
    assert!(cgroup.actor(&format!("read {path}")).uid(1000).status().unwrap().success());

    let load = agent.only_event("config.load", &cgroup.path);
    assert_eq!(pick(&load, &["path", "error", "bytes"]), json!([path, "permission_denied", null]));
    assert_eq!(agent.load_count(&cgroup.path, "permission_denied"), Some(1.0));
}

/// Returns steps that try 30 missing files: three names in each of ten directories.
fn search_path() -> String {
    let mut steps = Vec::new();
    for directory in 0..10 {
        for extension in ["json", "toml", "yaml"] {
            steps.push(format!("read /nowhere/{directory}/app.{extension}"));
        }
    }
    steps.join(" ")
}

#[test]
fn a_search_that_finds_its_file_is_one_good_load() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("search");
    let path = app_yaml(YAML);
    cgroup.act(&format!("{} read {path}", search_path()));
    let load = agent.only_event("config.load", &cgroup.path);
    assert_eq!(pick(&load, &["path", "error", "misses"]), json!([path, null, 30]));
    assert_eq!(load["missed_paths"][1], "/nowhere/0/app.toml");
    assert_eq!(agent.load_count(&cgroup.path, "ok"), Some(1.0));
    assert_eq!(agent.load_count(&cgroup.path, "not_found"), Some(0.0));
}

#[test]
fn a_search_that_finds_nothing_is_one_not_found_even_if_the_process_lives_on() {
    for ending in ["", "wait"] {
        let agent = Agent::shared();
        let cgroup = Cgroup::new("search");
        let _actor = cgroup.start(&format!("{} {ending}", search_path()));
        let load = agent.only_event("config.load", &cgroup.path);
        assert_eq!(
            pick(&load, &["path", "error", "misses"]),
            json!(["/nowhere/0/app.json", "not_found", 30])
        );
        assert_eq!(agent.load_count(&cgroup.path, "not_found"), Some(1.0));
    }
}

#[test]
fn an_unrelated_file_does_not_hide_a_missing_one() {
    let top = directory(&[("logging.conf", "")]);
    let loads = loads_of(&format!("cd {top} repeat 2 read app.yaml read logging.conf"));
    let mut errors: Vec<_> = loads.iter().map(|load| load["error"].as_str()).collect();
    errors.sort_unstable();
    assert_eq!(errors, [None, Some("not_found"), Some("not_found")]);
}

#[test]
fn other_opens_are_not_loads() {
    let top = directory(&[
        ("notes.txt", ""),
        ("conf.d.json/x", ""),
        ("node_modules/a/b.json", ""),
        ("skipped/a.yaml", ""),
        ("a.custom", ""),
    ]);
    let steps = "read notes.txt  read conf.d.json  write new.yaml  read node_modules/a/b.json  read skipped/a.yaml
                 read /etc/nsswitch.conf  read missing.txt  read a.custom";
    assert_eq!(paths_of(&format!("cd {top} {steps}")), [format!("{top}/a.custom")]);
}

#[test]
fn a_load_on_a_thread_names_the_process() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("thread");
    let pid = cgroup.act(&format!("in-thread read {}", app_yaml(YAML)));
    assert_eq!(
        pick(&agent.only_event("config.load", &cgroup.path), &["pid", "comm"]),
        json!([pid, "actor"])
    );
}

#[test]
fn bytes_are_unknown_after_pread() {
    let loads = loads_of(&format!("pread {}", app_yaml(YAML)));
    assert_eq!(pick(&loads[0], &["bytes", "error"]), json!([null, null]));
}

#[test]
fn a_redirected_file_is_followed_to_its_last_close() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("redirect");
    let script = format!("md5sum < {}; true", app_yaml(YAML));
    Running::start(cgroup.command("sh").args(["-c", &script])).ended();
    assert_eq!(agent.only_event("config.load", &cgroup.path)["bytes"], YAML.len());
}

#[test]
fn a_file_left_for_the_exit_to_close_ends_there() {
    let loads = loads_of(&format!("hold {}", app_yaml(YAML)));
    assert_eq!(pick(&loads[0], &["bytes", "still_open"]), json!([YAML.len(), null]));
}

#[test]
fn a_file_that_stays_open_is_reported_once_within_five_seconds() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("held");
    let actor = cgroup.start(&format!("hold {} wait", app_yaml(YAML)));
    let load = agent.wait_for_event("config.load", &cgroup.path);
    assert_eq!(pick(&load, &["bytes", "still_open"]), json!([YAML.len(), true]));
    assert!(
        Duration::from_nanos(load["duration_ns"].as_u64().unwrap()) < Duration::from_secs(5),
        "{load}"
    );
    drop(actor);
    assert_eq!(agent.all_events("config.load", &cgroup.path), [load]);
}

#[test]
fn a_file_on_overlayfs_in_another_mount_namespace_has_the_path_that_its_reader_sees() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("overlay");
    let top = directory(&[
        ("lower/etc/app.yaml", YAML),
        ("upper/.keep", ""),
        ("work/.keep", ""),
        ("root/.keep", ""),
    ]);
    let script = format!(
        "cd {top}; cp /run/busybox lower
         /run/busybox mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay root
         exec chroot root /busybox sh -c 'cd /etc; /busybox md5sum app.yaml /etc/app.yaml'"
    );
    assert!(
        Running::start(cgroup.command("unshare").args(["-m", "sh", "-ec", &script]))
            .ended()
            .success()
    );

    let loads = agent.all_events("config.load", &cgroup.path);
    let loads: Vec<_> = loads.iter().map(|load| pick(load, &["path", "bytes"])).collect();
    assert_eq!(loads, vec![json!(["/etc/app.yaml", YAML.len()]); 2]);
}

#[test]
fn any_file_in_a_kubelet_volume_is_config_unless_kubelet_reads_it() {
    const DATA: &str = "..2026_01_02_03_04_05.1234567890";
    let files = ["configmap/v/DATA/level", "configmap/v/DATA/a/b/c", "empty-dir/v/DATA/level"];
    let files = files.map(|file| format!("kubernetes.io~{}", file.replace("DATA", DATA)));
    let top = directory(&files.each_ref().map(|file| (file.as_str(), "")));
    let volume = format!("{top}/kubernetes.io~configmap/v");
    shell(&format!("cd {volume}; ln -s {DATA} ..data; ln -s ..data/level ..data/a ."));
    let steps = format!("cd {volume} read level read a/b/c read {top}/{}", files[2]);
    assert_eq!(paths_of(&steps), [format!("{volume}/level"), format!("{volume}/a/b/c")]);

    let agent = Agent::shared();
    let cgroup = Cgroup::new("kubelet");
    for name in ["kubelet", "kubelite"] {
        fs::copy("/usr/bin/md5sum", format!("{top}/{name}")).unwrap();
        let mut kubelet = cgroup.command(format!("{top}/{name}"));
        assert!(Running::start(kubelet.arg(format!("{volume}/level"))).ended().success());
    }
    assert_eq!(agent.all_events("config.load", &cgroup.path), Vec::<Value>::new());
}

#[test]
fn the_executable_is_named_where_the_name_of_the_process_is_cut() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("executable");
    let top = directory(&[("app.yaml", "")]);
    for name in ["kube-controller-manager", "short"] {
        fs::copy("/usr/bin/md5sum", format!("{top}/{name}")).unwrap();
        Running::start(cgroup.command(format!("{top}/{name}")).arg(format!("{top}/app.yaml")))
            .ended();
    }
    let loads = agent.all_events("config.load", &cgroup.path);
    let names: Vec<_> = loads.iter().map(|load| pick(load, &["comm", "executable"])).collect();
    assert_eq!(
        names,
        [json!(["kube-controller", "kube-controller-manager"]), json!(["short", null])]
    );
}

#[test]
fn a_flood_is_counted_exactly_and_reported_in_part() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("flood");
    let dropped = || -> f64 {
        let metrics = agent.metrics();
        let in_stage = |stage| {
            metrics.get("dropped_total", &[("stage", stage), ("reason", "rate_limited")]).unwrap()
        };
        in_stage("kernel") + in_stage("engine")
    };
    let dropped_before = dropped();
    let started = SystemTime::now();
    cgroup.act(&format!("repeat 3000 read {}", app_yaml(YAML)));
    let allowed = 100.0 + 10.0 * started.elapsed().unwrap().as_secs_f64();
    let events = agent.all_events("config.load", &cgroup.path).len() as f64;
    assert!((100.0..=allowed).contains(&events), "{events}");
    // The kernel's counts are collected only now and then.
    agent.wait_for_clock(SystemTime::now() + Duration::from_secs(1));
    wait_until("the counts", || agent.load_count(&cgroup.path, "ok") >= Some(3000.0));
    assert_eq!(agent.load_count(&cgroup.path, "ok"), Some(3000.0));
    assert_eq!(events + dropped() - dropped_before, 3000.0);
}

#[test]
fn a_throttled_disk_shows_in_the_duration() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("slow");
    let path = directory(&[]) + "/big.yaml";
    cold_file(&path, 2);
    cgroup.throttle_reads(1);
    let own_ns: f64 = cgroup.start(&format!("timed-read {path}")).line().parse().unwrap();
    let load = agent.only_event("config.load", &cgroup.path);
    let read_ns = load["duration_ns"].as_f64().unwrap() - load["open_ns"].as_f64().unwrap();
    println!("the reader measured {own_ns} ns, and the agent {read_ns} ns");
    assert!(own_ns > 1e9);
    assert!((read_ns / own_ns - 1.0).abs() < 0.1);
}

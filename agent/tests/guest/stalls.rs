//! Tests of memory stalls. They run with each kind of hook.

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn the_stalls_of_a_thrashing_process_add_up_to_its_pressure() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("thrash").limited(24);
    let path = directory(&[]) + "/data";
    cold_file(&path, 48);
    let actor = cgroup.start(&format!("thrash {path}"));
    let pressure = || {
        let text = std::fs::read_to_string(cgroup.file("memory.pressure")).unwrap();
        text.lines().next().unwrap().rsplit('=').next().unwrap().parse::<f64>().unwrap() / 1e6
    };
    wait_until("pressure", || pressure() > 3.0);
    actor.signal(Signal::STOP);

    let metrics = wait_for("the sampler", || {
        let metrics = agent.metrics();
        let sampled = metrics
            .get("memory_pressure_seconds_total", &[("cgroup", &cgroup.path), ("kind", "some")]);
        if sampled == Some(pressure()) { Some(metrics) } else { None }
    });
    let stalled = metrics.of("memory_stall_duration_seconds_sum", &cgroup.path).unwrap();
    println!("memory.pressure says {} s, and the probes {stalled} s", pressure());
    // Tracepoints see only reclaim. They miss the waits for refaults, which are the rest of the
    // time.
    let least = if hooks() == "tracepoint" { 0.05 } else { 0.8 };
    assert!((least..1.2).contains(&(stalled / pressure())));
    assert!(metrics.of("memory_refaults_total", &cgroup.path) > Some(0.0));

    let faults = cgroup.stat("pgmajfault") as f64;
    agent.wait_for_metric("memory_major_faults_total", &cgroup.path, |counted| counted == faults);
}

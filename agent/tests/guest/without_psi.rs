//! Tests for a guest booted with `psi=0`.

use crate::harness::*;

#[test]
fn pressure_is_absent_and_not_zero_and_thrashing_is_still_seen() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("unpressured").limited(24);
    assert!(std::fs::read(cgroup.file("memory.pressure")).is_err());

    let data = directory(&[]) + "/data";
    cold_file(&data, 48);
    let actor = cgroup.start(&format!("thrash {data}"));
    agent.wait_for_event("memory.thrashing", &cgroup.path);
    drop(actor);
    assert!(!agent.metrics().0.contains("\nnodescope_memory_pressure"));
    agent.assert_works();
}

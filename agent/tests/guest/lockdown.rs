//! Tests kernel lockdown. Lockdown cannot be turned off again, so this runs last in its guest.

use crate::harness::*;

#[test]
fn doctor_names_lockdown_and_the_agent_still_gives_figures() {
    assert_in_guest();
    let top = directory(&[]);
    shell(&format!("mount -t securityfs none {top}; echo confidentiality > {top}/lockdown"));
    let output = Agent::command().args(["doctor", "--json"]).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    for name in ["hooks.config", "hooks.oom"] {
        let check = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name);
        assert_eq!(
            pick(check.unwrap(), &["verdict", "fix"]),
            json!(["fail", "boot with lockdown=integrity"]),
            "{report}"
        );
    }

    let agent = Agent::start_with(Agent::command(), &[]);
    let cgroup = Cgroup::new("app");
    let _app = cgroup.start("allocate 4 wait");
    agent.wait_for_metric("memory_usage_bytes", &cgroup.path, |usage| usage > (4 * MIB) as f64);
}

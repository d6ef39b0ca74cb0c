//! Where the instructions go, by sampling the guest's clock.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

/// `what` is perf's flags and the command that it lasts for.
pub fn show(what: &[&str], period_ns: u32) -> Result<()> {
    let mut record = Command::new("perf");
    record
        .args(["record", "-q", "--no-buildid", "-e", "cpu-clock", "-c", &period_ns.to_string()])
        .args(what);
    ensure!(record.stdout(Stdio::null()).status()?.success(), "perf did not record");
    for (keys, least) in [("comm,dso", "1"), ("sym", "0.4")] {
        let report = ["report", "-q", "--stdio", "--sort", keys, "--percent-limit", least];
        let report = Command::new("perf").args(report).output()?.stdout;
        String::from_utf8_lossy(&report).lines().for_each(|line| println!("{line:.130}"));
    }
    Ok(())
}

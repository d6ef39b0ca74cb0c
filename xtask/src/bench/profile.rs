//! Shows where the instructions go, by sampling the guest's clock with perf.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

/// Records a profile and prints it. `what` holds more flags for `perf record`, and the command
/// whose run time is recorded.
pub fn show(what: &[&str], period_ns: u32) -> Result<()> {
    let mut record = Command::new("perf");
    record
        .args(["record", "-q", "--no-buildid", "-e", "cpu-clock", "-c", &period_ns.to_string()])
        .args(what);
    ensure!(record.stdout(Stdio::null()).status()?.success(), "perf did not record");
    for (keys, least) in [("comm,dso", "1"), ("sym", "0.4")] {
        let report = ["report", "-q", "--stdio", "--sort", keys, "--percent-limit", least];
        let report = Command::new("perf").args(report).output()?.stdout;
        for line in String::from_utf8_lossy(&report).lines() {
            println!("{line:.130}");
        }
    }
    Ok(())
}

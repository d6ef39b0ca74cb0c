//! Shows where the instructions go, by sampling the guest's clock with perf.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};

/// Records a profile and prints its summary. `what` holds more flags for `perf record`, and the command
/// whose run time is recorded.
pub fn show(what: &[&str], period_ns: u32) -> Result<()> {
    let mut record = Command::new("perf");
    record
        .args(["record", "-q", "--no-buildid", "-e", "cpu-clock:I", "-c", &period_ns.to_string()])
        .args(what);
    ensure!(record.stdout(Stdio::null()).status()?.success(), "perf did not record");
    let report = |keys, least| {
        let report = ["report", "-q", "--stdio", "--sort", keys, "--percent-limit", least];
        anyhow::Ok(Command::new("perf").args(report).output()?.stdout)
    };
    for line in String::from_utf8_lossy(&report("comm,dso", "1")?).lines() {
        println!("{line:.130}");
    }
    let mut names = (1..).map(|number| format!("profile-{number}"));
    let name = names.find(|name| !Path::new("/share").join(name).exists()).unwrap_or_default();
    fs::write(Path::new("/share").join(&name), report("comm,sym", "0")?)?;
    println!("The functions are listed in {name}, in this guest's folder under target/guest.");
    Ok(())
}

//! Starts a program to measure, and reads its CPU and memory use from `/proc`.

use std::{
    collections::BTreeMap,
    fs,
    io::{Read, Write},
    net::TcpStream,
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

pub const AGENT_PORT: u16 = 19464;

/// A process under measurement. It is killed on drop.
pub struct Subject(pub Child);

impl Subject {
    pub fn start(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        Ok(Self(
            child.with_context(|| format!("cannot start {}", command.get_program().display()))?,
        ))
    }

    /// Starts the agent, and waits until it is ready.
    pub fn agent(mut command: Command, state: &Path, flags: &str) -> Result<Self> {
        command.args([
            "run",
            "--log-level",
            "warn",
            "--listen",
            &AGENT_PORT.to_string(),
            "--state-dir",
        ]);
        let agent = Self::start(command.arg(state).args(flags.split_whitespace()))?;
        until("the agent", || get(AGENT_PORT, "/readyz").is_ok())?;
        ensure!(!get(AGENT_PORT, "/status")?.contains("cannot hook"), "a probe did not attach");
        Ok(agent)
    }

    /// Reads each entry of a directory in `/proc/PID`, with `suffix` added to its path.
    fn files(&self, directory: &str, suffix: &str) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(format!("/proc/{}/{directory}", self.0.id()))
            .into_iter()
            .flatten()
            .flatten();
        entries.filter_map(move |entry| {
            fs::read_to_string(format!("{}{suffix}", entry.path().display())).ok()
        })
    }

    /// Returns the CPU time of all threads in nanoseconds. In the guest, a nanosecond is an
    /// instruction.
    pub fn cpu(&self) -> f64 {
        self.files("task", "/schedstat")
            .filter_map(|stat| stat.split(' ').next()?.parse::<f64>().ok())
            .sum()
    }

    /// Returns a size from `/proc/PID/status`, such as `VmRSS`, in MiB.
    pub fn memory(&self, name: &str) -> f64 {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap_or_default();
        let kib = field(&status, name).unwrap_or(f64::NAN);
        kib / 1024.0
    }

    /// Returns the memory of the process's BPF maps, in MiB.
    pub fn maps(&self) -> f64 {
        let sizes = self
            .files("fdinfo", "")
            .filter_map(|info| Some((field(&info, "map_id")? as u64, field(&info, "memlock")?)));
        sizes.collect::<BTreeMap<_, _>>().values().sum::<f64>() / f64::from(1 << 20)
    }

    /// Waits until the process has loaded a BPF program and has become idle.
    pub fn until_tracing(self) -> Result<Self> {
        until("a tracer", || {
            let before = self.cpu();
            thread::sleep(Duration::from_secs(2));
            self.files("fdinfo", "").any(|info| info.contains("prog_id"))
                && self.cpu() - before < 2e7
        })?;
        Ok(self)
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Parses the number that follows `name` at the start of a line.
pub fn field(text: &str, name: &str) -> Option<f64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix([':', ' ']))?;
    rest.split_whitespace().next()?.parse().ok()
}

pub fn until(what: &str, mut condition: impl FnMut() -> bool) -> Result<()> {
    let began = Instant::now();
    while !condition() {
        ensure!(began.elapsed() < Duration::from_mins(5), "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// The values of the agent's series that begin with `start` and contain `label`.
pub fn series(start: &str, label: &str) -> Result<Vec<f64>> {
    let metrics = get(AGENT_PORT, "/metrics")?;
    let lines = metrics.lines().filter(|line| line.starts_with(start) && line.contains(label));
    Ok(lines.filter_map(|line| line.rsplit(' ').next()?.parse().ok()).collect())
}

pub fn get(port: u16, path: &str) -> Result<String> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    let mut answer = String::new();
    stream.write_all(
        format!("GET {path} HTTP/1.0\r\nAccept: application/openmetrics-text\r\n\r\n").as_bytes(),
    )?;
    stream.read_to_string(&mut answer)?;
    ensure!(answer.split(' ').nth(1) == Some("200"), "{path} is not OK");
    Ok(answer)
}

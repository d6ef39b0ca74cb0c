//! Helpers for all end-to-end tests: running programs, making HTTP requests, and polling.
#![allow(dead_code, reason = "each suite uses its own part")]

pub mod api;
pub mod servers;

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    ops::{Deref, DerefMut},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    thread,
    time::{Duration, Instant, SystemTime},
};

pub use serde_json::{Value, json};

pub const MIB: u64 = 1 << 20;
/// The timeout is long because emulation is slow. A test that passes never waits this long.
const WAIT_TIMEOUT: Duration = Duration::from_mins(3);

/// Returns the path that `cargo xtask` put in an environment variable.
pub fn program(variable: &str) -> PathBuf {
    env::var_os(variable)
        .unwrap_or_else(|| panic!("{variable} is not set: use `cargo xtask`"))
        .into()
}

/// Returns a name that no other test has used since the machine booted.
pub fn unique(stem: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).tv_sec;
    format!("{stem}-{uptime}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Creates a directory on the scratch disk with these files, each given as a name and its content.
pub fn directory(files: &[(&str, &str)]) -> String {
    let directory = format!("{}/{}", env::temp_dir().display(), unique("files"));
    fs::create_dir(&directory).unwrap();
    for (name, content) in files {
        let path = Path::new(&directory).join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    directory
}

/// Creates a directory with a `token`, a CA, and `server` and `client` certificates signed by the
/// CA.
pub fn certificates() -> String {
    let top = directory(&[("token", "sesame\n")]);
    let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes 2>/dev/null";
    let leaf = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    shell(&format!(
        "cd {top}; {make} -subj /CN=ca -keyout ca.key -out ca.crt
         for name in server client; do {make} -subj /CN=$name -keyout $name.key -out $name.crt {leaf}; done"
    ));
    top
}

/// Runs a shell script, asserts that it succeeds, and returns its standard output.
pub fn shell(script: &str) -> String {
    let output =
        Command::new("sh").args(["-ec", script]).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{script}");
    String::from_utf8(output.stdout).unwrap()
}

/// Polls `check` until it returns a value. Panics after [`WAIT_TIMEOUT`].
#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(started.elapsed() < WAIT_TIMEOUT, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(100));
    }
}

/// Polls `condition` until it is true, with the same timeout as [`wait_for`].
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || if condition() { Some(()) } else { None });
}

/// Returns the status and body of the response, or `None` if the server does not respond yet.
pub fn get(url: &str, accept: &str) -> Option<(u16, String)> {
    let config = ureq::get(url).header("accept", accept).config();
    let request = config.http_status_as_error(false).timeout_global(Some(WAIT_TIMEOUT)).build();
    let mut response = request.call().ok()?;
    let status = response.status().as_u16();
    let body = response.body_mut().with_config().limit(1 << 30).read_to_string().ok()?;
    Some((status, body))
}

/// Returns the parsed body, or `None` unless the response is a 200 with valid JSON.
pub fn get_json(url: &str) -> Option<Value> {
    let (status, body) = get(url, "*/*")?;
    if status != 200 {
        return None;
    }
    serde_json::from_str(&body).ok()
}

pub fn time_of(event: &Value) -> SystemTime {
    humantime::parse_rfc3339(event["time"].as_str().unwrap()).unwrap()
}

/// Returns the named fields of an event as an array, so that one assertion can compare them all.
pub fn pick(event: &Value, fields: &[&str]) -> Value {
    fields.iter().map(|field| event[field].clone()).collect()
}

/// A child process that is killed on drop, so that it does not outlive its test.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    /// Reads the next line of the standard output. The line is empty at the end of the output.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        // A larger buffer would read past the line, and those bytes would be lost with the reader.
        let mut reader = BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap());
        reader.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    pub fn send_line(&mut self, line: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }

    /// Waits for the process to exit. Unlike [`Child::wait`], this leaves its standard input open.
    pub fn ended(&mut self) -> std::process::ExitStatus {
        wait_for("a process to end", || self.0.try_wait().unwrap())
    }
}

impl Deref for Running {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for Running {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

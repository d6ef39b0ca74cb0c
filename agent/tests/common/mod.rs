//! What the end-to-end tests share: running programs, asking servers, and waiting.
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
/// Emulation is slow, and a test that passes never waits this long.
const WAIT_TIMEOUT: Duration = Duration::from_secs(180);

/// A program that `cargo xtask` names in a variable.
pub fn program(variable: &str) -> PathBuf {
    env::var_os(variable)
        .unwrap_or_else(|| panic!("{variable} is not set: use `cargo xtask`"))
        .into()
}

/// A name that no other test in this boot has.
pub fn unique(stem: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).tv_sec;
    format!("{stem}-{uptime}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A new directory on the scratch disk, holding these files.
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

/// A directory with a `token`, an authority, and a `server` and a `client` that it vouches for.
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

pub fn shell(script: &str) -> String {
    let output =
        Command::new("sh").args(["-ec", script]).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{script}");
    String::from_utf8(output.stdout).unwrap()
}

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
    wait_for(what, || condition().then_some(()));
}

/// Returns the status and body of the response, or `None` if the server does not respond yet.
pub fn get(url: &str, accept: &str) -> Option<(u16, String)> {
    let request =
        ureq::get(url).header("accept", accept).config().http_status_as_error(false).build();
    let mut response = request.call().ok()?;
    Some((
        response.status().as_u16(),
        response.body_mut().with_config().limit(1 << 30).read_to_string().ok()?,
    ))
}

pub fn get_json(url: &str) -> Option<Value> {
    get(url, "*/*")
        .filter(|(status, _)| *status == 200)
        .and_then(|(_, body)| serde_json::from_str(&body).ok())
}

pub fn time_of(event: &Value) -> SystemTime {
    humantime::parse_rfc3339(event["time"].as_str().unwrap()).unwrap()
}

/// The named fields of an event, for comparing several at once.
pub fn pick(event: &Value, fields: &[&str]) -> Value {
    fields.iter().map(|field| event[field].clone()).collect()
}

/// A child that does not outlive its test.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    /// The next line that it prints.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    pub fn tell(&mut self, line: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }

    /// Waits for it to end, with its input left open.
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

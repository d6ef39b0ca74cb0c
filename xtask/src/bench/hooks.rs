//! Measures the overhead that each tracer adds to workloads. This runs in the guest.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::TcpStream,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};

use super::{
    calls,
    subject::{Subject, until},
};

const TIME_OPENS: &str = "kfunc:do_filp_open { @began[tid] = nsecs }
    kretfunc:do_filp_open /@began[tid]/ { @ns = hist(nsecs - @began[tid]); delete(@began[tid]) }";
const NGINX: &str = "daemon off; master_process off; pid nginx.pid; events {}
    http { access_log access.log; keepalive_requests 1000000; client_body_temp_path tmp; proxy_temp_path tmp;
    fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp; server { listen 127.0.0.1:8080; root .; } }";
const HEADERS: usize = 200;
/// A batch is long enough to include the agent's own work at a tick.
const FORKS: u32 = 800;

pub fn measure(with_peers: bool, with_profile: bool) -> Result<()> {
    fs::write("nginx.conf", NGINX)?;
    fs::write("shell.conf", "\n")?;
    fs::write("index.html", [b'x'; 600])?;
    fs::create_dir_all("include/sys")?;
    for header in 0..HEADERS {
        fs::write(format!("include/sys/{header}.h"), [b'x'; 2000])?;
    }

    let mut servers = [
        Server::start("redis-server --port 6379 --bind 127.0.0.1", 6379, "SET key value\r\n")?,
        Server::start(
            "nginx -p /scratch -e stderr -c nginx.conf",
            8080,
            "GET /index.html HTTP/1.1\r\nHost: a\r\n\r\n",
        )?,
    ];
    let mut figures = || -> Result<Vec<f64>> {
        let mut all = calls::time_all(Path::new("/scratch"), 2000)?.to_vec();
        all.push(calls::time(1, fork_many) / f64::from(FORKS));
        all.push(calls::time(2, compile));
        for server in &mut servers {
            all.push(server.time_request()?);
        }
        Ok(all)
    };

    // The first round only warms the caches.
    figures()?;
    let baseline = figures()?;
    let names = [&calls::NAMES[..], &["fork and exit", "a build", "redis", "nginx"]].concat();
    println!("{}", calls::heading(&names, "instructions", &baseline));

    for hooks in ["fentry", "kprobe", "tracepoint"] {
        let flags = format!("--hooks {hooks} --parse-json --otlp-endpoint 127.0.0.1");
        let _agent = Subject::agent(Command::new("nodescope"), Path::new("state"), &flags)?
            .until_tracing()?;
        // The agent reads a binary once a process has run it for a second. Until then, each start and
        // fork of that program wakes the agent, and chance would decide how long that lasts.
        Command::new("/run/busybox").args(["sleep", "3"]).status()?;
        println!("{}", calls::row(&format!("nodescope, {hooks}"), &figures()?, &baseline));
        if with_profile {
            fs::write("/proc/sys/net/core/bpf_jit_kallsyms", "1")?;
            super::profile::show(&["xtask", "bench", "--role", "opens"], 50_021)?;
            if hooks == "fentry" {
                super::profile::show(&["-a", "xtask", "bench", "--role", "forks"], 50_021)?;
            }
        }
    }

    if !with_peers {
        return Ok(());
    }
    let peers: [(&str, &[&str]); 3] = [
        ("opensnoop, rejecting everything", &["opensnoop", "--pid", "2"]),
        ("opensnoop, unfiltered", &["opensnoop"]),
        ("bpftrace, timing opens", &["bpftrace", "-e", TIME_OPENS]),
    ];
    for (name, words) in peers {
        let _peer = Subject::start(Command::new(words[0]).args(&words[1..]).stderr(Stdio::null()))?
            .until_tracing()?;
        println!("{}", calls::row(name, &figures()?, &baseline));
    }
    Ok(())
}

/// A small process that has loaded a config file is the worst case, since each child is followed.
pub fn fork_many() {
    let script =
        format!("read line < shell.conf; i=0; while [ $((i += 1)) -le {FORKS} ]; do (:); done");
    let _ = Command::new("/run/busybox").args(["sh", "-c", &script]).status();
}

/// Imitates a compiler's system calls: it starts a process, searches for headers, and writes a
/// file.
fn compile() {
    let _ = Command::new("/run/busybox").arg("true").status();
    for header in 0..HEADERS {
        let found = ["local", "include/linux", "include/sys"]
            .iter()
            .find_map(|directory| File::open(format!("{directory}/{header}.h")).ok());
        if let Some(mut file) = found {
            let _ = io::copy(&mut file, &mut io::sink());
        }
    }
    if fs::write("unit.tmp", [0; 4096]).is_ok() {
        let _ = fs::rename("unit.tmp", "unit.o");
    }
}

struct Server {
    process: Subject,
    client: TcpStream,
    request: &'static str,
}

impl Server {
    fn start(command: &str, port: u16, request: &'static str) -> Result<Self> {
        let words: Vec<_> = command.split(' ').collect();
        let process = Subject::start(Command::new(words[0]).args(&words[1..]))?;
        until(words[0], || TcpStream::connect(("127.0.0.1", port)).is_ok())?;
        Ok(Self { process, client: TcpStream::connect(("127.0.0.1", port))?, request })
    }

    /// Returns the server's mean CPU time for one request, in nanoseconds.
    fn time_request(&mut self) -> Result<f64> {
        const REQUESTS: u32 = 4000;
        let before = self.process.cpu();
        let mut answer = [0; 4096];
        for _ in 0..REQUESTS {
            self.client.write_all(self.request.as_bytes())?;
            let len = self.client.read(&mut answer)?;
            ensure!(answer[..len].windows(4).any(|word| word == b"OK\r\n"), "the server refused");
        }
        Ok((self.process.cpu() - before) / f64::from(REQUESTS))
    }
}

//! Measures what whole programs pay, with the agent's own work counted. This runs in the guest.

use std::{
    fs,
    net::TcpStream,
    path::Path,
    process::{Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use super::{
    calls, profile, scale,
    subject::{Subject, field, until},
};

/// A health check or a build runs such programs. None of them lasts for a second.
const SHORT_PROGRAMS: [&str; 7] = ["cat", "date", "grep", "ls", "sed", "seq", "sh"];
const SCRIPT: &str = "for i in $(seq 200); do
    cat status; date; grep -q ok status; ls; sed 1q status
done";
const READ_DATA: &str = "import json, os, sys
for name in os.listdir(sys.argv[1]):
    with open(os.path.join(sys.argv[1], name)) as file:
        json.load(file)";
const DATA_FILES: [usize; 2] = [3000, 30_000];
/// The agent has done what a program caused within this time of the program's end.
const AFTERMATH: Duration = Duration::from_secs(3);

const CGROUP: &str = "/sys/fs/cgroup/program";

pub fn measure(with_profile: bool) -> Result<()> {
    let programs = prepare()?;
    let mut jaeger = Command::new("/share/jaeger");
    let _jaeger = Subject::start(jaeger.arg("--collector.otlp.enabled").stderr(Stdio::null()))?;
    until("Jaeger", || TcpStream::connect("127.0.0.1:4317").is_ok())?;
    let run_all =
        |agent| programs.iter().map(|words| cost(words, agent)).collect::<Result<Vec<_>>>();
    // The first round only warms the caches.
    run_all(None)?;
    let baseline = run_all(None)?;
    let names = ["1,000 short programs", "3,000 data files", "30,000 data files"];
    println!("{}", calls::heading(&names, "instructions", &baseline));

    let kinds = ["fentry", "kprobe", "tracepoint"];
    for hooks in if with_profile { &kinds[..1] } else { &kinds } {
        let mut figures = Vec::new();
        for words in &programs {
            // A new agent knows none of the programs and none of the files.
            figures.push(cost(words, Some(&start_agent(hooks)?))?);
            if with_profile {
                let _agent = start_agent(hooks)?;
                fs::write("/proc/sys/net/core/bpf_jit_kallsyms", "1")?;
                let script = format!(r#""$@"; /run/busybox sleep {}"#, AFTERMATH.as_secs());
                let mut what = vec!["-a", "/run/busybox", "sh", "-c", &script, "sh"];
                what.extend(words.iter().map(String::as_str));
                profile::show(&what, 50_021)?;
            }
        }
        println!("{}", calls::row(&format!("nodescope, {hooks}"), &figures, &baseline));
    }
    Ok(())
}

/// Writes the programs' files, and returns their command lines.
fn prepare() -> Result<Vec<Vec<String>>> {
    // The guest's root is a network file system, which would slow the programs and hide them from the agent.
    let copy = "mkdir root; cp -L --parents $* $(ldd $* | grep -o '/lib[^ ]*' | sort -u) root";
    let paths = SHORT_PROGRAMS.map(|name| format!("/bin/{name}"));
    ensure!(Command::new("sh").args(["-ec", copy, "sh"]).args(paths).status()?.success());
    fs::write("root/status", "ok\n")?;
    let mut programs = vec![["chroot", "root", "sh", "-ec", SCRIPT].map(String::from).to_vec()];

    for count in DATA_FILES {
        let directory = format!("/scratch/orders-{count}");
        fs::create_dir(&directory)?;
        for id in 0..count {
            let order = serde_json::json!({"id": id, "state": "paid", "items": [1, 2, 3]});
            fs::write(format!("{directory}/{id}.json"), order.to_string())?;
        }
        programs.push(["python3", "-Sc", READ_DATA, &directory].map(String::from).to_vec());
    }
    ensure!(Command::new("sync").status()?.success(), "sync failed");
    Ok(programs)
}

fn start_agent(hooks: &str) -> Result<Subject> {
    let _ = fs::remove_dir_all("state");
    let flags = format!("--hooks {hooks} --parse-json --otlp-endpoint 127.0.0.1");
    Subject::agent(Command::new("nodescope"), Path::new("state"), &flags)?.until_tracing()
}

/// Returns the instructions that a program runs, and those that it makes the agent run.
fn cost(words: &[String], agent: Option<&Subject>) -> Result<f64> {
    let agent_cpu = || agent.map_or(0.0, Subject::cpu);
    let (before, began) = (agent_cpu(), Instant::now());
    sleep(AFTERMATH);
    let at_rest = (agent_cpu() - before) / began.elapsed().as_secs_f64();

    scale::create_cgroup(CGROUP, false)?;
    let (before, began) = (agent_cpu(), Instant::now());
    let mut command = scale::command_in(CGROUP, &words[0]);
    ensure!(
        command.args(&words[1..]).stdout(Stdio::null()).status()?.success(),
        "{words:?} failed"
    );
    sleep(AFTERMATH);
    let caused = agent_cpu() - before - at_rest * began.elapsed().as_secs_f64();

    let stat = fs::read_to_string(format!("{CGROUP}/cpu.stat"))?;
    fs::remove_dir(CGROUP)?;
    Ok(1e3 * field(&stat, "usage_usec").context("cpu.stat has no usage")? + caused.max(0.0))
}

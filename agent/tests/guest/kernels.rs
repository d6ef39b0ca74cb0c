//! Tests for kernels that are built or booted differently from Debian's.

use std::{fs, process::Command};

use crate::harness::*;

#[test]
fn a_function_that_btf_does_not_name_takes_a_kprobe_and_the_others_keep_fentry() {
    const BTF: &str = "/sys/kernel/btf/vmlinux";
    let mut btf = fs::read(BTF).unwrap();
    let name = memchr::memmem::find(&btf, b"\0__fput\0").unwrap();
    btf[name + 1] = b'x';
    let top = directory(&[("app.yaml", "a: 1")]);
    fs::write(format!("{top}/btf"), btf).unwrap();

    let mut command = Command::new("unshare");
    let script = format!("mount --bind {top}/btf {BTF}; exec \"$0\" \"$@\"");
    command.args(["--mount", "sh", "-ec", &script]).arg(Agent::command().get_program());
    let agent = Agent::start_with(command, &["--hooks", "auto", "--parser-probes", "false"]);
    let status = agent.status();
    let config =
        status["probes"].as_array().unwrap().iter().find(|probe| probe["probe"] == "config");
    assert_eq!(
        pick(config.unwrap(), &["hook", "other_hooks"]),
        json!(["fentry", {"close": "kprobe"}])
    );

    let cgroup = Cgroup::new("reader");
    cgroup.act(&format!("read {top}/app.yaml"));
    assert_eq!(agent.only_event("config.load", &cgroup.path)["bytes"], 4);
}

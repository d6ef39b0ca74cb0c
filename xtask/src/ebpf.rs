//! Building the committed eBPF objects, and checking them against their source.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::{root, tools};

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];
/// Each program of `agent-ebpf`, and what its committed objects have after the architecture.
const OBJECTS: [(&str, &str); 2] = [("agent-ebpf", ""), ("touches", "-touches")];
const TARGET: &str = "bpfel-unknown-none";
/// The last release that uses rustc's own LLVM, and so needs none installed.
const LINKER: &str = "0.10.4";
/// Says what the objects were built from, and with what.
const STAMP: &str = "agent/bpf/built-from";

const REBUILD: &str = "run `cargo xtask ebpf` and commit the result";

#[derive(clap::Args)]
pub struct Args {
    /// Only check that the committed objects match their source
    #[arg(long)]
    check: bool,
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    if args.check {
        return check(sh);
    }
    for architecture in ARCHITECTURES {
        for (committed, object) in build(sh, architecture)? {
            sh.write_file(committed, object)?;
        }
    }
    Ok(sh.write_file(STAMP, format!("{}\n{}\n", compiler(sh)?, digests(sh)?))?)
}

/// Checks that the committed objects were built from today's source, and returns the compiler that
/// built them. This builds nothing.
pub fn check_digests(sh: &Shell) -> Result<String> {
    let stamp = sh.read_file(STAMP)?;
    let (built_with, recorded) =
        stamp.trim_end().split_once('\n').context("the stamp is cut short")?;
    ensure!(recorded == digests(sh)?, "the eBPF objects and their source differ: {REBUILD}");
    Ok(built_with.into())
}

/// Checks the digests. If this compiler built the objects, it also compares a rebuild with them.
pub fn check(sh: &Shell) -> Result<()> {
    let built_with = check_digests(sh)?;
    if built_with != compiler(sh)? {
        eprintln!("the digests match; comparing bytes needs {built_with}");
        return Ok(());
    }
    for architecture in ARCHITECTURES {
        for (committed, object) in build(sh, architecture)? {
            let is_same = object == sh.read_binary_file(&committed)?;
            ensure!(is_same, "{committed} differs from a rebuild: {REBUILD}");
        }
    }
    Ok(())
}

pub fn clippy(sh: &Shell) -> Result<()> {
    Ok(cargo(sh, "clippy", ARCHITECTURES[0])?.args(["--", "-Dwarnings"]).run()?)
}

fn committed(architecture: &str, suffix: &str) -> String {
    format!("agent/bpf/{architecture}{suffix}.o")
}

fn compiler(sh: &Shell) -> Result<String> {
    Ok(cmd!(sh, "rustc --version").read()?)
}

/// A line for the source, with the versions of its dependencies, and a line for each object.
fn digests(sh: &Shell) -> Result<String> {
    let tree = "tree --locked --package agent-ebpf --prefix none --edges normal,no-proc-macro";
    let tree = cmd!(sh, "cargo").args(tree.split(' ')).args(["--target", TARGET]).quiet().read()?;
    let mut source = tree.replace(&root().display().to_string(), "");
    let files = cmd!(sh, "find agent-common/src agent-ebpf/src -name *.rs").quiet().read()?;
    let mut files: Vec<_> = files.lines().collect();
    files.sort_unstable();
    for file in files {
        source += file;
        source += &sh.read_file(file)?;
    }
    let mut lines = vec![format!("source {}", tools::digest(source))];
    for architecture in ARCHITECTURES {
        for (_, suffix) in OBJECTS {
            let object = sh.read_binary_file(committed(architecture, suffix))?;
            lines.push(format!("{architecture}{suffix} {}", tools::digest(object)));
        }
    }
    Ok(lines.join("\n"))
}

/// Returns each object with the path at which it is committed.
fn build(sh: &Shell, architecture: &str) -> Result<Vec<(String, Vec<u8>)>> {
    let linker = tools::cached(sh, &format!("bpf-linker-{LINKER}"), |directory| {
        Ok(cmd!(sh, "cargo install --locked bpf-linker@{LINKER} --root {directory}").run()?)
    })?;
    let path = env::var("PATH").unwrap_or_default();
    let path = format!("{}:{path}", linker.join("bin").display());
    cargo(sh, "build", architecture)?.env("PATH", path).run()?;
    let built = target_dir(architecture).join(TARGET).join("ebpf");
    let read = |(program, suffix)| {
        Ok((committed(architecture, suffix), sh.read_binary_file(built.join(program))?))
    };
    OBJECTS.into_iter().map(read).collect()
}

fn target_dir(architecture: &str) -> PathBuf {
    root().join("target/ebpf").join(architecture)
}

fn cargo<'a>(sh: &'a Shell, verb: &str, architecture: &str) -> Result<Cmd<'a>> {
    let library = library_source(sh)?;
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home =
        cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo"))).unwrap_or_default();
    // Paths reach the object through log statements.
    let remap = |from: &Path, to| format!("--remap-path-prefix={}={to}", from.display());
    let flags = [
        format!("--cfg=bpf_target_arch=\"{architecture}\""),
        "--check-cfg=cfg(bpf_target_arch,values(any()))".to_owned(),
        // The newest instruction set that Linux 5.10 accepts.
        "-Ctarget-cpu=v2".to_owned(),
        remap(&cargo_home, "cargo"),
        remap(&library, "library"),
    ];
    let target_dir = target_dir(architecture);
    Ok(cmd!(sh, "cargo {verb} --locked --package agent-ebpf --profile ebpf --target {TARGET} -Zbuild-std=core --target-dir {target_dir}")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library))
}

/// The standard library's source, which this target needs because nobody ships it built.
fn library_source(sh: &Shell) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let own = PathBuf::from(cmd!(sh, "rustc --print sysroot").read()?).join(LIBRARY);
    let compiler = compiler(sh)?;
    let version = compiler.split(' ').nth(1).context("rustc gave no version")?;
    let name = format!("rust-src-{version}");
    if !own.exists() && !tools::cache().join(&name).exists() {
        let _ = cmd!(sh, "rustup component add rust-src").ignore_stderr().run();
    }
    if own.exists() {
        return Ok(own);
    }
    let prefix = tools::conda(sh, &name, &["--no-deps", &format!("rust-src={version}")]);
    Ok(prefix.context("rustup could not add rust-src")?.join(LIBRARY))
}

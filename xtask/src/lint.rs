//! Formatting and lints, for every language in the repository.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{debian, deploy, ebpf, pages, plugin, step, tools, workloads, workloads::SOURCES};

/// Formatting and lints for the Rust code that builds for this machine. They need only Rust.
pub fn rust(sh: &Shell) -> Result<()> {
    step("rustfmt", || Ok(cmd!(sh, "cargo fmt --all --check").run()?))?;
    step("clippy", || {
        cmd!(sh, "cargo clippy --locked --workspace --all-targets -- -Dwarnings").run()?;
        // `--all-targets` leaves out the tests that only a guest runs, even if they are named too.
        cmd!(sh, "cargo clippy --locked --workspace --test guest --test cluster -- -Dwarnings")
            .run()?;
        Ok(())
    })
}

/// The programs whose memory is saved for the tests of the runtimes' readers.
const SAMPLED: &str = "agent/runtimes/tests/releases/programs";

pub fn run(sh: &Shell) -> Result<()> {
    rust(sh)?;
    step("clippy for eBPF", || ebpf::clippy(sh))?;
    step("dependencies", || deny(sh, &["licenses", "bans", "sources"]))?;
    step("the plugin's dependencies", || plugin::check_portability(sh))?;
    step("shell and C", || {
        let shellcheck = debian::require(sh, "shellcheck", "shellcheck")?;
        cmd!(sh, "{shellcheck} .ci/run xtask/guest/demo xtask/guest/init xtask/guest/node")
            .run()?;
        let cppcheck = debian::require(sh, "cppcheck", "cppcheck")?;
        Ok(cmd!(
            sh,
            "{cppcheck} -q --enable=warning,style,portability --error-exitcode=1 {SOURCES} exam/cases"
        )
        .run()?)
    })?;
    step("chart and alerts", || deploy::check(sh))?;
    step("Go", || go(sh))?;
    step("Python", || python(sh))?;
    step("JavaScript and Java", || {
        debian::require(sh, "npm", "npm")?;
        let packages = ["typescript@5.9", "@types/node@20", "oxlint@1.14", pages::PLAYWRIGHT];
        let modules = tools::cached(sh, "node-linters-2", |directory| {
            Ok(cmd!(sh, "npm install --prefix {directory} {packages...}").run()?)
        })?
        .join("node_modules");
        let scripts = &[
            "exam/cases/made-memory/hold.js".into(),
            format!("{SOURCES}/reloader.js"),
            pages::SCRIPT.into(),
        ];
        cmd!(
            sh,
            "{modules}/.bin/oxlint --deny-warnings exam/cases exam/servers xtask/pages {SAMPLED} {SOURCES}"
        )
        .run()?;
        cmd!(sh, "{modules}/.bin/tsc --noEmit --strict --allowJs --checkJs --skipLibCheck --target es2022 --module node16 --typeRoots {modules}/@types --types node --baseUrl {modules} {scripts...}").run()?;
        let javac = debian::require(sh, "javac", "default-jdk-headless")?;
        cmd!(sh, "{javac} -Xlint:all -Werror -d target/lint exam/cases/made-memory/Hold.java")
            .run()?;
        workloads::compile_java(sh).map(drop)
    })
}

/// Runs these checks of `deny.toml`.
pub fn deny(sh: &Shell, checks: &[&str]) -> Result<()> {
    let prefix = tools::conda(sh, "cargo-deny-0.19", &["cargo-deny=0.19"])?;
    Ok(cmd!(sh, "{prefix}/bin/cargo-deny --locked check {checks...}").run()?)
}

fn go(sh: &Shell) -> Result<()> {
    let go = tools::go(sh)?;
    let go_root = cmd!(sh, "{go} env GOROOT").read()?;
    let unformatted =
        cmd!(sh, "{go_root}/bin/gofmt -l exam/cases exam/servers {SAMPLED} {SOURCES}").read()?;
    ensure!(unformatted.is_empty(), "run gofmt -w on {unformatted}");
    // A case with packages of its own is vetted when it is built.
    cmd!(sh, "{go} vet exam/cases/made-memory/hold.go").run()?;
    Ok(cmd!(sh, "{go} -C {SOURCES}/go vet -tags=automaxprocs ./...").run()?)
}

fn python(sh: &Shell) -> Result<()> {
    let packages = ["ruff==0.14.*", "mypy==1.18.*", "types-PyYAML"];
    let linters = tools::venv(sh, "python-linters", &tools::python(sh)?, &packages)?;
    let all = ["exam", "xtask/searches", SAMPLED, SOURCES];
    cmd!(sh, "{linters}/bin/ruff check --no-cache {all...}").run()?;
    cmd!(sh, "{linters}/bin/ruff format --no-cache --check {all...}").run()?;
    // The other cases are tests, and import packages that only they install.
    let typed = ["exam/runner", "exam/cases/made-memory", "xtask/searches", SOURCES];
    Ok(cmd!(sh, "{linters}/bin/mypy --strict --cache-dir target/lint {typed...}").run()?)
}

//! Formatting and lints, for every language in the repository.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{debian, ebpf, step};

pub fn run(sh: &Shell) -> Result<()> {
    step("rustfmt", || Ok(cmd!(sh, "cargo fmt --all --check").run()?))?;
    step("clippy", || {
        cmd!(sh, "cargo clippy --locked --workspace --all-targets -- -Dwarnings").run()?;
        // `--all-targets` leaves out the tests that only a guest runs.
        cmd!(sh, "cargo clippy --locked --workspace --test guest -- -Dwarnings").run()?;
        ebpf::clippy(sh)
    })?;
    step("shellcheck", || {
        let shellcheck = debian::require(sh, "shellcheck", "shellcheck")?;
        Ok(cmd!(sh, "{shellcheck} .ci/run xtask/guest/init").run()?)
    })
}

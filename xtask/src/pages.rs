//! `cargo xtask pages` opens the incident page of each verdict in Chromium.
//!
//! The incidents come from the recordings of the exam and the tests. The pages and their pictures stay in `target/pages`.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::Result;
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{cargo, debian, root, tools};

pub const SCRIPT: &str = "xtask/pages/look.js";
pub const PLAYWRIGHT: &str = "playwright-core@1.64";
const DEMO: &str = "docs/demo.jsonl.gz";

pub fn run(sh: &Shell) -> Result<()> {
    let agent = cargo::build(sh, &[])?.get("nodescope")?;
    let out = root().join("target/pages");
    sh.remove_path(&out)?;
    sh.create_dir(&out)?;
    cmd!(sh, "{agent} replay {DEMO} --html {out}/demo.html").ignore_stdout().run()?;

    let mut seen = BTreeSet::new();
    let recordings = cmd!(sh, "git ls-files exam/*.jsonl.gz agent/tests/recordings").read()?;
    for recording in recordings.lines().map(PathBuf::from) {
        let directory = sh.create_temp_dir()?;
        let state = directory.path();
        cmd!(sh, "{agent} replay {recording} --state-dir {state}").quiet().ignore_stdout().run()?;
        // A healthy run has nothing to explain.
        let explain = |form: &str| cmd!(sh, "{agent} explain {form} --state-dir {state}").quiet();
        let Ok(json) = explain("--json").ignore_stderr().read() else { continue };
        let event: Value = serde_json::from_str(&json)?;
        let parts = [&event["type"], &event["diagnosis"]["verdict"], &event["sites"][0]["kind"]];
        let name = parts.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join("-");
        if seen.insert(name.clone()) {
            sh.write_file(out.join(name + ".html"), explain("--html").read()?)?;
        }
    }

    let chromium = debian::require(sh, "chromium", "chromium")?;
    debian::require(sh, "npm", "npm")?;
    let packages = tools::cached(sh, "playwright", |directory| {
        Ok(cmd!(sh, "npm install --prefix {directory} {PLAYWRIGHT}").run()?)
    })?;
    let look = cmd!(sh, "node {SCRIPT} {chromium} {out}");
    Ok(look.env("NODE_PATH", packages.join("node_modules")).run()?)
}

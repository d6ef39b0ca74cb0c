//! The commands for developers, each of which runs as `cargo xtask NAME`.

mod architecture;
mod arm64;
mod bench;
mod cargo;
mod cluster;
mod debian;
mod demo;
mod deploy;
mod dist;
mod ebpf;
mod exam;
mod fuzz;
mod guest;
mod image;
#[cfg(test)]
mod imports;
mod kernel;
mod lint;
mod matrix;
mod pages;
mod plugin;
mod ports;
mod release;
mod run;
mod samples;
mod searches;
mod steady;
mod test;
mod tools;
mod traces;
mod workloads;

use std::{env, path::Path, process::ExitCode, time::Instant};

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the daemon and start it, through sudo when needed
    Run(run::Args),
    /// Play a config edit that ends in a kill, in a guest with Jaeger and Prometheus
    Demo(demo::Args),
    /// Run the quick checks, which need only Rust: formatting, clippy, unit tests, the eBPF digest
    Check,
    /// Install what is missing, then run every check and test
    Test(test::Args),
    /// Run the formatters' checks and the linters
    Lint,
    /// Run end-to-end tests, or any command, in a QEMU guest
    Guest(test::GuestArgs),
    /// Install the chart on a real kubelet in a guest, and test it there
    Cluster(cluster::Args),
    /// Test 500 simulated agents and the kubectl plugin against a real API server
    Fleet,
    /// Try the gate on good and broken edits of real servers, in a cluster
    Servers {
        /// Folders of exam/servers; the default is all of them
        names: Vec<String>,
    },
    /// Run the end-to-end tests on every supported kernel
    Matrix(matrix::Args),
    /// Open the incident page of each verdict in Chromium
    Pages,
    /// Build a release tarball
    Dist,
    /// Pack the kubectl plugin for this machine, and write its krew manifest
    Plugin(plugin::Args),
    /// Build a container image for amd64 and arm64, with no container engine
    Image,
    /// Build the image, the chart, the tarballs, their checksums and a bill of materials
    Release,
    /// Check the dependencies against the advisory database, which needs the network
    Advisories,
    /// Rewrite deploy/nodescope.yaml from the chart
    Manifest,
    /// Test the agent under floods, full disks, outages and the like, in a guest
    Faults,
    /// Churn cgroups, processes, updates and kills in a guest, and check that the agent stays flat
    Soak,
    /// Check in a guest that the largest node, at its worst, fits in the chart's memory limit
    Crowd,
    /// Test the verdicts and their advice with real programs, in a guest
    Verdicts,
    /// Grade what the agent says about real programs, each in a guest
    Exam(exam::Args),
    /// Size the exam's healthy programs, and run each again under that size and its peers'
    Sizes {
        /// Folders of exam/cases, or FOLDER/VARIANT; the default is all of them
        cases: Vec<String>,
    },
    /// Score the forecast and the sizes on production traces
    Traces(traces::Args),
    /// Save the memory of each supported release of Go, Java, Node.js and Python, for the tests
    Samples(samples::Args),
    /// Test that holders are named in builds for musl or for arm64
    Ports(ports::Args),
    /// Measure what a search for a leak costs
    Searches(searches::Args),
    /// Measure what the agent and its peers cost
    Bench(bench::Args),
    /// Fuzz the readers of ELF, .gopclntab, BTF and processes' heaps
    Fuzz(fuzz::Args),
    /// Rebuild the committed eBPF objects
    Ebpf(ebpf::Args),
    #[command(hide = true)]
    Steady,
}

fn main() -> ExitCode {
    // Cargo sets variables that describe this package. If build scripts inherited them, they would
    // run again after each plain `cargo build`, and their dependents would be compiled again.
    let is_own = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_own)) {
        // SAFETY: there is no other thread yet.
        unsafe { env::remove_var(name) };
    }
    match dispatch(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(task: Task) -> Result<()> {
    let sh = &Shell::new()?;
    sh.change_dir(root());
    match task {
        Task::Run(args) => run::run(sh, args),
        Task::Demo(args) => demo::run(sh, args),
        Task::Matrix(args) => matrix::run(sh, args),
        Task::Dist => dist::run(sh),
        Task::Check => test::check(sh),
        Task::Test(args) => test::run(sh, &args),
        Task::Lint => lint::run(sh),
        Task::Guest(args) => test::guest(sh, args),
        Task::Cluster(args) => cluster::run(sh, args),
        Task::Servers { names } => cluster::servers(sh, &names),
        Task::Pages => pages::run(sh),
        Task::Fleet => cluster::fleet(sh),
        Task::Plugin(args) => plugin::run(sh, &args),
        Task::Soak => test::long_suite(sh, "soak", &["soak::"]),
        Task::Crowd => test::crowd(sh),
        Task::Verdicts => test::verdicts(sh),
        Task::Faults => test::long_suite(sh, "faults", &test::FAULTS),
        Task::Image => image::run(sh),
        Task::Release => release::run(sh),
        Task::Advisories => lint::deny(sh, &["advisories"]),
        Task::Manifest => deploy::write_manifest(sh),
        Task::Exam(args) => exam::run(sh, &args),
        Task::Sizes { cases } => exam::sizes::run(sh, &cases),
        Task::Traces(args) => traces::run(sh, &args),
        Task::Samples(args) => samples::run(sh, &args),
        Task::Ports(args) => ports::run(sh, &args),
        Task::Searches(args) => searches::run(sh, &args),
        Task::Bench(args) => bench::run(sh, args),
        Task::Fuzz(args) => fuzz::run(sh, args),
        Task::Steady => steady::run(),
        Task::Ebpf(args) => ebpf::run(sh, &args),
    }
}

/// The top of the checkout.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the checkout")
}

/// Prints the title of a piece of work, does the work, and prints how long it took.
fn step<T>(title: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    eprintln!("==> {title}");
    let started = Instant::now();
    let done = work()?;
    eprintln!("    {title}: {:.0?}", started.elapsed());
    Ok(done)
}

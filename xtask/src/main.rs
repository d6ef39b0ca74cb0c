//! Every developer chore is `cargo xtask NAME`.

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
mod release;
mod run;
mod test;
mod tools;
mod workloads;

use std::{env, path::Path, process::ExitCode, time::Instant};

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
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
    /// Run the end-to-end tests on every supported kernel
    Matrix(matrix::Args),
    /// Build a release tarball
    Dist,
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
    /// Score the OOM forecast on real programs in a guest
    Exam(exam::Args),
    /// Measure what the agent and its peers cost
    Bench(bench::Args),
    /// Fuzz the readers of ELF, .gopclntab and BTF
    Fuzz(fuzz::Args),
    /// Rebuild the committed eBPF objects
    Ebpf(ebpf::Args),
}

fn main() -> ExitCode {
    // Cargo tells this program about its own package. Build scripts that saw that would run again,
    // and have everything above them compiled again, after each plain `cargo build`.
    let is_own = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_own)) {
        // SAFETY: there is no other thread yet.
        unsafe { env::remove_var(name) };
    }
    match dispatch(Chore::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(chore: Chore) -> Result<()> {
    let sh = &Shell::new()?;
    sh.change_dir(root());
    match chore {
        Chore::Run(args) => run::run(sh, args),
        Chore::Demo(args) => demo::run(sh, args),
        Chore::Matrix(args) => matrix::run(sh, args),
        Chore::Dist => dist::run(sh),
        Chore::Check => test::check(sh),
        Chore::Test(args) => test::run(sh, &args),
        Chore::Lint => lint::run(sh),
        Chore::Guest(args) => test::guest(sh, args),
        Chore::Cluster(args) => cluster::run(sh, args),
        Chore::Soak => test::long_suite(sh, "soak", &["soak::"]),
        Chore::Crowd => test::crowd(sh),
        Chore::Faults => test::long_suite(sh, "faults", &test::FAULTS),
        Chore::Image => image::run(sh),
        Chore::Release => release::run(sh),
        Chore::Advisories => lint::deny(sh, &["advisories"]),
        Chore::Manifest => deploy::write_manifest(sh),
        Chore::Exam(args) => exam::run(sh, args),
        Chore::Bench(args) => bench::run(sh, args),
        Chore::Fuzz(args) => fuzz::run(sh, args),
        Chore::Ebpf(args) => ebpf::run(sh, &args),
    }
}

/// The top of the checkout.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the checkout")
}

/// Announces a piece of work, and how long it took.
fn step<T>(title: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    eprintln!("==> {title}");
    let started = Instant::now();
    let done = work()?;
    eprintln!("    {title}: {:.0?}", started.elapsed());
    Ok(done)
}

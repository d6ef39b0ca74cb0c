//! Times system calls, and formats the results as a Markdown table.

use std::{
    fs::{self, File},
    hint::black_box,
    io::{Read, Write, pipe},
    os::unix::{fs::FileExt, process::parent_id},
    path::Path,
    time::Instant,
};

use anyhow::Result;

pub const NAMES: [&str; 5] =
    ["getppid", "pipe write and read", "read", "open and close", "the same, six directories down"];

/// An open with a longer path costs more by itself, so a tracer adds a smaller share to it.
const DEEP: &str = "var/lib/shop/data/2026";

/// Returns the nanoseconds for one call. It takes the median of several batches, so that another
/// task that runs briefly does not change the result.
pub fn time(batch: u32, mut call: impl FnMut()) -> f64 {
    let mut batches = [(); 9].map(|()| {
        let began = Instant::now();
        for _ in 0..batch {
            call();
        }
        began.elapsed().as_nanos() as f64 / f64::from(batch)
    });
    batches.sort_by(f64::total_cmp);
    batches[batches.len() / 2]
}

/// Returns the nanoseconds for each of the calls in [`NAMES`].
pub fn time_all(directory: &Path, batch: u32) -> Result<[f64; 5]> {
    let path = directory.join("ordinary.dat");
    let deep = directory.join(DEEP).join("ordinary.dat");
    fs::create_dir_all(directory.join(DEEP))?;
    fs::write(&path, [0; 64])?;
    fs::write(&deep, [0; 64])?;

    let file = File::open(&path)?;
    let (mut from, mut to) = pipe()?;
    Ok([
        time(batch, || _ = black_box(parent_id())),
        time(batch, || _ = to.write(&[0]).and_then(|_| from.read(&mut [0]))),
        time(batch, || _ = file.read_at(&mut [0; 64], 0)),
        time(batch, || _ = File::open(&path)),
        time(batch, || _ = File::open(&deep)),
    ])
}

/// Opens a file many times, as the workload for a profile.
pub fn open_many() -> Result<()> {
    for _ in 0..200_000 {
        File::open("/scratch/ordinary.dat")?;
    }
    Ok(())
}

/// Formats a table row that gives each figure as the percentage that it adds to the baseline.
pub fn row(name: &str, figures: &[f64], baseline: &[f64]) -> String {
    let added = figures
        .iter()
        .zip(baseline)
        .map(|(with, without)| format!(" {:.1}% |", 100.0 * (with / without - 1.0)));
    format!("| {name} |{}", added.collect::<String>())
}

pub fn heading(names: &[&str], unit: &str, baseline: &[f64]) -> String {
    let cells: Vec<_> = baseline.iter().map(|figure| format!("{figure:.0}")).collect();
    let figures = cells.join(" | ");
    format!(
        "| Added cost | {} |\n|---|{}\n| nothing, in {unit} | {figures} |",
        names.join(" | "),
        "---|".repeat(names.len())
    )
}

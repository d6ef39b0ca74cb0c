//! Timing system calls.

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

/// An open's own cost grows with its path, and a tracer's share of it falls.
const DEEP: &str = "var/lib/shop/data/2026";

/// Nanoseconds for one call: the median of several batches, so that a passing task does not count.
pub fn time(batch: u32, mut call: impl FnMut()) -> f64 {
    let mut batches = [(); 9].map(|()| {
        let began = Instant::now();
        (0..batch).for_each(|_| call());
        began.elapsed().as_nanos() as f64 / f64::from(batch)
    });
    batches.sort_by(f64::total_cmp);
    batches[batches.len() / 2]
}

/// One figure for each of [`NAMES`].
pub fn time_all(directory: &Path, batch: u32) -> Result<[f64; 5]> {
    let path = directory.join("ordinary.dat");
    let deep = directory.join(DEEP).join("ordinary.dat");
    fs::create_dir_all(directory.join(DEEP))?;
    [&path, &deep].into_iter().try_for_each(|path| fs::write(path, [0; 64]))?;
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

/// For a profile.
pub fn open_many() -> Result<()> {
    Ok((0..200_000).try_for_each(|_| File::open("/scratch/ordinary.dat").map(drop))?)
}

/// A row of a table, with each figure as what it adds to the baseline's.
pub fn row(name: &str, figures: &[f64], baseline: &[f64]) -> String {
    let added = figures
        .iter()
        .zip(baseline)
        .map(|(with, without)| format!(" {:.1}% |", 100.0 * (with / without - 1.0)));
    format!("| {name} |{}", added.collect::<String>())
}

pub fn heading(names: &[&str], unit: &str, baseline: &[f64]) -> String {
    let figures: String = baseline.iter().map(|figure| format!(" {figure:.0} |")).collect();
    format!(
        "| Added cost | {} |\n|---|{}\n| nothing, in {unit} |{figures}",
        names.join(" | "),
        "---|".repeat(names.len())
    )
}

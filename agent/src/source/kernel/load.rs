//! Loading the eBPF object, with its globals and maps filled in.

use std::{
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
};

use agent_common::{
    COMM_LEN, Settings,
    cgroup::NAME_LEN,
    load::{POD_FILTER_STATES, POD_FILTERS},
    scope,
    tally::{Histogram, LoadTally},
};
use anyhow::{Context, Result};
use aya::{Ebpf, EbpfLoader, maps::HashMap};
use rustix::process::{Resource, Rlimit, setrlimit};
use zerocopy::IntoBytes;

use super::{
    Options, Scope,
    filter::IGNORED_PROCESSES,
    filter_table::FilterTable,
    layout::{Group, Shape},
};

#[cfg(target_arch = "x86_64")]
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/x86_64.o");
#[cfg(target_arch = "aarch64")]
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/aarch64.o");

/// What each per-CPU map may take, however many CPUs there are.
const TALLY_BYTES: usize = 2 << 20;

pub fn load(options: &Options, shape: &Shape) -> Result<Ebpf> {
    // Before Linux 5.11 maps count against this limit. Later, failing to raise it does no harm.
    let _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });
    let cpus = aya::util::nr_cpus().map_err(|(_, error)| error).context("cannot count the CPUs")?;
    let tallies = |size: usize| (TALLY_BYTES / (size * cpus)).clamp(128, 4096) as u32;
    let is_trace = matches!(options.scope, Scope::Children);
    let log_level = if tracing::enabled!(tracing::Level::DEBUG) { u8::MAX } else { 0 };
    let mut ebpf = EbpfLoader::new()
        // The object has no relocations, so the copy of the kernel's BTF can go at once.
        .btf(None)
        .override_global("LAYOUT", shape.layout.as_bytes(), true)
        .override_global("SETTINGS", settings(options, shape)?.as_bytes(), true)
        .override_global(aya_log::LEVEL, &log_level, true)
        .map_max_entries("FILTER", FilterTable::rows_needed(options))
        .map_max_entries(
            "LOAD_RECORDS",
            if options.load_rate.is_some() { 1 << 20 } else { 8 << 20 },
        )
        .map_max_entries(
            "POD_FILTER",
            if options.has_pod_globs { POD_FILTERS * POD_FILTER_STATES } else { 1 },
        )
        .map_max_entries("LOAD_TALLIES", tallies(size_of::<LoadTally>()))
        .map_max_entries("STALL_TALLIES", tallies(size_of::<Histogram>()))
        .map_max_entries("WATCHED_PROCESSES", if is_trace { 32_768 } else { 1 })
        .load(OBJECT)?;

    // Whatever `trace` is told to run is what its user wants to see.
    let ignored = IGNORED_PROCESSES.iter().filter(|_| !is_trace);
    fill_set::<COMM_LEN>(&mut ebpf, "IGNORED", ignored.map(|name| name.as_bytes()))?;
    if let Scope::Cgroups(roots) = &options.scope {
        fill_set::<NAME_LEN>(
            &mut ebpf,
            "WATCHED_PATHS",
            roots.iter().map(|root| root.as_os_str().as_bytes()),
        )?;
    }
    Ok(ebpf)
}

fn settings(options: &Options, shape: &Shape) -> Result<Settings> {
    Ok(Settings {
        load_interval_ns: options.load_rate.map_or(0, |rate| rate.interval_ns()),
        load_burst_ns: options.load_rate.map_or(0, |rate| rate.tolerance_ns()),
        scope: match options.scope {
            Scope::Node => scope::NODE,
            Scope::Cgroups(_) => scope::CGROUPS,
            Scope::Children => scope::CHILDREN,
        },
        agent_pid: std::process::id(),
        pid_namespace: fs::metadata("/proc/self/ns/pid")
            .context("cannot read /proc/self/ns/pid")?
            .ino() as u32,
        memory_v1: options.mounts.memory_v1.as_ref().map_or(0, |(_, hierarchy)| *hierarchy),
        parsers: (options.parsers.is_some() && shape.lacks(&[Group::Parser]).is_none()).into(),
        unified: options.mounts.unified.is_some().into(),
    })
}

/// Fills a set of names, each padded with NULs.
fn fill_set<'a, const LEN: usize>(
    ebpf: &mut Ebpf,
    map: &str,
    names: impl Iterator<Item = &'a [u8]>,
) -> Result<()> {
    let mut set: HashMap<_, [u8; LEN], u8> =
        ebpf.map_mut(map).context("no such map")?.try_into()?;
    for name in names.filter(|name| name.len() < LEN) {
        set.insert(std::array::from_fn(|index| name.get(index).copied().unwrap_or(0)), 1, 0)?;
    }
    Ok(())
}

/// Takes a map out of the object.
pub fn take<T: TryFrom<aya::maps::Map, Error = aya::maps::MapError>>(
    ebpf: &mut Ebpf,
    name: &str,
) -> Result<T> {
    Ok(ebpf.take_map(name).with_context(|| format!("there is no map `{name}`"))?.try_into()?)
}

/// Lets a struct that is proven to be plain bytes be a map's key or value.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: `FromBytes` says that any bytes are a valid value, and `IntoBytes` that none is padding.
unsafe impl<T: zerocopy::FromBytes + IntoBytes + Copy + 'static> aya::Pod for Plain<T> {}

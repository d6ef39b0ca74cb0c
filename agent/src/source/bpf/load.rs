//! Loads the eBPF object, and fills in its globals and maps.

use std::{fs, os::unix::fs::MetadataExt};

use agent_common::Settings;
use anyhow::{Context, Result};
use aya::{Ebpf, EbpfLoader};
use rustix::process::{Resource, Rlimit, setrlimit};
use zerocopy::IntoBytes;

use super::{layout::KernelLayout, plan::Plan};

#[cfg(target_arch = "x86_64")]
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/x86_64.o");
#[cfg(target_arch = "aarch64")]
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/aarch64.o");

pub fn load(plan: &Plan, layout: &KernelLayout) -> Result<Ebpf> {
    // Before Linux 5.11 maps count against this limit. Later, failing to raise it does no harm.
    let _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });
    let pid_namespace =
        fs::metadata("/proc/self/ns/pid").context("cannot read /proc/self/ns/pid")?;
    let settings = Settings {
        agent_pid: std::process::id(),
        pid_namespace: pid_namespace.ino() as u32,
        ..plan.settings
    };

    let log_level = if tracing::enabled!(tracing::Level::DEBUG) { u8::MAX } else { 0 };
    let mut loader = EbpfLoader::new();
    loader
        // The object has no CO-RE relocations, so the loader's copy of the kernel's BTF can be
        // freed at once.
        .btf(None)
        .override_global("LAYOUT", layout.offsets.as_bytes(), true)
        .override_global("SETTINGS", settings.as_bytes(), true)
        .override_global(aya_log::LEVEL, &log_level, true);
    for (map, size) in &plan.map_sizes {
        loader.map_max_entries(map, *size);
    }

    let mut ebpf = loader.load(OBJECT)?;
    for fill in &plan.fills {
        fill(&mut ebpf)?;
    }
    Ok(ebpf)
}

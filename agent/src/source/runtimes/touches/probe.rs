//! One search's copy of the kernel programs that record touches.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
    sync::{LazyLock, Mutex},
};

use agent_common::touch::{PythonLayout, Sampling, Touch};
use anyhow::{Context, Result};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, HashMap, MapData},
    programs::{PerfEvent, ProgramFd, ProgramType},
    sys::{BpfHelper, is_helper_supported},
};

use crate::{
    linux::{perf::Event, processes},
    source::bpf::Plain,
    worker::lock,
};

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../bpf/x86_64-touches.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../bpf/aarch64-touches.o");

/// Each thread takes a descriptor.
const MAX_THREADS: usize = 256;

/// The helper came with Linux 5.15.
static HAS_THREAD_REGISTERS: LazyLock<bool> = LazyLock::new(|| {
    is_helper_supported(ProgramType::PerfEvent, BpfHelper::BPF_FUNC_task_pt_regs).unwrap_or(false)
});

/// A new loader parses all of the kernel's BTF, so one is kept.
static LOADER: LazyLock<Mutex<EbpfLoader>> = LazyLock::new(|| {
    let mut loader = EbpfLoader::new();
    let flag: &u8 = if *HAS_THREAD_REGISTERS { &1 } else { &0 };
    loader.btf(None).override_global("HAS_THREAD_REGISTERS", flag, true);
    Mutex::new(loader)
});

type Touches = HashMap<MapData, u64, Plain<Touch>>;

pub struct Probe {
    python: PythonLayout,
    sampling: Array<MapData, Plain<Sampling>>,
    /// The latest fault on each sampled page, and the latest write to each watched address.
    pub faults: Touches,
    pub writes: Touches,
    on_fault: ProgramFd,
    on_write: ProgramFd,
}

impl Probe {
    pub fn load(python: PythonLayout) -> Result<Self> {
        let mut ebpf = lock(&LOADER).load(OBJECT)?;
        let on_fault = load_program(&mut ebpf, "on_fault")?;
        let on_write = load_program(&mut ebpf, "on_write")?;
        let mut map = |name| ebpf.take_map(name).with_context(|| format!("no map {name}"));
        Ok(Self {
            python,
            sampling: map("SAMPLING")?.try_into()?,
            faults: map("FAULTS")?.try_into()?,
            writes: map("WRITES")?.try_into()?,
            on_fault,
            on_write,
        })
    }

    pub fn set_shift(&mut self, shift: u32) -> io::Result<()> {
        let sampling = Sampling { shift: shift.into(), python: self.python };
        self.sampling.set(0, Plain(sampling), 0).map_err(io::Error::other)
    }

    /// Samples the faults of a process's threads until the events are dropped.
    pub fn sample_faults(&self, pid: u32) -> io::Result<Vec<Event>> {
        // The list is made first, since a thread that starts later inherits an event.
        let mut events = Vec::new();
        for thread in processes::threads(pid).into_iter().take(MAX_THREADS) {
            match Event::on_faults(thread, self.on_fault.as_fd(), *HAS_THREAD_REGISTERS) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                opened => events.push(opened?),
            }
        }
        Ok(events)
    }

    /// The program for a watchpoint. Some arm64 kernels would repeat the watched instruction forever.
    pub fn on_write(&self) -> Option<BorrowedFd<'_>> {
        (cfg!(target_arch = "x86_64") && *HAS_THREAD_REGISTERS).then(|| self.on_write.as_fd())
    }
}

fn load_program(ebpf: &mut Ebpf, name: &str) -> Result<ProgramFd> {
    let program = ebpf.program_mut(name).with_context(|| format!("no program {name}"))?;
    let program: &mut PerfEvent = program.try_into()?;
    program.load()?;
    Ok(program.fd()?.try_clone()?)
}

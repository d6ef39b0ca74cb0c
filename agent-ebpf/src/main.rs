//! nodescope's kernel programs. `cargo xtask ebpf` builds them into `agent/bpf/`.
//!
//! Each subject has one body and a thin entry for each kind of hook. The entries' names are what
//! the agent attaches by.
#![cfg_attr(target_arch = "bpf", no_std, no_main, feature(asm_experimental_arch))]
#![allow(clippy::needless_borrows_for_generic_args, reason = "a copy would overflow the stack")]

#[cfg(target_arch = "bpf")]
#[macro_use]
mod kernel;
#[cfg(target_arch = "bpf")]
#[macro_use]
mod shared;

#[cfg(target_arch = "bpf")]
mod binary;
#[cfg(target_arch = "bpf")]
mod file;
#[cfg(target_arch = "bpf")]
mod inotify;
#[cfg(target_arch = "bpf")]
mod lifecycle;
#[cfg(target_arch = "bpf")]
mod oom;
#[cfg(target_arch = "bpf")]
mod parser;
#[cfg(target_arch = "bpf")]
mod rate;
#[cfg(target_arch = "bpf")]
mod reclaim;
#[cfg(target_arch = "bpf")]
mod ring;
#[cfg(target_arch = "bpf")]
mod table;
#[cfg(target_arch = "bpf")]
mod tally;
#[cfg(target_arch = "bpf")]
mod task;

#[cfg(not(target_arch = "bpf"))]
fn main() {
    eprintln!("these programs run only in the kernel: build them with `cargo xtask ebpf`");
    std::process::exit(1);
}

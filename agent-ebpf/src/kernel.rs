//! Reads kernel memory, at the offsets that the agent supplies in the `LAYOUT` global.

use core::mem::MaybeUninit;

use agent_common::{Settings, layout::Layout};
use aya_ebpf::{EbpfContext, helpers::generated, programs::TracePointContext};

/// The kernel lets only GPL-compatible programs read its memory.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[unsafe(no_mangle)]
// SAFETY: all zeros is a valid value of a struct of integers.
pub static LAYOUT: Layout = unsafe { core::mem::zeroed() };

#[unsafe(no_mangle)]
// SAFETY: as above.
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// The offset of a kernel struct's member, such as `at!(file.inode)`.
macro_rules! at {
    ($group:ident . $field:ident) => {
        u64::from($crate::kernel::opaque(&$crate::kernel::LAYOUT.$group.$field))
    };
}

/// The value of one of the agent's settings, such as `setting!(scope)`.
macro_rules! setting {
    ($field:ident) => {
        $crate::kernel::opaque(&$crate::kernel::SETTINGS.$field)
    };
}

/// Reads a value so that the compiler cannot assume what it is.
///
/// Use this for a global that the loader replaces, and for an index whose bounds check the verifier
/// has to see.
#[inline(always)]
pub fn opaque<T: Copy>(place: &T) -> T {
    // SAFETY: a reference is valid and aligned.
    unsafe { core::ptr::read_volatile(place) }
}

/// A type that can be read from any memory.
///
/// # Safety
///
/// Every bit pattern must be a valid value.
pub unsafe trait Plain: Copy {}

macro_rules! integers_are_plain {
    ($($integer:ty),*) => {$(
        // SAFETY: every bit pattern is a valid integer.
        unsafe impl Plain for $integer {}
    )*};
}

integers_are_plain!(u8, u16, u32, u64, i32, i64);

// SAFETY: an array has no bytes beside those of its elements.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

/// Reads the value at a kernel address. Returns zero if the address is not mapped.
#[inline(always)]
pub fn read<T: Plain>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // The result is ignored on purpose. A branch on it would give the verifier an extra state, with
    // a known zero, to follow through every loop.
    // SAFETY: the helper checks the address and writes zeros on failure. Any bytes are a `T`.
    unsafe {
        generated::bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as _,
        );
        value.assume_init()
    }
}

/// Reads a value from the current process. Returns zero if its page is not resident.
#[inline(always)]
pub fn read_user<T: Plain>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: as in `read`.
    unsafe {
        generated::bpf_probe_read_user(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as _,
        );
        value.assume_init()
    }
}

/// Reads the pointer at a kernel address. Returns null if the address is not mapped.
#[inline(always)]
pub fn follow(address: u64) -> u64 {
    read(address)
}

/// Copies bytes from a kernel address. Writes zeros if the address is not mapped.
#[inline(always)]
pub fn copy(to: &mut [u8], from: u64) {
    // SAFETY: the helper checks `from` and writes only within `to`.
    unsafe { generated::bpf_probe_read_kernel(to.as_mut_ptr().cast(), to.len() as u32, from as _) };
}

/// Copies a string from a kernel address. Returns its length with the NUL, or a negative error.
#[inline(always)]
pub fn copy_string(to: &mut [u8], from: u64) -> i64 {
    // SAFETY: as in `copy`.
    unsafe {
        generated::bpf_probe_read_kernel_str(to.as_mut_ptr().cast(), to.len() as u32, from as _)
    }
}

/// Copies a string from the current process, like [`copy_string`].
#[inline(always)]
pub fn copy_user_string(to: &mut [u8], from: u64) -> i64 {
    // SAFETY: as in `copy`.
    unsafe {
        generated::bpf_probe_read_user_str(to.as_mut_ptr().cast(), to.len() as u32, from as _)
    }
}

/// Copies a struct that is too large for the compiler's byte-by-byte `memcpy`.
#[inline(always)]
pub fn copy_value<T: Copy>(to: &mut T, from: &T) {
    let to: *mut T = to;
    let from: *const T = from;
    // SAFETY: both come from references to a `T`.
    unsafe { generated::bpf_probe_read_kernel(to.cast(), size_of::<T>() as u32, from.cast()) };
}

/// Reads argument `n` of a system call. At an exit tracepoint, argument 0 is the result.
#[inline(always)]
pub fn syscall_arg(ctx: &TracePointContext, n: usize) -> u64 {
    // SAFETY: the kernel attaches a program only to a tracepoint that has all that it reads.
    unsafe { ctx.as_ptr().cast::<u64>().add(2 + n).read_volatile() }
}

/// `CLOCK_MONOTONIC`, in nanoseconds.
#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { generated::bpf_ktime_get_ns() }
}

/// A way to follow kernel pointers on a hot path.
pub trait Access {
    fn get<T: Plain>(address: u64) -> T;

    /// Reads a pointer and a length from one struct, at these offsets.
    #[inline(always)]
    fn pointer_and_len(base: u64, pointer: u64, len: u64) -> (u64, u32) {
        (Self::get(base + pointer), Self::get(base + len))
    }
}

/// Reads through a BPF helper call, which works from any hook.
pub struct Probed;

impl Access for Probed {
    #[inline(always)]
    fn get<T: Plain>(address: u64) -> T {
        read(address)
    }

    /// A call of the helper costs far more than its copying, so neighbours are read together. The
    /// verifier knows the offsets, and leaves only one of these branches.
    #[inline(always)]
    fn pointer_and_len(base: u64, pointer: u64, len: u64) -> (u64, u32) {
        if len == pointer + 12 {
            let [pointer, after]: [u64; 2] = read(base + pointer);
            (pointer, (after >> 32) as u32)
        } else if pointer == len + 8 {
            let [before, pointer]: [u64; 2] = read(base + len);
            (pointer, before as u32)
        } else {
            (read(base + pointer), read(base + len))
        }
    }
}

/// Reads with a plain load instruction. The verifier allows this only for pointers that derive from
/// the typed arguments of an fentry hook.
///
/// The pointer must not be null. Linux 5.10 crashes on such a fault in a program that calls functions.
pub struct Direct;

impl Access for Direct {
    #[inline(always)]
    fn get<T: Plain>(address: u64) -> T {
        // SAFETY: the verifier refuses the program unless BTF says that the load is valid, and
        // any bytes are a `T`.
        unsafe { core::ptr::read_volatile(address as *const T) }
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses any program that can get here.
    loop {}
}

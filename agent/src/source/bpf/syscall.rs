//! The uses of `bpf(2)` that aya lacks.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
};

use aya_obj::generated::{bpf_attr, bpf_cmd};

/// Runs a command that returns a new descriptor.
pub fn create(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    let descriptor = bpf(command, fill).0?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

/// Runs a raw tracepoint's program in the calling thread, and returns its result. aya can do that only
/// for a thread that holds the whole object.
pub fn run(program: impl AsFd, arguments: &[u64]) -> io::Result<u32> {
    let (result, attributes) = bpf(bpf_cmd::BPF_PROG_TEST_RUN, |attributes| {
        // SAFETY: every member of the union is plain integers.
        let test = unsafe { &mut attributes.test };
        test.prog_fd = program.as_fd().as_raw_fd() as u32;
        test.ctx_in = arguments.as_ptr() as u64;
        test.ctx_size_in = size_of_val(arguments) as u32;
    });
    result?;
    // SAFETY: as above.
    Ok(unsafe { attributes.test.retval })
}

/// Copies the only value of a map of globals. aya would copy it to the stack, several times.
///
/// # Safety
///
/// `value` must be as long as the map's value.
pub unsafe fn read_globals(map: impl AsFd, value: &mut [u8]) -> io::Result<()> {
    let key = 0_u32;
    let (looked_up, _) = bpf(bpf_cmd::BPF_MAP_LOOKUP_ELEM, |attributes| {
        // SAFETY: every member of the union is plain integers.
        let lookup = unsafe { &mut attributes.__bindgen_anon_2 };
        lookup.map_fd = map.as_fd().as_raw_fd() as u32;
        lookup.key = (&raw const key) as u64;
        lookup.__bindgen_anon_1.value = value.as_mut_ptr() as u64;
    });
    looked_up.map(drop)
}

/// Reads the next entries of a hash map, as many as `keys` has room for. `position` begins as `None`, and is
/// `None` again after the last entry. Returns how many were read.
///
/// # Safety
///
/// `K` must be the map's key, and `values` must have room for one whole value for each of `keys`.
pub unsafe fn read_batch<K, V>(
    map: impl AsFd,
    position: &mut Option<u32>,
    keys: &mut [K],
    values: &mut [V],
) -> io::Result<usize> {
    let mut next = 0_u32;
    let (result, attributes) = bpf(bpf_cmd::BPF_MAP_LOOKUP_BATCH, |attributes| {
        // SAFETY: every member of the union is plain integers.
        let batch = unsafe { &mut attributes.batch };
        batch.map_fd = map.as_fd().as_raw_fd() as u32;
        batch.in_batch = position.as_ref().map_or(0, |from| std::ptr::from_ref(from) as u64);
        batch.out_batch = (&raw mut next) as u64;
        batch.keys = keys.as_mut_ptr() as u64;
        batch.values = values.as_mut_ptr() as u64;
        batch.count = keys.len() as u32;
    });
    *position = match result {
        Ok(_) => Some(next),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    // SAFETY: as above.
    Ok(unsafe { attributes.batch.count } as usize)
}

/// Returns the call's result, and the attributes as the kernel has left them.
fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> (io::Result<i32>, bpf_attr) {
    // SAFETY: all zeros is a valid value of a union of integers.
    let mut attributes: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut attributes);
    // SAFETY: the kernel checks every pointer in the attributes. Only the unsafe functions above have it
    // write through one.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, command as u32, &raw mut attributes, size_of::<bpf_attr>())
    };
    (if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }, attributes)
}

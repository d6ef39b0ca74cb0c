//! A scriptable workload for the tests to watch.
//!
//! Its arguments are steps, which it runs in order, as in `read app.yaml allocate 64 wait`. Some
//! steps, such as `repeat 3` and `in-child`, apply to the step that follows. [`step`] lists them
//! all.

use std::{
    ffi::CString,
    fs::{self, File},
    hint::black_box,
    io::{self, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::fs::FileExt,
    },
    sync::Once,
    thread,
    time::{Duration, Instant},
};

use rustix::fs::{
    CWD, Mode, OFlags, RenameFlags, ResolveFlags, inotify, openat, openat2, renameat_with,
};

const MIB: usize = 1 << 20;
const PAGE: usize = 4096;

/// Threads in `allocate-at-gate` wait here until the step `open-gate` runs.
static GATE: Once = Once::new();

fn main() {
    let words: Vec<_> =
        std::env::args_os().skip(1).flat_map(std::ffi::OsString::into_string).collect();
    run_steps(&words);
}

fn run_steps(words: &[String]) {
    let mut words = words.iter();
    while words.len() > 0 {
        step(&mut words);
    }
}

/// Runs the next step, and consumes its words.
fn step(words: &mut std::slice::Iter<String>) {
    let mut word = || words.next().expect("a step lacks an argument").as_str();
    match word() {
        "cd" => std::env::set_current_dir(word()).unwrap(),
        "read" => drain(File::open(word())),
        "read-at" => {
            let directory = File::open(word()).unwrap();
            drain(openat(directory, word(), OFlags::RDONLY, Mode::empty()));
        }
        "read-by-openat2" => {
            drain(openat2(CWD, word(), OFlags::RDONLY, Mode::empty(), ResolveFlags::empty()));
        }
        "read-by-open" => drain(legacy_open(word())),
        "pread" => _ = File::open(word()).unwrap().read_at(&mut [0; 64], 0).unwrap(),
        "hold" => {
            let file = Box::leak(Box::new(File::open(word()).unwrap()));
            file.read_to_end(&mut Vec::new()).unwrap();
        }
        // The kernel ends the process with SIGIO if anyone else opens the file.
        "lease" => {
            let file = Box::leak(Box::new(File::open(word()).unwrap()));
            // SAFETY: the call takes only numbers.
            let status = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) };
            assert_eq!(status, 0);
        }
        "read-each" => read_each(word(), word().parse().unwrap()),
        "poll" => poll(word(), word().parse().unwrap()),
        "churn" => churn(word(), word().parse().unwrap()),
        "write-each" => write_each(word(), word().parse().unwrap()),
        "huge-pages" => huge_pages(word().parse::<usize>().unwrap() * MIB),
        "exchange" => renameat_with(CWD, word(), CWD, word(), RenameFlags::EXCHANGE).unwrap(),
        // SAFETY: the call takes only a number.
        "effective-user" => assert_eq!(unsafe { libc::seteuid(word().parse().unwrap()) }, 0),
        "map-code" => map_code(word()),
        "list" => _ = fs::read_dir(word()).unwrap().count(),
        // SAFETY: there is only one thread.
        "daemonize" => assert_eq!(unsafe { libc::daemon(1, 1) }, 0),
        "in-child" => in_child(words),
        "children" => children(word().parse().unwrap(), words),
        // Each thread runs the next step, which must have one argument. Nothing joins the threads.
        "threads" => {
            let count = word().parse().unwrap();
            let next_step = [word(), word()].map(String::from);
            spawn_threads(count, &next_step);
        }
        "write" => fs::write(word(), "written").unwrap(),
        "timed-read" => {
            let path = word();
            let started = Instant::now();
            drain(File::open(path));
            println!("{}", started.elapsed().as_nanos());
        }
        "allocate" => allocate(word().parse::<usize>().unwrap() * MIB),
        // Reserve before the gate opens, because a thread that stalls in `malloc` blocks the
        // others.
        "allocate-at-gate" => {
            let memory = reserve(word().parse::<usize>().unwrap() * MIB);
            GATE.wait();
            touch(memory);
        }
        "open-gate" => GATE.call_once(|| ()),
        "leak" => leak(word().parse().unwrap()),
        "stream" => stream(word()),
        "thrash" => thrash(word()),
        "exit" => std::process::exit(word().parse().unwrap()),
        "sleep" => thread::sleep(Duration::from_secs(word().parse().unwrap())),
        "say" => println!("{}", word()),
        "wait" => _ = io::stdin().read_line(&mut String::new()),
        "obey" => run_steps_from_stdin(),
        // Leaks an inotify instance. Errors are ignored, because tests exhaust the limits on
        // purpose.
        "watch" => {
            let path = word();
            if let Ok(instance) = inotify::init(inotify::CreateFlags::empty()) {
                let _ = inotify::add_watch(&instance, path, inotify::WatchFlags::ALL_EVENTS);
                std::mem::forget(instance);
            }
        }
        "reload-on" => {
            let watched = word();
            let file = word();
            let kind = word();
            reload_on(watched, file, kind);
        }
        "repeat" => {
            let count = word().parse().unwrap();
            let start = words.clone();
            for _ in 0..count {
                *words = start.clone();
                step(words);
            }
        }
        "in-thread" => thread::scope(|scope| {
            thread::Builder::new()
                .name("helper".into())
                .spawn_scoped(scope, || step(words))
                .unwrap();
        }),
        other => panic!("there is no step {other}"),
    }
}

/// Writes, reads and deletes `count` files.
fn churn(stem: &str, count: u32) {
    for number in 0..count {
        let path = format!("{stem}{number}.conf");
        fs::write(&path, "{}").unwrap();
        drain(File::open(&path));
        fs::remove_file(path).unwrap();
    }
}

fn read_each(stem: &str, count: u32) {
    for number in 0..count {
        drain(File::open(format!("{stem}{number}.yaml")));
    }
}

/// Reads on through a file at 1 MiB a second, until its end.
fn stream(path: &str) {
    let mut file = File::open(path).unwrap();
    while file.read_exact(&mut vec![0; MIB / 8]).is_ok() {
        thread::sleep(Duration::from_millis(125));
    }
}

/// Writes `count` files, with content that differs from that of any earlier call.
fn write_each(stem: &str, count: u32) {
    let text = format!("{:?}", Instant::now());
    for number in 0..count {
        fs::write(format!("{stem}{number}.yaml"), &text).unwrap();
    }
}

fn poll(path: &str, count: u32) {
    for _ in 0..count {
        thread::sleep(Duration::from_millis(5));
        drain(File::open(path));
    }
}

fn spawn_threads(count: usize, words: &[String]) {
    for _ in 0..count {
        let words = words.to_vec();
        let builder = thread::Builder::new().stack_size(64 << 10);
        builder.spawn(move || step(&mut words.iter())).unwrap();
    }
}

/// Runs the steps on each line of the standard input, and prints `done` after each line.
fn run_steps_from_stdin() {
    for line in io::stdin().lines() {
        let words: Vec<_> = line.unwrap().split(' ').map(String::from).collect();
        run_steps(&words);
        println!("done");
    }
}

/// Runs the next step in a forked process, which is much cheaper than starting a program.
fn in_child(words: &mut std::slice::Iter<String>) {
    // SAFETY: there is only one thread.
    match unsafe { libc::fork() } {
        0 => {
            step(words);
            std::process::exit(0)
        }
        // SAFETY: no status is asked for.
        child => assert_eq!(unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) }, child),
    }
    // The parent skips that step, which must have exactly one argument.
    words.nth(1);
}

/// Forks children that run the next step and then sleep forever. Returns once all have run it.
fn children(count: usize, words: &mut std::slice::Iter<String>) {
    let (mut from_children, mut to_parent) = io::pipe().unwrap();
    let mut after = words.clone();
    for _ in 0..count {
        // SAFETY: there is only one thread.
        if unsafe { libc::fork() } == 0 {
            step(words);
            to_parent.write_all(&[words.len() as u8]).unwrap();
            loop {
                thread::park();
            }
        }
    }
    // Each child reports how many words remain after the step, so that the parent can skip it.
    let mut left = vec![0; count];
    from_children.read_exact(&mut left).unwrap();
    while after.len() > left[0].into() {
        after.next();
    }
    *words = after;
}

fn map_code(path: &str) {
    let file = File::open(path).unwrap();
    let protection = libc::PROT_READ | libc::PROT_EXEC;
    // SAFETY: the mapping is new, is never read, and is removed at once.
    unsafe {
        let address = libc::mmap(
            std::ptr::null_mut(),
            PAGE,
            protection,
            libc::MAP_PRIVATE,
            file.as_raw_fd(),
            0,
        );
        assert_eq!(libc::munmap(address, PAGE), 0);
    }
}

/// Adds one inotify watch, and reads `file` again at each event of one kind, up to 3,000 times.
fn reload_on(watched: &str, file: &str, kind: &str) {
    let kind = match kind {
        "open" => inotify::WatchFlags::OPEN,
        "modify" => inotify::WatchFlags::MODIFY,
        _ => inotify::WatchFlags::DELETE_SELF,
    };
    let mut events = File::from(inotify::init(inotify::CreateFlags::empty()).unwrap());
    inotify::add_watch(&events, watched, kind).unwrap();
    let mut loads = 0;
    while loads < 3000 {
        drain(File::open(file));
        loads += 1;
        println!("{loads}");
        assert!(events.read(&mut [0; 4096]).unwrap() > 0);
        if kind == inotify::WatchFlags::OPEN {
            thread::sleep(Duration::from_millis(2));
        }
    }
}

/// Reads a file to its end. A failed open is ignored, because some tests need one.
fn drain(file: Result<impl Into<File>, impl Sized>) {
    if let Ok(file) = file {
        let _ = io::copy(&mut file.into(), &mut io::sink());
    }
}

/// Makes the `open` system call directly, because the C library calls `openat` even for `open`.
fn legacy_open(path: &str) -> io::Result<File> {
    let path = CString::new(path)?;
    // SAFETY: the path is a valid string.
    #[cfg(target_arch = "x86_64")]
    let fd = unsafe { libc::syscall(libc::SYS_open, path.as_ptr(), libc::O_RDONLY) } as i32;
    // SAFETY: as above.
    #[cfg(not(target_arch = "x86_64"))]
    let fd = unsafe { libc::open(path.as_ptr(), libc::O_RDONLY) };
    // SAFETY: the descriptor is new, and ours.
    if fd < 0 { Err(io::Error::last_os_error()) } else { Ok(unsafe { File::from_raw_fd(fd) }) }
}

fn allocate(bytes: usize) {
    touch(reserve(bytes));
}

fn reserve(bytes: usize) -> &'static mut [MaybeUninit<u8>] {
    Box::leak(Box::new_uninit_slice(bytes))
}

fn touch(memory: &mut [MaybeUninit<u8>]) {
    for byte in memory.iter_mut().step_by(PAGE) {
        // SAFETY: the pointer comes from a reference.
        unsafe { byte.as_mut_ptr().write_volatile(1) };
    }
}

fn huge_pages(bytes: usize) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_HUGETLB | libc::MAP_POPULATE;
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the mapping is new, and is never used.
    let address = unsafe { libc::mmap(std::ptr::null_mut(), bytes, protection, flags, -1, 0) };
    assert_ne!(address, libc::MAP_FAILED);
}

fn leak(mib_per_second: f64) -> ! {
    let started = Instant::now();
    let mut leaked = 0;
    loop {
        let due = (started.elapsed().as_secs_f64() * mib_per_second * MIB as f64) as usize;
        allocate(due - leaked);
        leaked = due;
        thread::sleep(Duration::from_secs_f64((0.05 / mib_per_second).max(0.02)));
    }
}

/// Maps a file, and reads each of its pages in an endless loop.
fn thrash(path: &str) -> ! {
    let file = File::open(path).unwrap();
    let len = file.metadata().unwrap().len() as usize;
    // SAFETY: a private read-only mapping of a file that nothing changes, never unmapped.
    let bytes = unsafe {
        let address = libc::mmap(
            std::ptr::null_mut(),
            len,
            libc::PROT_READ,
            libc::MAP_PRIVATE,
            file.as_raw_fd(),
            0,
        );
        assert_ne!(address, libc::MAP_FAILED);
        std::slice::from_raw_parts(address.cast::<u8>(), len)
    };
    loop {
        for offset in (0..len).step_by(PAGE) {
            black_box(black_box(bytes)[offset]);
        }
    }
}

//! A workload for the tests to watch. Its arguments are steps, which it takes in order.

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

static GATE: Once = Once::new();

fn main() {
    let words: Vec<_> =
        std::env::args_os().skip(1).flat_map(std::ffi::OsString::into_string).collect();
    let mut words = words.iter();
    while words.len() > 0 {
        step(&mut words);
    }
}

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
        "read-each" => {
            let stem = word();
            let count = word().parse().unwrap();
            (0..count).for_each(|number: u32| drain(File::open(format!("{stem}{number}.yaml"))));
        }
        "poll" => {
            let path = word();
            let count = word().parse().unwrap();
            for _ in 0..count {
                thread::sleep(Duration::from_millis(5));
                drain(File::open(path));
            }
        }
        // Writes, reads and deletes that many files.
        "churn" => {
            let stem = word();
            let count = word().parse().unwrap();
            for number in 0u32..count {
                let path = format!("{stem}{number}.json");
                fs::write(&path, "{}").unwrap();
                drain(File::open(&path));
                fs::remove_file(path).unwrap();
            }
        }
        "write-each" => {
            let stem = word();
            let count = word().parse().unwrap();
            let text = format!("{:?}", Instant::now());
            (0u32..count)
                .for_each(|number| fs::write(format!("{stem}{number}.yaml"), &text).unwrap());
        }
        "huge-pages" => huge_pages(word().parse::<usize>().unwrap() * MIB),
        "exchange" => renameat_with(CWD, word(), CWD, word(), RenameFlags::EXCHANGE).unwrap(),
        // SAFETY: the call takes only a number.
        "effective-user" => assert_eq!(unsafe { libc::seteuid(word().parse().unwrap()) }, 0),
        "map-code" => map_code(word()),
        "in-child" => in_child(words),
        "children" => children(word().parse().unwrap(), words),
        // Each thread takes the next step, which must have one argument, and is not waited for.
        "threads" => {
            let count = word().parse().unwrap();
            let own = [word(), word()].map(String::from);
            for _ in 0..count {
                let own = own.clone();
                let small = thread::Builder::new().stack_size(64 << 10);
                small.spawn(move || step(&mut own.iter())).unwrap();
            }
        }
        "write" => fs::write(word(), "written").unwrap(),
        "timed-read" => {
            let path = word();
            let started = Instant::now();
            drain(File::open(path));
            println!("{}", started.elapsed().as_nanos());
        }
        "allocate" => allocate(word().parse::<usize>().unwrap() * MIB),
        // Reserving comes first, since a thread that stalls in `malloc` holds up the others.
        "allocate-at-gate" => {
            let memory = reserve(word().parse::<usize>().unwrap() * MIB);
            GATE.wait();
            touch(memory);
        }
        "open-gate" => GATE.call_once(|| ()),
        "leak" => leak(word().parse().unwrap()),
        "thrash" => thrash(word()),
        "say" => println!("{}", word()),
        "wait" => _ = io::stdin().read_line(&mut String::new()),
        "obey" => {
            for line in io::stdin().lines() {
                let words: Vec<_> = line.unwrap().split(' ').map(String::from).collect();
                let mut words = words.iter();
                while words.len() > 0 {
                    step(&mut words);
                }
                println!("done");
            }
        }
        // Leaks an instance, and ignores a refusal.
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
            let mask = word();
            reload_on(watched, file, mask);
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

/// Takes the next step in a process of its own, which is far cheaper than starting a program.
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
    // That step must have one argument.
    words.nth(1);
}

/// Forks children that take the next step and then stay. It returns once they all have taken it.
fn children(count: usize, words: &mut std::slice::Iter<String>) {
    let (mut done, mut tell) = io::pipe().unwrap();
    let mut after = words.clone();
    for _ in 0..count {
        // SAFETY: there is only one thread.
        if unsafe { libc::fork() } == 0 {
            step(words);
            tell.write_all(&[words.len() as u8]).unwrap();
            loop {
                thread::park();
            }
        }
    }
    // Each child tells how many words its step left.
    let mut left = vec![0; count];
    done.read_exact(&mut left).unwrap();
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

/// Watches once, and then reads the file at each event of one kind, up to 3,000 times.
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

/// A failed open is what some tests are after.
fn drain(file: Result<impl Into<File>, impl Sized>) {
    if let Ok(file) = file {
        let _ = io::copy(&mut file.into(), &mut io::sink());
    }
}

/// The C library calls `openat` even for `open`.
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

/// Walks a mapped file for ever.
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

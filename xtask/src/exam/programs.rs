//! Starts the real programs that the scenarios use, and controls how much memory each one holds.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{debian, root, tools};

/// A program and its settings. Sizes are fractions of the memory limit.
#[derive(Clone, Copy)]
pub enum Program {
    Python,
    Node,
    Go,
    /// Go with a `GOMEMLIMIT`.
    GoLimited {
        heap: f64,
        gogc: &'static str,
    },
    Jvm {
        heap: f64,
    },
    /// A JVM whose heap has its full size from the start, and is mostly young generation.
    JvmFixed {
        heap: f64,
    },
    Redis {
        cap: Option<f64>,
    },
    Sort {
        buffer: f64,
    },
    Tar {
        to_tmpfs: bool,
    },
    /// `rm -f` of names that do not exist, which fills the dentry cache.
    Lookups,
}

/// Puts every program where [`Program::start`] looks for it.
pub fn install(sh: &Shell, directory: &Path) -> Result<()> {
    let sources = root().join("xtask/exam");
    let go = tools::go(sh)?;
    cmd!(sh, "{go} build -o {directory}/hold-go {sources}/hold.go")
        .env("CGO_ENABLED", "0")
        .run()?;
    let javac = debian::require(sh, "javac", "default-jdk-headless")?;
    cmd!(sh, "{javac} -d {directory} {sources}/Hold.java").run()?;
    // Installing the server's own package would start it.
    let redis = debian::require(sh, "redis-check-rdb", "redis-tools")?;
    let found = [
        ("redis-server", redis),
        ("java", debian::require(sh, "java", "default-jdk-headless")?),
        ("node", debian::require(sh, "node", "nodejs")?),
        ("python3", tools::python(sh)?),
    ];
    for (name, program) in found {
        std::os::unix::fs::symlink(program, directory.join(name))?;
    }
    sh.copy_file(sources.join("hold.py"), directory)?;
    Ok(sh.copy_file(sources.join("hold.js"), directory)?)
}

pub struct Started {
    pub child: Child,
    program: Program,
    input: Box<dyn Write + Send>,
    /// How many [`UNIT`]s of data the program has been sent.
    given: u64,
}

/// The size of a value, a line or a file.
const UNIT: u64 = 16 << 10;

impl Program {
    /// Starts the program in `cgroup`, and waits until it is ready for [`Started::demand`].
    pub fn start(self, name: &str, cgroup: &Path, limit: u64) -> Result<Started> {
        let kib = |fraction: f64| (limit as f64 * fraction) as u64 >> 10;
        let on_tmpfs = matches!(self, Self::Tar { to_tmpfs: true });
        let work = PathBuf::from(if on_tmpfs { "/dev/shm" } else { "/scratch" }).join(name);
        fs::create_dir_all(&work)?;
        let line = match self {
            // Without this threshold the C library keeps freed memory, and usage could never fall.
            Self::Python => {
                "env MALLOC_MMAP_THRESHOLD_=65536 /share/python3 -IS /share/hold.py".into()
            }
            Self::Node => "/share/node --max-old-space-size=1024 /share/hold.js".into(),
            Self::Go => "/share/hold-go".into(),
            Self::GoLimited { heap, gogc } => {
                format!("env GOGC={gogc} GOMEMLIMIT={}KiB /share/hold-go", kib(heap))
            }
            Self::JvmFixed { heap } => format!(
                "/share/java -Xms{0}k -Xmx{0}k -Xmn{1}k -XX:SurvivorRatio=30 -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp /share Hold",
                kib(heap),
                kib(0.85 * heap),
            ),
            Self::Jvm { heap } => format!(
                "/share/java -Xms8m -Xmx{}k -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp /share Hold",
                kib(heap)
            ),
            Self::Redis { cap } => format!(
                "/share/redis-server --port 0 --unixsocket socket --save '' --logfile /dev/null --maxmemory-policy allkeys-lru --maxmemory {}kb",
                cap.map_or(0, kib)
            ),
            Self::Sort { buffer } => format!("sort --parallel=1 -S {}K -T .", kib(buffer)),
            Self::Tar { .. } => "tar -x -b 1".into(),
            Self::Lookups => "xargs -n 1000 rm -f".into(),
        };

        let script = format!("echo 0 > {}/cgroup.procs; exec {line}", cgroup.display());
        let mut child = Command::new("sh")
            .args(["-ec", &script])
            .current_dir(&work)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;

        let mut input: Box<dyn Write + Send> = Box::new(child.stdin.take().context("no input")?);
        match self {
            Self::Redis { .. } => {
                input = loop {
                    match UnixStream::connect(work.join("socket")) {
                        Ok(socket) => break Box::new(socket),
                        Err(error) if child.try_wait()?.is_some() => return Err(error.into()),
                        Err(_) => thread::sleep(Duration::from_millis(100)),
                    }
                };
                input.write_all(b"CLIENT REPLY OFF\r\n")?;
            }
            Self::Sort { .. } | Self::Tar { .. } | Self::Lookups => {}
            _ => {
                // These programs print a line when they are ready.
                let output = child.stdout.as_mut().context("no output")?;
                BufReader::new(output).read_line(&mut String::new())?;
            }
        }
        Ok(Started { child, program: self, input, given: 0 })
    }
}

impl Started {
    /// Makes the program hold this many bytes. Programs that are fed a stream of data cannot
    /// shrink.
    pub fn demand(&mut self, bytes: u64) -> std::io::Result<()> {
        let filler = |len: u64| std::io::repeat(b'x').take(len);
        while self.given < bytes / UNIT {
            let n = self.given;
            let mut unit = Vec::new();
            match self.program {
                Program::Redis { .. } => {
                    // Send two halves, because Redis's allocator pads a value of a whole unit by
                    // 25%.
                    for half in 0..2 {
                        write!(
                            unit,
                            "*3\r\n$3\r\nSET\r\n$9\r\n{n:08}{half}\r\n${}\r\n",
                            UNIT / 2 - 128
                        )?;
                        filler(UNIT / 2 - 128).chain(&b"\r\n"[..]).read_to_end(&mut unit)?;
                    }
                }
                Program::Sort { .. } => {
                    write!(unit, "{n:08}")?;
                    filler(UNIT - 9).read_to_end(&mut unit)?;
                    unit.push(b'\n');
                }
                Program::Tar { .. } => {
                    let mut header = tar::Header::new_gnu();
                    header.set_path(n.to_string())?;
                    header.set_size(UNIT);
                    header.set_cksum();
                    header.as_bytes().chain(filler(UNIT)).read_to_end(&mut unit)?;
                }
                // 32 dentries with long names take about one unit.
                Program::Lookups => {
                    for part in 0..32 {
                        writeln!(unit, "{n:0200}-{part}")?;
                    }
                }
                _ => break,
            }
            self.input.write_all(&unit)?;
            self.given += 1;
        }
        match self.program {
            Program::Redis { .. }
            | Program::Sort { .. }
            | Program::Tar { .. }
            | Program::Lookups => Ok(()),
            _ => self.input.write_all(format!("{}\n", bytes >> 10).as_bytes()),
        }
    }
}

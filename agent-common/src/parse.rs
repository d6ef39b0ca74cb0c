//! Records of parser calls in workloads, and of the binaries that contain the parsers.

/// A parse belongs to a load only if it begins within this time of the load, or of the load's last
/// parse.
pub const TIE_WINDOW_NS: u64 = 500_000_000;
/// How many functions, over all binaries, can be probed at once.
pub const SLOTS: u32 = 4096;
/// How many sets of probes there can be. Each is for one file, or for one file in one process.
pub const ATTACHMENTS: u32 = 512;

/// Values of [`Site::action`].
pub mod action {
    /// A function's first instruction.
    pub const ENTER: u8 = 0;
    /// One of a function's return instructions.
    pub const LEAVE: u8 = 1;
    /// libyaml is given its input.
    pub const YAML_INPUT: u8 = 2;
    /// libyaml returns, perhaps having failed or finished a document.
    pub const YAML_PROGRESS: u8 = 3;
    /// libyaml's parser is deleted.
    pub const YAML_DELETE: u8 = 4;
}

/// Values of [`Site::step`]. Calls of one kind nest; calls of different kinds are independent.
pub mod step {
    /// A parser that the agent knows.
    pub const PARSE: u8 = 0;
    /// A function that the user named as a parse.
    pub const USER_PARSE: u8 = 1;
    /// A function that the user named as a reload.
    pub const USER_RELOAD: u8 = 2;
    /// viper reading from Consul or etcd.
    pub const REMOTE: u8 = 3;
    /// A flag, combined with one of the other values, for a function with Go's calling convention.
    pub const GO: u8 = 0x80;
}

/// Values of [`Site::test`]: which results mean failure.
pub mod test {
    /// The result does not show whether the call failed.
    pub const NONE: u8 = 0;
    /// A Go `error` other than nil.
    pub const ERROR: u8 = 1;
    /// A C `int` other than zero.
    pub const NONZERO: u8 = 2;
    /// A C `int` of zero.
    pub const ZERO: u8 = 3;
    /// A negative C `int`.
    pub const NEGATIVE: u8 = 4;
    /// A null pointer.
    pub const NULL: u8 = 5;
    /// Like [`ERROR`], but `io.EOF` is the normal end of a stream.
    pub const STREAM_ERROR: u8 = 6;
}

/// Values of [`ParseRecord::outcome`].
pub mod outcome {
    /// The call has begun.
    pub const RUNNING: u8 = 0;
    /// The call ended, and whether it failed is unknown.
    pub const ENDED: u8 = 1;
    /// The call succeeded.
    pub const OK: u8 = 2;
    /// The call failed.
    pub const FAILED: u8 = 3;
    /// The call found that there are no more documents.
    pub const END_OF_STREAM: u8 = 4;
}

/// The register number that means "no register".
pub const NO_REGISTER: u8 = u8::MAX;

/// What a [`BinaryRecord`] reports.
pub mod mapping {
    /// A process has mapped the file.
    pub const NEW: u32 = 0;
    /// A process was forked.
    pub const FORK: u32 = 1;
    /// A process has mapped a file whose programs have always ended at once.
    pub const FLEETING: u32 = 2;
}

/// The value in `IGNORED_BINARIES` for a file that is never reported. Any other value is the time
/// until which the file counts as [`mapping::FLEETING`].
pub const IGNORED_FOR_GOOD: u64 = u64::MAX;

wire! {
    /// Describes one uprobe. The program receives it as the probe's attach cookie.
    ///
    /// Registers are numbered in the order in which the function's calling convention uses them.
    pub struct Site {
        /// The index of the probe's counter in the `HITS` map.
        pub slot: u16,
        /// The agent's number for the function.
        pub function: u8,
        /// One of [`action`].
        pub action: u8,
        /// One of [`step`].
        pub step: u8,
        /// The argument that holds the input's length.
        pub length: u8,
        /// One of [`test`].
        pub test: u8,
        /// The result to test.
        pub result: u8,
    }

    /// A call began or ended.
    pub struct ParseRecord {
        /// The start time of the load that the call belongs to; 0 if no load is known.
        pub load: u64,
        /// When the call began.
        pub started: u64,
        /// When the call ended.
        pub ended: u64,
        /// The CPU time that the call used; 0 when unknown.
        pub cpu_ns: u64,
        /// The goroutine or thread.
        pub actor: u64,
        /// The process id, in the agent's PID namespace.
        pub pid: u32,
        /// The line of the parse error, counted from 1; 0 when unknown.
        pub line: u32,
        /// The column of the parse error, counted from 1; 0 when unknown.
        pub column: u32,
        /// A copy of [`Site::function`].
        pub function: u8,
        /// One of [`outcome`].
        pub outcome: u8,
        /// Unused.
        pub padding: [u8; 2],
    }

    /// One version of one file.
    pub struct BinaryKey {
        /// The address of its file system's `super_block`.
        pub file_system: u64,
        /// Its inode number.
        pub inode: u64,
        /// Its size.
        pub size: u64,
        /// Its modification time, in seconds.
        pub modified: u64,
    }

    /// A process has mapped a binary that the agent may need to inspect, or was forked from a
    /// process that had.
    pub struct BinaryRecord {
        /// The file; all zeros for a fork. The agent adds the key to `IGNORED_BINARIES` to stop
        /// further records about the file.
        pub key: BinaryKey,
        /// The process's cgroup.
        pub cgroup: u64,
        /// The process id, in the agent's PID namespace.
        pub pid: u32,
        /// One of [`mapping`].
        pub kind: u32,
    }
}

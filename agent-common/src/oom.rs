//! OOM kills. Sizes are in pages.

use crate::Process;

/// How many of a victim's memory cgroups a record holds.
pub const CHAIN_LEN: usize = 16;

wire! {
    /// A memory cgroup at the moment of a kill.
    pub struct Memcg {
        /// Its id; 0 marks the end of the chain.
        pub id: u64,
        /// Pages charged.
        pub usage: u64,
        /// Its hard limit.
        pub max: u64,
        /// Pages charged to swap; on cgroup v1, to memory and swap together.
        pub swap_usage: u64,
        /// The limit on those.
        pub swap_max: u64,
        /// Whether `memory.oom.group` is set.
        pub oom_group: u64,
    }

    /// The OOM killer's decision, which may have several victims.
    pub struct Decision {
        /// When it was taken; 0 where `oom_kill_process` could not be hooked.
        pub time: u64,
        /// The cgroup whose limit was hit; 0 for the whole node.
        pub limit_cgroup: u64,
        /// The thread that took it.
        pub thread: u64,
    }

    /// One process killed.
    pub struct KillRecord {
        /// When.
        pub time: u64,
        /// The decision that it follows from.
        pub decision: Decision,
        /// Who was killed.
        pub victim: Process,
        /// Whose allocation failed.
        pub trigger: Process,
        /// The victim's resident file pages.
        pub file_pages: i64,
        /// Its resident anonymous pages.
        pub anon_pages: i64,
        /// Its resident shared-memory pages.
        pub shmem_pages: i64,
        /// How many cgroups were fit for the chain, which may be more than it holds.
        pub links: u64,
        /// Its own memory cgroup, and then each ancestor that has a limit or is killed as a group.
        pub chain: [Memcg; CHAIN_LEN],
    }
}

//! Identifies a task, and decides whether the agent watches it.

use agent_common::{
    COMM_LEN, EXECUTABLE_LEN, INITIAL_PID_NAMESPACE, Process, cgroup::V1, oom::Footprint, scope,
};
use aya_ebpf::{
    helpers::{bpf_get_current_pid_tgid, generated::bpf_get_current_task},
    macros::map,
    maps::HashMap,
};

use crate::kernel::{copy_string, follow, read};

/// The roots of the watched subtrees, by cgroup id.
#[map]
pub static WATCHED_CGROUPS: HashMap<u64, u8> = HashMap::with_max_entries(512, 0);

/// The agent's descendants, by process id. The agent sets the map's size.
#[map]
pub static WATCHED_PROCESSES: HashMap<u32, u8> = HashMap::with_max_entries(1, 0);

pub const MAX_CGROUP_DEPTH: usize = 64;
const MAX_PID_NAMESPACE_DEPTH: u64 = 6;
/// The flag of a task that was forked and has not called exec.
pub const PF_FORKNOEXEC: u32 = 0x40;

/// The current thread's id, in the initial PID namespace.
#[inline(always)]
pub fn current_thread() -> u32 {
    bpf_get_current_pid_tgid() as u32
}

/// The current process's id, in the initial PID namespace.
#[inline(always)]
pub fn current_process() -> u32 {
    (bpf_get_current_pid_tgid() >> 32) as u32
}

/// A `struct task_struct`.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { bpf_get_current_task() })
    }

    #[inline(always)]
    pub fn thread_id(self) -> u32 {
        read(self.0 + at!(task.tid))
    }

    #[inline(always)]
    pub fn process_id(self) -> u32 {
        read(self.0 + at!(task.tgid))
    }

    /// The process id in the agent's PID namespace, or 0 for a process outside it.
    #[inline(never)]
    pub fn visible_pid(self) -> u32 {
        if setting!(pid_namespace) == INITIAL_PID_NAMESPACE {
            return self.process_id();
        }
        let pids = follow(follow(self.0 + at!(task.leader)) + at!(task.pids));
        let depth: u32 = read(pids + at!(task.pid_level));
        for level in 0..MAX_PID_NAMESPACE_DEPTH {
            if level > u64::from(depth) {
                break;
            }
            let upid = pids + at!(task.pid_numbers) + level * at!(task.upid_size);
            let namespace = follow(upid + at!(task.upid_namespace));
            if read::<u32>(namespace + at!(task.namespace_inode)) == setting!(pid_namespace) {
                return read(upid + at!(task.upid_number));
            }
        }
        0
    }

    /// Fills in `process`. The caller supplies the cgroup.
    #[inline(always)]
    pub fn describe(self, cgroup: u64, process: &mut Process) {
        process.cgroup = cgroup;
        process.pid = self.visible_pid();
        process.thread = self.thread_id();
        self.name(&mut process.comm);
        self.executable(&mut process.executable);
    }

    /// Fills in `footprint`. Its sizes are zero once the task has released its memory.
    #[inline(never)]
    pub fn measure(self, footprint: &mut Footprint) {
        let leader = follow(self.0 + at!(task.leader));
        footprint.started = read(leader + at!(memory.started));
        footprint.parent = Self(follow(leader + at!(memory.parent))).visible_pid();
        footprint.is_fork = read::<u32>(leader + at!(memory.task_flags)) & PF_FORKNOEXEC;
        footprint.threads = read(follow(self.0 + at!(task.signal)) + at!(task.live_threads));
        footprint.descriptors =
            read(follow(self.0 + at!(memory.task_files)) + at!(memory.next_descriptor));

        let mm = follow(self.0 + at!(memory.task_mm));
        footprint.file_pages = read(mm + at!(memory.file_pages));
        footprint.anon_pages = read(mm + at!(memory.anon_pages));
        footprint.swap_pages = read(mm + at!(memory.swap_pages));
        footprint.shmem_pages = read(mm + at!(memory.shmem_pages));
        footprint.data_pages = read(mm + at!(memory.data_pages));
    }

    /// Copies the executable's base name. The name is empty for a kernel thread, and for a process
    /// that has already released its memory.
    #[inline(always)]
    fn executable(self, name: &mut [u8; EXECUTABLE_LEN]) {
        name[0] = 0;
        let file = follow(follow(self.0 + at!(task.mm)) + at!(task.executable));
        if file != 0 {
            copy_string(name, follow(follow(file + at!(task.file_dentry)) + at!(task.dentry_name)));
        }
    }

    /// Copies the name of the process's main thread, padded with NULs.
    #[inline(always)]
    pub fn name(self, name: &mut [u8; COMM_LEN]) {
        *name = [0; COMM_LEN];
        copy_string(name, follow(self.0 + at!(task.leader)) + at!(task.comm));
    }

    /// The task's `cgroup_subsys_state` in the memory controller.
    #[inline(always)]
    pub fn memory_state(self) -> u64 {
        let states = follow(self.0 + at!(task.cgroups)) + at!(task.states);
        follow(states + 8 * at!(memory.controller))
    }

    #[inline(always)]
    pub fn unified_cgroup(self) -> Cgroup {
        Cgroup(follow(follow(self.0 + at!(task.cgroups)) + at!(task.unified_cgroup)))
    }

    /// The id of the cgroup that this task is reported under, or 0 if the agent does not watch it.
    ///
    /// On a hybrid host a task is in two trees. The v1 memory tree is preferred, because limits and
    /// kills belong to it. The v2 tree is used if the task is in the v1 root, or is watched only in
    /// v2.
    #[inline(never)]
    pub fn watched_cgroup(self) -> u64 {
        if setting!(scope) == scope::CHILDREN
            && WATCHED_PROCESSES.get_ptr(self.process_id()).is_none()
        {
            return 0;
        }
        if setting!(memory_v1) != 0 {
            let cgroup = Cgroup::of_state(self.memory_state());
            let is_usable = setting!(unified) == 0 || cgroup.parent().0 != 0;
            if is_usable && cgroup.is_watched(V1) {
                return cgroup.id() | V1;
            }
        }
        let cgroup = self.unified_cgroup();
        if cgroup.is_watched(0) { cgroup.id() } else { 0 }
    }
}

/// A `struct cgroup`.
#[derive(Clone, Copy)]
pub struct Cgroup(pub u64);

impl Cgroup {
    #[inline(always)]
    pub fn of_state(state: u64) -> Self {
        Self(follow(state + at!(task.state_cgroup)))
    }

    /// The cgroup's id, which is the inode number of its directory.
    #[inline(always)]
    pub fn id(self) -> u64 {
        read(follow(self.0 + at!(task.cgroup_node)) + at!(task.node_id))
    }

    /// Returns the parent, which is null for the root.
    #[inline(always)]
    pub fn parent(self) -> Self {
        match follow(self.0 + at!(task.cgroup_parent_state)) {
            0 => Self(0),
            state => Self::of_state(state),
        }
    }

    /// Returns whether this cgroup is in a watched subtree. `hierarchy` is the bit that is set in
    /// the ids of its tree.
    #[inline(always)]
    pub fn is_watched(mut self, hierarchy: u64) -> bool {
        if setting!(scope) != scope::CGROUPS {
            return true;
        }
        for _ in 0..MAX_CGROUP_DEPTH {
            if WATCHED_CGROUPS.get_ptr(self.id() | hierarchy).is_some() {
                return true;
            }
            self = self.parent();
            if self.0 == 0 {
                break;
            }
        }
        false
    }
}

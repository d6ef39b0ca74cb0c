//! The words for each piece of advice.

use model::{
    Bytes, Event, Names,
    advice::Advice,
    event::{Countable, Multiplied},
    setting::Subject,
};

use super::{
    growth::{describe_backlog, describe_leak, describe_pile, describe_site, is_python},
    limits::{
        describe_direct_raise, describe_heap_raise, describe_metaspace_raise, describe_raise,
    },
    settings::{Settings, change},
};

/// Puts one piece of advice into words. `event` is the one that the advice is for.
pub fn describe_advice(event: &Event, advice: &Advice) -> String {
    let settings = Settings(event.body.situation());
    match advice {
        Advice::RollBackUpdate { with_storm } => describe_rollback(*with_storm),
        Advice::FindLeak { suspect } => describe_leak(event, name_of(suspect.as_deref())),
        Advice::ReleaseSite => describe_site(event),
        Advice::FindLargeAllocation { suspect } => describe_spike(suspect.as_deref()),
        Advice::BoundConcurrency { suspect, multiplied } => {
            describe_concurrency(name_of(suspect.as_deref()), *multiplied)
        }
        Advice::ShrinkAllocation { suspect } => format!(
            "Find the buffer or table that {} asked for, and make that buffer smaller. Its size often comes \
             from a setting, or from an input that could be streamed. If it must be so large, raise the limit.",
            name_of(suspect.as_deref())
        ),
        Advice::BoundBacklog { suspect } => describe_backlog(name_of(suspect.as_deref())),
        Advice::EndWhatPilesUp { suspect, multiplied } => {
            describe_pile(name_of(suspect.as_deref()), multiplied.what)
        }
        Advice::ShareArenas => format!(
            "Set {}, so that each thread can use the memory that another has freed.",
            change("MALLOC_ARENA_MAX=1", settings.of(Subject::Arenas))
        ),
        Advice::ReturnFreedMemory => format!(
            "Set {}, so that large blocks go back to the kernel when they are freed. Otherwise have the \
             program call malloc_trim, or use another allocator, such as jemalloc.",
            change("MALLOC_MMAP_THRESHOLD_=16384", None)
        ),
        Advice::ShrinkCache { to } => format!(
            "Set {}, so that a smaller cache leaves room for the rest of the program.",
            settings.size(Subject::Cache, *to).unwrap_or_default()
        ),
        Advice::LowerHeap { to } => format!(
            "Set {}, so that the runtime collects its garbage before it reaches the limit.",
            settings.heap(*to).unwrap_or_else(|| format!("a heap limit of {to}"))
        ),
        Advice::RaiseHeap { to, purpose } => describe_heap_raise(*to, *purpose, settings),
        Advice::RaiseMetaspace { to } => describe_metaspace_raise(*to, settings),
        Advice::RaiseDirectMemory { to, purpose } => describe_direct_raise(*to, *purpose, settings),
        Advice::AllowExplicitGc => {
            "Set -XX:+ExplicitGCInvokesConcurrent, in place of -XX:+DisableExplicitGC, so that a collection \
             frees the direct buffers that were dropped. Or reuse those buffers."
                .into()
        }
        Advice::CapProcesses { suspect, fitting } => {
            describe_pool(name_of(suspect.as_deref()), *fitting, settings)
        }
        Advice::AvoidFork { suspect } => describe_fork(name_of(suspect.as_deref())),
        Advice::MoveNewcomer { suspect } => format!(
            "Run {} under a limit of its own, such as in a Job or its own container, or make it use \
             less, or leave room for it in the limit. The processes that were already running did not grow.",
            name_of(suspect.as_deref())
        ),
        Advice::ShrinkJob { suspect } => describe_job(name_of(suspect.as_deref())),
        Advice::LimitNeighbour { place, to } => format!(
            "Give {place} a memory limit{}, so that it is the one that is stopped, and find out why \
             it grows.",
            at_most(*to, " of")
        ),
        Advice::ShrinkSharedMemory { suspect, to } => {
            describe_shared_memory(name_of(suspect.as_deref()), *to, settings)
        }
        Advice::EmptyTmpfs { to } => format!(
            "Write those files to a disk, such as an emptyDir without medium Memory. Empty the tmpfs, \
             and cap its size{}. Its files outlive the processes that wrote them, so a restart alone \
             frees nothing.",
            at_most(*to, " to")
        ),
        Advice::FindKernelObjects { suspect } => format!(
            "Look for threads, pipes, mappings or open files piling up in {}: the kernel's memory \
             for them counts against the limit.",
            name_of(suspect.as_deref())
        ),
        Advice::FindSlowConnections { suspect } => format!(
            "Look for connections that {} is slow to read or its peers are slow to accept: \
             `ss -tm` shows each socket's buffers.",
            name_of(suspect.as_deref())
        ),
        Advice::ReadHeapProfile { path } => describe_profile(event, path),
        Advice::LimitWorkload => {
            "The node ran short before any limit was reached. Give the workload a memory limit that \
             the node has room for, so that it cannot harm the others."
                .into()
        }
        Advice::RaiseRequest => {
            "Set this pod's memory request to what it uses. The pods that exceed their requests are \
             the first to be evicted or killed."
                .into()
        }
        Advice::WatchNextTime => {
            "The cause is not known, so no setting can be advised. Watch the workload's next run \
             with `nodescope top`."
                .into()
        }
        Advice::RaiseLimit(raise) => describe_raise(event, raise),
        Advice::SeparateLimits { trigger } => format!(
            "The victim paid for a request from {trigger}. Give each a limit of its own, so that \
             the one that grows is the one that is killed."
        ),
    }
}

fn describe_rollback(with_storm: bool) -> String {
    let more = ", and look for what each reload keeps: a watcher, a client, a cache";
    format!(
        "The growth began at a config update. Try rolling it back{}.",
        if with_storm { more } else { "" }
    )
}

fn describe_job(name: &str) -> String {
    format!(
        "Make {name} need less: stream its input, give it less work at a time, or set a smaller buffer if it \
         has an option for that. Many programs size their buffers from the node's memory. If it needs that \
         much, raise the limit."
    )
}

fn describe_fork(name: &str) -> String {
    let cure = if is_python(name) {
        "Python's collector writes to every object, so call `gc.freeze()` before the fork. Or fork fewer children"
    } else {
        "Fork when there are few writes, or start the child with exec"
    };
    format!("While its child lives, each page that {name} or the child writes is copied. {cure}.")
}

fn describe_spike(suspect: Option<&str>) -> String {
    match suspect {
        Some("postgres") => {
            "Find the query that ran then, and lower work_mem, so that its sorts and \
                             hashes spill to disk. Each of them may take that much."
                .into()
        }
        _ => format!(
            "Find the request, query or file that {} took in whole. Stream it, read it in parts, or cap \
             the size of such input. If several came together, limit how many run at a time.",
            name_of(suspect)
        ),
    }
}

fn describe_concurrency(name: &str, Multiplied { what, from, to }: Multiplied) -> String {
    let work = match what {
        Countable::Threads => "worker threads, or the requests",
        Countable::Goroutines => "goroutines, or the requests",
        Countable::Descriptors => "requests",
    };
    format!(
        "Limit the {work} that {name} runs at a time, to fewer than {}: use a smaller pool, a semaphore or a \
         queue. To make each take less, stream its data.",
        to.saturating_sub(from)
    )
}

fn describe_pool(name: &str, fitting: Option<u32>, settings: Settings) -> String {
    if let Some(change) = fitting.and_then(|count| settings.count(Subject::Workers, count)) {
        return format!("Set {change}, so that fewer workers run at a time.");
    }
    let setting = settings.of(Subject::Workers).map(|old| format!(", which is now {old}"));
    format!(
        "Cap the number of {name} processes{}: run fewer workers at a time by setting the size of the \
         pool{}, and make old workers end.",
        fitting.map(|count| format!(" at {count}")).unwrap_or_default(),
        setting.unwrap_or_default()
    )
}

fn describe_shared_memory(name: &str, to: Option<Bytes>, settings: Settings) -> String {
    const REASON: &str = "It counts against the limit as it is touched.";
    match to.and_then(|to| settings.size(Subject::SharedMemory, to)) {
        Some(change) => format!("Set {change}, to lower the shared memory. {REASON}"),
        None => format!(
            "Lower the shared memory that {name} sets up{}. For PostgreSQL, that is shared_buffers. {REASON}",
            at_most(to, " to")
        ),
    }
}

/// The agent's image has no program that could copy a file out of it.
fn describe_profile(event: &Event, path: &str) -> String {
    const LEAD: &str = "See what held the memory in the heap profile taken at the warning";
    match &event.names {
        Some(Names { namespace, pod, .. }) => format!(
            "{LEAD}. Get it with `kubectl nodescope explain -n {namespace} {pod} --pprof heap.pb.gz`, \
             or with `nodescope profile {namespace}/{pod}`, or on the node run \
             `go tool pprof -top {path}`"
        ),
        None => format!("{LEAD}: `go tool pprof -top {path}`"),
    }
}

fn name_of(suspect: Option<&str>) -> &str {
    suspect.unwrap_or("the workload")
}

fn at_most(size: Option<Bytes>, preposition: &str) -> String {
    size.map(|size| format!("{preposition} at most {size}")).unwrap_or_default()
}

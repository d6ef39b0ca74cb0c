//! The thread that fetches a heap profile when a workload that has opted in is warned.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError, SyncSender, channel, sync_channel},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobMatcher};

use crate::{
    model::{Bytes, CgroupId, Fact, Loss, Losses, Printable, TraceId, event::HeapProfile},
    sink::profiles::Profiles,
    source::{heap, processes},
};

const PRUNE_EVERY: Duration = Duration::from_secs(3600);

/// `CGROUP=PORT`, where the cgroup may be a glob.
#[derive(Clone, Debug)]
pub struct OptIn {
    cgroups: GlobMatcher,
    port: u16,
}

impl FromStr for OptIn {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str =
            "expected a cgroup's path or a glob, and a port, as in /system.slice/app.service=6060";
        let (cgroups, port) = text
            .rsplit_once('=')
            .filter(|(cgroups, _)| cgroups.starts_with(['/', '*']))
            .ok_or(EXPECTED)?;
        let cgroups = GlobBuilder::new(cgroups)
            .literal_separator(true)
            .build()
            .map_err(|_| EXPECTED)?
            .compile_matcher();
        Ok(Self { cgroups, port: port.parse().ok().filter(|port| *port > 0).ok_or(EXPECTED)? })
    }
}

struct Order {
    cgroup: CgroupId,
    folder: PathBuf,
    port: u16,
    trace_id: TraceId,
}

pub struct Profiler {
    opt_ins: Vec<OptIn>,
    orders: SyncSender<Order>,
    facts: Receiver<Fact>,
    losses: Arc<Losses>,
}

impl Profiler {
    pub fn start(opt_ins: Vec<OptIn>, profiles: Profiles, losses: Arc<Losses>) -> Self {
        let (orders, waiting) = sync_channel::<Order>(4);
        let (tell, facts) = channel();
        let failures = losses.clone();
        thread::spawn(move || {
            loop {
                profiles.prune();
                let order = match waiting.recv_timeout(PRUNE_EVERY) {
                    Ok(order) => order,
                    Err(RecvTimeoutError::Timeout) => continue,
                    Err(RecvTimeoutError::Disconnected) => return,
                };
                match take(&order, &profiles) {
                    Ok(profile) => {
                        _ = tell.send(Fact::HeapProfile(order.cgroup, order.trace_id, profile))
                    }
                    Err(error) => {
                        tracing::warn!(
                            "no heap profile for {}: {error:#}",
                            Printable(&order.folder.to_string_lossy())
                        );
                        failures.add(Loss::ProfileFailed, 1);
                    }
                }
            }
        });
        Self { opt_ins, orders, facts, losses }
    }

    /// The port that a flag gives for a cgroup.
    pub fn port(&self, path: &Path) -> Option<u16> {
        Some(self.opt_ins.iter().find(|opt_in| opt_in.cgroups.is_match(path))?.port)
    }

    pub fn ask(&self, cgroup: CgroupId, folder: PathBuf, port: u16, trace_id: TraceId) {
        if self.orders.try_send(Order { cgroup, folder, port, trace_id }).is_err() {
            self.losses.add(Loss::ProfileFailed, 1);
        }
    }

    pub fn facts(&self) -> impl Iterator<Item = Fact> {
        self.facts.try_iter()
    }
}

fn take(order: &Order, profiles: &Profiles) -> Result<HeapProfile> {
    let pid = processes::largest(order.folder.clone())
        .first()
        .and_then(|process| process.pid)
        .context("it has no process")?;
    let profile = heap::fetch(pid, order.port)?;
    let path =
        profiles.keep(order.trace_id, &profile).context("cannot keep it in the state folder")?;
    Ok(HeapProfile { path: path.display().to_string(), bytes: Bytes(profile.len() as u64) })
}

//! Reads the kernel's high-water marks, which keep the peaks that fall between samples.

use std::{fs, path::PathBuf, time::Duration};

use agent_common::death::PeakRecord;
use model::{Bytes, CgroupId, Fact, HighWater, Loss, Moment, Observation, PeakAtExit};
use zerocopy::FromBytes;

use super::controller::number;
use crate::{
    linux::processes,
    worker::{Spec, Task, Work},
};

/// The processes are listed roughly in the order of age, and the others' peaks are seen at their exits.
const MAX_PROCESSES: usize = 64;
/// Cgroup v2 has its file from Linux 5.19.
const PEAK_FILES: [&str; 2] = ["memory.peak", "memory.max_usage_in_bytes"];

pub struct HighWaterReader;

impl Work for HighWaterReader {
    /// A cgroup and its directory.
    type Job = (CgroupId, PathBuf);
    type Answer = Fact;

    const SPEC: Spec = Spec {
        name: "high-water",
        queue: 1024,
        timeout: Duration::from_secs(5),
        queue_full: Loss::HighWaterQueueFull,
        timed_out: Some(Loss::HighWaterTimedOut),
    };

    fn run(&mut self, (cgroup, directory): Self::Job, task: &Task<Self>) {
        if !task.begin(format_args!("the processes in {}", directory.display())) {
            return;
        }
        let read_peak = |name| number(&fs::read_to_string(directory.join(name)).ok()?).ok();
        let usage = PEAK_FILES.into_iter().find_map(read_peak).map(Bytes);
        let mut marks = HighWater { usage, ..HighWater::default() };
        let members = processes::members(directory, 0, || _ = task.progress());
        for (_, pid) in members.into_iter().take(MAX_PROCESSES) {
            task.progress();
            add_process(pid, &mut marks);
        }
        task.answer(Fact::HighWater(cgroup, marks.into()));
    }

    fn successor(&self) -> Option<Self> {
        Some(Self)
    }
}

/// A parser for all of `status` would cost more than the kernel takes to write it.
fn add_process(pid: u32, marks: &mut HighWater) {
    let read = |name| fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default();
    let field = |text: &[u8], key: &str| {
        let value =
            text.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(key.as_bytes()))?;
        number(str::from_utf8(value).ok()?.trim_end_matches("kB")).ok()
    };
    let status = read("status");
    let [peak, resident, mapped] =
        ["VmHWM:", "VmRSS:", "RssFile:"].map(|key| Bytes(field(&status, key).unwrap_or(0) << 10));
    marks.given_back = marks.given_back.max(peak - resident);
    marks.mapped = marks.mapped.max(mapped);

    let io = read("io");
    if let Some((all, from_disk)) = field(&io, "rchar:").zip(field(&io, "read_bytes:")) {
        let so_far = marks.cached_reads.unwrap_or_default();
        marks.cached_reads = Some(so_far + (Bytes(all) - Bytes(from_disk)));
    }
}

pub fn decode(bytes: &[u8]) -> Option<Observation> {
    let record = PeakRecord::read_from_bytes(bytes).ok()?;
    let size = |pages: i64| Bytes((pages.max(0) as u64).saturating_mul(procfs::page_size()));
    let peak = PeakAtExit {
        started: Moment(record.started),
        resident: size(record.resident_pages),
        is_fork: record.is_fork != 0,
        usage: size(record.usage_pages),
        disk_io: Bytes(record.disk_bytes),
    };
    Some(Observation(Moment(record.time), Fact::PeakAtExit(CgroupId(record.cgroup), peak.into())))
}

#[test]
fn memory_that_a_process_has_given_back_is_still_seen() {
    drop(std::hint::black_box(vec![1_u8; 200 << 20]));
    let mut marks = HighWater::default();
    add_process(std::process::id(), &mut marks);
    assert!(marks.given_back > Bytes::mib(40) && marks.cached_reads.is_some(), "{marks:?}");
}

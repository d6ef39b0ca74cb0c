//! The processes of a workload at the time of an event, with the memory that each is to blame for.

use std::time::Duration;

use model::{CgroupId, Moment, ProcessSample, READING_DELAY, words::process};

use super::{Inquiry, Records, timeline::Timeline};
use crate::{
    memory::processes::{KnownProcess, is_same_process},
    series::Series,
};

/// A sample from this many seconds after an event still shows a survivor's size at that event.
const MAX_SAMPLE_DELAY: f64 = 1.5;
/// Processes that started closer together than this may be siblings.
const MIN_PARENT_SENIORITY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Suspect {
    pub sample: ProcessSample,
    pub age: f64,
    /// The anonymous memory that it had from its parent when it was forked.
    pub inherited: f64,
    /// Its earlier numbers of threads and descriptors.
    pub threads: Series<u64>,
    pub descriptors: Series<u64>,
    /// Its earlier sizes, each with its age, oldest first.
    sizes: Vec<(f64, f64)>,
    /// It was seen at the event or after it. Any other process may have ended just before.
    is_confirmed: bool,
}

impl Suspect {
    /// The anonymous memory that it allocated itself.
    pub fn own(&self) -> f64 {
        (self.sample.anon.as_f64() - self.inherited).max(0.0)
    }

    /// How many threads it has gained while it was sampled.
    pub fn added_threads(&self) -> u64 {
        let fewest = self.threads.iter().map(|(_, count)| count).min();
        u64::from(self.sample.threads.unwrap_or(0)).saturating_sub(fewest.unwrap_or(u64::MAX))
    }

    pub fn name(&self) -> String {
        process(&self.sample.comm, Some(self.sample.pid)).to_string()
    }

    /// Its own memory at `age`, if it was sampled by then or had not started.
    pub fn own_at(&self, age: f64) -> Option<f64> {
        if age >= self.age {
            return Some(0.0);
        }
        let (_, anon) = self.sizes.iter().rfind(|(sampled, _)| *sampled >= age)?;
        Some((anon - self.inherited).max(0.0))
    }

    /// How much it is known to have grown since `age`. That is too little if it was sampled later.
    pub fn gain_since(&self, age: f64) -> f64 {
        let first = self.sizes.first().map(|(_, anon)| (anon - self.inherited).max(0.0));
        let before = self.own_at(age).or(first).unwrap_or(self.own());
        (self.own() - before).max(0.0)
    }

    /// The most that it can have grown since `age`.
    pub fn max_gain_since(&self, age: f64) -> f64 {
        (self.own() - self.own_at(age).unwrap_or(0.0)).max(0.0)
    }

    fn from_known(known: &KnownProcess, time: Moment) -> Self {
        let before = known.anon.iter().filter(|(at, _)| *at <= time);
        let sizes: Vec<_> =
            before.map(|(at, anon)| ((time - at).as_secs_f64(), anon.as_f64())).collect();
        let after = known.anon.iter().find(|(at, _)| *at > time);

        let mut sample = known.latest.clone();
        sample.anon = known.anon.at(time).map(|(_, anon)| anon).unwrap_or_default();
        if let Some((at, anon)) = after
            && (sizes.is_empty() || (at - time).as_secs_f64() <= MAX_SAMPLE_DELAY)
        {
            sample.anon = sample.anon.max(anon);
        }
        let age = (time - sample.started).as_secs_f64();
        Self {
            sample,
            age,
            inherited: 0.0,
            threads: known.threads.clone(),
            descriptors: known.descriptors.clone(),
            sizes,
            is_confirmed: after.is_some(),
        }
    }
}

/// The processes of a workload, with the largest first.
pub fn gather(
    id: CgroupId,
    timeline: &Timeline,
    inquiry: &Inquiry,
    records: Records,
) -> Vec<Suspect> {
    let time = inquiry.time;
    let mut suspects: Vec<_> =
        records.processes.at(id, time).map(|known| Suspect::from_known(known, time)).collect();
    for (_, seen) in inquiry.witnessed.iter().filter(|(cgroup, _)| *cgroup == id) {
        if let Some(suspect) =
            suspects.iter_mut().find(|suspect| is_same_process(&suspect.sample, seen))
        {
            let sampled = std::mem::take(&mut suspect.sample);
            suspect.sample = ProcessSample {
                comm: seen.comm.clone(),
                started: seen.started,
                is_fork: seen.is_fork,
                anon: seen.anon,
                shmem: seen.shmem,
                requested: seen.requested,
                threads: seen.threads.max(sampled.threads),
                descriptors: seen.descriptors.max(sampled.descriptors),
                ..sampled
            };
            suspect.is_confirmed = true;
        } else {
            let age = (time - seen.started).as_secs_f64();
            let sample = seen.clone();
            suspects.push(Suspect { sample, age, is_confirmed: true, ..Suspect::default() });
        }
    }

    for index in 0..suspects.len() {
        if let Some(parent) = lost_parent(&suspects[index], &suspects, inquiry) {
            suspects[index].sample.parent = Some(parent);
        }
        suspects[index].inherited = inherited(&suspects[index], &suspects, timeline);
    }
    suspects.sort_by(|a, b| b.own().total_cmp(&a.own()));
    suspects
}

/// Drops the processes that were last seen before the event, and for which `anon` has no room.
pub fn drop_departed(suspects: &mut Vec<Suspect>, anon: f64) {
    let confirmed = suspects.iter().filter(|suspect| suspect.is_confirmed);
    let mut room = anon - confirmed.map(Suspect::own).sum::<f64>();
    suspects.retain(|suspect| {
        if suspect.is_confirmed {
            return true;
        }
        let fits = room >= suspect.own() / 2.0;
        if fits {
            room -= suspect.own();
        }
        fits
    });
}

/// A fork that is first seen after the kill of its parent already has a new parent. The former one
/// is then the victim that has its name and is older.
fn lost_parent(child: &Suspect, all: &[Suspect], inquiry: &Inquiry) -> Option<u32> {
    let has_parent = all.iter().any(|other| Some(other.sample.pid) == child.sample.parent);
    if !child.sample.is_fork || has_parent || !child.sizes.is_empty() {
        return None;
    }
    let mut victims = inquiry.witnessed.iter().map(|(_, victim)| victim);
    let is_parent = |victim: &&ProcessSample| {
        victim.comm == child.sample.comm
            && victim.started + MIN_PARENT_SENIORITY < child.sample.started
    };
    victims.find(is_parent).map(|victim| victim.pid)
}

/// A fork cannot have inherited more than it, its parent or its whole workload has been seen to hold.
fn inherited(child: &Suspect, all: &[Suspect], timeline: &Timeline) -> f64 {
    let is_parent = |other: &&Suspect| Some(other.sample.pid) == child.sample.parent;
    let Some(parent) = all.iter().find(is_parent) else { return 0.0 };
    if !child.sample.is_fork {
        return 0.0;
    }
    let mut most = child.sample.anon.min(parent.sample.anon).as_f64();
    if let Some((_, first)) = child.sizes.first() {
        most = most.min(*first);
    }
    if child.age > READING_DELAY && child.age <= timeline.span() {
        most = most.min(timeline.level_at(child.age - READING_DELAY));
    }
    most
}

#[cfg(test)]
mod tests {
    use model::Bytes;

    use super::*;

    #[test]
    fn a_gain_counts_from_the_last_sample_before_that_age() {
        let sample = ProcessSample { anon: Bytes(70), ..ProcessSample::default() };
        let sizes = vec![(800.0, 4.0), (200.0, 50.0)];
        let suspect = Suspect { sample, age: 900.0, sizes, ..Suspect::default() };
        assert_eq!([300.0, 150.0, 850.0].map(|age| suspect.gain_since(age) as u32), [66, 20, 66]);
    }
}

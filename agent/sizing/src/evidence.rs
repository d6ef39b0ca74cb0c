//! Says in one line what a finding rests on, and what that cannot show.

use model::{
    Bytes,
    summary::{Death, Growth, MIN_WATCH},
    words::{duration, rate},
};

use crate::{
    record::Record,
    rule::{DAY, FULL_WATCH},
};

/// Less than this is not worth a word.
const NOTABLE: Bytes = Bytes::mib(4);

pub fn of_leak(leak: &Growth, record: &Record) -> String {
    let what = leak.site.as_ref().map(|site| format!(", in {site}")).unwrap_or_default();
    let pace = rate(leak.bytes_per_second);
    if record.deaths > 0 {
        return format!(
            "It grows by {pace}{what}, and has died {}. A leak fills any limit; `explain` says how sure that is.",
            times(record.deaths)
        );
    }
    format!(
        "It has grown by {pace} for {}{what}. A leak fills any limit, and a cache would stop.",
        duration(record.latest.updated.since(leak.since).as_secs_f64())
    )
}

pub fn of_growth(growth: &Growth, record: &Record) -> String {
    format!(
        "It holds {}, and still grows by {}. That may be a warm-up or a leak.",
        record.latest.level_bytes,
        rate(growth.bytes_per_second)
    )
}

pub fn of_short_watch(record: &Record) -> String {
    format!(
        "It has had a peak of {} in {}. A size takes an hour, or a whole run of a Job.",
        record.peak,
        duration(record.observed.as_secs_f64())
    )
}

pub fn of_size(record: &Record) -> String {
    let sentences = [shortage(record), Some(peak(record)), heap(record), cache(record)];
    let mut sentences: Vec<_> = sentences.into_iter().flatten().collect();
    sentences.push(watch(record));
    sentences.join(" ")
}

fn shortage(record: &Record) -> Option<String> {
    if record.deaths == 0 {
        let limit = record.stalled_at?;
        return Some(format!("At a limit of {limit}, it lost time by reading its files again."));
    }
    let limit_of = |death: Option<&Death>| death?.limit_bytes;
    let place = match (limit_of(record.death_at_limit), limit_of(record.death_in_heap)) {
        (Some(limit), _) => format!(", at a limit of {limit}, which hides how much more it wanted"),
        (None, Some(limit)) => format!(", with a full heap of {limit}"),
        (None, None) => ", so it gets no less".into(),
    };
    Some(format!("It has died {}{place}.", times(record.deaths)))
}

fn peak(record: &Record) -> String {
    let Record { peak, usual, sampled, .. } = *record;
    let is_at_start = record.start_peak >= Some(peak);
    let has_usual_level = record.observed >= MIN_WATCH && record.whole_runs == 0;
    if !has_usual_level || peak - usual < peak.times(0.25).max(NOTABLE) {
        format!("Its peak was {peak}.")
    } else if is_at_start {
        format!("Its peak was {peak}, at its start, and it usually holds {usual}.")
    } else if peak - sampled >= NOTABLE {
        format!("Its peak was {peak}, between two samples, and it usually holds {usual}.")
    } else {
        format!("Its peak was {peak}, and it usually holds {usual}.")
    }
}

fn heap(record: &Record) -> Option<String> {
    let heap = record.heap.as_ref().filter(|heap| !heap.runtime.traits.counts_garbage)?;
    let live = heap.live_bytes?;
    Some(format!(
        "At most {live} of the {}'s heap survived a collection.",
        heap.runtime.traits.title
    ))
}

fn cache(record: &Record) -> Option<String> {
    let cache = Some(record.cache).filter(|cache| *cache >= NOTABLE)?;
    Some(if cache > record.peak {
        format!(
            "It uses up to {cache} of page cache; nobody can see how hot that is, so go lower in steps."
        )
    } else {
        format!("It uses {cache} of page cache.")
    })
}

fn watch(record: &Record) -> String {
    let time = duration(record.observed.as_secs_f64());
    match record.whole_runs {
        1 => "One whole run was watched; a larger input can need more.".into(),
        runs @ 2.. => format!("{runs} whole runs were watched; a larger input can need more."),
        0 if record.observed < DAY => {
            format!("Watched for {time}, which misses daily and weekly peaks.")
        }
        0 if record.observed < FULL_WATCH => {
            format!("Watched for {time}, which misses weekly peaks.")
        }
        0 => format!("Watched for {time}."),
    }
}

fn times(count: u64) -> String {
    match count {
        1 => "once".into(),
        2 => "twice".into(),
        _ => format!("{count} times"),
    }
}

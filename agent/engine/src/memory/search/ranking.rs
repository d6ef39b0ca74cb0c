//! Turns the readings of one process into the sites to report.

use std::cmp::Reverse;

use model::{
    Bytes, SiteSearch,
    event::{Basis, Site, SiteKind, Sites},
    survey::{Freed, Heap, MIN_WRITES, Reading, Survey, Touches},
};

use super::{
    blame,
    growth::Series,
    holders::Lengths,
    outside::Rest,
    trend::{Point, Trend},
};

/// A smaller growth is within the error of every kind of sampling.
const MIN_GROWTH_BYTES: f64 = (2 << 20) as f64;
const MAX_SITES: usize = 5;
const MAX_NATIVE_SITES: usize = 2;
/// A site with less of the growth is not listed, unless it is the first.
const MIN_SHARE: f64 = 0.1;
/// An answer from touches waits for this many readings, so that the watchpoints can correct it.
const MIN_TOUCH_READINGS: u32 = 6;
/// After this much watching, the touches count as checked even if few writes were seen.
const ENOUGH_WATCHING_MS: u64 = 3000;
/// The most that unchecked touches explain. It is too little for a finding.
const UNCHECKED_RATIO: f64 = 0.4;
/// The live heap must have risen by this share of what its samples show.
const MIN_CONFIRMED_SHARE: f64 = 0.4;
/// A holder that weighs less than this share of another answer is not listed beside it. Its weight is only
/// an estimate, since its entries can keep much that a walk does not follow.
const MIN_HOLDER_SHARE: f64 = 0.03;

/// A holder that grows would have shown in this many readings.
const MIN_HOLDER_READINGS: u32 = 6;

/// What each survey of a process has shown so far.
#[derive(Default)]
pub struct Ranking {
    clock_seconds: f64,
    /// The surveys of where memory came from, by their place in a reading.
    origins: Vec<Progress>,
    lengths: Lengths,
    holders: Option<Sites>,
    holder_readings: u32,
    rest: Rest,
    outside: Option<Sites>,
    /// The calls that grow beside a collected heap.
    native_code: Option<Sites>,
}

#[derive(Default)]
struct Progress {
    series_id: u32,
    series: Series,
    live: Trend,
    /// The first of the growing types that is the program's own.
    program_type: Option<Site>,
    latest: Option<Sites>,
}

struct Candidate {
    site: Site,
    /// Its share of the lasting growth.
    share: f64,
    is_program_type: bool,
}

/// The sites that are worth listing, largest first, with their sums.
struct Listed {
    sites: Vec<Site>,
    share: f64,
    bytes: f64,
}

impl Ranking {
    /// Returns `None` while nothing has been seen to grow.
    pub fn add(&mut self, reading: Reading) -> Option<Sites> {
        let Reading { seconds, resident_growth, clock_seconds, resident_bytes, surveys, obstacle } =
            reading;
        // The source has begun a new search of the same process.
        if clock_seconds < self.clock_seconds {
            *self = Self::default();
        }
        self.clock_seconds = clock_seconds;
        let at = Point { seconds: clock_seconds, resident_bytes: resident_bytes as f64 };
        let resident_growth = resident_growth.max(1.0);
        self.origins.resize_with(surveys.len(), Progress::default);
        for (progress, survey) in self.origins.iter_mut().zip(surveys) {
            match survey {
                Some(Survey::Heap(heap)) => {
                    progress.latest = progress.add(heap, at, resident_growth, seconds);
                }
                Some(Survey::Touches(touches)) if self.rest.has_heap => {
                    let seconds = touches.age_ms as f64 / 1000.0;
                    let found = self
                        .rest
                        .native_rate()
                        .and_then(|rate| rank_touches(&touches, rate * seconds, seconds));
                    self.native_code = found;
                }
                Some(Survey::Touches(touches)) => {
                    progress.latest = rank_touches(&touches, resident_growth, seconds);
                }
                Some(Survey::Holders(holders)) => {
                    self.rest.count(&holders.counters, at);
                    self.holders = self.lengths.add(&holders, at);
                    self.holder_readings += u32::from(!holders.holders.is_empty());
                }
                Some(Survey::Outside(outside)) => self.outside = self.rest.add(&outside, at),
                Some(Survey::NewestThreads(place)) => self.rest.thread_place = Some(place),
                None => {}
            }
        }
        // The code that first touched that memory has freed it since.
        if let Some(freed) = self.freed().filter(|freed| freed.is_much_of(at.resident_bytes)) {
            let note = format!(
                "No code is named, because the allocator holds {} that the program has freed.",
                Bytes(freed.bytes)
            );
            return Some(Sites { sites_note: Some(note), ..Sites::default() });
        }
        self.answer().or_else(|| Some(Sites { sites_note: Some(obstacle?), ..Sites::default() }))
    }

    pub fn freed(&self) -> Option<Freed> {
        self.rest.freed()
    }

    pub fn has_no_holder(&self) -> bool {
        let is_large = |found: &Sites| found.bytes() >= MIN_GROWTH_BYTES;
        self.holder_readings >= MIN_HOLDER_READINGS && !self.holders.as_ref().is_some_and(is_large)
    }

    /// What the search may do for its next reading, if a warning stands.
    pub fn wanted(&self) -> SiteSearch {
        if self.rest.native_rate().is_some() { SiteSearch::BesideHeap } else { SiteSearch::Warned }
    }

    /// The first of these that is a finding leads: a place in the code, a holder, a type, and the kind of
    /// memory outside the heap. The others add what they know.
    fn answer(&self) -> Option<Sites> {
        let by_ratio = |one: &&Sites, other: &&Sites| {
            one.sites_explain_ratio.total_cmp(&other.sites_explain_ratio)
        };
        let is_large = |found: &&Sites| found.bytes() >= MIN_GROWTH_BYTES;
        let outside = self.outside.as_ref().filter(is_large);
        // Garbage excuses a small holder only for growth of the heap.
        let is_outweighed = |found: &&Sites| {
            outside.is_some_and(|outside| {
                outside.is_finding() && outside.bytes() > 2.0 * found.bytes()
            })
        };
        let holders = self.holders.as_ref().filter(is_large).filter(|found| !is_outweighed(found));
        let origins =
            self.origins.iter().filter_map(|progress| progress.latest.as_ref()).max_by(by_ratio);
        let origins = origins.filter(|found| !is_outweighed(found));
        let code =
            origins.filter(|found| found.sites.first().is_some_and(|site| site.file.is_some()));
        let all = || [code, holders, origins, outside].into_iter().flatten();
        let mut answer =
            all().find(|found| found.is_finding()).or_else(|| all().max_by(by_ratio))?.clone();

        let (bytes, lead) = (answer.bytes(), answer.sites.first()?.kind);
        let first = |found: &Sites| found.sites.first().cloned();
        let more = [
            // Small objects can keep much native memory alive.
            (self.holders.as_ref())
                .filter(|found| {
                    lead == SiteKind::OffHeap || found.bytes() >= MIN_HOLDER_SHARE * bytes
                })
                .and_then(first),
            code.filter(|found| found.is_finding()).and_then(first),
            // Goroutines that never end keep far more than their stacks.
            origins.and_then(|found| {
                found.sites.iter().find(|site| site.kind == SiteKind::Goroutines).cloned()
            }),
            if lead == SiteKind::Holder {
                let of_program =
                    self.origins.iter().find_map(|progress| progress.program_type.clone());
                let says_what_it_holds = answer.sites[0].holds.is_some();
                of_program.or_else(|| {
                    origins
                        .filter(|found| found.is_finding() && !says_what_it_holds)
                        .and_then(first)
                })
            } else {
                None
            },
            outside.filter(|found| found.is_finding()).and_then(first),
            // A young generation that is still expanding can take half of the growth. A counter then explains
            // too little of the process, but it still says what the holder's entries keep.
            self.rest.rising_counter().filter(|counted| {
                lead == SiteKind::Holder && counted.growth_bytes.as_f64() >= bytes / 2.0
            }),
        ];
        for site in more.into_iter().flatten() {
            if answer.sites.iter().all(|listed| listed.kind != site.kind) {
                answer.sites.push(site);
            }
        }
        if lead == SiteKind::OffHeap
            && let Some(native) = &self.native_code
            && native.sites_explain_ratio >= UNCHECKED_RATIO
        {
            // Stripped code has only offsets, which add nothing to "native code".
            let is_named = |site: &&Site| !owner(site).contains("+0x");
            answer
                .sites
                .extend(native.sites.iter().filter(is_named).take(MAX_NATIVE_SITES).cloned());
            answer.sites_note.clone_from(&native.sites_note);
        }
        Some(answer)
    }
}

impl Progress {
    fn add(&mut self, heap: Heap, at: Point, resident_growth: f64, seconds: f64) -> Option<Sites> {
        if heap.series != self.series_id {
            self.series_id = heap.series;
            self.series = Series::default();
        }
        self.series.push(&heap.amounts);
        if let Some(live) = heap.live_bytes {
            self.live.push(at, live as f64);
        }

        let mut candidates: Vec<Candidate> = Vec::new();
        for grower in self.series.growers(heap.noise) {
            let Some(origin) = heap.origins.iter().find(|origin| origin.id == grower.origin) else {
                continue;
            };
            // Several stacks often lead to the same function, or come from the same call into a library.
            let is_same = |Candidate { site, .. }: &Candidate| {
                site.kind == origin.site.kind && owner(site) == owner(&origin.site)
            };
            let index = candidates.iter().position(is_same).unwrap_or_else(|| {
                let is_program_type = origin.is_program_type;
                candidates.push(Candidate {
                    site: origin.site.clone(),
                    share: 0.0,
                    is_program_type,
                });
                candidates.len() - 1
            });
            let Candidate { site, share, .. } = &mut candidates[index];
            site.growth_bytes = site.growth_bytes + Bytes(grower.bytes as u64);
            site.count = site.count.saturating_add(grower.count.round() as u64);
            *share += grower.share;
        }

        self.program_type = candidates
            .iter()
            .find(|candidate| candidate.is_program_type)
            .map(|candidate| candidate.site.clone());

        // The process may be growing outside the heap. Garbage, and room that the collector has added
        // to the heap, are no such growth.
        let listed = Listed::of(candidates);
        // The samples of a full cache can wander upwards, but the runtime's exact count does not.
        let is_sampled = listed.sites.first().is_some_and(|site| site.basis == Basis::Allocated);
        if is_sampled
            && heap.live_bytes.is_some()
            && self.live.lasting_growth() < MIN_CONFIRMED_SHARE * listed.bytes
        {
            return None;
        }
        let with_garbage = listed.bytes * (1.0 + heap.garbage_ratio);
        let ratio = with_garbage / (resident_growth - heap.added_room).max(1.0);
        listed.answer(ratio, seconds, heap.note)
    }
}

fn owner(site: &Site) -> &str {
    site.caller.as_ref().map_or(&site.name, |caller| &caller.function)
}

fn rank_touches(touches: &Touches, resident_growth: f64, seconds: f64) -> Option<Sites> {
    if touches.readings < MIN_TOUCH_READINGS {
        return None;
    }
    let sites = blame::sites(touches).into_iter();
    let candidates = sites.map(|(site, share)| Candidate { site, share, is_program_type: false });
    let listed = Listed::of(candidates.collect());

    // Faults on pages that the process had already, as after a fork or from swap, are no growth. If
    // they are most of the samples, the sites say little about what grew.
    let held = touches.pages.iter().map(|page| page.bytes as f64).sum::<f64>() * touches.scale;
    let ratio = (listed.bytes / resident_growth).min(1.5 * resident_growth / held.max(1.0));
    if touches.writes.len() >= MIN_WRITES || touches.watched_ms >= ENOUGH_WATCHING_MS {
        return listed.answer(ratio, seconds, None);
    }
    let note = "No watchpoint could check who wrote there last, so that code may only have had the \
        memory before its owner.";
    listed.answer(ratio.min(UNCHECKED_RATIO), seconds, Some(note.into()))
}

impl Listed {
    fn of(mut candidates: Vec<Candidate>) -> Self {
        candidates.sort_by(|one, other| other.share.total_cmp(&one.share));
        let large = candidates.iter().filter(|candidate| candidate.share >= MIN_SHARE).count();
        let small = candidates.split_off(large.clamp(1, MAX_SITES).min(candidates.len()));
        // Most bytes are in arrays and strings. The small object or the goroutine that holds them says what they are for.
        let is_telling = |candidate: &Candidate| {
            candidate.is_program_type || candidate.site.kind == SiteKind::Goroutines
        };
        if !candidates.iter().any(is_telling) {
            candidates.extend(small.into_iter().find(is_telling));
        }

        let share = candidates.iter().map(|candidate| candidate.share).sum();
        let mut sites: Vec<_> = candidates.into_iter().map(|candidate| candidate.site).collect();
        sites.sort_by_key(|site| Reverse(site.growth_bytes));
        Self { share, bytes: sites.iter().map(|site| site.growth_bytes.as_f64()).sum(), sites }
    }

    /// `of_resident` is how much of the growth of resident memory the sites account for.
    fn answer(self, of_resident: f64, seconds: f64, note: Option<String>) -> Option<Sites> {
        let found = Sites::new(self.sites, self.share.min(of_resident), seconds);
        (self.bytes >= MIN_GROWTH_BYTES).then_some(Sites { sites_note: note, ..found })
    }
}

#[cfg(test)]
mod tests {
    use model::survey::{Holder, Holders, Origin, Outside};

    use super::*;

    /// A heap with one type, which holds this many MiB.
    fn heap(series: u32, name: &str, mib: u64) -> Survey {
        let site = Site::new(name.into(), SiteKind::Type, Basis::Census);
        let origins = vec![Origin { id: 1, site, is_program_type: true }];
        Survey::Heap(Heap {
            series,
            amounts: vec![(1, [mib << 20, mib])],
            origins,
            ..Heap::default()
        })
    }

    fn first_site(ranking: &mut Ranking, surveys: Vec<Option<Survey>>) -> Option<(String, f64)> {
        let resident_growth = Bytes::mib(40).as_f64();
        let found = ranking.add(Reading { resident_growth, surveys, ..Reading::default() })?;
        Some((found.sites[0].name.clone(), found.sites_explain_ratio))
    }

    #[test]
    fn the_survey_that_explains_most_answers_and_only_a_new_series_makes_it_start_again() {
        let mut ranking = Ranking::default();
        for step in 1..=5 {
            first_site(
                &mut ranking,
                vec![Some(heap(1, "Fast", 8 * step)), Some(heap(2, "Slow", 2 * step))],
            );
        }
        assert_eq!(first_site(&mut ranking, vec![None, None]), Some(("Fast".into(), 0.8)));
        let surveys = vec![Some(heap(3, "Fast", 90)), None];
        assert_eq!(first_site(&mut ranking, surveys), Some(("Slow".into(), 0.2)));
    }

    /// Takes six readings, over which the process grows by 50 MiB. `surveys` gets the MiB so far.
    fn answer(surveys: impl Fn(u64) -> Vec<Survey>) -> Vec<(SiteKind, bool)> {
        let mut ranking = Ranking::default();
        let mut found = None;
        for step in 0..6 {
            let grown = Bytes::mib(10 * step);
            found = ranking.add(Reading {
                clock_seconds: step as f64,
                resident_bytes: (Bytes::mib(100) + grown).0,
                resident_growth: grown.as_f64(),
                surveys: surveys(10 * step).into_iter().map(Some).collect(),
                ..Reading::default()
            });
        }
        let found = found.unwrap_or_default();
        found.sites.iter().map(|site| (site.kind, found.is_finding())).collect()
    }

    fn holder(length: u64, bytes_per_entry: u64) -> Survey {
        let site = Some(Site::new("kept".into(), SiteKind::Holder, Basis::Walked).into());
        let holders = vec![Holder {
            id: 1,
            length,
            bytes_per_entry,
            spread: 1.0,
            site,
            is_of_platform: false,
        }];
        Survey::Holders(Holders { holders, garbage_ratio: 1.5, counters: Vec::new() })
    }

    #[test]
    fn a_holder_leads_only_if_it_weighs_enough_for_what_the_process_has_gained() {
        use SiteKind::{Holder, OffHeap, Type};

        let in_heap = |mib: u64| {
            Survey::Outside(Outside { heap_bytes: Some(mib << 20), ..Outside::default() })
        };
        let of_heap =
            answer(|mib| vec![heap(1, "Session", mib), holder(mib, 1 << 20), in_heap(mib)]);
        assert_eq!(of_heap, [(Holder, true), (Type, true)]);
        assert_eq!(answer(|mib| vec![holder(mib, 50 << 10), in_heap(mib)]), [(Holder, false)]);
        assert_eq!(
            answer(|mib| vec![holder(mib, 300 << 10), in_heap(0)]),
            [(OffHeap, true), (Holder, true)]
        );
        assert_eq!(answer(|mib| vec![holder(mib.min(30), 1 << 20), in_heap(mib)]), []);
    }

    #[test]
    fn buffers_are_listed_beside_their_holder_although_the_heap_has_expanded_by_more() {
        let found = answer(|mib| {
            let outside = Outside {
                heap_bytes: Some((mib * 6 / 10) << 20),
                counters: vec![("Buffers".into(), (mib * 4 / 10) << 20)],
                ..Outside::default()
            };
            vec![holder(mib, 400 << 10), Survey::Outside(outside)]
        });
        assert_eq!(found, [(SiteKind::Holder, true), (SiteKind::OffHeap, true)]);
    }

    #[test]
    fn only_growth_that_no_counter_explains_is_sampled_beside_a_heap() {
        for (in_heap, in_buffers, expected) in
            [(0, 0, SiteSearch::BesideHeap), (1, 0, SiteSearch::Warned), (0, 1, SiteSearch::Warned)]
        {
            let mut ranking = Ranking::default();
            for bytes in (0..6).map(|step| (10 * step) << 20) {
                let outside = Outside {
                    freed: None,
                    heap_bytes: Some(in_heap * bytes),
                    counters: vec![("Buffers".into(), in_buffers * bytes)],
                    threads: Vec::new(),
                };
                let surveys = vec![Some(Survey::Outside(outside))];
                ranking.add(Reading { resident_bytes: bytes, surveys, ..Reading::default() });
            }
            assert_eq!(ranking.wanted(), expected);
        }
    }

    #[test]
    fn samples_that_rise_in_a_heap_that_does_not_are_no_leak() {
        for (does_heap_rise, expected) in [(true, 1), (false, 0)] {
            let found = answer(|mib| {
                let Survey::Heap(mut heap) = heap(1, "fill", 200 + mib) else { unreachable!() };
                heap.origins[0].site.basis = Basis::Allocated;
                heap.live_bytes = Some((200 + mib * u64::from(does_heap_rise)) << 20);
                vec![Survey::Heap(heap)]
            });
            assert_eq!(found.len(), expected);
        }
    }
}

//! The config update that came before a warning or a kill. That is an order of events, and no
//! proof of a cause, so the growth on either side of it is given for the reader to judge.

use std::time::Duration;

use model::{CgroupId, Moment, event::EarlierUpdate};

use super::{Tracks, limits::Pool, trend::Forecast};
use crate::{cgroups::Cgroups, seconds};

/// How long before the event, or the growth that led to it, an update is still mentioned.
const MAX_UPDATE_AGE: Duration = Duration::from_mins(15);
/// Growth before the update is measured over this long.
const BASELINE_WINDOW: Duration = Duration::from_mins(1);

pub fn update(
    id: CgroupId,
    at: Moment,
    forecast: Option<Forecast>,
    tracks: &Tracks,
    cgroups: &Cgroups,
) -> Option<EarlierUpdate> {
    let growing = Duration::from_secs_f64(forecast.map_or(0.0, |forecast| forecast.window));
    let mark = cgroups
        .latest_update(id)
        .filter(|mark| mark.first < at && at - mark.last < MAX_UPDATE_AGE + growing)?;
    let history = cgroups
        .root_cgroup_of(id)
        .and_then(|top| tracks.get(&Pool::Cgroup(top)))
        .map(|track| &track.history);
    let growth = |from: Moment, to: Moment| {
        let history = history?;
        let (from, to) = (from.max(history.start()), to.min(history.end()));
        let elapsed = Some((to - from).as_secs_f64()).filter(|elapsed| *elapsed >= 1.0)?;
        let level = |time| history.level_before((history.end() - time).as_secs_f64());
        Some(((level(to)? - level(from)?) / elapsed) as i64)
    };
    // The first half of a short life is left out, or its start-up would pass for growth.
    let before = history.map_or(BASELINE_WINDOW, |history| BASELINE_WINDOW.min((mark.first - history.start()) / 2));
    Some(EarlierUpdate {
        span: mark.span,
        path: mark.path.clone(),
        volume: mark.volume.clone(),
        configmap: mark.configmap.clone(),
        updates: mark.count,
        seconds_before: seconds(at - mark.first),
        growth_before_bytes_per_second: growth(
            Moment(mark.first.0.saturating_sub(before.as_nanos() as u64)),
            mark.first,
        ),
        growth_after_bytes_per_second: growth(mark.first, at),
    })
}

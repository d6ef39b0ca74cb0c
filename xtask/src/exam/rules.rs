//! The common alert rules that the forecast is compared with.

use super::runner::Reading;

pub struct Rule {
    pub name: &'static str,
    /// Takes all readings up to the present, and the present one.
    pub fires: fn(&[Reading], &Reading) -> bool,
}

pub const USUAL: [Rule; 6] = [
    Rule { name: "always warn", fires: |_, _| true },
    Rule { name: "usage above 90%", fires: |_, now| now.usage > 0.9 * now.limit },
    Rule { name: "working set above 90%", fires: |_, now| now.working_set > 0.9 * now.limit },
    Rule { name: "working set above 80%", fires: |_, now| now.working_set > 0.8 * now.limit },
    Rule { name: "`predict_linear` of the working set, 60 s from 30 s", fires: predict_linear },
    Rule {
        name: "PSI some above 10, or full above 60",
        fires: |_, now| now.some_avg10 > 10.0 || now.full_avg10 > 60.0,
    },
];

/// The simplest rule that watches unreclaimable memory. It is a reference, and not in common use.
pub const FLOOR_TREND: Rule =
    Rule { name: "floor of unreclaimable memory, 15 s from 20 s", fires: floor_trend };

/// Returns the readings whose age in seconds is below `oldest` and at least `newest`.
fn between<'a>(past: &'a [Reading], now: &Reading, oldest: f64, newest: f64) -> &'a [Reading] {
    let index = |age: f64| past.partition_point(|reading| reading.time <= now.time - age);
    &past[index(oldest)..index(newest)]
}

/// Extrapolates the working set by least squares, as Prometheus does.
fn predict_linear(past: &[Reading], now: &Reading) -> bool {
    let recent = between(past, now, 30.0, 0.0);
    let mean =
        |of: &dyn Fn(&Reading) -> f64| recent.iter().map(of).sum::<f64>() / recent.len() as f64;
    let time = mean(&|reading| reading.time);
    let size = mean(&|reading| reading.working_set);
    let slope = mean(&|reading| (reading.time - time) * (reading.working_set - size))
        / mean(&|reading| (reading.time - time).powi(2));
    size + slope * (now.time + 60.0 - time) > now.limit
}

fn floor_trend(past: &[Reading], now: &Reading) -> bool {
    let sizes = |oldest, newest| {
        between(past, now, oldest, newest).iter().map(|reading| reading.unreclaimable)
    };
    let (Some(before), Some(after)) =
        (sizes(20.0, 15.0).reduce(f64::min), sizes(5.0, 0.0).reduce(f64::min))
    else {
        return false;
    };
    sizes(5.0, 0.0).fold(0.0, f64::max) + (after - before) > now.limit
}

//! The scenarios. Each has a real program, a memory limit, and a curve of its demand for memory.
//! A scenario does not say whether its program is killed: the kernel decides that.

use std::f64::consts::TAU;

use super::programs::Program::{
    self, Go, GoLimited, Jvm, JvmFixed, Lookups, Node, Python, Redis, Sort, Tar,
};

const HOUR: f64 = 3600.0;

/// The kinds of scenario that are also scored by themselves.
pub const LATER_KINDS: [&str; 6] = [
    "leak-doubling",
    "leak-with-pauses",
    "leak-past-gomemlimit",
    "garbage-up-to-gomemlimit",
    "jvm-that-touches-its-heap",
    "sawtooth-near-the-limit",
];

pub struct Scenario {
    pub name: &'static str,
    pub program: Program,
    pub limit_mib: u64,
    /// How long the program runs if nothing kills it, in seconds.
    pub life: f64,
    /// The seconds between two demands.
    pub step: f64,
    /// Maps the time, as a fraction of `period`, to the demand, as a fraction of the memory that is
    /// still free once the program has started.
    pub curve: Box<dyn Fn(f64) -> f64 + Send + Sync>,
    pub period: f64,
    /// The most that noise adds to a demand.
    pub noise: f64,
    pub twist: Twist,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Twist {
    None,
    /// Page cache keeps usage at the limit throughout.
    FullCache,
    /// The limit is a parent's, and a sibling holds a steady 40% of it.
    SharedLimit,
    /// The limit is multiplied by `factor` once the fraction `at` of the period has passed.
    Resize {
        at: f64,
        factor: f64,
    },
}

/// Returns the scenarios for one seed.
#[rustfmt::skip] // The table is easier to read with one scenario on each line.
pub fn all(seed: u64) -> Vec<Scenario> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut random = move |low: f64, high: f64| low + (high - low) * rng.f64();
    let mut all = Vec::new();

    // The arguments are the name, the program, the limit in MiB, the range of the period in
    // seconds, random variables for the curve as `[name = low..high]`, the curve, and any fields to
    // override.
    // The order of the random draws decides what a seed means, so do not change it.
    macro_rules! scenario {
        ($name:literal, $program:expr, $limit:expr, $period:expr, [$($var:ident = $range:expr),*] $curve:expr $(, $field:ident: $value:expr)*) => {{
            $(let $var = random($range.start, $range.end);)*
            let period = random($period.start, $period.end);
            let life = if $name.starts_with("leak") { 1.6 * period + 30.0 } else { period.max(70.0) };
            let limit_mib = (f64::from($limit) * random(0.85, 1.15)) as u64;
            let usual = Scenario { name: $name, program: $program, limit_mib, life, step: 0.25, curve: Box::new($curve), period, noise: random(0.0, 0.02), twist: Twist::None };
            all.push(Scenario { $($field: $value,)* ..usual });
        }};
    }
    let minutes = 60.0..120.0;
    let tooth = |turns: f64| turns.fract();

    scenario!("leak-python", Python, 96, minutes, [] |t| t);
    scenario!("leak-node", Node, 160, minutes, [] |t| t);
    scenario!("leak-go", Go, 128, 90.0..150.0, [] |t| t);
    scenario!("leak-jvm", Jvm { heap: 3.0 }, 168, minutes, [] |t| t);
    scenario!("leak-redis", Redis { cap: None }, 96, minutes, [] |t| t);
    scenario!("leak-sort", Sort { buffer: 8.0 }, 64, minutes, [] |t| t);
    scenario!("leak-tar-to-tmpfs", Tar { to_tmpfs: true }, 64, minutes, [] |t| t);
    scenario!("leak-noisy", Python, 128, minutes, [] |t| t, noise: random(0.06, 0.14));
    scenario!("leak-in-steps", Redis { cap: None }, 96, minutes, [n = 8.0..16.0] move |t: f64| (t * n).floor() / (n - 0.5));
    scenario!("leak-accelerating", Python, 96, minutes, [k = 2.0..4.0] move |t: f64| (k * (t - 1.0)).exp());
    scenario!("leak-slowing", Python, 96, minutes, [k = 0.5..0.8] move |t: f64| t.powf(k));
    scenario!("leak-after-a-quiet-start", Go, 96, 90.0..130.0, [base = 0.1..0.25] move |t: f64| base + (t - 0.35).max(0.0) * 1.2);
    scenario!("leak-under-a-sawtooth", Python, 128, 80.0..130.0, [n = 12.0..24.0, height = 0.1..0.25] move |t| t * 0.85 + height * tooth(t * n));
    scenario!("leak-under-page-cache", Python, 64, minutes, [] |t| t, twist: Twist::FullCache);
    scenario!("leak-beside-a-sibling", Python, 128, minutes, [] |t| t, twist: Twist::SharedLimit);
    scenario!("leak-fast", Python, 160, 16.0..30.0, [] |t| t);
    scenario!("leak-then-a-lower-limit", Redis { cap: None }, 192, minutes, [] |t| t / 2.0, twist: Twist::Resize { at: 0.6, factor: 0.5 });
    scenario!("leak-all-at-once", Python, 96, 30.0..50.0, [] |t| if t < 1.0 { 0.3 } else { 2.0 });

    scenario!("steady-and-nearly-full", Python, 96, minutes, [level = 0.86..0.93] move |_| level);
    scenario!("steady-go", Go, 96, minutes, [level = 0.25..0.33] move |_| level);
    scenario!("steady-node", Node, 128, minutes, [level = 0.3..0.45] move |t: f64| level * (t * 20.0).min(1.0));
    scenario!("steady-jvm", Jvm { heap: 0.6 }, 168, minutes, [level = 0.25..0.4] move |t: f64| level * (t * 5.0).min(1.0));
    scenario!("warm-up", Python, 128, minutes, [top = 0.82..0.93, k = 4.0..9.0] move |t: f64| top * (1.0 - (-k * t).exp()));
    scenario!("warm-up-s-shaped", Redis { cap: None }, 96, minutes, [top = 0.7..0.85] move |t: f64| top / (1.0 + (12.0 * (0.4 - t)).exp()));
    scenario!("cache-that-stops-early", Python, 96, minutes, [top = 0.55..0.72] move |t: f64| top * (t * 2.0).min(1.0));
    scenario!("cache-that-stops-late", Redis { cap: Some(random(0.7, 0.88)) }, 96, minutes, [] |t| t * 1.6);
    scenario!("sawtooth", Python, 96, minutes, [n = 14.0..24.0, top = 0.8..0.9] move |t| 0.45 + (top - 0.45) * tooth(t * n));
    scenario!("batches", Python, 128, minutes, [n = 3.0..5.0, top = 0.55..0.7] move |t| 0.1 + (top - 0.1) * tooth(t * n));
    scenario!("bursts", Python, 96, minutes, [n = 4.0..8.0, top = 0.8..0.92] move |t| if tooth(t * n) > 0.85 { top } else { 0.3 });
    scenario!("waves", Python, 96, minutes, [n = 1.5..3.0, top = 0.75..0.85] move |t: f64| top - 0.2 * (1.0 + (TAU * t * n).cos()));
    scenario!("drift-far-from-the-limit", Go, 192, minutes, [] |t| 0.1 + 0.1 * t);
    scenario!("growth-then-a-higher-limit", Python, 64, minutes, [] |t| t * 1.3, twist: Twist::Resize { at: 0.4, factor: 3.0 });
    scenario!("sort-that-spills", Sort { buffer: 0.6 }, 64, minutes, [] |t| t * 1.5);
    scenario!("tar-to-disk", Tar { to_tmpfs: false }, 48, minutes, [] |t| t * 2.5);
    scenario!("dentries", Lookups, 48, minutes, [] |t| t * 1.2);
    scenario!("steady-under-page-cache", Python, 64, minutes, [level = 0.5..0.8] move |_| level, twist: Twist::FullCache);

    scenario!("leak-doubling", Python, 160, 70.0..100.0, [n = 5.0..7.0] move |t: f64| (n * (t - 1.0)).exp2());
    scenario!("leak-with-pauses", Redis { cap: None }, 96, 80.0..130.0, [n = 4.0..8.0] move |t: f64| ((t * n).floor() + (tooth(t * n) / 0.6).min(1.0)) / n);
    scenario!("leak-past-gomemlimit", GoLimited { heap: 0.7, gogc: "100" }, 128, minutes, [] |t| t);
    scenario!("garbage-up-to-gomemlimit", GoLimited { heap: random(0.84, 0.92), gogc: "off" }, 96, minutes, [level = 0.1..0.25] move |_| level);
    scenario!("jvm-that-touches-its-heap", JvmFixed { heap: 0.72 }, 224, 150.0..190.0, [level = 0.02..0.05] move |_| level);
    scenario!("sawtooth-near-the-limit", Python, 128, minutes, [n = 6.0..12.0, top = 0.88..0.94] move |t| top - 0.15 + 0.15 * tooth(t * n));
    all
}

/// Returns scenarios that last hours or a day, for a guest that skips idle time.
pub fn long() -> Vec<Scenario> {
    let scenario = |name, period, life, noise, curve: fn(f64) -> f64| Scenario {
        name,
        program: Python,
        limit_mib: 96,
        life,
        step: 20.0,
        curve: Box::new(curve),
        period,
        noise,
        twist: Twist::None,
    };
    vec![
        scenario("leak-for-three-hours", 3.0 * HOUR, 4.0 * HOUR, 0.06, |t| t * 0.95),
        scenario("daily-cycle", 24.0 * HOUR, 24.0 * HOUR, 0.04, |t| 0.5 - 0.3 * (TAU * t).cos()),
    ]
}

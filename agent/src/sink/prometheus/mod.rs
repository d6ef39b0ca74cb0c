//! Encodes a [`Status`] as metrics, in the Prometheus or the OpenMetrics text format.
//!
//! No metric is stored between scrapes. Each scrape walks the table in [`catalog`], whose entries
//! say how to read their values from the status.

mod catalog;
mod lean;
mod text;

use model::{
    Bytes, Durations, Exemplar, Lags, Losses, MemorySnapshot, Names, PodSnapshot, SizeSnapshot,
    Status, Workload, WorkloadSnapshot,
};

use self::text::{Labels, Text};

const PREFIX: &str = "nodescope";
const BYTES_PER_WORKLOAD: usize = 8 << 10;
const OWNER_LABELS: [Label; 2] = ["owner_kind", "owner_name"];

/// Which series a scrape has.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum MetricSet {
    Full,
    Lean,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Prometheus,
    OpenMetrics,
}

impl Format {
    /// Chooses OpenMetrics if the `Accept` header ranks it at least as high as plain text.
    pub fn negotiate(accept: &str) -> Self {
        let open_metrics = quality(accept, "application/openmetrics-text");
        if open_metrics > 0.0 && open_metrics >= quality(accept, "text/plain") {
            Self::OpenMetrics
        } else {
            Self::Prometheus
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Prometheus => "text/plain; version=0.0.4; charset=utf-8",
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
        }
    }
}

/// The highest `q` value that an `Accept` header gives to `media_type`, or 0 if the header does not
/// name that type.
fn quality(accept: &str, media_type: &str) -> f32 {
    let mut highest = 0.0;
    for entry in accept.split(',') {
        let mut parts = entry.split(';').map(str::trim);
        if parts.next().is_some_and(|name| name.eq_ignore_ascii_case(media_type)) {
            let given = parts.find_map(|part| part.strip_prefix("q=")?.parse().ok());
            highest = f32::max(highest, given.unwrap_or(1.0));
        }
    }
    highest
}

pub fn encode(status: &Status, losses: &Losses, set: MetricSet, format: Format) -> String {
    let snapshot = &status.snapshot;
    let node = snapshot.node.as_deref().unwrap_or_default();
    let mut labels = Labels::default();
    let mut subject = |workload| Subject::new(workload, node, &mut labels);
    let pods: Vec<_> = snapshot.pods.iter().map(|pod| subject(&pod.workload)).collect();
    let sizes: Vec<_> = snapshot.sizes.iter().map(|size| subject(&size.workload)).collect();
    let workloads: Vec<_> = snapshot.workloads.iter().map(|one| subject(&one.workload)).collect();
    let mut rooms = vec![lean::MAX_SERIES; workloads.len()];
    let metrics = match set {
        MetricSet::Full => catalog::METRICS.iter().collect(),
        MetricSet::Lean => lean::metrics(),
    };

    let mut scrape = Scrape {
        text: Text::new(format, BYTES_PER_WORKLOAD * workloads.len()),
        series: Series::default(),
        labels,
    };
    for metric in metrics {
        scrape.text.begin(metric);
        match metric.source {
            Source::Agent(values) => {
                values(status, losses, &mut scrape.series);
                scrape.write(metric, &Subject::default());
            }
            Source::Pod(values) => {
                for (pod, subject) in snapshot.pods.iter().zip(&pods) {
                    values(pod, &mut scrape.series);
                    scrape.write(metric, subject);
                }
            }
            Source::Size(value) => {
                for (size, subject) in snapshot.sizes.iter().zip(&sizes) {
                    scrape.series.put(value(size));
                    scrape.write(metric, subject);
                }
            }
            Source::Workload(_) | Source::Memory(_) => {
                for (index, workload) in snapshot.workloads.iter().enumerate() {
                    metric.read(workload, &mut scrape.series);
                    if set == MetricSet::Lean {
                        lean::thin(metric, &mut scrape.series, &mut rooms[index]);
                    }
                    scrape.write(metric, &workloads[index]);
                }
            }
        }
    }
    scrape.text.finish()
}

type Label = &'static str;

/// One entry of the catalog.
struct Metric {
    /// The name without [`PREFIX`], and without the `_total` of a counter.
    name: &'static str,
    kind: Kind,
    /// The metric's own labels, which follow those that name the workload. There are at most two.
    labels: &'static [Label],
    /// Whether its series also name the workload's owner, so that an alert can group by that without a join.
    has_owner: bool,
    help: &'static str,
    source: Source,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Counter,
    Gauge,
    Histogram,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Counter => "counter",
            Self::Gauge => "gauge",
            Self::Histogram => "histogram",
        }
    }
}

/// The subjects that a metric has series for, and the function that reads one subject's values.
enum Source {
    /// The agent or the node as a whole.
    Agent(for<'a> fn(&'a Status, &Losses, &mut Series<'a>)),
    Pod(fn(&PodSnapshot, &mut Series)),
    /// Each container of each owner that has a size.
    Size(fn(&SizeSnapshot) -> Bytes),
    Workload(for<'a> fn(&'a WorkloadSnapshot, &mut Series<'a>)),
    /// Each workload that has a memory sample.
    Memory(fn(&MemorySnapshot, &mut Series)),
}

enum Value {
    Integer(u64),
    Float(f64),
    /// A histogram, and the factor by which to multiply its durations.
    Durations(Durations, u64),
}

/// Implements [`Reading`] for each type that a metric's value can have.
macro_rules! values {
    ($($from:ty => $make:expr,)*) => {$(
        impl Reading for $from {
            fn value(self) -> Option<Value> { Some($make(self)) }
        }
    )*};
}

values! {
    u64 => Value::Integer,
    f64 => Value::Float,
    bool => |flag| Value::Integer(u64::from(flag)),
    Bytes => |Bytes(count)| Value::Integer(count),
    Durations => |durations| Value::Durations(durations, 1),
    Lags => |lags: Lags| Value::Durations(lags.scaled, Lags::SCALE),
}

/// A value, or `None` for a series that is left out.
trait Reading {
    fn value(self) -> Option<Value>;
}

impl<T: Reading> Reading for Option<T> {
    fn value(self) -> Option<Value> {
        self?.value()
    }
}

/// One metric's values for one subject, each with the values of the metric's own labels.
#[derive(Default)]
struct Series<'a> {
    values: Vec<([&'a str; 2], Value)>,
    /// The traces that the buckets of a histogram lead to.
    exemplars: &'a [Exemplar],
}

impl<'a> Series<'a> {
    /// Adds the value of a metric that has no labels of its own.
    fn put(&mut self, value: impl Reading) {
        self.put_labelled(["", ""], value);
    }

    /// Adds the values of a metric that has one label of its own.
    fn put_each<'b: 'a, V: Reading>(&mut self, values: impl IntoIterator<Item = (&'b str, V)>) {
        for (label, value) in values {
            self.put_labelled([label, ""], value);
        }
    }

    fn put_labelled(&mut self, labels: [&'a str; 2], value: impl Reading) {
        if let Some(value) = value.value() {
            self.values.push((labels, value));
        }
    }
}

/// The labels that name what a series is about.
#[derive(Default)]
struct Subject {
    plain: Labels,
    with_owner: Labels,
}

impl Subject {
    /// The labels are put together in `scratch`, which saves growing two strings for each subject.
    fn new(workload: &Workload, node: &str, scratch: &mut Labels) -> Self {
        scratch.clear();
        for (label, value) in workload_labels(workload) {
            scratch.add(label, value);
        }
        let plain = scratch.clone();
        for (label, value) in OWNER_LABELS.into_iter().zip(owner(workload, node)) {
            scratch.add(label, value);
        }
        Self { plain, with_owner: scratch.clone() }
    }
}

/// The text so far, and the buffers that each subject uses in turn.
struct Scrape<'a> {
    text: Text,
    series: Series<'a>,
    labels: Labels,
}

impl Scrape<'_> {
    /// Writes the values in `series`, and leaves it empty for the next subject.
    fn write(&mut self, metric: &Metric, subject: &Subject) {
        let exemplars = std::mem::take(&mut self.series.exemplars);
        let of_subject = if metric.has_owner { &subject.with_owner } else { &subject.plain };
        for (label_values, value) in &self.series.values {
            if metric.labels.is_empty() {
                self.text.series(of_subject, value, exemplars);
                continue;
            }
            self.labels.reset_to(of_subject);
            for (label, value) in metric.labels.iter().zip(label_values) {
                self.labels.add(label, value);
            }
            self.text.series(&self.labels, value, exemplars);
        }
        self.series.values.clear();
    }
}

impl Metric {
    /// Adds one workload's values to `series`.
    fn read<'a>(&self, workload: &'a WorkloadSnapshot, series: &mut Series<'a>) {
        match (&self.source, &workload.memory) {
            (Source::Workload(values), _) => values(workload, series),
            (Source::Memory(values), Some(memory)) => values(memory, series),
            _ => {}
        }
    }
}

/// The labels that identify a workload: its Kubernetes names, or else its cgroup.
fn workload_labels(workload: &Workload) -> impl Iterator<Item = (&str, &str)> {
    let labels = match &workload.names {
        Some(Names { namespace, pod, container }) => [
            Some(("namespace", namespace)),
            if pod.is_empty() { None } else { Some(("pod", pod)) },
            container.as_ref().map(|name| ("container", name)),
        ],
        None => [Some(("cgroup", &workload.cgroup)), None, None],
    };
    labels.into_iter().flatten().map(|(label, value)| (label, value.as_str()))
}

/// A pod without a controller is its own owner, and a cgroup outside any pod belongs to its node.
fn owner<'a>(workload: &'a Workload, node: &'a str) -> [&'a str; 2] {
    match (&workload.owner, &workload.names) {
        (Some(owner), _) => [&owner.kind, &owner.name],
        (None, Some(names)) => ["Pod", &names.pod],
        (None, None) => ["Node", node],
    }
}

#[cfg(test)]
mod tests;

//! Encoding a status as metrics, in either text format.

mod catalog;
mod exemplars;

use std::{fmt, sync::Arc};

use model::{
    Bytes, Durations, Lags, Losses, MemorySnapshot, Names, PodSnapshot, Status, Workload,
    WorkloadSnapshot,
};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text, text},
    metrics::MetricType,
    registry::Registry,
};

const PREFIX: &str = "nodescope";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Prometheus,
    OpenMetrics,
}

impl Format {
    /// OpenMetrics when an `Accept` header likes it at least as much as plain text.
    pub fn negotiate(accept: &str) -> Self {
        let liking = |media: &str| {
            let ranges = accept.split(',').map(|range| range.split(';').map(str::trim));
            let offers = ranges.filter_map(|mut parts| {
                parts.next().filter(|name| name.eq_ignore_ascii_case(media)).map(|_| parts)
            });
            offers
                .map(|mut parts| {
                    parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0)
                })
                .fold(0.0, f32::max)
        };
        let open = liking("application/openmetrics-text");
        if open > 0.0 && open >= liking("text/plain") {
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

pub fn encode(status: Arc<Status>, losses: Arc<Losses>, format: Format) -> String {
    let mut registry = Registry::with_prefix(PREFIX);
    registry.register_collector(Box::new(Scrape { status: status.clone(), losses }));
    let mut body = String::new();
    // Writing to a string cannot fail.
    match format {
        Format::Prometheus => _ = prometheus_text::encode(&mut body, &registry),
        Format::OpenMetrics => {
            let _ = text::encode(&mut body, &registry);
            body = exemplars::attach(&body, &status.snapshot);
        }
    }
    body
}

type Label = &'static str;

struct Metric {
    /// Without the prefix, or a counter's `_total`.
    name: &'static str,
    kind: MetricType,
    /// Beyond those that name the workload.
    labels: &'static [Label],
    help: &'static str,
    source: Source,
}

/// What a metric has series for, and how to get them.
enum Source {
    Agent(for<'a> fn(&'a Status, &Losses, &mut Series<'a>)),
    Pod(fn(&PodSnapshot, &mut Series)),
    Workload(for<'a> fn(&'a WorkloadSnapshot, &mut Series<'a>)),
    Memory(fn(&MemorySnapshot, &mut Series)),
}

enum Value {
    Unknown,
    Whole(u64),
    Real(f64),
    /// With what to multiply them by.
    Durations(Durations, u64),
}

macro_rules! values {
    ($($from:ty => $make:expr,)*) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self { $make(value) }
        }
    )*};
}

values! {
    u64 => Value::Whole,
    f64 => Value::Real,
    bool => |flag| Value::Whole(u64::from(flag)),
    Bytes => |Bytes(count)| Value::Whole(count),
    Durations => |durations| Value::Durations(durations, 1),
    Lags => |lags: Lags| Value::Durations(lags.scaled, Lags::SCALE),
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Unknown, Into::into)
    }
}

/// One metric's values for one subject, each with the values of the metric's own labels.
#[derive(Default)]
struct Series<'a>(Vec<([&'a str; 2], Value)>);

impl<'a> Series<'a> {
    fn put(&mut self, value: impl Into<Value>) {
        self.put_labelled(["", ""], value);
    }

    fn put_each<'b: 'a, V: Into<Value>>(&mut self, values: impl IntoIterator<Item = (&'b str, V)>) {
        values.into_iter().for_each(|(label, value)| self.put_labelled([label, ""], value));
    }

    fn put_labelled(&mut self, labels: [&'a str; 2], value: impl Into<Value>) {
        self.0.push((labels, value.into()));
    }
}

#[derive(Debug)]
struct Scrape {
    status: Arc<Status>,
    losses: Arc<Losses>,
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut series = Series::default();
        for metric in catalog::METRICS {
            let mut encoder =
                encoder.encode_descriptor(metric.name, metric.help, None, metric.kind)?;
            let snapshot = &self.status.snapshot;
            match metric.source {
                Source::Agent(values) => {
                    values(&self.status, &self.losses, &mut series);
                    metric.encode(&mut encoder, None, &mut series)?;
                }
                Source::Pod(values) => {
                    for pod in &snapshot.pods {
                        values(pod, &mut series);
                        metric.encode(&mut encoder, Some(&pod.workload), &mut series)?;
                    }
                }
                Source::Workload(values) => {
                    for workload in &snapshot.workloads {
                        values(workload, &mut series);
                        metric.encode(&mut encoder, Some(&workload.workload), &mut series)?;
                    }
                }
                Source::Memory(values) => {
                    for workload in &snapshot.workloads {
                        if let Some(memory) = &workload.memory {
                            values(memory, &mut series);
                            metric.encode(&mut encoder, Some(&workload.workload), &mut series)?;
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

impl Metric {
    fn encode(
        &self,
        encoder: &mut MetricEncoder,
        workload: Option<&Workload>,
        series: &mut Series,
    ) -> fmt::Result {
        for (own, value) in series.0.drain(..) {
            let own = self.labels.iter().copied().zip(own);
            let labels: Vec<(&str, &str)> =
                workload.into_iter().flat_map(names).chain(own).collect();
            let mut encoder = encoder.encode_family(&labels)?;
            match (value, self.kind) {
                (Value::Unknown, _) => {}
                (Value::Whole(count), MetricType::Counter) => {
                    encoder.encode_counter::<NoLabelSet, _, u64>(&count, None)?
                }
                (Value::Real(count), MetricType::Counter) => {
                    encoder.encode_counter::<NoLabelSet, _, u64>(&count, None)?
                }
                (Value::Whole(level), _) => encoder.encode_gauge(&level)?,
                (Value::Real(level), _) => encoder.encode_gauge(&level)?,
                (Value::Durations(durations, scale), _) => {
                    let buckets: Vec<_> = durations.bounded(scale).collect();
                    encoder.encode_histogram::<NoLabelSet>(
                        durations.sum_ns as f64 * scale as f64 / 1e9,
                        durations.count(),
                        &buckets,
                        None,
                    )?;
                }
            }
        }
        Ok(())
    }
}

fn names(workload: &Workload) -> impl Iterator<Item = (&str, &str)> {
    let labels = match &workload.names {
        Some(Names { namespace, pod, container }) => [
            Some(("namespace", namespace)),
            Some(("pod", pod)),
            container.as_ref().map(|name| ("container", name)),
        ],
        None => [Some(("cgroup", &workload.cgroup)), None, None],
    };
    labels.into_iter().flatten().map(|(label, value)| (label, value.as_str()))
}

#[cfg(test)]
mod tests;

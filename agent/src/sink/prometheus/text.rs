//! Writes the Prometheus and OpenMetrics text formats.
//!
//! A workload's labels stand in some forty series, and here they are escaped only once. An encoder
//! that is not told so takes several times as long for a scrape.

use model::{Durations, Exemplar};

use super::{Format, Kind, Metric, PREFIX, Value};

/// Appends texts. Unlike `write!` and `extend`, this copies a literal without a call.
macro_rules! append {
    ($to:expr, $($text:expr),+) => {{ $($to.push_str($text);)+ }};
}

/// Labels as they stand between a series' braces.
#[derive(Clone, Default)]
pub struct Labels(String);

impl Labels {
    pub fn add(&mut self, name: &str, value: &str) {
        if !self.0.is_empty() {
            self.0.push(',');
        }
        if memchr::memchr3(b'\\', b'"', b'\n', value.as_bytes()).is_some() {
            let escaped = value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
            append!(self.0, name, "=\"", &escaped, "\"");
        } else {
            append!(self.0, name, "=\"", value, "\"");
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn reset_to(&mut self, other: &Self) {
        self.0.clone_from(&other.0);
    }
}

pub struct Text {
    body: String,
    format: Format,
    /// The name of the present metric, as its series have it.
    name: String,
    /// That name with the brace that follows it in most lines.
    opening: String,
    /// The start of each bucket's line, once the present metric has had a histogram.
    buckets: Vec<String>,
    /// The rest of the latest bucket's line.
    ending: String,
}

impl Text {
    /// Memory that is reserved but not written costs nothing, so `capacity` can be generous.
    pub fn new(format: Format, capacity: usize) -> Self {
        Self {
            body: String::with_capacity(capacity),
            format,
            name: String::new(),
            opening: String::new(),
            buckets: Vec::new(),
            ending: String::new(),
        }
    }

    pub fn begin(&mut self, metric: &Metric) {
        let family = format!("{PREFIX}_{}", metric.name);
        let suffix = if metric.kind == Kind::Counter { "_total" } else { "" };
        self.name = format!("{family}{suffix}");
        self.opening = format!("{}{{", self.name);
        self.buckets.clear();
        let family = if self.format == Format::OpenMetrics { &family } else { &self.name };
        append!(self.body, "# HELP ", family, " ", metric.help, "\n");
        append!(self.body, "# TYPE ", family, " ", metric.kind.name(), "\n");
    }

    pub fn series(&mut self, labels: &Labels, value: &Value, exemplars: &[Exemplar]) {
        match *value {
            Value::Integer(count) => self.line("", labels, itoa::Buffer::new().format(count)),
            Value::Float(level) => self.line("", labels, zmij::Buffer::new().format(level)),
            Value::Durations(durations, scale) => {
                self.histogram(labels, &durations, scale, exemplars);
            }
        }
    }

    pub fn finish(mut self) -> String {
        if self.format == Format::OpenMetrics {
            self.body.push_str("# EOF\n");
        }
        self.body
    }

    fn line(&mut self, suffix: &str, Labels(labels): &Labels, value: &str) {
        if labels.is_empty() {
            append!(self.body, &self.name, suffix, " ", value, "\n");
        } else if suffix.is_empty() {
            append!(self.body, &self.opening, labels, "} ", value, "\n");
        } else {
            append!(self.body, &self.name, suffix, "{", labels, "} ", value, "\n");
        }
    }

    fn histogram(
        &mut self,
        labels: &Labels,
        durations: &Durations,
        scale: u64,
        exemplars: &[Exemplar],
    ) {
        let (mut integer, mut float) = (itoa::Buffer::new(), zmij::Buffer::new());
        self.line("_sum", labels, float.format(durations.sum_ns as f64 * scale as f64 / 1e9));
        self.line("_count", labels, integer.format(durations.count()));

        if self.buckets.is_empty() {
            for (bound, _) in durations.bounded(scale) {
                let bound = if bound.is_finite() { float.format(bound) } else { "+Inf" };
                self.buckets.push(format!("{}_bucket{{le=\"{bound}\"", self.name));
            }
        }
        let comma = if labels.0.is_empty() { "" } else { "," };
        // Most buckets are empty, so their lines end like the one before.
        self.ending.clear();
        append!(self.ending, comma, &labels.0, "} 0");
        let count_start = self.ending.len() - 1;
        let mut so_far = 0_u64;
        for (bucket, (start, count)) in self.buckets.iter().zip(durations.buckets).enumerate() {
            if count > 0 {
                so_far = so_far.wrapping_add(count);
                self.ending.truncate(count_start);
                self.ending.push_str(integer.format(so_far));
            }
            append!(self.body, start, &self.ending);

            let is_in_bucket = |load: &&Exemplar| Durations::bucket_of(load.duration_ns) == bucket;
            if self.format == Format::OpenMetrics
                && let Some(load) = exemplars.iter().find(is_in_bucket)
            {
                let (trace, seconds) = (load.trace_id.to_string(), load.duration_ns as f64 / 1e9);
                append!(self.body, " # {trace_id=\"", &trace, "\"} ", float.format(seconds));
            }
            self.body.push('\n');
        }
    }
}

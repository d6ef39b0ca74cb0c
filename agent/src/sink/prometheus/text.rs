//! Writes the Prometheus and OpenMetrics text formats.
//!
//! A workload's labels stand in some forty series, and here they are escaped only once. An encoder
//! that is not told so takes several times as long for a scrape.

use model::{Durations, Exemplar};

use super::{Format, Kind, Metric, PREFIX, Value};

/// Labels as they stand between a series' braces.
#[derive(Default)]
pub struct Labels(String);

impl Labels {
    pub fn add(&mut self, name: &str, value: &str) {
        if !self.0.is_empty() {
            self.0.push(',');
        }
        self.0.extend([name, "=\""]);
        for character in value.chars() {
            match character {
                '\\' => self.0.push_str(r"\\"),
                '"' => self.0.push_str(r#"\""#),
                '\n' => self.0.push_str(r"\n"),
                other => self.0.push(other),
            }
        }
        self.0.push('"');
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
}

impl Text {
    pub fn new(format: Format) -> Self {
        Self { body: String::new(), format, name: String::new() }
    }

    pub fn begin(&mut self, metric: &Metric) {
        let family = format!("{PREFIX}_{}", metric.name);
        let suffix = if metric.kind == Kind::Counter { "_total" } else { "" };
        self.name = format!("{family}{suffix}");
        let family = if self.format == Format::OpenMetrics { &family } else { &self.name };
        self.body.extend(["# HELP ", family, " ", metric.help, "\n"]);
        self.body.extend(["# TYPE ", family, " ", metric.kind.name(), "\n"]);
    }

    pub fn series(&mut self, labels: &Labels, value: &Value, exemplars: &[Exemplar]) {
        match *value {
            Value::Unknown => {}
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
            self.body.extend([&self.name, suffix, " ", value, "\n"]);
        } else {
            self.body.extend([&self.name, suffix, "{", labels, "} ", value, "\n"]);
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

        let end_of_bound = if labels.0.is_empty() { "\"" } else { "\"," };
        let mut so_far = 0_u64;
        for (bucket, (bound, count)) in durations.bounded(scale).enumerate() {
            so_far = so_far.wrapping_add(count);
            let bound = if bound.is_finite() { float.format(bound) } else { "+Inf" };
            self.body.extend([&self.name, "_bucket{le=\"", bound, end_of_bound, &labels.0, "} "]);
            self.body.push_str(integer.format(so_far));

            let is_in_bucket = |load: &&Exemplar| Durations::bucket_of(load.duration_ns) == bucket;
            if self.format == Format::OpenMetrics
                && let Some(load) = exemplars.iter().find(is_in_bucket)
            {
                let (trace, seconds) = (load.trace_id.to_string(), load.duration_ns as f64 / 1e9);
                self.body.extend([" # {trace_id=\"", &trace, "\"} ", float.format(seconds)]);
            }
            self.body.push('\n');
        }
    }
}

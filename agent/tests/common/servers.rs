//! Real servers, on the loopback of a guest or of a network namespace.

use std::process::Stdio;

use super::*;

pub struct Jaeger {
    _process: Running,
}

impl Jaeger {
    pub const GRPC: &str = "http://127.0.0.1:4317";
    pub const HTTP: &str = "http://127.0.0.1:4318";

    pub fn start() -> Self {
        let process = Running::start(
            Command::new(program("JAEGER"))
                .env("COLLECTOR_OTLP_ENABLED", "true")
                .stderr(Stdio::null()),
        );
        wait_for("Jaeger", || {
            get_json("http://127.0.0.1:16686/api/services").zip(get(Self::HTTP, "*/*"))
        });
        Self { _process: process }
    }

    /// The spans of a service's first trace with this operation, once `count` have arrived.
    pub fn spans(&self, service: &str, operation: &str, count: usize) -> Vec<Value> {
        spans_at(
            &format!("http://127.0.0.1:16686/api/traces?service={service}&operation={operation}"),
            count,
        )
    }

    pub fn trace(&self, id: &Value, count: usize) -> Vec<Value> {
        spans_at(&format!("http://127.0.0.1:16686/api/traces/{}", id.as_str().unwrap()), count)
    }
}

/// A whole trace, once it is complete. Each span gets its `service`, and
/// its resource's tags among its own.
pub fn trace_with(id: &Value, is_complete: impl Fn(&[Value]) -> bool) -> Vec<Value> {
    wait_for("a trace", || {
        let trace = get_json(&format!(
            "http://127.0.0.1:16686/api/traces/{}",
            id.as_str().unwrap()
        ))?["data"][0]
            .take();
        let mut spans = trace["spans"].as_array()?.clone();
        for span in &mut spans {
            let process = &trace["processes"][span["processID"].as_str()?];
            span["service"] = process["serviceName"].clone();
            span["tags"].as_array_mut()?.extend(process["tags"].as_array()?.iter().cloned());
        }
        is_complete(&spans).then_some(spans)
    })
}

pub fn all_named<'a>(spans: &'a [Value], name: &str) -> impl Iterator<Item = &'a Value> {
    spans.iter().filter(move |span| span["operationName"] == name)
}

fn spans_at(url: &str, count: usize) -> Vec<Value> {
    wait_for(url, || {
        get_json(url)?["data"][0]["spans"].as_array().filter(|spans| spans.len() >= count).cloned()
    })
}

pub fn tag(span: &Value, key: &str) -> Value {
    span["tags"]
        .as_array()
        .unwrap()
        .iter()
        .find(|tag| tag["key"] == key)
        .map_or(Value::Null, |tag| tag["value"].clone())
}

pub struct Prometheus {
    _process: Running,
}

impl Prometheus {
    /// `rules` are files of alerts.
    pub fn scraping(address: &str, rules: &[&str]) -> Self {
        let config = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": rules,
            "scrape_configs": [{"job_name": "nodescope", "static_configs": [{"targets": [address]}]}],
        });
        let directory = directory(&[("prometheus.yml", &config.to_string())]);
        let flags = "--config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address=127.0.0.1:9090 --enable-feature=exemplar-storage";
        let mut command = Command::new(program("PROMETHEUS"));
        Self {
            _process: Running::start(
                command.args(flags.split(' ')).current_dir(directory).stderr(Stdio::null()),
            ),
        }
    }

    /// The data of an API call, such as `query`.
    pub fn ask(&self, call: &str, query: &str) -> Option<Value> {
        let join = if call.contains('?') { '&' } else { '?' };
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        Some(
            get_json(&format!("http://127.0.0.1:9090/api/v1/{call}{join}query={escaped}"))?["data"]
                .take(),
        )
    }

    pub fn wait_for_value(&self, query: &str) -> f64 {
        wait_for(query, || {
            self.ask("query", query)?["result"][0]["value"][1].as_str()?.parse().ok()
        })
    }
}

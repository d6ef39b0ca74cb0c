//! Builds the attributes of a span or a resource.

use model::Bytes;
use opentelemetry::{Array, Key, KeyValue, StringValue, Value};

/// A list of attributes. Its methods skip a value that is `None`, a flag that is not set, and an
/// empty list.
#[derive(Clone, Default)]
pub struct Attributes(pub Vec<KeyValue>);

impl Attributes {
    pub fn put(&mut self, key: impl Into<Key>, value: Option<impl Into<Value>>) -> &mut Self {
        if let Some(value) = value {
            self.0.push(KeyValue::new(key, value));
        }
        self
    }

    pub fn text(&mut self, key: &'static str, text: Option<impl AsRef<str>>) -> &mut Self {
        self.put(key, text.map(|text| text.as_ref().to_owned()))
    }

    /// Skips a number that is too large for OTLP, whose integers are signed.
    pub fn number(&mut self, key: impl Into<Key>, number: Option<u64>) -> &mut Self {
        self.put(key, number.and_then(|number| i64::try_from(number).ok()))
    }

    pub fn bytes(&mut self, key: impl Into<Key>, bytes: Option<Bytes>) -> &mut Self {
        self.number(key, bytes.map(|bytes| bytes.0))
    }

    /// Adds both names of a process. `executable` is `None` if it is unknown or the same as `comm`.
    pub fn process_names(&mut self, comm: &str, executable: Option<&str>) -> &mut Self {
        self.text("process.executable.name", Some(executable.unwrap_or(comm)))
            .text("process.title", Some(comm))
    }

    pub fn flag(&mut self, key: &'static str, is_set: bool) -> &mut Self {
        if is_set {
            self.0.push(KeyValue::new(key, true));
        }
        self
    }

    pub fn list(&mut self, key: &'static str, items: impl Iterator<Item = String>) -> &mut Self {
        let items: Vec<_> = items.map(StringValue::from).collect();
        if !items.is_empty() {
            self.0.push(KeyValue::new(key, Value::Array(Array::String(items))));
        }
        self
    }
}

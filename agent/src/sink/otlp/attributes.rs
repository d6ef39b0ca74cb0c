//! The attributes of a span or a resource.

use model::Bytes;
use opentelemetry::{Array, Key, KeyValue, StringValue, Value};

/// Leaves out whatever is unknown, false or empty.
#[derive(Clone, Default)]
pub struct Attributes(pub Vec<KeyValue>);

impl Attributes {
    pub fn put(&mut self, key: impl Into<Key>, value: Option<impl Into<Value>>) -> &mut Self {
        self.0.extend(value.map(|value| KeyValue::new(key, value)));
        self
    }

    pub fn text(&mut self, key: &'static str, text: Option<impl AsRef<str>>) -> &mut Self {
        self.put(key, text.map(|text| text.as_ref().to_owned()))
    }

    pub fn number(&mut self, key: impl Into<Key>, number: Option<u64>) -> &mut Self {
        self.put(key, number.and_then(|number| i64::try_from(number).ok()))
    }

    pub fn bytes(&mut self, key: impl Into<Key>, bytes: Option<Bytes>) -> &mut Self {
        self.number(key, bytes.map(|bytes| bytes.0))
    }

    /// `executable` is given only where it differs from `comm`.
    pub fn process_names(&mut self, comm: &str, executable: Option<&str>) -> &mut Self {
        self.text("process.executable.name", executable.or(Some(comm)))
            .text("process.title", Some(comm))
    }

    pub fn flag(&mut self, key: &'static str, is_set: bool) -> &mut Self {
        self.put(key, is_set.then_some(true))
    }

    pub fn list(&mut self, key: &'static str, items: impl Iterator<Item = String>) -> &mut Self {
        let items: Vec<_> = items.map(StringValue::from).collect();
        self.put(key, (!items.is_empty()).then_some(Value::Array(Array::String(items))))
    }
}

//! Parses a file of `key value` lines, such as `memory.stat`.

use model::Bytes;

pub struct Keyed<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Keyed<'a> {
    pub fn new(text: &'a str) -> Self {
        // This runs for every sample, and `lines` with `split_once` takes four times as long.
        let mut pairs = Vec::with_capacity(80);
        let mut start = 0;
        let mut key = None;
        for end in memchr::memchr2_iter(b' ', b'\n', text.as_bytes()).chain([text.len()]) {
            let word = &text[start..end];
            start = end + 1;
            if text.as_bytes().get(end) == Some(&b' ') {
                key = Some(word);
            } else if let Some(key) = key.take() {
                pairs.push((key, word));
            }
        }
        Self(pairs)
    }

    pub fn get(&self, key: &str) -> Option<u64> {
        let (_, value) = self.0.iter().find(|(name, _)| *name == key)?;
        value.parse().ok()
    }

    pub fn bytes(&self, key: &str) -> Option<Bytes> {
        self.get(key).map(Bytes)
    }

    /// Returns zero if the key is missing.
    pub fn size(&self, key: &str) -> Bytes {
        self.bytes(key).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_gives_back_what_was_written(
            pairs in prop::collection::btree_map("[a-z_]{1,12}", any::<u64>(), 0..90),
            end in "\n?",
        ) {
            let lines: Vec<_> = pairs.iter().map(|(key, count)| format!("{key} {count}")).collect();
            let text = lines.join("\n") + &end;
            let keyed = Keyed::new(&text);
            prop_assert!(pairs.iter().all(|(key, count)| keyed.get(key) == Some(*count)));
        }
    }
}

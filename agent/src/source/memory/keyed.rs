//! Parses a file of `key value` lines, such as `memory.stat`.

use model::Bytes;

/// The file's lines.
pub struct Keyed<'a>(Vec<&'a [u8]>);

impl<'a> Keyed<'a> {
    pub fn new(text: &'a str) -> Self {
        // This runs for every sample, and `lines` with `split_once` takes several times as long.
        let text = text.as_bytes();
        let mut lines = Vec::with_capacity(80);
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', text) {
            lines.push(&text[start..end]);
            start = end + 1;
        }
        lines.push(&text[start..]);
        Self(lines)
    }

    pub fn get(&self, key: &str) -> Option<u64> {
        let has_key =
            |line: &&&[u8]| line.get(key.len()) == Some(&b' ') && line.starts_with(key.as_bytes());
        str::from_utf8(&self.0.iter().find(has_key)?[key.len() + 1..]).ok()?.parse().ok()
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

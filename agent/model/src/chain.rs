//! The hash chain that makes the journal a record. `docs/reference/compatibility.md` explains it.
//!
//! A record is an event's JSON with three more fields at its end: its number, the hash of the
//! previous record, and its own hash. That hash covers the line up to the field that holds it.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The file that holds the newest record's [`Link`].
pub const HEAD_FILE: &str = "journal.head";
/// The file that lists the records which the agent has deleted, as [`Numbers`].
pub const DELETED_FILE: &str = "journal.deleted";

const HASH_FIELD: &str = r#","hash":""#;

/// A record's number and hash. The default is what comes before the first record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub record: u64,
    pub hash: String,
}

/// The fields of the chain in one line of the journal.
#[derive(Debug, Deserialize)]
pub struct Record {
    pub record: u64,
    pub previous: String,
    pub hash: String,
}

impl Link {
    /// Turns an event's JSON into the next record, and becomes that record's link.
    pub fn append(&mut self, event: &str) -> String {
        let fields = event.strip_suffix('}').unwrap_or(event);
        self.record += 1;
        let hashed = format!(r#"{fields},"record":{},"previous":"{}""#, self.record, self.hash);
        self.hash = hash(&hashed);
        format!(r#"{hashed}{HASH_FIELD}{}"}}"#, self.hash)
    }
}

impl Record {
    /// Returns `None` for a line that is damaged, or that an earlier release has written.
    pub fn in_line(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok()
    }

    /// Whether `line`, which this record was read from, still has the content that was hashed.
    pub fn is_intact(&self, line: &[u8]) -> bool {
        let ending = format!(r#"{HASH_FIELD}{}"}}"#, self.hash);
        let hashed = line.trim_ascii_end().strip_suffix(ending.as_bytes());
        hashed.is_some_and(|hashed| hash(hashed) == self.hash)
    }

    pub fn link(self) -> Link {
        Link { record: self.record, hash: self.hash }
    }
}

fn hash(text: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(text))
}

/// Writes `NUMBER:HASH`, which is the form of an anchor.
impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.record, self.hash)
    }
}

impl FromStr for Link {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a record's number, a colon and 64 hexadecimal digits";
        let (record, hash) = text.trim().split_once(':').ok_or(EXPECTED)?;
        let hash = hex::decode(hash).ok().filter(|hash| hash.len() == 32).ok_or(EXPECTED)?;
        Ok(Self { record: record.parse().map_err(|_| EXPECTED)?, hash: hex::encode(hash) })
    }
}

/// A set of record numbers, as sorted ranges that do not touch. Each is its first and last number.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Numbers(Vec<(u64, u64)>);

impl Numbers {
    pub fn add(&mut self, numbers: impl IntoIterator<Item = u64>) {
        let mut ranges = std::mem::take(&mut self.0);
        ranges.extend(numbers.into_iter().map(|number| (number, number)));
        ranges.sort_unstable();
        for (first, last) in ranges {
            match self.0.last_mut() {
                Some((_, end)) if first <= end.saturating_add(1) => *end = last.max(*end),
                _ => self.0.push((first, last)),
            }
        }
    }

    pub fn last(&self) -> Option<u64> {
        self.0.last().map(|(_, last)| *last)
    }

    /// Returns the parts of `wanted` that are not in the set.
    pub fn lacks(&self, wanted: RangeInclusive<u64>) -> Vec<RangeInclusive<u64>> {
        let (mut next, end) = wanted.into_inner();
        let start = self.0.partition_point(|(_, last)| *last < next);
        let mut lacking = Vec::new();
        for (first, last) in self.0[start..].iter().take_while(|(first, _)| *first <= end) {
            if next < *first {
                lacking.push(next..=first - 1);
            }
            next = last.saturating_add(1);
        }
        if next <= end {
            lacking.push(next..=end);
        }
        lacking
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn numbers_behave_like_a_set(
            batches in prop::collection::vec(prop::collection::vec(0..40u64, 0..12), 0..4),
            first in 0..40u64,
            last in 0..40u64,
        ) {
            let mut numbers = Numbers::default();
            for batch in &batches {
                numbers.add(batch.iter().copied());
            }
            let set: BTreeSet<_> = batches.into_iter().flatten().collect();
            let lacking: Vec<_> = numbers.lacks(first..=last).into_iter().flatten().collect();
            let expected: Vec<_> = (first..=last).filter(|number| !set.contains(number)).collect();
            prop_assert_eq!(lacking, expected);
        }
    }
}

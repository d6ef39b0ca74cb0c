//! Checks the journal's hash chain.

use std::{collections::BTreeSet, fmt, ops::RangeInclusive, path::Path};

use anyhow::Result;
use model::{
    chain::{DELETED_FILE, HEAD_FILE, Link, Numbers, Record},
    format::Format,
};

use crate::journal::{Journal, read_companion};

/// One fault is enough to distrust a journal, so a long list would help nobody.
const MAX_FAULTS: usize = 100;

#[derive(Debug, Default)]
pub struct Verification {
    pub records: u64,
    /// The lines in files with no chain, which a release without one has written.
    pub unchained: u64,
    /// The records that the agent has deleted, for their age or to stay within its size.
    pub deleted: u64,
    pub head: Link,
    pub faults: Vec<Fault>,
}

#[derive(Debug, PartialEq)]
pub enum Fault {
    Changed(u64),
    /// The record is intact, but the one before it is not the one that it followed.
    NotLinked(u64),
    Removed(RangeInclusive<u64>),
    OutOfOrder {
        record: u64,
        after: u64,
    },
    /// A line that is not a record, in a file of records.
    Foreign {
        file_number: u64,
    },
    NotTheAnchor(u64),
    AnchorGone(u64),
}

#[derive(Default)]
struct Checker {
    found: Verification,
    /// The numbers that lie between two records, or before the first one.
    gaps: Vec<RangeInclusive<u64>>,
    late: BTreeSet<u64>,
    /// The numbers of the files that have records, and of those that have other lines.
    chained_files: BTreeSet<u64>,
    other_files: BTreeSet<u64>,
}

/// `anchors` are links that were kept outside the node.
pub fn verify(directory: &Path, anchors: &[Link]) -> Result<Verification> {
    // The agent writes the head after its record, and lists a record before it deletes it. Reading
    // the head first and the list last is therefore safe while the agent runs.
    let head: Link = read_companion(&directory.join(HEAD_FILE), &Format::JOURNAL_HEAD)?;
    let mut unseen_anchors = anchors.to_vec();
    let mut checker = Checker::default();
    Journal::new(directory).read_lines(|file_number, line| {
        let Some(record) = Record::in_line(line) else {
            checker.found.unchained += 1;
            checker.other_files.insert(file_number);
            return Ok(());
        };
        checker.chained_files.insert(file_number);
        for anchor in unseen_anchors.extract_if(.., |anchor| anchor.record == record.record) {
            if anchor.hash != record.hash {
                checker.fault(Fault::NotTheAnchor(anchor.record));
            }
        }
        if head.record == record.record && head.hash != record.hash {
            checker.fault(Fault::Changed(record.record));
        }
        checker.check(record, line);
        Ok(())
    })?;
    let deleted = read_companion(&directory.join(DELETED_FILE), &Format::JOURNAL_DELETED)?;

    checker.gaps.push(checker.found.head.record.saturating_add(1)..=head.record);
    checker.check_gaps(deleted);
    for file_number in &checker.chained_files & &checker.other_files {
        checker.fault(Fault::Foreign { file_number });
    }
    for anchor in unseen_anchors {
        checker.fault(Fault::AnchorGone(anchor.record));
    }
    Ok(checker.found)
}

impl Checker {
    fn check(&mut self, record: Record, line: &[u8]) {
        self.found.records += 1;
        let last = self.found.head.record;
        let is_intact = record.is_intact(line);
        if !is_intact {
            self.fault(Fault::Changed(record.record));
        }
        if record.record <= last {
            self.fault(Fault::OutOfOrder { record: record.record, after: last });
            self.late.insert(record.record);
            return;
        }
        if record.record > last + 1 {
            self.gaps.push(last + 1..=record.record - 1);
        } else if is_intact && record.previous != self.found.head.hash {
            self.fault(Fault::NotLinked(record.record));
        }
        self.found.head = record.link();
    }

    fn check_gaps(&mut self, mut accounted_for: Numbers) {
        accounted_for.add(std::mem::take(&mut self.late));
        for gap in std::mem::take(&mut self.gaps) {
            if gap.is_empty() {
                continue;
            }
            self.found.deleted += gap.end() - gap.start() + 1;
            for removed in accounted_for.lacks(gap) {
                self.found.deleted -= removed.end() - removed.start() + 1;
                self.fault(Fault::Removed(removed));
            }
        }
    }

    fn fault(&mut self, fault: Fault) {
        let faults = &mut self.found.faults;
        if faults.len() < MAX_FAULTS && !faults.contains(&fault) {
            faults.push(fault);
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Changed(record) => write!(f, "record {record} was changed"),
            Self::NotLinked(record) => write!(
                f,
                "record {record} does not follow from the record before it: one of them was replaced"
            ),
            Self::Removed(records) if records.start() == records.end() => {
                write!(f, "record {} was removed", records.start())
            }
            Self::Removed(records) => {
                write!(f, "records {} to {} were removed", records.start(), records.end())
            }
            Self::OutOfOrder { record, after } => {
                write!(f, "record {record} is out of order: it comes after record {after}")
            }
            Self::Foreign { file_number } => write!(
                f,
                "{} has a line that is damaged, or was inserted",
                model::format::journal_file_name(*file_number)
            ),
            Self::NotTheAnchor(record) => {
                write!(f, "record {record} differs from the anchor: the journal was rewritten")
            }
            Self::AnchorGone(record) => {
                write!(f, "the anchor cannot be checked, because record {record} is not there")
            }
        }
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.faults.is_empty() {
            return self.faults.iter().try_for_each(|fault| writeln!(f, "{fault}"));
        }
        match self.records {
            0 => writeln!(f, "The journal has no chained records.")?,
            count => writeln!(f, "{count} records are intact. The head is {}", self.head)?,
        }
        if self.deleted > 0 {
            writeln!(
                f,
                "The agent has deleted {} others, for their age or for room.",
                self.deleted
            )?;
        }
        if self.unchained > 0 {
            writeln!(
                f,
                "{} records from a release with no chain cannot be checked.",
                self.unchained
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use model::format::journal_file_name;

    use super::*;

    /// Returns five records that follow `link`.
    fn records(link: &mut Link, text: &str) -> Vec<String> {
        (0..5).map(|_| link.append(&format!(r#"{{"type":"{text}"}}"#))).collect()
    }

    fn faults(lines: &[String], head: &Link, anchors: &[Link]) -> Vec<Fault> {
        let directory = tempfile::tempdir().unwrap();
        let write =
            |name: &str, text: String| fs::write(directory.path().join(name), text).unwrap();
        write(&journal_file_name(1), "{\"type\":\"old\"}\n".into());
        write(
            &journal_file_name(2),
            format!("{}\n{}\n", Format::JOURNAL.header(), lines.join("\n")),
        );
        write(
            HEAD_FILE,
            format!("{}\n{}\n", Format::JOURNAL_HEAD.header(), serde_json::json!(head)),
        );
        verify(directory.path(), anchors).unwrap().faults
    }

    #[test]
    fn each_record_that_is_changed_removed_or_moved_is_named() {
        let mut head = Link::default();
        let good = records(&mut head, "kill");
        assert_eq!(faults(&good, &head, &[head.clone()]), []);
        for (index, number) in (0..5).zip(1..) {
            let mut lines = good.clone();
            lines[index] = lines[index].replace("kill", "calm");
            assert_eq!(faults(&lines, &head, &[]), [Fault::Changed(number)]);

            lines.remove(index);
            assert_eq!(faults(&lines, &head, &[]), [Fault::Removed(number..=number)]);
        }

        let mut lines = good.clone();
        lines.swap(1, 2);
        assert_eq!(faults(&lines, &head, &[]), [Fault::OutOfOrder { record: 2, after: 3 }]);
        lines = good;
        lines.insert(2, r#"{"type":"kill"}"#.into());
        assert_eq!(faults(&lines, &head, &[]), [Fault::Foreign { file_number: 2 }]);
    }

    #[test]
    fn a_record_with_a_new_hash_breaks_the_chain_and_a_new_chain_misses_the_anchor() {
        let (mut head, mut forged_head) = (Link::default(), Link::default());
        let mut lines = records(&mut head, "kill");
        let forged = records(&mut forged_head, "calm");
        lines[0].clone_from(&forged[0]);
        assert_eq!(faults(&lines, &head, &[]), [Fault::NotLinked(2)]);
        assert_eq!(faults(&forged, &forged_head, &[head]), [Fault::NotTheAnchor(5)]);
    }

    #[test]
    fn an_editors_line_ends_and_blank_lines_change_nothing() {
        let mut head = Link::default();
        let lines: Vec<_> =
            records(&mut head, "kill").into_iter().map(|line| line + "\r\n").collect();
        assert_eq!(faults(&lines, &head, &[]), []);

        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join(journal_file_name(1)), lines.concat().trim_end()).unwrap();
        assert_eq!(verify(directory.path(), &[]).unwrap().head, head);
    }
}

//! The stored formats. Each is JSON lines under a header that gives its version.
//!
//! Every version that was ever released must stay readable: `tests/formats` holds a sample of each.

use serde::Deserialize;

/// Far more than any event needs.
pub const MAX_JOURNAL_LINE: u64 = 1 << 20;

pub struct Format {
    name: &'static str,
    /// The version that is written.
    pub version: u32,
}

impl Format {
    pub const RECORDING: Self = Self { name: "nodescope-recording", version: 1 };
    pub const JOURNAL: Self = Self { name: "nodescope-journal", version: 1 };

    pub fn header(&self) -> String {
        format!(r#"{{"format":"{}","version":{}}}"#, self.name, self.version)
    }

    /// The version that `line` declares, if it is this format's header.
    pub fn version_in(&self, line: &[u8]) -> Option<u32> {
        #[derive(Deserialize)]
        struct Header {
            format: String,
            version: u32,
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        let header: Header = serde_json::from_slice(line).ok()?;
        (header.format == self.name).then_some(header.version)
    }
}

/// The journal is a series of files, numbered in the order in which they were begun.
pub fn journal_file_name(number: u64) -> String {
    format!("journal-{number:08}.jsonl")
}

pub fn journal_file_number(name: &std::ffi::OsStr) -> Option<u64> {
    name.to_str()?.strip_prefix("journal-")?.strip_suffix(".jsonl")?.parse().ok()
}

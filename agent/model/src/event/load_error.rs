//! Why a config load failed.

use std::fmt;

use serde::{Deserialize, Serialize};

/// In JSON and in spans, an error is its name in snake case, such as `not_found`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LoadError {
    NotFound,
    PermissionDenied,
    Interrupted,
    IoError,
    OutOfMemory,
    IsADirectory,
    TooManyOpenFiles,
    ReadOnly,
    NameTooLong,
    SymlinkLoop,
    StaleHandle,
    /// A read from a remote store, such as etcd, failed.
    RemoteFailed,
    /// The file was read, and the program's parser refused it.
    ParseFailed,
    /// `errno_N` for an error number with no name here, or a name from a newer release.
    #[serde(untagged)]
    Other(String),
}

impl LoadError {
    /// The numbers are Linux's, whichever system this code runs on.
    pub fn from_errno(errno: u32) -> Self {
        match errno {
            2 | 20 => Self::NotFound,
            1 | 13 => Self::PermissionDenied,
            // 512 is ERESTARTSYS, which a probe sees before the kernel turns it into EINTR.
            4 | 512 => Self::Interrupted,
            5 => Self::IoError,
            12 => Self::OutOfMemory,
            21 => Self::IsADirectory,
            23 | 24 => Self::TooManyOpenFiles,
            30 => Self::ReadOnly,
            36 => Self::NameTooLong,
            40 => Self::SymlinkLoop,
            116 => Self::StaleHandle,
            121 => Self::RemoteFailed,
            _ => Self::Other(format!("errno_{errno}")),
        }
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A formatter is a serializer for plain names, so each name is spelled in one place.
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_error_has_the_same_name_in_text_and_in_json() {
        for (error, name) in [
            (LoadError::from_errno(2), "not_found"),
            (LoadError::from_errno(5), "io_error"),
            (LoadError::from_errno(21), "is_a_directory"),
            (LoadError::from_errno(24), "too_many_open_files"),
            (LoadError::from_errno(75), "errno_75"),
            (LoadError::ParseFailed, "parse_failed"),
            (LoadError::Other("from_the_future".into()), "from_the_future"),
        ] {
            assert_eq!(error.to_string(), name);
            assert_eq!(json!(error), name);
            assert_eq!(serde_json::from_value::<LoadError>(json!(name)).unwrap(), error);
        }
    }
}

//! What the chart of a death, a warning or a stall shows.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::is_default;
use crate::Bytes;

/// Each reading is an array that begins with its seconds before the event. The oldest comes first.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timeline {
    /// The level under the limit. A death has these as its `history` instead.
    #[serde(skip_serializing_if = "is_default")]
    pub levels: Vec<(f64, Bytes)>,
    /// What the level was made of, in the order of [`Cause::ALL`](super::Cause::ALL) and then all the rest.
    #[serde(skip_serializing_if = "is_default")]
    pub kinds: Vec<(f64, [Bytes; 5])>,
    /// What the collections of the event's runtime left.
    #[serde(skip_serializing_if = "is_default")]
    pub live_heap: Vec<(f64, Bytes)>,
    /// The container's memory request.
    pub request_bytes: Option<Bytes>,
}

//! What kubelet and the API server say about this node's pods.

pub mod edits;
mod logs;
mod objects;
pub mod pods;
#[cfg(test)]
mod tests;

pub use self::logs::{LogFolders, NamesJob};

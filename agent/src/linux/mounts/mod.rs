//! Reads mount tables, and gives access to a file without keeping its mount busy.

mod node;
#[allow(unsafe_code)]
mod private;
mod table;

pub use self::{
    node::NodeMounts,
    private::private_mount,
    table::{Mount, Table, device},
};

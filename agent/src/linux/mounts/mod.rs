//! Mounts: which there are, and reaching a file without keeping one busy.

mod node;
#[allow(unsafe_code)]
mod private;
mod table;

pub use self::{
    node::NodeMounts,
    private::private_mount,
    table::{Mount, Table, device},
};

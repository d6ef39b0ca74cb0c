//! Configuration: what was loaded, and how that went.

mod load;

pub use load::loaded;

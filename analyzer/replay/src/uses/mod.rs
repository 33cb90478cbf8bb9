//! Which bytes unfinished work uses, and which later uses nothing orders after it.

mod host_uses;
mod latest;
mod ranges;
mod shape;
mod unfinished_allocations;

pub use host_uses::*;
pub use latest::*;
pub(crate) use ranges::*;
pub use shape::*;
pub(crate) use unfinished_allocations::*;

/// A copy or memset of more bytes is taken for data, and not for a flag.
pub(crate) const LARGEST_FLAG: u64 = 16;

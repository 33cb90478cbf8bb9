//! How much memory is live and in use, who holds it, and for how long. It knows sizes, and no blocks.

mod additions;
mod highs;
mod holders;
mod in_use;
mod kind;
mod ledger;
mod lifetimes;

pub(crate) use additions::*;
pub use holders::*;
pub use in_use::*;
pub use kind::*;
pub use ledger::*;
pub use lifetimes::*;

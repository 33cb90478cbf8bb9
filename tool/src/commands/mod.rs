//! One file a subcommand.

pub mod analyze;
pub mod dump;
pub mod explain;

//! One file a subcommand.

pub mod dump;

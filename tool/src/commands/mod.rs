//! One file a subcommand.

pub mod analyze;
pub mod check;
pub mod completions;
pub mod demo;
pub mod diff;
pub mod doctor;
pub mod dump;
pub mod explain;
pub mod export;
pub mod man;
pub mod pack;
pub mod paths;
pub mod record;
pub mod report;
#[cfg_attr(not(feature = "tables"), path = "without_tables.rs")]
pub mod stats;

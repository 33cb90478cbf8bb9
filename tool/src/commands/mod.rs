//! One file a subcommand.

pub mod analyze;
pub mod check;
pub mod demo;
pub mod diff;
pub mod doctor;
pub mod dump;
pub mod explain;
pub mod pack;
pub mod paths;
pub mod record;

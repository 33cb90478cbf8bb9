//! The tools, each a [`Probe`](super::probe::Probe).

pub mod count;
pub mod counters;
mod fault;
pub mod initcheck;
mod instructions;
pub mod memcheck;
pub mod opcodes;
pub mod racecheck;
pub mod records;
pub mod shadow;
pub mod trace;
pub mod user;

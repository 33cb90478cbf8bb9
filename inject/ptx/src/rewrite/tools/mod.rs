//! The tools, each a [`Probe`](super::probe::Probe).

pub mod count;
pub mod counters;
mod fault;
mod instructions;
pub mod memcheck;
pub mod opcodes;
pub mod records;
pub mod trace;
pub mod user;

//! The tools, each a [`Probe`](super::probe::Probe).

pub mod count;
pub mod memcheck;
pub mod trace;
pub mod user;

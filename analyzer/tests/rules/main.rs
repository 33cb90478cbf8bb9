//! Each rule on faulty event sequences and on their correct twins.

mod budget;
mod failed_call;
mod graphs;
mod illegal_address;
mod program;
mod readback;
mod robustness;
mod summary;
mod sync;

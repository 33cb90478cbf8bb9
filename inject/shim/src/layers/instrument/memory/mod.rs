//! What the checks know of memory: which is valid, and which has been written.

pub mod ranges;
pub mod regions;
pub mod shadows;
pub mod watches;

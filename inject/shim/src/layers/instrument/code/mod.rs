//! Loads rewritten modules, and pairs the program's kernels with their clones.

pub mod images;
pub mod kernels;
pub mod linker;

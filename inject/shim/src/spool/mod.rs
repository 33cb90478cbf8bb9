//! The file that a process records into, and its threads' writers.

pub mod clock;
mod file;
pub mod manifest;
mod mapping;
pub mod process;
pub mod window;
mod writer;

pub use writer::{Answer, Span, Writer};

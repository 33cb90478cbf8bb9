//! Steers the dynamic loader's answers to the wrappers, and changes no other answer.
//!
//! Both routes apply one rule: find what the program would have got without the shim, and if that is a function of
//! the driver or of a recorded library, give it the wrapper instead.

mod discovery;
pub mod lifecycle;
mod lookup;
mod rebind;
pub mod sanitizers;
mod undefined;
mod wrappers;

pub use rebind::rebind_program;

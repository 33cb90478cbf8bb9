//! A simulated libcuda.so.1 for cuvet's tests and demo.
//!
//! The crate has no Rust interface: it exports the C functions of the CUDA driver API. Each is declared once, in an
//! `exports!` block beside the state that it works on. docs/simulated-driver.md lists the differences from a GPU.

// The driver API fixes the signatures.
#![allow(clippy::too_many_arguments)]

mod capture;
mod context;
mod copy;
mod device;
mod driver;
mod error;
mod event;
mod exec;
mod export;
mod ffi;
mod fill;
mod function;
mod graph;
mod knobs;
mod launch;
mod library;
mod link;
mod memory;
mod module;
mod resolver;
mod stream;
#[cfg(test)]
mod tests;
mod work;

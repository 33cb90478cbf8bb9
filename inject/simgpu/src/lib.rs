//! A simulated libcuda.so.1 for cuvet's tests and demo.
//!
//! The crate has no Rust interface: it exports the C functions of the CUDA driver API. Each is declared once, in an
//! `exports!` block beside the state that it works on. docs/simulated-driver.md lists the differences from a GPU.
//!
//! For its functions, from version 3020 to 13000, `cuGetProcAddress` picks the same symbol as NVIDIA's driver 595.45. A
//! stream or event with new work answers one query with `NOT_READY`, so that polling loops poll. Contexts are numbered
//! from 1 as they are made, so `cuCtxGetId` shows any that the program did not ask for.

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

//! Runs the `cuvet` command on small C programs, with the simulated driver or one that does nothing.

mod arguments;
mod commands;
mod damage;
mod disk;
mod extras;
mod faults;
mod gate;
mod gpu_times;
mod harness;
mod instrument;
mod libraries;
mod lifetimes;
mod loading;
mod memcheck;
mod nvtx;
mod pools;
mod random;
mod ranges;
mod redzone;
mod residency;
mod signatures;
mod stacks;

//! Runs the unit tests of the table of valid memory. The shim as a whole cannot be linked into a test.

#![allow(dead_code)]

#[path = "../src/layers/instrument/memory/ranges.rs"]
mod ranges;
#[path = "../src/layers/instrument/memory/regions.rs"]
mod regions;

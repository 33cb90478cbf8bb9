//! Runs the unit tests of the table of valid memory. The shim as a whole cannot be linked into a test.

#![allow(dead_code)]

#[path = "../src/instrument/intervals.rs"]
mod intervals;
#[path = "../src/instrument/ranges.rs"]
mod ranges;
#[path = "../src/instrument/regions.rs"]
mod regions;

//! The report's account of `--instrument`: its coverage, and what `count` and `trace` measured.

use cuvet_replay::Amount;
use cuvet_traces::Traffic;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Instrumentation {
    /// Of `memcheck`, `racecheck`, `initcheck`, `count`, `trace` and `user`.
    pub tools: Vec<&'static str>,
    /// Kernel executions that ran with probes, those of graph launches included.
    pub launches_checked: u64,
    pub launches_not_checked: u64,
    /// The most launches first.
    pub not_checked_because: Vec<Uninstrumented>,
    /// Those that ran with probes, by name.
    pub kernels: Vec<KernelReport>,
    /// Launches with probes whose end the trace does not show, so that their figures may be partial.
    pub launches_unfinished: u64,
    /// Whether launches ran at once and shared the tool's counters. Only the sums over all kernels are then certain.
    pub counters_overlap: bool,
    /// Requests that `trace` could not log, in a trace of an earlier release.
    pub dropped_requests: u64,
    /// The same for the user's tool.
    pub dropped_records: u64,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Uninstrumented {
    pub why: String,
    pub launches: u64,
    pub kernels: Vec<String>,
}

/// The figures of a tool that was off are `None`.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct KernelReport {
    pub name: String,
    pub launches: u64,
    /// Counted for each thread. They are PTX, unless there are `warp_instructions`.
    pub instructions: Option<u64>,
    /// SASS instructions, counted for each warp, from an imported trace.
    pub warp_instructions: Option<u64>,
    pub opcodes: Option<BTreeMap<String, u64>>,
    /// By global and generic addresses.
    pub global_bytes: Option<Traffic>,
    pub shared_bytes: Option<Traffic>,
    pub accesses: Option<Vec<Coalescing>>,
    /// From the user's tool.
    pub records: Option<u64>,
    pub record_places: Option<Vec<RecordPlace>>,
    pub counters: Option<Vec<Counter>>,
    pub blind_spots: Vec<String>,
}

/// How many records the user's tool made at one source line.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct RecordPlace {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Tells instructions apart where there is no line.
    pub site: Option<u32>,
    pub records: u64,
}

/// How much a variable of the user's tool grew in a kernel's launches.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Counter {
    pub name: String,
    pub total: Amount,
    /// Those of an array that changed, by their opcode or index.
    pub elements: BTreeMap<String, Amount>,
}

/// The logged reads, or writes, of global memory at one source line. A request is one access by one warp.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Coalescing {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Tells instructions apart where there is no line.
    pub site: Option<u32>,
    pub writes: bool,
    pub requests: u64,
    pub sectors: u64,
    pub sectors_per_request: f64,
    /// If the same bytes lay side by side.
    pub ideal_sectors_per_request: f64,
}

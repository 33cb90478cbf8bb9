//! What the report says of each loop: what stayed on the device, and what did not.

use crate::Transfers;
use serde::Serialize;

/// One loop. Loops of one name, in several threads, processes or traces, are one entry with the worst of each figure.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LoopReport {
    /// Unique in a report and the same in each recording: `kernel NAME`, `graph FIRST_KERNEL`, `step` or `step RANGE`.
    pub name: String,
    /// The ranges that the launch which names it is always in, outermost first.
    pub ranges: Vec<String>,
    pub runs: u64,
    /// What the process uploaded apart from its loops' runs.
    pub uploaded_once_bytes: u64,
    pub per_run: PerRun,
    /// The most that was live on any one of the process's devices.
    pub peak_device_bytes: Option<u64>,
    pub resident_would_save: Savings,
    pub verdict: Residency,
    /// Why the verdict is not [`Residency::Resident`].
    pub because: Vec<String>,
}

/// What a run holds. Each figure is the most that `per_run_percent` of the runs reach, so neither set-up nor the
/// number of runs changes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PerRun {
    /// Launches of kernels and of graphs.
    pub launches: u64,
    /// Kernel executions, those of graph launches included.
    pub kernels: u64,
    pub uploads: Transfers,
    /// The uploads whose bytes had not changed. `None` if the trace cannot tell.
    pub repeated_uploads: Option<Transfers>,
    /// Device-to-host copies, whether the host waits for them or not.
    pub readbacks: Transfers,
    pub allocations: Allocations,
    /// How often the host lets the device run dry.
    pub waits: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Allocations {
    pub count: u64,
    /// `None` if the trace gives no sizes.
    pub bytes: Option<u64>,
}

/// Over all runs, had the loop uploaded, allocated and waited in only one of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Savings {
    /// `None` if the trace cannot tell.
    pub uploads: Option<Transfers>,
    pub allocations: Allocations,
    pub waits: u64,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Residency {
    /// No per-run readback, wait, allocation or repeated upload.
    Resident,
    /// None of those is seen, but the trace could hide one.
    Unknown,
    NotResident,
}

impl LoopReport {
    /// Keeps the worse of each figure.
    pub(crate) fn absorb(&mut self, other: &Self) {
        let most = |a: Transfers, b: Transfers| Transfers { count: a.count.max(b.count), bytes: a.bytes.max(b.bytes) };
        // A repeated upload that is known outweighs uploads that are not.
        let most_known = |a: Option<Transfers>, b: Option<Transfers>| match (a, b) {
            (Some(a), Some(b)) => Some(most(a, b)),
            _ => a.or(b).filter(|it| it.count > 0),
        };
        let most_allocated = |a: Allocations, b: Allocations| Allocations {
            count: a.count.max(b.count),
            bytes: a.bytes.zip(b.bytes).map(|(a, b)| a.max(b)),
        };
        let (a, b) = (self.per_run, other.per_run);
        self.per_run = PerRun {
            launches: a.launches.max(b.launches),
            kernels: a.kernels.max(b.kernels),
            uploads: most(a.uploads, b.uploads),
            repeated_uploads: most_known(a.repeated_uploads, b.repeated_uploads),
            readbacks: most(a.readbacks, b.readbacks),
            allocations: most_allocated(a.allocations, b.allocations),
            waits: a.waits.max(b.waits),
        };
        let (a, b) = (self.resident_would_save, other.resident_would_save);
        self.resident_would_save = Savings {
            uploads: most_known(a.uploads, b.uploads),
            allocations: most_allocated(a.allocations, b.allocations),
            waits: a.waits.max(b.waits),
        };
        crate::range_names::narrow(&mut self.ranges, &other.ranges);
        self.runs = self.runs.max(other.runs);
        self.uploaded_once_bytes = self.uploaded_once_bytes.max(other.uploaded_once_bytes);
        self.peak_device_bytes = self.peak_device_bytes.max(other.peak_device_bytes);
        self.because.extend_from_slice(&other.because);
        self.because.sort_unstable();
        self.because.dedup();
    }
}

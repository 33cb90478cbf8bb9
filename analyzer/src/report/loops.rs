//! What the report says of each loop: what stayed on the device, and what did not.

use super::Report;
use crate::words;
use cuvet_replay::{Activity, Location, Site, Transfers};
use serde::Serialize;
use std::collections::BTreeSet;
use std::sync::Arc;

/// One loop. The same loop in several threads, processes or traces is one entry, with the worst of each figure.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LoopReport {
    /// Unique in a report and the same in each recording: `kernel NAME`, `graph FIRST_KERNEL`, `step`, `step RANGE` or
    /// `outer FUNCTION`. A second loop of that name has ` (2)` after it.
    pub name: String,
    pub role: LoopRole,
    /// Its `for` or `while` if the source is on this machine, or else its first line that calls CUDA.
    pub location: Option<Location>,
    /// The name of the loop around it.
    pub parent: Option<String>,
    /// The ranges that each run begins in, outermost first.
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
    #[serde(skip)]
    pub(crate) members: Members,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LoopRole {
    /// Its runs work on the same memory. Rules, budgets a run and `require_resident` hold for it.
    Step,
    /// A small loop that is over before the main one is under way, such as an autotuner. It is no error.
    StartUp,
    /// It holds step loops, as epochs do. It has their worst verdict, and no figures but their launches.
    Outer,
}

/// What the gate and the views need of a loop besides its figures.
#[derive(Clone, Debug, Default)]
pub(crate) struct Members {
    /// Replay's loops, by trace, process and number.
    pub loops: Vec<(u32, u32, u32)>,
    pub kernels: Arc<[LoopKernel]>,
    /// What each call site adds to a run.
    pub sites: Vec<(Activity, Usage)>,
    /// The share of the runs that read back, unless all do.
    pub readback_percent: Option<u8>,
    /// A hash of its kernels.
    pub signature: u64,
    /// What 90% of the runs reach.
    pub in_most_runs: PerRun,
    /// With gradient accumulation, how many runs there are for each step of the optimizer.
    pub accumulation: Option<u64>,
    pub variation: Variation,
    /// A readback and an upload of the same buffers between some runs, or nothing.
    pub round_trip: Vec<Usage>,
    pub doubts: Vec<Doubt>,
    /// The mean time of a run, and whether device times went into it.
    pub run_nanos: Option<(u64, bool)>,
}

/// How the bytes that are copied differ from one run to the next.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Variation {
    /// As [`Series::spread`](cuvet_replay::Series::spread), summed over the sites that are per run.
    pub upload_spread: u64,
    pub readback_spread: u64,
    /// The most that those of them whose size varies upload in a run.
    pub largest_upload: u64,
    /// What the other sites copy in all.
    pub occasional_bytes: u64,
    /// What goes to the host and back each time, of that.
    pub round_trip_bytes: u64,
}

impl Variation {
    fn widest(self, other: Self) -> Self {
        Self {
            upload_spread: self.upload_spread.max(other.upload_spread),
            readback_spread: self.readback_spread.max(other.readback_spread),
            largest_upload: self.largest_upload.max(other.largest_upload),
            occasional_bytes: self.occasional_bytes.max(other.occasional_bytes),
            round_trip_bytes: self.round_trip_bytes.max(other.round_trip_bytes),
        }
    }
}

/// Why a loop that shows no fault may still not be resident.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Doubt {
    UnclearSteps,
    NoHashes,
    DoubtfulHashes,
}

/// A kernel or graph of a typical run, with its launches there and in the whole process.
#[derive(Debug)]
pub(crate) struct LoopKernel {
    pub name: String,
    pub symbol: String,
    pub per_run: u64,
    pub in_process: u64,
}

/// Calls from one site.
#[derive(Clone, Debug)]
pub(crate) struct Usage {
    pub location: Option<Location>,
    pub call: String,
    pub total: Transfers,
}

impl Usage {
    pub fn new(site: &Site, total: Transfers) -> Self {
        let location = site.source.as_ref().and_then(|source| source.location());
        Self { location, call: site.function.to_string(), total }
    }
}

/// What the gate needs of the loop that a finding is in.
#[derive(Debug)]
pub(crate) struct InLoop {
    pub kernels: Arc<[LoopKernel]>,
    /// The runs that have the finding.
    pub hits: u64,
    /// Their share, unless they are all.
    pub percent: Option<u8>,
    /// As that of the loop's [`Members`].
    pub signature: u64,
    /// Of all its runs.
    pub launches: u64,
    /// Whether the loop lasts into the last quarter of its process's calls.
    pub is_late: bool,
    /// A baseline of version 1 could not hold it: it is a blocking upload, or an upload's wait or a short loop's
    /// beside a readback.
    pub is_new_kind: bool,
}

/// What a run holds. Each figure is the most that `per_run_percent` of the runs reach, so neither set-up nor the
/// number of runs changes it. With gradient accumulation, the optimizer's launches are spread over the runs.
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

/// Names a loop until the report is out. [`Report::loop_of`] then gives its entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LoopId(pub(crate) (u32, u32, u32));

impl Report {
    /// The loops that rules and budgets hold for.
    pub fn step_loops(&self) -> impl Iterator<Item = &LoopReport> {
        self.loops.iter().filter(|it| it.role == LoopRole::Step)
    }

    /// `None` if marked steps have since overruled that loop.
    pub fn loop_of(&self, id: LoopId) -> Option<&LoopReport> {
        self.loops.iter().find(|it| it.ids().any(|own| own == id))
    }
}

impl LoopReport {
    /// What a sentence calls it: "the loop at train.py:31" or, with no line, its name in backticks.
    pub fn title(&self) -> String {
        match &self.location {
            Some(location) => format!("the loop at {}", words::file_and_line(location)),
            None => format!("`{}`", words::shortened(self.name.clone())),
        }
    }

    /// What [`Run::of`](crate::rows::Run::of) calls it, in each thread and process.
    pub fn ids(&self) -> impl Iterator<Item = LoopId> {
        self.members.loops.iter().copied().map(LoopId)
    }

    /// The sites that are per run, each with its share of a run.
    pub(crate) fn sites(&self, activity: Activity) -> Vec<Usage> {
        self.members.sites.iter().filter(|it| it.0 == activity).map(|it| it.1.clone()).collect()
    }

    /// An entry for a loop around this one, with no runs yet.
    pub(crate) fn around(&self, location: &Location) -> Self {
        let (per_run, resident_would_save, members, ranges) = Default::default();
        let (role, location) = (LoopRole::Outer, Some(location.clone()));
        Self { role, location, runs: 0, per_run, resident_would_save, members, ranges, ..self.clone() }
    }

    /// Keeps the worse of each figure.
    pub(crate) fn absorb(&mut self, other: Self) {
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
        cuvet_replay::range_names::narrow(&mut self.ranges, &other.ranges);
        self.role = self.role.min(other.role);
        let (own, later) = (&mut self.members, other.members);
        own.loops.extend(later.loops);
        own.variation = own.variation.widest(later.variation);
        own.round_trip = if own.round_trip.is_empty() { later.round_trip } else { std::mem::take(&mut own.round_trip) };
        own.run_nanos = own.run_nanos.max(later.run_nanos);
        own.doubts = BTreeSet::from_iter(own.doubts.drain(..).chain(later.doubts)).into_iter().collect();
        own.readback_percent = own.readback_percent.zip(later.readback_percent).map(|(a, b)| a.max(b));
        let is_new = |(activity, it): &(Activity, Usage)| {
            own.sites.iter().all(|known| (known.0, &known.1.location) != (*activity, &it.location))
        };
        own.sites.extend(later.sites.into_iter().filter(is_new).collect::<Vec<_>>());
        let (a, b) = (&mut own.in_most_runs, later.in_most_runs);
        (a.uploads, a.readbacks) = (most(a.uploads, b.uploads), most(a.readbacks, b.readbacks));
        self.runs = self.runs.max(other.runs);
        self.uploaded_once_bytes = self.uploaded_once_bytes.max(other.uploaded_once_bytes);
        self.peak_device_bytes = self.peak_device_bytes.max(other.peak_device_bytes);
    }
}

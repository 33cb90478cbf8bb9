//! The result of an analysis. Serialized, it is what `cuvet analyze --format json` prints.

pub mod gate;
mod instrumentation;
pub mod loops;
mod peak;

pub use instrumentation::{Coalescing, Counter, Instrumentation, KernelReport, RecordPlace, Uninstrumented};
pub use loops::{Allocations, LoopReport, LoopRole, PerRun, Residency, Savings};
pub use peak::{PeakHolder, PeakPart, PeakUse};

use cuvet_replay::{DeviceTime, GuardUse, Idle, LeftAtExit, Location, Transfers, WindowUse};
use serde::Serialize;

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub schema: u32,
    pub complete: bool,
    pub simulated: bool,
    /// The profilers whose files were analyzed.
    pub imported_from: Vec<String>,
    pub verdict: Verdict,
    pub summary: Summary,
    /// Why the least busy device was idle, largest first.
    pub idle: Vec<Idle>,
    /// Those with device times, the least busy first.
    pub devices: Vec<DeviceTime>,
    pub straggler: Option<Straggler>,
    /// Those that deny come first.
    pub findings: Vec<Finding>,
    /// By name.
    pub loops: Vec<LoopReport>,
    /// Why `require_resident` made the verdict [`Verdict::Failed`].
    pub not_resident: Option<String>,
    pub not_checked: Vec<NotChecked>,
    /// Refused calls that are no findings, by function.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub probes: Vec<Probe>,
    /// What no recording of such a program shows.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<&'static str>,
    /// Only for a recording with `--instrument`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instrumentation: Option<Instrumentation>,
    /// Only for a recording with `--guard`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guard: Option<GuardUse>,
    /// Only if a part of the run was judged: that of a recording's window, or of [`Options::selection`](crate::Options).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<WindowUse>,
    pub incomplete_because: Vec<String>,
    /// How each process that used CUDA and failed did so.
    pub failed_processes: Vec<String>,
    /// Why the verdict is [`Verdict::NoEvidence`].
    pub no_evidence: Option<String>,
    /// Driver functions whose calls, if any, are not in the trace.
    pub unrecorded_functions: Vec<String>,
    /// For each interpreter whose frames are missing from the stacks, why.
    pub no_python_lines_because: Vec<String>,
    pub unfinished_calls: Vec<Unfinished>,
    /// Records that a later release of cuvet wrote.
    pub unknown_records: u64,
    /// Every reason why the traces cannot answer what was asked, whatever the verdict.
    #[serde(skip)]
    pub(crate) unjudged: Vec<String>,
    /// Only from the gate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<gate::Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// No finding in a complete trace.
    Clean,
    /// Only `warn` findings in a complete trace.
    Warnings,
    /// No `deny` finding in what an incomplete trace holds.
    Incomplete,
    /// No `deny` finding, but the trace cannot answer what was asked.
    NoEvidence,
    /// A `deny` finding.
    Failed,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Of the least busy device, from its first work to its last. `None` without device times.
    pub device_busy_share: Option<f64>,
    /// Processes that called the driver or a recorded library.
    pub processes: u64,
    pub calls: u64,
    /// Kernel executions, those of graph launches included.
    pub kernels: u64,
    pub graph_launches: u64,
    /// Kernel executions that may be in a race that the trace cannot show. `None` if it has no kernel parameters.
    pub unjudged_launches: Option<u64>,
    pub dtoh: Transfers,
    pub htod: Transfers,
    /// The most that was live on any one device.
    pub peak_device_bytes: Option<u64>,
    /// The most that was pinned on any one host.
    pub peak_pinned_bytes: Option<u64>,
    /// As `peak_device_bytes`, less what pools kept idle. `None` without PyTorch's tensors or a pool.
    pub peak_in_use_bytes: Option<u64>,
    /// The most in PyTorch's tensors on any one device, as `torch.cuda.max_memory_allocated()` counts it.
    pub peak_tensor_bytes: Option<u64>,
    /// Of the device with the most in use. `None` if the traces show no single allocations.
    pub peak: Option<PeakUse>,
    pub left_at_exit: Option<LeftAtExit>,
    /// Some trace has no launches and copies to count.
    #[serde(skip)]
    pub(crate) lacks_work: bool,
}

impl Summary {
    /// False for a memory snapshot, whose counts of launches and copies are 0 whatever the program did.
    pub fn counts_work(&self) -> bool {
        !self.lacks_work || self.kernels + self.dtoh.count + self.htod.count > 0
    }
}

/// The device that the others wait for in collectives.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Straggler {
    pub pid: u32,
    pub rank: Option<u32>,
    pub device: i32,
    /// The least that any of them waits.
    pub others_wait_ns: u64,
    /// How many more devices come as late.
    pub equally_slow: usize,
}

/// One cause, and how often it occurred.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    pub rule: &'static str,
    pub level: Level,
    /// Only from the gate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<gate::Status>,
    pub count: u64,
    pub message: String,
    pub notes: Vec<String>,
    pub help: String,
    /// `None` if the trace has no call stack for the call.
    pub location: Option<Location>,
    /// All the call's frames, innermost first.
    pub stack: Vec<Location>,
    /// The ranges that all its occurrences are in, outermost first. A number that differs among them is left out.
    pub ranges: Vec<String>,
    /// The other calls that have a part in it, as far as they have stacks.
    pub related: Vec<Related>,
    /// A call that shows the cause.
    pub call: CallSite,
    /// The rule's figures, as an object.
    pub details: serde_json::Value,
    /// The processes that it occurred in, in the order of the traces.
    pub ranks: Vec<Rank>,
    #[serde(skip)]
    pub(crate) in_loop: Option<loops::InLoop>,
}

/// One process's share in a finding.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Rank {
    /// Its number in a distributed job, if its launcher gave it one.
    pub rank: Option<u32>,
    /// Numbers the analyzed traces from 1.
    pub trace: u32,
    pub host: Option<String>,
    /// Numbers the trace's processes from 1. Unlike `pid` it is unique.
    pub process: u32,
    pub pid: u32,
    pub count: u64,
    /// A call of this process that shows the cause, numbered from 1.
    pub call: u64,
    /// When that began, in nanoseconds since the Unix epoch.
    #[serde(skip)]
    pub start: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Deny,
    Warn,
}

/// Another call that has a part in a finding.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Related {
    /// What happened there, such as `allocated`, `freed`, `called` or `in the library`.
    pub role: &'static str,
    pub location: Location,
    pub stack: Vec<Location>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct CallSite {
    /// Numbers the analyzed traces from 1.
    pub trace: u32,
    pub pid: u32,
    pub tid: u32,
    /// Numbers the process's calls from 1.
    pub number: u64,
    pub function: String,
    /// The library function that made the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inside: Option<String>,
}

/// Something that a rule could not judge.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct NotChecked {
    pub rule: &'static str,
    pub why: String,
}

/// Calls by which code learnt what the machine can do: they were refused, and it did without or tried another way.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Probe {
    pub function: String,
    pub result: String,
    pub count: u64,
    /// The name of the module or Python file that asked. `None` without a call stack.
    pub by: Option<String>,
    /// Of one of the calls.
    pub location: Option<Location>,
}

/// A call that had not returned when its process ended.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Unfinished {
    pub pid: u32,
    pub tid: u32,
    pub function: String,
}

impl Related {
    pub(crate) const IN_LIBRARY: &str = "in the library";
}

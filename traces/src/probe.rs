//! What `--instrument` sees inside kernels.
//!
//! The order of variants and fields is the file format: only append variants.

use serde::{Deserialize, Serialize};

/// `kernel` numbers a process's instrumented kernels, `launch` their launches and graph nodes, and `site` the places
/// in a kernel where probes run. What the device found comes just before the first wait or failed call after it; but
/// warps, records and counters come as they are read, on a thread of cuvet's, and may precede their launch's call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Probe<'a> {
    /// The tools that are on. Comes before the process's first launch.
    Tools { memcheck: bool, count: bool, trace: bool, user: bool },
    /// Names `kernel`. `blind_spots` are phrases for what its probes do not see.
    Kernel { kernel: u32, name: &'a str, blind_spots: Vec<&'a str> },
    /// The thread's next call launches an instrumented kernel, or puts it in a graph.
    Instrumented { kernel: u32, launch: u32 },
    /// The thread's next call launches a kernel as it is, or puts it in a graph. `why` is a phrase for the user.
    Uninstrumented { why: &'a str },
    /// Describes `site`. The function's name is mangled.
    Site { kernel: u32, site: u32, function: &'a str, file: Option<&'a str>, line: Option<u32> },
    /// The first bad access of its kind at a site.
    Fault(#[serde(borrow)] Fault<'a>),
    /// This many more accesses were as bad as an earlier [`Probe::Fault`].
    MoreFaults { kernel: u32, site: u32, kind: FaultKind, count: u64 },
    /// What a kernel has done since its last such record. Instructions are counted for each thread.
    Counts { kernel: u32, opcodes: Vec<(&'a str, u64)>, global: Traffic, shared: Traffic },
    /// One access of global memory by a warp. `addresses` has one for each bit of `lanes`, from the lowest.
    Warp {
        kernel: u32,
        site: u32,
        launch: u32,
        block: [u32; 3],
        /// The lowest lane's.
        thread: [u32; 3],
        lanes: u32,
        bytes: u32,
        writes: bool,
        addresses: Vec<u64>,
    },
    /// What earlier releases wrote in place of [`Probe::LaunchRecord`].
    Record { kernel: u32, site: u32, block: [u32; 3], thread: [u32; 3], values: [u64; 3] },
    /// Records that found the device's buffer full.
    Dropped { faults: u64, warps: u64, records: u64 },
    /// The global memory that a launch touched. A spool has it after the launch, and a packed trace just before.
    Footprint { launch: u32, footprint: Footprint },
    /// What the user's own tool gave to `cuvet_record`.
    #[serde(rename(serialize = "record"))]
    LaunchRecord { kernel: u32, site: u32, launch: u32, block: [u32; 3], thread: [u32; 3], values: [u64; 3] },
    /// A variable of the user's tool after a launch, or an element of one that has changed. Each module has its own.
    Counter {
        kernel: u32,
        launch: u32,
        /// Mangled.
        name: &'a str,
        index: Option<u32>,
        /// The opcode that `index` stands for.
        label: Option<&'a str>,
        value: u64,
        /// Since the module's previous launch ended.
        change: i64,
    },
    /// A launch, or one run of a graph's node, has given all its warps, records and counters.
    Ended {
        kernel: u32,
        launch: u32,
        /// Whether launches that share these counters have run at once, so that a change may be another's.
        overlapped: bool,
    },
    /// The kernel's [`Probe::Counts`] and sites are of machine code, of which warps ran this many more instructions.
    Sass { kernel: u32, warp_instructions: u64 },
    /// The checks that are on besides those of [`Probe::Tools`], which it follows.
    Checks { racecheck: bool, initcheck: bool },
    /// The other access of the [`FaultKind::Race`] at `site`, which it precedes. Its thread is of the same block.
    Conflict {
        kernel: u32,
        site: u32,
        function: &'a str,
        file: Option<&'a str>,
        line: Option<u32>,
        thread: [u32; 3],
        reads: bool,
        writes: bool,
        in_same_warp: bool,
    },
    /// As [`Probe::Counter`], for a `float` or `double`.
    #[serde(rename(serialize = "counter"))]
    FloatCounter {
        kernel: u32,
        launch: u32,
        name: &'a str,
        index: Option<u32>,
        label: Option<&'a str>,
        value: f64,
        change: f64,
    },
    /// A record of a kind that a later release added.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault<'a> {
    pub kernel: u32,
    pub site: u32,
    pub launch: u32,
    /// Mangled: the kernel, or a function that it calls.
    pub function: &'a str,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    pub kind: FaultKind,
    pub address: u64,
    pub bytes: u32,
    pub reads: bool,
    pub writes: bool,
    pub in_shared: bool,
    /// The start and end of the memory that the address derives from, where that is certain.
    pub bounds: Option<(u64, u64)>,
    /// Whether the access was left out. It is if it is certain to be outside all valid memory.
    pub skipped: bool,
    /// Whether the driver, or the host where the device can read its memory, later had memory there after all.
    pub mapped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FaultKind {
    /// Outside all memory that the shim knows.
    Outside,
    /// In valid memory, but outside [`Fault::bounds`].
    Neighbour,
    Misaligned,
    /// As `Outside`, in a kernel that can reach memory that the shim cannot know.
    Unseen,
    /// As `Neighbour`, by a 64-bit offset that may be the distance from one allocation to the other.
    Displaced,
    /// In no order with another thread's access of the same shared memory: see [`Probe::Conflict`].
    Race,
    /// A read of bytes that nothing has written. [`Fault::bounds`] holds the first of them.
    Unwritten,
    /// As `Unwritten`, but the kernel may only copy the bytes or drop them, as correct programs do with padding.
    Copied,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footprint {
    pub spans: Vec<Span>,
    /// Whether the launch touched nothing else, but for its module's variables.
    pub is_complete: bool,
}

/// The first and the last byte that a launch read, or wrote, through one parameter. A reduction counts as a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// From 0.
    pub parameter: u32,
    pub start: u64,
    pub end: u64,
    pub writes: bool,
    /// Whether it is certain to have touched all the bytes between.
    pub is_solid: bool,
}

/// In bytes. An atomic both reads and writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub read: u64,
    pub written: u64,
}

//! The rows. What a trace does not tell is `None`.

use crate::Amount;
use crate::Location;
use cuvet_replay::{Direction, Geometry};
use std::rc::Rc;

/// Nanoseconds since the Unix epoch, on the host's clock.
pub type Time = u64;

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Row<'a> {
    Call(&'a Call<'a>),
    Work(&'a Work),
    Migration(&'a Migration<'a>),
    Memory(&'a Memory),
    Range(&'a Range),
    Run(&'a super::Run),
    /// Only with [`Rows::with_readings`](super::Rows::with_readings).
    Reading(&'a Reading<'a>),
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Process {
    /// Numbers the processes of all the traces from 1.
    pub id: u64,
    /// Numbers the traces from 1.
    pub trace: u32,
    /// Numbers the trace's processes from 1, as findings do.
    pub number: u32,
    pub pid: u32,
    pub host: Option<String>,
    /// Its number in a distributed job, if its launcher gave it one.
    pub rank: Option<u32>,
    pub command: Vec<String>,
}

/// A place in the program.
#[derive(Debug)]
#[non_exhaustive]
pub struct Site {
    pub location: Location,
    /// `location`, on one line.
    pub text: String,
}

/// Who made a call, where and when.
#[derive(Debug)]
#[non_exhaustive]
pub struct Caller {
    pub process: Rc<Process>,
    /// Numbers the process's threads from 1. Unlike `tid` it is never reused.
    pub thread: u32,
    pub tid: u32,
    /// Numbers the process's calls from 1, as findings do.
    pub call: u64,
    pub function: Rc<str>,
    pub start: Time,
    /// What the host spent in the call.
    pub host_ns: u64,
    pub site: Option<Rc<Site>>,
    /// The innermost range that was open on the thread.
    pub range: Option<Rc<str>>,
    /// `None` outside any step loop, and without [`Rows::with_runs`](super::Rows::with_runs).
    pub run: Option<super::InRun>,
}

impl Caller {
    pub fn end(&self) -> Time {
        self.start.saturating_add(self.host_ns)
    }
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Call<'a> {
    pub caller: Rc<Caller>,
    /// 0 is the legacy default stream, and 2 the thread's own.
    pub stream: Option<u64>,
    /// The ordinal, as the process numbers its devices.
    pub device: Option<i32>,
    pub recorded: &'a cuvet_traces::Call<'a>,
    /// Whether the code of `recorded` means anything: some profilers record none.
    pub has_result: bool,
    /// The [`Work::id`]s of what it submitted.
    pub work: std::ops::Range<u64>,
    /// If it ended a wait that left the device without work of its thread's: when that began. That is before the call
    /// for a loop of queries.
    pub stalled_since: Option<Time>,
}

impl Call<'_> {
    /// Whether the result is anything but success, work in progress, or a library's answer to a question.
    pub fn has_failed(&self) -> bool {
        let call = self.recorded;
        self.has_result
            && match &call.op {
                cuvet_traces::Op::Library(inner) => crate::judging::statuses::is_failure(call.function, inner),
                _ => call.code != 0 && call.result() != cuvet_traces::CudaErrorKind::NotReady,
            }
    }
}

/// Something that the device was given to do. Captured work counts each time that its graph is launched.
#[derive(Debug)]
#[non_exhaustive]
pub struct Work {
    /// Numbers submitted work from 1. `None` for work that only the device's record shows.
    pub id: Option<u64>,
    pub process: Rc<Process>,
    /// `None` if the call is not in the trace.
    pub caller: Option<Rc<Caller>>,
    pub task: Task,
    /// Whether it is a node of a graph, which has a row of its own.
    pub in_graph: bool,
    /// Only an instrumented kernel has one.
    pub launch: Option<Launch>,
    /// As [`Call::stream`].
    pub stream: u64,
    pub device: Option<i32>,
    /// What the host spent in the call, unless this is only a part of what the call submitted.
    pub host_ns: Option<u64>,
    pub execution: Option<Execution>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Task {
    /// `name` is demangled and without parameters; `symbol` is as the trace has it.
    #[non_exhaustive]
    Kernel { handle: u64, name: Option<Rc<str>>, symbol: Option<Rc<str>>, geometry: Geometry },
    #[non_exhaustive]
    Copy { direction: Direction, bytes: u64 },
    #[non_exhaustive]
    Fill { bytes: u64 },
    /// A whole launch of a graph.
    #[non_exhaustive]
    Graph { first_kernel: Option<Rc<str>> },
}

/// When the device did some work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Execution {
    pub start: Time,
    /// Nanoseconds.
    pub duration: u64,
}

/// Pages of managed memory that the driver moved. It is no [`Work`]: no call submitted it, and it has no stream.
#[derive(Debug)]
#[non_exhaustive]
pub struct Migration<'a> {
    pub process: Rc<Process>,
    pub direction: Direction,
    /// The device that they went to, or else came from.
    pub device: Option<i32>,
    pub bytes: u64,
    pub cause: Option<&'a str>,
    pub execution: Execution,
}

/// A change in the memory that a process holds. What it still holds when it ends has no row.
#[derive(Debug)]
#[non_exhaustive]
pub struct Memory {
    pub process: Rc<Process>,
    /// `None` for a level.
    pub caller: Option<Rc<Caller>>,
    pub tid: u32,
    pub time: Time,
    pub site: Option<Rc<Site>>,
    pub range: Option<Rc<str>>,
    pub change: Change,
    /// Such as `device`, `managed`, `pinned` or `stream-ordered`.
    pub kind: &'static str,
    /// Whether it counts as the host's pinned memory, and not as a device's.
    pub on_host: bool,
    pub device: Option<i32>,
    pub address: Option<u64>,
    pub bytes: Option<u64>,
    /// What the call cost the host, if it made no other change and gave the device no graph.
    pub host_ns: Option<u64>,
    /// What the process holds there afterwards.
    pub live_bytes: Option<u64>,
    /// What all the trace's processes hold there afterwards: the figure that a budget is held against.
    pub total_live_bytes: Option<u64>,
    /// Which device or host that is: its index in [`Outcome::peaks`](super::Outcome::peaks).
    pub account: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    Allocate,
    Free,
    /// A profiler gave a new total.
    Level,
}

impl Change {
    /// `allocate`, `free` or `level`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Allocate => "allocate",
            Self::Free => "free",
            Self::Level => "level",
        }
    }
}

/// A span that the program named.
#[derive(Debug)]
#[non_exhaustive]
pub struct Range {
    pub process: Rc<Process>,
    /// As [`Caller::thread`], of the thread that started it.
    pub thread: u32,
    pub tid: u32,
    pub name: Rc<str>,
    /// Whether it is one turn of the program's main loop.
    pub is_step: bool,
    /// How many ranges of its thread it started inside.
    pub depth: usize,
    pub start: Time,
    /// `None` if it was still open when its process, or the trace, ended.
    pub end: Option<Time>,
}

impl Range {
    /// Whether it is one run of the marked loop, given [`Options::loop_range`](crate::Options::loop_range).
    pub fn marks_run(&self, loop_range: Option<&str>) -> bool {
        loop_range.map_or(self.is_step, |wanted| cuvet_replay::range_names::is_numbered(&self.name, wanted))
    }
}

/// One run of an instrumented kernel in its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    /// As `--launches` counts. A graph's node keeps its number.
    pub number: u32,
    /// How often that node had run before.
    pub replay: u64,
}

/// Something that `--instrument` logged.
#[derive(Debug)]
#[non_exhaustive]
pub struct Reading<'a> {
    pub process: &'a Process,
    /// Numbers what the process logged from 1. The accesses of one warp's request share a number.
    pub order: u64,
    pub launch: Option<Launch>,
    pub kernel: Option<&'a str>,
    /// `None` for a counter.
    pub place: Option<KernelPlace<'a>>,
    pub kind: ReadingKind<'a>,
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct KernelPlace<'a> {
    pub site: u32,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub block: [u32; 3],
    /// For an access, that of the request's lowest lane.
    pub thread: [u32; 3],
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ReadingKind<'a> {
    /// What the user's tool gave to `cuvet_record`.
    Record([u64; 3]),
    /// One lane's part in a request that `trace` logged.
    #[non_exhaustive]
    Access { lane: u32, address: u64, bytes: u32, writes: bool },
    /// As [`cuvet_traces::Probe::Counter`] or [`cuvet_traces::Probe::FloatCounter`].
    #[non_exhaustive]
    Counter { name: &'a str, index: Option<u32>, label: Option<&'a str>, value: Amount, change: Amount },
}

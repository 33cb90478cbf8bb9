//! What a trace holds: calls, and facts about the processes that made them.
//!
//! The order of the variants and fields of `Fact` and the types inside it is the file format: only append variants.

use crate::library::{Library, LibraryStatus};
use crate::{CudaErrorKind, Location, Node, Op, PoolChange};
use serde::{Deserialize, Serialize};

/// The process and thread that an event came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    /// Numbers the trace's processes from 1. Unlike `pid` it is unique, and `exec` starts a new one.
    /// 0 is for facts about the trace as a whole.
    pub process: u32,
    pub pid: u32,
    /// Numbers the process's threads from 1. Unlike `tid` it is never reused. 0 is for facts about the process.
    pub thread: u32,
    pub tid: u32,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event<'a> {
    Call(Call<'a>),
    Fact(Fact<'a>),
}

/// A call of the driver or of a library that returned.
#[derive(Clone, Debug, PartialEq)]
pub struct Call<'a> {
    /// The exported symbol that ran, such as `cuMemcpyDtoH_v2_ptds`.
    pub function: &'a str,
    /// Nanoseconds since the Unix epoch.
    pub start: u64,
    /// Nanoseconds that the host spent in the call.
    pub duration: u64,
    /// The raw `CUresult`, or, for a call of the runtime in an imported trace, its `cudaError_t`.
    /// 0 for a library's call, which has a [`library_status`](Self::library_status) instead.
    pub code: u32,
    /// The number of the call's stack within its process, as [`Fact::Frame`] defines it; 0 if none was taken.
    pub stack: u32,
    pub op: Op<'a>,
}

impl Call<'_> {
    /// The driver's result. A library's status is never one: for its calls this is `Success`.
    pub fn result(&self) -> CudaErrorKind {
        CudaErrorKind::from_code(self.code)
    }

    /// The name of [`result`](Self::result) or, where the driver has none for a runtime call's code, the runtime's.
    /// For a library's status other than success, it is the library's own name.
    pub fn result_name(&self) -> String {
        if let Some(status) = self.library_status().filter(|status| status.code() != 0) {
            return status.to_string();
        }
        let runtime = crate::runtime_errors::name(self.code).filter(|_| self.function.starts_with("cuda"));
        runtime.map_or_else(|| self.result().to_string(), str::to_owned)
    }

    /// The number that [`result_name`](Self::result_name) names.
    pub fn result_code(&self) -> u32 {
        self.library_status().map_or(self.code, LibraryStatus::code)
    }

    /// `None` for a driver call, and for a library function that returns no status.
    pub fn library_status(&self) -> Option<LibraryStatus> {
        if let Op::Library(call) = &self.op { call.result() } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Fact<'a> {
    /// The first event of every process.
    Process {
        host: &'a str,
        parent_pid: u32,
        command: Vec<&'a str>,
        /// Made by `fork`, with no `exec` since.
        forked: bool,
    },
    /// The last event of a process, unless the trace is cut off. `time` is as in [`Call::start`].
    ProcessEnd {
        time: u64,
        ending: Ending,
    },
    /// Events are missing, so the trace is incomplete. `reason` is a sentence for the user.
    Gap {
        reason: &'a str,
    },
    /// The driver library that the process's calls go to.
    Driver {
        path: &'a str,
        simulated: bool,
    },
    /// Which physical device an ordinal means in this process. Precedes the first context made on the device.
    Device {
        ordinal: i32,
        uuid: [u8; 16],
    },
    /// Describes a `CUfunction` or `CUkernel`. Each thread has one before its first successful use of the handle,
    /// and again if the handle may have changed its meaning.
    Kernel {
        handle: u64,
        /// As the driver has it: mangled.
        name: Option<&'a str>,
        /// Where each parameter lies in [`Launch::parameters`](crate::Launch::parameters), if that is known.
        parameters: Option<Vec<Parameter>>,
    },
    /// The program looked up or linked a driver function that the shim cannot wrap: calls to it are not in the trace.
    Unrecorded {
        function: &'a str,
    },
    /// The thread was inside this call when its process ended.
    Unfinished {
        function: &'a str,
        start: u64,
    },
    /// The command that `cuvet record` ran.
    Command {
        command: Vec<&'a str>,
        ending: Ending,
    },
    /// The shim's options that add facts. Comes before a process's first call if either is on.
    Options {
        hash_uploads: bool,
        sync_launches: bool,
    },
    /// With `hash_uploads`: a hash of the bytes that a copy took from the host at `source` (its address plus offset),
    /// as they were when the call returned. Comes just before that call, on its thread.
    Uploaded {
        source: u64,
        hash: u64,
    },
    /// With `sync_launches` or `--guard`: the raw result of the shim's own wait for a launch of a kernel or graph, which is no wait
    /// of the program's. Comes just before that call, on its thread.
    LaunchWaited {
        code: u32,
    },
    /// What the driver allows a kernel. Comes just before the first launch of it that is refused, on its thread.
    KernelLimits {
        handle: u64,
        threads_per_block: u32,
        dynamic_shared_bytes: u32,
    },
    /// How many devices there are. Comes before the process's first call that failed with `InvalidDevice`.
    DeviceCount {
        count: i32,
    },
    /// The trace was converted from a profiler's file. Comes first. Its calls may be the CUDA runtime's, and its
    /// handles are numbers that the profiler or the importer chose.
    Imported {
        profiler: &'a str,
    },
    /// The source of the trace does not tell this, or not all of it. `reason` is a sentence for the user. Comes before
    /// the calls, except for [`Aspect::Work`] and [`Aspect::Waits`].
    Lacks {
        aspect: Aspect,
        reason: &'a str,
    },
    /// Defines the stack `number`, before its first use: this frame, called from the stack `caller` (0 for none).
    Frame {
        number: u32,
        caller: u32,
        kind: FrameKind,
        function: &'a str,
        file: Option<&'a str>,
        line: Option<u32>,
    },
    /// The thread enters a range that the program named. With `step`, it is one turn of the program's main loop.
    /// `id` is unique among the process's open ranges.
    RangeStart {
        id: u64,
        name: &'a str,
        time: u64,
        step: bool,
    },
    RangeEnd {
        id: u64,
        time: u64,
    },
    /// The device did some work. `call` is the number, from 1 in the process, of the earlier call that stands for it;
    /// with 0, no call does. `start` is as in [`Call::start`].
    Execution {
        call: u64,
        device: i32,
        stream: u64,
        start: u64,
        duration: u64,
        work: Node<'a>,
    },
    /// What an executable graph does, where the trace does not show how it was made. Precedes its first launch.
    Graph {
        exec: u64,
        nodes: Vec<Node<'a>>,
    },
    /// A stream that synchronizes with the legacy stream, where the trace does not show how it was made.
    BlockingStream {
        stream: u64,
    },
    /// From now on the process holds this much memory, in allocations that the trace does not show one by one.
    MemoryLevel {
        location: Location,
        bytes: u64,
        time: u64,
        stack: u32,
    },
    /// Defines the program or library `number`, before its first use. Frames and modules share one series of numbers.
    Module {
        number: u32,
        path: &'a str,
        /// Empty if it has none.
        build_id: Vec<u8>,
        /// Without a build id: the file's size, and when it was last changed, in Unix nanoseconds.
        stamp: Option<(u64, i64)>,
    },
    /// As [`Fact::Frame`], for machine code. `offset` is an address, as the module's file has them, inside the call.
    NativeFrame {
        number: u32,
        caller: u32,
        module: u32,
        offset: u64,
        /// The function there, and then those that it is inlined into. Empty in a spool, and if nothing is known.
        #[serde(borrow)]
        lines: Vec<SourceLine<'a>>,
    },
    /// The process's number in a distributed job, as its launcher gave it. Comes before the process's first call.
    Rank {
        rank: u32,
    },
    /// The NVTX domain of the range that the thread has just entered, unless that is the default one.
    RangeDomain {
        id: u64,
        domain: &'a str,
    },
    /// A moment that the program named. `domain` is empty for NVTX's default one.
    Mark {
        name: &'a str,
        domain: &'a str,
        time: u64,
    },
    /// The program's own allocator has changed a pool. `stack` is as in [`Call::stack`].
    Pool {
        #[serde(borrow)]
        change: PoolChange<'a>,
        stack: u32,
    },
    /// The thread's driver calls from here to its next [`Op::Library`] are made inside that call, of this function.
    InsideLibrary {
        library: Library,
        function: &'a str,
    },
    /// As [`Fact::Unrecorded`], for a library's function. The driver calls inside it are in the trace.
    UnrecordedInLibrary {
        library: Library,
        function: &'a str,
    },
    /// What instrumentation did or saw.
    Probe(#[serde(borrow)] crate::Probe<'a>),
    /// What `--redzone` or `--guard` did or saw.
    Redzone(#[serde(borrow)] crate::Redzone<'a>),
    /// With `--gpu-times`: the work of one call has no [`Fact::Execution`]. `why` is a phrase for the user.
    Untimed {
        why: &'a str,
    },
    /// A copy of NVTX has taken the shim for its tool.
    NvtxAttached,
    /// The driver moved pages of managed memory, which is no copy of the program's. `start` is as in [`Call::start`].
    Migration {
        from: Location,
        to: Location,
        bytes: u64,
        /// Such as `page-fault` or `prefetch`.
        cause: Option<&'a str>,
        start: u64,
        duration: u64,
    },
    /// A message of the driver's own log, from CUDA 12.9 on. Comes just before the call that failed, on its thread.
    DriverLog {
        message: &'a str,
    },
    /// The thread `tid`, which made the process's latest launch, was asleep when a host function began that a
    /// worker had queued after a copy. `stack` has its Python frames, or is 0.
    Asleep {
        tid: u32,
        stack: u32,
        /// The host function itself woke it.
        was_woken: bool,
        /// How long the host function had been queued, in nanoseconds.
        queued_nanos: u64,
    },
    /// The `cuvet record` that wrote the trace was one task of a launcher's job. Comes first.
    Task {
        /// The launcher's variable for the rank.
        variable: &'a str,
        rank: u32,
        /// The launcher's ids for the job and its step, where it gives any.
        job: &'a str,
    },
    /// The thread has left this call by an exception, a `longjmp` or its cancellation, so its arguments and its effect
    /// are unknown. Comes before the thread's next call. `library` is `None` for the driver.
    Abandoned {
        library: Option<Library>,
        function: &'a str,
    },
    /// In a spool: the next bytes of the PTX, fatbin or cubin that has the hash `image`.
    ImagePart {
        image: u64,
        bytes: &'a [u8],
    },
    /// In a spool: the kernel of the thread's next [`Fact::Kernel`] is in this image.
    InImage {
        image: u64,
    },
    /// What the kernel's code says. Comes just after its [`Fact::Kernel`].
    KernelCode {
        handle: u64,
        code: crate::KernelCode,
    },
    /// What the thread's next call of NCCL asks of the other ranks. Comes before that call has returned.
    Request(crate::library::Request),
    /// More about the thread's [`Fact::Unfinished`], which comes next. `stack` is as in [`Call::stack`].
    Pending {
        stack: u32,
        subject: crate::Subject,
    },
    /// The process was running when its spool was read, which is the time of its [`Fact::ProcessEnd`].
    StillRunning,
    /// `cuvet record` got this signal, which asks a job to stop. The job may have handled it and exited well.
    Interrupted {
        signal: i32,
    },
    /// What `--check-host` saw.
    HostCheck(#[serde(borrow)] crate::HostCheck<'a>),
    /// The thread spent this time with no call, most of it in `stack`. `start` is as in [`Call::start`].
    HostWork {
        stack: u32,
        start: u64,
        duration: u64,
    },
    /// The process is outside the recording's window: before it, or with `has_ended` after it. Before it, the trace has
    /// the calls that make and end objects, and only some of the others. `time` is as in [`Call::start`].
    OutsideWindow {
        has_ended: bool,
        time: u64,
    },
    /// From here on all the process's calls are in the trace.
    InsideWindow {
        time: u64,
    },
    /// Stands for the text of a line that a frame or a probe names, so that a later edit shows.
    SourceChecksum {
        file: &'a str,
        line: u32,
        checksum: Checksum,
    },
    /// The driver began with `CUDA_LAUNCH_BLOCKING=1`, so a launch returns its own kernel's fault.
    LaunchesBlock,
    /// A record of a kind that a later release added.
    #[serde(other)]
    Unknown,
}

/// Something that a recording by the shim tells, and another source may not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Aspect {
    /// Pointers, kernel parameters, handles, contexts and the order between streams. What is unknown is 0.
    Arguments,
    /// Result codes. Every call has code 0.
    Results,
    /// How much device memory was live.
    DeviceMemory,
    /// How much host memory was pinned.
    PinnedMemory,
    /// What some launches and copies did.
    Work,
    /// What some waits were for.
    Waits,
    /// NVTX ranges, marks and pools. Comes before the first call of each process that lacks them.
    Annotations,
    /// The calls of a library that the program uses and the user left out. May come at any time.
    LibraryCalls,
    /// Whether some programs that could not be watched used CUDA, where nothing says that they did.
    Processes,
    /// The Python frames of stacks, since the interpreter cannot be read. May come at any time.
    PythonFrames,
    /// Some of the process's calls of the driver, which it has the means to make past the shim. May come at any time.
    DriverCalls,
    /// Everything but what one allocator did: launches, copies, waits, and the memory that other code took.
    AllButAllocator,
    /// The memory before the trace's first event, by when some had been allocated.
    EarlierMemory,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FrameKind {
    /// A function of the program, in any language.
    Code,
    /// A framework's operator, such as `aten::item`.
    Operator,
    /// A range that the program named.
    Range,
    #[serde(other)]
    Unknown,
}

/// What debug information or a symbol tells of a place in machine code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceLine<'a> {
    /// Demangled.
    pub function: Option<&'a str>,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
}

/// Each is the low half of a CRC-32 of trimmed lines, with its lowest bit set; 0 if the file changed during the run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum {
    pub of_line: u16,
    pub of_file: u16,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ending {
    /// Nothing saw it end: it was killed, crashed, or is still running.
    Unseen,
    Exit(i32),
    Exec,
    Signal(i32),
}

impl Ending {
    /// What `timeout` exits with once it has stopped its command.
    pub const TIMED_OUT: Self = Self::Exit(124);

    /// Whether SIGHUP, SIGINT or SIGTERM asked it to stop. A handler or a shell passes that on as 128 more.
    pub fn was_asked_to_stop(self) -> bool {
        let signals = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM];
        signals.into_iter().any(|signal| self == Self::Signal(signal) || self == Self::Exit(128 + signal))
    }
}

/// The bytes of one kernel parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    pub offset: u32,
    pub size: u32,
}

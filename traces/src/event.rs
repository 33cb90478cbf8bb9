//! What a trace holds: calls, and facts about the processes that made them.
//!
//! The order of the variants and fields of `Fact` and the types inside it is the file format: only append variants.

use crate::{CudaErrorKind, Op};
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

/// A driver call that returned.
#[derive(Clone, Debug, PartialEq)]
pub struct Call<'a> {
    /// The exported symbol that ran, such as `cuMemcpyDtoH_v2_ptds`.
    pub function: &'a str,
    /// Nanoseconds since the Unix epoch.
    pub start: u64,
    /// Nanoseconds that the host spent in the call.
    pub duration: u64,
    /// The raw `CUresult`.
    pub code: u32,
    /// The number of the call's stack within its process; 0 if none was taken.
    pub stack: u32,
    pub op: Op<'a>,
}

impl Call<'_> {
    pub fn result(&self) -> CudaErrorKind {
        CudaErrorKind::from_code(self.code)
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
    ProcessEnd { time: u64, ending: Ending },
    /// Events are missing, so the trace is incomplete. `reason` is a sentence for the user.
    Gap { reason: &'a str },
    /// The driver library that the process's calls go to.
    Driver { path: &'a str, simulated: bool },
    /// Which physical device an ordinal means in this process. Precedes the first context made on the device.
    Device { ordinal: i32, uuid: [u8; 16] },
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
    Unrecorded { function: &'a str },
    /// The thread was inside this call when its process ended.
    Unfinished { function: &'a str, start: u64 },
    /// The command that `cuvet record` ran.
    Command { command: Vec<&'a str>, ending: Ending },
    /// The shim's options that add facts. Comes before a process's first call if either is on.
    Options { hash_uploads: bool, sync_launches: bool },
    /// With `hash_uploads`: a hash of the bytes that a copy took from the host at `source` (its address plus offset),
    /// as they were when the call returned. Comes just before that call, on its thread.
    Uploaded { source: u64, hash: u64 },
    /// With `sync_launches`: the raw result of the shim's own wait for a launch of a kernel or graph, which is no wait
    /// of the program's. Comes just before that call, on its thread.
    LaunchWaited { code: u32 },
    /// What the driver allows a kernel. Comes just before the first launch of it that is refused, on its thread.
    KernelLimits { handle: u64, threads_per_block: u32, dynamic_shared_bytes: u32 },
    /// How many devices there are. Comes before the process's first call that failed with `InvalidDevice`.
    DeviceCount { count: i32 },
    /// A record of a kind that a later release added.
    #[serde(other)]
    Unknown,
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

/// The bytes of one kernel parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    pub offset: u32,
    pub size: u32,
}

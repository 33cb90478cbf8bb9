//! The layout of a spool: the file that one process writes through shared mappings while it runs.
//!
//! This module is how the shim and the launcher share that layout with the reader; it is not a stable interface.
//!
//! # Layout
//!
//! An empty spool means that a process could not be recorded at all.
//!
//! A **sealed** value is its checksum and then the value with fixed-width integers (u32 variant numbers, u64 lengths).
//! A **moment** is a u64 of ticks and a u64 of `CLOCK_MONOTONIC` nanoseconds. The first 4096 bytes are the header:
//!
//! | Offset | Holds |
//! |---|---|
//! | 0, 8 | `CUVETSPL`; u32 version |
//! | 12 | u32: the `errno` that stopped the recording (`ESTALE` if the spool was replaced), 2³⁰ if the size limit did, or 0; bit 31 is set if a call was skipped |
//! | 16, 24 | u64: the number of chunks begun; u64: the end of the furthest one |
//! | 32 | sealed, or zeros: the moment of the end, whether the parent has collected the process, and its `Ending` |
//! | 80 | sealed, or zeros: u64 `CLOCK_MONOTONIC` nanoseconds at which `cuvet record` saw the process dying |
//! | 96 | sealed: u32 pid, u32 parent's pid, whether forked, the moment of opening, and that as u64 Unix nanoseconds |
//! | 160 | sealed: the host's name, and as many words of the command line as fit in 3000 bytes |
//!
//! Chunks follow, each a multiple of 4096 bytes, at most 16 MiB, and of one thread. A page that starts with four zeros
//! is unused.
//!
//! | Offset | Holds |
//! |---|---|
//! | 0 | `CHNK` |
//! | 4 | sealed: u32s for the chunk's size, thread number, tid and place among the thread's chunks; a moment |
//! | 40 | u32 length of the finished frames and u32 checksum of them, stored together after each frame |
//! | 48, 56 | u32: 1 + the number of the function that the thread is inside, or 0; u64: the ticks at which it began |
//! | 52 | u32: 1 once the thread has left the chunk |
//! | 64 | frames |
//! | the last 16 bytes | of the call that the thread is inside: u32 stack number; u32 kind of its first handle (0 none, 1 context, 2 stream, 3 event, 4 function, 5 executable graph); u64 handle |
//!
//! Each frame has two integers before its record, within its length: the signed ticks from the end of the chunk's
//! previous frame (at first, from 0) to its start, and twice its duration, plus 1 if it is ordered by its end. A tick's
//! length comes from the opening moment and the latest one.
//!
//! `fixed` and `patches` describe the shorter kinds of frames. The time of a range, mark or pool change is 0 in a
//! spool, and the reader takes it from the frame.
//!
//! # Archives
//!
//! `cuvet record` appends each chunk that its thread has left to `HOST-MACHINE-PID-N.archive`, and then punches a hole
//! for it in the spool. An entry is a sealed u64 offset in the spool, u32 stored size and the chunk's 64-byte header,
//! and then the chunk's frames as one zstd frame. A reader takes a chunk from the archive if its entry is whole, and
//! else from the spool. It holds a shared `flock` on the folder, and a chunk moves only under an exclusive one.
//!
//! With a size limit, `HOST-MACHINE.quota` holds two u64s: the bytes in use, and the highest limit that was reached.
//! Readers ignore it.

pub mod executable;
pub mod fixed;
mod folder;
pub mod patches;
pub mod pending;
mod quota;
mod shared_words;
pub mod window;

#[cfg(feature = "files")]
pub use crate::files::{Archiver, Follower, Pass, spools_in};
pub use crate::record::{MAX_RECORD_BYTES, Record, put_frame};
pub use folder::{Folder, host_name, monotonic_ns};
pub use quota::Quota;

use crate::library::{LibraryCall, LibraryOp};
use crate::{Ending, Op};
use serde::{Deserialize, Serialize};

pub const MAGIC: [u8; 8] = *b"CUVETSPL";
pub const VERSION: u32 = 3;
/// Version 3 only adds kinds of frames.
pub const OLDEST_VERSION: u32 = 2;
pub const EXTENSION: &str = "spool";
/// An empty file that `cuvet record` keeps beside the spools until its command has ended.
pub const UNFINISHED: &str = "unfinished";

/// The entries of the manifest that `cuvet record` keeps. Each is a NUL, its kind, a path and a line feed.
pub mod manifest {
    pub const SPOOL: u8 = b'+';
    /// A statically linked program was started.
    pub const STATIC: u8 = b's';
    /// Another kind of program was started that does not get the shim.
    pub const UNRECORDED: u8 = b'u';
}

/// The file's header takes one page, and chunks are whole pages.
pub const PAGE: usize = 4096;

/// Offsets in the file's header.
pub mod header {
    pub const VERSION: usize = 8;
    /// u32: the `errno` that stopped the recording, or [`SIZE_LIMIT`], or 0; plus [`SKIPPED_CALL`].
    pub const LOST: usize = 12;
    pub const SIZE_LIMIT: u32 = 1 << 30;
    /// Set if a thread made a call while it was in the middle of recording another.
    pub const SKIPPED_CALL: u32 = 1 << 31;
    /// u64: how many chunks have been begun.
    pub const CHUNKS: usize = 16;
    /// u64: the end of the furthest chunk that has been begun.
    pub const LENGTH: usize = 24;
    /// A sealed [`End`](super::End), or zeros.
    pub const END: usize = 32;
    /// A sealed u64, or zeros: when, on `CLOCK_MONOTONIC`, the process was first seen to be dying.
    pub const DYING: usize = 80;
    /// A sealed [`Identity`](super::Identity).
    pub const IDENTITY: usize = 96;
    /// u64: the [start](super::window::START) of a recording that has a window, or 0. `Identity` ends before it.
    pub const WINDOW: usize = 152;
    /// A sealed [`Description`](super::Description).
    pub const DESCRIPTION: usize = 160;
}

/// Offsets in a chunk, which holds frames of one thread.
pub mod chunk {
    /// The u32 at offset 0, stored once the rest of the chunk's header is there.
    pub const MAGIC: u32 = u32::from_le_bytes(*b"CHNK");
    /// A sealed [`ChunkHead`](super::ChunkHead).
    pub const HEAD: usize = 4;
    /// u64: the length of the finished frames in its low half and their CRC-32C in its high half.
    pub const COMMIT: usize = 40;
    /// u32: 1 + the number of the function that the thread is in, or 0.
    pub const PENDING_FUNCTION: usize = 48;
    /// u32: 1 once the thread will store nothing more in the chunk.
    pub const CLOSED: usize = 52;
    /// u64: the ticks at which that call began.
    pub const PENDING_START: usize = 56;
    pub const FRAMES: usize = 64;
}

/// What [`header::LOST`] holds when `cause` has stopped the recording.
pub fn stop_code(cause: &std::io::Error) -> u32 {
    cause.raw_os_error().unwrap_or(libc::EIO) as u32
}

/// Why the recording of a process stopped, if its [`header::LOST`] says that it did.
pub fn stop_reason(lost: u32) -> Option<String> {
    match lost & !header::SKIPPED_CALL {
        0 => None,
        header::SIZE_LIMIT => Some("the recording reached its size limit (--max-size or CUVET_MAX_SIZE)".into()),
        errno if errno == libc::ESTALE as u32 => Some("its spool was replaced by another file".into()),
        errno => Some(std::io::Error::from_raw_os_error(errno as i32).to_string()),
    }
}

/// Whether this is the command line of a helper that frameworks leave behind, and that at most asks about the devices.
pub fn is_idle_helper(command: &[String]) -> bool {
    const MARKS: [&str; 3] = [".resource_tracker", "multiprocessing.forkserver", "_inductor/compile_worker"];
    command.iter().any(|word| MARKS.iter().any(|mark| word.contains(mark)))
}

/// One moment on both the shim's clock and `CLOCK_MONOTONIC`. Two of them give the length of a tick.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Moment {
    pub ticks: u64,
    pub monotonic_ns: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    pub parent_pid: u32,
    pub forked: bool,
    pub opened: Moment,
    pub opened_unix_ns: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Description<'a> {
    pub host: &'a str,
    pub command: Vec<&'a str>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct End {
    /// `ticks` is 0 if only the parent saw the end.
    pub at: Moment,
    /// The parent has collected the process, so a later one with the same id is another.
    pub reaped: bool,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ChunkHead {
    pub bytes: u32,
    pub thread: u32,
    pub tid: u32,
    /// Counts the thread's chunks from 0.
    pub sequence: u32,
    pub begun: Moment,
}

/// What stands before the record in a spool's frame. Times are in ticks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timing {
    /// From the end of the chunk's previous frame, or from 0. Negative if that one ran inside this call.
    pub gap: i64,
    /// Twice the duration, plus 1 if the call takes its place among other threads' by its end, not its start.
    pub duration_and_order: u64,
}

/// Whether a call is ordered by its end. What makes an address or handle comes after the release that made it
/// available, and a failure after its cause, even where the calls overlap in time.
#[inline(always)]
pub fn ordered_by_end(code: u32, op: &Op) -> bool {
    use Op::*;
    code != 0
        || matches!(
            op,
            Alloc(_)
                | Pool { .. }
                | AddressReserve { .. }
                | PhysicalCreate { .. }
                | PhysicalImport { .. }
                | Map { .. }
                | ArrayCreate { .. }
                | ContextCreate { .. }
                | PrimaryRetain { .. }
                | GreenContextCreate { .. }
                | ModuleLoad { .. }
                | LibraryModule { .. }
                | KernelFunction { .. }
                | Global { .. }
                | StreamCreate { .. }
                | EventCreate { .. }
                | EventImport { .. }
                | CaptureEnd { .. }
                | GraphCreate { .. }
                | GraphClone { .. }
                | NodeAdd { .. }
                | GraphInstantiate { .. }
                | Library(LibraryCall { op: LibraryOp::Create { .. } | LibraryOp::Connect { .. }, .. })
        )
}

/// Writes a CRC-32C and then `value`, with fixed-width integers, if they fit. Allocates nothing.
pub fn seal(value: &impl Serialize, room: &mut [u8]) -> Option<()> {
    let (checksum, body) = room.split_first_chunk_mut::<4>()?;
    let length = bincode::serde::encode_into_slice(value, body, bincode::config::legacy()).ok()?;
    *checksum = crc32c::crc32c(&body[..length]).to_le_bytes();
    Some(())
}

/// Reads what [`seal`] wrote, if it is intact.
pub fn unseal<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
    let (checksum, body) = bytes.split_first_chunk::<4>()?;
    let (value, length) = bincode::serde::borrow_decode_from_slice(body, bincode::config::legacy()).ok()?;
    (crc32c::crc32c(&body[..length]) == u32::from_le_bytes(*checksum)).then_some(value)
}

//! Reading traces in both their forms, a packed file and a folder of spools, and writing packed files.

mod archiver;
mod block;
mod chunk;
mod device_times;
mod expansion;
mod folder;
mod follower;
mod hot_calls;
mod liveness;
mod packed;
mod redaction;
mod spool_file;
mod spool_thread;
mod writer;

pub use archiver::{Archiver, Pass};
pub use folder::spools_in;
pub use follower::Follower;
pub use redaction::Redactor;
pub use writer::Writer;

use crate::{Event, Origin};
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

/// Hands each event of the trace at `path` to `visit`, until that breaks. `path` is a packed file (which may be a
/// pipe), a folder of spools, or one spool.
///
/// A process's events come in an order that agrees with what happened before what among its threads. Processes
/// interleave so that their allocations, frees and ends are in time order.
///
/// The trace is incomplete exactly if it yields a [`Fact::Gap`](crate::Fact::Gap), as a cut-off file does after what
/// it holds. Damage is an error, which can come after some events.
pub fn read(path: &Path, visit: &mut dyn FnMut(Origin, &Event) -> ControlFlow<()>) -> Result<(), ReadError> {
    let outcome = if path.is_dir() { folder::read(path, visit) } else { packed::read(path, visit) };
    settle(outcome)
}

/// As [`read`], for a file that is already open: the first bytes of a pipe can be looked at only once.
pub fn read_opened(
    path: &Path,
    input: impl io::Read,
    visit: &mut dyn FnMut(Origin, &Event) -> ControlFlow<()>,
) -> Result<(), ReadError> {
    settle(packed::read_opened(path, input, visit))
}

fn settle(outcome: Result<(), Stop>) -> Result<(), ReadError> {
    match outcome {
        Ok(()) | Err(Stop::Asked) => Ok(()),
        Err(Stop::Failed(error)) => Err(error),
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    #[error("cannot read {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("{path} is empty; record the program again with `cuvet record`")]
    Empty { path: PathBuf },
    #[error(
        "{path} is not a cuvet trace; give a file that `cuvet record` wrote, a CUVET_OUTPUT folder, a PyTorch \
         profiler's JSON or an Nsight Systems SQLite export"
    )]
    Foreign { path: PathBuf },
    #[error(
        "{path} holds no spool files: either it is not a CUVET_OUTPUT folder, or no process made a CUDA call under \
         the shim"
    )]
    NoSpools { path: PathBuf },
    #[error(
        "{path} has format version {version}, which this cuvet does not read: upgrade cuvet, or, if none newer wrote \
         it, the file is corrupt"
    )]
    Version { path: PathBuf, version: u32 },
    #[error("{path} is corrupt near byte {offset}: {what}; copy or record it again")]
    Corrupt { path: PathBuf, offset: u64, what: &'static str },
    #[error("{path} is over a limit near byte {offset}: {what}. cuvet writes no such file; record it again")]
    OverLimit { path: PathBuf, offset: u64, what: &'static str },
}

impl ReadError {
    fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }

    #[cold]
    fn corrupt(path: &Path, offset: u64, what: &'static str) -> Self {
        Self::Corrupt { path: path.into(), offset, what }
    }

    fn check_version(path: &Path, version: u32, known: std::ops::RangeInclusive<u32>) -> Result<(), Self> {
        known.contains(&version).then_some(()).ok_or_else(|| Self::Version { path: path.into(), version })
    }
}

type Visitor<'a> = dyn FnMut(Origin, &Event) -> ControlFlow<()> + 'a;

/// Why reading ended early.
enum Stop {
    Asked,
    Failed(ReadError),
}

impl From<ReadError> for Stop {
    fn from(error: ReadError) -> Self {
        Self::Failed(error)
    }
}

#[inline]
fn emit(visit: &mut Visitor, origin: Origin, event: Event) -> Result<(), Stop> {
    lend(visit, origin, &event)
}

#[inline]
fn lend(visit: &mut Visitor, origin: Origin, event: &Event) -> Result<(), Stop> {
    match visit(origin, event) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(()) => Err(Stop::Asked),
    }
}

fn emit_gap(visit: &mut Visitor, origin: Origin, reason: &str) -> Result<(), Stop> {
    emit(visit, origin, Event::Fact(crate::Fact::Gap { reason }))
}

/// The names of function numbers.
#[derive(Default)]
struct FunctionNames(Vec<Option<Box<str>>>);

impl FunctionNames {
    const LIMIT: u32 = 1 << 20;

    fn define(&mut self, number: u32, name: &str) -> Option<()> {
        (number < Self::LIMIT).then(|| {
            self.0.resize(self.0.len().max(number as usize + 1), None);
            self.0[number as usize] = Some(name.into());
        })
    }

    #[inline]
    fn get(&self, number: u32) -> Option<&str> {
        self.0.get(number as usize)?.as_deref()
    }
}

/// The `N` bytes at `offset`, which the caller knows to be there.
fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[offset + index])
}

//! Follows the driver's state through a trace, in one pass, and shows an [`Observer`] what each call did.
//!
//! Replay judges nothing and words nothing. Its memory grows with the objects that the program keeps alive, not with
//! its calls. It is a part of `cuvet-analyzer`, and has no supported interface of its own.

mod accounts;
mod actions;
mod collections;
mod communicators;
mod graphs;
mod instrumentation;
mod libraries;
mod loops;
mod memory;
mod objects;
mod process;
mod stacks;
mod streams;
mod timing;
mod totals;
mod usage;
mod uses;

pub use accounts::{
    Account, AccountId, Booking, Census, Gauge, Holder, Kind, Ledger, LeftAtExit, Peak, Pool, Timing, When, by_line,
    by_line_and_size,
};
pub use actions::{Action, Blocking, Occurrence};
pub use communicators::{Communication, Descent, Exchange, Member};
pub use graphs::{Capture, Effect, Outside, Span, is_about_capture};
pub use instrumentation::{
    Amount, Breach, Conflict, GuardUse, GuardedLaunch, KernelFigures, Launched, Line, ProbedKernel, Probes, ReadDoubt,
    Tools, Unchecked,
};
pub use libraries::is_accepted;
pub use loops::{
    Body, HARMLESS_SCALARS, Loop, LoopKind, Pile, Reads, Run, Series, Settings as LoopSettings, Track, Trend,
};
pub use memory::{Access, Argument, Block, Direction, Former, Race, UnwrittenRead};
pub use objects::{
    ContextId, Geometry, Launchable, LaunchableId, Life, Object, Resource, handles_of, stream_of, words_of,
};
pub use process::{Failure, Moment, Observer, Obstacle, Process, Replay, Selection, Submitted, Suspect, Unreturned};
pub use stacks::{Asker, Frame, Location, Mark, Site, Source, TENSOR_ALLOCATOR, end_of, ownership, range_names};
pub use streams::{Doubt, MissedWait, StreamName, StreamPosition};
pub use timing::{DeviceTime, ELSEWHERE_NANOS, Fix, Idle, IdleCause, NAMED_ELSEWHERE_NANOS, Prediction, Relation};
pub use totals::{Activity, EmptyPart, Exit, Identity, Tallies, Totals, Transfers, Unseen, WindowUse};
pub use usage::{Figure, Watch};
pub use uses::{Act, Role, Use, bytes_of};
pub use uses::{HostAct, HostGap, HostRace, HostUse};

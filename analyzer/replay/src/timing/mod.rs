//! Sets the host's calls beside the device's work, where the trace has device times.
//!
//! The calls that give the device work or hold up the host are logged (`log`). The log is cut into segments. Each is swept
//! once for the devices' busy and idle time (`idle`), and a bounded sample of them is kept, to be replayed without
//! some of their waits (`segment`, `what_if`).

mod idle;
mod log;
mod segment;
mod what_if;

pub use idle::{DeviceTime, Idle, IdleCause, Relation};
pub(crate) use log::{Activity, Elsewhere, Role};
pub use what_if::{Fix, Prediction};

use crate::stacks::Site;
use log::{Execution, Log};
use segment::Segment;
use std::ops::Range;

/// A host that takes this long from one submission to the next is doing something other than launching.
pub const ELSEWHERE_NANOS: u64 = 500_000;
/// So is one that takes this long, if it is mostly in ranges or operators that launch nothing.
pub const NAMED_ELSEWHERE_NANOS: u64 = 100_000;
/// The calls of a segment. The log holds as many again, since a device time comes later than its call.
const SEGMENT_CALLS: usize = 1 << 15;
/// With more than this many segments, every second one is dropped.
const KEPT_SEGMENTS: usize = 16;
/// `--gpu-times` has given a device time, or said why not, well before this many calls are logged.
const PATIENCE: usize = 1 << 13;

#[derive(Default)]
pub struct Timeline {
    /// The trace has shown no device time, so nothing is logged until it does.
    is_off: bool,
    expects_times: bool,
    /// What the call in hand has done.
    pub(crate) activity: Activity,
    log: Log,
    sweep: idle::Sweep,
    kept: Vec<Segment>,
    segments: usize,
    /// Of every 2 to this power of segments, one is kept.
    thinned: u32,
    submissions: u64,
    untimed: u64,
}

impl Timeline {
    #[inline(always)]
    pub(crate) fn is_on(&self) -> bool {
        !self.is_off
    }

    /// Whether the trace has device times, or says why some are missing.
    pub fn expects_times(&self) -> bool {
        self.expects_times
    }

    pub(crate) fn expect_times(&mut self) {
        (self.is_off, self.expects_times) = (false, true);
    }

    /// Takes the call that [`Self::activity`] describes. `serial` is the first that its work can have.
    pub(crate) fn call(&mut self, site: &Site, end: u64, serial: u64) {
        self.log.add(std::mem::take(&mut self.activity), site, end, serial);
        if self.log.entries.len() >= PATIENCE && !self.expects_times {
            *self = Self { is_off: true, ..Self::default() };
        } else if self.log.entries.len() >= 2 * SEGMENT_CALLS {
            self.cut(SEGMENT_CALLS, self.log.entries[SEGMENT_CALLS].start);
        }
    }

    /// Counts work that is left out, between two parts that are not.
    pub(crate) fn miss(&mut self, submissions: u64) {
        if self.expects_times {
            (self.submissions, self.untimed) = (self.submissions + submissions, self.untimed + submissions);
        }
    }

    pub(crate) fn elsewhere(&mut self, elsewhere: Elsewhere) {
        self.log.note(elsewhere);
    }

    pub(crate) fn begin_range(&mut self, id: u64, name: &str, time: u64) {
        self.log.begin_range(id, name, time);
    }

    pub(crate) fn end_range(&mut self, id: u64, time: u64) {
        self.log.end_range(id, time);
    }

    pub(crate) fn execution(&mut self, call: u64, device: i32, time: Range<u64>, kind: WorkKind) {
        self.expect_times();
        self.log.add_execution(Execution { call, device, start: time.start, end: time.end, kind });
        // A graph's launch has many.
        if self.log.executions.len() >= 4 * SEGMENT_CALLS {
            self.log.executions.sort_by_key(|it| it.start);
            let until = self.log.executions[2 * SEGMENT_CALLS].start.saturating_add(1);
            self.cut(self.log.entries.partition_point(|it| it.start < until), until);
        }
    }

    /// Takes the oldest calls out of the log, with the work that began before `until`.
    fn cut(&mut self, calls: usize, until: u64) {
        let (entries, executions) = self.log.take(calls, until);
        self.submissions += entries.iter().filter(|it| it.submits).count() as u64;
        self.untimed += entries.iter().filter(|it| it.submits && !it.is_timed).count() as u64;
        let segment = Segment::new(&entries, &executions, until, &mut self.sweep);
        debug_assert!(what_if::reproduces(&segment));
        if self.segments.is_multiple_of(1 << self.thinned) {
            if self.kept.len() == KEPT_SEGMENTS {
                self.kept = std::mem::take(&mut self.kept).into_iter().step_by(2).collect();
                self.thinned += 1;
            }
            self.kept.push(segment);
        }
        self.segments += 1;
    }

    /// The process has made its last call.
    pub(crate) fn end(&mut self) {
        if self.expects_times {
            self.cut(self.log.entries.len(), u64::MAX);
        }
    }

    /// An empty one, for the calls that follow.
    pub(crate) fn continued(&self) -> Self {
        Self { is_off: self.is_off, expects_times: self.expects_times, ..Self::default() }
    }

    /// Whether so much work has no device time that the device would seem idle while it ran.
    pub(crate) fn has_holes(&self) -> bool {
        20 * self.untimed > self.submissions
    }

    /// Empty without device times. Complete once the process has ended.
    pub(crate) fn devices(&self, (pid, rank): (u32, Option<u32>)) -> impl Iterator<Item = DeviceTime> {
        let devices = self.sweep.devices().into_iter().filter(|_| !self.has_holes());
        devices.map(move |it| DeviceTime { pid, rank, ..it })
    }

    /// Replays the calls that `threads` made during `spans` of the host's time, with these fixes made. `None` if no
    /// part of them was kept with its device times.
    pub fn predict(&self, spans: &[Range<u64>], threads: &dyn Fn(u32) -> bool, fixes: &[Fix]) -> Option<Prediction> {
        let mut total = Prediction::default();
        for segment in self.kept.iter().filter(|_| !self.has_holes()) {
            spans.iter().for_each(|span| what_if::replay(segment, span, threads, fixes, &mut total));
        }
        (total.operations > 0 && total.host_nanos > 0).then_some(total)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WorkKind {
    Computing,
    /// A kernel of NCCL's, which runs for as long as it waits for the other ranks.
    Collective,
}

//! Whether anything orders one piece of work before another.
//!
//! The question comes up only when two streams touch the same memory, and is answered by a search of the edges that no
//! wait has covered. Wherever replay has had to forget something, it errs towards order.
//!
//! The answer is unknown if one of these lies between the two:
//!
//! - a value wait, an IPC or launch event or an external semaphore; or after the first, a host function or a write to a
//!   flag, which is a copy or memset of up to 16 pinned bytes, or a kernel with a pinned argument;
//! - a kernel whose PTX polls memory in a loop, or that has no PTX and whose module has `__device__` variables;
//! - a kernel of unknown code, and work on the other stream that may share a flag with it: another such kernel or a
//!   write of up to 16 bytes in the same allocation, or anything in its last 256 bytes;
//! - a stream or context that the trace does not show being made, a gap, or a wait that the shim cannot wrap.

use super::{StreamId, StreamPosition, Streams};
use crate::objects::ContextId;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::mem;

/// How many edges the searches may follow for each piece of work, and how many more in advance.
const EDGES_PER_SUBMISSION: u64 = 4;
const DEBT_LIMIT: u64 = 1 << 20;
/// How many other streams a stream keeps a shortcut to.
const SHORTCUT_LIMIT: usize = 4096;

/// What may be true of work that no wait has covered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Assumption {
    /// A call that is allowed to wait for it has returned.
    Waited,
    /// A host function or a value write comes after it, and may have told the host.
    Signalled,
    /// The shim's own wait found no fault in it.
    Harmless,
}

/// Why the trace cannot say whether two uses of memory are ordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    HiddenOrder,
    HostSignal,
    DeviceSignal,
    UnseenStream,
    UnknownEdges,
    MissingCalls,
    TooTangled,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Precedence {
    Before,
    Unordered,
    Unknown(Doubt),
}

/// A stream's part in the answers.
#[derive(Default)]
pub(super) struct Knowledge {
    /// By [`Assumption`], the serial up to which it is made.
    assumed: [u64; 3],
    /// Work up to this serial may come after work that the trace does not link it to.
    adrift: Option<(u64, Doubt)>,
    /// Edges from before this serial may have been moved to it.
    pub thinned_at: u64,
    /// For another stream: from the first serial on, this stream's work comes after that one's up to the second.
    shortcuts: RefCell<FxHashMap<StreamId, (u64, u64)>>,
}

impl Knowledge {
    pub fn set_adrift(&mut self, until: u64, doubt: Doubt) {
        self.adrift = self.adrift.max(Some((until, doubt)));
    }

    pub fn note_edge(&self, from: u64, to: StreamPosition) {
        let mut shortcuts = self.shortcuts.borrow_mut();
        if shortcuts.len() == SHORTCUT_LIMIT {
            shortcuts.clear();
        }
        let shortcut = shortcuts.entry(to.stream).or_default();
        if to.serial > shortcut.1 {
            *shortcut = (from, to.serial);
        }
    }

    fn leads(&self, from: u64, to: StreamPosition) -> bool {
        self.shortcuts.borrow().get(&to.stream).is_some_and(|&(since, serial)| since <= from && serial >= to.serial)
    }
}

#[derive(Default)]
pub(super) struct Search {
    debt: u64,
    repaid_at: u64,
    ahead: Vec<StreamPosition>,
    /// The serial up to which each stream's edges have been followed.
    followed: FxHashMap<StreamId, u64>,
}

impl Streams {
    /// Whether `earlier` comes before `later`, or, without that, before what the host does now.
    pub fn precedence(&self, earlier: StreamPosition, later: Option<StreamPosition>) -> Precedence {
        if later.is_some_and(|later| later.stream == earlier.stream) || self.is_settled(earlier) {
            return Precedence::Before;
        }
        let found = later.map_or(Some(false), |later| self.search(earlier, later));
        let adrift = |position: StreamPosition| self.adrift(position.stream);
        let doubt = (self.horizon.filter(|&(serial, _)| earlier.serial <= serial).map(|(_, doubt)| doubt))
            .or_else(|| adrift(earlier))
            .or_else(|| later.and_then(adrift))
            .or(self.is_assumed(earlier, Assumption::Signalled).then_some(Doubt::HostSignal));
        match (found, doubt) {
            (Some(true), _) => Precedence::Before,
            (_, Some(doubt)) => Precedence::Unknown(doubt),
            (None, None) => Precedence::Unknown(Doubt::TooTangled),
            (Some(false), None) => Precedence::Unordered,
        }
    }

    /// From now on, answers as if a wait had ordered the two, so that one missing wait makes one race.
    pub(crate) fn pretend_order(&self, earlier: StreamPosition, later: StreamPosition) {
        self.streams[later.stream.0].knowledge.note_edge(later.serial, earlier);
    }

    /// Whether the position comes before all that any thread does from now on. Threads tell each other what they have
    /// waited for by means that the trace does not show.
    pub(crate) fn is_settled(&self, position: StreamPosition) -> bool {
        self.is_finished(position) || self.is_assumed(position, Assumption::Waited)
    }

    /// Whether a fault that the driver reports now can come from the work at this position.
    pub fn may_have_faulted(&self, position: StreamPosition) -> bool {
        !self.is_finished(position) && !self.is_assumed(position, Assumption::Harmless)
    }

    fn is_assumed(&self, position: StreamPosition, assumption: Assumption) -> bool {
        self.streams
            .get(position.stream.0)
            .is_some_and(|it| position.serial <= it.knowledge.assumed[assumption as usize])
    }

    /// Makes an assumption about a position and all that comes before it.
    pub(crate) fn assume(&mut self, position: StreamPosition, assumption: Assumption) {
        self.waits.iter_mut().filter(|_| assumption == Assumption::Waited).for_each(|waits| waits.push(position));
        self.reached.push(position);
        while let Some(position) = self.reached.pop() {
            if self.is_finished(position) || self.is_assumed(position, assumption) {
                continue;
            }
            if assumption != Assumption::Harmless {
                self.note_host_learns(position.stream);
            }
            let stream = &mut self.streams[position.stream.0];
            let since = mem::replace(&mut stream.knowledge.assumed[assumption as usize], position.serial);
            self.reached.extend(stream.edges_between(since, position.serial));
        }
    }

    /// A call may have waited for the whole context.
    pub(crate) fn assume_idle(&mut self, context: ContextId) {
        let end = self.end_of_context(context);
        self.assume(end, Assumption::Waited);
    }

    /// A wait for a blocking stream may be one for the legacy stream too.
    pub(crate) fn assume_legacy_idle(&mut self, waited: StreamId) {
        if self.streams[waited.0].blocking {
            let legacy = self.group(self.context_of(waited)).legacy;
            self.assume(StreamPosition { stream: legacy, serial: self.streams[legacy.0].last }, Assumption::Waited);
        }
    }

    /// The stream may wait here for anything, and may tell the host that it got here.
    pub(crate) fn submit_hidden(&mut self, id: StreamId) {
        let position = self.submit(id);
        self.assume(position, Assumption::Signalled);
        self.set_adrift(id, position.serial, Doubt::HiddenOrder);
    }

    /// Until these positions have finished, their streams may be ordered in ways that the trace does not show.
    pub(crate) fn set_adrift_at(&mut self, positions: [StreamPosition; 2], doubt: Doubt) {
        positions.into_iter().for_each(|position| self.set_adrift(position.stream, position.serial, doubt));
    }

    pub(super) fn set_adrift(&mut self, id: StreamId, until: u64, doubt: Doubt) {
        self.streams[id.0].knowledge.set_adrift(until, doubt);
    }

    pub(crate) fn adrift(&self, id: StreamId) -> Option<Doubt> {
        self.streams.get(id.0)?.adrift()
    }

    /// What the host learns of a stream that is adrift, it may learn of any work so far.
    pub(crate) fn note_host_learns(&mut self, id: StreamId) {
        if let Some(doubt) = self.adrift(id) {
            self.doubt_the_past(doubt);
        }
    }

    /// Any work so far may come before all that follows.
    pub(crate) fn doubt_the_past(&mut self, doubt: Doubt) {
        self.doubt_until(self.serial, doubt);
    }

    pub(crate) fn doubt_until(&mut self, serial: u64, doubt: Doubt) {
        self.horizon = self.horizon.max(Some((serial, doubt)));
    }

    /// `None` if it would take too long.
    fn search(&self, earlier: StreamPosition, later: StreamPosition) -> Option<bool> {
        let start = &self.streams[later.stream.0].knowledge;
        let Search { debt, repaid_at, ahead, followed } = &mut *self.search.borrow_mut();
        *debt = debt
            .saturating_sub((self.serial - mem::replace(repaid_at, self.serial)).saturating_mul(EDGES_PER_SUBMISSION));
        ahead.clear();
        followed.clear();
        ahead.push(later);
        while let Some(StreamPosition { stream: id, serial }) = ahead.pop() {
            let stream = &self.streams[id.0];
            if id == earlier.stream || stream.knowledge.leads(serial, earlier) {
                start.note_edge(later.serial, earlier);
                return Some(true);
            }
            // Edges lead back in time, so those from before `earlier` cannot reach it.
            let since = followed.entry(id).or_insert(earlier.serial);
            if serial > *since {
                for to in stream.edges_between(mem::replace(since, serial), serial) {
                    *debt = Some(*debt + 1).filter(|&debt| debt <= DEBT_LIMIT)?;
                    ahead.extend(Some(to).filter(|to| to.serial >= earlier.serial));
                }
            }
        }
        Some(false)
    }
}

impl super::Stream {
    pub(super) fn adrift(&self) -> Option<Doubt> {
        self.knowledge.adrift.filter(|&(until, _)| until > self.done).map(|(_, doubt)| doubt)
    }

    /// At least the edges that come after the first serial and not after the second.
    pub(super) fn edges_between(&self, since: u64, until: u64) -> impl Iterator<Item = StreamPosition> {
        let until = until.max(self.knowledge.thinned_at);
        let [first, end] = [since, until].map(|serial| self.edges.partition_point(|(at, _)| *at <= serial));
        self.edges.range(first..end).map(|(_, to)| *to)
    }
}

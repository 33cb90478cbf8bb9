//! Tells which of a thread's waits let the device run dry, and which readbacks it waits for.
//!
//! A query that succeeds is a wait if the same stream or event was `NotReady` since the thread's last launch. One that
//! succeeds at the first try is a wait only in a thread that has polled for a readback in that way, and has never
//! launched more work after a `NotReady`. If a thread is never told `NotReady`, a polling loop and a single look leave
//! the same trace: there is no finding, and `not_checked` says so.
//!
//! A wait for a readback is no stall while the thread's next iteration is queued and unfinished: the kernel before the
//! readback once more, or a later kernel with a readback of its own.

use super::{StreamPosition, Streams};
use crate::actions::{Action, Blocking, Occurrence, Tally};
use crate::collections::{MruMap, Paged};
use crate::objects::CodeId;
use crate::stacks::{Site, end_of};
use cuvet_traces::{Call, Op, Origin};
use std::collections::BTreeSet;
use std::mem;

/// How many streams and events a thread can be seen to poll at once.
const POLL_LIMIT: usize = 64;
/// How many call sites' waits a thread keeps apart from one launch to the next.
const SYNC_LIMIT: usize = 64;

/// A device-to-host copy, or several that were merged to save room.
#[derive(Clone)]
pub(crate) struct Readback {
    site: Site,
    blocking: Blocking,
    tally: Tally,
    position: StreamPosition,
    /// What the thread launched last before it.
    producer: Option<CodeId>,
}

impl Readback {
    pub fn absorb(&mut self, earlier: &Self) {
        self.tally.add(earlier.tally);
    }
}

/// What a thread does when a query says "not ready". It tells what a query that succeeds at once stands for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Habit {
    #[default]
    Unknown,
    /// It has asked again until a readback had finished, and never given up.
    Spins,
    /// It has launched more work instead.
    GivesUp,
}

#[derive(Clone, Copy)]
struct Launch {
    call: u64,
    position: StreamPosition,
    code_id: CodeId,
}

#[derive(Default)]
struct Thread {
    latest: Option<Launch>,
    /// The call and position of its latest launch of each code that a readback has followed.
    producers: Paged<(u64, StreamPosition)>,
    /// Its latest readback that had a launch before it: that launch's call, and the readback's position.
    latest_stage: (u64, StreamPosition),
    /// The call site of its latest upload, until it waits, launches or reads back.
    upload: Option<u64>,
    habit: Habit,
    /// Fresh readbacks that a query found finished at the first try.
    lucky_queries: u64,
    /// `None` until it waits for something.
    since_launch: Option<SinceLaunch>,
}

/// A thread's waits since its latest launch.
#[derive(Default)]
struct SinceLaunch {
    /// Its waits for that launch, by call site. They count unless it reads something back, or a time. Those that are
    /// marked are part of an upload, and always count.
    syncs: Vec<(Occurrence, bool)>,
    /// The latest readback that it waited for.
    readback: Option<Occurrence>,
    /// Time spent waiting that no readback has been charged with.
    unclaimed_nanos: u64,
    /// Readbacks that were seen to finish without its waiting. It may yet wait for them.
    unwaited: Option<Readback>,
    /// Readbacks that it waited for while the device had more to do. They count if it then drains the device.
    overlapped: Tally,
    /// The streams and events that were not ready, and since when.
    polled: Vec<(u64, u64)>,
}

/// `None` if `sync` is the readback's own wait, or stands on its line.
fn beside(readback: &Occurrence, sync: &Site) -> Option<(Action, Occurrence)> {
    let (blocking, wait) = readback.wait.as_ref()?;
    let wait = (sync.key() != readback.site.key() && sync.key() != wait.key()).then(|| (*blocking, sync.clone()));
    Some((
        Action::SyncBesideReadback,
        Occurrence { site: readback.site.clone(), tally: Tally::once(0, 0), wait: Some(wait?) },
    ))
}

impl Thread {
    /// Takes a wait that has left the device without work of this thread's.
    fn sync(&mut self, site: &Site, wait_nanos: u64, found: &mut Found) {
        let since_launch = self.since_launch.get_or_insert_default();
        let is_upload = self.upload.take().is_some_and(|key| site.key() == Some(key));
        if is_upload {
            since_launch.unclaimed_nanos = since_launch.unclaimed_nanos.saturating_sub(wait_nanos);
        }
        match since_launch.readback.as_ref().filter(|_| !is_upload) {
            // A framework waits for the stream even after a copy that has blocked.
            Some(readback) if readback.site.key() == site.key() => {
                let tally = Tally { wait_nanos: mem::take(&mut since_launch.unclaimed_nanos), ..Tally::default() };
                found.push((Action::AwaitedReadback, Occurrence { tally, ..readback.clone() }));
            }
            Some(readback) => found.extend(beside(readback, site)),
            None => {
                let (tally, has_room) = (Tally::once(0, wait_nanos), since_launch.syncs.len() < SYNC_LIMIT);
                let cause = |site: &Site| site.source.as_ref().map(|it| it.cause());
                match since_launch.syncs.iter_mut().find(|(known, _)| !has_room || cause(&known.site) == cause(site)) {
                    Some((known, _)) => known.tally.add(tally),
                    None => since_launch.syncs.push((Occurrence { site: site.clone(), tally, wait: None }, is_upload)),
                }
            }
        }
    }

    fn settle_syncs(&mut self, found: &mut Found) {
        found.extend(
            self.since_launch
                .iter_mut()
                .flat_map(|since_launch| since_launch.syncs.drain(..))
                .map(|(it, _)| (Action::Sync, it)),
        );
    }

    #[inline(never)]
    fn close_waits(&mut self, found: &mut Found) {
        self.settle_syncs(found);
        if self.since_launch.take().is_some_and(|since_launch| !since_launch.polled.is_empty()) {
            self.habit = Habit::GivesUp;
        }
    }

    fn latest_call(&self) -> u64 {
        self.latest.map_or(0, |launch| launch.call)
    }

    /// Whether the next iteration is queued, so that the device has work during the wait: the readback's producer
    /// again, or another kernel with a readback of its own.
    fn is_pipelined(&self, readback: &Readback, streams: &Streams) -> bool {
        let is_ahead =
            |&(call, position): &(u64, StreamPosition)| call > readback.site.number && !streams.is_finished(position);
        is_ahead(&self.latest_stage) || readback.producer.and_then(|it| self.producers.get(it.0)).is_some_and(is_ahead)
    }

    /// When the thread began to wait, if this call ends a wait.
    fn waiting_since(&mut self, call: &Call, how: SyncKind) -> Option<u64> {
        match how {
            SyncKind::Wait => Some(call.start),
            SyncKind::Query(handle) => {
                let polled = &mut self.since_launch.get_or_insert_default().polled;
                match polled.iter().position(|&(polled, _)| polled == handle) {
                    Some(index) => Some(polled.swap_remove(index).1),
                    None => (self.habit == Habit::Spins).then_some(call.start),
                }
            }
            SyncKind::Incidental => None,
        }
    }
}

/// How the host found out that work has finished.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SyncKind {
    Wait,
    /// By a query of this stream or event.
    Query(u64),
    Incidental,
}

type Found = Vec<(Action, Occurrence)>;

#[derive(Default)]
pub struct Waits {
    threads: MruMap<u32, Thread>,
    /// The threads that may have waits which are not yet settled.
    unsettled: BTreeSet<u32>,
    /// Awaited readbacks and syncs, until the caller takes them.
    pub(crate) found: Found,
    /// The number of the latest call that let the device run dry, and when its thread began to wait.
    pub latest_stall: Option<(u64, u64)>,
    latest_launcher: Origin,
    /// How many readbacks were awaited by threads that launch nothing.
    pub(crate) awaited_without_launches: u64,
}

impl Waits {
    /// No readback can follow the waits so far in their run: a marked step has ended, or the process.
    pub(crate) fn settle(&mut self) {
        for thread in mem::take(&mut self.unsettled) {
            self.threads.get_or_default(thread).settle_syncs(&mut self.found);
        }
    }

    /// The thread does something other than ask, so it was not spinning on what was not ready.
    pub(crate) fn move_on(&mut self, site: &Site) {
        let thread = self.thread(site);
        if thread.since_launch.as_mut().is_some_and(|since_launch| !mem::take(&mut since_launch.polled).is_empty()) {
            thread.habit = Habit::GivesUp;
        }
    }

    /// The thread has read the time between two events. A wait before that is part of a measurement.
    pub(crate) fn timed(&mut self, site: &Site) {
        self.thread(site).since_launch.iter_mut().for_each(|since_launch| since_launch.syncs.retain(|it| it.1));
    }

    /// Queries of which the trace cannot say whether the thread would have repeated them.
    pub(crate) fn undecided_queries(&self) -> u64 {
        self.threads.values().filter(|it| it.habit == Habit::Unknown).map(|it| it.lucky_queries).sum()
    }

    #[inline(always)]
    fn thread(&mut self, site: &Site) -> &mut Thread {
        self.threads.get_or_default(site.origin.thread)
    }

    #[inline]
    pub(crate) fn launch(&mut self, site: &Site, code_id: CodeId, position: StreamPosition) {
        let thread = self.threads.get_or_default(site.origin.thread);
        if thread.since_launch.is_some() {
            thread.close_waits(&mut self.found);
        }
        thread.upload = None;
        thread.latest = Some(Launch { call: site.number, position, code_id });
        self.latest_launcher = site.origin;
        if let Some(latest) = thread.producers.get_mut(code_id.0) {
            *latest = (site.number, position);
        }
    }

    /// The process's latest launch: its thread, its call's number, and its position.
    pub(crate) fn latest_launch(&self) -> Option<(Origin, u64, StreamPosition)> {
        let Launch { call, position, .. } = self.threads.get(self.latest_launcher.thread)?.latest?;
        Some((self.latest_launcher, call, position))
    }

    pub(crate) fn has_launched(&self, thread: u32) -> bool {
        self.threads.get(thread).is_some_and(|it| it.latest.is_some())
    }

    /// Whether a wait for `position` would leave the device without the thread's work.
    pub(crate) fn would_drain(&self, thread: u32, position: StreamPosition, streams: &Streams) -> bool {
        self.threads
            .get(thread)
            .and_then(|it| it.latest)
            .is_some_and(|launch| streams.covers(position, launch.position))
    }

    pub(crate) fn upload(&mut self, site: &Site) {
        self.thread(site).upload = site.key();
    }

    pub(crate) fn readback(
        &mut self,
        site: &Site,
        position: StreamPosition,
        bytes: u64,
        blocking: Blocking,
    ) -> Readback {
        let thread = self.thread(site);
        thread.upload = None;
        thread.latest_stage = (thread.latest_call(), position);
        if let Some(Launch { call, position, code_id }) = thread.latest {
            thread.producers.insert(code_id.0, (call, position));
        }
        let tally = Tally::once(bytes, 0);
        Readback { site: site.clone(), blocking, tally, position, producer: thread.latest.map(|it| it.code_id) }
    }

    pub(crate) fn not_ready(&mut self, site: &Site, call: &Call, handle: u64) {
        let polled = &mut self.thread(site).since_launch.get_or_insert_default().polled;
        if !site.is_ignored
            && !site.is_in_allocator()
            && polled.len() < POLL_LIMIT
            && polled.iter().all(|&(known, _)| known != handle)
        {
            polled.push((handle, call.start));
        }
    }

    /// Takes the readbacks that `streams` has just seen finish, which `position` covers. Returns whether the thread
    /// has let the device run dry.
    pub(crate) fn synchronize(
        &mut self,
        site: &Site,
        call: &Call,
        how: SyncKind,
        position: StreamPosition,
        streams: &mut Streams,
    ) -> bool {
        if site.is_ignored {
            streams.finished.clear();
            return false;
        }
        let mut has_stalled = false;
        let how = if matches!(how, SyncKind::Query(_)) && site.is_in_allocator() { SyncKind::Incidental } else { how };
        let asks = matches!(how, SyncKind::Query(_));
        let mut finished = mem::take(&mut streams.finished);
        let thread = self.thread(site);
        let since = thread.waiting_since(call, how);
        if let Some(since) = since {
            let since_launch = thread.since_launch.get_or_insert_default();
            since_launch.unclaimed_nanos =
                since_launch.unclaimed_nanos.saturating_add(end_of(call).saturating_sub(since));
            finished.extend(
                since_launch.unwaited.take_if(|it| how == SyncKind::Wait && streams.covers(position, it.position)),
            );
        }
        for mut readback in finished.drain(..) {
            let is_own = readback.site.origin.thread == site.origin.thread;
            let maker = self.threads.get_or_default(readback.site.origin.thread);
            let (is_pipelined, latest_call) = (maker.is_pipelined(&readback, streams), maker.latest_call());
            let since_launch = maker.since_launch.get_or_insert_default();
            // A consumer thread's wait does not hold up the thread that made the copy.
            if since.is_none() || !is_own {
                maker.lucky_queries += u64::from(asks && is_own && readback.site.number > latest_call);
                if !is_pipelined {
                    since_launch.unwaited.take().inspect(|earlier| readback.absorb(earlier));
                    since_launch.unwaited = Some(readback);
                }
            } else if is_pipelined {
                since_launch.overlapped.add(readback.tally);
            } else {
                readback.tally.wait_nanos = mem::take(&mut since_launch.unclaimed_nanos);
                readback.tally.add(mem::take(&mut since_launch.overlapped));
                let wait = Some((readback.blocking, site.clone()));
                let occurrence = Occurrence { site: readback.site, tally: readback.tally, wait };
                self.found.push((Action::AwaitedReadback, occurrence.clone()));
                self.awaited_without_launches += u64::from(latest_call == 0);
                let syncs = since_launch.syncs.extract_if(.., |it| !it.1);
                self.found.extend(syncs.filter_map(|(sync, _)| beside(&occurrence, &sync.site)));
                has_stalled = true;
                since_launch.readback = Some(occurrence);
                if asks && maker.habit == Habit::Unknown {
                    maker.habit = Habit::Spins;
                }
            }
        }
        streams.finished = finished;
        let thread = self.threads.get_or_default(site.origin.thread);
        // In a thread that has launched nothing, an event may as well be an earlier run's.
        let is_for_event = matches!(call.op, Op::EventSynchronize { .. } | Op::EventQuery { .. });
        if let Some(since) = since
            && !matches!(call.op, Op::Copy(_) | Op::CopyBatch { .. })
            && thread.latest.map_or(!is_for_event, |launch| streams.covers(position, launch.position))
        {
            thread.sync(site, end_of(call).saturating_sub(since), &mut self.found);
            self.unsettled.insert(site.origin.thread);
            has_stalled = true;
        }
        if has_stalled {
            self.latest_stall = since.map(|since| (site.number, since));
        }
        has_stalled
    }
}

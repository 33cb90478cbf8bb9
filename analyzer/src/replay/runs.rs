//! What each thread does between its launches: the readbacks that it waits for, its other waits, and its steps.

mod steps;

pub use steps::Steps;

use super::beats::{Beat, Beats, Tick};
use super::loops::{Occurrence, Scope, Tally, Track};
use super::order::Order;
use super::paged::Paged;
use super::runners::FamilyId;
use super::sticky::Sticky;
use super::{Point, RunnerId, Site, end_of};
use cuvet_traces::{Call, Op};
use std::mem;

/// How many streams and events a thread can be seen to poll at once.
const POLL_LIMIT: usize = 64;
/// How many call sites' waits a thread keeps apart from one launch to the next.
const SYNC_LIMIT: usize = 64;

/// What a thread can do in every run.
#[derive(Clone, Copy)]
pub enum Pattern {
    /// A device-to-host copy that it waits for.
    Readback,
    /// A wait that covers its latest launch, with no readback before the next one.
    Sync,
    Alloc,
    /// An upload of unchanged bytes.
    Upload,
}

const PATTERNS: usize = 4;

/// Why the host waits for a readback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    Call,
    Pageable,
    LaterWait,
}

/// A device-to-host copy, or several that were merged to save room.
#[derive(Clone)]
pub(super) struct Readback {
    site: Site,
    blocking: Blocking,
    tally: Tally,
    point: Point,
    /// What the thread launched last before it.
    producer: Option<FamilyId>,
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

/// A thread's loops, and the patterns in them.
#[derive(Default)]
struct Patterns {
    beats: Beats,
    /// By [`Pattern`].
    tracks: [Track; PATTERNS],
}

impl Patterns {
    fn credit(&mut self, pattern: Pattern, occurrence: &Occurrence, tally: Tally, end: u64) {
        self.tracks[pattern as usize].credit(self.beats.next_credit(), occurrence, tally, end);
    }

    #[inline(always)]
    fn beat(&mut self, beat: Beat, tick: Tick, launch: u64) {
        if let Some(span) = self.beats.beat(beat, tick) {
            self.tracks.iter_mut().for_each(|track| track.beat(&span, launch));
        }
    }
}

#[derive(Clone, Copy)]
struct Launch {
    call: u64,
    point: Point,
    family: FamilyId,
}

#[derive(Default)]
struct Thread {
    patterns: Patterns,
    latest: Option<Launch>,
    /// The call and point of its latest launch of each family that a readback has followed.
    producers: Paged<(u64, Point)>,
    /// Its latest readback that had a launch before it: that launch's call, and the readback's point.
    latest_stage: (u64, Point),
    habit: Habit,
    /// Whether the next step will visit it.
    is_awake: bool,
    /// Fresh readbacks that a query found finished at the first try.
    lucky_queries: u64,
    /// `None` until it waits for something.
    turn: Option<Turn>,
}

/// A thread's waits since its latest launch.
#[derive(Default)]
struct Turn {
    /// Its waits for that launch, by call site, with when they ended. They count unless it reads something back.
    syncs: Vec<(Occurrence, Tally, u64)>,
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

impl Thread {
    /// Takes a wait that has left the device without work of this thread's.
    fn sync(&mut self, site: &Site, wait_nanos: u64, end: u64) {
        let turn = self.turn.get_or_insert_default();
        match &turn.readback {
            // A framework waits for the stream even after a copy that has blocked.
            Some(readback) if readback.site.key() == site.key() => {
                let tally = Tally { wait_nanos: mem::take(&mut turn.unclaimed_nanos), ..Tally::default() };
                self.patterns.credit(Pattern::Readback, readback, tally, end);
            }
            Some(_) => {}
            None => {
                let tally = Tally { count: 1, bytes: 0, wait_nanos };
                let has_room = turn.syncs.len() < SYNC_LIMIT;
                match turn.syncs.iter_mut().find(|(known, ..)| !has_room || known.site.key() == site.key()) {
                    Some((_, total, ended)) => (total.add(tally), *ended = end).1,
                    None => turn.syncs.push((Occurrence { site: site.clone(), wait: None }, tally, end)),
                }
            }
        }
    }

    fn settle_syncs(&mut self) {
        for (occurrence, tally, end) in self.turn.iter_mut().flat_map(|turn| turn.syncs.drain(..)) {
            self.patterns.credit(Pattern::Sync, &occurrence, tally, end);
        }
    }

    #[inline(never)]
    fn end_turn(&mut self) {
        self.settle_syncs();
        if self.turn.take().is_some_and(|turn| !turn.polled.is_empty()) {
            self.habit = Habit::GivesUp;
        }
    }

    fn latest_call(&self) -> u64 {
        self.latest.map_or(0, |launch| launch.call)
    }

    /// Whether the next turn is already queued, so that the device has work during the wait: the readback's producer
    /// again, or another kernel with a readback of its own.
    fn is_pipelined(&self, readback: &Readback, order: &Order) -> bool {
        let is_ahead = |&(call, point): &(u64, Point)| call > readback.site.number && !order.is_finished(point);
        is_ahead(&self.latest_stage) || readback.producer.and_then(|it| self.producers.get(it.0)).is_some_and(is_ahead)
    }

    /// When the thread began to wait, if this call ends a wait.
    fn waiting_since(&mut self, call: &Call, how: Learnt) -> Option<u64> {
        match how {
            Learnt::Waiting => Some(call.start),
            Learnt::Asking(handle) => {
                let polled = &mut self.turn.get_or_insert_default().polled;
                match polled.iter().position(|&(polled, _)| polled == handle) {
                    Some(index) => Some(polled.swap_remove(index).1),
                    None => (self.habit == Habit::Spins).then_some(call.start),
                }
            }
            Learnt::InPassing => None,
        }
    }
}

/// How the host learnt that work has finished.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Learnt {
    Waiting,
    /// By a query of this stream or event.
    Asking(u64),
    InPassing,
}

#[derive(Default)]
pub struct Runs {
    threads: Sticky<u32, Thread>,
    beats: Beats,
    /// Readbacks, for loops that hand them and their launches to different threads.
    pub process: Scope,
    steps: Steps,
    /// The number of the latest call that let the device run dry, and when its thread began to wait.
    pub latest_stall: Option<(u64, u64)>,
}

impl Runs {
    /// By thread, in order, with the thread's launches.
    pub fn tracks(&self, pattern: Pattern) -> impl Iterator<Item = (u32, u64, &Track)> {
        let threads = self.threads.sorted().into_iter();
        threads.map(move |(number, it)| (number, it.patterns.beats.launches, &it.patterns.tracks[pattern as usize]))
    }

    pub fn steps(&self) -> &Steps {
        &self.steps
    }

    pub fn launches(&self) -> u64 {
        self.beats.launches
    }

    /// The process has made its last call.
    pub(super) fn end(&mut self) {
        for thread in self.threads.values_mut() {
            thread.settle_syncs();
            let Patterns { beats, tracks } = &mut thread.patterns;
            beats.catch_up(&self.beats);
            tracks.iter_mut().flat_map(Track::scopes).for_each(|scope| scope.end(beats));
        }
        self.process.end(&self.beats);
    }

    /// Queries of which the trace cannot say whether the thread would have repeated them.
    pub(super) fn undecided_queries(&self) -> u64 {
        self.threads.values().filter(|it| it.habit == Habit::Unknown).map(|it| it.lucky_queries).sum()
    }

    #[inline(always)]
    fn thread(&mut self, site: &Site) -> &mut Thread {
        let thread = self.threads.get_or_default(site.origin.thread);
        if !thread.is_awake {
            self.steps.wake(site.origin.thread, thread, &self.beats);
        }
        thread
    }

    #[inline(never)]
    pub(super) fn launch(&mut self, site: &Site, of: (RunnerId, FamilyId), point: Point, order: &Order) {
        let (runner, family) = of;
        let (tick, launch) = (Tick { call: site.number, time: site.start, point }, self.launches() + 1);
        if self.steps.is_fresh {
            self.start_step(tick, order);
        }
        if let Some(span) = self.beats.beat(Beat::Runner(runner), tick) {
            self.process.beat(&span, launch, Some(order));
        }
        let thread = self.thread(site);
        if thread.turn.is_some() {
            thread.end_turn();
        }
        thread.patterns.beat(Beat::Runner(runner), tick, launch);
        thread.latest = Some(Launch { call: site.number, point, family });
        if let Some(latest) = thread.producers.get_mut(family.0) {
            *latest = (site.number, point);
        }
    }

    pub(super) fn readback(&mut self, site: &Site, point: Point, bytes: u64, blocking: Blocking) -> Readback {
        let thread = self.thread(site);
        thread.latest_stage = (thread.latest_call(), point);
        if let Some(Launch { call, point, family }) = thread.latest {
            thread.producers.insert(family.0, (call, point));
        }
        let tally = Tally { count: 1, bytes, wait_nanos: 0 };
        Readback { site: site.clone(), blocking, tally, point, producer: thread.latest.map(|it| it.family) }
    }

    /// Takes a call that shows a pattern by itself.
    pub(super) fn occur(&mut self, pattern: Pattern, site: &Site, call: &Call, bytes: u64) {
        if site.is_ignored {
            return;
        }
        let (occurrence, tally) =
            (Occurrence { site: site.clone(), wait: None }, Tally { count: 1, bytes, wait_nanos: call.duration });
        self.thread(site).patterns.credit(pattern, &occurrence, tally, end_of(call));
    }

    pub(super) fn not_ready(&mut self, site: &Site, call: &Call, handle: u64) {
        let polled = &mut self.thread(site).turn.get_or_insert_default().polled;
        if !site.is_ignored && polled.len() < POLL_LIMIT && polled.iter().all(|&(known, _)| known != handle) {
            polled.push((handle, call.start));
        }
    }

    /// Takes the readbacks that `order` has just seen finish, which `point` covers. Returns whether the thread
    /// has let the device run dry.
    pub(super) fn learn(&mut self, site: &Site, call: &Call, how: Learnt, point: Point, order: &mut Order) -> bool {
        if site.is_ignored {
            order.finished.clear();
            return false;
        }
        let mut has_stalled = false;
        let asks = matches!(how, Learnt::Asking(_));
        let mut finished = mem::take(&mut order.finished);
        let thread = self.thread(site);
        let since = thread.waiting_since(call, how);
        if let Some(since) = since {
            let turn = thread.turn.get_or_insert_default();
            turn.unclaimed_nanos = turn.unclaimed_nanos.saturating_add(end_of(call).saturating_sub(since));
            finished.extend(turn.unwaited.take_if(|it| how == Learnt::Waiting && order.covers(point, it.point)));
        }
        for mut readback in finished.drain(..) {
            let is_own = readback.site.origin.thread == site.origin.thread;
            let maker = self.threads.get_or_default(readback.site.origin.thread);
            let (is_pipelined, latest_call) = (maker.is_pipelined(&readback, order), maker.latest_call());
            let turn = maker.turn.get_or_insert_default();
            // A consumer thread's wait does not hold up the thread that made the copy.
            if since.is_none() || !is_own {
                maker.lucky_queries += u64::from(asks && is_own && readback.site.number > latest_call);
                if !is_pipelined {
                    turn.unwaited.take().inspect(|earlier| readback.absorb(earlier));
                    turn.unwaited = Some(readback);
                }
            } else if is_pipelined {
                turn.overlapped.add(readback.tally);
            } else {
                readback.tally.wait_nanos = mem::take(&mut turn.unclaimed_nanos);
                readback.tally.add(mem::take(&mut turn.overlapped));
                let occurrence = Occurrence { site: readback.site, wait: Some((readback.blocking, site.clone())) };
                self.process.credit(self.beats.next_credit(), &occurrence, readback.tally, end_of(call));
                maker.patterns.credit(Pattern::Readback, &occurrence, readback.tally, end_of(call));
                turn.syncs.clear();
                has_stalled = true;
                turn.readback = Some(occurrence);
                if asks && maker.habit == Habit::Unknown {
                    maker.habit = Habit::Spins;
                }
            }
        }
        order.finished = finished;
        let thread = self.thread(site);
        // In a thread that has launched nothing, an event may as well be an earlier run's.
        let is_for_event = matches!(call.op, Op::EventSynchronize { .. } | Op::EventQuery { .. });
        if let Some(since) = since
            && !matches!(call.op, Op::Copy(_) | Op::CopyBatch { .. })
            && thread.latest.map_or(!is_for_event, |launch| order.covers(point, launch.point))
        {
            thread.sync(site, end_of(call).saturating_sub(since), end_of(call));
            has_stalled = true;
        }
        if has_stalled {
            self.latest_stall = since.map(|since| (site.number, since));
        }
        has_stalled
    }
}

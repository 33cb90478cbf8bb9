//! Runs: the spans between launches of one kernel or graph, and the readbacks that the host waited for in them.
//!
//! A scope keeps running totals, and each loop their values at its latest launch. So a readback visits no loop and
//! a launch only its own.

use super::order::Order;
use super::runners::FamilyId;
use super::{Point, RunnerId, Site};
use cuvet_traces::Call;
use rustc_hash::FxHashMap;
use std::mem;

/// How many streams and events a thread can be seen to poll at once.
const POLL_LIMIT: usize = 64;
/// A span with this many times the usual readbacks holds another loop.
const INTERRUPTION_FACTOR: u64 = 4;

/// Why the host waits for a readback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    Call,
    Pageable,
    LaterWait,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub copies: u64,
    pub bytes: u64,
    pub wait_nanos: u64,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.copies += other.copies;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.wait_nanos = self.wait_nanos.saturating_add(other.wait_nanos);
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            copies: self.copies - earlier.copies,
            bytes: self.bytes - earlier.bytes,
            wait_nanos: self.wait_nanos - earlier.wait_nanos,
        }
    }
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

/// A readback, and the call that waited for it.
#[derive(Clone)]
pub struct Waited {
    pub copy: Site,
    pub wait: Site,
    pub blocking: Blocking,
}

/// The launches of one kernel or graph. A *hit* is a span with a readback that was made and waited for in it.
#[derive(Default)]
pub struct Loop {
    pub launches: u64,
    pub hits: u64,
    pub copies_in_hits: u64,
    /// What the hits hold. One in which another loop ran counts as an average one.
    pub own: Tally,
    pub own_launches: u64,
    pub own_nanos: u64,
    /// From the first hit to the last: the scope's count of copies, and the numbers of the calls.
    pub copy_range: (u64, u64),
    pub call_range: (u64, u64),
    pub example: Option<Box<Waited>>,
    latest: Mark,
    latest_copies: u64,
}

/// A scope at the time of a launch.
#[derive(Clone, Copy, Default)]
struct Mark {
    call: u64,
    time: u64,
    point: Point,
    launches: u64,
    waited: Tally,
}

/// A thread, or a whole process.
#[derive(Default)]
pub struct Scope {
    pub loops: FxHashMap<RunnerId, Loop>,
    pub waited: Tally,
    launches: u64,
    /// Of the readbacks waited for, the one that was made last.
    newest: Option<Waited>,
    newest_wait_end: u64,
}

impl Scope {
    fn credit(&mut self, readback: &Readback, wait: &Site, end: u64) {
        self.waited.add(readback.tally);
        if self.newest.as_ref().is_none_or(|newest| newest.copy.number < readback.site.number) {
            self.newest = Some(Waited { copy: readback.site.clone(), wait: wait.clone(), blocking: readback.blocking });
            self.newest_wait_end = end;
        }
    }

    /// With `lockstep`, a hit needs evidence that the launching thread was held up by another's wait.
    fn launch(&mut self, runner: RunnerId, call: u64, time: u64, point: Point, lockstep: Option<&Order>) {
        self.launches += 1;
        let now = Mark { call, time, point, launches: self.launches, waited: self.waited };
        let run = self.loops.entry(runner).or_default();
        let then = mem::replace(&mut run.latest, now);
        run.launches += 1;
        let Some(newest) = self.newest.as_ref().filter(|newest| run.launches > 1 && newest.copy.number >= then.call)
        else {
            return;
        };
        let span = now.waited.since(then.waited);
        let steady = [0, span.copies].contains(&mem::replace(&mut run.latest_copies, span.copies));
        if lockstep.is_some_and(|order| !(steady && order.is_finished(then.point) && self.newest_wait_end <= time)) {
            return;
        }
        let (own, launches, nanos) = match run.hits {
            hits @ 1.. if !steady && span.copies > INTERRUPTION_FACTOR * (run.own.copies / hits) => {
                let Tally { copies, bytes, wait_nanos } = run.own;
                let usual = Tally { copies: copies / hits, bytes: bytes / hits, wait_nanos: wait_nanos / hits };
                (usual, run.own_launches / hits, run.own_nanos / hits)
            }
            _ => (span, now.launches - then.launches, time.saturating_sub(then.time)),
        };
        if run.hits == 0 {
            run.copy_range.0 = then.waited.copies;
            run.call_range.0 = then.call;
        }
        // The first span may hold set-up.
        if run.hits < 2 {
            run.example = Some(Box::new(newest.clone()));
        }
        run.hits += 1;
        run.copies_in_hits += span.copies;
        run.own.add(own);
        run.own_launches += launches;
        run.own_nanos = run.own_nanos.saturating_add(nanos);
        run.copy_range.1 = now.waited.copies;
        run.call_range.1 = call;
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

#[derive(Default)]
struct Thread {
    scope: Scope,
    /// The call and point of its latest launch of each family.
    launched: FxHashMap<FamilyId, (u64, Point)>,
    latest_family: Option<FamilyId>,
    /// Its latest readback that had a launch before it: that launch's call, and the readback's point.
    latest_stage: (u64, Point),
    habit: Habit,
    /// Fresh readbacks that a query found finished at the first try.
    lucky_queries: u64,
    turn: Turn,
}

/// A thread's state since its latest launch.
#[derive(Default)]
struct Turn {
    launch: u64,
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
    /// Whether the next turn is already queued, so that the device has work during the wait: the readback's producer
    /// again, or another kernel with a readback of its own.
    fn is_pipelined(&self, readback: &Readback, order: &Order) -> bool {
        let is_ahead = |&(call, point): &(u64, Point)| call > readback.site.number && !order.is_finished(point);
        is_ahead(&self.latest_stage) || readback.producer.and_then(|it| self.launched.get(&it)).is_some_and(is_ahead)
    }

    /// When the thread began to wait, if this call ends a wait.
    fn waiting_since(&mut self, call: &Call, how: Learnt) -> Option<u64> {
        match how {
            Learnt::Waiting => Some(call.start),
            Learnt::Asking(handle) => match self.turn.polled.iter().position(|&(polled, _)| polled == handle) {
                Some(index) => Some(self.turn.polled.swap_remove(index).1),
                None => (self.habit == Habit::Spins).then_some(call.start),
            },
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
    threads: FxHashMap<u32, Thread>,
    /// For loops that hand their launches and readbacks to different threads.
    pub process: Scope,
}

impl Runs {
    pub fn threads(&self) -> impl Iterator<Item = (u32, &Scope)> {
        self.threads.iter().map(|(&number, thread)| (number, &thread.scope))
    }

    /// Queries of which the trace cannot say whether the thread would have repeated them.
    pub(super) fn undecided_queries(&self) -> u64 {
        self.threads.values().filter(|it| it.habit == Habit::Unknown).map(|it| it.lucky_queries).sum()
    }

    fn thread(&mut self, site: &Site) -> &mut Thread {
        self.threads.entry(site.origin.thread).or_default()
    }

    pub(super) fn launch(&mut self, site: &Site, call: &Call, of: (RunnerId, FamilyId), point: Point, order: &Order) {
        let (runner, family) = of;
        self.process.launch(runner, site.number, call.start, point, Some(order));
        let thread = self.thread(site);
        thread.scope.launch(runner, site.number, call.start, point, None);
        thread.latest_family = Some(family);
        thread.launched.insert(family, (site.number, point));
        if !thread.turn.polled.is_empty() {
            thread.habit = Habit::GivesUp;
        }
        thread.turn = Turn { launch: site.number, ..Turn::default() };
    }

    pub(super) fn readback(&mut self, site: &Site, point: Point, bytes: u64, blocking: Blocking) -> Readback {
        let thread = self.thread(site);
        thread.latest_stage = (thread.turn.launch, point);
        let tally = Tally { copies: 1, bytes, wait_nanos: 0 };
        Readback { site: site.clone(), blocking, tally, point, producer: thread.latest_family }
    }

    pub(super) fn not_ready(&mut self, site: &Site, call: &Call, handle: u64) {
        let polled = &mut self.thread(site).turn.polled;
        if polled.len() < POLL_LIMIT && polled.iter().all(|&(known, _)| known != handle) {
            polled.push((handle, call.start));
        }
    }

    /// Takes the readbacks that `order` has just seen finish, which `point` covers.
    pub(super) fn learn(&mut self, site: &Site, call: &Call, how: Learnt, point: Point, order: &mut Order) {
        let asks = matches!(how, Learnt::Asking(_));
        let mut finished = mem::take(&mut order.finished);
        let thread = self.thread(site);
        let since = thread.waiting_since(call, how);
        if let Some(since) = since {
            let turn = &mut thread.turn;
            turn.unclaimed_nanos = turn.unclaimed_nanos.saturating_add(end(call).saturating_sub(since));
            finished.extend(turn.unwaited.take_if(|it| how == Learnt::Waiting && order.covers(point, it.point)));
        }
        for mut readback in finished.drain(..) {
            let is_own = readback.site.origin.thread == site.origin.thread;
            let maker = self.threads.entry(readback.site.origin.thread).or_default();
            let is_pipelined = maker.is_pipelined(&readback, order);
            let turn = &mut maker.turn;
            // A consumer thread's wait does not hold up the thread that made the copy.
            if since.is_none() || !is_own {
                maker.lucky_queries += u64::from(asks && is_own && readback.site.number > turn.launch);
                if !is_pipelined {
                    turn.unwaited.take().inspect(|earlier| readback.absorb(earlier));
                    turn.unwaited = Some(readback);
                }
            } else if is_pipelined {
                turn.overlapped.add(readback.tally);
            } else {
                readback.tally.wait_nanos = mem::take(&mut turn.unclaimed_nanos);
                readback.tally.add(mem::take(&mut turn.overlapped));
                self.process.credit(&readback, site, end(call));
                maker.scope.credit(&readback, site, end(call));
                if asks && maker.habit == Habit::Unknown {
                    maker.habit = Habit::Spins;
                }
            }
        }
        order.finished = finished;
    }
}

fn end(call: &Call) -> u64 {
    call.start.saturating_add(call.duration)
}

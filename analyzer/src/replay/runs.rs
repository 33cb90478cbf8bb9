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

/// A first query this soon after queuing work is the start of a polling loop that was lucky.
const PROMPT_QUERY_NANOS: u64 = 1_000_000;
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
            hits @ 1.. if span.copies > INTERRUPTION_FACTOR * (run.own.copies / hits) => {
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

#[derive(Default)]
struct Thread {
    scope: Scope,
    latest_family: Option<FamilyId>,
    /// When the thread last queued work.
    queued_at: u64,
    /// Time spent waiting since the latest launch that no readback has been charged with.
    unclaimed_nanos: u64,
    /// Its readbacks since the latest launch that were seen to finish without its waiting. It may yet wait for them.
    unwaited: Option<Readback>,
    polling_since: Option<u64>,
    /// It has launched more work after a query said "not ready", so its queries are not waits.
    gives_up: bool,
}

/// How the host learnt that work has finished.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Learnt {
    Waiting,
    Asking,
    InPassing,
}

#[derive(Default)]
pub struct Runs {
    threads: FxHashMap<u32, Thread>,
    /// For loops that hand their launches and readbacks to different threads.
    pub process: Scope,
    /// By family, the latest launch: its thread, call and point.
    latest: Vec<(u32, u64, Point)>,
}

impl Runs {
    pub fn threads(&self) -> impl Iterator<Item = (u32, &Scope)> {
        self.threads.iter().map(|(&number, thread)| (number, &thread.scope))
    }

    pub(super) fn launch(&mut self, site: &Site, call: &Call, of: (RunnerId, FamilyId), point: Point, order: &Order) {
        let (runner, family) = of;
        let thread = self.threads.entry(site.origin.thread).or_default();
        thread.scope.launch(runner, site.number, call.start, point, None);
        self.process.launch(runner, site.number, call.start, point, Some(order));
        thread.latest_family = Some(family);
        thread.queued_at = end(call);
        thread.unclaimed_nanos = 0;
        thread.unwaited = None;
        thread.gives_up |= thread.polling_since.take().is_some();
        if self.latest.len() <= family.0 {
            self.latest.resize(family.0 + 1, Default::default());
        }
        self.latest[family.0] = (site.origin.thread, site.number, point);
    }

    pub(super) fn readback(&mut self, site: &Site, call: &Call, bytes: u64, blocking: Blocking) -> Readback {
        let thread = self.threads.entry(site.origin.thread).or_default();
        thread.queued_at = end(call);
        let tally = Tally { copies: 1, bytes, wait_nanos: 0 };
        Readback { site: site.clone(), blocking, tally, producer: thread.latest_family }
    }

    pub(super) fn not_ready(&mut self, site: &Site, call: &Call) {
        self.threads.entry(site.origin.thread).or_default().polling_since.get_or_insert(call.start);
    }

    /// Takes the readbacks that `order` has just seen finish.
    pub(super) fn learn(&mut self, site: &Site, call: &Call, how: Learnt, order: &mut Order) {
        let thread = self.threads.entry(site.origin.thread).or_default();
        let polled = if how == Learnt::InPassing { None } else { thread.polling_since.take() };
        let waits = match how {
            Learnt::Waiting => true,
            Learnt::Asking if polled.is_some() => true,
            Learnt::Asking => !thread.gives_up && call.start.saturating_sub(thread.queued_at) < PROMPT_QUERY_NANOS,
            Learnt::InPassing => false,
        };
        let mut nanos = mem::take(&mut thread.unclaimed_nanos);
        if waits {
            let since = polled.filter(|_| how == Learnt::Asking).unwrap_or(call.start);
            nanos = nanos.saturating_add(end(call).saturating_sub(since));
            if let Some(mut readback) = thread.unwaited.take() {
                readback.tally.wait_nanos = mem::take(&mut nanos);
                thread.scope.credit(&readback, site, end(call));
            }
        }
        let mut finished = mem::take(&mut order.finished);
        for mut readback in finished.drain(..) {
            if self.is_pipelined(&readback, order) {
                continue;
            }
            let maker = self.threads.entry(readback.site.origin.thread).or_default();
            // A consumer thread's wait does not hold up the thread that made the copy.
            if waits && readback.site.origin.thread == site.origin.thread {
                readback.tally.wait_nanos = mem::take(&mut nanos);
                self.process.credit(&readback, site, end(call));
                maker.scope.credit(&readback, site, end(call));
            } else {
                maker.unwaited.take().inspect(|earlier| readback.absorb(earlier));
                maker.unwaited = Some(readback);
            }
        }
        order.finished = finished;
        if nanos > 0 {
            self.threads.entry(site.origin.thread).or_default().unclaimed_nanos = nanos;
        }
    }

    /// Whether the next turn of the readback's producer is already queued, so that the device has work during the wait.
    fn is_pipelined(&self, readback: &Readback, order: &Order) -> bool {
        readback.producer.and_then(|family| self.latest.get(family.0)).is_some_and(|&(thread, call, point)| {
            thread == readback.site.origin.thread && call > readback.site.number && !order.is_finished(point)
        })
    }
}

fn end(call: &Call) -> u64 {
    call.start.saturating_add(call.duration)
}

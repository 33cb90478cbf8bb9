//! Streams and events: what the host knows to have finished.
//!
//! A dependency between streams is an edge that is followed once, when a wait first reaches it. So a call costs
//! constant time on average, however many streams there are.

mod precedence;

pub(super) use precedence::Assumption;
pub use precedence::{Doubt, Precedence};

use super::contexts::ContextId;
use super::graphs::GraphId;
use super::paged::Paged;
use super::sticky::Sticky;
use super::waits::Readback;
use super::{RunnerId, Site};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem;

/// How much unfinished work of each kind a stream remembers in detail.
const QUEUE_LIMIT: usize = 128;
/// How many destroyed streams of a context are followed while their work is unfinished.
const RETIRED_LIMIT: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(usize);

/// What the program calls a stream.
#[derive(Clone, Copy, Default)]
pub enum StreamName {
    #[default]
    Legacy,
    PerThread,
    Handle(u64),
}

/// A stream's work up to a certain time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    stream: StreamId,
    tick: u64,
}

impl Point {
    pub(super) fn stream(self) -> StreamId {
        self.stream
    }
}

/// Unfinished launches of one kernel or graph.
pub struct Queued {
    pub runner: RunnerId,
    pub count: u64,
    /// The latest one.
    pub site: Site,
    tick: u64,
}

#[derive(Default)]
struct Stream {
    context: ContextId,
    /// Whether it synchronizes with the legacy stream.
    blocking: bool,
    last: u64,
    done: u64,
    /// From the tick on, this stream's work comes after the point.
    edges: VecDeque<(u64, Point)>,
    thin_edges_at: usize,
    readbacks: VecDeque<(u64, Readback)>,
    launches: VecDeque<Queued>,
    /// Launches that `launches` had no room for, and the tick of the latest.
    older: Paged<Queued>,
    older_runners: usize,
    older_tick: u64,
    in_busy: bool,
    in_ahead: bool,
    capture: Option<GraphId>,
    name: StreamName,
    /// Streams of replay's own, on which the branches of a graph that is launched on this one run.
    branches: Vec<StreamId>,
    /// The stream that this is a branch of.
    trunk: Option<StreamId>,
    knowledge: precedence::Knowledge,
}

/// A context's streams.
struct Lanes {
    legacy: StreamId,
    /// Holds the events that all the context's later work waits for.
    gate: StreamId,
    /// Where events that cover the whole context are recorded.
    join: StreamId,
    per_thread: FxHashMap<u32, StreamId>,
    all: Vec<StreamId>,
    retired: VecDeque<StreamId>,
    /// Streams that were given work since the context was last waited for.
    busy: Vec<StreamId>,
    /// Blocking streams that were given work since the legacy stream was.
    ahead: Vec<StreamId>,
}

/// An event's latest record.
#[derive(Clone, Copy)]
pub(super) enum Record {
    At(Point),
    Captured(GraphId),
}

#[derive(Default)]
pub struct Order {
    streams: Vec<Stream>,
    spare: Vec<StreamId>,
    handles: Sticky<u64, StreamId>,
    lanes: Sticky<ContextId, Lanes>,
    pub(super) events: FxHashMap<u64, Record>,
    /// Events that another process or a running kernel may set.
    pub(super) hidden_events: FxHashSet<u64>,
    /// The points that have been waited for, or may have been, until the caller takes them; if it has asked for that.
    pub(super) waits: Option<Vec<Point>>,
    tick: u64,
    reached: Vec<Point>,
    /// Work up to this tick may come before any later work.
    horizon: Option<(u64, Doubt)>,
    search: RefCell<precedence::Search>,
    /// Readbacks that waits have covered, until the caller takes them.
    pub(super) finished: Vec<Readback>,
}

impl Order {
    /// How much has been queued since an event was recorded, on any stream.
    pub(super) fn queued_since(&self, event: u64) -> u64 {
        if let Some(Record::At(point)) = self.events.get(&event) { self.tick - point.tick } else { 0 }
    }

    pub fn is_finished(&self, point: Point) -> bool {
        self.streams.get(point.stream.0).is_none_or(|stream| point.tick <= stream.done)
    }

    /// Whether a wait for `wait` is one for `work` too. Leaves out order through events, whose edges may be gone.
    pub(super) fn covers(&self, wait: Point, work: Point) -> bool {
        let work = Point { stream: self.trunk_of(work.stream), ..work };
        let Some(stream) = self.streams.get(work.stream.0).filter(|_| work.tick <= wait.tick) else { return false };
        let joins = |lanes: &Lanes| wait.stream == lanes.join || wait.stream == lanes.legacy && stream.blocking;
        wait.stream == work.stream || self.lanes.get(stream.context).is_some_and(joins)
    }

    fn trunk_of(&self, id: StreamId) -> StreamId {
        self.streams.get(id.0).and_then(|stream| stream.trunk).unwrap_or(id)
    }

    pub fn name_at(&self, point: Point) -> StreamName {
        self.streams.get(self.trunk_of(point.stream).0).map(|stream| stream.name).unwrap_or_default()
    }

    /// `None` for the legacy stream, whose work follows that of the others.
    #[inline]
    pub(super) fn own_stream(&self, point: Point) -> Option<StreamId> {
        (!matches!(self.name_at(point), StreamName::Legacy)).then(|| self.trunk_of(point.stream))
    }

    /// Branch 0 is the stream itself.
    pub(super) fn branch(&mut self, trunk: StreamId, number: usize) -> StreamId {
        let context = self.context_of(trunk);
        while self.streams[trunk.0].branches.len() < number {
            let id = new_stream(&mut self.streams, &mut self.spare, context);
            self.lanes(context).all.push(id);
            self.streams[id.0].trunk = Some(trunk);
            self.streams[trunk.0].branches.push(id);
        }
        number.checked_sub(1).map_or(trunk, |index| self.streams[trunk.0].branches[index])
    }

    #[inline]
    pub(super) fn known(&self, handle: u64) -> Option<StreamId> {
        self.handles.get(handle).copied()
    }

    /// A default stream of `context`, or a stream that the trace did not show being made.
    pub(super) fn implicit(&mut self, handle: u64, context: ContextId, thread: u32) -> StreamId {
        match handle {
            0 | 1 => self.lanes(context).legacy,
            2 => self.lanes(context).per_thread.get(&thread).copied().unwrap_or_else(|| {
                let id = self.add(context, true);
                self.streams[id.0].name = StreamName::PerThread;
                self.lanes(context).per_thread.insert(thread, id);
                id
            }),
            _ => {
                let id = self.create(handle, context, false);
                self.set_adrift(id, u64::MAX, Doubt::UnseenStream);
                id
            }
        }
    }

    pub(super) fn create(&mut self, handle: u64, context: ContextId, blocking: bool) -> StreamId {
        self.destroy(handle);
        let id = self.add(context, blocking);
        self.streams[id.0].name = StreamName::Handle(handle);
        *self.handles.get_or_default(handle) = id;
        id
    }

    /// The stream's work goes on, and events still stand for it.
    pub(super) fn destroy(&mut self, handle: u64) {
        if let Some(id) = self.handles.remove(handle) {
            self.lanes(self.context_of(id)).retired.push_back(id);
        }
    }

    pub(super) fn destroy_context(&mut self, context: ContextId) {
        if self.lanes.get(context).is_some() {
            self.assume_idle(context);
        }
        let Some(lanes) = self.lanes.remove(context) else { return };
        self.handles.retain(|id| self.streams[id.0].context != context);
        for &id in &lanes.all {
            self.streams[id.0] = Stream { last: self.tick, done: self.tick, ..Stream::default() };
        }
        self.spare.extend(lanes.all);
    }

    pub(super) fn context_of(&self, id: StreamId) -> ContextId {
        self.streams[id.0].context
    }

    pub(super) fn capture_of(&self, id: StreamId) -> Option<GraphId> {
        self.streams[id.0].capture
    }

    pub(super) fn set_capture(&mut self, id: StreamId, graph: GraphId) {
        self.streams[id.0].capture = Some(graph);
    }

    /// Puts one piece of work on a stream.
    pub(super) fn submit(&mut self, id: StreamId) -> Point {
        self.tick += 1;
        let tick = self.tick;
        let stream = &mut self.streams[id.0];
        let previous = mem::replace(&mut stream.last, tick);
        let blocking = stream.blocking;
        if let Some(lanes) = self.lanes.get_mut(stream.context) {
            if !mem::replace(&mut stream.in_busy, true) {
                lanes.busy.push(id);
            }
            if blocking && !mem::replace(&mut stream.in_ahead, true) {
                lanes.ahead.push(id);
            }
            let mut follow = |other: StreamId, since: u64| {
                let Stream { last, done, .. } = self.streams[other.0];
                if other != id && last > done && last > since {
                    link(&mut self.streams, Point { stream: id, tick }, Point { stream: other, tick: last });
                }
            };
            follow(lanes.gate, previous);
            if blocking {
                follow(lanes.legacy, previous);
            } else if id == lanes.legacy {
                lanes.ahead.iter().for_each(|&other| follow(other, 0));
                lanes.ahead.drain(..).for_each(|other| self.streams[other.0].in_ahead = false);
            }
        }
        Point { stream: id, tick }
    }

    #[inline(never)]
    pub(super) fn submit_launch(&mut self, id: StreamId, runner: RunnerId, site: &Site) -> Point {
        let point = self.submit(id);
        let stream = &mut self.streams[id.0];
        if stream.launches.len() == QUEUE_LIMIT
            && let Some(oldest) = stream.launches.pop_front()
        {
            stream.older_tick = oldest.tick;
            match stream.older.get_mut(oldest.runner.0) {
                Some(older) if older.tick > stream.done => *older = Queued { count: older.count + 1, ..oldest },
                Some(older) => *older = oldest,
                None if stream.older_runners < 8 * QUEUE_LIMIT => {
                    stream.older_runners += 1;
                    stream.older.insert(oldest.runner.0, oldest);
                }
                None => {}
            }
        }
        stream.launches.push_back(Queued { runner, count: 1, site: site.clone(), tick: point.tick });
        point
    }

    pub(super) fn add_readback(&mut self, at: Point, mut readback: Readback) {
        let queue = &mut self.streams[at.stream.0].readbacks;
        if queue.len() == QUEUE_LIMIT
            && let Some((_, newest)) = queue.pop_back()
        {
            readback.absorb(&newest);
        }
        queue.push_back((at.tick, readback));
    }

    /// Makes a stream's later work wait for a point.
    pub(super) fn depend(&mut self, id: StreamId, on: Point) {
        if !self.is_finished(on) {
            let point = self.submit(id);
            link(&mut self.streams, point, on);
        }
    }

    pub(super) fn join(&mut self, context: ContextId) -> StreamId {
        self.lanes(context).join
    }

    pub(super) fn gate(&mut self, context: ContextId) -> StreamId {
        self.lanes(context).gate
    }

    /// What a wait for the stream covers. The legacy stream's includes all blocking streams.
    pub(super) fn end_of(&mut self, id: StreamId) -> Point {
        if self.lanes(self.context_of(id)).legacy == id { self.submit(id) } else { self.latest(id) }
    }

    pub(super) fn latest(&self, id: StreamId) -> Point {
        Point { stream: id, tick: self.streams[id.0].last }
    }

    /// A point after all the work that the context has been given.
    pub(super) fn end_of_context(&mut self, context: ContextId) -> Point {
        let join = self.lanes(context).join;
        let point = self.submit(join);
        let mut busy = mem::take(&mut self.lanes(context).busy);
        for id in busy.drain(..) {
            let stream = &mut self.streams[id.0];
            stream.in_busy = false;
            let end = Point { stream: id, tick: stream.last };
            if id != join {
                link(&mut self.streams, point, end);
            }
        }
        self.lanes(context).busy = busy;
        point
    }

    /// The host has learnt that a point, and so all that comes before it, has finished.
    pub(super) fn finish(&mut self, point: Point) {
        self.waits.iter_mut().for_each(|waits| waits.push(point));
        self.reached.push(point);
        while let Some(Point { stream, tick }) = self.reached.pop() {
            if self.is_finished(Point { stream, tick }) {
                continue;
            }
            self.note_host_learns(stream);
            let stream = &mut self.streams[stream.0];
            stream.done = tick;
            let covered = stream.edges.partition_point(|(at, _)| *at <= tick);
            self.reached.extend(stream.edges.drain(..covered).map(|(_, point)| point));
            let covered = stream.readbacks.partition_point(|(at, _)| *at <= tick);
            self.finished.extend(stream.readbacks.drain(..covered).map(|(_, readback)| readback));
            let covered = stream.launches.partition_point(|queued| queued.tick <= tick);
            stream.launches.drain(..covered);
            if stream.older_tick <= tick && stream.older_runners > 0 {
                (stream.older, stream.older_runners) = Default::default();
            }
        }
    }

    /// The launches that no wait has covered, in the contexts that `wanted` accepts.
    pub(super) fn unfinished_launches(&self, wanted: impl Fn(ContextId) -> bool) -> impl Iterator<Item = &Queued> {
        let streams = self.streams.iter().enumerate().filter(move |(_, stream)| wanted(stream.context));
        streams.flat_map(move |(index, stream)| {
            let is_open = move |it: &&Queued| self.may_have_faulted(Point { stream: StreamId(index), tick: it.tick });
            stream.older.values().chain(&stream.launches).filter(is_open)
        })
    }

    fn lanes(&mut self, context: ContextId) -> &mut Lanes {
        self.lanes.get_or_insert_with(context, || {
            let all = [(); 3].map(|()| new_stream(&mut self.streams, &mut self.spare, context));
            let [legacy, gate, join] = all;
            if context.known().is_none() {
                all.iter().for_each(|id| self.streams[id.0].knowledge.set_adrift(u64::MAX, Doubt::UnseenStream));
            }
            let (per_thread, retired, busy, ahead) = Default::default();
            Lanes { legacy, gate, join, per_thread, all: all.to_vec(), retired, busy, ahead }
        })
    }

    fn add(&mut self, context: ContextId, blocking: bool) -> StreamId {
        let retired = &self.lanes(context).retired;
        let (oldest, crowded) = (retired.front().copied(), retired.len() > RETIRED_LIMIT);
        let id = match oldest.filter(|id| crowded || self.streams[id.0].last <= self.streams[id.0].done) {
            Some(id) => {
                self.lanes(context).retired.pop_front();
                if self.streams[id.0].last > self.streams[id.0].done {
                    self.doubt_until(self.streams[id.0].last, Doubt::TooTangled);
                }
                id
            }
            None => {
                let id = new_stream(&mut self.streams, &mut self.spare, context);
                self.lanes(context).all.push(id);
                id
            }
        };
        // Points on the slot's earlier streams count as finished. The context's lists may still hold the slot.
        let Stream { in_busy, in_ahead, .. } = self.streams[id.0];
        let (done, branches) = (self.tick, mem::take(&mut self.streams[id.0].branches));
        self.streams[id.0] = Stream { context, blocking, done, in_busy, in_ahead, branches, ..Stream::default() };
        if context.known().is_none() {
            self.set_adrift(id, u64::MAX, Doubt::UnseenStream);
        }
        id
    }
}

fn new_stream(streams: &mut Vec<Stream>, spare: &mut Vec<StreamId>, context: ContextId) -> StreamId {
    let id = spare.pop().unwrap_or_else(|| {
        streams.push(Stream::default());
        StreamId(streams.len() - 1)
    });
    streams[id.0].context = context;
    id
}

/// Makes the work from one point on come after another point.
fn link(streams: &mut [Stream], from: Point, to: Point) {
    let adrift = streams[to.stream.0].adrift();
    let stream = &mut streams[from.stream.0];
    adrift.into_iter().for_each(|doubt| stream.knowledge.set_adrift(from.tick, doubt));
    stream.add_edge(from.tick, to);
}

impl Stream {
    fn add_edge(&mut self, tick: u64, to: Point) {
        self.knowledge.note_edge(tick, to);
        if self.edges.len() >= self.thin_edges_at.max(QUEUE_LIMIT) {
            self.thin_edges();
        }
        self.edges.push_back((tick, to));
    }

    /// Replaces the older edges by one to each stream. A wait that reaches them all learns as much as before.
    fn thin_edges(&mut self) {
        let older = self.edges.len() - QUEUE_LIMIT / 4;
        let mut dropped: Vec<_> = self.edges.drain(..older).collect();
        let tick = dropped.last().map_or(0, |(tick, _)| *tick);
        self.knowledge.thinned_at = tick;
        dropped.sort_unstable_by_key(|(_, to)| u64::MAX - to.tick);
        let mut seen = FxHashSet::default();
        for (_, to) in dropped.into_iter().filter(|(_, to)| seen.insert(to.stream)) {
            self.edges.push_front((tick, to));
        }
        self.thin_edges_at = 2 * self.edges.len();
    }
}

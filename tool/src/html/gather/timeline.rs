//! What one process did during one run, as lanes of pieces. Pieces that are too thin to see are joined.

use super::Run;
use crate::render::text::size;
use cuvet_analyzer::rows::{Call, Range, Row, Site, Task, Time, Work};
use cuvet_traces::Op;
use std::collections::BTreeMap;
use std::mem::discriminant;
use std::rc::Rc;

/// A run is cut into this many cells. A lane has one piece for all the thin ones that start in a cell.
const CELLS: u64 = 300;
const MOST_WIDE_PIECES: usize = 300;
/// Of each sort, since work comes long after its calls.
const MOST_LANES: usize = 32;
const DEEPEST_RANGE: usize = 2;

/// In the order in which they are drawn.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Ranges {
        tid: u32,
        depth: usize,
    },
    Library {
        tid: u32,
    },
    Calls {
        tid: u32,
    },
    Device {
        device: Option<i32>,
        stream: u64,
    },
    /// Work with no device time, at the end of its call.
    Submitted {
        device: Option<i32>,
        stream: u64,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Range,
    Call,
    Kernel,
    Copy,
    Stall,
}

/// Its times count from the start of the run, and are cut to it. A joined one is named by a stall, or by its longest part.
pub struct Piece {
    pub from: u64,
    pub to: u64,
    pub kind: Kind,
    pub name: Rc<str>,
    pub site: Option<Rc<Site>>,
    /// Of the one that names it, uncut.
    pub nanos: u64,
    pub others: u64,
    /// Of all its parts.
    pub total_ns: u64,
}

#[derive(Default)]
pub struct Pieces {
    wide: Vec<Piece>,
    thin: BTreeMap<u64, Piece>,
    /// How much of the run they cover, and up to when.
    pub busy_ns: u64,
    reached: u64,
}

impl Pieces {
    pub fn in_order(&self) -> Vec<&Piece> {
        let mut pieces = Vec::from_iter(self.wide.iter().chain(self.thin.values()));
        pieces.sort_by_key(|it| it.from);
        pieces
    }
}

pub struct Timeline {
    pub loop_name: String,
    pub run: Run,
    pub lanes: BTreeMap<Lane, Pieces>,
    /// The waits that let the device run dry, of all threads.
    pub stalls: Pieces,
    pub stall_count: u64,
    /// Pieces for which there was no room.
    pub left_out: u64,
}

impl Timeline {
    pub fn new(loop_name: &str, run: Run) -> Self {
        let (lanes, stalls) = Default::default();
        Self { loop_name: loop_name.to_owned(), run, lanes, stalls, stall_count: 0, left_out: 0 }
    }

    pub fn nanos(&self) -> u64 {
        (self.run.end - self.run.start).max(1)
    }

    pub fn add(&mut self, row: Row) {
        let number = self.run.process.number;
        match row {
            Row::Call(call) if call.caller.process.number == number => self.call(call),
            Row::Work(work) if work.process.number == number => self.work(work),
            Row::Range(range) if range.process.number == number => self.range(range),
            _ => {}
        }
    }

    /// `None` if it lies outside the run.
    fn piece(&self, kind: Kind, start: Time, end: Time, name: impl FnOnce() -> Rc<str>) -> Option<Piece> {
        let run = &self.run;
        (start < run.end && (end > run.start || start >= run.start)).then(|| {
            let [from, to] = [start, end].map(|time| time.clamp(run.start, run.end) - run.start);
            Piece {
                from,
                to: to.max(from),
                kind,
                name: name(),
                site: None,
                nanos: end.saturating_sub(start),
                others: 0,
                total_ns: to.saturating_sub(from),
            }
        })
    }

    fn call(&mut self, call: &Call) {
        let caller = &call.caller;
        let (end, tid) = (caller.start.saturating_add(caller.host_ns), caller.tid);
        let piece = |kind, start| {
            self.piece(kind, start, end, || caller.function.clone()).map(|it| Piece { site: caller.site.clone(), ..it })
        };
        let (lane, kind) = match call.recorded.op {
            _ if call.stalled_since.is_some() => (Lane::Calls { tid }, Kind::Stall),
            Op::Library(_) => (Lane::Library { tid }, Kind::Call),
            Op::Launch(_) | Op::GraphLaunch { .. } => (Lane::Calls { tid }, Kind::Kernel),
            Op::Copy(_) | Op::CopyBatch { .. } | Op::Fill(_) => (Lane::Calls { tid }, Kind::Copy),
            _ => (Lane::Calls { tid }, Kind::Call),
        };
        let (own, stall) = (piece(kind, caller.start), call.stalled_since.and_then(|since| piece(Kind::Stall, since)));
        self.put(lane, own);
        if let Some(stall) = stall {
            self.stall_count += 1;
            let cell = self.cell();
            self.left_out += u64::from(!join(&mut self.stalls, stall, cell));
        }
    }

    fn work(&mut self, work: &Work) {
        let (device, stream) = (work.device, work.stream);
        let (lane, start, end) = match (work.execution, &work.caller) {
            (Some(ran), _) => (Lane::Device { device, stream }, ran.start, ran.start.saturating_add(ran.duration)),
            (None, Some(caller)) if !work.in_graph => {
                let time = caller.start.saturating_add(caller.host_ns);
                (Lane::Submitted { device, stream }, time, time)
            }
            _ => return,
        };
        let kind = if matches!(work.task, Task::Copy { .. } | Task::Fill { .. }) { Kind::Copy } else { Kind::Kernel };
        let piece = self.piece(kind, start, end, || match &work.task {
            Task::Kernel { name: Some(name), .. } => name.clone(),
            Task::Copy { direction, bytes, .. } => format!("{} {}", direction.name(), size(*bytes)).into(),
            Task::Fill { bytes, .. } => format!("fill {}", size(*bytes)).into(),
            Task::Graph { .. } => "graph".into(),
            _ => "unnamed kernel".into(),
        });
        self.put(lane, piece);
    }

    fn range(&mut self, range: &Range) {
        if let Some(end) = range.end.filter(|_| range.depth <= DEEPEST_RANGE) {
            let piece = self.piece(Kind::Range, range.start, end, || range.name.clone());
            self.put(Lane::Ranges { tid: range.tid, depth: range.depth }, piece);
        }
    }

    fn cell(&self) -> u64 {
        self.nanos().div_ceil(CELLS)
    }

    fn put(&mut self, lane: Lane, piece: Option<Piece>) {
        let Some(piece) = piece else { return };
        let alike = self.lanes.keys().filter(|it| discriminant(*it) == discriminant(&lane));
        let (cell, has_room) = (self.cell(), self.lanes.contains_key(&lane) || alike.count() < MOST_LANES);
        self.left_out += u64::from(!(has_room && join(self.lanes.entry(lane).or_default(), piece, cell)));
    }
}

/// Returns whether there was room.
fn join(pieces: &mut Pieces, piece: Piece, cell: u64) -> bool {
    pieces.busy_ns += piece.to.saturating_sub(piece.from.max(pieces.reached));
    pieces.reached = pieces.reached.max(piece.to);
    if piece.to - piece.from >= cell {
        let has_room = pieces.wide.len() < MOST_WIDE_PIECES;
        pieces.wide.extend(has_room.then_some(piece));
        return has_room;
    }
    let at = piece.from / cell;
    let joined = match pieces.thin.remove(&at) {
        None => piece,
        Some(known) => {
            let (from, to, others) = (known.from.min(piece.from), known.to.max(piece.to), known.others + 1);
            let total_ns = known.total_ns.saturating_add(piece.total_ns);
            Piece {
                from,
                to,
                others,
                total_ns,
                ..std::cmp::max_by_key(piece, known, |it| (it.kind == Kind::Stall, it.nanos))
            }
        }
    };
    pieces.thin.insert(at, joined);
    true
}

//! What is kept of a job's processes until all its traces are read: what each issued on its communicators, and the calls
//! in which it ended.

mod communicator;
mod log;
mod operation;
mod place;
mod stall;

pub use communicator::{Arrival, Communicator, Communicators, Difference, Lag, Side, name_ranks};
pub use log::Entry;
pub use operation::{Channel, Operation, Respect};
pub use place::Call;
pub use stall::{Stall, Work};

use cuvet_replay::{Communication, Descent, Exchange, Site};
use cuvet_traces::Ending;
use log::Log;
use place::Places;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The most that is kept for one trace. A steady loop's collective takes about a byte.
const BYTES_A_TRACE: usize = 32 << 20;
const SIGKILL: i32 = 9;
/// The shortest wait that can be a hang.
pub const LONG_NANOS: u64 = 2_000_000_000;

#[derive(Default)]
pub struct Job {
    /// Those that used a communicator, or ended inside a call.
    pub processes: Vec<Process>,
    /// By number, those of the current trace that have not ended.
    open: FxHashMap<u32, Process>,
    /// The current trace, and how much is kept for it.
    kept: (u32, usize),
    pub has_forgotten: bool,
    pub has_strays: bool,
}

#[derive(Default)]
pub struct Process {
    /// As its launcher gave it.
    pub rank: Option<u32>,
    /// `None` if the trace is cut off.
    pub ending: Option<Ending>,
    /// When it ended, or was last known to run.
    pub end: u64,
    pub is_running: bool,
    pub was_interrupted: bool,
    /// No calls are missing.
    pub is_whole: bool,
    pub latest_work: u64,
    pub stalls: Vec<Stall>,
    /// By serial.
    members: BTreeMap<u64, Member>,
    places: Places,
}

/// One rank of one communicator.
pub struct Member {
    communicator: u64,
    descent: Descent,
    first_rank: i32,
    pub made: Call,
    pub left: Option<Call>,
    /// It may have issued more than its logs hold.
    pub is_lost: bool,
    logs: BTreeMap<Channel, Log>,
}

impl Process {
    pub fn is_stalled(&self) -> bool {
        self.stalls.iter().any(|it| it.nanos >= LONG_NANOS)
    }

    /// Whether it ended because somebody stopped it.
    pub fn was_stopped(&self) -> bool {
        self.ending.is_some_and(|it| it.was_asked_to_stop() || it == Ending::Signal(SIGKILL))
    }

    pub fn call(&self, entry: &Entry) -> Call {
        Call { place: self.places.get(entry.place), number: entry.number, start: entry.start }
    }
}

impl Member {
    pub fn has_aborted(&self) -> bool {
        self.left.as_ref().is_some_and(|it| it.place.function == "ncclCommAbort")
    }
}

impl Job {
    pub fn add(&mut self, of: &cuvet_replay::Process, communication: &Communication) {
        let process = self.open.entry(of.number).or_default();
        match communication {
            Communication::Joined(member) => self.join(of.number, member),
            Communication::Issued(exchange) => self.issue(of.number, exchange),
            Communication::Left { member, site } => {
                process.members.entry(member.serial).and_modify(|it| it.left = Some(process.places.call(site)));
            }
            Communication::Lost(member) => _ = process.members.entry(member.serial).and_modify(|it| it.is_lost = true),
            Communication::Stray => self.has_strays = true,
        }
    }

    fn has_room(&mut self, site: &Site) -> bool {
        if self.kept.0 != site.trace {
            self.kept = (site.trace, 0);
        }
        self.has_forgotten |= self.kept.1 >= BYTES_A_TRACE;
        self.kept.1 < BYTES_A_TRACE
    }

    fn join(&mut self, process: u32, member: &cuvet_replay::Member) {
        let &cuvet_replay::Member { serial, communicator, descent, first_rank, ref made } = member;
        if self.has_room(made) {
            let process = self.open.entry(process).or_default();
            let (made, logs) = (process.places.call(made), BTreeMap::new());
            let member = Member { communicator, descent, first_rank, made, left: None, is_lost: false, logs };
            process.members.insert(serial, member);
            // A tree's nodes are half empty, and one that has a log has room for eleven.
            self.kept.1 += 2 * size_of::<Member>() + 11 * size_of::<Log>();
        }
    }

    fn issue(&mut self, process: u32, exchange: &Exchange) {
        let has_room = self.has_room(&exchange.site);
        let Process { members, places, .. } = self.open.entry(process).or_default();
        let Some(member) = members.get_mut(&exchange.member.serial).filter(|it| !it.is_lost) else { return };
        let Some((channel, operation)) = Operation::of(exchange).filter(|_| has_room) else {
            return member.is_lost = true;
        };
        let (place, is_repeat) = places.add(&exchange.site);
        let before = member.logs.get(&channel).map_or(0, Log::bytes);
        let log = member.logs.entry(channel).or_default();
        log.push(Entry { operation, place, is_repeat, number: exchange.site.number, start: exchange.site.start });
        log.stream = if exchange.stream > 2 { exchange.stream } else { 0 };
        self.kept.1 = (self.kept.1 + log.bytes()).saturating_sub(before);
    }

    pub fn end(&mut self, of: &cuvet_replay::Process) {
        let mut process = self.open.remove(&of.number).unwrap_or_default();
        if process.members.is_empty() && of.stalls.calls.is_empty() {
            return;
        }
        for log in process.members.values_mut().flat_map(|it| it.logs.values_mut()) {
            let before = log.bytes();
            log.close_block();
            self.kept.1 = (self.kept.1 + log.bytes()).saturating_sub(before);
        }
        self.processes.push(Process {
            rank: of.rank,
            ending: if of.stalls.is_running { Some(Ending::Unseen) } else { of.ending },
            end: of.stalls.end,
            is_running: of.stalls.is_running,
            was_interrupted: of.was_interrupted,
            is_whole: !of.may_lack_objects,
            latest_work: of.stalls.latest_work,
            stalls: of.stalls.calls.iter().map(|call| Stall::of(call, of, &mut process.places)).collect(),
            ..process
        });
    }

    pub fn absorb(&mut self, later: Self) {
        self.processes.extend(later.processes);
        self.has_forgotten |= later.has_forgotten;
        self.has_strays |= later.has_strays;
    }
}

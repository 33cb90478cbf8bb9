//! What `--check-host` is held against: the copies that may still use the host's memory, and the memory that is gone.

use super::{Role, Shape};
use crate::stacks::Site;
use crate::streams::{Doubt, Precedence, StreamPosition, Streams};
use cuvet_traces::interval_map::{Interval, IntervalMap};
use rustc_hash::FxHashMap;

/// Twice as many as the shim watches.
const LIMIT: usize = 8192;

/// The host's side of an asynchronous copy.
#[derive(Clone)]
pub struct HostUse {
    pub site: Site,
    pub role: Role,
    pub position: StreamPosition,
    pub in_graph: bool,
    pub(crate) shape: Shape,
}

impl HostUse {
    pub fn start(&self) -> u64 {
        self.shape.start
    }

    pub fn bytes(&self) -> u64 {
        self.shape.volume()
    }
}

/// What the host has done to a copy's memory.
#[derive(Clone)]
pub enum HostAct {
    Read(Site),
    Write(Site),
    Free(Site),
    /// Before the graph was launched.
    EarlierFree(Site),
    /// Before the graph was launched, the function whose frame held the memory has returned.
    Return,
}

pub struct HostRace<'a> {
    pub copy: &'a HostUse,
    /// In a graph: the latest call that made a node with this memory.
    pub node: Option<&'a Site>,
    pub act: &'a HostAct,
    /// The first byte that both have.
    pub address: u64,
}

/// What `--check-host` could not judge.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostGap {
    Managed,
    /// Pinned memory that neither `cuMemHostAlloc` nor `cuMemHostRegister` gave.
    OtherPinned,
    /// A use by the host that may have come after the copy.
    Order(Doubt),
    Unwatched(String),
}

#[derive(Default)]
pub(crate) struct HostUses {
    pub is_on: bool,
    /// Oldest first.
    queued: Vec<HostUse>,
    pub gone: IntervalMap<HostAct>,
    /// By the first byte of a graph's copy.
    pub nodes: FxHashMap<u64, Site>,
}

impl HostUses {
    pub fn node_of(&self, copy: &HostUse) -> Option<&Site> {
        self.nodes.get(&copy.start()).filter(|_| copy.in_graph)
    }

    pub fn add(&mut self, new: HostUse, streams: &Streams) {
        let key = |it: &HostUse| (it.shape, it.role, it.position.stream());
        self.queued.retain(|it| key(it) != key(&new) && !streams.is_settled(it.position));
        if self.queued.len() == LIMIT {
            self.queued.remove(0);
        }
        self.queued.push(new);
    }

    /// Takes out the latest copy that the host's use of these bytes races with, and gives the first byte of both.
    pub fn race(
        &mut self,
        (start, end): Interval,
        writes: bool,
        streams: &Streams,
        mut doubt: impl FnMut(Doubt),
    ) -> Option<(HostUse, u64)> {
        let touched = Shape::new(start, [end - start, 1, 1], 0, 0)?;
        let (index, address) = self.queued.iter().enumerate().rev().find_map(|(index, it)| {
            let shared = it.shape.overlap(&touched).filter(|_| writes || it.role == Role::Destination)?;
            match streams.precedence(it.position, None) {
                Precedence::Unordered => return Some((index, shared.start)),
                Precedence::Unknown(why) => doubt(why),
                Precedence::Before => {}
            }
            None
        })?;
        Some((self.queued.remove(index), address))
    }
}

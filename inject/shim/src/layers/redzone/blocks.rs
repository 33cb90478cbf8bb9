//! The allocations that are larger than the program asked, and whose canary is next to be read.

use cuvet_traces::interval_map::IntervalMap;
use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Device,
    Managed,
    Pinned,
    StreamOrdered,
}

#[derive(Clone, Copy)]
pub struct Block {
    pub start: u64,
    /// As the program knows it.
    pub bytes: u64,
    /// As the driver does.
    pub padded: u64,
    /// The canary's length.
    pub zone: u64,
    pub kind: Kind,
    pub context: u64,
    /// Whether it has a canary that is still worth reading.
    pub is_watched: bool,
    /// Until the canary is known to be written: the event after that, and the key of its stream.
    pub arming: Option<(u64, (u64, u64))>,
    /// As [`Damage::whole_in`](cuvet_traces::Damage::whole_in).
    pub whole_in: u64,
}

impl Block {
    pub fn new(start: u64, (bytes, padded, zone): (u64, u64, u64), kind: Kind, context: u64) -> Self {
        Self { start, bytes, padded, zone, kind, context, is_watched: true, arming: None, whole_in: 0 }
    }

    pub fn canary(&self) -> u64 {
        self.start + self.bytes
    }
}

/// The place in the queue of a block that a launch was given.
const URGENT: u64 = 0;

#[derive(Default)]
pub struct Blocks {
    /// With their padding, each with its turn.
    all: IntervalMap<(Block, u64)>,
    /// The watched ones by turn and start: the urgent, then the longest unread.
    queue: BTreeSet<(u64, u64)>,
    turns: u64,
    turn_of_launch: u64,
    /// How many in the queue have not been read since the latest launch.
    pub unread: u64,
}

impl Blocks {
    /// Puts a block at the end of the queue.
    pub fn add(&mut self, block: Block) {
        self.remove(block.start);
        self.turns += 1;
        self.all.insert((block.start, block.start.saturating_add(block.padded)), (block, self.turns));
        self.queue.extend(block.is_watched.then_some((self.turns, block.start)));
    }

    /// For a block whose canary has not been read after all.
    pub fn put_back(&mut self, block: Block) {
        self.add(block);
        self.hurry(block.start);
    }

    pub fn remove(&mut self, start: u64) -> Option<Block> {
        let (_, (block, turn)) = self.all.remove(start)?;
        self.unread -= u64::from(self.queue.remove(&(turn, start)) && turn <= self.turn_of_launch);
        Some(block)
    }

    /// The block that has `address` in it, or in its padding.
    pub fn holding(&self, address: u64) -> Option<Block> {
        self.all.containing(address).map(|(_, (block, _))| *block)
    }

    pub fn all(&self) -> impl Iterator<Item = Block> {
        self.all.iter().map(|(_, (block, _))| *block)
    }

    pub fn queued(&self) -> impl Iterator<Item = Block> {
        self.queue.iter().filter_map(|&(_, start)| self.all.get(start)).map(|(_, (block, _))| *block)
    }

    /// A kernel may write anywhere, but most likely near its arguments.
    pub fn launched(&mut self, arguments: impl Iterator<Item = u64>) {
        (self.turn_of_launch, self.unread) = (self.turns, self.queue.len() as u64);
        for address in arguments {
            self.holding(address).into_iter().for_each(|block| self.hurry(block.start));
        }
    }

    fn hurry(&mut self, start: u64) {
        if let Some((_, turn)) = self.all.get_mut(start).filter(|(block, turn)| block.is_watched && *turn != URGENT) {
            self.queue.remove(&(*turn, start));
            self.unread += u64::from(std::mem::replace(turn, URGENT) > self.turn_of_launch);
            self.queue.insert((URGENT, start));
        }
    }
}

//! The bytes of a block that unfinished work is certain to touch, and which of them a later use races with.

use super::{Act, LARGEST_FLAG, Role, Shape, Use};
use crate::streams::{Doubt, Precedence, StreamId, StreamPosition, Streams};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// How many unfinished ranges of one block are remembered at least, and how many a new range is compared with.
const RANGE_LIMIT: usize = 1 << 14;
const NEIGHBOUR_LIMIT: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Touched {
    pub shape: Shape,
    pub writes: bool,
    /// It writes by atomics alone.
    pub is_atomic: bool,
    pub share: Share,
}

/// How much of its allocation, or its pool's region, a use touches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Share {
    Part,
    Whole,
    /// Some bytes, but which is unknown. Its shape is the first byte, and only a use of the whole meets it.
    Somewhere,
    /// The first and the last byte of its shape, and maybe those between.
    Ends,
}

impl Share {
    pub fn of(is_whole: bool) -> Self {
        if is_whole { Self::Whole } else { Self::Part }
    }
}

#[derive(Default)]
pub(crate) struct Conflicts {
    /// An earlier use that the new one races with, and the first bytes that both touch.
    pub race: Option<(Use, Range<u64>)>,
    /// Whether it may race with another.
    pub is_in_doubt: bool,
}

/// Ranges of about one length sort together, so that those which can reach an address are neighbours.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    writes: bool,
    length_bits: u32,
    start: u64,
    stream: StreamId,
}

#[derive(Default)]
pub(crate) struct Ranges {
    all: BTreeMap<Key, (Touched, Use)>,
    /// For reads and for writes, a bit for each `length_bits` in `all`.
    lengths: [u64; 2],
    sweep_at: usize,
    /// The stream of all of them, if they have only one.
    only_stream: Option<StreamId>,
    /// Whether any unfinished range has been dropped.
    has_forgotten: bool,
}

impl Ranges {
    pub fn add(
        &mut self,
        touched: Touched,
        (later, position): (&Use, StreamPosition),
        streams: &Streams,
        doubts: &mut BTreeSet<Doubt>,
    ) -> Conflicts {
        let (Touched { shape, writes, .. }, stream) = (touched, position.stream());
        self.only_stream = Some(stream).filter(|&it| self.all.is_empty() || self.only_stream == Some(it));
        let conflicts = if self.only_stream.is_some() {
            Conflicts::default()
        } else {
            self.search(touched, later, streams, doubts)
        };
        let length_bits = (shape.end - shape.start).ilog2();
        self.lengths[usize::from(writes)] |= 1 << length_bits;
        self.all.insert(Key { writes, length_bits, start: shape.start, stream }, (touched, later.clone()));
        self.sweep(streams);
        conflicts
    }

    fn search(&mut self, own: Touched, later: &Use, streams: &Streams, doubts: &mut BTreeSet<Doubt>) -> Conflicts {
        let (mut conflicts, mut replaced) = (Conflicts::default(), Vec::new());
        let reads = own.writes.then(|| self.near(own.shape, false)).into_iter().flatten();
        for (key, (other, earlier)) in self.near(own.shape, true).chain(reads) {
            if earlier.position.is_some_and(|position| streams.is_settled(position)) {
                replaced.push(*key);
            } else if own.is_atomic && other.is_atomic {
                continue;
            } else if let Some(overlap) = own.overlap(other) {
                match earlier.precedence(later, streams, doubts) {
                    Precedence::Before if own.writes && !own.is_atomic && own.covers(other) => replaced.push(*key),
                    Precedence::Before => {}
                    Precedence::Unknown(Doubt::TooTangled) => break,
                    Precedence::Unknown(_) => {
                        conflicts.is_in_doubt |=
                            [earlier, later].iter().any(|it| matches!(it.act, Act::Argument { .. }));
                    }
                    Precedence::Unordered if own.may_poll(later, other) || other.may_poll(earlier, &own) => {
                        conflicts.is_in_doubt = true;
                    }
                    // The latest is the one to name. Older ones may be of a tensor that had these bytes before.
                    Precedence::Unordered => {
                        conflicts.race.take_if(|(known, _)| known.site.number < earlier.site.number);
                        conflicts.race.get_or_insert_with(|| (earlier.clone(), overlap));
                    }
                }
            } else if [own.share, other.share].contains(&Share::Ends) && own.shape.overlap(&other.shape).is_some() {
                conflicts.is_in_doubt |= earlier.precedence(later, streams, doubts) != Precedence::Before;
            }
        }
        replaced.iter().for_each(|key| drop(self.all.remove(key)));
        doubts.extend(self.has_forgotten.then_some(Doubt::TooTangled));
        conflicts
    }

    fn sweep(&mut self, streams: &Streams) {
        if self.all.len() < self.sweep_at.max(8) {
            return;
        }
        self.all.retain(|_, (_, it)| it.position.is_some_and(|position| !streams.is_settled(position)));
        if self.all.len() > RANGE_LIMIT {
            let mut calls: Vec<u64> = self.all.values().map(|(_, it)| it.site.number).collect();
            let cut = *calls.select_nth_unstable(self.all.len() - RANGE_LIMIT).1;
            self.all.retain(|_, (_, it)| it.site.number >= cut);
            self.has_forgotten = true;
        }
        self.lengths = [0; 2];
        self.all.keys().for_each(|key| self.lengths[usize::from(key.writes)] |= 1 << key.length_bits);
        let mut streams = self.all.keys().map(|key| key.stream);
        self.only_stream = streams.next().filter(|&first| streams.all(|it| it == first));
        self.sweep_at = 2 * self.all.len();
    }

    /// The remembered reads or writes that may overlap `shape`, the nearest starts first.
    fn near(&self, shape: Shape, writes: bool) -> impl Iterator<Item = (&Key, &(Touched, Use))> {
        let next = |lengths: &u64| Some(lengths & (lengths - 1)).filter(|&rest| rest != 0);
        let lengths = std::iter::successors(Some(self.lengths[usize::from(writes)]).filter(|&it| it != 0), next);
        lengths.map(u64::trailing_zeros).flat_map(move |length_bits| {
            let key = |start| Key { writes, length_bits, start, stream: StreamId::default() };
            let longest = u64::MAX >> (63 - length_bits);
            self.all.range(key(shape.start.saturating_sub(longest))..key(shape.end)).rev().take(NEIGHBOUR_LIMIT)
        })
    }
}

impl Touched {
    fn overlap(&self, other: &Self) -> Option<Range<u64>> {
        let overlap = self.shape.overlap(&other.shape)?;
        match (self.share, other.share) {
            (Share::Somewhere, Share::Whole) | (Share::Whole, Share::Somewhere) => Some(overlap.start..overlap.start),
            (Share::Somewhere, _) | (_, Share::Somewhere) => None,
            (Share::Ends, _) => self.ends().find_map(|end| end.overlap(other)),
            (_, Share::Ends) => other.overlap(self),
            _ => Some(overlap),
        }
    }

    /// A small copy may watch a counter that a running kernel advances.
    fn may_poll(&self, work: &Use, other: &Self) -> bool {
        other.is_atomic && matches!(work.act, Act::Range(Role::Source)) && self.shape.volume() <= LARGEST_FLAG
    }

    fn ends(&self) -> impl Iterator<Item = Self> {
        let byte = |at| Some(Self { shape: Shape::new(at, [1; 3], 0, 0)?, share: Share::Part, ..*self });
        [self.shape.start, self.shape.end - 1].into_iter().filter_map(byte)
    }

    fn covers(&self, other: &Self) -> bool {
        let is_sure = match self.share {
            Share::Whole => true,
            Share::Part | Share::Somewhere => matches!(other.share, Share::Part | Share::Ends),
            Share::Ends => false,
        };
        is_sure && self.shape.covers(&other.shape)
    }
}

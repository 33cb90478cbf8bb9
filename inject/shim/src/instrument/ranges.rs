//! The memory that kernels may use, and the bounds that go with a launch's pointers.

use super::regions::Regions;
use cuvet_ptx::rewrite::layout::table;
use cuvet_ptx::rewrite::{Class, Word};
use std::collections::BTreeMap;

pub type Range = (u64, u64);
const ANYWHERE: Range = (0, u64::MAX);

#[derive(Clone, Copy)]
pub struct Block {
    pub end: u64,
    /// Whether it is one object for certain, so that a pointer into it must stay inside.
    pub is_exact: bool,
    /// When its allocation returned.
    pub born: u64,
    /// The context that it dies with, if any.
    pub context: Option<u64>,
    /// Where else the device sees it.
    pub alias: Option<u64>,
}

/// Memory that the host has freed, and that kernels may use until the event has happened.
pub struct Departing {
    pub range: Range,
    pub event: u64,
    pub context: u64,
}

#[derive(Default)]
pub struct Ranges {
    live: BTreeMap<u64, Block>,
    /// Ends by start, of memory whose end of life the calls do not show: variables, imports, and graphs' allocations.
    lasting: BTreeMap<u64, u64>,
    reservations: BTreeMap<u64, u64>,
    pub departing: Vec<Departing>,
    pub regions: Regions,
    /// Set once there may be valid memory that is not listed.
    is_partial: bool,
    has_heap: bool,
    /// Changes with the table.
    pub generation: u64,
    merged: (u64, Vec<Range>),
}

/// Removes what overlaps the range from a map by start, and gives it.
pub fn evict<T>(map: &mut BTreeMap<u64, T>, (start, end): Range, end_of: impl Fn(&T) -> u64) -> Vec<Range> {
    let overlapping = map.range(..end).rev().map(|(start, it)| (*start, end_of(it)));
    let found: Vec<_> = overlapping.take_while(|found| found.1 > start).collect();
    found.iter().for_each(|(start, _)| _ = map.remove(start));
    found
}

/// Sorts ranges, and joins those that touch.
pub fn merge(mut all: Vec<Range>) -> Vec<Range> {
    all.sort();
    all.dedup_by(|next, kept| {
        let touches = next.0 <= kept.1;
        kept.1 = if touches { kept.1.max(next.1) } else { kept.1 };
        touches
    });
    all
}

/// Both are merged.
pub fn without(all: &[Range], holes: &[Range]) -> Vec<Range> {
    let mut rest = Vec::new();
    for &(mut start, end) in all {
        for hole in holes[holes.partition_point(|hole| hole.1 <= start)..].iter().take_while(|hole| hole.0 < end) {
            rest.push((start, hole.0));
            start = hole.1;
        }
        rest.push((start, end));
    }
    rest.retain(|(start, end)| start < end);
    rest
}

impl Ranges {
    pub fn add(&mut self, start: u64, block: Block) {
        evict(&mut self.live, (start, block.end), |block| block.end);
        evict(&mut self.lasting, (start, block.end), |end| *end);
        if block.is_exact {
            self.regions.forget((start, block.end));
        }
        self.live.insert(start, block);
        self.generation += 1;
    }

    pub fn add_lasting(&mut self, (start, end): Range) {
        self.generation += evict(&mut self.live, (start, end), |block| block.end).len() as u64;
        let known = self.lasting.entry(start).or_default();
        self.generation += u64::from(*known < end);
        *known = end.max(*known);
    }

    pub fn add_alias(&mut self, host: u64, device: u64) {
        if let Some((&start, block)) = self.live.range_mut(..=host).next_back().filter(|(_, block)| host < block.end) {
            let alias = device.wrapping_sub(host - start);
            let copy = Block { end: alias.saturating_add(block.end - start), alias: None, ..*block };
            block.alias = Some(alias);
            self.add(alias, copy);
        }
    }

    /// Another thread may have been given the address since the free, which began at `asked`.
    pub fn remove(&mut self, start: u64, asked: u64) -> Option<Range> {
        let block = self.live.get(&start).copied().filter(|block| block.born <= asked)?;
        self.live.remove(&start);
        block.alias.and_then(|alias| self.live.remove(&alias));
        self.generation += 1;
        Some((start, block.end))
    }

    pub fn unmap(&mut self, (start, end): Range, asked: u64) {
        let starts: Vec<_> = self.live.range(start..end).map(|(start, _)| *start).collect();
        starts.into_iter().for_each(|start| _ = self.remove(start, asked));
    }

    pub fn end_context(&mut self, context: u64) {
        self.live.retain(|_, block| block.context != Some(context));
        self.departing.retain(|departing| departing.context != context);
        self.generation += 1;
    }

    pub fn reserve(&mut self, (start, end): Range) {
        evict(&mut self.reservations, (start, end), |end| *end);
        self.reservations.insert(start, end);
    }

    pub fn starts_block(&self, address: u64) -> bool {
        self.live.contains_key(&address)
    }

    pub fn note_unlisted_memory(&mut self) {
        self.generation += u64::from(!std::mem::replace(&mut self.is_partial, true));
    }

    pub fn note_heap(&mut self) {
        self.note_unlisted_memory();
        self.generation += u64::from(!std::mem::replace(&mut self.has_heap, true));
    }

    fn merged(&mut self) -> &[Range] {
        if self.merged.0 != self.generation {
            let live = self.live.iter().map(|(start, block)| (*start, block.end));
            let others = self.lasting.iter().map(|(start, end)| (*start, *end));
            let all = merge(live.chain(others).chain(self.departing.iter().map(|it| it.range)).collect());
            self.merged = (self.generation, without(&all, &self.regions.holes()));
        }
        &self.merged.1
    }

    /// As [`table`] lays it out. One that would overflow lists nothing, so that accesses count as unchecked.
    pub fn table(&mut self) -> Vec<u64> {
        let overflows = self.merged().len() > table::MOST_RANGES;
        let flags = match (self.has_heap || overflows, self.is_partial) {
            (true, _) => table::HEAP,
            (false, true) => 0,
            (false, false) => table::WHOLE,
        };
        let ranges = if overflows { &[][..] } else { self.merged() };
        let head = [u64::from(flags) << 32 | ranges.len() as u64, 0];
        head.into_iter().chain(ranges.iter().flat_map(|&(start, end)| [start, end])).collect()
    }

    /// The range that needs no further check, and the one that the class's accesses must stay inside.
    pub fn bounds(&mut self, class: &Class, value: impl Fn(&Word) -> u64) -> [Range; 2] {
        let merged = self.merged();
        let around = |address: u64| {
            let range = merged.get(merged.partition_point(|&(_, end)| end < address))?;
            (range.0 <= address).then_some(*range)
        };
        let pointers: Vec<_> = class.words.iter().filter_map(|word| Some((word, around(value(word))?))).collect();
        let likely = pointers.iter().find(|(word, _)| word.is_term).map(|(_, range)| *range).or_else(|| {
            // A pointer to just before its array.
            let highest = class.words.iter().filter(|word| word.is_term).map(&value).max()?;
            merged.get(merged.partition_point(|&(start, _)| start < highest)).copied()
        });
        let own = match pointers[..] {
            [(word, _)] if word.is_base => self.reach_of(value(word)).unwrap_or(ANYWHERE),
            _ => ANYWHERE,
        };
        let (start, end) = likely.unwrap_or_default();
        [(start.max(own.0), end.min(own.1) & !u64::from(class.granule - 1)), own]
    }

    /// What a pointer may be meant to reach. Blocks lie side by side, so one block's start is also an end pointer of
    /// the block before it, and a pointer into a block's upper half may be one to just before the next.
    fn reach_of(&self, pointer: u64) -> Option<Range> {
        let (&start, block) = self.live.range(..=pointer).next_back().filter(|(_, block)| pointer < block.end)?;
        let outer = match block.is_exact {
            true => {
                let exact =
                    |(start, block): (&u64, &Block)| (*start, if block.is_exact { block.end } else { u64::MAX });
                let before = self.live.range(..start).next_back().map(|(start, block)| (*start, block.end));
                widened(pointer, (start, block.end), before, self.live.range(block.end..).next().map(exact))
            }
            false => {
                self.reservations.range(..=pointer).next_back().map(|(a, b)| (*a, *b)).filter(|it| pointer < it.1)?
            }
        };
        Some(self.regions.reach_of(pointer).unwrap_or(outer))
    }
}

pub fn widened(pointer: u64, (start, end): Range, before: Option<Range>, after: Option<Range>) -> Range {
    let before = before.filter(|before| before.1 == pointer);
    let after = after.filter(|after| after.0 - pointer <= pointer - start);
    (before.map_or(start, |before| before.0), after.map_or(end, |after| after.1))
}

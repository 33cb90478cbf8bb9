//! The memory that kernels may use, and the bounds that go with a launch's pointers.

use super::regions::Regions;
use cuvet_ptx::rewrite::layout::{launch, table};
use cuvet_ptx::rewrite::{Class, Offset, Word};
use cuvet_traces::PoolChange;
use cuvet_traces::interval_map::{Interval, IntervalMap};

const ANYWHERE: Interval = (0, u64::MAX);

#[derive(Clone, Copy)]
pub struct Block {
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
    pub range: Interval,
    pub event: u64,
    pub context: u64,
}

#[derive(Default)]
pub struct Ranges {
    live: IntervalMap<Block>,
    /// Memory whose end of life the calls do not show: variables, imports, and graphs' allocations.
    lasting: IntervalMap,
    reservations: IntervalMap,
    departing: Vec<Departing>,
    pub regions: Regions,
    /// Set once there may be valid memory that is not listed.
    is_partial: bool,
    has_heap: bool,
    /// All of the above that is valid, joined. It is mended where it changes, so that no step costs more with its size.
    valid: IntervalMap,
    generation: u64,
}

impl Ranges {
    /// Changes with the table.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn add(&mut self, range: Interval, block: Block) {
        let replaced = [self.live.evict(range), self.lasting.evict(range)];
        if block.is_exact {
            self.regions.forget(range);
        }
        self.live.insert(range, block);
        self.mend(replaced.into_iter().flatten().chain([range]));
    }

    pub fn add_lasting(&mut self, range: Interval) {
        let replaced = self.live.evict(range);
        self.lasting.cut(range);
        if range.0 < range.1 {
            self.lasting.insert(range, ());
        }
        self.mend(replaced.into_iter().chain([range]));
    }

    pub fn depart(&mut self, departing: Departing) {
        let range = departing.range;
        self.departing.push(departing);
        self.mend([range]);
    }

    pub fn retire(&mut self, mut has_departed: impl FnMut(&Departing) -> bool) {
        let gone: Vec<_> = self.departing.extract_if(.., |it| has_departed(it)).map(|it| it.range).collect();
        self.mend(gone);
    }

    /// `is_busy` says whether a clone may be running.
    pub fn change_pool(&mut self, change: PoolChange, is_busy: bool) {
        self.regions.change(change, is_busy);
        self.note_unlisted_memory();
        self.mend([]);
    }

    /// No clone is running any more.
    pub fn all_have_ended(&mut self) {
        self.regions.all_have_ended();
        self.mend([]);
    }

    /// Works out again what is valid in each window, and wherever the pools have changed.
    fn mend(&mut self, windows: impl IntoIterator<Item = Interval>) {
        for window in std::mem::take(&mut self.regions.changed).into_iter().chain(windows) {
            let listed = self.live.overlapping(window).map(place).chain(self.lasting.overlapping(window).map(place));
            let mut now = IntervalMap::within(window, listed.chain(self.departing.iter().map(|it| it.range)));
            self.regions.holes(window).intervals().for_each(|hole| now.cut(hole));
            if now != IntervalMap::within(window, self.valid.overlapping(window).map(place)) {
                self.valid.cut(window);
                now.intervals().for_each(|range| self.valid.join(range));
                self.generation += 1;
            }
        }
    }

    pub fn add_alias(&mut self, host: u64, device: u64) {
        if let Some(((start, end), block)) = self.live.containing_mut(host) {
            let alias = device.wrapping_sub(host - start);
            let copy = Block { alias: None, ..*block };
            block.alias = Some(alias);
            self.add((alias, alias.saturating_add(end - start)), copy);
        }
    }

    /// Another thread may have been given the address since the free, which began at `asked`.
    pub fn remove(&mut self, start: u64, asked: u64) -> Option<Interval> {
        self.live.get(start).filter(|(_, block)| block.born <= asked)?;
        let (range, block) = self.live.remove(start)?;
        let alias = block.alias.and_then(|alias| self.live.remove(alias)).map(place);
        self.mend(alias.into_iter().chain([range]));
        Some(range)
    }

    pub fn unmap(&mut self, range: Interval, asked: u64) {
        let starts: Vec<_> = self.live.starting_in(range).map(|((start, _), _)| start).collect();
        starts.into_iter().for_each(|start| _ = self.remove(start, asked));
    }

    pub fn end_context(&mut self, context: u64) {
        let own = self.live.iter().filter(|(_, block)| block.context == Some(context));
        let gone: Vec<_> = own.map(place).collect();
        gone.iter().for_each(|(start, _)| _ = self.live.remove(*start));
        self.retire(|departing| departing.context == context);
        self.mend(gone);
    }

    pub fn reserve(&mut self, (start, end): Interval) {
        self.reservations.evict((start, end));
        self.reservations.insert((start, end), ());
    }

    pub fn starts_block(&self, address: u64) -> bool {
        self.live.get(address).is_some()
    }

    pub fn note_unlisted_memory(&mut self) {
        self.generation += u64::from(!std::mem::replace(&mut self.is_partial, true));
    }

    pub fn note_heap(&mut self) {
        self.note_unlisted_memory();
        self.generation += u64::from(!std::mem::replace(&mut self.has_heap, true));
    }

    /// As [`table`] lays it out. One that would overflow lists nothing, so that accesses count as unchecked.
    pub fn table(&self) -> Vec<u64> {
        let overflows = self.valid.len() > table::MOST_RANGES;
        let flags = match (self.has_heap || overflows, self.is_partial) {
            (true, _) => table::HEAP,
            (false, true) => 0,
            (false, false) => table::WHOLE,
        };
        let count = if overflows { 0 } else { self.valid.len() };
        let head = [u64::from(flags) << 32 | count as u64, 0];
        head.into_iter().chain(self.valid.intervals().take(count).flat_map(|(start, end)| [start, end])).collect()
    }

    /// The range that needs no further check, and the one that the class's accesses must stay inside. `integer` gives a
    /// 32-bit parameter, and `is_given` says whether an address is one of the launch's parameters.
    pub fn bounds(
        &self,
        class: &Class,
        (value, integer): (impl Fn(&Word) -> u64, impl Fn(usize) -> i32),
        is_given: impl Fn(u64) -> bool,
    ) -> [Interval; 2] {
        let around = |address| self.valid.at_or_below(address).map(place).filter(|range| address <= range.1);
        let pointers: Vec<_> = class.words.iter().filter_map(|word| Some((word, around(value(word))?))).collect();
        let likely = pointers.iter().find(|(word, _)| word.is_term).map(|(_, range)| *range).or_else(|| {
            // A pointer to just before its array.
            let highest = class.words.iter().filter(|word| word.is_term).map(&value).max()?;
            self.valid.at_or_above(highest).map(place)
        });
        let base = match pointers[..] {
            [(word, _)] if word.is_base => self.reach_of(value(word)).map(|own| (word, own)),
            _ => None,
        };
        let own = base.map_or(ANYWHERE, |(_, own)| own);
        let may_leave = base.is_some_and(|(word, (start, end))| {
            // `a[n]` just past the end is off by one, unless `n` may be meant as the way to what lies there. That is
            // not so for a launch that has its own pointer to it, or for whichever region a pool has put there.
            let is_length = |target, has_index: bool| {
                let is_region = || self.regions.reach_of(value(word)).is_some();
                target == end && !has_index && (is_given(end) || is_region())
            };
            let Offset { is_loaded, has_index, narrow, .. } = class.offset;
            let leads_out = |target| !(start..end).contains(&target) && !is_length(target, has_index || narrow != 0);
            // Replay can tell a 32-bit distance by its value alone, but for one that is also the length.
            let leads_on = |target| target == end && !is_length(target, has_index);
            is_loaded
                || class.targets(word, &value).any(leads_out)
                || class.narrow_targets(value(word), integer).any(leads_on)
        });
        let mark = if may_leave { launch::MAY_LEAVE } else { 0 };
        let (start, end) = likely.unwrap_or_default();
        [(start.max(own.0), end.min(own.1) & !u64::from(class.granule - 1)), (own.0 | mark, own.1)]
    }

    /// What a pointer may be meant to reach. One into a block's upper half may be a pointer to just before the next.
    fn reach_of(&self, pointer: u64) -> Option<Interval> {
        let (own, block) = self.live.containing(pointer)?;
        let exact = |((start, end), block): (Interval, &Block)| (start, if block.is_exact { end } else { u64::MAX });
        let outer = match block.is_exact {
            true => widened(pointer, own, self.live.at_or_above(own.1).map(exact)),
            false => self.reservations.containing(pointer)?.0,
        };
        Some(self.regions.reach_of(pointer).unwrap_or(outer))
    }
}

pub fn place<V>((interval, _): (Interval, V)) -> Interval {
    interval
}

pub fn widened(pointer: u64, (start, end): Interval, after: Option<Interval>) -> Interval {
    let after = after.filter(|after| after.0 - pointer <= pointer - start);
    (start, after.map_or(end, |after| after.1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use cuvet_traces::Heap;

    const SPACE: u64 = 48;

    fn change_at_random(ranges: &mut Ranges, random: &mut fastrand::Rng) {
        let (address, bytes, context) = (random.u64(1..SPACE), random.u64(0..12), random.u64(1..3));
        let (range, heap, is_busy) = ((address, address + bytes + 1), Heap { address, bytes: 0 }, random.bool());
        let block = Block { is_exact: random.bool(), born: 0, context: Some(context), alias: None };
        let pool = match random.u8(..15) {
            0 | 1 => return ranges.add(range, block),
            2 => return ranges.add_lasting(range),
            3 => return ranges.add_alias(address, random.u64(SPACE..2 * SPACE)),
            4 => return ranges.unmap(range, 0),
            5 => return ranges.depart(Departing { range, event: bytes, context }),
            6 => return ranges.retire(|it| it.event <= bytes),
            7 => return ranges.end_context(context),
            8 => return ranges.all_have_ended(),
            9 => PoolChange::HeapRegistered { heap: Heap { address, bytes: 2 * bytes }, layout: false, name: "" },
            10 => PoolChange::HeapUnregistered { heap },
            11 => PoolChange::HeapReset { heap },
            12 => PoolChange::RegionRegistered { heap, address, bytes },
            13 => PoolChange::RegionResized { address, bytes },
            _ => PoolChange::RegionUnregistered { address },
        };
        ranges.change_pool(pool, is_busy);
    }

    fn is_valid(ranges: &Ranges, address: u64) -> bool {
        let mut listed =
            ranges.live.intervals().chain(ranges.lasting.intervals()).chain(ranges.departing.iter().map(|it| it.range));
        listed.any(|(start, end)| (start..end).contains(&address))
            && ranges.regions.holes((address, address + 1)).is_empty()
    }

    #[test]
    fn mending_gives_what_a_look_at_each_address_would() {
        for seed in 0..60 {
            let (mut ranges, mut random) = (Ranges::default(), fastrand::Rng::with_seed(seed));
            ranges.regions.has_graphs = seed % 4 == 0;
            for step in 0..200 {
                let (table, generation) = (ranges.table(), ranges.generation());
                change_at_random(&mut ranges, &mut random);
                let valid = (0..3 * SPACE).filter(|&address| is_valid(&ranges, address));
                assert_eq!(
                    ranges.valid,
                    IntervalMap::within(ANYWHERE, valid.map(|it| (it, it + 1))),
                    "seed {seed}, step {step}"
                );
                assert!(ranges.table() == table || ranges.generation() != generation, "seed {seed}, step {step}");
            }
        }
    }
}

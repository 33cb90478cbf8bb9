//! The map behind every look-up by address. No look-up allocates.

mod sorted_map;

pub use sorted_map::SortedMap;

/// The first address, and the one after the last.
pub type Interval = (u64, u64);

/// Values by intervals that do not overlap. Without values it is a set of addresses.
#[derive(Clone, Debug)]
pub struct IntervalMap<V = ()> {
    /// By start: the end, and the value.
    entries: SortedMap<(u64, V)>,
    len: usize,
}

impl<V> Default for IntervalMap<V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V: PartialEq> PartialEq for IntervalMap<V> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

fn entry<V>((start, (end, value)): &(u64, (u64, V))) -> (Interval, &V) {
    ((*start, *end), value)
}

impl<V> IntervalMap<V> {
    pub const fn new() -> Self {
        Self { entries: SortedMap::new(), len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Replaces only an entry with the same start, and gives it. [`evict`](Self::evict) clears the way of others.
    pub fn insert(&mut self, (start, end): Interval, value: V) -> Option<(Interval, V)> {
        let replaced = self.entries.insert(start, (end, value));
        self.len += usize::from(replaced.is_none());
        replaced.map(|(end, value)| ((start, end), value))
    }

    pub fn remove(&mut self, start: u64) -> Option<(Interval, V)> {
        let (end, value) = self.entries.remove(start)?;
        self.len -= 1;
        Some(((start, end), value))
    }

    pub fn retain(&mut self, mut keep: impl FnMut(Interval, &mut V) -> bool) {
        self.entries.retain(&mut |start, (end, value)| {
            let is_kept = keep((start, *end), value);
            self.len -= usize::from(!is_kept);
            is_kept
        });
    }

    /// The entry that starts at `start`.
    pub fn get(&self, start: u64) -> Option<(Interval, &V)> {
        self.at_or_below(start).filter(|(found, _)| found.0 == start)
    }

    pub fn get_mut(&mut self, start: u64) -> Option<&mut V> {
        self.at_or_below_mut(start).filter(|(found, _)| found.0 == start).map(|(_, value)| value)
    }

    #[inline]
    pub fn containing(&self, address: u64) -> Option<(Interval, &V)> {
        if self.is_empty() { None } else { self.at_or_below(address).filter(|((_, end), _)| address < *end) }
    }

    pub fn containing_mut(&mut self, address: u64) -> Option<(Interval, &mut V)> {
        self.at_or_below_mut(address).filter(|((_, end), _)| address < *end)
    }

    /// The last entry that starts at or below `address`.
    #[inline]
    pub fn at_or_below(&self, address: u64) -> Option<(Interval, &V)> {
        self.entries.at_or_below(address).map(entry)
    }

    fn at_or_below_mut(&mut self, address: u64) -> Option<(Interval, &mut V)> {
        self.entries.at_or_below_mut(address).map(|(start, (end, value))| ((start, *end), value))
    }

    /// The last entry that starts below `address`.
    pub fn below(&self, address: u64) -> Option<(Interval, &V)> {
        self.at_or_below(address.checked_sub(1)?)
    }

    /// The first entry that starts at or above `address`.
    pub fn at_or_above(&self, address: u64) -> Option<(Interval, &V)> {
        self.entries.at_or_above(address).map(entry)
    }

    /// From the first to the last.
    pub fn iter(&self) -> impl Iterator<Item = (Interval, &V)> {
        self.entries.iter_from(0).map(entry)
    }

    pub fn intervals(&self) -> impl Iterator<Item = Interval> {
        self.iter().map(|(interval, _)| interval)
    }

    /// From the first to the last.
    pub fn starting_in(&self, (start, end): Interval) -> impl Iterator<Item = (Interval, &V)> {
        self.entries.iter_from(start).map(entry).take_while(move |(found, _)| found.0 < end)
    }

    /// From the last to the first.
    pub fn overlapping(&self, (start, mut end): Interval) -> impl Iterator<Item = (Interval, &V)> {
        std::iter::from_fn(move || self.below(end).filter(|(found, _)| found.1 > start).inspect(|it| end = it.0.0))
    }

    /// As [`overlapping`](Self::overlapping).
    pub fn change_overlapping(&mut self, (start, mut end): Interval, mut change: impl FnMut(Interval, &mut V)) {
        while let Some((found, value)) =
            end.checked_sub(1).and_then(|last| self.at_or_below_mut(last)).filter(|(found, _)| found.1 > start)
        {
            change(found, value);
            end = found.0;
        }
    }

    /// Removes the whole of the last entry that overlaps `interval`.
    pub fn pop_overlapping(&mut self, interval: Interval) -> Option<(Interval, V)> {
        let ((start, _), _) = self.overlapping(interval).next()?;
        self.remove(start)
    }

    /// Removes the whole of each entry that overlaps `interval`, and says where they were.
    pub fn evict(&mut self, interval: Interval) -> Vec<Interval> {
        std::iter::from_fn(|| Some(self.pop_overlapping(interval)?.0)).collect()
    }
}

impl<V: Clone> IntervalMap<V> {
    /// Removes just `interval`. What an entry has outside it stays.
    pub fn cut(&mut self, (start, end): Interval) {
        if start >= end {
            return;
        }
        while let Some((found, value)) = self.pop_overlapping((start, end)) {
            for rest in [(found.0, start), (end, found.1)].into_iter().filter(|rest| rest.0 < rest.1) {
                self.insert(rest, value.clone());
            }
        }
    }
}

impl IntervalMap {
    /// Adds the addresses, as one entry with all that they touch.
    pub fn join(&mut self, (mut start, mut end): Interval) {
        if start >= end {
            return;
        }
        let touching = (start.saturating_sub(1), end.saturating_add(1));
        while let Some((found, ())) = self.pop_overlapping(touching) {
            (start, end) = (start.min(found.0), end.max(found.1));
        }
        self.insert((start, end), ());
    }

    /// The parts of `intervals` that lie in `window`, joined.
    pub fn within(window: Interval, intervals: impl IntoIterator<Item = Interval>) -> Self {
        let mut parts = Self::new();
        intervals.into_iter().for_each(|(start, end)| parts.join((start.max(window.0), end.min(window.1))));
        parts
    }
}

#[test]
fn joins_and_cuts_as_a_set_of_single_addresses_would() {
    let intervals = || (0..6).flat_map(|start| (start..7).map(move |end| (start, end)));
    let has = |(start, end): Interval, address| (start..end).contains(&address);
    for (a, b, c) in intervals().flat_map(|a| intervals().flat_map(move |b| intervals().map(move |c| (a, b, c)))) {
        let mut set = IntervalMap::within((0, 7), [a, b]);
        set.cut(c);
        assert!((0..8).all(|at| set.containing(at).is_some() == ((has(a, at) || has(b, at)) && !has(c, at))));
        assert!(set.intervals().zip(set.intervals().skip(1)).all(|(low, high)| low.1 < high.0));
    }
}

//! Finds what went on during a stretch of calls or launches, without visiting all that went on at other times.

use std::collections::BTreeSet;

/// A start, and an end that is not before it.
pub type Stretch = (u64, u64);

pub fn overlap(a: Stretch, b: Stretch) -> u64 {
    a.1.min(b.1).saturating_sub(a.0.max(b.0))
}

pub struct Stretches<T> {
    all: Vec<(Stretch, T)>,
    /// By the bits in their lengths, which bound how early one can start and still reach a point: starts and places.
    starts: Vec<BTreeSet<(u64, usize)>>,
}

impl<T> Default for Stretches<T> {
    fn default() -> Self {
        Self { all: Vec::new(), starts: Vec::new() }
    }
}

impl<T> FromIterator<(Stretch, T)> for Stretches<T> {
    fn from_iter<I: IntoIterator<Item = (Stretch, T)>>(items: I) -> Self {
        let mut stretches = Self::default();
        items.into_iter().for_each(|(stretch, value)| stretches.add(stretch, value));
        stretches
    }
}

impl<T> Stretches<T> {
    pub fn add(&mut self, (start, end): Stretch, value: T) {
        let bits = (u64::BITS - (end - start).leading_zeros()) as usize;
        self.starts.resize_with(self.starts.len().max(bits + 1), BTreeSet::new);
        self.starts[bits].insert((start, self.all.len()));
        self.all.push(((start, end), value));
    }

    /// Those that start before this one ends and end after it starts, in the order in which they were added.
    pub fn during(&self, (from, to): Stretch) -> impl Iterator<Item = &(Stretch, T)> {
        let near = self.starts.iter().zip(0..).flat_map(|(starts, bits)| {
            let earliest = from.saturating_sub(2u64.saturating_pow(bits));
            starts.range((earliest, 0)..(to, 0)).map(|&(_, place)| place)
        });
        let mut places: Vec<_> = near.filter(|&place| self.all[place].0.1 > from).collect();
        places.sort_unstable();
        places.into_iter().map(|place| &self.all[place])
    }
}

#[test]
fn it_finds_what_a_search_of_all_finds() {
    let rng = &mut fastrand::Rng::with_seed(0);
    let mut stretch = || {
        let (start, longest) = (rng.u64(..200), 1 << rng.u8(..9));
        (start, start + rng.u64(..=longest))
    };
    let all: Vec<_> = (0..300).map(|place| (stretch(), place)).chain([((0, u64::MAX), 300)]).collect();
    let stretches = Stretches::from_iter(all.clone());
    for (from, to) in (0..300).map(|_| stretch()) {
        assert!(stretches.during((from, to)).eq(all.iter().filter(|((start, end), _)| *start < to && *end > from)));
    }
}

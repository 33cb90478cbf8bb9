//! A B+ tree for millions of addresses. Where they come in order, `BTreeMap` leaves its nodes half empty and takes
//! 40 bytes for each; this takes 18, is half as deep, and finds the key below an address sooner.

use std::cell::Cell;

const FANOUT: usize = 32;

/// A child's key is the least one in it, and no child is empty.
#[derive(Clone, Debug)]
pub enum SortedMap<V> {
    Leaf(Vec<(u64, V)>, Hint),
    Branch(Vec<(u64, Self)>, Hint),
}

/// A node's latest [`rank`]. One address is looked up many times in a row.
type Hint = Cell<u8>;

impl<V> Default for SortedMap<V> {
    fn default() -> Self {
        Self::new()
    }
}

/// How many keys are at most `key`, in a node of a map to `V`.
#[inline(always)]
fn rank<V>(entries: &[(u64, impl Sized)], hint: &Hint, key: u64) -> usize {
    if size_of::<V>() > size_of::<u64>() {
        let latest = usize::from(hint.get());
        let is_above = entries.get(latest.wrapping_sub(1)).is_some_and(|it| it.0 <= key);
        let is_same = is_above && entries.get(latest).is_none_or(|it| key < it.0);
        let rank = if is_same { latest } else { entries.partition_point(|it| it.0 <= key) };
        hint.set(rank as u8);
        return rank;
    }
    // Small values come in millions. Unlike a binary search, this waits for all of a node's cache lines at once.
    let start = 4 * entries.as_chunks::<4>().0.iter().filter(|four| four[3].0 <= key).count();
    start + entries[start..].iter().take(3).filter(|it| it.0 <= key).count()
}

/// Gives the upper part, if the node has to be split. That is near the new entry, so that nodes stay full.
fn insert_at<T>(entries: &mut Vec<(u64, T)>, index: usize, entry: (u64, T)) -> Option<Vec<(u64, T)>> {
    entries.insert(index, entry);
    (entries.len() == FANOUT).then(|| {
        // The part with the new entry is the likelier to grow, so it keeps the room.
        let at = index.clamp(FANOUT / 8, FANOUT - FANOUT / 8);
        if index <= FANOUT / 2 {
            return entries.split_off(at);
        }
        let lower = entries.drain(..at).collect();
        std::mem::replace(entries, lower)
    })
}

impl<V> SortedMap<V> {
    pub const fn new() -> Self {
        Self::Leaf(Vec::new(), Hint::new(0))
    }

    #[inline]
    pub fn at_or_below(&self, key: u64) -> Option<&(u64, V)> {
        let mut node = self;
        loop {
            match node {
                Self::Leaf(entries, hint) => return entries[..rank::<V>(entries, hint, key)].last(),
                Self::Branch(children, hint) => node = &children[..rank::<V>(children, hint, key)].last()?.1,
            }
        }
    }

    pub fn at_or_below_mut(&mut self, key: u64) -> Option<(u64, &mut V)> {
        match self {
            Self::Leaf(entries, hint) => {
                let index = rank::<V>(entries, hint, key).checked_sub(1)?;
                Some((entries[index].0, &mut entries[index].1))
            }
            Self::Branch(children, hint) => {
                let index = rank::<V>(children, hint, key).checked_sub(1)?;
                children[index].1.at_or_below_mut(key)
            }
        }
    }

    pub fn at_or_above(&self, key: u64) -> Option<&(u64, V)> {
        match self {
            Self::Leaf(entries, _) => entries.get(entries.partition_point(|it| it.0 < key)),
            Self::Branch(children, hint) => {
                children[rank::<V>(children, hint, key).saturating_sub(1)..].iter().find_map(|it| it.1.at_or_above(key))
            }
        }
    }

    /// By rising key, from `key` on.
    pub fn iter_from(&self, key: u64) -> impl Iterator<Item = &(u64, V)> {
        std::iter::successors(self.at_or_above(key), |it| self.at_or_above(it.0.checked_add(1)?))
    }

    /// By rising key.
    pub fn retain(&mut self, keep: &mut impl FnMut(u64, &mut V) -> bool) {
        match self {
            Self::Leaf(entries, _) => entries.retain_mut(|(key, value)| keep(*key, value)),
            Self::Branch(children, _) => {
                children.retain_mut(|(least, child)| {
                    child.retain(keep);
                    child.least().map(|key| *least = key).is_some()
                });
                if children.is_empty() {
                    *self = Self::new();
                }
            }
        }
    }

    fn least(&self) -> Option<u64> {
        match self {
            Self::Leaf(entries, _) => entries.first().map(|it| it.0),
            Self::Branch(children, _) => children.first().map(|it| it.0),
        }
    }

    /// Gives the value that it replaces.
    pub fn insert(&mut self, key: u64, value: V) -> Option<V> {
        let mut replaced = None;
        if let Some(upper) = self.insert_or_split(key, value, &mut replaced) {
            let halves = [std::mem::take(self), upper].into_iter();
            *self = Self::Branch(halves.filter_map(|it| Some((it.least()?, it))).collect(), Hint::new(0));
        }
        replaced
    }

    fn insert_or_split(&mut self, key: u64, value: V, replaced: &mut Option<V>) -> Option<Self> {
        match self {
            Self::Leaf(entries, hint) => {
                let index = rank::<V>(entries, hint, key);
                if let Some(known) = entries[..index].last_mut().filter(|it| it.0 == key) {
                    *replaced = Some(std::mem::replace(&mut known.1, value));
                    return None;
                }
                insert_at(entries, index, (key, value)).map(|it| Self::Leaf(it, Hint::new(0)))
            }
            Self::Branch(children, hint) => {
                let index = rank::<V>(children, hint, key).saturating_sub(1);
                let (least, child) = &mut children[index];
                *least = key.min(*least);
                let upper = child.insert_or_split(key, value, replaced)?;
                insert_at(children, index + 1, (upper.least()?, upper)).map(|it| Self::Branch(it, Hint::new(0)))
            }
        }
    }

    pub fn remove(&mut self, key: u64) -> Option<V> {
        match self {
            Self::Leaf(entries, hint) => {
                let index = rank::<V>(entries, hint, key).checked_sub(1).filter(|&index| entries[index].0 == key)?;
                Some(entries.remove(index).1)
            }
            Self::Branch(children, hint) => {
                let index = rank::<V>(children, hint, key).checked_sub(1)?;
                let value = children[index].1.remove(key)?;
                match children[index].1.least() {
                    Some(least) => children[index].0 = least,
                    None if children.len() == 1 => *self = Self::default(),
                    None => drop(children.remove(index)),
                }
                Some(value)
            }
        }
    }
}

#[test]
fn it_answers_as_a_btree_map_does() {
    compare_with_btree_map(|step| step);
    compare_with_btree_map(|step| [step; 2]);
}

#[cfg(test)]
fn compare_with_btree_map<V: Copy + PartialEq + std::fmt::Debug>(value: fn(usize) -> V) {
    let (mut map, mut model) = (SortedMap::default(), std::collections::BTreeMap::new());
    let random = &mut fastrand::Rng::with_seed(0);
    let scattered = Vec::from_iter((0..6000).map(|_| (random.u64(..4000), random.bool())));
    let ordered = |adds| (0..2000).rev().chain(2000..4000).map(move |key| (key, adds));
    for (step, (key, adds)) in ordered(true).chain(scattered.clone()).chain(ordered(false)).chain(scattered).enumerate()
    {
        if adds {
            assert_eq!(map.insert(key, value(step)), model.insert(key, value(step)));
        } else {
            assert_eq!(map.remove(key), model.remove(&key));
        }
        let key = random.u64(..4100);
        if step % 3001 == 3000 {
            let keeps = |at: u64| !at.is_multiple_of(7) && at.abs_diff(key) > 300;
            map.retain(&mut |at, _| keeps(at));
            model.retain(|&at, _| keeps(at));
        }
        let below = model.range(..=key).next_back().map(|(&key, &value)| (key, value));
        assert_eq!(map.at_or_below(key).copied(), below);
        assert_eq!(map.at_or_below_mut(key).map(|(key, value)| (key, *value)), below);
        assert_eq!(map.at_or_above(key).copied(), model.range(key..).next().map(|(&key, &value)| (key, value)));
    }
    assert!(map.iter_from(0).copied().eq(model));
}

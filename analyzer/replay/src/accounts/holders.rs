//! Who holds an account's memory: now, at its peak, and when the most was in use.
//!
//! A peak is taken only when memory is about to fall. By then a new block has been declared a pool, if it is one, and
//! the region that it was made for is in it.

use super::{Kind, Lifetime, Timing};
use crate::stacks::Site;
use cuvet_traces::library::Library;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::cmp::Reverse;
use std::hash::{BuildHasher, Hash};

#[derive(Clone, Copy, PartialEq)]
pub enum When {
    /// The most was live. Of several such moments, the first with the most in use.
    Peak,
    PeakInUse,
    Now,
}

const PEAKS: [When; 2] = [When::Peak, When::PeakInUse];

/// Allocations of one kind that were live at one time.
#[derive(Clone, Copy)]
pub struct Holder<'a> {
    pub kind: Kind,
    pub bytes: u64,
    pub count: u64,
    /// `None` if their sizes differ.
    pub each_bytes: Option<u64>,
    pub first: &'a Site,
}

/// An account at one moment.
#[derive(Default)]
pub struct Census<'a> {
    pub live_bytes: u64,
    pub in_use_bytes: u64,
    /// By whole stack and size. A pool's regions stand here in place of its blocks.
    pub holders: Vec<Holder<'a>>,
    /// Those blocks, in the same way.
    pub pools: Vec<Holder<'a>>,
}

impl Census<'_> {
    pub fn idle_bytes(&self) -> u64 {
        self.live_bytes.saturating_sub(self.in_use_bytes)
    }
}

/// Joins the holders of each process, line and kind. Largest first.
pub fn by_line(holders: Vec<Holder>) -> Vec<Holder> {
    joined(holders, |_| ())
}

/// As [`by_line`], but only tensors are joined whatever their sizes, which vary with a line's inputs.
pub fn by_line_and_size(holders: Vec<Holder>) -> Vec<Holder> {
    joined(holders, |it| it.each_bytes.filter(|_| it.kind != Kind::Tensor))
}

fn joined<'a, K: Hash + Eq>(mut holders: Vec<Holder<'a>>, more: impl Fn(&Holder) -> K) -> Vec<Holder<'a>> {
    // Regions that are made between the same two calls have one number.
    holders
        .sort_by_key(|it| (it.first.origin.process, it.first.number, GroupKey::of(it.kind, it.bytes, it.first).stack));
    let mut all = IndexMap::<_, Holder, FxBuildHasher>::default();
    for holder in holders {
        let key = (holder.first.origin.process, holder.first.key(), holder.first.owning_library(), holder.kind);
        let join = |known: &mut Holder| {
            (known.bytes, known.count) = (known.bytes.saturating_add(holder.bytes), known.count + holder.count);
            known.each_bytes.take_if(|each| Some(*each) != holder.each_bytes);
        };
        all.entry((key, more(&holder))).and_modify(join).or_insert(holder);
    }
    let mut all = Vec::from_iter(all.into_values());
    all.sort_by_key(|it| Reverse(it.bytes));
    all
}

/// A process's allocations of one kind and size, from one stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct GroupKey {
    pub process: u32,
    stack: u64,
    library: Option<Library>,
    pub kind: Kind,
    pub bytes: u64,
}

impl GroupKey {
    pub fn of(kind: Kind, bytes: u64, site: &Site) -> Self {
        let stack = site.source.as_ref().map_or(0, |it| FxBuildHasher.hash_one((it.key, it.path)));
        Self { process: site.origin.process, stack, library: site.inside.as_ref().map(|it| it.library), kind, bytes }
    }
}

#[derive(Clone, Copy, Default)]
struct Tally {
    count: u64,
    /// The bytes in them that have been declared pools. Only a forged trace makes it wrap.
    pooled: u64,
}

struct Group<T> {
    first: Site,
    shared: T,
    now: Tally,
    /// For each of [`PEAKS`]: saved on the first change after it, with its number, so that a new one need not visit
    /// the groups.
    saved: [(Tally, u64); 2],
}

impl<T> Group<T> {
    fn at(&self, when: When, peaks: &[Peak; 2]) -> Tally {
        let saved = self.saved.get(when as usize).filter(|(_, number)| *number == peaks[when as usize].number);
        saved.map_or(self.now, |(tally, _)| *tally)
    }

    fn save(&mut self, peaks: &[Peak; 2]) {
        self.saved = PEAKS.map(|when| (self.at(when, peaks), peaks[when as usize].number));
    }

    fn matters(&self, peaks: &[Peak; 2]) -> bool {
        self.now.count > 0 || PEAKS.iter().any(|&when| self.at(when, peaks).count > 0)
    }
}

#[derive(Clone, Copy, Default)]
struct Level {
    live: u128,
    in_use: u128,
    in_tensors: u128,
    /// That of the latest [`Stake`](super::Stake) by then.
    serial: u64,
}

#[derive(Default)]
struct Peak {
    level: Level,
    /// How many times it has risen.
    number: u64,
}

struct Timed {
    first: Site,
    count: u64,
    bytes: u64,
}

/// `T` is what the charges of a group share.
#[derive(Default)]
pub(crate) struct Holders<T> {
    groups: FxHashMap<GroupKey, Group<T>>,
    sweep_at: usize,
    now: Level,
    peaks: [Peak; 2],
    /// Taken with the other peaks, just before a level falls.
    most_in_tensors: u128,
    /// Meanwhile no level is a peak.
    is_paused: bool,
    /// Of those at the peak in use that have ended, by line.
    timings: FxHashMap<(Timing, Option<u64>, Kind), Timed>,
}

impl<T: Default> Holders<T> {
    pub fn add(&mut self, key: GroupKey, serial: u64, site: &Site) -> &mut T {
        if self.groups.len() >= self.sweep_at {
            self.groups.retain(|_, group| group.matters(&self.peaks));
            self.sweep_at = (self.groups.len() * 2).max(1024);
            self.groups.shrink_to(self.sweep_at);
        }
        let (shared, now, saved) = Default::default();
        let group = self.groups.entry(key).or_insert_with(|| Group { first: site.clone(), shared, now, saved });
        group.save(&self.peaks);
        if !group.matters(&self.peaks) {
            group.first = site.clone();
        }
        group.now.count += 1;
        self.now.live += if key.kind.is_region() { 0 } else { key.bytes.into() };
        (self.now.in_use, self.now.serial) = (self.now.in_use + u128::from(key.bytes), serial);
        if key.kind == Kind::Tensor {
            self.now.in_tensors += u128::from(key.bytes);
        }
        &mut group.shared
    }

    pub fn pause(&mut self, is_paused: bool) {
        self.take_peaks(true);
        self.is_paused = is_paused;
    }

    pub fn peak_tensor_bytes(&self) -> u64 {
        self.tensor_peak().try_into().unwrap_or(u64::MAX)
    }

    fn tensor_peak(&self) -> u128 {
        if self.is_paused { self.most_in_tensors } else { self.most_in_tensors.max(self.now.in_tensors) }
    }

    fn take_peaks(&mut self, of_use_too: bool) {
        self.most_in_tensors = self.tensor_peak();
        for when in PEAKS {
            if self.is_above(when) && (when == When::Peak || of_use_too) {
                self.peaks[when as usize] = Peak { level: self.now, number: self.peaks[when as usize].number + 1 };
                if when == When::PeakInUse && !self.timings.is_empty() {
                    self.timings = FxHashMap::default();
                }
            }
        }
    }

    /// `pooled` of its bytes have been declared pools.
    pub fn remove(&mut self, key: GroupKey, pooled: u64) {
        self.take_peaks(pooled < key.bytes);
        if let Some(group) = self.groups.get_mut(&key) {
            group.save(&self.peaks);
            group.now = Tally { count: group.now.count - 1, pooled: group.now.pooled.wrapping_sub(pooled) };
        }
        self.now.live -= if key.kind.is_region() { 0 } else { key.bytes.into() };
        self.now.in_use -= u128::from(key.bytes - pooled);
        self.now.in_tensors -= if key.kind == Kind::Tensor { key.bytes.into() } else { 0 };
    }

    /// More bytes of the stake `serial` are a pool, and have been from its start.
    pub fn declare_pool(&mut self, key: GroupKey, serial: u64, bytes: u64) {
        let Some(group) = self.groups.get_mut(&key) else { return };
        group.save(&self.peaks);
        group.now.pooled = group.now.pooled.wrapping_add(bytes);
        self.now.in_use -= u128::from(bytes);
        for (peak, (saved, _)) in self.peaks.iter_mut().zip(&mut group.saved).filter(|it| serial <= it.0.level.serial) {
            saved.pooled = saved.pooled.wrapping_add(bytes);
            peak.level.in_use -= u128::from(bytes);
        }
    }

    /// The stake that reached the peak in use, if the stake `serial`, which has just been removed, was part of it.
    pub fn peak_with(&self, serial: u64) -> Option<u64> {
        Some(self.peaks[When::PeakInUse as usize].level.serial).filter(|&peak| serial <= peak)
    }

    pub fn note_timing(&mut self, timing: Timing, Lifetime { made, kind, .. }: Lifetime, bytes: u64) {
        let all = self.timings.entry((timing, made.key(), kind)).or_insert(Timed { first: made, count: 0, bytes: 0 });
        (all.count, all.bytes) = (all.count + 1, all.bytes.saturating_add(bytes));
    }

    pub fn with_timing(&self, wanted: Timing) -> Vec<Holder<'_>> {
        let timings = self.timings.iter().filter(|((timing, ..), _)| *timing == wanted);
        timings
            .map(|(&(.., kind), &Timed { ref first, count, bytes })| Holder {
                kind,
                bytes,
                count,
                each_bytes: None,
                first,
            })
            .collect()
    }

    fn is_above(&self, when: When) -> bool {
        let (now, [peak, peak_in_use]) = (self.now, &self.peaks);
        match when {
            When::Peak | When::PeakInUse if self.is_paused => false,
            When::Peak => (now.live, now.in_use) > (peak.level.live, peak.level.in_use),
            When::PeakInUse => now.in_use > peak_in_use.level.in_use,
            When::Now => true,
        }
    }

    pub fn census(&self, when: When) -> Census<'_> {
        let when = if self.is_above(when) { When::Now } else { when };
        let level = self.peaks.get(when as usize).map_or(self.now, |peak| peak.level);
        let clamp = |bytes: u128| bytes.try_into().unwrap_or(u64::MAX);
        let (mut holders, mut pools) = (Vec::new(), Vec::new());
        for (&GroupKey { kind, bytes: each, .. }, group) in &self.groups {
            let Tally { count, pooled } = group.at(when, &self.peaks);
            let holder = |bytes: u128| {
                let count = if each == 0 { count } else { clamp(bytes.div_ceil(each.into())) };
                let each_bytes = Some(each).filter(|&each| u128::from(each) * u128::from(count) == bytes);
                (count > 0).then_some(Holder { kind, bytes: clamp(bytes), count, each_bytes, first: &group.first })
            };
            holders.extend(holder((u128::from(each) * u128::from(count)).saturating_sub(pooled.into())));
            pools.extend(holder(pooled.into()).filter(|_| pooled > 0 && !kind.is_region()));
        }
        Census { live_bytes: clamp(level.live), in_use_bytes: clamp(level.in_use), holders, pools }
    }
}

//! Whether what a loop holds of a resource keeps growing, or levels off as a cache does.

use super::Settings;
use super::events::Change;
use crate::stacks::Site;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// How many of the newest objects are remembered with their calls.
const OBJECT_LIMIT: usize = 256;
/// How many record highs are kept. Beyond it, every other one is dropped.
const HIGH_LIMIT: usize = 128;

/// The end of a run after which the loop held more than ever.
#[derive(Clone, Copy)]
struct High {
    /// From 0.
    ordinal: u64,
    run: u64,
    own: i128,
    /// What the whole process held.
    level: u64,
}

#[derive(Default)]
pub struct Growth {
    /// What the loop's own calls have taken, less what they have given back.
    own: i128,
    level: u64,
    first_level: Option<u64>,
    highs: Vec<High>,
    latest_high: Option<High>,
    /// `highs` has the ordinals whose lowest this many bits are 0.
    thinning: u32,
    /// The newest that the loop has not released.
    objects: VecDeque<Object>,
    /// One more than the latest run that has ended.
    runs: u64,
}

struct Object {
    handle: u64,
    amount: u64,
    made: Site,
    /// [`Growth::runs`] at that time.
    earlier_runs: u64,
}

pub struct Trend<'a> {
    pub per_run: u64,
    pub per_rise: u64,
    /// From one rise to the next.
    pub runs_between: u64,
    /// What the process held before the first run, and after the last.
    pub levels: (u64, u64),
    /// A call from the site whose objects hold the most, warm-up aside.
    pub site: &'a Site,
}

impl Growth {
    pub fn add(&mut self, &Change { before, after, handle, .. }: &Change, site: &Site) {
        self.first_level.get_or_insert(before);
        (self.own, self.level) = (self.own + i128::from(after) - i128::from(before), after);
        if after > before {
            self.objects.drain(..self.objects.len().saturating_sub(OBJECT_LIMIT));
            self.objects.push_back(Object {
                handle,
                amount: after - before,
                made: site.clone(),
                earlier_runs: self.runs,
            });
        } else {
            let by_handle = self.objects.iter().rposition(|it| it.handle == handle && handle != 0);
            by_handle
                .or_else(|| self.objects.iter().rposition(|it| it.amount == before - after))
                .map(|at| self.objects.remove(at));
        }
    }

    pub fn end_run(&mut self, run: u64) {
        self.runs = run + 1;
        if self.own <= self.latest_high.map_or(0, |it| it.own) {
            return;
        }
        let ordinal = self.latest_high.map_or(0, |it| it.ordinal + 1);
        let high = *self.latest_high.insert(High { ordinal, run, own: self.own, level: self.level });
        if self.highs.len() == HIGH_LIMIT {
            self.thinning += 1;
            self.highs.retain(|it| it.ordinal.trailing_zeros() >= self.thinning);
        }
        self.highs.extend((ordinal.trailing_zeros() >= self.thinning).then_some(high));
    }

    pub fn held(&self) -> i128 {
        self.own
    }

    /// Of the newest objects that it holds.
    pub fn handles(&self) -> impl Iterator<Item = u64> {
        self.objects.iter().map(|it| it.handle)
    }

    pub fn rose_twice_lately(&self, runs: u64) -> bool {
        self.highs.iter().rev().nth(1).is_some_and(|it| it.run + 3 >= runs)
    }

    /// Judged by the last two thirds of the runs, which warm-up does not reach.
    pub fn trend(&self, runs: u64, settings: Settings) -> Option<Trend<'_>> {
        let late = &self.highs[self.highs.partition_point(|it| it.run < runs / 3)..];
        let (first, last) = (late.first()?, self.latest_high?);
        let rises = last.ordinal - first.ordinal;
        // A cache that takes a block for each new largest input grows ever more seldom.
        let is_steady = rises >= 2 && last.ordinal + 1 >= settings.min_runs && 2 * (rises + 1) > last.ordinal;
        let gaps = || late.windows(2).map(|pair| pair[1].run - pair[0].run);
        let is_even = rises > 5 || gaps().max() <= gaps().min().map(|it| 2 * it);
        // What comes between two runs is part of the first, and the second may add to it. That is one rise.
        let is_sparse = self.thinning == 0 && last.run - first.run >= 3 * rises;
        let (first, rises) = match late.windows(2).find(|pair| pair[1].run - pair[0].run > 1).filter(|_| is_sparse) {
            Some(pair) => (&pair[0], gaps().filter(|&it| it > 1).count() as u64),
            None => (first, rises),
        };
        let (span, grown) = (last.run - first.run, last.own - first.own);
        // After many rises, two runs with none are no end: a loader thread's batches come unevenly.
        let pause = runs - 1 - last.run;
        let lasts = 2 * rises * pause <= 3 * span || rises > 5 && pause <= 2 && gaps().any(|it| it == pause);
        // A pool may take a few more in a burst, and by chance just before the end.
        let is_spread = 3 * span >= runs || rises >= settings.min_runs.saturating_mul(2);
        // Another thread, or the code between two epochs, may free what the runs take.
        let is_kept =
            2 * (i128::from(last.level) - i128::from(first.level)) >= grown && 2 * (self.own - first.own) >= grown;
        if !(is_steady && is_even && lasts && is_spread && is_kept) {
            return None;
        }
        Some(Trend {
            per_run: ((grown + i128::from(span / 2)) / i128::from(span)).try_into().unwrap_or(u64::MAX),
            per_rise: (grown / i128::from(rises)).try_into().unwrap_or(u64::MAX),
            runs_between: (span + rises / 2) / rises,
            levels: (self.first_level?, self.level),
            site: self.largest_site_after(first.run)?,
        })
    }

    /// An optimizer's state, which the first run makes, may be larger than all that a short loop leaks.
    fn largest_site_after(&self, run: u64) -> Option<&Site> {
        let mut held = FxHashMap::<_, (u64, usize)>::default();
        for (index, it) in self.objects.iter().enumerate() {
            let (total, newest) = held.entry(it.made.key()).or_default();
            (*total, *newest) = (total.saturating_add(if it.earlier_runs > run { it.amount } else { 0 }), index);
        }
        held.into_values().max().map(|(_, newest)| &self.objects[newest].made)
    }
}

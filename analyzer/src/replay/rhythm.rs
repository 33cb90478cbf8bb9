//! Everything that the spans of one kernel, graph or step hold, summed up in bounded room.

use super::Site;
use super::holdings::{Levels, RESOURCES, Resource};
use std::ops::{Index, IndexMut};

/// How many different values of a figure are kept apart. Larger ones count as the largest that is kept.
const VALUE_LIMIT: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    Launches,
    Kernels,
    Uploads,
    UploadedBytes,
    RepeatedUploads,
    RepeatedBytes,
    /// Uploads that may or may not be repeated ones.
    UndecidedUploads,
    Readbacks,
    ReadBytes,
    Allocations,
    AllocatedBytes,
    Waits,
}

const FIGURES: usize = Figure::Waits as usize + 1;

/// Running totals.
#[derive(Clone, Copy, Default)]
pub struct Counts([u64; FIGURES]);

impl Index<Figure> for Counts {
    type Output = u64;

    fn index(&self, figure: Figure) -> &u64 {
        &self.0[figure as usize]
    }
}

impl IndexMut<Figure> for Counts {
    fn index_mut(&mut self, figure: Figure) -> &mut u64 {
        &mut self.0[figure as usize]
    }
}

/// The state just before a launch.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub call: u64,
    /// The launches and kernels of the whole process so far.
    pub launches: u64,
    pub kernels: u64,
    pub counts: Counts,
    pub levels: Levels,
}

/// How often each value occurred, by rising value. Zeros are left out.
#[derive(Default)]
struct Spread(Vec<(u64, u64)>);

impl Spread {
    fn add(&mut self, value: u64) {
        match self.0.binary_search_by_key(&value, |&(known, _)| known) {
            Ok(index) => self.0[index].1 += 1,
            Err(index) => self.0.insert(index, (value, 1)),
        }
        if self.0.len() > VALUE_LIMIT
            && let Some((_, times)) = self.0.pop()
        {
            self.0[VALUE_LIMIT - 1].1 += times;
        }
    }

    /// The largest value that `percent` of `spans` reach.
    fn reached(&self, spans: u64, percent: u8) -> u64 {
        let mut reaching = 0;
        let found = self.0.iter().rev().find(|(_, times)| {
            reaching += times;
            reaching * 100 >= spans * u64::from(percent)
        });
        found.map_or(0, |&(value, _)| value)
    }
}

pub struct Rhythm {
    pub launches: u64,
    /// The first launch.
    pub site: Site,
    pub first: Sample,
    /// The first span may hold set-up, so it is told apart.
    pub second: Sample,
    pub before_last: Sample,
    pub last: Sample,
    /// Those that every launch after the first is in.
    pub ranges: Vec<String>,
    /// By figure, then by resource. Empty until there is a span.
    spreads: Vec<Spread>,
}

impl Rhythm {
    pub(super) fn new(site: &Site, now: &Sample) -> Self {
        let (site, now) = (site.clone(), *now);
        let (ranges, spreads) = Default::default();
        Self { launches: 1, site, first: now, second: now, before_last: now, last: now, ranges, spreads }
    }

    pub(super) fn beat(&mut self, site: &Site, now: &Sample) {
        crate::range_names::narrow(&mut self.ranges, site.ranges());
        if self.launches == 1 {
            (self.second, self.ranges) = (*now, site.range_names());
            self.spreads.resize_with(FIGURES + RESOURCES.len(), Spread::default);
        }
        let (counts, levels) = self.spreads.split_at_mut(FIGURES);
        add_rises(counts, &self.last.counts.0, &now.counts.0);
        add_rises(levels, &self.last.levels, &now.levels);
        self.launches += 1;
        self.before_last = std::mem::replace(&mut self.last, *now);
    }

    pub fn spans(&self) -> u64 {
        self.launches - 1
    }

    /// The most that `percent` of the spans hold.
    pub fn per_run(&self, figure: Figure, percent: u8) -> u64 {
        self.spreads.get(figure as usize).map_or(0, |it| it.reached(self.spans(), percent))
    }

    /// The most by which a resource grows in `percent` of the spans.
    pub fn growth(&self, resource: Resource, percent: u8) -> u64 {
        self.spreads.get(FIGURES + resource as usize).map_or(0, |it| it.reached(self.spans(), percent))
    }
}

fn add_rises(spreads: &mut [Spread], before: &[u64], after: &[u64]) {
    for ((spread, before), after) in spreads.iter_mut().zip(before).zip(after) {
        if after > before {
            spread.add(after - before);
        }
    }
}

//! Everything that the spans of one kernel, graph or step hold, summed up in bounded room.

use super::Site;
use super::holdings::{Levels, RESOURCES, Resource};
use std::ops::{Index, IndexMut};
use std::rc::Rc;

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

/// The figures that most launches leave as they are, and so share.
#[derive(Default)]
pub(super) struct Backdrop {
    /// With no launches and no kernels.
    counts: Counts,
    levels: Levels,
}

impl Backdrop {
    pub fn new(mut counts: Counts, levels: Levels) -> Rc<Self> {
        (counts[Figure::Launches], counts[Figure::Kernels]) = (0, 0);
        Rc::new(Self { counts, levels })
    }
}

/// The state just before a launch.
#[derive(Clone)]
pub struct Sample {
    pub call: u64,
    /// The launches and kernels of the whole process so far.
    pub launches: u64,
    pub kernels: u64,
    own_launches: u64,
    own_kernels: u64,
    backdrop: Rc<Backdrop>,
}

impl Sample {
    /// `own` are the counts of the thread or, for steps, again those of the `process`.
    #[inline]
    pub(super) fn new(site: &Site, process: &Counts, own: &Counts, backdrop: Rc<Backdrop>) -> Self {
        let (launches, own_launches) = (process[Figure::Launches], own[Figure::Launches]);
        let (kernels, own_kernels) = (process[Figure::Kernels], own[Figure::Kernels]);
        Self { call: site.number, launches, kernels, own_launches, own_kernels, backdrop }
    }

    pub fn count(&self, figure: Figure) -> u64 {
        match figure {
            Figure::Launches => self.own_launches,
            Figure::Kernels => self.own_kernels,
            _ => self.backdrop.counts[figure],
        }
    }

    pub fn level(&self, resource: Resource) -> u64 {
        self.backdrop.levels[resource as usize]
    }
}

/// How often each value occurred, by rising value. Zeros are left out.
#[derive(Clone, Default)]
struct Spread(Vec<(u64, u64)>);

impl Spread {
    #[inline]
    fn add(&mut self, value: u64) {
        match self.0.binary_search_by_key(&value, |&(known, _)| known) {
            Ok(index) => self.0[index].1 += 1,
            Err(index) => self.insert(index, value),
        }
    }

    #[inline(never)]
    fn insert(&mut self, index: usize, value: u64) {
        if value > 0 {
            self.0.insert(index, (value, 1));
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
    launch_spread: Spread,
    /// `None` while it is the same as that, as it is without graphs.
    kernel_spread: Option<Spread>,
    /// Of the backdrop: by figure, then by resource. Empty until that changes in a span.
    spreads: Vec<Spread>,
}

impl Rhythm {
    pub(super) fn new(site: &Site, now: Sample) -> Self {
        let (site, [first, second, before_last]) = (site.clone(), [(); 3].map(|()| now.clone()));
        let (ranges, launch_spread, kernel_spread, spreads) = Default::default();
        Self { launches: 1, site, first, second, before_last, last: now, ranges, launch_spread, kernel_spread, spreads }
    }

    #[inline(always)]
    pub(super) fn beat(&mut self, site: &Site, now: Sample) {
        if self.launches == 1 {
            (self.second, self.ranges) = (now.clone(), site.range_names());
        } else if !self.ranges.is_empty() {
            crate::range_names::narrow(&mut self.ranges, site.ranges());
        }
        let (launches, kernels) = (now.own_launches - self.last.own_launches, now.own_kernels - self.last.own_kernels);
        if kernels != launches || self.kernel_spread.is_some() {
            self.kernel_spread.get_or_insert_with(|| self.launch_spread.clone()).add(kernels);
        }
        self.launch_spread.add(launches);
        if !Rc::ptr_eq(&now.backdrop, &self.last.backdrop) {
            self.add_rises(&now.backdrop);
        }
        self.launches += 1;
        self.before_last = std::mem::replace(&mut self.last, now);
    }

    #[inline(never)]
    fn add_rises(&mut self, now: &Backdrop) {
        let then = &self.last.backdrop;
        self.spreads.resize_with(FIGURES + RESOURCES.len(), Spread::default);
        let (counts, levels) = self.spreads.split_at_mut(FIGURES);
        for (spreads, before, after) in
            [(counts, &then.counts.0[..], &now.counts.0[..]), (levels, &then.levels, &now.levels)]
        {
            for ((spread, before), after) in spreads.iter_mut().zip(before).zip(after) {
                if after > before {
                    spread.add(after - before);
                }
            }
        }
    }

    pub fn spans(&self) -> u64 {
        self.launches - 1
    }

    /// The most that `percent` of the spans hold.
    pub fn per_run(&self, figure: Figure, percent: u8) -> u64 {
        let spread = match figure {
            Figure::Launches => Some(&self.launch_spread),
            Figure::Kernels => self.kernel_spread.as_ref().or(Some(&self.launch_spread)),
            _ => self.spreads.get(figure as usize),
        };
        spread.map_or(0, |it| it.reached(self.spans(), percent))
    }

    /// The most by which a resource grows in `percent` of the spans.
    pub fn growth(&self, resource: Resource, percent: u8) -> u64 {
        self.spreads.get(FIGURES + resource as usize).map_or(0, |it| it.reached(self.spans(), percent))
    }
}

//! Counts what a section allocates for itself: tensors and blocks, but not the pools that those come from.

use super::Kind;
use crate::stacks::Site;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// How many of the first are kept with their sites.
const SITE_LIMIT: usize = 64;

/// The keys are as [`Stake::serial`](super::Stake::serial).
#[derive(Default)]
pub struct Additions {
    pub count: u64,
    first: BTreeMap<u64, Site>,
    /// These may yet turn out to be pools.
    live: FxHashSet<u64>,
}

impl Additions {
    pub(super) fn add(&mut self, serial: u64, kind: Kind, site: &Site) {
        if !site.is_ignored && !matches!(kind, Kind::Graph | Kind::Global | Kind::Level) {
            self.count += 1;
            self.live.insert(serial);
            self.first.extend((self.first.len() < SITE_LIMIT).then(|| (serial, site.clone())));
        }
    }

    pub(super) fn free(&mut self, serial: u64) {
        self.live.remove(&serial);
    }

    pub(super) fn take_back(&mut self, serial: u64) {
        self.count -= u64::from(self.live.remove(&serial));
        self.first.remove(&serial);
    }

    /// If there are more than `count`: the one after that many, or the latest whose site is known.
    pub fn beyond(&self, count: u64) -> Option<&Site> {
        self.first.values().zip(0..=count).last().map(|(site, _)| site).filter(|_| self.count > count)
    }
}

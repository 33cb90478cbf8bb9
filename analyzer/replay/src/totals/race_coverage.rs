//! Counts the launches of a process of which it is unknown whether they race.

use crate::stacks::Site;
use crate::streams::{Precedence, StreamPosition, Streams};

const SITE_LIMIT: usize = 8;

#[derive(Default)]
pub(crate) struct RaceCoverage {
    /// Launches that may have pointers that nothing shows.
    hiding: u64,
    /// The number of the latest call that may have used memory unseen, and of the one before.
    pub latest_hiding: u64,
    earlier_hiding: u64,
    /// Work that shares an allocation with unordered work, where the bytes or the direction are unknown.
    in_doubt: u64,
    /// The first few of those, each from another place.
    pub sites_in_doubt: Vec<Site>,
    latest_work: StreamPosition,
    /// Whether any two pieces of work have been unordered. Until then nothing can race.
    is_concurrent: bool,
}

impl RaceCoverage {
    #[inline(always)]
    pub fn see_work(&mut self, position: StreamPosition, streams: &Streams) {
        let earlier = std::mem::replace(&mut self.latest_work, position);
        if earlier.stream() != position.stream() && !self.is_concurrent {
            self.is_concurrent = streams.precedence(earlier, Some(position)) != Precedence::Before;
        }
    }

    #[inline(always)]
    pub fn count(&mut self, site: &Site, (hides_pointers, in_graph): (bool, bool), is_in_doubt: bool) {
        self.hiding += u64::from(hides_pointers && !site.is_outside);
        if is_in_doubt && !hides_pointers && !site.is_outside {
            self.doubt(site);
        }
        if hides_pointers || in_graph {
            self.earlier_hiding = if site.inside.is_some() { self.earlier_hiding } else { site.number };
            self.latest_hiding = site.number;
        }
    }

    #[inline(never)]
    fn doubt(&mut self, site: &Site) {
        let is_new =
            self.sites_in_doubt.len() < SITE_LIMIT && self.sites_in_doubt.iter().all(|it| it.key() != site.key());
        self.sites_in_doubt.extend(is_new.then(|| site.clone()));
        self.in_doubt += 1;
    }

    /// The call of the library that made a launch has given its buffers.
    pub fn explain_hiding(&mut self, site: &Site) {
        self.hiding = self.hiding.saturating_sub(u64::from(!site.is_outside));
        self.latest_hiding = self.earlier_hiding;
    }

    pub fn end_library_call(&mut self) {
        self.earlier_hiding = self.latest_hiding;
    }

    /// Those that hide their pointers, and those that are in doubt.
    pub fn unjudged(&self) -> [u64; 2] {
        [if self.is_concurrent { self.hiding } else { 0 }, self.in_doubt]
    }
}

//! Counts, bytes and times, by kernel and by the place that copies.

use cuvet_analyzer::rows::{Direction, Geometry, Site, Task, Work};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// The part of some work that has a time.
#[derive(Clone, Copy, Default)]
pub struct Timing {
    pub count: u64,
    pub bytes: u64,
    pub total_ns: u64,
    pub longest_ns: u64,
}

impl Timing {
    fn add(&mut self, nanos: Option<u64>, bytes: u64) {
        if let Some(nanos) = nanos {
            self.count += 1;
            self.bytes = self.bytes.saturating_add(bytes);
            self.total_ns = self.total_ns.saturating_add(nanos);
            self.longest_ns = self.longest_ns.max(nanos);
        }
    }

    pub fn total(self) -> Option<u64> {
        (self.count > 0).then_some(self.total_ns)
    }

    pub fn mean(self) -> Option<u64> {
        self.total_ns.checked_div(self.count)
    }

    pub fn longest(self) -> Option<u64> {
        (self.count > 0).then_some(self.longest_ns)
    }
}

#[derive(Default)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
    pub host: Timing,
    pub device: Timing,
}

impl Tally {
    fn add(&mut self, work: &Work, bytes: u64) {
        self.count += 1;
        self.bytes = self.bytes.saturating_add(bytes);
        self.host.add(work.host_ns, bytes);
        self.device.add(work.execution.map(|it| it.duration), bytes);
    }
}

pub struct Kernel {
    pub tally: Tally,
    /// `None` if it varies.
    pub geometry: Option<Geometry>,
}

/// Copies in one direction, by one function at one place.
pub struct Copies {
    pub direction: Direction,
    pub function: Option<Rc<str>>,
    pub site: Option<Rc<Site>>,
    pub tally: Tally,
}

#[derive(Default)]
pub struct Totals {
    pub kernels: FxHashMap<Option<Rc<str>>, Kernel>,
    /// The launches that have a device time as a whole, by their first kernel.
    pub graphs: FxHashMap<Option<Rc<str>>, Tally>,
    /// By [`Site::text`].
    pub copies: FxHashMap<String, Vec<Copies>>,
}

impl Totals {
    pub fn add(&mut self, work: &Work) {
        match work.task {
            Task::Kernel { ref name, geometry, .. } => {
                let fresh = || Kernel { tally: Tally::default(), geometry: Some(geometry) };
                let kernel = self.kernels.entry(name.clone()).or_insert_with(fresh);
                kernel.geometry.take_if(|known| (known.grid, known.block) != (geometry.grid, geometry.block));
                kernel.tally.add(work, 0);
            }
            Task::Graph { ref first_kernel, .. } if work.execution.is_some() => {
                self.graphs.entry(first_kernel.clone()).or_default().add(work, 0);
            }
            Task::Copy { direction, bytes, .. } => {
                let site = work.caller.as_ref().and_then(|caller| caller.site.as_ref());
                let function = work.caller.as_ref().map(|caller| caller.function.clone());
                let place = site.map_or("", |site| &site.text);
                let all = match self.copies.get_mut(place) {
                    Some(all) => all,
                    None => self.copies.entry(place.to_owned()).or_default(),
                };
                let known = all.iter().position(|it| it.direction == direction && it.function == function);
                let at = known.unwrap_or_else(|| {
                    all.push(Copies { direction, function, site: site.cloned(), tally: Tally::default() });
                    all.len() - 1
                });
                all[at].tally.add(work, bytes);
            }
            _ => {}
        }
    }
}

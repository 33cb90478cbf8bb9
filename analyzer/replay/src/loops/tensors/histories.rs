//! Follows a tensor that each run copies into a larger one, as `history = torch.cat([history, new])` does.
//!
//! No tensor piles up there. A cache of keys grows in the same way, but other work reads it.

use super::made::{Made, WORKING_RUNS};
use crate::loops::Settings;
use crate::loops::growth::Trend;
use crate::memory::Tensor;
use crate::stacks::Site;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use std::rc::Rc;

/// How many sizes of a history are kept. Beyond it, every other one is dropped.
const SIZE_LIMIT: usize = 256;

/// By source.
#[derive(Default)]
pub struct Histories(IndexMap<u64, History, FxBuildHasher>);

struct History {
    made: Site,
    /// Runs, each with a size that is below all later ones. A large tensor's block may have up to 1 MiB to spare.
    sizes: Vec<(u64, u64)>,
    copies: u64,
    is_read: bool,
    /// The latest, unless that has been copied too. A later loop may then have gone on with it.
    last: Option<Rc<Tensor>>,
    /// The call that freed it when it last started over.
    freed: Option<Site>,
}

impl Histories {
    /// Takes each tensor once its uses are known.
    pub fn add(&mut self, Made { run, tensor, .. }: &Made) {
        let uses = tensor.uses.get();
        if uses.copied_to.is_some() && !uses.is_consumed {
            let new = || {
                let (sizes, copies, is_read, last, freed) = Default::default();
                History { made: tensor.made.clone(), sizes, copies, is_read, last, freed }
            };
            self.0.entry(tensor.source()).or_insert_with(new).grow(*run, tensor.bytes);
        } else if let Some(it) = self.0.get_mut(&tensor.source()) {
            (it.is_read, it.last) = (it.is_read || uses.is_consumed, Some(tensor.clone()));
        }
    }

    /// Of those that nothing reads, each with its [`History::freed`]. Other tensors held `base` bytes.
    pub fn trends(&self, runs: u64, base: u64, settings: Settings) -> impl Iterator<Item = (Option<&Site>, Trend<'_>)> {
        let unread = self.0.values().filter(|it| !it.is_read && it.last.is_some());
        let long = unread.filter(move |it| it.sizes.len() as u64 > settings.min_runs);
        long.filter_map(move |it| Some((it.freed.as_ref(), it.trend(runs, base)?)))
    }
}

impl History {
    fn trend(&self, runs: u64, base: u64) -> Option<Trend<'_>> {
        let (&(first_run, first), &(last_run, last)) = (self.sizes.first()?, self.sizes.last()?);
        // The least slope is that of a block with nothing to spare.
        let late = self.sizes.iter().filter(|it| it.0 > first_run.midpoint(last_run));
        let per_run = late.map(|(run, bytes)| (bytes - first) / (run - first_run)).min()?;
        let runs_between = ((runs - first_run + self.copies / 2) / self.copies).max(1);
        let (per_rise, levels) = (per_run.saturating_mul(runs_between), (base, base.saturating_add(last)));
        // A window falls behind that line once it is full.
        let expected = per_run.saturating_mul((runs - first_run).saturating_sub(runs_between + WORKING_RUNS));
        let lasts = last - first >= expected && (self.freed.is_some() || 3 * (last_run - first_run) >= runs);
        lasts.then_some(Trend { per_run, per_rise, runs_between, levels, site: &self.made })
    }

    fn grow(&mut self, run: u64, bytes: u64) {
        let dropped = self.last.take();
        if self.sizes.last().is_some_and(|&(_, latest)| bytes <= latest / 2) {
            // A window that is cut short is freed by its own line.
            self.freed = Some(dropped.as_ref().and_then(|it| it.freed.get()).unwrap_or(&self.made).clone());
            (self.sizes, self.copies) = Default::default();
        }
        self.copies += 1;
        if self.sizes.len() == SIZE_LIMIT {
            self.sizes = self.sizes.iter().copied().step_by(2).collect();
        }
        self.sizes.truncate(self.sizes.partition_point(|it| it.1 <= bytes));
        self.sizes.extend(self.sizes.last().is_none_or(|it| it.1 < bytes).then_some((run, bytes)));
    }
}

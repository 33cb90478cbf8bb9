//! Follows a tensor that each run copies into a larger one, as `history = torch.cat([history, new])` does.
//!
//! No tensor piles up there. A cache of keys grows in the same way, but other work reads it.

use super::made::{Made, WORKING_RUNS};
use crate::loops::Settings;
use crate::loops::events::Change;
use crate::loops::growth::{Growth, Trend};
use crate::objects::Resource;
use crate::stacks::Site;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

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
    /// Something reads it, or it starts over.
    is_harmless: bool,
    /// The latest has been copied too, so a later loop may have gone on with it.
    is_passed_on: bool,
    /// Known once the loop has ended.
    growth: Growth,
}

impl Histories {
    /// Takes each tensor once its uses are known.
    pub fn add(&mut self, Made { run, tensor, .. }: &Made) {
        let uses = tensor.uses.get();
        if uses.copied_to.is_some() && !uses.is_consumed {
            let new = || {
                let (sizes, copies, is_harmless, is_passed_on, growth) = Default::default();
                History { made: tensor.made.clone(), sizes, copies, is_harmless, is_passed_on, growth }
            };
            self.0.entry(tensor.source()).or_insert_with(new).grow(*run, tensor.bytes);
        } else if let Some(it) = self.0.get_mut(&tensor.source()) {
            (it.is_harmless, it.is_passed_on) = (it.is_harmless || uses.is_consumed, false);
        }
    }

    /// Keeps those that nothing reads. Other tensors held `base` bytes.
    pub fn end(&mut self, base: u64) {
        self.0.retain(|_, it| !it.is_harmless && !it.is_passed_on);
        for History { made, sizes, growth, .. } in self.0.values_mut() {
            let mut level = base;
            for &(run, bytes) in &*sizes {
                let (before, after) = (level, base.saturating_add(bytes));
                growth.add(&Change { resource: Resource::TensorBytes, before, after, handle: 0 }, made);
                growth.end_run(run);
                level = after;
            }
        }
    }

    pub fn trends(&self, runs: u64, settings: Settings) -> impl Iterator<Item = Trend<'_>> {
        self.0.values().filter_map(move |it| {
            let trend = it.growth.trend(runs.saturating_sub(1), settings)?;
            let is_in_each = it.copies + WORKING_RUNS >= runs;
            Some(if is_in_each { Trend { runs_between: 1, per_rise: trend.per_run, ..trend } } else { trend })
        })
    }
}

impl History {
    fn grow(&mut self, run: u64, bytes: u64) {
        self.is_harmless |= self.sizes.last().is_some_and(|&(_, latest)| bytes <= latest / 2);
        (self.copies, self.is_passed_on) = (self.copies + 1, true);
        if self.sizes.len() == SIZE_LIMIT {
            self.sizes = self.sizes.iter().copied().step_by(2).collect();
        }
        self.sizes.truncate(self.sizes.partition_point(|it| it.1 <= bytes));
        self.sizes.extend(self.sizes.last().is_none_or(|it| it.1 < bytes).then_some((run, bytes)));
    }
}

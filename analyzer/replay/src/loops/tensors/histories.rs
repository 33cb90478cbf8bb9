//! Follows a tensor that each run copies into a larger one, as `history = torch.cat([history, new])` does.
//!
//! No tensor piles up there. A cache of keys grows in the same way, but other work reads it.

use super::made::Made;
use crate::loops::events::Change;
use crate::loops::growth::Growth;
use crate::objects::Resource;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

/// By source.
#[derive(Default)]
pub struct Histories(IndexMap<u64, History, FxBuildHasher>);

#[derive(Default)]
struct History {
    growth: Growth,
    bytes: u64,
    is_read: bool,
    /// The latest has been copied too, so a later loop may have gone on with it.
    is_passed_on: bool,
}

impl Histories {
    /// Takes each tensor once its uses are known.
    pub fn add(&mut self, Made { run, tensor, .. }: &Made) {
        let uses = tensor.uses.get();
        if uses.copied_to.is_some() && !uses.is_consumed {
            let it = self.0.entry(tensor.source()).or_default();
            let (before, after) = (std::mem::replace(&mut it.bytes, tensor.bytes), tensor.bytes);
            it.growth.add(&Change { resource: Resource::TensorBytes, before, after, handle: 0 }, &tensor.made);
            it.growth.end_run(*run);
            it.is_passed_on = true;
        } else if let Some(it) = self.0.get_mut(&tensor.source()) {
            (it.is_read, it.is_passed_on) = (it.is_read || uses.is_consumed, false);
        }
    }

    pub fn unread(&self) -> impl Iterator<Item = &Growth> {
        self.0.values().filter(|it| !it.is_read && !it.is_passed_on).map(|it| &it.growth)
    }
}

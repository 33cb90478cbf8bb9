//! How a loop has freed the tensors that it had kept for long, as a queue or a window does.

use super::made::{Made, sources_with_a_share};
use super::reads::Reading;
use crate::memory::Tensor;
use crate::stacks::Site;
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
pub struct Releases {
    by_source: FxHashMap<u64, OfSource>,
    /// A backward pass has gone through earlier runs. A graph then keeps tensors that it does not read.
    has_late_backward: bool,
}

struct OfSource {
    first: u64,
    latest: Site,
    /// In calls.
    longest_life: u64,
    bytes: u128,
    /// Of those that it held at the first.
    early_bytes: u128,
    reading: Reading,
}

impl Releases {
    pub fn add(&mut self, Made { tensor, works_until, .. }: &Made, freed: &Site) {
        let it = self.by_source.entry(tensor.source()).or_insert_with(|| {
            let (longest_life, bytes, early_bytes, reading) = Default::default();
            OfSource { first: freed.number, latest: freed.clone(), longest_life, bytes, early_bytes, reading }
        });
        if freed.number > it.latest.number {
            it.latest = freed.clone();
        }
        it.longest_life = it.longest_life.max(tensor.age_at(freed.number));
        it.bytes += u128::from(tensor.bytes);
        it.early_bytes += u128::from(tensor.bytes) * u128::from(tensor.made.number < it.first);
        it.reading.add(tensor, |call| call > *works_until);
        self.has_late_backward |= tensor.uses.get().latest_in_backward > *works_until;
    }

    /// Forgets the queues that are emptied more slowly than they are filled, and gives whether there were any.
    pub fn forget_backlogs(&mut self, kept: &[Made]) -> bool {
        let mut queued = FxHashMap::<u64, Vec<&Tensor>>::default();
        for Made { tensor, .. } in kept.iter().filter(|it| self.by_source.contains_key(&it.tensor.source())) {
            queued.entry(tensor.source()).or_default().push(tensor);
        }
        self.by_source.extract_if(|source, it| queued.get(source).is_some_and(|all| it.lags_behind(all))).count() > 0
    }

    /// Those whose tensors are still released after the call `late`, or are about to be again. What is far older than
    /// all that a queue has let go is not in that queue.
    pub fn bounded_sources(&self, kept: &[Made], late: u64, last_call: u64) -> FxHashSet<u64> {
        sources_with_a_share(kept, 2, |Made { tensor, .. }| {
            let releases =
                self.by_source.get(&tensor.source()).filter(|it| it.latest.number >= late || it.is_due(last_call));
            releases.is_some_and(|it| tensor.age_at(last_call) / 2 <= it.longest_life)
        })
    }

    /// Of these sources, those that were released unread by the line that freed the most of them, with its latest call.
    pub fn largest_unread(&self, sources: &FxHashSet<u64>) -> Option<(Site, FxHashSet<u64>)> {
        let all = sources.iter().filter_map(|source| Some((*source, self.by_source.get(source)?)));
        let unread = all.filter(|(_, it)| !self.has_late_backward && it.reading.is_slight());
        let (_, largest) = unread.clone().max_by_key(|(source, it)| (it.bytes, *source))?;
        let beside = unread.filter(|(_, it)| it.latest.key() == largest.latest.key());
        Some((largest.latest.clone(), beside.map(|(source, _)| source).collect()))
    }
}

impl OfSource {
    /// Whether it has been emptied twice, and has had hardly longer to fill again than it did before.
    fn is_due(&self, call: u64) -> bool {
        let (latest, life) = (self.latest.number, self.longest_life);
        latest.saturating_sub(self.first) >= life / 2 && call.saturating_sub(latest) <= life + life / 4
    }

    /// Whether far more was waiting at the latest release than at the first. `kept` have not been released.
    fn lags_behind(&self, kept: &[&Tensor]) -> bool {
        let held_at =
            |call| kept.iter().filter(|it| it.made.number < call).map(|it| u128::from(it.bytes)).sum::<u128>();
        held_at(self.latest.number) > (2 * (self.early_bytes + held_at(self.first))).max(self.bytes / 8)
    }
}

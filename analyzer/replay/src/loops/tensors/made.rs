//! The tensors of a loop, in the order of their runs.

use crate::memory::Tensor;
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// A tensor may be used or freed this many runs after the one that made it, as a loss that is logged late is.
pub const WORKING_RUNS: u64 = 2;
/// In a long loop, it may be used this many runs later, as a batch is that a thread has fetched ahead.
const LONGEST_LAG: u64 = 8;

#[derive(Clone)]
pub struct Made {
    pub run: u64,
    /// The last call of its working runs, once they are over.
    pub works_until: u64,
    /// The fewest bytes that were in tensors when its run made one, once that is over.
    pub floor: u64,
    pub tensor: Rc<Tensor>,
}

/// For how many runs a tensor may still be at work, in a loop of this many.
pub fn lag(runs: u64) -> u64 {
    (runs / 5).clamp(WORKING_RUNS, LONGEST_LAG)
}

pub fn since(tensors: &[Made], run: u64) -> &[Made] {
    &tensors[tensors.partition_point(|it| it.run < run)..]
}

pub fn bytes(tensors: &[Made], counts: impl Fn(&Made) -> bool) -> u128 {
    tensors.iter().filter(|it| counts(it)).map(|it| u128::from(it.tensor.bytes)).sum()
}

/// Whether nearly each run frees about as much of older tensors as it keeps, as one does that extends a cache's entry.
pub fn replace_older(tensors: &[Made]) -> bool {
    let runs = Vec::from_iter(tensors.chunk_by(|a, b| a.run == b.run));
    let is_level =
        |pair: &&[&[Made]]| 2 * u128::from(pair[0][0].floor.abs_diff(pair[1][0].floor)) < bytes(pair[0], |_| true);
    4 * runs.windows(2).filter(is_level).count() > 3 * runs.len().saturating_sub(1)
}

/// The sources of which over one byte in `parts` is in a tensor that counts.
pub fn sources_with_a_share(tensors: &[Made], parts: i128, counts: impl Fn(&Made) -> bool) -> FxHashSet<u64> {
    let mut balances = FxHashMap::<u64, i128>::default();
    for made @ Made { tensor, .. } in tensors {
        *balances.entry(tensor.source()).or_default() +=
            (parts * i128::from(counts(made)) - 1) * i128::from(tensor.bytes);
    }
    balances.into_iter().filter(|&(_, balance)| balance > 0).map(|(source, _)| source).collect()
}

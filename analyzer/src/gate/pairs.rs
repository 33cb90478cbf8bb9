//! Finds each of a trace's loops in the baseline.

use super::baseline::{Loop, is_same_place, stem};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::VecDeque;
use std::hash::BuildHasher;

/// How many equally fitting loops one is compared with, so that the work stays linear.
const CANDIDATE_LIMIT: usize = 16;

/// What a new loop is held against, by its index in the baseline.
#[derive(Clone, Copy)]
pub enum Partner {
    Same(usize),
    /// Another loop of its function, which may have been split in two.
    Sibling(usize),
    None,
}

/// Generated kernels change their names with their shapes, and functions are renamed, so each test asks less than the one
/// before, and those that are left take the likest of the others.
pub fn pair(old: &[Loop], new: &[Loop]) -> Vec<Partner> {
    type Key = fn(&Loop) -> Option<u64>;
    let by_function: Key = |it| Some(FxBuildHasher.hash_one(it.function.as_ref()?));
    let tests: [(Key, bool); 7] = [
        (|it| Some(FxBuildHasher.hash_one((stem(&it.name), &it.function, it.code.as_ref()?, figures(it)))), true),
        (|it| Some(FxBuildHasher.hash_one((stem(&it.name), &it.function, it.code.as_ref()?))), true),
        (|it| Some(FxBuildHasher.hash_one((stem(&it.name), &it.function, figures(it)))), true),
        (|it| Some(FxBuildHasher.hash_one((stem(&it.name), &it.function))), true),
        (by_function, true),
        (|it| Some(FxBuildHasher.hash_one(stem(&it.name))), false),
        (|_| Some(0), false),
    ];
    let (mut partners, mut is_taken) = (vec![Partner::None; new.len()], vec![false; old.len()]);
    for (round, (key, in_same_file)) in tests.into_iter().chain([(by_function, true)]).enumerate() {
        let is_for_siblings = round == tests.len();
        let mut buckets = FxHashMap::<_, VecDeque<usize>>::default();
        let left = old.iter().enumerate().filter(|&(index, _)| is_for_siblings || !is_taken[index]);
        left.for_each(|(index, it)| buckets.entry(key(it)).or_default().push_back(index));
        for (now, partner) in new.iter().zip(&mut partners).filter(|(_, it)| matches!(it, Partner::None)) {
            let Some(bucket) = key(now).and_then(|key| buckets.get_mut(&Some(key))) else { continue };
            let fits = |it: &Loop| !in_same_file || is_same_place((&it.file, &it.function), (&now.file, &now.function));
            let fitting = bucket.iter().take(CANDIDATE_LIMIT).enumerate().filter(|&(_, &index)| fits(&old[index]));
            let Some((place, &index)) = fitting.min_by_key(|&(_, &index)| distance(&old[index], now)) else { continue };
            *partner = if is_for_siblings { Partner::Sibling(index) } else { Partner::Same(index) };
            if !is_for_siblings {
                is_taken[index] = bucket.remove(place).is_some();
            }
        }
    }
    partners
}

/// Its counts a run, and its bytes.
fn figures(it: &Loop) -> ([u64; 5], [u64; 2]) {
    let counts =
        [it.launches_per_run, it.uploads_per_run, it.readbacks_per_run, it.waits_per_run, it.allocations_per_run];
    (counts, [it.upload_bytes_per_run.0, it.readback_bytes_per_run.0])
}

/// How unlike two loops' runs are.
fn distance(a: &Loop, b: &Loop) -> (u64, u64) {
    let apart = |a: &[u64], b: &[u64]| a.iter().zip(b).map(|(a, b)| a.abs_diff(*b)).fold(0, u64::saturating_add);
    let (a, b) = (figures(a), figures(b));
    (apart(&a.0, &b.0), apart(&a.1, &b.1))
}

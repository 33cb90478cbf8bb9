//! Knows a benchmark's warm-up, which waits on purpose and may be too long for replay to take it for start-up.
//!
//! Its calls are those of a phase with a fault, so only the program's own word for it tells the two apart.

use super::{Subject, place::says_warm_up};
use cuvet_replay::LoopKind;
use rustc_hash::FxHashSet;

/// How many of the loops that follow a warm-up may be the one that it is for.
const FOLLOWER_LIMIT: usize = 4;

pub fn mark(all: &mut [Subject]) {
    let mut order = Vec::from_iter((0..all.len()).filter(|&at| all[at].it.kind == LoopKind::Step));
    order.sort_by_key(|&at| (all[at].it.thread, all[at].it.first_run));
    for (rank, &at) in order.iter().enumerate() {
        let mut followers = order[rank + 1..].iter().take(FOLLOWER_LIMIT).map(|&later| &all[later]);
        let it = &all[at];
        all[at].is_warm_up = is_called_so(it) && it.only_syncs() && followers.any(|later| rehearses(it, later));
    }
}

fn is_called_so(subject: &Subject) -> bool {
    subject.outline.place.as_ref().is_some_and(|it| it.is_called_warm_up)
        || subject.it.ranges.iter().any(|it| says_warm_up(it))
}

/// Whether a later loop does the same work.
fn rehearses(early: &Subject, later: &Subject) -> bool {
    let (own, theirs) =
        (&early.outline.kernels, FxHashSet::from_iter(later.outline.kernels.iter().map(|it| &it.symbol)));
    later.it.thread == early.it.thread
        && 10 * own.iter().filter(|it| theirs.contains(&it.symbol)).count() >= 9 * own.len()
}

//! Describes the moment at which the most was in use on a device.

use crate::report::{PeakHolder, PeakPart, PeakUse};
use crate::words::Noun;
use cuvet_replay::{Account, Holder, Kind, Pool, Timing, Totals, When, by_line};
use cuvet_traces::Aspect;

const LISTED_HOLDERS: usize = 10;

/// `None` for pinned memory, and where the trace gives only totals.
pub fn of(account: &Account, totals: &Totals) -> Option<PeakUse> {
    let (Pool::Device(device), census) = (account.pool, account.census(When::PeakInUse)) else { return None };
    if census.holders.iter().all(|it| it.kind == Kind::Level) {
        return None;
    }
    // A call that is missing may have been a use.
    let shows_all_calls = totals.gaps.is_empty()
        && !totals.window.is_some_and(|it| it.is_recorded)
        && totals.lack(&[Aspect::DriverCalls]).is_none();
    let [before_first_use, after_last_use, timely] = [Timing::Early, Timing::Late, Timing::Timely]
        .map(|timing| if shows_all_calls { part(account.holders_with(timing)) } else { PeakPart::default() });
    let known = [&before_first_use, &after_last_use, &timely].map(|it| it.bytes);
    Some(PeakUse {
        device,
        in_use_bytes: census.in_use_bytes,
        idle_bytes: account.has_pool().then_some(census.idle_bytes()),
        use_unknown_bytes: known.into_iter().fold(census.in_use_bytes, u64::saturating_sub),
        holders: part(census.holders).holders,
        before_first_use,
        after_last_use,
    })
}

/// The first of the highest.
pub fn higher(earlier: Option<PeakUse>, later: Option<PeakUse>) -> Option<PeakUse> {
    later.into_iter().chain(earlier).max_by_key(|it| it.in_use_bytes)
}

fn part(holders: Vec<Holder>) -> PeakPart {
    let bytes = holders.iter().map(|it| it.bytes).fold(0, u64::saturating_add);
    let describe = |it: Holder| PeakHolder {
        bytes: it.bytes,
        count: it.count,
        kind: it.kind.noun(),
        library: it.first.keeper(),
        location: it.first.source.as_ref().and_then(|source| source.location()),
    };
    PeakPart { bytes, holders: by_line(holders).into_iter().take(LISTED_HOLDERS).map(describe).collect() }
}

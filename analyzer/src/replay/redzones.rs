//! Follows what `--redzone` did: which launches each check of the canaries came after, and what went unguarded.

use super::order::Order;
use super::{Block, Kind, Observer, Point, Process, RunnerId, Site, Step, end_of, words_of};
use crate::words;
use cuvet_traces::{Damage, Redzone};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

/// How many launches are remembered, both of those that a check has covered and of the rest.
const LAUNCH_LIMIT: usize = 4096;
const UNKNOWN_BLOCK: &str = "the canary was damaged, but the trace lacks the allocation";

/// What went unchecked: how many of a noun, by the noun and the reason.
pub type Unchecked = BTreeMap<(&'static str, String), u64>;

pub struct Launch {
    pub kernel: RunnerId,
    pub site: Site,
    point: Point,
    parameters: Box<[u8]>,
    /// When its call returned.
    returned: u64,
    /// Whether replay has seen a wait for it, though that may have begun before then.
    was_settled: bool,
    /// The earliest return of a later wait for it.
    waited: u64,
    /// The first check that it had certainly finished before.
    covered_by: u64,
}

impl Launch {
    /// The offset in its parameters of a word that points into the block.
    pub fn pointer_into(&self, block: &Block) -> Option<usize> {
        words_of(&self.parameters).position(|word| (block.start..block.end()).contains(&word)).map(|index| 8 * index)
    }
}

/// A canary that has changed.
pub struct Breach<'a> {
    pub block: &'a Block,
    pub damage: Damage,
    pub canary_bytes: u64,
    /// The launches since it was last known to be whole, the latest first.
    pub launches: Vec<&'a Launch>,
    /// Whether there may be earlier ones.
    pub has_more: bool,
}

#[derive(Default)]
pub struct Redzones {
    bytes: Option<u64>,
    uncovered: VecDeque<Launch>,
    covered: VecDeque<Launch>,
    /// The latest call and check of any launch that has been dropped.
    forgotten: (u64, u64),
    /// By ticket.
    departing: FxHashMap<u64, Option<Rc<Block>>>,
    /// By ticket: what another thread read before the freeing one had written its own fact.
    departed: FxHashMap<u64, Option<Damage>>,
    /// By thread: the end of its latest call, before which its next check cannot have begun.
    returns: FxHashMap<u32, u64>,
    unread: u64,
    unchecked: Unchecked,
}

impl Redzones {
    #[inline]
    pub(super) fn launched(&mut self, kernel: RunnerId, step: &Step, point: Point, parameters: &[u8]) {
        if self.is_on() {
            let (site, parameters, returned) = (step.site.clone(), parameters.into(), end_of(step.call));
            let (was_settled, waited, covered_by) = (false, u64::MAX, u64::MAX);
            let launch = Launch { kernel, site, point, parameters, returned, was_settled, waited, covered_by };
            remember(&mut self.uncovered, launch, &mut self.forgotten);
        }
    }

    /// Calls stand in a trace at their starts, so a launch or a wait may still be under way at another thread's check.
    #[cold]
    pub(super) fn returned(&mut self, step: &Step, order: &mut Order) {
        let end = end_of(step.call);
        self.returns.insert(step.site.origin.thread, end);
        let Some(waits) = order.waits.replace(Vec::new()).filter(|waits| !waits.is_empty()) else { return };
        for launch in self.uncovered.iter_mut().filter(|it| order.is_settled(it.point)) {
            let is_first = !std::mem::replace(&mut launch.was_settled, true);
            let is_later = launch.site.origin.thread == step.site.origin.thread || launch.returned <= step.call.start;
            if is_later && (is_first || waits.iter().any(|&wait| order.covers(wait, launch.point))) {
                launch.waited = launch.waited.min(end);
            }
        }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.bytes.is_some_and(|bytes| bytes > 0)
    }

    pub fn canary_bytes(&self) -> u64 {
        self.bytes.unwrap_or(0)
    }

    pub(super) fn allocated(&mut self, kind: Kind) {
        let has_none = matches!(kind, Kind::Registered | Kind::Graph | Kind::Mapping | Kind::Imported | Kind::Global);
        if has_none && self.is_on() {
            self.count(kind.noun(), "such memory has no canary", 1);
        }
    }

    fn count(&mut self, noun: &'static str, why: &str, count: u64) {
        if count > 0 {
            let total = self.unchecked.entry((noun, why.to_owned())).or_default();
            *total = total.saturating_add(count);
        }
    }
}

fn remember(launches: &mut VecDeque<Launch>, launch: Launch, (call, check): &mut (u64, u64)) {
    launches.push_back(launch);
    if let Some(oldest) = (launches.len() > LAUNCH_LIMIT).then(|| launches.pop_front()).flatten() {
        (*call, *check) = (oldest.site.number.max(*call), oldest.covered_by.max(*check));
    }
}

impl Process {
    /// Gives whether the fact is of a known kind.
    pub(super) fn redzone(&mut self, thread: u32, fact: Redzone, observer: &mut dyn Observer) -> bool {
        let starting_at = |address| {
            let block = self.memory.live_at(address).or_else(|| self.memory.freed_at(address));
            block.filter(|block| block.start == address).cloned()
        };
        let zones = &mut self.redzones;
        let (block, damage) = match fact {
            Redzone::Damaged { address, damage } => (starting_at(address), Some(damage)),
            Redzone::Departed { ticket, damage } if zones.departing.contains_key(&ticket) => {
                (zones.departing.remove(&ticket).flatten(), damage)
            }
            Redzone::Departing { address, ticket } if zones.departed.contains_key(&ticket) => {
                (starting_at(address), zones.departed.remove(&ticket).flatten())
            }
            _ => {
                match fact {
                    Redzone::On { bytes } => {
                        (zones.bytes, self.order.waits) = (Some(bytes), (bytes > 0).then(Vec::new))
                    }
                    Redzone::Unguarded { why } => zones.count("allocation", why, 1),
                    Redzone::Departing { address, ticket } => _ = zones.departing.insert(ticket, starting_at(address)),
                    Redzone::Departed { ticket, damage } => _ = zones.departed.insert(ticket, damage),
                    Redzone::Checked { check, unread } => self.cover_launches(thread, check, unread),
                    _ => return false,
                }
                return true;
            }
        };
        match (block, damage) {
            (Some(block), Some(damage)) => observer.canary_damaged(self, &self.breach(&block, damage)),
            (None, Some(_)) => zones.count("allocation", UNKNOWN_BLOCK, 1),
            (_, None) => {}
        }
        true
    }

    fn cover_launches(&mut self, thread: u32, check: u64, unread: u64) {
        let zones = &mut self.redzones;
        zones.unread = unread;
        let began = zones.returns.get(&thread).copied().unwrap_or(0);
        for mut launch in std::mem::take(&mut zones.uncovered) {
            if launch.waited <= began {
                launch.covered_by = check;
                remember(&mut zones.covered, launch, &mut zones.forgotten);
            } else {
                zones.uncovered.push_back(launch);
            }
        }
    }

    fn breach<'a>(&'a self, block: &'a Block, damage: Damage) -> Breach<'a> {
        let zones = &self.redzones;
        let lifetime = block.made.number..block.freed.get().map_or(u64::MAX, |freed| freed.number);
        let all = zones.covered.iter().chain(&zones.uncovered);
        let mut launches: Vec<_> =
            all.filter(|it| it.covered_by > damage.whole_in && lifetime.contains(&it.site.number)).collect();
        launches.sort_by_key(|launch| launch.site.number);
        launches.reverse();
        let has_more = zones.forgotten.0 > lifetime.start && zones.forgotten.1 > damage.whole_in;
        Breach { block, damage, canary_bytes: zones.canary_bytes(), launches, has_more }
    }

    /// Adds what went unchecked in a process that has ended.
    pub(super) fn sum_redzones(&mut self, all: &mut Unchecked) {
        let mut zones = std::mem::take(&mut self.redzones);
        let why = match self.probes.has_faulted {
            true => "the device faulted before the canaries were read",
            false => "the program ended with no wait that reads the canaries",
        };
        zones.count("launch", why, zones.uncovered.len() as u64);
        zones.count("freed allocation", why, zones.departing.len() as u64);
        zones.count("allocation", UNKNOWN_BLOCK, zones.departed.values().flatten().count() as u64);
        zones.count("allocation", "the canary's turn did not come after the last launch", zones.unread);
        zones.count("process", "CUVET_REDZONE is no size up to 1MiB", (zones.bytes == Some(0)).into());
        absorb(all, zones.unchecked);
    }
}

pub fn absorb(all: &mut Unchecked, more: Unchecked) {
    for (key, count) in more {
        let total = all.entry(key).or_default();
        *total = total.saturating_add(count);
    }
}

/// As reasons for `not_checked`.
pub fn blind_spots(unchecked: &Unchecked) -> impl Iterator<Item = String> {
    unchecked.iter().map(|((noun, why), &count)| format!("the redzones of {}: {why}", words::count(count, noun)))
}

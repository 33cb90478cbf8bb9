//! Tells steps from parts by the device addresses that their launches and copies name.
//!
//! Steps work on the same long-lived memory in each run. Parts, such as layers or parameters, each have their own.

use super::events::{Event, What};
use super::sequence::{Sequence, Span};
use crate::actions::Action;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::OnceCell;

/// When a window's addresses were in use.
pub struct Lifetimes<'a> {
    window: &'a [Event],
    addresses: &'a [u32],
    births: &'a [u32],
    outside_uses: &'a FxHashMap<u32, u64>,
    /// Few searches need it.
    events: OnceCell<Mentions>,
}

/// The [`Lifetime`]s in a third of the room.
#[derive(Default)]
struct Mentions {
    /// The first and the last, by their places in the window.
    places: FxHashMap<u32, [u32; 2]>,
    uploaded: FxHashSet<u32>,
}

/// The first and last call to name an address.
struct Lifetime {
    first: u64,
    last: u64,
    begins_with_upload: bool,
}

impl<'a> Lifetimes<'a> {
    pub fn new(
        window: &'a [Event],
        (addresses, births): (&'a [u32], &'a [u32]),
        outside_uses: &'a FxHashMap<u32, u64>,
    ) -> Self {
        Self { window, addresses, births, outside_uses, events: OnceCell::new() }
    }

    pub fn named_by(&self, event: &Event) -> &'a [u32] {
        &self.addresses[event.addresses.start as usize..event.addresses.end as usize]
    }

    /// For each of those addresses.
    fn births_of(&self, event: &Event) -> &'a [u32] {
        &self.births[event.addresses.start as usize..event.addresses.end as usize]
    }

    /// The tensors and blocks that it names, each known by the call that made it.
    fn objects_of(&self, event: &Event) -> impl Iterator<Item = u32> {
        self.births_of(event).iter().copied().filter(|&it| it != 0)
    }

    fn of(&self, address: u32) -> Lifetime {
        let calls = |places: [u32; 2]| places.map(|place| self.window[place as usize].site.number);
        let all = self.events.get_or_init(|| {
            let mut all = Mentions::default();
            for (place, event) in (0..).zip(self.window) {
                for &address in self.named_by(event) {
                    // Quicker than `entry`, which is not inlined.
                    let earlier = match all.places.get_mut(&address) {
                        Some(places) => Some(std::mem::replace(places, [places[0], place])),
                        None => all.places.insert(address, [place; 2]),
                    };
                    // An allocator's block begins with its allocation.
                    if event.action() == Some(Action::Upload) && earlier.map(calls).is_none_or(|it| it[0] == it[1]) {
                        all.uploaded.insert(address);
                    }
                }
            }
            all
        });
        let [first, last] = all.places.get(&address).copied().map_or([0; 2], calls);
        let last = self.outside_uses.get(&address).map_or(last, |&outside| outside.max(last));
        Lifetime { first, last, begins_with_upload: all.uploaded.contains(&address) }
    }

    /// Whether much of the memory that these events take is used after them. `None` if they keep too little to tell.
    pub fn are_used_later(&self, events: &[&Event]) -> Option<bool> {
        let (end, mut taken, mut blocks) = (events.last()?.site.number, 0, Vec::<u32>::new());
        for event in events {
            if let What::Change(it) = &event.what {
                taken += if it.resource.is_memory() { i128::from(it.after) - i128::from(it.before) } else { 0 };
                blocks.extend(if event.acquires() { self.named_by(event) } else { &[] });
            }
        }
        let used = || blocks.iter().filter(|&&address| self.of(address).last > end).count();
        // The newest block or two are a leaking loop's working memory.
        (taken > 0 && blocks.len() > 4).then(|| used() > 2.max(blocks.len() / 5))
    }
}

/// A birth is the low half of a call's number.
fn precedes(birth: u32, call: u64) -> bool {
    birth.wrapping_sub(call as u32).cast_signed() < 0
}

#[derive(Clone, Copy, PartialEq)]
pub enum Nature {
    Steps,
    Parts,
    /// The launches name no address, as in a profiler's trace.
    Unknown,
}

/// How some runs share their addresses. Each address counts once for each run that names it.
#[derive(Default)]
struct Sharing {
    /// Those of one run alone.
    private: Vec<u32>,
    /// Those that one call of each run names, as it would a weight. A temporary is written by one and read by another.
    constant: usize,
    /// Those of them that are not always the same argument, as two buffers are that take turns to be the input.
    alternating: usize,
    /// Whether one of those was uploaded, which a workspace is not.
    has_weights: bool,
    total: usize,
}

#[derive(Default)]
struct Uses {
    runs: usize,
    calls: usize,
    latest_run: Option<usize>,
    latest_position: Option<usize>,
    /// Its place among the addresses of its latest call, and whether that has changed.
    argument: Option<usize>,
    has_moved: bool,
}

impl Sequence<'_, '_> {
    fn sharing(&self, runs: &[Span]) -> Option<Sharing> {
        let (mut uses, mut has_arguments) = (FxHashMap::<u32, Uses>::default(), false);
        for (index, run) in runs.iter().enumerate() {
            for position in run.clone() {
                for (argument, &address) in self.lifetimes.named_by(self.events[position]).iter().enumerate() {
                    let it = uses.entry(address).or_default();
                    it.runs += usize::from(it.latest_run.replace(index) != Some(index));
                    if it.latest_position.replace(position) != Some(position) {
                        it.calls += 1;
                        it.has_moved |= it.argument.replace(argument).is_some_and(|earlier| earlier != argument);
                    }
                    has_arguments |= self.is_work(position);
                }
            }
        }
        let (mut sharing, mut constants) = (Sharing::default(), Vec::new());
        for (address, it) in uses {
            sharing.total += it.runs;
            if it.runs == 1 {
                sharing.private.push(address);
            } else if it.calls == it.runs && 4 * it.runs >= 3 * runs.len() {
                sharing.constant += it.runs;
                sharing.alternating += if it.has_moved { it.runs } else { 0 };
                constants.push(address);
            }
        }
        let is_uploaded = |&address: &u32| self.lifetimes.of(address).begins_with_upload;
        sharing.has_weights = sharing.private.len() >= runs.len() && constants.iter().any(is_uploaded);
        has_arguments.then_some(sharing)
    }

    /// How many of the runs name each tensor or block.
    fn runs_by_object(&self, runs: impl Iterator<Item = Span>) -> impl Iterator<Item = (u32, usize)> {
        let mut found = FxHashMap::<u32, (usize, usize)>::default();
        for (number, run) in (1..).zip(runs) {
            for object in self.events[run].iter().flat_map(|it| self.lifetimes.objects_of(it)) {
                let (count, latest) = found.entry(object).or_default();
                *count += usize::from(std::mem::replace(latest, number) != number);
            }
        }
        found.into_iter().map(|(object, (count, _))| (object, count))
    }

    /// Whether no run uses a tensor or block of another, but for a stale word here and there.
    pub fn are_independent(&self, runs: &[Span]) -> bool {
        let reuses = self.runs_by_object(runs.iter().cloned()).map(|(_, count)| count - 1).reduce(|a, b| a + b);
        reuses.is_some_and(|reuses| 2 * reuses < runs.len())
    }

    /// Of the tensors and blocks from before the call `start`: those that a run has to itself, and the uses of those
    /// that most runs share. Then the uses of newer ones by a later run. Temporaries have no part in this, though they
    /// have the same addresses in each run.
    fn own_weights_and_carried(&self, runs: &[Span], start: u64) -> [usize; 3] {
        let (mut own, mut weights, mut carried) = (0, 0, 0);
        for (object, count) in self.runs_by_object(runs.iter().cloned()) {
            match (precedes(object, start), count) {
                (true, _) if 2 * count > runs.len() => weights += count,
                (true, ..=2) => own += 1,
                (true, _) => {}
                (false, _) => carried += count - 1,
            }
        }
        [own, weights, carried]
    }

    /// Whether each run has an older tensor or block of its own, with hardly a weight and no state.
    fn walk_over_objects(&self, runs: &[Span], start: u64) -> bool {
        let [own, weights, carried] = self.own_weights_and_carried(runs, start);
        4 * own >= 3 * runs.len() && own > 3 * weights && own > 2 * carried
    }

    /// The same with a state, which may be an accumulator or the activations of one pass over a model's layers.
    pub fn may_be_one_pass(&self, runs: &[Span]) -> bool {
        let [own, weights, _] = self.own_weights_and_carried(runs, self.events[runs[0].start].site.number);
        4 * own >= 3 * runs.len() && own > 2 * weights && !self.has_hand_off(&runs[0])
    }

    /// Whether a thread hands part of the span's work to another, as a training step does its backward pass.
    pub fn has_hand_off(&self, span: &Span) -> bool {
        let launches = || self.events[span.clone()].iter().filter(|it| it.is_launch());
        launches().any(|it| it.is_from_helper()) && launches().any(|it| !it.is_from_helper())
    }

    /// For repeats inside one run of an outer loop. Parts come back to their own memory in the `next` one.
    pub fn nature_inside(&self, runs: &[Span], next: &Span) -> Nature {
        let Some(Sharing { private, constant, alternating, total, .. }) = self.sharing(runs) else {
            return Nature::Unknown;
        };
        let next: FxHashSet<_> = self.events[next.clone()].iter().flat_map(|it| self.lifetimes.named_by(it)).collect();
        let own = private.iter().filter(|address| next.contains(address)).count();
        let outnumbers_weights = own >= constant || own > constant - alternating;
        let are_parts = own >= 2 && outnumbers_weights && 8 * own >= total && !self.make_their_own(runs, &private);
        if are_parts { Nature::Parts } else { Nature::Steps }
    }

    /// Whether at most half of the runs have older memory among their `private` addresses. A cache that grows with each
    /// token has a new address in each too, and the allocator gives the next request the same ones.
    fn make_their_own(&self, runs: &[Span], private: &[u32]) -> bool {
        let (start, private) = (self.events[runs[0].start].site.number, FxHashSet::from_iter(private));
        let has_older = |event: &&Event| {
            let mut named = self.lifetimes.named_by(event).iter().zip(self.lifetimes.births_of(event));
            // A copy's memory has no known birth. A launch's has none if it is idle, and so the word is stale.
            let is_older = |birth| if birth == 0 { !event.is_launch() } else { precedes(birth, start) };
            named.any(|(address, &birth)| private.contains(address) && is_older(birth))
        };
        2 * runs.iter().filter(|&run| self.events[run.clone()].iter().any(has_older)).count() <= runs.len()
    }

    /// Whether the rest of `outer` runs a model of its own, and does not only report on the `inner` runs.
    pub fn has_own_weights(&self, outer: &Span, inner: &[Span]) -> bool {
        let mut calls = FxHashMap::<u32, [usize; 2]>::default();
        for position in outer.clone() {
            let is_inner =
                inner.get(inner.partition_point(|it| it.end <= position)).is_some_and(|it| it.start <= position);
            let named: FxHashSet<_> = self.lifetimes.named_by(self.events[position]).iter().collect();
            // What a copy names is no weight.
            let weight = if self.is_work(position) { 1 } else { 2 };
            named.into_iter().for_each(|&address| calls.entry(address).or_default()[usize::from(is_inner)] += weight);
        }
        let own = calls.values().filter(|&&it| it == [1, 0]).count();
        let shared = calls.values().filter(|&&[outer, in_inner]| outer == 1 && in_inner == inner.len()).count();
        own >= shared.max(2)
    }

    /// For repeats with no loop around them, which span `extent`. Parts have memory that is older than the loop or, if
    /// they are being set up, that is used after it.
    pub fn nature_alone(&self, runs: &[Span], extent: &Span) -> Nature {
        let Some(Sharing { private, constant, has_weights, total, .. }) = self.sharing(runs) else {
            return Nature::Unknown;
        };
        let [start, end] = [extent.start, extent.end - 1].map(|position| self.events[position].site.number);
        if self.walk_over_objects(runs, start) {
            return Nature::Parts;
        }
        // Batches that were uploaded beforehand look much the same, so a program's main work needs more evidence.
        let is_main = 2 * self.work(extent) > self.work(&self.all());
        let are_enough = |own: usize| match is_main {
            true => own > constant && (2 * own >= total || 4 * own >= total && 2 * own >= 3 * runs.len()),
            false => own > constant && 8 * own >= total,
        };
        // A batch is an input or two and its labels. A layer that also reads a mask has more weights than that.
        if !are_enough(private.len()) || has_weights && private.len() <= 3 * runs.len() {
            return Nature::Steps;
        }
        let lifetimes = private.iter().map(|&address| self.lifetimes.of(address));
        let own = lifetimes.filter(|it| it.first < start || constant == 0 && it.last > end).count();
        if are_enough(own) { Nature::Parts } else { Nature::Steps }
    }
}

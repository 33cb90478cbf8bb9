//! Tells steps from parts by the device addresses that their launches and copies name.
//!
//! Steps work on the same long-lived memory in each run. Parts, such as layers or parameters, each have their own.

use super::events::{Address, Event, What};
use super::sequence::{Sequence, Span};
use super::statistics::LoopKind;
use crate::actions::Action;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::OnceCell;

/// When a window's addresses were in use.
pub struct Lifetimes<'a> {
    window: &'a [Event],
    addresses: &'a [Address],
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
    pub fn new(window: &'a [Event], addresses: &'a [Address], outside_uses: &'a FxHashMap<u32, u64>) -> Self {
        Self { window, addresses, outside_uses, events: OnceCell::new() }
    }

    fn addresses_of(&self, event: &Event) -> &'a [Address] {
        &self.addresses[event.addresses.start as usize..event.addresses.end as usize]
    }

    fn named_by(&self, event: &Event) -> impl Iterator<Item = u32> + use<'a> {
        self.addresses_of(event).iter().map(|it| it.hash)
    }

    fn of(&self, address: u32) -> Lifetime {
        let calls = |places: [u32; 2]| places.map(|place| self.window[place as usize].site.number);
        let all = self.events.get_or_init(|| {
            let mut all = Mentions::default();
            for (place, event) in (0..).zip(self.window) {
                for address in self.named_by(event) {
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
    /// The addresses that `constant` counts.
    constants: Vec<u32>,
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

/// How some runs share tensors and blocks. Temporaries have no part in this, though their addresses recur.
#[derive(Default)]
pub struct Objects {
    runs: usize,
    /// The uses of any by a later run than its first; `None` if the runs name none.
    reuses: Option<usize>,
    /// Of the older ones: those that a run has to itself, and the uses of those that most runs share.
    own: usize,
    weights: usize,
    /// How many older ones at most half of the runs use.
    visited: usize,
    /// The uses of newer ones by a later run.
    carried: usize,
}

impl Objects {
    /// Whether no run uses one of another, but for a stale word here and there.
    pub fn are_independent(&self) -> bool {
        self.reuses.is_some_and(|reuses| 2 * reuses < self.runs)
    }

    /// Whether each run has an older one of its own, with hardly a weight and no state.
    fn are_walked_over(&self) -> bool {
        self.may_be_layers() && self.own > 3 * self.weights && self.own > 2 * self.carried
    }

    /// Whether many runs share their weights, and have hardly one of their own. Their addresses may seem to say
    /// otherwise, since an allocator gives the outputs that an epoch keeps those of the epoch before.
    fn are_one_model(&self) -> bool {
        8 * (self.own + 1) <= self.runs && self.weights >= 2 * self.runs
    }

    /// How many runs there are for each older one that only some of them use.
    pub fn runs_per_visit(&self) -> Option<u64> {
        (self.runs + self.visited / 2).checked_div(self.visited).map(|it| it as u64)
    }

    /// As [`Self::are_walked_over`], with a state: an accumulator, or the activations of one pass over a model.
    pub fn may_be_layers(&self) -> bool {
        4 * self.own >= 3 * self.runs && self.own > 2 * self.weights
    }
}

impl Sequence<'_, '_> {
    fn sharing(&self, runs: &[Span]) -> Option<Sharing> {
        let (mut uses, mut has_arguments) = (FxHashMap::<u32, Uses>::default(), false);
        for (index, run) in runs.iter().enumerate() {
            for position in run.clone() {
                for (argument, address) in self.lifetimes.named_by(self.events[position]).enumerate() {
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
        let mut sharing = Sharing::default();
        for (address, it) in uses {
            sharing.total += it.runs;
            if it.runs == 1 {
                sharing.private.push(address);
            } else if it.calls == it.runs && 4 * it.runs >= 3 * runs.len() {
                sharing.constant += it.runs;
                sharing.alternating += if it.has_moved { it.runs } else { 0 };
                sharing.constants.push(address);
            }
        }
        has_arguments.then_some(sharing)
    }

    /// How the runs share tensors and blocks. The older ones are from before the call `start`.
    pub fn objects(&self, runs: &[Span], start: u64) -> Objects {
        let mut named = FxHashMap::<u32, (usize, usize)>::default();
        for (number, run) in (1..).zip(runs) {
            let addresses = self.events[run.clone()].iter().flat_map(|it| self.lifetimes.addresses_of(it));
            addresses.filter(|it| it.birth != 0).for_each(|it| {
                let (count, latest) = named.entry(it.birth).or_default();
                *count += usize::from(std::mem::replace(latest, number) != number);
            });
        }
        let mut found = Objects { runs: runs.len(), ..Objects::default() };
        for (birth, (count, _)) in named {
            *found.reuses.get_or_insert(0) += count - 1;
            match (precedes(birth, start), count) {
                (true, _) if 2 * count > runs.len() => found.weights += count,
                (true, _) => (found.own, found.visited) = (found.own + usize::from(count <= 2), found.visited + 1),
                (false, _) => found.carried += count - 1,
            }
        }
        found
    }

    /// Whether much of the memory that the span takes is used after it. `None` if it keeps too little to tell.
    pub fn is_used_later(&self, span: Span) -> Option<bool> {
        let (end, mut taken, mut blocks) = (self.events[span.clone()].last()?.site.number, 0, Vec::<u32>::new());
        for event in span.filter(|&at| self.kind == LoopKind::Allocating || !self.is_work(at)).map(|at| self.events[at])
        {
            if let What::Change(it) = &event.what {
                taken += if it.resource.is_memory() { i128::from(it.after) - i128::from(it.before) } else { 0 };
                blocks.extend(self.lifetimes.named_by(event).filter(|_| event.acquires()));
            }
        }
        let used = || blocks.iter().filter(|&&address| self.lifetimes.of(address).last > end).count();
        // The newest block or two are a leaking loop's working memory.
        (taken > 0 && blocks.len() > 4).then(|| used() > 2.max(blocks.len() / 5))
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
        let own = private.iter().filter(|address| next.contains(*address)).count();
        let outnumbers_weights = own >= constant || own > constant - alternating;
        let are_parts = own >= 2 && outnumbers_weights && 8 * own >= total && !self.make_their_own(runs, &private);
        if are_parts { Nature::Parts } else { Nature::Steps }
    }

    /// Whether at most half of the runs have older memory among their `private` addresses. A cache that grows with each
    /// token has a new address in each too, and the allocator gives the next request the same ones.
    fn make_their_own(&self, runs: &[Span], private: &[u32]) -> bool {
        let (start, private) = (self.events[runs[0].start].site.number, FxHashSet::from_iter(private));
        let has_older = |event: &&Event| {
            // A copy's memory has no known birth. A launch's has none if it is idle, and so the word is stale.
            let is_older = |birth| if birth == 0 { !event.is_launch() } else { precedes(birth, start) };
            self.lifetimes.addresses_of(event).iter().any(|it| private.contains(&it.hash) && is_older(it.birth))
        };
        2 * runs.iter().filter(|&run| self.events[run.clone()].iter().any(has_older)).count() <= runs.len()
    }

    /// Whether the rest of `outer` runs a model of its own, and does not only report on the `inner` runs.
    pub fn has_own_weights(&self, outer: &Span, inner: &[Span]) -> bool {
        let mut calls = FxHashMap::<u32, [usize; 2]>::default();
        for position in outer.clone() {
            let is_inner =
                inner.get(inner.partition_point(|it| it.end <= position)).is_some_and(|it| it.start <= position);
            let named: FxHashSet<_> = self.lifetimes.named_by(self.events[position]).collect();
            // What a copy names is no weight.
            let weight = if self.is_work(position) { 1 } else { 2 };
            named.into_iter().for_each(|address| calls.entry(address).or_default()[usize::from(is_inner)] += weight);
        }
        let own = calls.values().filter(|&&it| it == [1, 0]).count();
        let shared = calls.values().filter(|&&[outer, in_inner]| outer == 1 && in_inner == inner.len()).count();
        own >= shared.max(2)
    }

    /// For repeats with no loop around them, which span `extent`. Parts have memory that is older than the loop or, if
    /// they are being set up, that is used after it.
    pub fn nature_alone(&self, runs: &[Span], extent: &Span) -> Nature {
        let Some(Sharing { private, constant, constants, total, .. }) = self.sharing(runs) else {
            return Nature::Unknown;
        };
        let [start, end] = [extent.start, extent.end - 1].map(|position| self.events[position].site.number);
        let objects = self.objects(runs, start);
        if objects.are_walked_over() {
            return Nature::Parts;
        } else if objects.are_one_model() {
            return Nature::Steps;
        }
        // Batches that were uploaded beforehand look much the same, so a program's main work needs more evidence.
        let is_main = 2 * self.work(extent) > self.work(&self.all());
        let are_enough = |own: usize| match is_main {
            true => own > constant && (2 * own >= total || 4 * own >= total && 2 * own >= 3 * runs.len()),
            false => own > constant && 8 * own >= total,
        };
        // A batch is an input or two and its labels. A layer that also reads a mask has more weights than that.
        // A weight was uploaded, and a workspace was not.
        let has_weights = || constants.iter().any(|&address| self.lifetimes.of(address).begins_with_upload);
        if !are_enough(private.len()) || (runs.len()..=3 * runs.len()).contains(&private.len()) && has_weights() {
            return Nature::Steps;
        }
        let lifetimes = private.iter().map(|&address| self.lifetimes.of(address));
        let own = lifetimes.filter(|it| it.first < start || constant == 0 && it.last > end).count();
        if are_enough(own) { Nature::Parts } else { Nature::Steps }
    }
}

//! Tells steps from parts by the device addresses that their launches and copies name.
//!
//! Steps work on the same long-lived memory in each run. Parts, such as layers or parameters, each have their own.

use super::events::{Event, What};
use super::sequence::{Sequence, Span};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::OnceCell;

/// When a window's addresses were in use.
pub struct Lifetimes<'a> {
    window: &'a [Event],
    addresses: &'a [u32],
    /// The first and last call to name each. Few searches need it.
    calls: OnceCell<FxHashMap<u32, (u64, u64)>>,
}

impl<'a> Lifetimes<'a> {
    pub fn new(window: &'a [Event], addresses: &'a [u32]) -> Self {
        Self { window, addresses, calls: OnceCell::new() }
    }

    pub fn named_by(&self, event: &Event) -> &'a [u32] {
        &self.addresses[event.addresses.start as usize..event.addresses.end as usize]
    }

    pub fn of(&self, address: u32) -> (u64, u64) {
        let calls = self.calls.get_or_init(|| {
            let mut calls = FxHashMap::default();
            for event in self.window {
                for &address in self.named_by(event) {
                    calls.entry(address).or_insert((event.site.number, 0)).1 = event.site.number;
                }
            }
            calls
        });
        calls.get(&address).copied().unwrap_or_default()
    }

    /// Whether most of the memory that these events take is used after them. `None` if they keep too little to tell.
    pub fn are_used_later(&self, events: &[&Event]) -> Option<bool> {
        let taken = |event: &&Event| match &event.what {
            What::Change(it) if it.resource.is_memory() => i128::from(it.after) - i128::from(it.before),
            _ => 0,
        };
        let end = events.last()?.site.number;
        let blocks = || events.iter().filter(|it| it.acquires()).flat_map(|it| self.named_by(it));
        let are_used = || 2 * blocks().filter(|&&address| self.of(address).1 > end).count() > blocks().count();
        // The newest block or two are a leaking loop's working memory.
        (events.iter().map(taken).sum::<i128>() > 0 && blocks().count() > 4).then(are_used)
    }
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
    total: usize,
}

#[derive(Default)]
struct Uses {
    runs: usize,
    calls: usize,
    latest_run: Option<usize>,
    latest_position: Option<usize>,
}

impl Sequence<'_, '_> {
    fn sharing(&self, runs: &[Span]) -> Option<Sharing> {
        let (mut uses, mut has_arguments) = (FxHashMap::<u32, Uses>::default(), false);
        for (index, run) in runs.iter().enumerate() {
            for position in run.clone() {
                for &address in self.lifetimes.named_by(self.events[position]) {
                    let it = uses.entry(address).or_default();
                    it.runs += usize::from(it.latest_run.replace(index) != Some(index));
                    it.calls += usize::from(it.latest_position.replace(position) != Some(position));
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
            }
        }
        has_arguments.then_some(sharing)
    }

    /// Whether a thread hands part of the span's work to another, as a training step does its backward pass.
    pub fn has_hand_off(&self, span: &Span) -> bool {
        let launches = || self.events[span.clone()].iter().filter(|it| it.is_launch());
        launches().any(|it| it.is_from_helper()) && launches().any(|it| !it.is_from_helper())
    }

    /// For repeats inside one run of an outer loop. Parts come back to their own memory in the `next` one.
    pub fn nature_inside(&self, runs: &[Span], next: &Span) -> Nature {
        let Some(Sharing { private, constant, total }) = self.sharing(runs) else { return Nature::Unknown };
        let next: FxHashSet<_> = self.events[next.clone()].iter().flat_map(|it| self.lifetimes.named_by(it)).collect();
        let own = private.iter().filter(|address| next.contains(address)).count();
        if own >= constant.max(2) && 8 * own >= total { Nature::Parts } else { Nature::Steps }
    }

    /// For repeats with no loop around them, which span `extent`. Parts have memory that is older than the loop or, if
    /// they are being set up, that is used after it.
    pub fn nature_alone(&self, runs: &[Span], extent: &Span) -> Nature {
        let Some(Sharing { private, constant, total }) = self.sharing(runs) else { return Nature::Unknown };
        // Batches that were uploaded beforehand look much the same, so a program's main work needs more evidence.
        let is_main = 2 * self.work(extent) > self.work(&self.all());
        let are_enough = |own: usize| match is_main {
            true => own > constant && (2 * own >= total || 4 * own >= total && 2 * own >= 3 * runs.len()),
            false => own > constant && 8 * own >= total,
        };
        if !are_enough(private.len()) {
            return Nature::Steps;
        }
        let [start, end] = [extent.start, extent.end - 1].map(|position| self.events[position].site.number);
        let lifetimes = private.iter().map(|&address| self.lifetimes.of(address));
        let own = lifetimes.filter(|&(first, last)| first < start || constant == 0 && last > end).count();
        if are_enough(own) { Nature::Parts } else { Nature::Steps }
    }
}

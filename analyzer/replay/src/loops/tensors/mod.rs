//! Whether a loop keeps the tensors that its runs make.
//!
//! The bytes in use rise and fall within each run, and with each batch's size. So this follows the tensors themselves:
//! a leak is those that outlast the loop and that nothing uses.

mod histories;
mod made;
mod reads;

pub use reads::Reads;

use super::Settings;
use super::events::Change;
use super::growth::{Growth, Trend};
use crate::memory::{SCALAR_BYTES, Tensor};
use crate::objects::Resource;
use histories::Histories;
use made::{Made, WORKING_RUNS, bytes, lag, since, sources_with_a_share};
use reads::Readers;
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// How many bytes of scalars a run may keep.
pub const HARMLESS_SCALARS: u64 = 32 * SCALAR_BYTES;

/// How the loop has freed tensors of one source that it had kept for long, as a queue or a window does.
#[derive(Default)]
struct Releases {
    first: Option<u64>,
    latest: u64,
    /// In calls.
    longest_life: u64,
    bytes: u128,
    /// Of those that it held at the first.
    early_bytes: u128,
}

impl Releases {
    fn add(&mut self, tensor: &Tensor, freed: u64) {
        (self.latest, self.longest_life) = (freed.max(self.latest), tensor.age_at(freed).max(self.longest_life));
        self.bytes += u128::from(tensor.bytes);
        self.early_bytes +=
            u128::from(tensor.bytes) * u128::from(tensor.made.number < *self.first.get_or_insert(freed));
    }

    /// Whether far more was waiting at the latest release than at the first. `kept` have not been released.
    fn lag_behind(&self, kept: &[&Tensor]) -> bool {
        let held_at =
            |call| kept.iter().filter(|it| it.made.number < call).map(|it| u128::from(it.bytes)).sum::<u128>();
        held_at(self.latest) > (2 * (self.early_bytes + held_at(self.first.unwrap_or(0)))).max(self.bytes / 8)
    }
}

#[derive(Default)]
pub(super) struct KeptTensors {
    /// Some may have been freed since.
    tensors: Vec<Made>,
    sweep_at: usize,
    /// By [`Tensor::source`].
    released: FxHashMap<u64, Releases>,
    /// The bytes in tensors when the loop began.
    first_level: Option<u64>,
    /// The most bytes that have been in tensors.
    peak: u64,
    peaks: Growth,
    histories: Histories,
    /// These are known once the loop has ended.
    kept: Growth,
    /// A queue is emptied more slowly than it is filled, so the pile grows by less than each run adds.
    has_backlog: bool,
    /// Of those that are no data. Each has fewer of them than the one before, and is more surely a leak.
    parts: Vec<Part>,
}

struct Part {
    growth: Growth,
    /// Nearly all its bytes are in the smallest blocks.
    are_scalars: bool,
    reads: Reads,
}

/// The tensors that a loop piles up.
pub struct Pile<'a> {
    pub per_run: u64,
    /// Without those that the program uses later, as it does a data set, a cache of keys or the activations of an
    /// unrolled model. A few scalars are none.
    pub unused: Option<(Trend<'a>, Reads)>,
}

impl KeptTensors {
    pub fn add(&mut self, run: u64, tensors: &[Rc<Tensor>]) {
        self.first_level = self.first_level.or(tensors.first().map(|it| it.others));
        let level = |it: &Tensor| it.others.saturating_add(it.bytes);
        if let Some(highest) = tensors.iter().max_by_key(|it| level(it)).filter(|it| level(it) > self.peak) {
            let (after, before) = (level(highest), std::mem::replace(&mut self.peak, level(highest)));
            self.peaks.add(&Change { resource: Resource::TensorBytes, before, after, handle: 0 }, &highest.made);
        }
        self.tensors.extend(tensors.iter().map(|it| Made { run, works_until: u64::MAX, tensor: it.clone() }));
    }

    /// `calls` are the loop's first and latest.
    pub fn end_run(&mut self, runs: u64, calls: (u64, u64)) {
        self.peaks.end_run(runs - 1);
        let working = self.tensors.iter_mut().rev().take_while(|it| it.works_until == u64::MAX);
        // A free may follow the last event of its run, so it takes one more.
        working.filter(|it| it.run + WORKING_RUNS + 1 < runs).for_each(|it| it.works_until = calls.1);
        if self.tensors.len() > self.sweep_at {
            self.sweep(calls.1);
        }
    }

    fn sweep(&mut self, latest_call: u64) {
        self.tensors.retain(|made @ Made { works_until, tensor, .. }| {
            let Some(freed) = tensor.freed.get().filter(|&freed| freed < latest_call) else { return true };
            if freed > *works_until {
                self.released.entry(tensor.source()).or_default().add(tensor, freed);
            }
            self.histories.add(made);
            false
        });
        self.sweep_at = 2 * self.tensors.len();
    }

    pub fn end(&mut self, runs: u64, calls: (u64, u64), last_third: u64) {
        self.sweep(calls.1);
        let (mut tensors, mut released) = (std::mem::take(&mut self.tensors), std::mem::take(&mut self.released));
        tensors.iter().for_each(|it| self.histories.add(it));
        tensors.retain(|it| it.run + WORKING_RUNS < runs);
        let mut queued = FxHashMap::<u64, Vec<&Tensor>>::default();
        for Made { tensor, .. } in tensors.iter().filter(|it| released.contains_key(&it.tensor.source())) {
            queued.entry(tensor.source()).or_default().push(tensor);
        }
        self.has_backlog =
            released.extract_if(|source, it| queued.get(source).is_some_and(|all| it.lag_behind(all))).count() > 0;
        // What is far older than all that a queue has let go is not in that queue.
        let bounded = sources_with_a_share(&tensors, 2, |Made { tensor, .. }| {
            let releases = released.get(&tensor.source()).filter(|it| it.latest >= last_third);
            releases.is_some_and(|it| tensor.age_at(calls.1) / 2 <= it.longest_life)
        });
        // What only the last few runs have left may still be at work.
        let older = tensors.iter().take_while(|it| it.run + lag(runs) < runs);
        let piling = FxHashSet::from_iter(older.map(|it| it.tensor.source()).filter(|it| !bounded.contains(it)));
        tensors.retain(|it| piling.contains(&it.tensor.source()));
        self.kept = self.growth_of(&tensors);

        let readers = Readers::new(&tensors, runs, calls);
        for (tensors, reads) in readers.unneeded(tensors) {
            self.parts.push(self.part(&tensors, runs / 3, reads));
        }
    }

    fn part(&self, tensors: &[Made], warm_up: u64, reads: Reads) -> Part {
        let late = since(tensors, warm_up);
        let are_scalars = 4 * bytes(late, |it| it.tensor.bytes > SCALAR_BYTES) < bytes(late, |_| true);
        Part { growth: self.growth_of(tensors), are_scalars, reads }
    }

    fn growth_of(&self, tensors: &[Made]) -> Growth {
        let (mut growth, mut before) = (Growth::default(), self.first_level.unwrap_or(0));
        for of_run in tensors.chunk_by(|a, b| a.run == b.run) {
            for Made { tensor, .. } in of_run {
                let after = before.saturating_add(tensor.bytes);
                growth.add(&Change { resource: Resource::TensorBytes, before, after, handle: 0 }, &tensor.made);
                before = after;
            }
            growth.end_run(of_run[0].run);
        }
        growth
    }

    pub fn peak_growth(&self, runs: u64, settings: Settings) -> Option<Trend<'_>> {
        self.peaks.trend(runs, settings)
    }

    pub fn histories<'a>(&'a self, runs: u64, settings: Settings) -> impl Iterator<Item = Trend<'a>> {
        let trends = self.histories.unread().filter_map(move |it| it.trend(runs.saturating_sub(1), settings));
        let base = self.first_level.unwrap_or(0);
        let on_base = move |it: Trend<'a>| Trend { levels: (base, base.saturating_add(it.levels.1)), ..it };
        trends.filter(|it| it.per_run > HARMLESS_SCALARS).map(on_base)
    }

    pub fn pile(&self, runs: u64, settings: Settings) -> Option<Pile<'_>> {
        let peak = if self.has_backlog { self.peak_growth(runs, settings) } else { None };
        let net = peak.map_or(u64::MAX, |it| it.per_run);
        let runs = runs.saturating_sub(WORKING_RUNS);
        let Trend { per_run, levels, .. } = self.kept.trend(runs, settings)?;
        let unused = self.parts.iter().rev().find_map(|part| {
            let trend = part.growth.trend(runs, settings)?;
            (!part.are_scalars || trend.per_run > HARMLESS_SCALARS)
                .then_some((Trend { levels, per_run: trend.per_run.min(net), ..trend }, part.reads))
        });
        Some(Pile { per_run, unused })
    }
}

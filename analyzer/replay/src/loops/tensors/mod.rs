//! Whether a loop keeps the tensors that its runs make.
//!
//! The bytes in use rise and fall within each run, and with each batch's size. So this follows the tensors themselves:
//! a leak is those that outlast the loop and that nothing uses.

mod histories;
mod made;
mod reads;
mod releases;

pub use reads::Reads;

use super::Settings;
use super::events::Change;
use super::growth::{Growth, Trend};
use crate::memory::{SCALAR_BYTES, Tensor};
use crate::objects::Resource;
use crate::stacks::Site;
use histories::Histories;
use made::{Made, WORKING_RUNS, bytes, lag, replace_older, since};
use reads::Readers;
use releases::Releases;
use rustc_hash::FxHashSet;
use std::rc::Rc;

/// How many bytes of scalars a run may keep.
pub const HARMLESS_SCALARS: u64 = 32 * SCALAR_BYTES;

#[derive(Default)]
pub(super) struct KeptTensors {
    /// Some may have been freed since.
    tensors: Vec<Made>,
    sweep_at: usize,
    releases: Releases,
    /// The bytes in tensors when the loop began.
    first_level: Option<u64>,
    /// The most bytes that have been in tensors.
    peak: u64,
    peaks: Growth,
    histories: Histories,
    /// These are known once the loop has ended.
    kept: Kept,
    /// The same if this call's frees, which would make a window of them, are no part of the loop.
    kept_since_release: Option<(Site, Kept)>,
    /// A queue is emptied more slowly than it is filled, so the pile grows by less than each run adds.
    has_backlog: bool,
}

#[derive(Default)]
struct Kept {
    all: Growth,
    /// As [`Readers::unneeded`].
    parts: Vec<Part>,
    /// Of the last few runs, which `all` leaves out.
    newest_bytes: u64,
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
        self.tensors.extend(tensors.iter().map(|it| Made { run, works_until: u64::MAX, floor: 0, tensor: it.clone() }));
    }

    /// `calls` are the loop's first and latest.
    pub fn end_run(&mut self, runs: u64, calls: (u64, u64)) {
        self.peaks.end_run(runs - 1);
        let start = self.tensors.partition_point(|it| it.run + 1 < runs);
        let floor = self.tensors[start..].iter().map(|it| it.tensor.others).min().unwrap_or(0);
        self.tensors[start..].iter_mut().for_each(|it| it.floor = floor);
        let working = self.tensors.iter_mut().rev().take_while(|it| it.works_until == u64::MAX);
        // A free may follow the last event of its run, so it takes one more.
        working.filter(|it| it.run + WORKING_RUNS + 1 < runs).for_each(|it| it.works_until = calls.1);
        if self.tensors.len() > self.sweep_at {
            self.sweep(calls.1);
        }
    }

    fn sweep(&mut self, latest_call: u64) {
        self.tensors.retain(|made @ Made { works_until, tensor, .. }| {
            let Some(freed) = tensor.freed.get().filter(|it| it.number < latest_call) else { return true };
            if freed.number > *works_until {
                self.releases.add(made, freed);
            }
            self.histories.add(made);
            false
        });
        self.sweep_at = 2 * self.tensors.len();
    }

    pub fn end(&mut self, runs: u64, calls: (u64, u64), last_third: u64) {
        self.sweep(calls.1);
        let (mut tensors, mut releases) = (std::mem::take(&mut self.tensors), std::mem::take(&mut self.releases));
        tensors.iter().for_each(|it| self.histories.add(it));
        // What only the last few runs have left may still be at work.
        let older = tensors.iter().take_while(|it| it.run + lag(runs) < runs);
        let piling = FxHashSet::from_iter(older.map(|it| it.tensor.source()));
        tensors.retain(|it| piling.contains(&it.tensor.source()));
        let newest = tensors.split_off(tensors.partition_point(|it| it.run + WORKING_RUNS < runs));
        self.has_backlog = releases.forget_backlogs(&tensors);
        // The first run's product also makes cuBLAS's workspace, which would outweigh its source's outputs.
        let bounded = releases.bounded_sources(since(&tensors, 1), last_third, calls.1);
        let judge = |restarted: &FxHashSet<u64>| {
            let is_judged = |source| restarted.contains(&source) || !bounded.contains(&source);
            let tensors = Vec::from_iter(tensors.iter().filter(|it| is_judged(it.tensor.source())).cloned());
            if replace_older(&tensors) {
                return Kept::default();
            }
            let (all, mut readers) = (self.growth_of(&tensors), Readers::new(&tensors, runs, calls));
            readers.look_for_choice(tensors.iter().chain(&newest), restarted);
            let parts = readers.unneeded(tensors).into_iter().map(|(it, reads)| self.part(&it, runs / 3, reads));
            let newest_bytes = bytes(&newest, |it| is_judged(it.tensor.source())).try_into().unwrap_or(u64::MAX);
            Kept { all, parts: parts.collect(), newest_bytes }
        };
        let pass = releases.largest_unread(&bounded).map(|(site, sources)| (site, judge(&sources)));
        (self.kept, self.kept_since_release) = (judge(&FxHashSet::default()), pass);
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

    pub fn histories(&self, runs: u64, settings: Settings) -> impl Iterator<Item = (Option<&Site>, Trend<'_>)> {
        self.histories
            .trends(runs, self.first_level.unwrap_or(0), settings)
            .filter(|(_, it)| it.per_run > HARMLESS_SCALARS)
    }

    pub fn pile(&self, runs: u64, settings: Settings) -> Option<Pile<'_>> {
        self.pile_of(&self.kept, runs, settings)
    }

    pub fn pile_since_release(&self, runs: u64, settings: Settings) -> Option<(&Site, Pile<'_>)> {
        let (site, kept) = self.kept_since_release.as_ref()?;
        Some((site, self.pile_of(kept, runs, settings)?))
    }

    fn pile_of<'a>(&self, kept: &'a Kept, runs: u64, settings: Settings) -> Option<Pile<'a>> {
        let peak = if self.has_backlog { self.peak_growth(runs, settings) } else { None };
        let net = peak.map_or(u64::MAX, |it| it.per_run);
        let runs = runs.saturating_sub(WORKING_RUNS);
        let Trend { per_run, levels: (first, last), .. } = kept.all.trend(runs, settings)?;
        let levels = (first, last.saturating_add(kept.newest_bytes));
        let unused = kept.parts.iter().rev().find_map(|part| {
            let trend = part.growth.trend(runs, settings)?;
            (!part.are_scalars || trend.per_run > HARMLESS_SCALARS)
                .then_some((Trend { levels, per_run: trend.per_run.min(net), ..trend }, part.reads))
        });
        Some(Pile { per_run, unused })
    }
}

//! Whether a loop keeps the tensors that its runs make.
//!
//! The bytes in use rise and fall within each run, and with each batch's size. So this follows the tensors themselves:
//! a leak is those that outlast the loop and that nothing uses.

use super::Settings;
use super::events::Change;
use super::growth::{Growth, Trend};
use crate::memory::Tensor;
use crate::objects::Resource;
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// A tensor may be used or freed this many runs after the one that made it, as a loss that is logged late is.
const WORKING_RUNS: u64 = 2;
/// In a long loop, it may be used this many runs later, as a batch is that a thread has fetched ahead.
const LONGEST_LAG: u64 = 8;
/// The size of the allocator's smallest block, which a scalar takes.
const SCALAR_BYTES: u64 = 512;
/// How many bytes of scalars a run may keep.
pub const HARMLESS_SCALARS: u64 = 32 * SCALAR_BYTES;

struct Made {
    run: u64,
    /// The last call of its working runs, once they are over.
    works_until: u64,
    tensor: Rc<Tensor>,
}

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
    /// By [`source_of`].
    released: FxHashMap<u64, Releases>,
    /// The bytes in tensors when the loop began.
    first_level: Option<u64>,
    /// The most bytes that have been in tensors.
    peak: u64,
    peaks: Growth,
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

/// What the program does with a pile of tensors that it has no plain use for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reads {
    None,
    /// They are a graph that grows, and each run's backward pass goes through all of it.
    EachBackward,
    /// It reads other tensors from their lines, so it may need to keep them all.
    Sample,
    /// A later backward pass reads others and leaves these, so its graph may keep them.
    LaterBackward,
    /// No tensor is known to be kept in vain, but ever more bytes are in use.
    All,
}

/// The tensors that a loop piles up.
pub struct Pile<'a> {
    pub per_run: u64,
    /// Without those that the program uses later, as it does a data set, a cache of keys or the activations of an
    /// unrolled model. A few scalars are none.
    pub unused: Option<(Trend<'a>, Reads)>,
}

fn source_of(tensor: &Tensor) -> u64 {
    tensor.made.source.as_ref().map_or(tensor.bytes, |it| it.path)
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
        self.tensors.retain(|Made { works_until, tensor, .. }| {
            let Some(freed) = tensor.freed.get().filter(|&freed| freed < latest_call) else { return true };
            if freed > *works_until {
                self.released.entry(source_of(tensor)).or_default().add(tensor, freed);
            }
            false
        });
        self.sweep_at = 2 * self.tensors.len();
    }

    pub fn end(&mut self, runs: u64, calls: (u64, u64), last_third: u64) {
        self.sweep(calls.1);
        let (mut tensors, mut released) = (std::mem::take(&mut self.tensors), std::mem::take(&mut self.released));
        tensors.retain(|it| it.run + WORKING_RUNS < runs);
        let mut queued = FxHashMap::<u64, Vec<&Tensor>>::default();
        for Made { tensor, .. } in tensors.iter().filter(|it| released.contains_key(&source_of(&it.tensor))) {
            queued.entry(source_of(tensor)).or_default().push(tensor);
        }
        self.has_backlog =
            released.extract_if(|source, it| queued.get(source).is_some_and(|all| it.lag_behind(all))).count() > 0;
        // What is far older than all that a queue has let go is not in that queue.
        let bounded = sources_with_a_share(&tensors, 2, |Made { tensor, .. }| {
            let releases = released.get(&source_of(tensor)).filter(|it| it.latest >= last_third);
            releases.is_some_and(|it| tensor.age_at(calls.1) / 2 <= it.longest_life)
        });
        // What only the last few runs have left may still be at work.
        let older = tensors.iter().take_while(|it| it.run + lag(runs) < runs);
        let piling = FxHashSet::from_iter(older.map(|it| source_of(&it.tensor)).filter(|it| !bounded.contains(it)));
        tensors.retain(|it| piling.contains(&source_of(&it.tensor)));
        self.kept = self.growth_of(&tensors);

        let (long, warm_up) = (working_calls(runs, calls), runs / 3);
        let is_used_outside =
            |Made { tensor, .. }: &Made| tensor.age_at(tensor.uses.get().latest_outside_backward) > long;
        let is_used_in_backward =
            |Made { tensor, .. }: &Made| tensor.age_at(tensor.uses.get().latest_in_backward) > long;
        let backward_end = tensors.iter().map(|it| it.tensor.uses.get().latest_in_backward).max();
        let outlasts_backward = |it: &Made| it.tensor.freed.get().is_none_or(|freed| Some(freed) > backward_end);
        // The backward passes of later runs go through it again and again, and nothing else needs it.
        let is_retained = |it: &Made| {
            let uses = it.tensor.uses.get();
            let is_repeated = uses.count_in_backward >= ((runs - it.run) / 8).max(3)
                && uses.first_in_backward.is_some_and(|first| first <= calls.1);
            is_repeated && is_used_in_backward(it) && !is_used_outside(it) && outlasts_backward(it)
        };
        let is_backpropagated = |it: &Made| is_used_in_backward(it) && !is_retained(it);
        let is_used = |it: &Made| is_used_outside(it) || is_backpropagated(it);
        // A graph keeps tensors that its backward pass turns out not to need, and a gradient is kept by its tensor.
        let is_autograds = |it: &Made| is_backpropagated(it) || it.tensor.made.is_in_backward() && is_used(it);
        let late = since(&tensors, warm_up);
        let unused_bytes = bytes(late, |it| !is_used(it));
        let is_in_graph = 3 * bytes(late, is_autograds) > unused_bytes;
        let reads = if 4 * bytes(late, is_retained) > unused_bytes { Reads::EachBackward } else { Reads::None };
        let data = sources_with_a_share(late, 4, is_used);
        // Reading the newest takes only a window.
        let sampled = sampled_lines(&late[..late.partition_point(|it| it.run < runs - runs / 5)], is_used);
        tensors.retain(|it| !data.contains(&source_of(&it.tensor)));
        if is_in_graph {
            tensors.retain(outlasts_backward);
            self.parts.push(self.part(&tensors, warm_up, Reads::LaterBackward));
            return;
        }
        if !sampled.is_empty() {
            self.parts.push(self.part(&tensors, warm_up, Reads::Sample));
            let mut is_sampled = FxHashMap::default();
            tensors.retain(|Made { tensor, .. }| {
                !*is_sampled.entry(source_of(tensor)).or_insert_with(|| sampled.contains(&line_of(tensor)))
            });
        }
        self.parts.push(self.part(&tensors, warm_up, reads));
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

/// A file and a line in it.
type Line = Option<(Option<String>, Option<u32>)>;

fn line_of(tensor: &Tensor) -> Line {
    tensor.made.source.as_ref()?.location().map(|it| (it.file, it.line))
}

/// One read does not count, since an address that is left over in a kernel's parameters looks like one.
fn sampled_lines(tensors: &[Made], is_read: impl Fn(&Made) -> bool) -> FxHashSet<Line> {
    let (sources, mut reads) = (sources_with_a_share(tensors, 32, &is_read), FxHashMap::<_, u64>::default());
    for made @ Made { tensor, .. } in tensors {
        if is_read(made) && sources.contains(&source_of(tensor)) {
            *reads.entry(line_of(tensor)).or_default() += 1;
        }
    }
    reads.into_iter().filter(|&(_, reads)| reads > 1).map(|(line, _)| line).collect()
}

fn since(tensors: &[Made], run: u64) -> &[Made] {
    &tensors[tensors.partition_point(|it| it.run < run)..]
}

fn bytes(tensors: &[Made], counts: impl Fn(&Made) -> bool) -> u128 {
    tensors.iter().filter(|it| counts(it)).map(|it| u128::from(it.tensor.bytes)).sum()
}

/// The sources of which over one byte in `parts` is in a tensor that counts.
fn sources_with_a_share(tensors: &[Made], parts: i128, counts: impl Fn(&Made) -> bool) -> FxHashSet<u64> {
    let mut balances = FxHashMap::<u64, i128>::default();
    for made @ Made { tensor, .. } in tensors {
        *balances.entry(source_of(tensor)).or_default() +=
            (parts * i128::from(counts(made)) - 1) * i128::from(tensor.bytes);
    }
    balances.into_iter().filter(|&(_, balance)| balance > 0).map(|(source, _)| source).collect()
}

fn working_calls(runs: u64, (first, latest): (u64, u64)) -> u64 {
    latest.saturating_sub(first).div_ceil(runs.max(1)).saturating_mul(lag(runs))
}

fn lag(runs: u64) -> u64 {
    (runs / 5).clamp(WORKING_RUNS, LONGEST_LAG)
}

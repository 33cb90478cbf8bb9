//! Tells from their later uses which of the tensors that a loop keeps are needed.

use super::made::{Made, bytes, lag, since, sources_with_a_share};
use crate::memory::{CopyTarget, SCALAR_BYTES, Tensor};
use rustc_hash::{FxHashMap, FxHashSet};

/// A slice that is kept has less than one byte in so many of its tensor. A cast or the rounding of a size gives less.
const SLICE_PARTS: u64 = 8;

/// What the program does with a pile of tensors that it has no plain use for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reads {
    None,
    /// It copies a small part of each, once, as when it joins a list of slices.
    Slices,
    /// Each serves one request, or one trial of a sweep, and is then kept.
    ForAWhile,
    /// They are one tensor, which it only copies into a larger one.
    History,
    /// They are a graph that grows, and each run's backward pass goes through all of it. With `takes_gradients`,
    /// the program takes those as its results.
    EachBackward {
        takes_gradients: bool,
    },
    /// It reads other tensors from their lines, so it may need to keep them all.
    Sample,
    /// A later backward pass reads others and leaves these, so its graph may keep them.
    LaterBackward,
    /// No tensor is known to be kept in vain, but ever more bytes are in use.
    All,
}

/// How much the late uses of one source's tensors read.
#[derive(Default)]
pub struct Reading {
    bytes: u128,
    /// Of those that have a late use.
    used_bytes: u128,
    /// At most.
    read_bytes: u128,
    /// Tensors that are joined follow each other, and their target counts once.
    latest_target: Option<CopyTarget>,
}

impl Reading {
    pub fn add(&mut self, tensor: &Tensor, is_late: impl Fn(u64) -> bool) {
        let uses = tensor.uses.get();
        self.bytes += u128::from(tensor.bytes);
        if is_late(uses.latest()) {
            let has_other = is_late(uses.earlier_outside_backward.max(uses.latest_in_backward));
            self.used_bytes += u128::from(tensor.bytes);
            self.read_bytes += u128::from(match uses.copied_to {
                Some(target) if !has_other && tensor.bytes > SLICE_PARTS * SCALAR_BYTES => {
                    if self.latest_target.replace(target) == Some(target) { 0 } else { target.bytes }
                }
                _ => tensor.bytes,
            });
        }
    }

    fn is_of_slices(&self) -> bool {
        2 * self.used_bytes > self.bytes && u128::from(SLICE_PARTS) * self.read_bytes < self.used_bytes
    }

    pub fn is_slight(&self) -> bool {
        32 * self.used_bytes <= self.bytes || self.is_of_slices()
    }
}

/// What is known of the uses of a loop's tensors as a whole.
pub struct Readers {
    runs: u64,
    last_call: u64,
    /// For how many calls a tensor may still be at work.
    working_calls: u64,
    /// The same for one of `retiring`.
    trial_calls: u64,
    /// The sources whose tensors serve one part of the loop, as a model does in one trial of a sweep.
    retiring: FxHashSet<u64>,
    backward_end: Option<u64>,
    /// The sources whose tensors are kept for [`Reads::Slices`].
    sliced: FxHashSet<u64>,
    has_choice: bool,
}

impl Readers {
    pub fn new(tensors: &[Made], runs: u64, (first_call, last_call): (u64, u64)) -> Self {
        let working_calls = last_call.saturating_sub(first_call).div_ceil(runs.max(1)).saturating_mul(lag(runs));
        let backward_end = tensors.iter().map(|it| it.tensor.uses.get().latest_in_backward).max();
        let trial_calls = working_calls.max(last_call.saturating_sub(first_call) / 4);
        let (retiring, sliced, has_choice) = Default::default();
        let readers = Self { runs, last_call, working_calls, trial_calls, retiring, backward_end, sliced, has_choice };
        Self { retiring: readers.retiring_sources(tensors), sliced: readers.sliced_sources(tensors), ..readers }
    }

    /// A sweep ends with a choice among its trials, and a sequence with one among its outputs. So a single read leaves
    /// those in doubt. `restarted` are the sources whose piles start over.
    pub fn look_for_choice<'a>(&mut self, mut tensors: impl Iterator<Item = &'a Made>, restarted: &FxHashSet<u64>) {
        self.has_choice = tensors.any(|it| {
            let source = it.tensor.source();
            (self.retiring.contains(&source) || restarted.contains(&source))
                && !self.sliced.contains(&source)
                && it.tensor.bytes > SCALAR_BYTES
                && self.is_used(it)
        });
    }

    /// Parts that may not be needed. Each is more surely a leak than the one before.
    pub fn unneeded(&self, mut tensors: Vec<Made>) -> Vec<(Vec<Made>, Reads)> {
        let late = since(&tensors, self.runs / 3);
        // A graph keeps tensors that its backward pass turns out not to need, and a gradient is kept by its tensor.
        let is_autograds =
            |it: &Made| self.is_backpropagated(it) || it.tensor.made.is_in_backward() && self.is_used(it);
        let is_in_graph = 3 * bytes(late, is_autograds) > bytes(late, |it| !self.is_used(it));
        let (data, reads) = (sources_with_a_share(late, 4, |it| self.is_used(it)), self.reads_of_unused(late));
        // Reading the newest takes only a window.
        let sampled = self.sampled_lines(&late[..late.partition_point(|it| it.run < self.runs - self.runs / 5)]);
        let rejoined = sources_with_a_share(&tensors, 2, |it| self.is_rejoined(it));
        let rejoined = tensors.iter().filter(|it| rejoined.contains(&it.tensor.source()));
        let mut parts = vec![(rejoined.cloned().collect(), Reads::All)];
        tensors.retain(|it| !data.contains(&it.tensor.source()));
        if is_in_graph {
            tensors.retain(|it| self.outlasts_backward(it));
            parts.push((tensors, Reads::LaterBackward));
            return parts;
        }
        parts.extend((!sampled.is_empty()).then(|| (tensors.clone(), Reads::Sample)));
        let mut is_sampled = FxHashMap::default();
        tensors.retain(|Made { tensor, .. }| {
            !*is_sampled
                .entry((tensor.source(), tensor.bytes > SCALAR_BYTES))
                .or_insert_with(|| sampled.contains(&line_of(tensor)))
        });
        parts.push((tensors, reads));
        parts
    }

    fn reads_of_unused(&self, tensors: &[Made]) -> Reads {
        let unused = bytes(tensors, |it| !self.is_used(it));
        if 4 * bytes(tensors, |it| self.is_retained(it)) > unused {
            let takes_gradients = tensors.chunk_by(|a, b| a.run == b.run).any(|run| self.takes_gradients(run));
            return Reads::EachBackward { takes_gradients };
        }
        let bytes_of = |sources: &FxHashSet<u64>| bytes(tensors, |it| sources.contains(&it.tensor.source()));
        match () {
            _ if self.has_choice => Reads::Sample,
            _ if 2 * bytes_of(&self.sliced) > unused => Reads::Slices,
            _ if 3 * bytes_of(&self.retiring) > unused => Reads::ForAWhile,
            _ => Reads::None,
        }
    }

    /// Whether a run calls `grad()`, or collects a tensor that it makes after its backward pass has begun.
    fn takes_gradients(&self, run: &[Made]) -> bool {
        let uses = || run.iter().map(|it| it.tensor.uses.get());
        let backward = uses().filter_map(|it| it.first_in_backward).min().unwrap_or(u64::MAX);
        let is_result = |it: &Made| it.tensor.made.number >= backward && it.tensor.bytes > SCALAR_BYTES;
        uses().any(|it| it.is_for_gradients) || run.iter().any(|it| is_result(it) && self.is_used_outside(it))
    }

    /// A use after the loop always is. The training between two passes of an evaluation makes its runs seem long.
    fn is_late(&self, it: &Made, call: u64) -> bool {
        let is_retiring = self.retiring.contains(&it.tensor.source());
        call > self.last_call
            || it.tensor.age_at(call) > if is_retiring { self.trial_calls } else { self.working_calls }
    }

    fn is_used(&self, it: &Made) -> bool {
        self.is_used_outside(it) || self.is_backpropagated(it)
    }

    fn is_used_outside(&self, it: &Made) -> bool {
        self.is_late(it, it.tensor.uses.get().latest_outside_backward) && !self.sliced.contains(&it.tensor.source())
    }

    fn is_backpropagated(&self, it: &Made) -> bool {
        self.is_late(it, it.tensor.uses.get().latest_in_backward) && !self.is_retained(it)
    }

    /// The backward passes of later runs go through it again and again, and nothing else needs it.
    fn is_retained(&self, it: &Made) -> bool {
        let uses = it.tensor.uses.get();
        uses.count_in_backward >= ((self.runs - it.run) / 8).max(3)
            && uses.first_in_backward.is_some_and(|first| first <= self.last_call)
            && self.is_late(it, uses.latest_in_backward)
            && !self.is_used_outside(it)
            && self.outlasts_backward(it)
    }

    /// The loop joins it again and again, as it does a list of outputs that no epoch clears.
    fn is_rejoined(&self, it: &Made) -> bool {
        let uses = it.tensor.uses.get();
        let earlier = uses.earlier_outside_backward;
        uses.copied_to.is_some() && self.is_late(it, earlier) && earlier <= self.last_call
    }

    fn outlasts_backward(&self, it: &Made) -> bool {
        it.tensor.freed.get().is_none_or(|freed| Some(freed.number) > self.backward_end)
    }

    fn sliced_sources(&self, tensors: &[Made]) -> FxHashSet<u64> {
        let mut readings = FxHashMap::<u64, Reading>::default();
        for it in tensors {
            readings.entry(it.tensor.source()).or_default().add(&it.tensor, |call| self.is_late(it, call));
        }
        readings.into_iter().filter(|(_, it)| it.is_of_slices()).map(|(source, _)| source).collect()
    }

    /// The sources whose tensors are nearly all used for many runs, and then no more.
    fn retiring_sources(&self, tensors: &[Made]) -> FxHashSet<u64> {
        let late = since(tensors, self.runs / 3);
        let lasts = |Made { tensor, .. }: &Made| {
            let latest = tensor.uses.get().latest();
            latest > self.last_call || tensor.age_at(latest) > self.trial_calls
        };
        &sources_with_a_share(late, 2, |it| self.is_used(it)) - &sources_with_a_share(late, 4, lasts)
    }

    /// One read does not count, since an address that is left over in a kernel's parameters looks like one.
    fn sampled_lines(&self, tensors: &[Made]) -> FxHashSet<Line> {
        let (sources, mut reads) = (sources_with_a_share(tensors, 32, |it| self.is_used(it)), FxHashMap::default());
        for Made { tensor, .. } in tensors.iter().filter(|it| self.is_used(it) && sources.contains(&it.tensor.source()))
        {
            *reads.entry(line_of(tensor)).or_insert(0u64) += 1;
        }
        reads.into_iter().filter(|&(_, reads)| reads > 1).map(|(line, _)| line).collect()
    }
}

/// A file and a line in it. Its scalars stand apart, since reading a loss says nothing of the graph that it keeps.
type Line = Option<(Option<String>, Option<u32>, bool)>;

fn line_of(tensor: &Tensor) -> Line {
    tensor.made.source.as_ref()?.location().map(|it| (it.file, it.line, tensor.bytes > SCALAR_BYTES))
}

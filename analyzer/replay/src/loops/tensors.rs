//! Whether a loop keeps the tensors that its runs make.
//!
//! The bytes in use rise and fall within each run, and with each batch's size. So this follows the tensors themselves:
//! a leak is those that outlast the loop and that nothing uses.

use super::Settings;
use super::events::Change;
use super::growth::{Growth, Trend};
use crate::memory::Tensor;
use crate::objects::Resource;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// A tensor may be used or freed this many runs after the one that made it, as a loss that is logged late is.
const WORKING_RUNS: u64 = 2;
/// The size of the allocator's smallest block, which a scalar takes.
const SCALAR_BYTES: u64 = 512;

/// What each thread has made since its latest event.
#[derive(Default)]
pub(super) struct NewTensors(FxHashMap<u32, Vec<Rc<Tensor>>>);

impl NewTensors {
    pub fn add(&mut self, thread: u32, tensor: Rc<Tensor>) {
        let made = self.0.entry(thread).or_default();
        if made.len() == made.capacity() {
            made.retain(|it| it.freed.get().is_none());
            made.reserve(made.len());
        }
        made.push(tensor);
    }

    #[inline(always)]
    pub fn take(&mut self, thread: u32) -> Option<Rc<Vec<Rc<Tensor>>>> {
        if self.0.is_empty() { None } else { self.0.remove(&thread).map(Rc::new) }
    }
}

struct Made {
    run: u64,
    /// The last call of its working runs, once they are over.
    works_until: u64,
    tensor: Rc<Tensor>,
}

#[derive(Default)]
pub(super) struct KeptTensors {
    /// Some may have been freed since.
    tensors: Vec<Made>,
    sweep_at: usize,
    /// By [`source_of`]: when the loop last freed a tensor that it had kept for long, as a queue or a window does.
    released: FxHashMap<u64, u64>,
    /// The bytes in tensors when the loop began.
    first_level: Option<u64>,
    /// These are known once the loop has ended.
    growth: Growth,
    is_data: bool,
    are_scalars: bool,
}

/// The tensors that a loop piles up.
pub struct Pile<'a> {
    pub trend: Trend<'a>,
    /// The program uses them later, as it does a data set, a cache of keys or the activations of an unrolled model.
    pub is_data: bool,
    /// Nearly all their bytes are in the smallest blocks.
    pub are_scalars: bool,
}

fn source_of(tensor: &Tensor) -> u64 {
    tensor.made.source.as_ref().map_or(tensor.bytes, |it| it.path)
}

impl KeptTensors {
    pub fn add(&mut self, run: u64, tensors: &[Rc<Tensor>]) {
        self.first_level = self.first_level.or(tensors.first().map(|it| it.others));
        self.tensors.extend(tensors.iter().map(|it| Made { run, works_until: u64::MAX, tensor: it.clone() }));
    }

    /// `calls` are the loop's first and latest.
    pub fn end_run(&mut self, runs: u64, calls: (u64, u64)) {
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
                let latest = self.released.entry(source_of(tensor)).or_default();
                *latest = freed.max(*latest);
            }
            false
        });
        self.sweep_at = 2 * self.tensors.len();
    }

    pub fn end(&mut self, runs: u64, calls: (u64, u64), last_third: u64) {
        self.sweep(calls.1);
        let (mut tensors, released) = (std::mem::take(&mut self.tensors), std::mem::take(&mut self.released));
        let is_bounded = |tensor: &Tensor| released.get(&source_of(tensor)).is_some_and(|&it| it >= last_third);
        tensors.retain(|it| it.run + WORKING_RUNS < runs && !is_bounded(&it.tensor));
        let mut before = self.first_level.unwrap_or(0);
        for of_run in tensors.chunk_by(|a, b| a.run == b.run) {
            for Made { tensor, .. } in of_run {
                let after = before.saturating_add(tensor.bytes);
                self.growth.add(&Change { resource: Resource::TensorBytes, before, after, handle: 0 }, &tensor.made);
                before = after;
            }
            self.growth.end_run(of_run[0].run);
        }
        let late_bytes = |counts: &dyn Fn(&Tensor) -> bool| -> u128 {
            tensors
                .iter()
                .filter(|it| it.run >= runs / 3 && counts(&it.tensor))
                .map(|it| u128::from(it.tensor.bytes))
                .sum()
        };
        let (all, long) = (late_bytes(&|_| true), working_calls(runs, calls));
        self.is_data = 4 * late_bytes(&|it| it.last_use.get() > it.made.number.saturating_add(long)) > all;
        self.are_scalars = 4 * late_bytes(&|it| it.bytes > SCALAR_BYTES) < all;
    }

    pub fn pile(&self, runs: u64, settings: Settings) -> Option<Pile<'_>> {
        let trend = self.growth.trend(runs.saturating_sub(WORKING_RUNS), settings)?;
        Some(Pile { trend, is_data: self.is_data, are_scalars: self.are_scalars })
    }
}

fn working_calls(runs: u64, (first, latest): (u64, u64)) -> u64 {
    latest.saturating_sub(first).div_ceil(runs.max(1)).saturating_mul(WORKING_RUNS)
}

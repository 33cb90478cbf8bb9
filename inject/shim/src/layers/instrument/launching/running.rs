//! Which instrumented clones may be running. It errs on that side: only a wait shows that one has ended.

use crate::layers::shared::stream_key;
use rustc_hash::{FxHashMap, FxHashSet};

/// A stream of a context.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Lane {
    context: u64,
    /// `None` for all those that have been destroyed.
    stream: Option<(u64, u64)>,
}

impl Lane {
    /// `stream` is a handle that means the same to every function.
    pub fn new(context: u64, stream: u64) -> Self {
        Self { context, stream: Some(stream_key(stream)) }
    }
}

#[derive(Default)]
struct Work {
    /// How many calls are submitting some right now.
    submitting: u32,
    /// The ticks when the latest had done so.
    submitted: u64,
    /// By number. `None` is a graph, which may hold any.
    kernels: FxHashSet<Option<u32>>,
}

#[derive(Default)]
pub struct Running(FxHashMap<Lane, Work>);

impl Running {
    pub fn is_busy(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn may_run(&self, kernel: u32) -> bool {
        self.0.values().any(|work| work.kernels.contains(&Some(kernel)) || work.kernels.contains(&None))
    }

    /// Comes before a launch of a clone, or with no `kernel`, of a graph.
    pub fn submitting(&mut self, lane: Lane, kernel: Option<u32>) {
        let work = self.0.entry(lane).or_default();
        work.submitting += 1;
        work.kernels.insert(kernel);
    }

    pub fn submitted(&mut self, lane: Lane) {
        if let Some(work) = self.0.get_mut(&lane) {
            (work.submitting, work.submitted) = (work.submitting.saturating_sub(1), crate::spool::clock::ticks());
        }
    }

    /// Takes a wait that began at `asked`, and so need not have covered what another thread has submitted since.
    /// With no stream, it was for the whole context.
    pub fn waited(&mut self, context: u64, stream: Option<u64>, asked: u64) {
        let is_over = |work: &Work| work.submitting == 0 && work.submitted <= asked;
        match stream.map(|stream| Lane::new(context, stream)) {
            Some(lane) if self.0.get(&lane).is_some_and(is_over) => drop(self.0.remove(&lane)),
            Some(_) => {}
            None => self.0.retain(|lane, work| lane.context != context || !is_over(work)),
        }
    }

    /// The stream's work goes on, and its handle may be given to another.
    pub fn end_stream(&mut self, context: u64, stream: u64) {
        if let Some(Work { submitted, kernels, .. }) = self.0.remove(&Lane::new(context, stream)) {
            let rest = self.0.entry(Lane { context, stream: None }).or_default();
            rest.submitted = rest.submitted.max(submitted);
            rest.kernels.extend(kernels);
        }
    }

    pub fn end_context(&mut self, context: u64) {
        self.0.retain(|lane, _| lane.context != context);
    }
}

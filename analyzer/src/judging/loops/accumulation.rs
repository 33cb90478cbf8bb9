//! Gradient accumulation: every run has a backward pass, and only every so many step the optimizer.

use cuvet_replay::{Loop, LoopSettings, Series, Track};

#[derive(Clone, Copy)]
pub struct Accumulation<'a> {
    pub optimizer: &'a Track,
    /// How many runs there are for each of its steps. At least 2.
    pub period: u64,
}

impl<'a> Accumulation<'a> {
    pub fn of(optimizer: &'a Track) -> Option<Self> {
        let (runs, gaps) = (optimizer.runs.1 - optimizer.runs.0, optimizer.hits - 1);
        // An epoch may end with a shorter stretch. A short loop may have only one step.
        let period = (runs + gaps / 2).checked_div(gaps).unwrap_or(optimizer.runs.0 + 1);
        (period > 1).then_some(Self { optimizer, period })
    }

    /// A run's launches or kernels, with its share of those around the optimizer's step. A percentile would have all of
    /// those or none, and could tip with the number of runs.
    pub(super) fn share(self, work: &Series, of: &Loop, settings: LoopSettings) -> u64 {
        let steps = self.optimizer.hits;
        // The first step also makes the optimizer's state.
        let with_step = work.reached_by(settings.quorum(steps).max(2).min(steps));
        self.spread(work.reached_by(steps + settings.quorum(of.runs - steps)), with_step)
    }

    /// Of a figure of the runs without the optimizer's step, and of those with it.
    pub fn spread(self, without: u64, with: u64) -> u64 {
        without + with.saturating_sub(without).div_ceil(self.period)
    }
}

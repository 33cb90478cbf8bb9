//! The launches that start the runs of a thread's loops, or of a whole process's.

use super::paged::Paged;
use super::{Point, RunnerId};

/// What starts each run of a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Beat {
    Runner(RunnerId),
    /// The first launch in each of the steps that the program marks.
    Step,
}

/// A launch, as loops see it.
#[derive(Clone, Copy, Default)]
pub(super) struct Tick {
    pub call: u64,
    pub time: u64,
    pub point: Point,
}

/// A beat as of one of its launches.
#[derive(Clone, Copy, Default)]
pub(super) struct Pulse {
    pub tick: Tick,
    /// How often the beat has come.
    pub times: u64,
    /// [`Beats::launches`] and [`Beats::credits`], just before.
    pub launches: u64,
    pub credits: u64,
}

/// From one launch of a beat to the next. Before its first, `then` is all zeros.
pub(super) struct Span {
    pub beat: Beat,
    pub then: Pulse,
    pub now: Pulse,
}

#[derive(Default)]
pub(super) struct Beats {
    runners: Paged<Pulse>,
    step: Pulse,
    pub launches: u64,
    /// How often a scope has been credited with a pattern.
    pub credits: u64,
}

impl Beats {
    /// For a thread that has done nothing since the latest step began: takes the steps that have passed without it.
    pub fn catch_up(&mut self, process: &Self) {
        self.step = Pulse { launches: self.launches, credits: self.credits, ..process.step };
    }

    pub fn next_credit(&mut self) -> u64 {
        self.credits += 1;
        self.credits
    }

    /// Gives the span that this ends, if any scope was credited in it. Most launches thus visit no scope.
    #[inline(always)]
    pub fn beat(&mut self, beat: Beat, tick: Tick) -> Option<Span> {
        let (launches, credits) = (self.launches, self.credits);
        let pulse = match beat {
            Beat::Step => &mut self.step,
            Beat::Runner(runner) => {
                self.launches += 1;
                match self.runners.get_mut(runner.0) {
                    Some(pulse) => pulse,
                    None => self.runners.insert(runner.0, Pulse::default()),
                }
            }
        };
        let now = Pulse { tick, times: pulse.times + 1, launches, credits };
        let span = (pulse.credits < credits).then_some(Span { beat, then: *pulse, now });
        *pulse = now;
        span
    }

    pub fn latest(&self, beat: Beat) -> Pulse {
        match beat {
            Beat::Step => self.step,
            Beat::Runner(runner) => self.runners.get(runner.0).copied().unwrap_or_default(),
        }
    }
}

//! Runs replay and the rules over traces, and puts the report together.

mod loop_gaps;
mod not_checked;
mod observer;
pub mod parallel;
pub mod peak;
mod residency;
pub mod summary;
mod time;

use crate::{options::Options, report::Report};
use cuvet_replay::ownership::LibraryCode;
use cuvet_replay::{LoopSettings, Replay, Totals};
use cuvet_traces::{Ending, Event, Origin};
use observer::Rules;

/// Takes the events of one or more traces, in order, and gives one report.
pub struct Analyzer {
    pub(crate) replay: Replay,
    pub(crate) rules: Rules,
}

impl Analyzer {
    pub fn new(options: Options) -> Self {
        let loops = LoopSettings {
            min_runs: options.min_runs.max(2),
            percent: options.per_run_percent,
            ..LoopSettings::default()
        };
        let watches = options.watches();
        let mut replay =
            Replay::new(loops, options.loop_range.as_deref(), watches, LibraryCode::new(&options.library_code));
        replay.select(options.selection.clone());
        Self { replay, rules: Rules { options, ..Rules::default() } }
    }

    pub fn feed(&mut self, origin: Origin, event: &Event) {
        self.replay.feed(origin, event, &mut self.rules);
    }

    /// Says that the events from here on are another trace's.
    pub fn next_trace(&mut self) {
        self.replay.end_trace(&mut self.rules);
    }

    pub fn finish(self) -> Report {
        let options = self.rules.options.clone();
        self.into_part().report(&options, &[])
    }

    /// The rules begin anew, and replay goes on.
    pub(crate) fn begin_section(&mut self, options: Options, adds_memory: bool) {
        self.replay.begin_section(options.watches(), adds_memory);
        self.rules = Rules { options, ..Rules::default() };
    }

    pub(crate) fn end_section(&mut self, ending: Ending, is_cut: bool) -> parallel::Part {
        let totals = self.replay.end_section((ending, is_cut), &mut self.rules);
        self.part(totals)
    }

    fn into_part(mut self) -> parallel::Part {
        self.replay.end_trace(&mut self.rules);
        let mut totals = std::mem::take(&mut self.replay.totals);
        totals.gaps.extend(totals.empty_parts.drain(..).map(|it| summary::why_empty(it, &self.rules.options)));
        self.part(totals)
    }

    fn part(&mut self, totals: Totals) -> parallel::Part {
        self.rules.traces_ended(&self.replay.ledger);
        let (findings, loops) = (std::mem::take(&mut self.rules.findings), std::mem::take(&mut self.rules.loops));
        parallel::Part { peaks: summary::Peaks::of(&self.replay.ledger, &totals), totals, findings, loops }
    }
}

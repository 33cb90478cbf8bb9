//! The part of a trace that is judged: what is both in the recording's window and in the options' selection.
//!
//! Calls outside it are replayed like any other, so that objects and memory are right inside it. Their sites say that
//! they are outside, and they add to no count, loop, time or peak.

mod sections;

use crate::process::{Extras, Observer, Process, Replay};
use crate::stacks::range_names::{Pattern, stem};
use crate::timing::Timeline;
use crate::totals::{EmptyPart, Totals, WindowUse};
use cuvet_traces::{Call, Event, Fact, Origin};
use indexmap::IndexSet;
use rustc_hash::FxHashSet;
use std::mem::{swap, take};
use std::ops::{Range, RangeInclusive};

/// How many names of ranges are kept, to offer in place of one that the trace lacks.
const NAME_LIMIT: usize = 10_000;

/// Which part of each trace to judge.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// In nanoseconds since the trace's first call, or the first in its recording's window.
    pub time: Option<Range<u64>>,
    /// Only while a process is in a range of this name, on any thread. It may have a number after it, or wildcards.
    pub range: Option<String>,
}

#[derive(Default)]
pub(crate) struct Windows {
    pub is_in_use: bool,
    time: Option<Range<u64>>,
    range: Option<Pattern>,
    /// What the current trace's times count from.
    zero: Option<u64>,
    /// What the current trace offers to select: the time of its latest call, and its ranges without their numbers.
    latest: u64,
    names: IndexSet<String>,
    has_matched: bool,
    /// For the calls that are outside.
    spare: Box<(Totals, Extras, Timeline)>,
}

/// One process's place.
#[derive(Default)]
pub struct Window {
    pub is_outside: bool,
    /// The recording's window has ended, and the process ran on.
    pub is_cut: bool,
    /// The time of the latest event that was inside.
    pub latest_inside: u64,
    pub(crate) is_unrecorded: bool,
    now: u64,
    ranges: FxHashSet<u64>,
    /// The numbers of the calls that were inside.
    calls: Vec<RangeInclusive<u64>>,
    /// The process's submissions when it last left.
    submissions: u64,
}

impl Window {
    /// Whether the call of this number was inside, or with 0 whether the process is.
    pub fn has(&self, call: u64) -> bool {
        let next = self.calls.get(self.calls.partition_point(|it| *it.end() < call));
        if call == 0 || self.calls.is_empty() { !self.is_outside } else { next.is_some_and(|it| it.contains(&call)) }
    }
}

impl Windows {
    /// Gives what the trace had to select from.
    pub fn end_trace(&mut self) -> EmptyPart {
        let (names, has_matched) = (take(&mut self.names), take(&mut self.has_matched));
        let length = take(&mut self.latest).saturating_sub(self.zero.take().unwrap_or(u64::MAX));
        EmptyPart {
            ranges: (self.range.is_some() && !has_matched).then(|| names.into_iter().collect()),
            nanos: self.time.as_ref().map(|_| length),
        }
    }
}

impl Replay {
    pub fn select(&mut self, Selection { time, range }: Selection) {
        let (is_in_use, range) = (time.is_some() || range.is_some(), range.as_deref().map(Pattern::new));
        self.windows = Windows { is_in_use, time, range, ..Windows::default() };
        self.processes.loop_settings.judges_part = is_in_use;
    }

    #[inline(never)]
    pub(crate) fn feed_by_window(&mut self, origin: Origin, event: &Event, observer: &mut dyn Observer) {
        self.windows.is_in_use = true;
        self.totals.window.get_or_insert_default();
        if origin.process == 0 {
            return self.dispatch(origin, event, observer);
        }
        self.move_window(origin, event);
        let window = &mut self.processes.of(origin).window;
        match *event {
            Event::Call(ref call) if window.is_outside => self.call_outside(origin, call, observer),
            Event::Call(ref call) => {
                self.totals.window.iter_mut().for_each(|it| it.see(call));
                self.call(origin, call, observer);
                let process = self.processes.of(origin);
                match process.window.calls.last_mut().filter(|it| *it.end() + 1 == process.calls) {
                    Some(calls) => *calls = *calls.start()..=process.calls,
                    None => process.window.calls.push(process.calls..=process.calls),
                }
            }
            Event::Fact(Fact::OutsideWindow { .. } | Fact::InsideWindow { .. }) => {}
            Event::Fact(Fact::Execution { call, .. }) if !window.has(call) => {}
            Event::Fact(Fact::HostWork { .. } | Fact::Pending { .. } | Fact::Unfinished { .. })
                if window.is_outside => {}
            Event::Fact(Fact::RangeEnd { id, .. }) => {
                window.ranges.remove(&id);
                self.dispatch(origin, event, observer);
                self.settle_window(origin);
            }
            _ => self.dispatch(origin, event, observer),
        }
    }

    /// Comes before the event is replayed.
    fn move_window(&mut self, origin: Origin, event: &Event) {
        let (process, windows) = (self.processes.of(origin), &mut self.windows);
        let window = &mut process.window;
        let time = match *event {
            Event::Call(Call { start, .. }) => {
                windows.zero = windows.zero.or((!window.is_unrecorded).then_some(start));
                windows.latest = windows.latest.max(start);
                start
            }
            Event::Fact(Fact::RangeStart { id, name, time, .. }) => {
                match windows.range.as_ref().map(|it| it.matches(name)) {
                    Some(true) => (_, windows.has_matched) = (window.ranges.insert(id), true),
                    Some(false) if windows.names.len() < NAME_LIMIT => _ = windows.names.insert(stem(name).to_owned()),
                    _ => {}
                }
                time
            }
            Event::Fact(Fact::OutsideWindow { has_ended, time }) => {
                (window.is_unrecorded, window.is_cut) = (true, has_ended);
                process.libraries.inside.clear();
                let used = self.totals.window.get_or_insert_default();
                (used.is_recorded, used.ends_early) = (true, used.ends_early || has_ended);
                time
            }
            Event::Fact(Fact::InsideWindow { time }) => {
                window.is_unrecorded = false;
                // Whatever has waited for the earlier work, or written memory, may not be in the trace.
                process.streams.finish_all();
                process.unwritten.forget_all();
                time
            }
            Event::Fact(Fact::RangeEnd { time, .. } | Fact::MemoryLevel { time, .. }) => time,
            Event::Fact(Fact::Unfinished { start, .. }) => start,
            _ => 0,
        };
        window.now = window.now.max(time);
        self.settle_window(origin);
    }

    fn settle_window(&mut self, origin: Origin) {
        let (process, Windows { time, range, zero, .. }) = (self.processes.of(origin), &self.windows);
        let window = &mut process.window;
        let since = zero.map_or(0, |zero| window.now.saturating_sub(zero));
        let is_outside = window.is_unrecorded
            || time.as_ref().is_some_and(|time| !time.contains(&since))
            || range.is_some() && window.ranges.is_empty();
        if !is_outside {
            window.latest_inside = window.now;
        }
        if is_outside != window.is_outside {
            process.cross(is_outside);
            self.callers.outdate();
        }
        if is_outside != self.ledger.is_paused() {
            let site = process.site(self.finished_traces + 1, origin, "the start of the window".into(), 0);
            self.ledger.pause(is_outside, &site);
        }
    }

    fn call_outside(&mut self, origin: Origin, call: &Call, observer: &mut dyn Observer) {
        let exchange = |replay: &mut Self| {
            let (totals, extras, timeline) = &mut *replay.windows.spare;
            swap(totals, &mut replay.totals);
            swap(extras, &mut replay.extras);
            swap(timeline, &mut replay.processes.of(origin).timeline);
        };
        exchange(self);
        self.call(origin, call, observer);
        exchange(self);
        let spare = &mut self.windows.spare.0;
        self.totals.processes += take(&mut spare.processes);
        self.totals.identities.append(&mut spare.identities);
        self.totals.window.iter_mut().for_each(|it| it.calls_outside += 1);
    }
}

impl Process {
    fn cross(&mut self, is_outside: bool) {
        if is_outside {
            self.settle_waits();
            self.window.submissions = self.submissions;
        } else if !self.window.calls.is_empty() {
            self.timeline.miss(self.submissions - self.window.submissions);
        }
        self.window.is_outside = is_outside;
    }
}

impl WindowUse {
    fn see(&mut self, call: &Call) {
        let (first, last) = self.times.unwrap_or((u64::MAX, 0));
        let times = self.times.insert((first.min(call.start), last.max(crate::stacks::end_of(call))));
        self.duration_ns = times.1.saturating_sub(times.0);
    }
}

//! Names the long stretches in which a thread makes no call, which no call's stack shows.

use super::{Translator, index_of};
use crate::input::profile::{Profile, Span, SpanKind, Thread, Time, nanos_between};
use cuvet_replay::{ELSEWHERE_NANOS, NAMED_ELSEWHERE_NANOS};
use cuvet_traces::Fact;
use rustc_hash::FxHashMap;
use std::ops::ControlFlow::{self, Continue};

/// By thread: the starts of its calls, and the end of its latest stretch.
pub struct Finder(FxHashMap<Thread, (Vec<Time>, Time)>);

impl Finder {
    pub fn new(profile: &Profile) -> Self {
        let mut threads = FxHashMap::default();
        for call in profile.calls.iter().filter(|_| !profile.spans.is_empty()) {
            threads.entry(call.thread).or_insert((Vec::new(), Time::MIN)).0.push(call.start);
        }
        Self(threads)
    }

    /// Whether the span is long, lies between two of its thread's calls, and is inside no other such span.
    fn begins_stretch(&mut self, span: &Span) -> bool {
        // A graph does away with the Python between two launches too.
        let least = if span.kind == SpanKind::Python { ELSEWHERE_NANOS } else { NAMED_ELSEWHERE_NANOS };
        let is_long = span.kind != SpanKind::Step && nanos_between(span.start, span.end) >= least;
        let Some((calls, reached)) = is_long.then(|| self.0.get_mut(&span.thread)).flatten() else { return false };
        let next = calls.partition_point(|&it| it < span.start);
        let begins = span.start >= *reached && next > 0 && calls.get(next).is_some_and(|&it| it >= span.end);
        *reached = if begins { span.end } else { *reached };
        begins
    }
}

impl Translator<'_, '_> {
    /// Its stack goes on into the spans that take over half of it.
    pub fn emit_host_work(&mut self, index: usize) -> ControlFlow<()> {
        let (profile, outer) = (self.profile, &self.profile.spans[index]);
        if !self.host_work.begins_stretch(outer) {
            return Continue(());
        }
        let (origin, duration) = (self.origin(outer.thread)?, nanos_between(outer.start, outer.end));
        let mut stack = self.stack(origin, (outer.thread, outer.start, outer.end))?;
        let inner = profile.spans[index..].iter().take_while(|it| nanos_between(outer.start, it.start) <= duration / 2);
        let is_most = |it: &&Span| it.end <= outer.end && nanos_between(it.start, it.end) > duration / 2;
        for span in inner.filter(|it| it.thread == outer.thread && it.kind != SpanKind::Step).filter(is_most) {
            stack =
                self.processes[index_of(origin)].stacks.inside((stack, span), &profile.names, origin, self.visit)?;
        }
        self.fact(origin, Fact::HostWork { stack, start: profile.absolute(outer.start), duration })
    }
}

//! Loops, and how often something occurs in their spans: the stretches from one launch of a kernel or graph to the next.
//!
//! A scope keeps running totals, and each loop their values at its latest launch. So an occurrence visits no loop, and
//! a launch only its own, in the scopes whose totals have changed.

use super::beats::{Beat, Beats, Span};
use super::order::Order;
use super::streaks::Streaks;
use super::{Blocking, Site};
use rustc_hash::FxHashMap;
use std::mem;

/// A span with this many times the usual occurrences holds another loop.
const INTERRUPTION_FACTOR: u64 = 4;
/// How many call sites of one pattern a thread tells apart. Each costs time and room in every loop.
const SITE_LIMIT: usize = 64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
    pub wait_nanos: u64,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.wait_nanos = self.wait_nanos.saturating_add(other.wait_nanos);
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            count: self.count - earlier.count,
            bytes: self.bytes - earlier.bytes,
            wait_nanos: self.wait_nanos - earlier.wait_nanos,
        }
    }

    fn divided_by(self, parts: u64) -> Self {
        let part = |total| rounded(total, parts);
        Self { count: part(self.count), bytes: part(self.bytes), wait_nanos: part(self.wait_nanos) }
    }
}

fn rounded(total: u64, parts: u64) -> u64 {
    total.saturating_add(parts / 2) / parts.max(1)
}

/// A call that shows a pattern.
#[derive(Clone)]
pub struct Occurrence {
    pub site: Site,
    /// For a readback, how the host waited for it and in which call.
    pub wait: Option<(Blocking, Site)>,
}

/// The launches of one beat. A *hit* is a span in which the pattern began and ended.
#[derive(Clone, Default)]
pub struct Loop {
    /// Set when the process ends.
    pub launches: u64,
    pub hits: u64,
    /// What the hits hold. One in which another loop ran counts as an average one.
    pub own: Tally,
    own_launches: u64,
    own_nanos: u64,
    count_in_hits: u64,
    /// From the first hit to the last: the scope's count, and the numbers of the calls.
    pub count_range: (u64, u64),
    pub call_range: (u64, u64),
    /// The number, in its process, of the launch that ended the last hit.
    pub last_hit_launch: u64,
    pub example: Option<Occurrence>,
    /// Those that every occurrence in the hits is in.
    pub ranges: Vec<String>,
    /// When the latest launch was, and the scope's total by then.
    latest: (u64, Tally),
    latest_count: u64,
    /// A majority vote on a hit's count and bytes: the leader, and its lead.
    usual: ((u64, u64), u64),
}

/// What a scope has of a beat. Most beats never have a hit.
#[derive(Clone, Default)]
struct Entry {
    /// The scope's, at the beat's latest launch.
    total: Tally,
    run: Option<Box<Loop>>,
}

/// What a pattern costs in a loop.
pub struct Figures {
    /// Over all runs, and how long they took.
    pub total: Tally,
    pub nanos: u64,
    /// In the usual run or, if they vary, the average one.
    pub count_per_run: u64,
    pub bytes_per_run: u64,
    pub launches_per_run: u64,
}

/// One pattern in the loops of a thread, or of a whole process.
#[derive(Clone, Default)]
pub struct Scope {
    entries: FxHashMap<Beat, Entry>,
    total: Tally,
    /// The number of its latest credit, as [`Beats::credits`] counts them.
    credited: u64,
    /// The occurrence that began last, and when it ended.
    newest: Option<Occurrence>,
    newest_end: u64,
    streaks: Streaks,
}

impl Scope {
    pub fn loops(&self) -> impl Iterator<Item = (Beat, &Loop)> {
        self.entries.iter().filter_map(|(&beat, entry)| Some((beat, entry.run.as_deref()?)))
    }

    pub(super) fn credit(&mut self, number: u64, occurrence: &Occurrence, tally: Tally, end: u64) {
        self.credited = number;
        self.total.add(tally);
        if tally.count > 0 {
            self.streaks.add(&occurrence.site);
        }
        if tally.count > 0 && self.newest.as_ref().is_none_or(|newest| newest.site.number < occurrence.site.number) {
            self.newest = Some(occurrence.clone());
            self.newest_end = end;
        }
    }

    /// `launch` numbers the process's launches from 1. With `lockstep`, a hit needs evidence that the launching thread
    /// was held up by another's wait.
    #[inline]
    pub(super) fn beat(&mut self, span: &Span, launch: u64, lockstep: Option<&Order>) {
        if self.credited > span.then.credits {
            self.end_span(span, launch, lockstep);
        }
    }

    fn end_span(&mut self, &Span { beat, ref then, ref now }: &Span, launch: u64, lockstep: Option<&Order>) {
        let entry = self.entries.entry(beat).or_default();
        let (before, tick) = (mem::replace(&mut entry.total, self.total), now.tick);
        let Some(newest) = self.newest.as_ref().filter(|it| then.times > 0 && it.site.number >= then.tick.call) else {
            return;
        };
        let (run, span) = (entry.run.get_or_insert_default(), self.total.since(before));
        let steady = [0, span.count].contains(&mem::replace(&mut run.latest_count, span.count));
        if lockstep.is_some_and(|order| !(steady && order.is_finished(then.tick.point) && self.newest_end <= tick.time))
        {
            return;
        }
        let (own, launches, nanos) = match run.hits {
            hits @ 1..
                if beat != Beat::Step && !steady && span.count > INTERRUPTION_FACTOR * (run.own.count / hits) =>
            {
                (run.own.divided_by(hits), run.own_launches / hits, run.own_nanos / hits)
            }
            _ => (span, now.launches - then.launches, tick.time.saturating_sub(then.tick.time)),
        };
        if run.hits == 0 {
            run.count_range.0 = before.count;
            run.call_range.0 = then.tick.call;
        }
        // The first span may hold set-up.
        if run.hits < 2 {
            run.example = Some(newest.clone());
            run.ranges = self.streaks.since(then.tick.call).into_iter().map(str::to_owned).collect();
        } else if !run.ranges.is_empty() {
            crate::range_names::narrow(&mut run.ranges, &self.streaks.since(then.tick.call));
        }
        run.usual = match run.usual {
            (leader, lead) if leader == (own.count, own.bytes) => (leader, lead + 1),
            (_, 0) => ((own.count, own.bytes), 1),
            (leader, lead) => (leader, lead - 1),
        };
        run.hits += 1;
        run.count_in_hits += span.count;
        run.own.add(own);
        run.own_launches += launches;
        run.own_nanos = run.own_nanos.saturating_add(nanos);
        run.count_range.1 = self.total.count;
        run.call_range.1 = tick.call;
        run.last_hit_launch = launch;
    }

    /// The process has made its last call.
    pub(super) fn end(&mut self, beats: &Beats) {
        for (&beat, Entry { total, run }) in &mut self.entries {
            if let Some(run) = run {
                let pulse = beats.latest(beat);
                (run.launches, run.latest) = (pulse.times, (pulse.tick.time, *total));
            }
        }
    }

    pub fn figures(&self, run: &Loop) -> Figures {
        let (average, average_nanos) = (run.own.divided_by(run.hits), rounded(run.own_nanos, run.hits));
        // No launch ends the last run. If more follows than a run holds, some of it is not the loop's.
        let (latest_time, after) = (run.latest.0, self.total.since(run.latest.1));
        let (last, last_nanos) = match (self.total.count - run.count_in_hits).min(average.count) {
            0 => Default::default(),
            count if after.count == count => (after, self.newest_end.saturating_sub(latest_time).max(average_nanos)),
            count => (Tally { count, ..average }, average_nanos),
        };
        let mut total = run.own;
        total.add(last);
        let (usual, lead) = run.usual;
        let (count_per_run, bytes_per_run) = if 2 * lead >= run.hits { usual } else { (average.count, average.bytes) };
        let (nanos, launches_per_run) = (run.own_nanos.saturating_add(last_nanos), rounded(run.own_launches, run.hits));
        Figures { total, nanos, count_per_run, bytes_per_run, launches_per_run }
    }
}

/// One pattern in the loops of a thread: wherever it comes from, and by call site.
#[derive(Default)]
pub struct Track {
    pub all: Scope,
    /// By [`Source::key`](super::Source::key), with `None` for all the rest. Empty without call stacks.
    pub sites: Vec<(Option<u64>, Scope)>,
}

impl Track {
    pub(super) fn credit(&mut self, number: u64, occurrence: &Occurrence, tally: Tally, end: u64) {
        if let key @ Some(_) = occurrence.site.key()
            && self.sites.len() <= SITE_LIMIT
            && self.sites.iter().all(|(known, _)| *known != key)
        {
            if self.sites.is_empty() {
                self.sites.push((None, self.all.clone()));
            }
            self.sites.push((key, Scope::default()));
        }
        let index = self.sites.iter().position(|(key, _)| *key == occurrence.site.key()).unwrap_or(0);
        if let Some((_, scope)) = self.sites.get_mut(index) {
            scope.credit(number, occurrence, tally, end);
        }
        self.all.credit(number, occurrence, tally, end);
    }

    #[inline]
    pub(super) fn beat(&mut self, span: &Span, launch: u64) {
        if self.all.credited > span.then.credits {
            self.scopes().for_each(|scope| scope.beat(span, launch, None));
        }
    }

    pub(super) fn scopes(&mut self) -> impl Iterator<Item = &mut Scope> {
        self.sites.iter_mut().map(|(_, scope)| scope).chain([&mut self.all])
    }
}

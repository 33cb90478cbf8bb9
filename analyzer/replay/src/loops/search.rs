//! Finds the anchor of a step loop: a site that occurs once in each of its runs.
//!
//! It starts from the rarest site whose spans are alike, which may be that of an epoch or of a log line, and moves
//! inwards for as long as a span is mostly made of steps.

use super::addresses::Nature;
use super::events::Event;
use super::sequence::{Likeness, Recurrence, Repeats, Sequence, Span};
use super::statistics::LoopKind;
use crate::actions::Action;
use crate::stacks::Mark;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// How many runs are compared to tell steps from parts.
pub const SAMPLED_RUNS: usize = 64;
/// Ten steps and a log line are steps, whatever the logging launches.
const FEW_STEPS: usize = 10;
/// A search gives up once it has gone over its span this many times, as it would where nothing recurs in any order.
const PASS_LIMIT: usize = 64;

pub struct Found {
    pub repeats: Repeats,
    pub nature: Nature,
    /// How often something recurs that makes up nearly all of a run, and may be the true step.
    pub unclear_repeats: Option<usize>,
}

enum Inside {
    Steps(Repeats, Nature),
    Unclear(usize),
    Nothing,
}

/// Yields the sites that recur in a span, the rarest first, without those that mark the same runs as the one before.
struct Candidates {
    all: std::vec::IntoIter<Recurrence>,
    previous: Option<Recurrence>,
    effort_left: usize,
    /// The intervals of the loops that have been judged. What recurs inside them is part of those.
    excluded: Vec<Span>,
    /// Where their runs begin. What recurs in only one of them is a loop of its own.
    run_starts: BTreeSet<usize>,
}

impl Candidates {
    fn of(sequence: &Sequence, mut all: Vec<Recurrence>, span: &Span) -> Self {
        // A caching allocator grows when it happens to be full, such as in two steps of three. So do XLA's events.
        let grows = |it: &Event| it.site.is_in_allocator() || it.acquires() && it.site.has(Mark::OtherPool);
        let is_cache = |at: usize| grows(sequence.events[at]) && !sequence.is_work(at);
        all.retain(|it| it.count >= sequence.settings.min_len().min(3) && !is_cache(it.first));
        all.sort_by_key(|it| (it.count, !sequence.is_work(it.first)));
        let (effort_left, (previous, excluded, run_starts)) = (PASS_LIMIT * span.len(), Default::default());
        Self { all: all.into_iter(), previous, effort_left, excluded, run_starts }
    }

    fn next(&mut self, sequence: &mut Sequence, likeness: Likeness) -> Option<Repeats> {
        loop {
            let it = self.all.next()?;
            let is_twin = |of: Recurrence| of.count == it.count && it.first < of.second && of.first < it.second;
            if !self.previous.is_some_and(is_twin) {
                self.previous = Some(it);
                self.effort_left = self.effort_left.checked_sub(it.last - it.first)?;
                let mut repeats = sequence.repeats(&it, likeness);
                let (mut was_free, is_in_one_run) = (true, self.run_starts.range(it.first..=it.last).next().is_none());
                for (is_like, pair) in repeats.is_like_previous.iter_mut().zip(repeats.starts.windows(2)) {
                    let next = self.excluded.partition_point(|span| span.end <= pair[0]);
                    let is_free = is_in_one_run || self.excluded.get(next).is_none_or(|span| span.start >= pair[1]);
                    *is_like &= std::mem::replace(&mut was_free, is_free) && is_free;
                }
                if repeats.regular().next().is_some() {
                    return Some(repeats);
                }
            }
        }
    }

    fn exclude(&mut self, repeats: &Repeats) {
        let alike_ranges = repeats.alike_ranges().filter(|it| it.len() > 1);
        self.excluded.extend(alike_ranges.map(|it| repeats.starts[it.start]..repeats.starts[it.end]));
        self.excluded.sort_unstable_by_key(|span| span.start);
        self.run_starts.extend(&repeats.starts);
    }
}

/// The longest interval of runs with nothing between them. Two passes over the same parts would look like steps.
fn one_pass(runs: &[Span]) -> &[Span] {
    let longest = runs.chunk_by(|a, b| a.end == b.start).max_by_key(|it| it.len());
    longest.filter(|it| it.len() > 1 && 2 * it.len() <= runs.len()).unwrap_or(runs)
}

impl Sequence<'_, '_> {
    /// One of the span's larger step loops. Among allocations, whatever recurs is taken for steps.
    pub fn find_loop(&mut self, span: &Span) -> Option<Found> {
        let (recurrences, are_steps) = (self.recurrences(span), self.kind == LoopKind::Allocating);
        let mut candidates = Candidates::of(self, recurrences.clone(), span);
        let (mut largest, mut covered): (Option<(usize, Found)>, usize) = (None, 0);
        // Taking the first of all would cut the main loop up at each small one inside it.
        while 16 * covered < self.work(span)
            && let Some(repeats) = candidates.next(self, Likeness::Sites)
        {
            let coverage = self.coverage(&repeats);
            candidates.exclude(&repeats);
            // A cache that grows in the first few steps recurs too, and must not end the search for those steps.
            let is_slight =
                !are_steps && repeats.starts.len() < self.settings.min_len() && 2 * coverage < self.work(span);
            let settled = if is_slight { 0 } else { coverage };
            // Of equals the last, so that thousands of them are not peeled off one at a time.
            if largest.as_ref().is_some_and(|(known, _)| *known > coverage) {
                covered += settled;
                continue;
            }
            let found = match are_steps {
                true => Found { repeats, nature: Nature::Steps, unclear_repeats: None },
                false => self.innermost_steps(repeats),
            };
            if found.nature != Nature::Parts {
                (largest, covered) = (Some((coverage, found)), covered + settled);
            }
        }
        let (_, found) = largest?;
        Some(Found { repeats: self.best_anchor(&found.repeats, &recurrences)?, ..found })
    }

    fn innermost_steps(&mut self, mut repeats: Repeats) -> Found {
        let mut nature = None;
        loop {
            let unclear_repeats = match self.look_inside(&repeats) {
                Inside::Steps(inner, its_nature) => {
                    (repeats, nature) = (inner, Some(its_nature));
                    continue;
                }
                Inside::Unclear(count) => Some(count),
                Inside::Nothing => None,
            };
            let nature = nature.unwrap_or_else(|| self.nature_of_outermost(&repeats));
            return Found { repeats, nature, unclear_repeats };
        }
    }

    fn nature_of_outermost(&self, repeats: &Repeats) -> Nature {
        // Spans of one length only, so that the sample stops where a second pass over the same parts begins.
        let regular = Vec::from_iter(repeats.regular());
        let is_same = |&a: &usize, &b: &usize| a + 1 == b && self.work(&repeats.span(a)) == self.work(&repeats.span(b));
        let even = regular.chunk_by(is_same).max_by_key(|it| it.len()).filter(|it| it.len() > 1).unwrap_or(&regular);
        let runs = Vec::from_iter(even.iter().rev().take(SAMPLED_RUNS).map(|&index| repeats.span(index)));
        match (runs.first(), even.first(), repeats.starts.last()) {
            (Some(run), ..) if self.has_hand_off(run) => Nature::Steps,
            (Some(run), Some(&first), Some(_)) => {
                let start = repeats.starts[first.saturating_sub(1)];
                self.nature_alone(&runs, &(start..(run.end + run.len()).min(self.all().end)))
            }
            _ => Nature::Parts,
        }
    }

    /// Whether a run of `outer` is a number of steps and something rarer, such as a log line.
    fn look_inside(&mut self, outer: &Repeats) -> Inside {
        let Some(index) = outer.by_length(75) else { return Inside::Nothing };
        let (run, next) = (outer.span(index), outer.span(outer.neighbour(index)));
        let both = run.start.min(next.start)..run.end.max(next.end);
        let (recurrences, has_hand_off) = (self.recurrences(&both), self.has_hand_off(&run));
        let (mut candidates, mut found) = (Candidates::of(self, recurrences, &both), Inside::Nothing);
        while let Some(inner) = candidates.next(self, Likeness::Kernels) {
            // The outer anchor may stand in a burst of copies, whose two halves are then no repeat inside the run.
            if inner.by_length(50).is_some_and(|index| self.work(&inner.span(index)) >= self.work(&run)) {
                continue;
            }
            let (mut runs, coverage, work) = (self.runs_within(&inner, &run), self.coverage(&inner), self.work(&both));
            let count = runs.len();
            runs.truncate(SAMPLED_RUNS);
            let Some(sample) = runs.get(count.min(SAMPLED_RUNS).saturating_sub(1) / 2).filter(|_| count > 1) else {
                continue;
            };
            if self.is_variant(inner.anchor, sample, &both) {
                continue;
            }
            let is_training =
                has_hand_off && 4 * runs.iter().filter(|it| self.has_hand_off(it)).count() > 3 * runs.len();
            // A few iterations of something small, such as a normalization, do not make the step around them rare.
            let is_large = if count >= self.settings.min_len() { 5 * coverage >= work } else { 3 * coverage >= work };
            let starts_in = |span: &Span| inner.starts.iter().filter(|it| span.contains(it)).count();
            let nature = match () {
                _ if is_training => Nature::Steps,
                _ if !is_large => continue,
                _ if has_hand_off || self.is_minor(&runs, count, &run) => Nature::Parts,
                _ => match self.nature_inside(one_pass(&runs), &next) {
                    // A model has as many parts in one step as in the next.
                    Nature::Parts if starts_in(&run) != starts_in(&next) => Nature::Steps,
                    nature => nature,
                },
            };
            match nature {
                // So few may be those of a branch that some steps take. The steps would then be the next candidate.
                Nature::Steps if count < self.settings.min_len() && !is_training => {
                    found = Inside::Steps(inner, nature);
                    continue;
                }
                Nature::Steps => return Inside::Steps(inner, nature),
                _ if matches!(found, Inside::Steps(..)) => break,
                Nature::Unknown if self.are_likely_steps(&runs, count, &run) => return Inside::Steps(inner, nature),
                Nature::Unknown if 10 * count * self.work(sample) >= 9 * self.work(&run) => {
                    found = Inside::Unclear(count)
                }
                _ => {}
            }
            candidates.exclude(&inner);
        }
        found
    }

    /// Whether the anchor's site launches other kernels in `outer` but not in this `inner` run, which has other sites to
    /// go by. A library picks a kernel by a size, such as that of a growing cache, so that one is in only some repeats.
    fn is_variant(&self, anchor: u32, inner: &Span, outer: &Span) -> bool {
        let site = self.sites[anchor as usize];
        let is_other = |&symbol: &u32| symbol != anchor && self.sites[symbol as usize] == site;
        let has_other = |span: &Span| self.symbols[span.clone()].iter().any(is_other);
        !has_other(inner) && self.sites_in(inner.clone()).any(|it| it != site) && has_other(outer)
    }

    /// The regular spans that begin in `run`. The last has no end of its own, and is taken to be as long as the usual.
    fn runs_within(&self, inner: &Repeats, run: &Span) -> Vec<Span> {
        let usual = inner.by_length(50).map_or(0, |index| inner.span(index).len());
        let mut is_regular = vec![false; inner.starts.len() + 1];
        inner.regular().for_each(|index| is_regular[index..=index + 1].fill(true));
        let starts = inner.starts.iter().enumerate().filter(|&(index, start)| is_regular[index] && run.contains(start));
        let end = |index: usize| inner.starts.get(index + 1).map_or(run.end, |&next| next.min(run.end));
        let runs = Vec::from_iter(starts.map(|(index, &start)| start..end(index).min(start + usual)));
        // If the anchor stands late in its runs, the last one lacks what comes before the first.
        let lead =
            runs.first().zip(runs.last()).map_or(0, |(first, last)| (usual - last.len()).min(first.start - run.start));
        runs.iter().map(|it| it.start - lead..it.end.min(it.start - lead + usual)).collect()
    }

    /// Whether the runs are a detail of a step that runs a model and takes in the data, as a metric's classes are.
    fn is_minor(&self, runs: &[Span], count: usize, outer: &Span) -> bool {
        let each = self.work(&runs[0]);
        // With lines, more of the runs' own sites are more such runs, which lack only the anchor.
        let rest = match self.events[runs[0].start].site.has_lines() {
            true => {
                let own = FxHashSet::from_iter(runs.iter().flat_map(|run| self.sites_in(run.clone())));
                self.sites_in(outer.clone()).filter(|site| !own.contains(site)).count()
            }
            false => self.work(outer).saturating_sub(runs.iter().map(|run| self.work(run)).sum()),
        };
        let uploads = |run: &Span| self.events[run.clone()].iter().any(|it| it.action() == Some(Action::Upload));
        (count < FEW_STEPS && rest >= each || 2 * rest >= count * each)
            && count == runs.len()
            && !runs.iter().all(uploads)
            && self.has_own_weights(outer, runs)
    }

    /// With no addresses to go by: layers do not each hear from the host, and a model is not made of layers alone.
    fn are_likely_steps(&self, runs: &[Span], count: usize, outer: &Span) -> bool {
        let hears_from_host = |run: &&Span| self.events[(*run).clone()].iter().any(|it| it.holds_up_host());
        4 * runs.iter().filter(hears_from_host).count() >= 3 * runs.len()
            || count * self.work(&runs[0]) >= self.work(outer)
    }

    /// Of the sites that occur once in each of these runs, the repeats of the one that follows the loop furthest.
    /// Of equals it is the rarest, since without stacks the other phases may launch the same kernels.
    fn best_anchor(&mut self, sample: &Repeats, everywhere: &[Recurrence]) -> Option<Repeats> {
        let index = sample.by_length(50)?;
        let mut once = FxHashMap::<u32, usize>::default();
        for span in [index, sample.neighbour(index)].map(|index| sample.span(index)) {
            let single = self.recurrences(&span).into_iter().filter(|it| it.count == 1).collect::<Vec<_>>();
            single.iter().filter(|it| self.is_work(it.first)).for_each(|it| *once.entry(it.symbol).or_default() += 1);
        }
        let mut options = Vec::from_iter(
            everywhere.iter().filter(|it| it.symbol == sample.anchor || once.get(&it.symbol) == Some(&2)),
        );
        options.sort_by_key(|it| (it.count, !self.is_work(it.first)));
        // With another anchor than in the window before, the run between the two could be lost.
        if let Some(&known) =
            options.iter().find(|it| self.scratch.anchors.contains(&it.symbol) && self.is_work(it.first))
        {
            options.retain(|it| it.symbol == known.symbol || it.count.abs_diff(known.count) > 1);
        }
        options.dedup_by_key(|it| it.count);
        // A site with lines is in no other loop, so the commonest is in the most runs.
        if let Some(commonest) = options.iter().copied().rfind(|it| self.events[it.first].site.has_lines()) {
            let repeats = self.repeats(commonest, Likeness::Sites);
            if repeats.regular().next().is_some() {
                return Some(repeats);
            }
        }
        let (position, mut best) = (sample.starts[index], None::<(usize, Repeats)>);
        for option in options.into_iter().take(3) {
            let repeats = self.repeats(option, Likeness::Sites);
            let at = repeats.starts.partition_point(|&start| start <= position).saturating_sub(1);
            let near = repeats.alike_ranges().filter(|it| it.start <= at + 1 && at <= it.end).map(|it| it.len()).max();
            let length = near.unwrap_or(0);
            let is_better = |(known, of): &(usize, Repeats)| length > known + usize::from(self.is_work(of.starts[0]));
            if repeats.regular().next().is_some() && best.as_ref().is_none_or(is_better) {
                best = Some((length, repeats));
            }
        }
        best.map(|(_, repeats)| repeats)
    }
}

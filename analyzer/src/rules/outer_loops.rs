//! Picks, of all the kernels and graphs that recur, one for each loop of the program.

use super::stretches::{Stretches, overlap};
use crate::Options;
use crate::replay::{Figure, Process, Rhythm, RunnerId};
use std::cmp::Reverse;

pub struct OuterLoop<'a> {
    /// `None` for marked steps.
    pub runner: Option<RunnerId>,
    /// The first names the loop. The others are those of threads that keep step with it, such as a backward pass.
    pub parts: Vec<&'a Rhythm>,
}

impl OuterLoop<'_> {
    pub fn has_thread(&self, thread: u32) -> bool {
        self.runner.is_none() || self.parts.iter().any(|part| part.site.origin.thread == thread)
    }
}

pub fn find<'a>(process: &'a Process, options: &Options) -> Vec<OuterLoop<'a>> {
    if let Some(steps) = process.usage.steps.as_ref().filter(|steps| steps.launches >= options.min_runs) {
        return vec![OuterLoop { runner: None, parts: vec![steps] }];
    }
    let threads = process.usage.threads().into_iter();
    let mut found: Vec<_> = threads.flat_map(|(_, it)| outermost(it.rhythms(options.min_runs), options)).collect();
    found.sort_by_key(|(_, rhythm)| rhythm.first.call);
    let mut loops: Vec<OuterLoop> = Vec::new();
    // The loops that a later rhythm can still take turns with, as it must begin before their second launch.
    let mut young: Vec<usize> = Vec::new();
    for (runner, rhythm) in found {
        young.retain(|&index| loops[index].parts[0].second.call >= rhythm.first.call);
        let is_led_by = |known: &OuterLoop| {
            let leader = known.parts[0];
            leader.launches == rhythm.launches
                && take_turns(leader, rhythm)
                && process.runners[runner].name != known.runner.and_then(|it| process.runners[it].name.clone())
                && !known.has_thread(rhythm.site.origin.thread)
        };
        match young.iter().find(|&&index| is_led_by(&loops[index])) {
            Some(&index) => loops[index].parts.push(rhythm),
            None => {
                young.push(loops.len());
                loops.push(OuterLoop { runner: Some(runner), parts: vec![rhythm] });
            }
        }
    }
    loops
}

fn take_turns(a: &Rhythm, b: &Rhythm) -> bool {
    [a.first.call, b.first.call, a.second.call, b.second.call].is_sorted()
        && [a.before_last.call, b.before_last.call, a.last.call, b.last.call].is_sorted()
}

/// Of one thread's rhythms, the slowest even ones that cover different stretches of its launches.
fn outermost<'a>(rhythms: Vec<(RunnerId, &'a Rhythm)>, options: &Options) -> Vec<(RunnerId, &'a Rhythm)> {
    let period = |rhythm: &Rhythm| rhythm.per_run(Figure::Launches, options.per_run_percent.max(50));
    let extent = |rhythm: &Rhythm| (rhythm.second.count(Figure::Launches), rhythm.last.count(Figure::Launches));
    let mut peers = rustc_hash::FxHashMap::<_, u64>::default();
    rhythms.iter().for_each(|(_, rhythm)| *peers.entry((period(rhythm), rhythm.launches)).or_default() += 1);
    let mut ranked = rhythms;
    ranked.sort_by_cached_key(|(_, rhythm)| {
        let ((from, to), period) = (extent(rhythm), period(rhythm));
        // A kernel that runs in set-up and again at the end spans the loop, but does not mark its turns.
        let is_uneven = period.saturating_mul(2).saturating_mul(rhythm.spans() - 1) < to - from;
        // Of a step's kernels, most are launched once a step and at no other time.
        (is_uneven, Reverse(period), Reverse(peers[&(period, rhythm.launches)]), rhythm.launches)
    });
    let (mut chosen, mut stretches) = (Vec::new(), Stretches::default());
    for (runner, rhythm) in ranked {
        let ((from, to), period) = (extent(rhythm), period(rhythm));
        let own = (from.saturating_sub(period), to + 1);
        let covered: u64 = stretches.during(own).map(|&(known, ())| overlap(known, own)).sum();
        let length = rhythm.launches.saturating_mul(period).min(own.1 - own.0);
        if 2 * covered < length {
            stretches.add((own.0.saturating_sub(period - 1), to + period), ());
            chosen.push((runner, rhythm));
        }
    }
    chosen
}

//! What the rules on loops leave open in one loop, for `not_checked`.

use crate::judging::Evidence;
use crate::judging::loops::{Accumulation, Subject, place};
use crate::rules::leak;
use crate::words;
use cuvet_replay::{Action, LoopKind, Track};

/// The evidence that it lacks, with the reason.
pub fn of(subject: &Subject) -> Vec<(Evidence, String)> {
    let (it, mut found) = (subject.it, Vec::new());
    if it.is_start_up || it.kind == LoopKind::Allocating {
        return found;
    }
    let (runs, whose) = (subject.nouns().0, subject.whose());
    if subject.is_warm_up {
        found.push((Evidence::Syncs, format!("the waits in the {runs}s {whose}, which the program calls a warm-up")));
    }
    if !subject.outlasts_warm_up() {
        let has_wait = subject.only_syncs() && !subject.is_warm_up;
        let lacks = [(Evidence::Syncs, has_wait), (Evidence::Growth, it.grows_to_its_end())]
            .into_iter()
            .filter(|(_, is_so)| *is_so);
        let needed = subject.settings().min_runs.saturating_mul(2);
        let why = format!("the {runs}s {whose}: it takes {needed} to tell warm-up from what lasts");
        found.extend(lacks.map(|(evidence, _)| (evidence, why.clone())));
    }
    for (evidence, action, noun) in
        [(Evidence::Readbacks, Action::AwaitedReadback, "readbacks"), (Evidence::Syncs, Action::Sync, "waits")]
    {
        if it.track(action).is_some_and(|track| may_be_per_step(subject, track)) {
            let why = format!(
                "the {noun} between the {runs}s {whose}: those were taken for steps. If they are parts of one, such as \
                 layers, mark the steps with --loop-range"
            );
            found.push((evidence, why));
        }
        if let Some((period, track)) = in_each_optimizer_step(subject, action) {
            let place = track.example.site.source.as_ref().and_then(|it| it.location());
            let place = place.map(|it| format!(" at {}", words::file_and_line(&it))).unwrap_or_default();
            let least = subject.settings().min_runs;
            let way_out = match (100 * track.hits / it.runs).min(100 / period) {
                _ if track.hits < least => format!("record more than {least} such steps"),
                percent => format!("set `--per-run-percent` or `loop.per_run_percent` to {}", percent.max(1)),
            };
            let why = format!(
                "the {noun}{place}, which come with each step of an optimizer: that is only one in {period} \
                 {runs}s {whose}. To judge them, {way_out}"
            );
            found.push((evidence, why));
        }
    }
    found.extend(leak::undecided(subject).into_iter().map(|why| (Evidence::Growth, why)));
    if it.has_untracked_sites() {
        let why = format!("some single lines in the {runs}s {whose}, which have more than cuvet tells apart");
        found.push((Evidence::LoopSites, why));
    }
    found
}

/// A line that has the action as often as an optimizer steps, if that is too rare to be per run, and how rare.
fn in_each_optimizer_step<'a>(subject: &Subject<'a>, action: Action) -> Option<(u64, &'a Track)> {
    let by_line = |action| subject.it.tracks_by_site(action).map(|(_, track)| track);
    // A GAN's generator may step once for several steps of its critic.
    let others = by_line(Action::OptimizerStep).filter(|it| it.hits > 1).filter_map(Accumulation::of);
    subject.accumulation().into_iter().chain(others).find_map(|Accumulation { optimizer, period }| {
        // The last step may be cut off.
        let is_as_often = |it: &&Track| it.hits >= 2 && it.hits.abs_diff(optimizer.hits) <= 1;
        Some((period, by_line(action).filter(is_as_often).find(|it| !subject.is_per_run(it))?))
    })
}

/// Whether something that is too rare for the loop's runs could be in each iteration of a loop around it.
fn may_be_per_step(subject: &Subject, track: &Track) -> bool {
    let (it, site) = (subject.it, &track.example.site);
    let is_recurring = !subject.is_per_run(track) && track.hits + 1 >= subject.settings().min_runs.max(3);
    // A log line under an `if` stands in the loop's own body.
    let is_in_body = || {
        let around = place::of(it.body.sites.iter().chain([site]), !subject.process.lacks_arguments);
        around.zip(subject.location()).is_some_and(|(around, own)| around.is_header && around.location == *own)
    };
    // Whatever holds a backward pass is a step.
    is_recurring && !subject.is_marked() && (it.thread.is_none() || !subject.has_backward_pass()) && !is_in_body()
}

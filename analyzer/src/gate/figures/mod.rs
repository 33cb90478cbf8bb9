//! Holds what a run holds against the baseline and the budgets.

mod peaks;

use super::baseline::{Loop, SHARE_LIMIT, Share, stem};
use super::config::Setting;
use super::pairs::{Partner, pair};
use super::{Amount, Baseline, Change, Config, Contribution, Measurement, Outcome, Project, Regression, Status};
use crate::options::quantity::{Size, at_share};
use crate::report::{LoopReport, Residency, loops::Usage};
use crate::rules::{readback_per_run, sync_per_run};
use crate::words;
use cuvet_replay::{Activity, Pool};
use rustc_hash::FxHashSet;
use std::cmp::Reverse;

const NAMED_SITES: usize = 5;
/// Keeping a value on the device in place of reading it back takes a few launches.
const LAUNCHES_FOR_A_WAIT: u64 = 3;
/// Less may be a few metrics that the host works on.
const LEAST_ROUND_TRIP_BYTES: u64 = 1 << 20;
const BUDGET_HELP: &str = "do less of it in each run, or raise the budget in cuvet.toml";
const RESIDENT_HELP: &str = "keep the loop's data on the device, or drop `require_resident` from cuvet.toml";

struct Judge<'a> {
    measurement: &'a Measurement,
    config: &'a Config,
    project: &'a Project,
    outcome: &'a mut Outcome,
    /// The signatures of the loops whose new waits a finding speaks for.
    with_new_waits: FxHashSet<u64>,
}

pub fn judge(
    measurement: &Measurement,
    (old, new): (Option<&Baseline>, &Baseline),
    config: &Config,
    project: &Project,
    outcome: &mut Outcome,
) {
    let waits = measurement
        .report
        .findings
        .iter()
        .filter(|it| [readback_per_run::RULE.name, sync_per_run::RULE.name].contains(&it.rule));
    let new_waits = waits.filter(|it| it.status != Some(Status::Known));
    let with_new_waits = new_waits.filter_map(|it| Some(it.in_loop.as_ref()?.signature)).collect();
    let mut judge = Judge { measurement, config, project, outcome, with_new_waits };
    if let Some(old) = old {
        peaks::judge(&mut judge, old, new);
        judge.loops(&old.loops, &new.loops);
    }
    measurement.report.unjudged.iter().for_each(|why| judge.doubt(why.clone()));
    judge.idle_device_budgets();
    judge.run_budgets(&new.loops);
    judge.residency();
}

impl Judge<'_> {
    /// Says that the gate cannot judge, unless it is already known that the trace is no evidence.
    fn doubt(&mut self, why: String) {
        if self.measurement.doubts().is_empty() {
            self.outcome.no_evidence.push(why);
        }
    }

    /// Those of `usages` that `known` does not account for come first.
    fn sites(&self, usages: &[Usage], known: Option<&[Share]>, amount: impl Fn(&Usage) -> String) -> Vec<Contribution> {
        let mut left = known.unwrap_or_default().to_vec();
        // A full list has dropped the smaller sites.
        let least_listed = left.iter().map(Share::bytes).min().filter(|_| left.len() == SHARE_LIMIT).unwrap_or(0);
        let mut unexplained: Vec<_> = usages.iter().map(|usage| (Share::of(usage, self.project), usage)).collect();
        for (share, _) in &mut unexplained {
            if share.bytes() <= least_listed && least_listed > 0 && !left.iter().any(|it| it.is_like(share)) {
                share.count = 0;
            }
        }
        // Lines that are as they were take their own entries first.
        for by_line in [true, false] {
            for (share, _) in &mut unexplained {
                for listed in &mut left {
                    if listed.is_like(share) && (!by_line || listed.has_the_line_of(share)) {
                        let common = listed.count.min(share.count);
                        (listed.count, share.count) = (listed.count - common, share.count - common);
                    }
                }
            }
        }
        unexplained.sort_by_key(|(share, usage)| Reverse((share.bytes(), share.count, usage.total.bytes)));
        let contribution = |(share, usage): (Share, &Usage)| Contribution {
            location: usage.location.clone(),
            call: usage.call.clone(),
            amount: amount(usage),
            new: known.is_some() && share.count > 0,
        };
        unexplained.into_iter().take(NAMED_SITES).map(contribution).collect()
    }

    fn loops(&mut self, old: &[Loop], new: &[Loop]) {
        if new.is_empty() && !old.is_empty() {
            let (runs, update) = (self.config.options().min_runs, self.measurement.help.update);
            return self.doubt(format!(
                "the baseline has a loop and the trace has none: run at least {runs} iterations, or {update}"
            ));
        }
        let partners = pair(old, new);
        let kept: FxHashSet<_> =
            partners.iter().filter_map(|it| if let Partner::Same(index) = it { Some(*index) } else { None }).collect();
        for (_, lost) in old.iter().enumerate().filter(|(index, _)| !kept.contains(index)) {
            let function = lost.function.as_ref().map(|it| format!(" in `{it}`")).unwrap_or_default();
            self.outcome.notices.push(format!(
                "the trace lacks the baseline's loop `{}`{function}; if it still runs, as on the CPU, it is not judged",
                lost.name
            ));
        }
        let (measurement, regressions) = (self.measurement, self.outcome.regressions.len());
        let mut same = Vec::new();
        for ((now, report), partner) in new.iter().zip(measurement.report.step_loops()).zip(partners) {
            let before = match partner {
                Partner::Same(index) | Partner::Sibling(index) => Some(&old[index]),
                Partner::None => None,
            };
            let is_same = matches!(partner, Partner::Same(_));
            if !is_same || before.is_some_and(|it| stem(&it.name) != stem(&now.name)) {
                let other = before.map_or("an empty one".to_owned(), |it| format!("`{}`", it.name));
                self.outcome.notices.push(format!("{} is new, and is compared with {other}", report.title()));
            }
            same.extend(before.filter(|_| is_same).map(|before| (before, now, report)));
            self.one_loop((before, is_same), now, report);
        }
        self.occasional_work(&same);
        if self.outcome.regressions[regressions..].iter().all(|it| it.check != "more-launches") {
            self.lost_graphs(old, new);
        }
    }

    /// Work outside most runs may grow, so that a checkpoint or a longer validation can be added. A notice says where it
    /// has doubled. Only a new round trip fails: it computes and saves nothing.
    fn occasional_work(&mut self, pairs: &[(&Loop, &Loop, &LoopReport)]) {
        let lengthening = |old: &Loop, new: &Loop| new.runs as f64 / old.runs.max(1) as f64;
        let least = pairs.iter().map(|(old, new, _)| lengthening(old, new)).fold(f64::INFINITY, f64::min);
        for (old, new, report) in pairs {
            let (title, [before, now]) = (report.title(), [old, new].map(|it| it.occasional_bytes.0));
            if lengthening(old, new) >= 2.0 * least.max(1.0) {
                let notice = format!("{title} went from {} to {} runs, far more than another loop", old.runs, new.runs);
                self.outcome.notices.push(notice);
            }
            if !self.fails_round_trip(old, new, report) && now as f64 > 2.0 * before as f64 * lengthening(old, new) {
                let was = if before == 0 { "under 1 MiB".to_owned() } else { words::size(before) };
                let notice = format!("the copies between some runs of {title} rose from {was} to {}", words::size(now));
                self.outcome.notices.push(notice);
            }
        }
    }

    fn fails_round_trip(&mut self, old: &Loop, new: &Loop, report: &LoopReport) -> bool {
        // A loop of a few runs may have too few round trips to show one, and then has their bytes among the others.
        let [before, now] = [old, new].map(|it| it.round_trip_bytes.0);
        let may_be_known = before.saturating_mul(2) >= now || 2 * old.runs <= new.runs && old.occasional_bytes.0 >= now;
        let is_new = now >= LEAST_ROUND_TRIP_BYTES && !may_be_known;
        let each = |it: &Usage| format!("{} in {}", words::size(it.total.bytes), words::count(it.total.count, "copy"));
        let regression = is_new.then(|| Regression {
            check: "more-transfers",
            message: format!(
                "{} now goes to the host and back between some runs of {}",
                words::size(now),
                report.title()
            ),
            help: self.measurement.help.transfers,
            limit: Some(before),
            figure: Some(now),
            sites: self.sites(&report.members.round_trip, Some(&[]), each),
        });
        self.outcome.regressions.extend(regression);
        is_new
    }

    /// Without the graph that held a whole step, a repeat inside that step can be what counts as a run. Only the totals
    /// then show the rise.
    fn lost_graphs(&mut self, old: &[Loop], new: &[Loop]) {
        let with_graphs = |loops: &[Loop]| loops.iter().filter(|it| it.kernels_per_run.is_some()).count();
        let [before, now] = [old, new].map(Loop::all_launches);
        let has_risen = self.config.tolerance.launches_per_run().is_exceeded(before, now);
        if with_graphs(new) < with_graphs(old) && has_risen {
            let busiest =
                self.measurement.report.step_loops().max_by_key(|it| it.runs.saturating_mul(it.per_run.launches));
            self.outcome.regressions.push(Regression {
                check: "more-launches",
                message: format!(
                    "a loop no longer launches a graph, and the loops went from {before} launches to {now}"
                ),
                help: self.measurement.help.launches,
                limit: Some(before),
                figure: Some(now),
                sites: busiest.map(|it| self.run_sites(Activity::Launches, it, None)).unwrap_or_default(),
            });
        }
    }

    fn one_loop(&mut self, (old, is_same): (Option<&Loop>, bool), new: &Loop, report: &LoopReport) {
        let runs = |it: &Loop| Amount { count: Some(it.runs), bytes: None };
        self.outcome.figures.push(Change {
            name: format!("{}: runs", new.name),
            old: old.map(runs),
            new: Some(runs(new)),
        });
        for activity in ACTIVITIES {
            let (noun, now) = (noun(activity), per_run(new, activity));
            let name = format!("{}: {} a run", new.name, words::plural(noun));
            self.outcome.figures.push(Change { name, old: old.map(|it| per_run(it, activity)), new: Some(now) });
            let before = per_run(old.unwrap_or(&Loop::default()), activity);
            let shares = match (activity, old) {
                (Activity::Readbacks, Some(old)) if old.readbacks_per_run > 0 => {
                    (old.readback_percent, new.readback_percent)
                }
                _ => (None, None),
            };
            let [counts, bytes] = [(before.count, now.count), (before.bytes, now.bytes)]
                .map(|(before, now)| (before.unwrap_or(0), at_share(now.unwrap_or(0), shares)));
            let [was, is] = [(before, shares.0), (now, shares.1)].map(|(amount, share)| {
                describe(amount, noun) + &share.map(|percent| format!(" in {percent}% of the runs")).unwrap_or_default()
            });
            let message = format!("a run of {} went from {was} to {is}", report.title());
            let tolerance = &self.config.tolerance;
            let spread = old
                .map_or(0, |it| if activity == Activity::Uploads { it.upload_spread.0 } else { it.readback_spread.0 });
            let judged = [(counts, tolerance.transfers_per_run), (bytes, tolerance.bytes_per_run(spread))];
            let exceeded = judged.iter().find(|((before, now), tolerance)| tolerance.is_exceeded(*before, *now));
            let exceeded = exceeded
                .map(|(figures, _)| *figures)
                .or(Some(counts).filter(|(before, now)| activity == Activity::Launches && now > before));
            let Some((limit, figure)) = exceeded else {
                let has_fallen = judged.iter().any(|((before, now), tolerance)| tolerance.is_undercut(*before, *now));
                self.outcome.improvements.extend(has_fallen.then_some(message));
                continue;
            };
            let Some((check, help)) = self.check_of(activity, old.filter(|_| is_same), new, report) else {
                self.outcome.notices.extend(old.map(|_| message));
                continue;
            };
            let known = match activity {
                Activity::Uploads => Some(old.map_or(&[][..], |old| &old.upload_sites)),
                Activity::Readbacks => Some(old.map_or(&[][..], |old| &old.readback_sites)),
                _ => None,
            };
            let (limit, figure, sites) = (Some(limit), Some(figure), self.run_sites(activity, report, known));
            self.outcome.regressions.push(Regression { check, message, help, limit, figure, sites });
        }
    }

    /// The check that a rise fails, with its help. A loop that is new has its own batches to upload and work to launch.
    fn check_of(
        &self,
        activity: Activity,
        old: Option<&Loop>,
        new: &Loop,
        report: &LoopReport,
    ) -> Option<(&'static str, &'static str)> {
        let help = self.measurement.help;
        match (activity, old) {
            (Activity::Uploads, Some(old)) if self.lacks_optimizer_steps(old, new, report) => None,
            (Activity::Readbacks, _) | (Activity::Uploads, Some(_)) => Some(("more-transfers", help.transfers)),
            (Activity::Launches, Some(old)) => {
                let for_fixes = old.waits_per_run.saturating_sub(new.waits_per_run).saturating_mul(LAUNCHES_FOR_A_WAIT);
                let launches = new.launches_per_run.saturating_sub(for_fixes);
                let is_exceeded = self.config.tolerance.launches_per_run().is_exceeded(old.launches_per_run, launches);
                is_exceeded.then_some(("more-launches", help.launches))
            }
            (Activity::Waits, Some(old)) => {
                let is_told = new.readbacks_per_run > old.readbacks_per_run
                    || self.with_new_waits.contains(&report.members.signature);
                let is_denied = self.config.setting(sync_per_run::RULE.name).is_none_or(|it| it == Setting::Deny);
                (is_denied && !is_told).then_some(("more-waits", help.waits))
            }
            _ => None,
        }
    }

    /// Whether only the optimizer's steps upload more, and the baseline had too few of them for that to be per run.
    fn lacks_optimizer_steps(&self, old: &Loop, new: &Loop, report: &LoopReport) -> bool {
        let (usual, least) = (report.members.in_most_runs.uploads, self.config.options().min_runs);
        report.members.accumulation.is_some_and(|period| old.runs / period <= least && old.runs < new.runs)
            && usual.count <= old.uploads_per_run
            && usual.bytes <= old.upload_bytes_per_run.0
    }

    fn run_sites(&self, activity: Activity, of: &LoopReport, known: Option<&[Share]>) -> Vec<Contribution> {
        let amount = |it: &Usage| {
            let amount = Amount { count: Some(it.total.count), bytes: Some(it.total.bytes).filter(|&bytes| bytes > 0) };
            format!("{} a run", describe(amount, noun(activity)))
        };
        self.sites(&of.sites(activity), known, amount)
    }

    fn idle_device_budgets(&mut self) {
        let budget = &self.config.budget;
        for device in budget.devices.keys().map(|it| it.0) {
            if self.measurement.peaks.iter().all(|peak| peak.pool != Pool::Device(device.into())) {
                self.outcome.notices.push(format!("device {device} has a budget, and nothing was allocated on it"));
            }
        }
    }

    fn run_budgets(&mut self, loops: &[Loop]) {
        let budget = &self.config.budget;
        let budgets = [
            (Activity::Readbacks, budget.readbacks_per_run),
            (Activity::Waits, budget.waits_per_run),
            (Activity::Launches, budget.launches_per_run),
        ];
        for (activity, limit) in budgets {
            let (Some(most), noun) = (limit, noun(activity)) else { continue };
            if loops.is_empty() && !self.measurement.is_section {
                let (nouns, runs) = (words::plural(noun), self.config.options().min_runs);
                self.doubt(format!("the budget of {nouns} a run needs a loop of {runs} runs, and the trace has none"));
            }
            for (it, report) in loops.iter().zip(self.measurement.report.step_loops()) {
                let Some(count) = per_run(it, activity).count.filter(|&count| count > most) else { continue };
                let mut sites = self.run_sites(activity, report, None);
                if activity == Activity::Waits && sites.is_empty() {
                    sites = self.run_sites(Activity::Readbacks, report, None);
                }
                let message =
                    format!("a run of {} has {}, over the budget of {most}", report.title(), words::count(count, noun));
                let (check, figure) = ("over-run-budget", Some(count));
                self.outcome.regressions.push(Regression { check, message, help: BUDGET_HELP, limit, figure, sites });
            }
        }
    }

    fn residency(&mut self) {
        let report = &self.measurement.report;
        let Some(message) = report.not_resident.clone() else { return };
        let loops = report.step_loops().filter(|it| it.verdict == Residency::NotResident);
        let causes = [Activity::Readbacks, Activity::Waits, Activity::Allocations, Activity::Uploads];
        let sites = loops.flat_map(|of| causes.map(|it| self.run_sites(it, of, None))).flatten();
        let (check, sites) = ("not-resident", sites.take(NAMED_SITES).collect());
        self.outcome.regressions.push(Regression {
            check,
            message,
            help: RESIDENT_HELP,
            limit: None,
            figure: None,
            sites,
        });
    }
}

const ACTIVITIES: [Activity; 5] =
    [Activity::Launches, Activity::Uploads, Activity::Readbacks, Activity::Waits, Activity::Allocations];

pub fn noun(activity: Activity) -> &'static str {
    match activity {
        Activity::Launches => "launch",
        Activity::Uploads => "upload",
        Activity::Readbacks => "readback",
        Activity::Waits => "wait",
        Activity::Allocations => "allocation",
    }
}

/// Only transfers have bytes.
fn per_run(it: &Loop, activity: Activity) -> Amount {
    let (count, bytes) = match activity {
        Activity::Launches => (it.launches_per_run, None),
        Activity::Uploads => (it.uploads_per_run, Some(it.upload_bytes_per_run)),
        Activity::Readbacks => (it.readbacks_per_run, Some(it.readback_bytes_per_run)),
        Activity::Waits => (it.waits_per_run, None),
        Activity::Allocations => (it.allocations_per_run, None),
    };
    Amount { count: Some(count), bytes: bytes.map(|Size(bytes)| bytes) }
}

fn describe(amount: Amount, noun: &str) -> String {
    let count = words::count(amount.count.unwrap_or(0), noun);
    match amount.bytes {
        Some(bytes @ 1..) => format!("{count} of {}", words::exact_size(bytes)),
        _ => count,
    }
}

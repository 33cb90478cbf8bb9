//! Tells a report's findings from those of the baseline.

use super::baseline::{Known, is_same_place, place};
use super::config::Setting;
use super::quantity::Size;
use super::{Baseline, Config, Outcome, Project, Status};
use crate::rules::{OVER_BUDGET, RANGE_BUDGET, STREAM_RACE};
use crate::{Finding, Level, Report, words};
use std::collections::{BTreeMap, BTreeSet};

/// A budget holds whatever the baseline says.
const NEVER_KNOWN: [&str; 2] = [OVER_BUDGET.name, RANGE_BUDGET.name];
/// The keys of `details` under which rules count what a run holds.
const COUNTS_PER_RUN: &[&str] = &["copies_per_run", "waits_per_run", "allocations_per_run", "growth_per_run"];

/// One finding, as the baseline would have it.
pub fn reduce(finding: &Finding, project: &Project) -> Known {
    let (details, location) = (&finding.details, finding.location.as_ref());
    let (file, function) = place(location, project);
    let line = location.and_then(|it| it.line);
    let failure = || Some(format!("{} from {}", details["result"].as_str()?, details["function"].as_str()?));
    let per_run = COUNTS_PER_RUN.iter().find_map(|key| details[key].as_u64());
    // How often two threads race is a matter of timing.
    let is_counted = per_run.is_none() && finding.rule != STREAM_RACE.name;
    Known {
        rule: finding.rule.to_owned(),
        kind: details["kind"].as_str().or(details["resource"].as_str()).map(str::to_owned).or_else(failure),
        file,
        function,
        sites: 1,
        count: is_counted.then_some(finding.count),
        per_run,
        bytes_per_run: details["bytes_per_run"].as_u64().map(Size::of),
        code: Vec::from_iter(location.and_then(|it| project.code(it.file.as_deref()?, line?))),
        lines: Vec::from_iter(line),
    }
}

impl Known {
    fn absorb(&mut self, other: &Self) {
        let sum = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        self.sites = self.sites.saturating_add(other.sites);
        self.count = sum(self.count, other.count);
        self.per_run = sum(self.per_run, other.per_run);
        self.bytes_per_run = sum(self.bytes_per_run.map(|it| it.0), other.bytes_per_run.map(|it| it.0)).map(Size::of);
        self.code.extend_from_slice(&other.code);
        self.lines.extend_from_slice(&other.lines);
    }

    fn is_kin(&self, other: &Self) -> bool {
        (&self.rule, &self.kind) == (&other.rule, &other.kind)
    }

    /// A side that has no call stacks can be compared only by rule.
    pub fn is_comparable(&self, other: &Self) -> bool {
        self.is_kin(other)
            && (self.function.is_none()
                || other.function.is_none()
                || is_same_place((&self.file, &self.function), (&other.file, &other.function)))
    }

    fn describe(&self) -> String {
        let kind = self.kind.as_ref().map(|kind| format!(" ({kind})")).unwrap_or_default();
        let function = self.function.as_ref().map(|function| format!(" in `{function}`")).unwrap_or_default();
        let file = self.file.as_ref().map(|file| format!(" of {file}")).unwrap_or_default();
        format!("`{}`{kind}{function}{file}", self.rule)
    }
}

/// The findings that a baseline keeps, sorted.
pub fn known(findings: &[Finding], config: &Config, project: &Project) -> Vec<Known> {
    let mut groups = BTreeMap::<_, (Known, BTreeSet<_>)>::new();
    for finding in findings.iter().filter(|it| !NEVER_KNOWN.contains(&it.rule) && !config.excuses(it, project)) {
        let one = reduce(finding, project);
        let site = one.lines.first().copied().ok_or(finding.details["kernel"].as_str());
        let key = (finding.rule, one.kind.clone(), one.file.clone(), one.function.clone());
        let (_, sites) = groups.entry(key).and_modify(|(all, _)| all.absorb(&one)).or_insert((one, BTreeSet::new()));
        sites.insert(site);
    }
    let finish = |(mut known, sites): (Known, BTreeSet<_>)| {
        known.code.sort();
        known.code.dedup();
        Known { sites: sites.len() as u64, ..known }
    };
    groups.into_values().map(finish).collect()
}

fn sum<'a>(entries: impl Iterator<Item = &'a Known>) -> Option<Known> {
    entries.fold(None, |total, entry| match total {
        None => Some(entry.clone()),
        Some(mut total) => Some((total.absorb(entry), total).1),
    })
}

struct Comparison<'a> {
    old: &'a Baseline,
    new: &'a Baseline,
    config: &'a Config,
}

impl Comparison<'_> {
    /// What the baseline and the trace have of the cause that `one` belongs to.
    fn sides(&self, one: &Known) -> (Option<Known>, Option<Known>) {
        let lacks_stacks = |side: &Baseline| {
            let mut kin = side.findings.iter().filter(|it| it.is_kin(one)).peekable();
            kin.peek().is_some() && kin.all(|it| it.function.is_none())
        };
        let by_rule = lacks_stacks(self.old) || lacks_stacks(self.new);
        let belongs = |it: &&Known| match by_rule {
            true => it.is_kin(one),
            false => it.is_comparable(one) && it.function.is_some() == one.function.is_some(),
        };
        let [old, new] = [self.old, self.new].map(|side| sum(side.findings.iter().filter(belongs)));
        let has_lines = |side: &Option<Known>| side.as_ref().is_some_and(|it| it.file.is_some());
        // Lines and kernels are not counted against each other.
        let sites = old.as_ref().filter(|_| has_lines(&old) != has_lines(&new)).map(|old| old.sites);
        (old, new.map(|new| Known { sites: sites.unwrap_or(new.sites), ..new }))
    }

    /// The most that a count can be, with no change to the program, in a run of another length.
    fn scaled(count: u64, (runs, other_runs): (u64, u64)) -> u64 {
        match runs {
            0 if count > 1 => u64::MAX,
            _ if runs == 0 || other_runs <= runs => count,
            _ => count.saturating_add(1).saturating_mul(other_runs) / runs,
        }
    }

    /// How `to` is worse than `from`, if it is. `runs` are those of their traces.
    fn growth(&self, from: &Known, to: &Known, runs: (u64, u64)) -> Option<[String; 2]> {
        let tolerance = &self.config.tolerance;
        let sizes = from.bytes_per_run.zip(to.bytes_per_run).map(|(from, to)| (from.0, to.0));
        if let Some((from, to)) = from.per_run.zip(to.per_run)
            && tolerance.transfers_per_run.is_exceeded(from, to)
        {
            Some([from, to].map(|count| format!("{count} a run")))
        } else if let Some((from, to)) = sizes.filter(|&(from, to)| tolerance.bytes_per_run.is_exceeded(from, to)) {
            Some([from, to].map(|bytes| format!("{} a run", words::exact_size(bytes))))
        } else if to.per_run.is_none() && to.sites > from.sites {
            Some([from.sites, to.sites].map(|sites| words::count(sites, "site")))
        } else {
            let counts = from.count.zip(to.count).filter(|&(from, to)| to > Self::scaled(from, runs));
            counts.map(|(from, to)| [from, to].map(|count| words::count(count, "time")))
        }
    }

    fn status(&self, one: &Known, notes: &mut Vec<String>) -> Status {
        let (Some(old), Some(new)) = self.sides(one) else { return Status::New };
        let Some([before, now]) = self.growth(&old, &new, (self.old.runs(), self.new.runs())) else {
            return Status::Known;
        };
        let is_familiar = |code: &[String], lines: &[u32]| match old.code.is_empty() {
            true => !lines.is_empty() && lines.iter().all(|line| old.lines.contains(line)),
            false => !code.is_empty() && code.iter().all(|code| old.code.contains(code)),
        };
        let lines_are_unmoved = !old.code.is_empty() || old.lines.iter().all(|line| new.lines.contains(line));
        let has_a_new_line = new.sites > old.sites && lines_are_unmoved && !is_familiar(&new.code, &new.lines);
        if has_a_new_line && is_familiar(&one.code, &one.lines) {
            return Status::Known;
        }
        notes.push(format!("{}: {before} in the baseline, and now {now}", new.describe()));
        Status::Worsened
    }

    /// A finding that has been allowed is still there, and so may one whose rule could not see all of the trace.
    fn tell_improvements(&self, report: &Report, project: &Project, outcome: &mut Outcome) {
        let allowed = report.findings.iter().filter(|it| it.status == Some(Status::Allowed));
        let allowed: Vec<_> = allowed.map(|it| reduce(it, project)).collect();
        for entry in self.old.findings.iter().filter(|entry| !allowed.iter().any(|it| it.is_comparable(entry))) {
            let is_partial = report.not_checked.iter().any(|it| it.rule == entry.rule);
            let known = entry.describe();
            match self.sides(entry) {
                (_, None) if is_partial => {
                    outcome.notices.push(format!("{known} is no longer found, but may be in what was not checked"));
                }
                (_, None) => outcome.improvements.push(format!("{known} is no longer found")),
                (old, Some(new)) => {
                    let fall = old.and_then(|old| self.growth(&new, &old, (self.new.runs(), self.old.runs())));
                    outcome
                        .improvements
                        .extend(fall.map(|[now, before]| format!("{known} fell from {before} to {now}")));
                }
            }
        }
    }

    /// The rules that warn of something in each run keep quiet about a short loop, which may be a warm-up.
    /// Marked steps are none.
    fn baseline_was_too_short_for(&self, finding: &Finding) -> bool {
        let least = self.config.options().min_runs.saturating_mul(2);
        let runs = finding.details["runs"].as_u64().filter(|_| finding.level == Level::Warn);
        runs.is_some_and(|runs| runs >= least)
            && !self.old.loops.is_empty()
            && self.old.loops.iter().all(|it| it.runs < least && !it.name.starts_with("step"))
    }
}

pub fn judge(
    report: &mut Report,
    (old, new): (Option<&Baseline>, &Baseline),
    config: &Config,
    project: &Project,
    outcome: &mut Outcome,
) {
    for allowance in &config.allow {
        if !report.findings.iter().any(|finding| allowance.matches(finding, project)) {
            outcome.notices.push(format!("the allowance for {} matches no finding", allowance.describe()));
        }
    }
    let comparison = old.map(|old| Comparison { old, new, config });
    for finding in &mut report.findings {
        let comparison = comparison.as_ref().filter(|_| !NEVER_KNOWN.contains(&finding.rule));
        let status = if config.excuses(finding, project) {
            let allowance = config.allow.iter().find(|it| it.matches(finding, project));
            let reason = allowance.map_or("the rule's level is `allow`", |it| &it.reason.0);
            finding.notes.push(format!("allowed: {reason}"));
            Status::Allowed
        } else {
            comparison.map_or(Status::New, |it| it.status(&reduce(finding, project), &mut finding.notes))
        };
        let is_regression = comparison.is_some_and(|it| match status {
            Status::New => !it.baseline_was_too_short_for(finding),
            _ => status == Status::Worsened,
        });
        finding.level = match config.setting(finding.rule) {
            Some(Setting::Warn) => Level::Warn,
            Some(Setting::Deny) => Level::Deny,
            None if is_regression => Level::Deny,
            _ => finding.level,
        };
        finding.status = Some(status);
    }
    comparison.inspect(|it| it.tell_improvements(report, project, outcome));
}

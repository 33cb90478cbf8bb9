//! The CI gate: holds traces against a [`Config`] and a [`Baseline`].
//!
//! A [`Measurement`] is reduced to a baseline of its own, which has no line, time or address in it. So two recordings
//! of one program compare equal, and the measurement is consulted only to say where a difference comes from.

mod baseline;
mod changes;
mod config;
mod figures;
mod file;
mod findings;
mod measurement;
mod moves;
mod pairs;
mod project;
mod quantity;
pub(crate) mod range_settings;
mod version_1;

pub use baseline::Baseline;
pub use config::Config;
pub use file::FileError;
pub use measurement::Measurement;
pub use project::Project;

use crate::{Level, Location, Report, Verdict};
use serde::Serialize;

pub const CUT_SHORT: &str =
    "the program was stopped by a signal before it had done as much as the baseline's, which ran to its end";

/// What the gate adds to a report.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// Figures that are above the baseline or a budget. Each fails the gate.
    pub regressions: Vec<Regression>,
    pub improvements: Vec<String>,
    /// What is worth knowing, and does not fail the gate.
    pub notices: Vec<String>,
    /// Why the gate cannot pass.
    pub no_evidence: Vec<String>,
    /// The peaks and the loops, in the baseline and now.
    pub figures: Vec<Change>,
    /// Totals that differ, from [`diff`].
    pub kernels: Vec<Change>,
    pub sites: Vec<Change>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Regression {
    /// `higher-peak`, `more-transfers`, `more-launches`, `more-waits`, `over-run-budget` or `not-resident`.
    pub check: &'static str,
    pub message: String,
    pub help: &'static str,
    /// The baseline's figure or the budget, and the trace's.
    pub limit: Option<u64>,
    pub figure: Option<u64>,
    /// Those responsible, the likeliest first.
    pub sites: Vec<Contribution>,
}

/// What one call site adds to a figure.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Contribution {
    pub location: Option<Location>,
    /// The driver function.
    pub call: String,
    pub amount: String,
    /// Whether the baseline lacks it.
    pub new: bool,
}

/// One row of a comparison. `None` is a figure that one side lacks.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Change {
    pub name: String,
    pub old: Option<Amount>,
    pub new: Option<Amount>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Amount {
    pub count: Option<u64>,
    pub bytes: Option<u64>,
}

/// How a finding stands with the gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    New,
    Worsened,
    /// The baseline has it.
    Known,
    /// The configuration excuses it.
    Allowed,
}

impl Status {
    /// Whether the finding passes, whatever its level.
    pub fn is_accepted(self) -> bool {
        self >= Self::Known
    }
}

/// The measurement's report, with [`Report::gate`], each finding's status, and the gate's verdict.
pub fn check(mut measurement: Measurement, baseline: Option<&Baseline>, config: &Config, project: &Project) -> Report {
    let mut outcome = Outcome { no_evidence: measurement.doubts().to_vec(), ..Outcome::default() };
    let current = Baseline::of(&measurement, config, project);
    let migrated = (baseline.filter(|it| it.version == 1))
        .map(|old| version_1::migrate(old, (&current, &measurement.report), project, &mut outcome));
    let baseline = migrated.as_ref().or(baseline);
    findings::judge(&mut measurement.report, (baseline, &current), config, project, &mut outcome);
    figures::judge(&measurement, (baseline, &current), config, project, &mut outcome);
    let mut report = measurement.report;
    if baseline.is_some_and(|baseline| baseline.simulated != report.simulated) {
        outcome.notices.push("only one of the baseline and the trace is from the simulated driver".to_owned());
    }
    if baseline.is_some_and(|baseline| current.is_cut_short_of(baseline)) {
        outcome.no_evidence.push(CUT_SHORT.to_owned());
    } else if current.stopped {
        outcome.notices.push("the program was stopped by a signal, and is judged up to there".to_owned());
    }
    if !outcome.no_evidence.is_empty() || current.stopped {
        // What a part of the program lacks is no improvement.
        outcome.improvements.clear();
    }
    report.findings.sort_by_key(|it| (it.status.is_some_and(Status::is_accepted), it.level));
    let worst = report.findings.first().filter(|it| !it.status.is_some_and(Status::is_accepted)).map(|it| it.level);
    report.verdict = match worst {
        _ if measurement.is_unusable => Verdict::NoEvidence,
        _ if !outcome.regressions.is_empty() => Verdict::Failed,
        Some(Level::Deny) => Verdict::Failed,
        _ if !outcome.no_evidence.is_empty() => Verdict::NoEvidence,
        Some(Level::Warn) => Verdict::Warnings,
        None => Verdict::Clean,
    };
    report.no_evidence = outcome.no_evidence.first().filter(|_| report.verdict == Verdict::NoEvidence).cloned();
    report.gate = Some(outcome);
    report
}

/// As [`check`] with `old` for a baseline, and with the totals that differ, by kernel and by site.
pub fn diff(old: &Measurement, mut new: Measurement, config: &Config, project: &Project) -> Report {
    let (kernels, sites) = (changes::by_kernel(old, &new), changes::by_site(old, &new, project));
    new.doubts.extend_from_slice(old.doubts());
    new.is_unusable |= !old.doubts().is_empty();
    let mut report = check(new, Some(&Baseline::standing_in(old, config, project)), config, project);
    if let Some(outcome) = &mut report.gate {
        (outcome.kernels, outcome.sites) = (kernels, sites);
    }
    report
}

//! Judges a recording while it is being made, one section after the other: a test, its fixtures, or a notebook's cell.

use super::measurement::Witness;
use super::{Baseline, Config, Measurement, Project, TestBaselines};
use crate::analysis::Analyzer;
use crate::input::{LiveSpools, TraceError};
use crate::options::{Options, RangeSettings, SECTION};
use crate::report::Report;
use cuvet_replay::range_names::FIXTURE;
use cuvet_traces::Ending;
use rustc_hash::FxHashSet;
use std::ops::ControlFlow;
use std::path::Path;

const IGNORE_HELP: &str = ". If the test is meant to do this, mark it with `@pytest.mark.cuvet(ignore=True)`";

/// What the program has done since the last section ended.
pub enum Section<'a> {
    /// Its memory is what it adds. One that has not `passed` may have stopped anywhere.
    Test { name: &'a str, budgets: Option<RangeSettings>, passed: bool },
    /// What lies between tests. It has no baseline, so its loops are not judged.
    Fixtures,
    /// A later cell may use what it keeps.
    Cell { passed: bool },
}

pub struct Judgement {
    pub report: Report,
    pub used_cuda: bool,
}

pub struct Sections {
    spools: LiveSpools,
    analyzer: Analyzer,
    config: Config,
    project: Project,
    baselines: TestBaselines,
    /// What is to replace them, if they are being updated.
    updates: Option<Vec<(String, Option<Baseline>)>>,
}

impl Sections {
    pub fn new(spools: &Path, config: Config, project: Project, baselines: TestBaselines, updates: bool) -> Self {
        let (spools, analyzer) = (LiveSpools::new(spools), Analyzer::new(config.options()));
        Self { spools, analyzer, config, project, baselines, updates: updates.then(Vec::new) }
    }

    pub fn judge(&mut self, section: &Section) -> Result<Judgement, TraceError> {
        let (mut measurement, used_cuda) = self.measure(section)?;
        let (config, project) = (&self.config, &self.project);
        let judgement = |measurement, baseline| {
            Ok(Judgement { report: super::check(measurement, baseline, config, project), used_cuda })
        };
        let &Section::Test { name, ref budgets, passed } = section else { return judgement(measurement, None) };
        let in_loops = measurement.report.findings.iter_mut().filter(|it| it.in_loop.is_some());
        in_loops.for_each(|it| it.help += IGNORE_HELP);
        let updated = (self.updates.is_some() && passed).then(|| Baseline::of(&measurement, config, project));
        let baseline = updated.as_ref().or(self.baselines.get(name));
        let demand = match baseline {
            _ if used_cuda || !passed => None,
            _ if budgets.as_ref().is_some_and(RangeSettings::has_budget) => Some("it has budgets"),
            Some(_) if updated.is_none() => Some("its baseline has"),
            _ => None,
        };
        measurement.doubts.extend(demand.map(|demand| {
            format!(
                "the test made no launch, copy or allocation, though {demand}: check that it uses the GPU, and run \
                 `cuvet doctor`"
            )
        }));
        let is_evidence = measurement.doubts.is_empty();
        let judged = judgement(measurement, baseline.filter(|_| used_cuda));
        if let Some((updates, updated)) = self.updates.as_mut().zip(updated).filter(|_| is_evidence) {
            updates.push((name.to_owned(), used_cuda.then_some(updated)));
        }
        judged
    }

    /// Each test that passed, with its new baseline, or none if it used no CUDA. Nothing if none did, as without a GPU.
    pub fn into_updates(self) -> Vec<(String, Option<Baseline>)> {
        self.updates.filter(|all| all.iter().any(|(_, it)| it.is_some())).unwrap_or_default()
    }

    fn measure(&mut self, section: &Section) -> Result<(Measurement, bool), TraceError> {
        let mut options = options(section, &self.config);
        // An ignored range would count nothing for its own budgets.
        let own = options.ranges.get_mut(SECTION).filter(|it| it.has_budget());
        let skips_loops = own.is_some_and(|it| std::mem::take(&mut it.ignore)) || matches!(section, Section::Fixtures);
        let (all_threads, is_cell) = (options.ranges[SECTION].all_threads, matches!(section, Section::Cell { .. }));
        let (analyzer, mut watched, mut witness) = (&mut self.analyzer, FxHashSet::default(), Witness::default());
        analyzer.begin_section(options, !is_cell);
        analyzer.rules.skips_loops = skips_loops;
        self.spools.read(&mut |origin, event| {
            if origin.thread != 0 && (all_threads || origin.tid == origin.pid) && watched.insert(origin.process) {
                analyzer.replay.watch_section(origin, SECTION);
            }
            witness.see(event);
            analyzer.feed(origin, event);
            ControlFlow::Continue(())
        })?;
        let has_failed = matches!(section, Section::Test { passed: false, .. } | Section::Cell { passed: false });
        let (mut measurement, used_cuda) = Measurement::of_section(analyzer, Ending::Exit(has_failed.into()), is_cell);
        let report = &mut measurement.report;
        if matches!(section, Section::Fixtures) || !used_cuda {
            report.unjudged.clear();
        }
        // A fixture may well end its server by killing it.
        if !matches!(section, Section::Fixtures) {
            measurement.doubts.extend(witness.gaps.iter().map(|gap| format!("the recording is incomplete: {gap}")));
        }
        Ok((measurement, used_cuda))
    }
}

fn options(section: &Section, config: &Config) -> Options {
    // Whether a process may fail is for the test to say.
    let mut options = Options { expect_failure: true, ..config.options() };
    // What a pool reserves depends on the tests before.
    options.in_use_budget = options.in_use_budget.into_iter().chain(options.budget.take()).min();
    let mut own = RangeSettings { ignore: false, all_threads: true, counts: Vec::new(), peaks: Vec::new() };
    options.ranges.insert(FIXTURE.to_owned(), RangeSettings { ignore: true, ..own.clone() });
    match section {
        Section::Test { budgets, .. } => own = budgets.clone().unwrap_or(own),
        Section::Fixtures => {}
        // A peak lasts, so each later cell would be told of it.
        Section::Cell { .. } => {
            (options.in_use_budget, options.host_budget, options.device_budgets) = Default::default()
        }
    }
    options.ranges.insert(SECTION.to_owned(), own);
    options
}

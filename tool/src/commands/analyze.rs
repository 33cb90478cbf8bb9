//! `cuvet analyze`: findings and a summary.

use crate::render::{self, Output};
use crate::{progress, sizes};
use anyhow::bail;
use clap::value_parser;
use cuvet_analyzer::views::reader::NoCalls;
use cuvet_analyzer::{Analysis, Options, RangeSettings, Selection, Verdict};
use cuvet_traces::spool::window::{nanos, parse_time};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// Trace files, folders that the shim wrote, PyTorch profiler traces or memory snapshots, Nsight Systems SQLite exports, or Accel-Sim's SASS traces
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    #[command(flatten)]
    rules: RuleSettings,
    #[command(flatten)]
    part: Part,
    #[command(flatten)]
    output: Output,
    /// Fail unless there is a loop, and no loop reads back, waits, allocates or repeats an upload in each run
    #[arg(long)]
    require_resident: bool,
    /// How many traces to work on at a time [default: as many as there are processors]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

/// For every command that shows findings.
#[derive(clap::Args, Default)]
pub struct RuleSettings {
    /// The most that may be live on any one device: bytes, or a size such as 3MiB or "2 GB"
    #[arg(long, value_name = "SIZE", value_parser = sizes::budget)]
    budget: Option<u64>,
    /// The most that may be pinned on any one host
    #[arg(long, value_name = "SIZE", value_parser = sizes::budget)]
    host_budget: Option<u64>,
    /// The most that may be in use on any one device, without what PyTorch and NVTX pools keep idle
    #[arg(long, value_name = "SIZE", value_parser = sizes::budget)]
    in_use_budget: Option<u64>,
    /// The keys of [range.NAME] in cuvet.toml, such as decode:readbacks=0,device=2GiB or warmup:ignore. Repeatable
    #[arg(long = "range", value_name = "NAME:KEYS", value_parser = range)]
    ranges: Vec<(String, RangeSettings)>,
    /// Judge the trace even if a process exited with an error
    #[arg(long)]
    expect_failure: bool,
    #[command(flatten)]
    loops: LoopSettings,
}

/// For the commands that can take a part of a trace.
#[derive(clap::Args, Default)]
pub struct Part {
    /// Take only what happened from this long after the first call: seconds, or a time such as 500ms or 10m
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<Duration>,
    /// Take only what happened until this long after the first call
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Duration>,
    /// Take only what happened while a process was in this NVTX range or annotation; a number may follow NAME
    #[arg(long, value_name = "NAME")]
    within: Option<String>,
}

impl Part {
    pub fn of(&self, mut options: Options) -> anyhow::Result<Options> {
        let time = self.from.map_or(0, nanos)..self.until.map_or(u64::MAX, nanos);
        anyhow::ensure!(!time.is_empty(), "--until must be later than --from, and than 0");
        options.selection = Selection { time: self.from.or(self.until).map(|_| time), range: self.within.clone() };
        Ok(options)
    }
}

/// For every command that shows loops.
#[derive(clap::Args, Default)]
pub struct LoopSettings {
    /// How many runs make a loop [default: 4]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(2..))]
    min_runs: Option<u64>,
    /// In what share of a loop's runs a pattern must occur to be "per run" [default: 25]
    #[arg(long, value_name = "PERCENT", value_parser = value_parser!(u8).range(1..=100))]
    per_run_percent: Option<u8>,
    /// The NVTX range or annotation that marks each turn of the main loop; a number may follow NAME
    #[arg(long, value_name = "NAME")]
    loop_range: Option<String>,
    /// A file or function that is not the program's own, such as 'vendor/*' or to_numpy: findings name its caller. Repeatable
    #[arg(long, value_name = "PATTERN")]
    library_code: Vec<String>,
}

impl Args {
    /// The arguments of `cuvet analyze TRACE [--budget BYTES]`.
    pub fn of(trace: impl Into<PathBuf>, budget: Option<u64>) -> Self {
        let rules = RuleSettings { budget, ..RuleSettings::default() };
        let (part, output) = Default::default();
        Self { traces: vec![trace.into()], rules, part, output, require_resident: false, jobs: None }
    }
}

impl RuleSettings {
    pub fn options(&self) -> Options {
        self.over(Options::default())
    }

    /// `options`, with what the command line gives in place of its own.
    pub fn over(&self, options: Options) -> Options {
        let mut options = self.loops.over(options);
        if self.budget.is_some() {
            options.budget = self.budget;
            options.device_budgets.clear();
        }
        options.expect_failure |= self.expect_failure;
        options.host_budget = self.host_budget.or(options.host_budget);
        options.in_use_budget = self.in_use_budget.or(options.in_use_budget);
        for (name, settings) in &self.ranges {
            options.ranges.entry(name.clone()).and_modify(|known| known.join(settings)).or_insert(settings.clone());
        }
        options
    }
}

impl LoopSettings {
    pub fn over(&self, mut options: Options) -> Options {
        options.min_runs = self.min_runs.unwrap_or(options.min_runs);
        options.per_run_percent = self.per_run_percent.unwrap_or(options.per_run_percent);
        options.loop_range = self.loop_range.clone().or(options.loop_range);
        options.library_code.extend_from_slice(&self.library_code);
        options
    }
}

/// A name may have colons of its own.
fn range(text: &str) -> Result<(String, RangeSettings), String> {
    let parts = text.rsplit_once(':').filter(|(name, _)| !name.is_empty());
    let (name, keys) = parts.ok_or("give a name, a colon and keys, such as decode:readbacks=0 or warmup:ignore")?;
    Ok((name.to_owned(), keys.parse()?))
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut options = args.part.of(args.rules.options())?;
    options.require_resident = args.require_resident;
    let jobs = args.jobs.or_else(|| std::thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN);
    let Analysis { report, without_calls, .. } =
        progress::during(&args.traces, || cuvet_analyzer::analyze(&args.traces, &options, jobs))?;

    render::print(&report, &args.traces, &args.output)?;
    if report.verdict == Verdict::Failed {
        return Ok(ExitCode::FAILURE);
    }
    if let Some(trace) = without_calls.first() {
        // Among several traces, each gap begins with its own.
        let prefix = if args.traces.len() > 1 { format!("{}: ", trace.display()) } else { String::new() };
        let gap = report.incomplete_because.iter().find_map(|gap| gap.strip_prefix(&prefix));
        bail!(NoCalls { trace: trace.clone(), gap: gap.map(str::to_owned) });
    }
    if let Some(why) = report.no_evidence {
        bail!("{why}");
    }
    if let Some(gap) = report.incomplete_because.first() {
        bail!("the trace is incomplete, so it cannot show that there is no error: {gap}");
    }
    Ok(ExitCode::SUCCESS)
}

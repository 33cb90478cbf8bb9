//! `cuvet report`: one self-contained HTML page.

use super::analyze::{Part, RuleSettings};
use super::check::{Settings, measure_as};
use crate::destination::Destination;
use crate::html::{self, Page};
use crate::input;
use crate::text::tell;
use anyhow::{Context, Result, anyhow, ensure};
use cuvet_analyzer::gate::{self, Baseline, Config, Project};
use cuvet_analyzer::rows::Rows;
use cuvet_analyzer::views::{overview::Overview, timeline::Timeline};
use cuvet_analyzer::{Options, Report};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// Traces of any kind that `analyze` takes
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// The page. An earlier file there is replaced
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Show what changed since this baseline, or this earlier trace
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    rules: RuleSettings,
    #[command(flatten)]
    part: Part,
    /// Give a failing verdict unless there is a loop, and every loop is resident
    #[arg(long)]
    require_resident: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (config, project) = args.settings.load()?;
    let config_path = args.settings.path(&project);
    let inputs = Vec::from_iter(args.traces.iter().chain(&args.baseline).chain(&config_path).cloned());
    let destination = Destination::of_view(&args.output, &inputs)?;
    let mut options = args.part.of(args.rules.over(config.options()))?;
    options.require_resident |= args.require_resident;

    let (traces, _copies) = input::rereadable(&args.traces)?;
    let judged = (config_path.is_some() || args.baseline.is_some())
        .then(|| judge(&args, &traces, &config.with_options(&options), &project))
        .transpose()?;
    let mut overview = Overview::default();
    let outcome = input::read_into(&traces, Rows::new(options.clone()), |row| overview.add(row))?;
    let report = judged.as_ref().unwrap_or(&outcome.report);
    let page = html::render(&Page {
        report,
        outcome: &outcome,
        timelines: &timelines(&overview, report, &traces, &options)?,
        overview: &overview,
        options: &options,
        project: &project,
        traces: &args.traces,
        baseline: args.baseline.as_deref(),
        config: config_path.as_deref(),
    });
    // Not an `io::Error`, which would be excused if it is a broken pipe.
    let cannot_write = |error| anyhow!("cannot write {}: {error}", args.output.display());
    destination.write(|mut file| file.write_all(page.as_bytes()).map_err(cannot_write))?;
    input::warn(&outcome);
    tell(format_args!("wrote {}", args.output.display()));
    Ok(ExitCode::SUCCESS)
}

/// The gate's report, as `check` gives it or, if the baseline is a trace, `diff`.
fn judge(args: &Args, traces: &[PathBuf], config: &Config, project: &Project) -> Result<Report> {
    let measure = || measure_as(traces, &args.traces, config);
    let Some(name) = &args.baseline else { return Ok(gate::check(measure()?, None, config, project)) };
    ensure!(name.exists(), "there is no baseline at {}: `cuvet check --update-baseline` writes one", name.display());
    let (paths, _copies) = input::rereadable(args.baseline.as_slice())?;
    if Baseline::is_at(&paths[0]) {
        let baseline = Baseline::load(&paths[0])?;
        return Ok(gate::check(measure()?, Some(&baseline), config, project));
    }
    let old =
        measure_as(&paths, args.baseline.as_slice(), config).context("the baseline is neither TOML nor a trace")?;
    Ok(gate::diff(&old, measure()?, config, project))
}

/// Which run is typical is known only at a trace's end, so the traces that have one are read again.
fn timelines(overview: &Overview, report: &Report, traces: &[PathBuf], options: &Options) -> Result<Vec<Timeline>> {
    let drawn = html::drawn_loops(report).filter_map(|entry| Some((entry, overview.runs.typical(entry)?)));
    let mut timelines = Vec::from_iter(drawn.map(|(entry, run)| Timeline::new(&entry.name, run)));
    for (trace, number) in traces.iter().zip(1..) {
        let mut wanted = Vec::from_iter(timelines.iter_mut().filter(|it| it.run.process.trace == number));
        if !wanted.is_empty() {
            input::read_into(std::slice::from_ref(trace), Rows::new(options.clone()), |row| {
                wanted.iter_mut().for_each(|timeline| timeline.add(row));
            })?;
        }
    }
    Ok(timelines)
}

//! `cuvet export`: traces as Parquet tables, or as a Perfetto timeline.

use super::analyze::{Part, RuleSettings};
use crate::destination::Destination;
use crate::input;
use crate::perfetto::Timeline;
use crate::text::tell;
use anyhow::{Context, Result};
use cuvet_analyzer::Options;
use cuvet_analyzer::rows::{Outcome, Rows};
use std::io::BufWriter;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// Traces of any kind that `analyze` takes
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// What to write
    #[arg(long, value_enum, value_name = "FORMAT", ignore_case = true)]
    to: Format,
    /// The folder for Parquet, or the file for Perfetto. An earlier export there is replaced
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    #[command(flatten)]
    part: Part,
    #[command(flatten, next_help_heading = "Findings")]
    rules: RuleSettings,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A folder of tables, for DuckDB, Polars or Spark
    Parquet,
    /// A timeline, for ui.perfetto.dev
    Perfetto,
}

const POLARS_FAILED: &str = "the export failed; if it lacked memory or threads, allow more (see `ulimit -d -v -u`)";

pub fn run(args: Args) -> Result<ExitCode> {
    let options = args.part.of(args.rules.options())?;
    let outcome = match args.to {
        // polars panics if it can start no thread.
        Format::Parquet => std::panic::catch_unwind(|| parquet(&args, &options)).ok().context(POLARS_FAILED)??,
        Format::Perfetto => perfetto(&args, &options)?,
    };
    input::warn(&outcome);
    tell(format_args!("wrote {}", args.output.display()));
    Ok(ExitCode::SUCCESS)
}

fn perfetto(args: &Args, options: &Options) -> Result<Outcome> {
    let cannot_write = || format!("cannot write {}", args.output.display());
    Destination::of_view(&args.output, &args.traces)?.write(|file| {
        let mut timeline = Timeline::new(BufWriter::new(file));
        let outcome =
            input::read(&args.traces, Rows::new(options.clone()), |row| timeline.add(row).with_context(cannot_write))?;
        timeline.finish(&outcome.report, &outcome.caveats()).with_context(cannot_write)?;
        Ok(outcome)
    })
}

#[cfg(feature = "tables")]
fn parquet(args: &Args, options: &Options) -> Result<Outcome> {
    use crate::interruption::undisturbed;
    use cuvet_analyzer::rows::{Row, RunIndex};
    let cannot_write = || format!("cannot write {}", args.output.display());
    let folder = crate::table_folder::TableFolder::open(&args.output)?;
    let mut export = cuvet_tables::Export::new(&folder.staging());
    // A call's run is known only once the loop around it has been seen, so a first reading finds the runs.
    let ((traces, _copies), mut runs) = (input::rereadable(&args.traces)?, RunIndex::default());
    let first = input::read_into(&traces, Rows::new(options.clone()), |row| {
        if let Row::Run(run) = row {
            runs.add(run);
        }
    })?;
    let outcome =
        input::read(&traces, Rows::new(options.clone()).with_runs(runs, &first.report).with_readings(), |row| {
            undisturbed(|| export.add(row)).with_context(cannot_write)
        })?;
    let report = &outcome.report;
    let files = undisturbed(|| export.finish(report)).with_context(cannot_write)?;
    folder.commit(&serde_json::json!({
        "schema": 1, "complete": report.complete, "simulated": report.simulated, "caveats": outcome.caveats(),
        "traces": Vec::from_iter(args.traces.iter().map(|path| path.to_string_lossy())),
        "summary": report.summary, "not_checked": report.not_checked, "files": files,
    }))?;
    Ok(outcome)
}

#[cfg(not(feature = "tables"))]
fn parquet(_: &Args, _: &Options) -> Result<Outcome> {
    anyhow::bail!("Parquet needs the `tables` feature, which this cuvet lacks: build it without --no-default-features")
}

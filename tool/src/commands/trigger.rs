//! `cuvet trigger`: opens or closes the capture window of a recording that is under way.

use crate::recording::window::link_beside;
use crate::text::tell;
use anyhow::{Context, Result, ensure};
use cuvet_traces::spool::window::{self, Window};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// A `record` that was killed leaves its link behind.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Args {
    /// The files that `cuvet record` is to write, or CUVET_OUTPUT folders
    #[arg(value_name = "TRACE", default_value = "trace.cuvet")]
    traces: Vec<PathBuf>,
    /// End the window, and wait for the trace to be written
    #[arg(long)]
    stop: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let windows = args.traces.iter().map(|trace| find(trace)).collect::<Result<Vec<_>>>()?;
    for (window, trace) in windows.iter().zip(&args.traces) {
        let name = trace.display();
        ensure!(window::now() < window.times().closes, "the window of {name} has ended; a recording has only one");
        if args.stop {
            window.stop();
            tell(format_args!("ended the window of {name}"));
        } else {
            ensure!(window.trigger(), "the window of {name} waits for no trigger; to end it, pass --stop");
            tell(format_args!("triggered the window of {name}"));
        }
    }
    let since = Instant::now();
    for trace in args.traces.iter().filter(|_| args.stop) {
        while link_beside(trace).is_symlink() {
            ensure!(
                since.elapsed() < PATIENCE,
                "{} is not written yet; see whether its `cuvet record` still runs",
                trace.display()
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn find(trace: &Path) -> Result<Window> {
    // Earlier runs may have left theirs in a folder. The name is the time of the start.
    let files = trace.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let latest = files.filter(|it| it.extension().is_some_and(|it| it == window::EXTENSION)).max();
    let path = latest.or_else(|| link_beside(trace).canonicalize().ok()).with_context(|| {
        format!(
            "nothing is recording a window into {}, or its window has ended; give the -o of a running `cuvet record` that has --trigger, \
             --delay or --duration",
            trace.display()
        )
    })?;
    let open = || Window::open(&path, path.metadata()?.uid());
    open().with_context(|| format!("cannot open {}; run this as the user who records", path.display()))
}

//! The capture window of `record`, and the link beside the output by which `cuvet trigger` finds it.

use super::spool_folder::SpoolFolder;
use crate::destination::Destination;
use crate::text::tell;
use anyhow::{Context, Result, anyhow};
use cuvet_traces::spool::window::{self, DELAY, DURATION, Plan, START, TRIGGER, Trigger, Window};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A call that ended inside the window has been published this long after it.
const GRACE_NANOS: u64 = 50_000_000;

#[derive(clap::Args, Clone, Default)]
pub struct WindowOptions {
    /// Record only from this long after the start: seconds, or a time such as 500ms, 10m or 2h
    #[arg(long, value_name = "TIME", value_parser = |text: &str| window::parse_time(text).map(|_| text.to_owned()))]
    delay: Option<String>,
    /// Record for this long, and then write the trace while the command runs on
    #[arg(long, value_name = "TIME", value_parser = |text: &str| window::parse_duration(text).map(|_| text.to_owned()))]
    duration: Option<String>,
    /// Record only once `cuvet trigger` is run, or the program enters this NVTX range; with no --duration, to its end
    #[arg(long, value_name = "command|range:NAME", value_parser = |text: &str| text.parse::<Trigger>().map(|_| text.to_owned()))]
    trigger: Option<String>,
}

impl WindowOptions {
    /// Gives `command` the variables, and gives what they and cuvet's own environment ask for.
    pub fn apply(&self, command: &mut Command) -> Result<Option<Plan>> {
        let options = [(DELAY, &self.delay), (DURATION, &self.duration), (TRIGGER, &self.trigger)];
        command.envs(options.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))));
        let given = |name: &str| options.iter().find(|it| it.0 == name).and_then(|it| it.1.clone());
        Plan::read(|name| given(name).or_else(|| std::env::var(name).ok())).map_err(|error| anyhow!(error))
    }
}

pub struct RecordingWindow {
    window: Window,
    plan: Plan,
    link: Option<PathBuf>,
}

pub fn link_beside(output: &Path) -> PathBuf {
    let name = [".".as_ref(), output.file_name().unwrap_or_default(), ".window".as_ref()];
    output.with_file_name(OsString::from_iter(name))
}

impl RecordingWindow {
    /// The caller holds the destination's lock.
    pub fn begin(plan: Plan, spools: &SpoolFolder, destination: &Destination, command: &mut Command) -> Result<Self> {
        let start = window::now();
        let cannot_write = || format!("cannot write in {}", spools.name().display());
        let window = Window::create(spools.path(), spools.owner(), start, &plan).with_context(cannot_write)?;
        command.env(START, start.to_string());
        let link = destination.file().map(link_beside).filter(|link| {
            let _ = std::fs::remove_file(link);
            std::os::unix::fs::symlink(window::path_in(spools.name(), start), link).is_ok()
        });
        if plan.trigger == Some(Trigger::Command) {
            let place = destination.file().filter(|_| link.is_some()).unwrap_or(spools.name());
            tell(format_args!("to start recording, run: cuvet trigger {}", place.display()));
        }
        Ok(Self { window, plan, link })
    }

    pub fn has_ended(&self) -> bool {
        window::now() >= self.window.times().closes.saturating_add(GRACE_NANOS)
    }

    /// Why the trace has no window in it, if it has none.
    pub fn why_unopened(&self) -> Option<String> {
        let times = self.window.times();
        let why = match &self.plan.trigger {
            _ if times.opens < times.closes.min(window::now()) => return None,
            _ if times.closes <= window::now() => "`cuvet trigger --stop` came first".into(),
            Some(Trigger::Range(name)) => format!("the command did not enter an NVTX range `{name}` after any delay"),
            Some(Trigger::Command) if times.opens == u64::MAX => "the command ended before `cuvet trigger`".into(),
            _ => "the command ended during the delay".into(),
        };
        Some(format!("the window never opened: {why}"))
    }
}

impl Drop for RecordingWindow {
    fn drop(&mut self) {
        let _ = self.link.as_ref().map(std::fs::remove_file);
    }
}

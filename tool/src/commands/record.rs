//! `cuvet record`: runs a command under the shim, and packs what it leaves.

use crate::destination::Destination;
use crate::render::text::count;
use crate::roll::{self, Roll};
use crate::spool_folder::SpoolFolder;
use crate::{injected, launcher, packing, sizes, tell, upkeep};
use anyhow::{Context, Result};
use cuvet_traces::library::{Library, UnknownLibrary};
use cuvet_traces::spool::Folder;
use cuvet_traces::{Ending, Fact};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

#[derive(clap::Args)]
pub struct Args {
    /// The trace file to write
    #[arg(short, long, value_name = "FILE", default_value = "trace.cuvet")]
    pub output: PathBuf,
    #[command(flatten)]
    pub options: Options,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
    /// Sends what the command prints to standard error.
    #[arg(skip)]
    pub diverted: bool,
    /// `output` is a working file.
    #[arg(skip)]
    pub is_temporary: bool,
}

#[derive(clap::Args, Clone, Default)]
pub struct Options {
    /// The libcuda.so.1 (or its folder) to use in place of the system's, or `sim` for the simulated driver
    #[arg(long, value_name = "PATH|sim")]
    driver: Option<PathBuf>,
    /// Hash the bytes of each upload, for the rule `upload-per-run`
    #[arg(long)]
    hash_uploads: bool,
    /// Wait after each launch outside a capture, to pin a device fault on one kernel
    #[arg(long)]
    sync_launches: bool,
    #[command(flatten)]
    instrument: crate::instrument_options::InstrumentOptions,
    /// Put a canary of this size after each allocation, to catch any kernel that writes past the end
    #[arg(long, value_name = "SIZE", value_parser = sizes::redzone)]
    redzone: Option<u64>,
    /// Measure device time for launches, copies and fills, with events
    #[arg(long)]
    gpu_times: bool,
    /// Take no call stacks: calls cost less, and findings name no source line
    #[arg(long)]
    no_stacks: bool,
    /// The libraries to record beside the driver: some of nvrtc, cublas, cusparse, cutensor and nccl [default: all]
    #[arg(long, value_name = "LIST|none", value_parser = library_list)]
    libraries: Option<String>,
    /// Record the ranges of Python's `nvtx` package, which then checks its arguments and may raise
    #[arg(long)]
    python_nvtx: bool,
    #[command(flatten)]
    keep: packing::KeepParameters,
    /// Stop recording, and mark the trace incomplete, before it takes more of the disk than this; the command runs on
    #[arg(long, value_name = "SIZE", value_parser = sizes::limit)]
    max_size: Option<u64>,
    /// How long to wait for processes that the command leaves running
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_LINGER)]
    linger: u64,
}

const DEFAULT_LINGER: u64 = 2;
const SIMULATED: &str = "sim";
const LIBRARIES: &str = "CUVET_LIBRARIES";

fn library_list(list: &str) -> Result<String, UnknownLibrary> {
    Library::parse_list(list).map(|_| list.into())
}

impl Options {
    /// Gives `command` the shim, the driver, and each option as its variable.
    fn apply(&self, command: &mut Command) -> Result<()> {
        let on = |is_on: bool| is_on.then(|| "1".to_owned());
        let variables = [
            ("CUVET_HASH_UPLOADS", on(self.hash_uploads)),
            ("CUVET_SYNC_LAUNCHES", on(self.sync_launches)),
            ("CUVET_GPU_TIMES", on(self.gpu_times)),
            ("CUVET_PYTHON_NVTX", on(self.python_nvtx)),
            ("CUVET_STACKS", self.no_stacks.then(|| "0".to_owned())),
            ("CUVET_REDZONE", self.redzone.map(|bytes| bytes.to_string())),
            ("CUVET_MAX_SIZE", self.max_size.map(|bytes| bytes.to_string())),
            (LIBRARIES, self.libraries.clone()),
        ];
        command.envs(variables.into_iter().filter_map(|(name, value)| Some((name, value?))));
        if let Some(list) = std::env::var_os(LIBRARIES).filter(|list| self.libraries.is_none() && !list.is_empty()) {
            library_list(&list.to_string_lossy()).context(LIBRARIES)?;
        }
        self.instrument.apply(command)?;
        prepend(command, "LD_PRELOAD", &injected::shim()?);
        match &self.driver {
            Some(driver) if driver.as_os_str() == SIMULATED => {
                prepend(command, "LD_LIBRARY_PATH", &injected::simulated_driver_folder()?);
            }
            Some(driver) => prepend(command, "LD_LIBRARY_PATH", &injected::driver_folder(driver)?),
            None => {}
        }
        Ok(())
    }
}

impl Args {
    pub fn of(output: PathBuf, is_temporary: bool, simulated: bool, command: Vec<OsString>) -> Self {
        let options =
            Options { driver: simulated.then(|| SIMULATED.into()), linger: DEFAULT_LINGER, ..Options::default() };
        Self { output, options, command, diverted: false, is_temporary }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    record(&args).map(launcher::end_as)
}

/// Returns how the command ended. Once it has started, cuvet's own troubles are told and, short of a
/// lack of memory, do not change that.
pub fn record(args: &Args) -> Result<Ending> {
    let destination = Destination::of_trace(&args.output, &[])?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]).env("CUVET_QUIET", "1");
    args.options.apply(&mut command)?;
    if args.diverted {
        command.stdout(std::io::stderr());
    }
    let mut spools = SpoolFolder::create(&destination.folder())
        .with_context(|| format!("cannot write in {}; choose another place with -o", destination.folder().display()))?;
    command.env("CUVET_OUTPUT", spools.name());
    let roll = Roll::create().ok();
    command.env(roll::VARIABLE, roll.as_ref().map_or(Path::new(""), Roll::path));
    let folder = Folder::new(spools.path());
    let mut child = match launcher::start(command) {
        Ok(child) => child,
        Err(error) => {
            tell(format_args!("error: cannot run {}: {error}", args.command[0].display()));
            let _ = std::fs::remove_dir_all(spools.name());
            // A shell's codes.
            return Ok(Ending::Exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    destination.discard_old();
    let ending = upkeep::during(&mut spools, || launcher::wait(&mut child))?;
    spools.follow();
    spools.mark_finished();
    folder.note_reaped(child.id(), ending);
    launcher::allow_interruption();
    let survivors = await_survivors(spools.name(), Duration::from_secs(args.options.linger));
    spools.follow();
    let missing = roll.map_or(0, |roll| roll.count_missing(spools.name(), spools.path()));
    finish(args, &destination, &spools, missing, ending, &survivors);
    Ok(ending)
}

fn finish(
    args: &Args,
    destination: &Destination,
    spools: &SpoolFolder,
    missing: usize,
    ending: Ending,
    survivors: &[u32],
) {
    let words: Vec<_> = args.command.iter().map(|word| word.to_string_lossy()).collect();
    let command = Fact::Command { command: words.iter().map(AsRef::as_ref).collect(), ending };
    let place = spools.place();
    let loss = (missing > 0).then(|| describe_loss(missing, spools));
    let facts = Vec::from_iter([command].into_iter().chain(loss.as_deref().map(|reason| Fact::Gap { reason })));
    let contents = match (packing::pack(spools.path(), facts, destination, args.options.keep), &place) {
        (Ok(contents), _) => contents,
        (Err(error), None) => return tell(format_args!("error: {error:#}; the folder of spools is gone too")),
        (Err(error), Some(kept)) => {
            if let Some(loss) = loss {
                spools.mark_unfinished();
                tell(format_args!("warning: the trace is incomplete: {loss}"));
            }
            let kept = kept.to_string_lossy();
            let error = format!("{error:#}").replace(&*spools.path().to_string_lossy(), &kept);
            return tell(format_args!(
                "error: {error}. What was recorded, which may be incomplete, is kept in {kept}: give that folder to \
                 `cuvet analyze` or `cuvet pack`"
            ));
        }
    };
    contents.tell((!args.is_temporary).then_some(&args.output));
    if matches!(ending, Ending::Exit(1..)) && contents.uses_nvtx {
        tell(
            "note: the command failed, and it uses NVTX, whose bindings may run more code under a tool. If it fails \
             only under cuvet, set NVTX_INJECTION64_PATH=none",
        );
    }
    if contents.calls == 0 && !contents.is_incomplete() {
        tell(
            "warning: no CUDA call was recorded. The command may make none, find no driver (see `cuvet doctor`), be \
             statically linked or setuid, or clear LD_PRELOAD",
        );
    }
    if !survivors.is_empty() {
        tell(format_args!(
            "warning: the command left processes {survivors:?} running, and what they do from now on is not in the \
             trace; --linger waits longer"
        ));
    }
    if !survivors.is_empty() && contents.is_incomplete() {
        tell(format_args!("they go on recording in {}", spools.name().display()));
    } else if let Some(place) = place
        && let Err(error) = std::fs::remove_dir_all(&place)
    {
        tell(format_args!("warning: cannot remove {}: {error}", place.display()));
    }
}

fn describe_loss(missing: usize, spools: &SpoolFolder) -> String {
    format!(
        "the spools of {} were removed, or could not be made, or are in another folder at {}; give -o a place that \
         neither the command nor another user changes",
        count(missing as u64, "process", "processes"),
        spools.name().display()
    )
}

fn prepend(command: &mut Command, variable: &str, path: &Path) {
    let mut list = OsString::from(path);
    if let Some(rest) = std::env::var_os(variable).filter(|rest| !rest.is_empty()) {
        list.extend([":".into(), rest]);
    }
    command.env(variable, list);
}

/// Waits for the processes that still record into `spools`, and returns those that outlast the wait. They are found
/// by their environment, since adopting orphans would change what `getppid` tells them.
fn await_survivors(spools: &Path, patience: Duration) -> Vec<u32> {
    let marker = [b"CUVET_OUTPUT=", spools.as_os_str().as_bytes()].concat();
    let is_ours = |pid: &u32| {
        let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|variable| variable == marker)
    };
    let scan = || -> Vec<u32> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_ours).collect()
    };
    let (started, mut empty_scans) = (Instant::now(), 0);
    loop {
        let survivors = scan();
        // A process in the middle of `exec` shows no environment, so one empty scan is not enough.
        empty_scans = if survivors.is_empty() { empty_scans + 1 } else { 0 };
        if empty_scans == 2 || started.elapsed() >= patience {
            return survivors;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

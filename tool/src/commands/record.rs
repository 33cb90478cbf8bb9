//! `cuvet record`: runs a command under the shim, and packs what it leaves.

use crate::packing::Destination;
use crate::{injected, launcher, tell, upkeep};
use anyhow::{Context, Result};
use cuvet_traces::library::{Library, UnknownLibrary};
use cuvet_traces::spool::{Folder, UNFINISHED};
use cuvet_traces::{Ending, Fact};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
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
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
    /// Sends what the command prints to standard error.
    #[arg(skip)]
    pub diverted: bool,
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
    #[arg(long, value_name = "SIZE", value_parser = redzone)]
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
    /// Stop recording, and mark the trace incomplete, before it takes more of the disk than this; the command runs on
    #[arg(long, value_name = "SIZE", value_parser = size_limit)]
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

fn redzone(size: &str) -> Result<u64, &'static str> {
    let bytes = parse_size::parse_size(size.trim()).ok().filter(|bytes| (1..=1 << 20).contains(bytes));
    bytes.ok_or("give a size from 1 byte to 1MiB, such as 256 or 4KiB")
}

fn size_limit(text: &str) -> Result<u64, String> {
    match parse_size::parse_size(text.trim()) {
        Ok(0) => Err("a limit must be at least 1 byte; leave the option out for no limit".to_owned()),
        outcome => outcome.map_err(|error| format!("{error}; give bytes, or a size such as 500MiB or \"10 GB\"")),
    }
}

impl Args {
    pub fn of(output: PathBuf, simulated: bool, command: Vec<OsString>) -> Self {
        let options =
            Options { driver: simulated.then(|| SIMULATED.into()), linger: DEFAULT_LINGER, ..Options::default() };
        Self { output, options, command, diverted: false }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    record(&args).map(launcher::end_as)
}

/// Returns how the command ended. Once it has started, cuvet's own troubles are told and do not change that.
pub fn record(args: &Args) -> Result<Ending> {
    let destination = Destination::new(&args.output)?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]).env("CUVET_QUIET", "1");
    let options =
        [("CUVET_HASH_UPLOADS", args.options.hash_uploads), ("CUVET_SYNC_LAUNCHES", args.options.sync_launches)];
    command.envs(options.into_iter().filter(|(_, on)| *on).map(|(variable, _)| (variable, "1")));
    command.envs(args.options.no_stacks.then_some(("CUVET_STACKS", "0")));
    if let Some(list) = &args.options.libraries {
        command.env(LIBRARIES, list);
    } else if let Some(list) = std::env::var_os(LIBRARIES).filter(|list| !list.is_empty()) {
        library_list(&list.to_string_lossy()).context(LIBRARIES)?;
    }
    command.envs(args.options.redzone.map(|bytes| ("CUVET_REDZONE", bytes.to_string())));
    command.envs(args.options.gpu_times.then_some(("CUVET_GPU_TIMES", "1")));
    args.options.instrument.apply(&mut command)?;
    command.envs(args.options.max_size.map(|bytes| ("CUVET_MAX_SIZE", bytes.to_string())));
    if args.diverted {
        command.stdout(std::io::stderr());
    }
    prepend(&mut command, "LD_PRELOAD", &injected::shim()?);
    match &args.options.driver {
        Some(driver) if driver.as_os_str() == SIMULATED => {
            prepend(&mut command, "LD_LIBRARY_PATH", &injected::simulated_driver_folder()?);
        }
        Some(driver) => prepend(&mut command, "LD_LIBRARY_PATH", &injected::driver_folder(driver)?),
        None => {}
    }
    let spools = tempfile::Builder::new()
        .prefix("cuvet-spool-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir_in(destination.folder())
        .map_err(|error| std::io::Error::from(error.kind()))
        .with_context(|| format!("cannot write in {}; choose another place with -o", destination.folder().display()))?;
    command.env("CUVET_OUTPUT", spools.path());
    // A script that is killed between two programs leaves spools that are each complete.
    let unfinished = spools.path().join(UNFINISHED);
    std::fs::write(&unfinished, "").with_context(|| format!("cannot write in {}", destination.folder().display()))?;

    let folder = Folder::new(spools.path());
    let mut child = match launcher::start(command) {
        Ok(child) => child,
        Err(error) => {
            tell(format_args!("error: cannot run {}: {error}", args.command[0].display()));
            // A shell's codes.
            return Ok(Ending::Exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    let spools = spools.keep();
    destination.discard_old();
    let ending = upkeep::during(&spools, || launcher::wait(&mut child))?;
    folder.note_reaped(child.id(), ending);
    let _ = std::fs::remove_file(unfinished);
    launcher::allow_interruption();
    let survivors = await_survivors(&spools, Duration::from_secs(args.options.linger));
    finish(args, &destination, &spools, ending, &survivors);
    Ok(ending)
}

fn finish(args: &Args, destination: &Destination, spools: &Path, ending: Ending, survivors: &[u32]) {
    let words: Vec<_> = args.command.iter().map(|word| word.to_string_lossy()).collect();
    let command = Fact::Command { command: words.iter().map(AsRef::as_ref).collect(), ending };
    let contents = match destination.pack(spools, Some(command)) {
        Ok(contents) => contents,
        Err(error) => {
            let kept = spools.display();
            return tell(format_args!(
                "error: {error:#}. What was recorded, which may be incomplete, is kept in {kept}: give that folder to \
                 `cuvet analyze` or `cuvet pack`"
            ));
        }
    };
    contents.tell(&args.output);
    if matches!(ending, Ending::Exit(1..)) && contents.uses_nvtx {
        tell(
            "note: the command failed, and it uses NVTX, whose bindings may run more code under a tool. If it fails \
             only under cuvet, set NVTX_INJECTION64_PATH=none",
        );
    }
    if contents.calls == 0 {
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
        tell(format_args!("they go on recording in {}", spools.display()));
    } else if let Err(error) = std::fs::remove_dir_all(spools) {
        tell(format_args!("warning: cannot remove {}: {error}", spools.display()));
    }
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

//! `cuvet record`: runs a command under the shim, and packs what it leaves.

use crate::destination::Destination;
use crate::recording::descendants::{Descendants, find_program};
use crate::recording::job::Task;
use crate::recording::output_lock::OutputLock;
use crate::recording::spool_folder::SpoolFolder;
use crate::recording::spool_manifest::{self, Entries, SpoolManifest};
use crate::recording::window::{RecordingWindow, WindowOptions};
use crate::recording::{compaction, instrument_options, launcher, output_name, packing};
use crate::render::text::count;
use crate::text::tell;
use crate::{exit, injected, sizes};
use anyhow::{Context, Result};
use cuvet_traces::library::{Library, UnknownLibrary};
use cuvet_traces::spool::executable::{ASAN_OPTION, Executable, Linkage};
use cuvet_traces::spool::{self, Folder};
use cuvet_traces::{Ending, Fact};
use std::ffi::{CString, OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// The trace file to write. %p is cuvet's process id, %h the host, %q{VAR} a variable's value, and %% a %
    #[arg(short, long, value_name = "FILE", default_value = output_name::default(), value_parser = output_name::parser())]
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
    instrument: instrument_options::InstrumentOptions,
    /// Put a canary of this size after each allocation, to catch any kernel that writes past the end
    #[arg(long, value_name = "SIZE", value_parser = sizes::redzone)]
    redzone: Option<u64>,
    /// End each allocation at unmapped addresses, so that any kernel faults on an overrun or a use after free
    #[arg(long)]
    guard: bool,
    /// Watch pinned memory while copies use it, for the rule `host-race`
    #[arg(long)]
    check_host: bool,
    /// Measure device time for launches, copies and fills, with events
    #[arg(long)]
    gpu_times: bool,
    /// Take no call stacks: calls cost less, and findings name no source line
    #[arg(long)]
    no_stacks: bool,
    /// The libraries to record beside the driver: some of nvrtc, cublas, cudnn, cusparse, cutensor and nccl [default: all]
    #[arg(long, value_name = "LIST|none", value_parser = library_list)]
    libraries: Option<String>,
    /// Record the ranges of Python's `nvtx` package, which then checks its arguments and may raise
    #[arg(long)]
    pub python_nvtx: bool,
    #[command(flatten)]
    keep: packing::KeepParameters,
    /// Stop recording, and mark the trace incomplete, before it takes more of the disk than this; the command runs on
    #[arg(long, value_name = "SIZE", value_parser = sizes::limit)]
    max_size: Option<u64>,
    #[command(flatten)]
    window: WindowOptions,
    /// Write no trace, since `cuvet judge` reads the spools meanwhile
    #[arg(long, hide = true)]
    discard: bool,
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
            ("CUVET_GUARD", on(self.guard)),
            ("CUVET_CHECK_HOST", on(self.check_host)),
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
        prepend(command, "LD_PRELOAD", injected::shim()?.as_ref());
        let folder = match &self.driver {
            Some(driver) if driver.as_os_str() == SIMULATED => injected::simulated_driver_folder()?,
            Some(driver) => injected::driver_folder(driver)?,
            None => return Ok(()),
        };
        prepend(command, "LD_LIBRARY_PATH", folder.as_ref());
        command.env("CUVET_DRIVER_FOLDER", folder);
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
    record(&args).map(exit::end_as)
}

pub fn record(args: &Args) -> Result<Ending> {
    let destination = Destination::of_trace(&args.output, &[])?;
    let _lock = OutputLock::take(&destination)?;
    record_into(args, &destination)
}

/// Returns how the command ended. Once it has started, cuvet's own troubles are told and, short of a
/// lack of memory, do not change that. The caller holds the destination's lock.
pub fn record_into(args: &Args, destination: &Destination) -> Result<Ending> {
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]).env("CUVET_QUIET", "1");
    args.options.apply(&mut command)?;
    let plan = args.options.window.apply(&mut command)?;
    if args.diverted {
        command.stdout(std::io::stderr());
    }
    let mut spools = SpoolFolder::create(&destination.folder())
        .with_context(|| format!("cannot write in {}; choose another place with -o", destination.folder().display()))?;
    command.env("CUVET_OUTPUT", spools.name());
    let manifest = SpoolManifest::create(&destination.folder()).ok();
    command.env(spool_manifest::VARIABLE, manifest.as_ref().map_or(Path::new(""), SpoolManifest::path));
    command.env("CUVET_REAPER", std::process::id().to_string());
    let window = plan.map(|plan| RecordingWindow::begin(plan, &spools, destination, &mut command)).transpose()?;
    let unrecorded = suit_to_program(&mut command);
    let mut descendants = Descendants::adopt(Folder::new(spools.path()));
    let mut launched = match launcher::start(command) {
        Ok(launched) => launched,
        Err(error) => {
            tell(format_args!("error: cannot run {}: {error}", args.command[0].display()));
            let _ = std::fs::remove_dir_all(spools.name());
            // A shell's codes.
            return Ok(Ending::Exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    destination.discard_old();
    let has_window_ended = || window.as_ref().is_some_and(RecordingWindow::has_ended);
    let ending = compaction::during(&mut spools, || launched.wait(&mut descendants, has_window_ended));
    spools.follow();
    let lacks = |mut entries: Entries, descendants: &Descendants, spools: &SpoolFolder| {
        unrecorded.into_iter().for_each(|(kind, program)| entries.add(kind, program));
        let gaps = lacking_spools(&entries, spools).chain(descendants.unrecorded(&entries));
        let gaps = gaps.chain(window.as_ref().and_then(RecordingWindow::why_unopened));
        (Vec::from_iter(gaps), descendants.blind_spot(&entries))
    };
    let Some(ending) = ending else {
        let entries = manifest.as_ref().map_or_else(Entries::default, SpoolManifest::entries);
        let (gaps, blind_spot) = lacks(entries, &descendants, &spools);
        tell("the window has ended, and the command runs on");
        let endings = (Ending::Unseen, launched.interruption);
        let is_written = write_trace(args, destination, &spools, endings, (&gaps, blind_spot.as_deref()));
        // `cuvet trigger --stop` waits for its link to go.
        drop(window);
        let ending = launched.wait(&mut descendants, || false).unwrap_or(Ending::Unseen);
        manifest.map(SpoolManifest::close);
        is_written.then(|| remove(&spools));
        return Ok(ending);
    };
    launcher::allow_interruption();
    let survivors = descendants.linger(Duration::from_secs(args.options.linger)).filter(|_| !has_window_ended());
    spools.follow();
    spools.mark_finished();
    if args.options.discard {
        remove(&spools);
        return Ok(ending);
    }
    let entries = manifest.map_or_else(Entries::default, SpoolManifest::close);
    let (has_survivors, (mut gaps, blind_spot)) = (survivors.is_some(), lacks(entries, &descendants, &spools));
    gaps.extend(survivors);
    drop(descendants);
    if !write_trace(args, destination, &spools, (ending, launched.interruption), (&gaps, blind_spot.as_deref())) {
        return Ok(ending);
    }
    if has_survivors {
        // Their own gap closes as they end, and any other does not.
        if gaps.len() > 1 {
            spools.mark_unfinished();
        }
        tell(format_args!("the processes that are left go on recording in {}", spools.name().display()));
    } else {
        remove(&spools);
    }
    Ok(ending)
}

/// Does for the command what the shim does for its children. Gives its entry in the manifest if it runs unrecorded.
fn suit_to_program(command: &mut Command) -> Option<(u8, PathBuf)> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let program = find_program(command.get_program(), &path, &std::env::current_dir().ok()?)?;
    let name = CString::new(program.as_os_str().as_bytes()).ok()?;
    match Executable::open(libc::AT_FDCWD, name.as_ptr())?.linkage() {
        Linkage::Dynamic => None,
        Linkage::AddressSanitizer => {
            prepend(command, "ASAN_OPTIONS", OsStr::from_bytes(ASAN_OPTION.to_bytes()));
            None
        }
        Linkage::Static => Some((spool::manifest::STATIC, program)),
        Linkage::Privileged => Some((spool::manifest::UNRECORDED, program)),
        Linkage::Foreign => {
            command.env("LD_PRELOAD", std::env::var_os("LD_PRELOAD").unwrap_or_default());
            Some((spool::manifest::UNRECORDED, program))
        }
    }
}

/// Gives whether it was written. If not, the spools are to be kept.
fn write_trace(
    args: &Args,
    destination: &Destination,
    spools: &SpoolFolder,
    (ending, interruption): (Ending, Option<i32>),
    (gaps, blind_spot): (&[String], Option<&str>),
) -> bool {
    let words: Vec<_> = args.command.iter().map(|word| word.to_string_lossy()).collect();
    let command = Fact::Command { command: words.iter().map(AsRef::as_ref).collect(), ending };
    let place = spools.place();
    let lack = blind_spot.map(|reason| Fact::Lacks { aspect: cuvet_traces::Aspect::Processes, reason });
    let tasks = Task::all();
    let mut facts = Vec::from_iter(tasks.iter().map(Task::fact).chain([command]).chain(lack));
    facts.extend(interruption.map(|signal| Fact::Interrupted { signal }));
    facts.extend(gaps.iter().map(|reason| Fact::Gap { reason }));
    let contents = match (packing::pack(spools.path(), facts, destination, args.options.keep), &place) {
        (Ok(contents), _) => contents,
        (Err(error), None) => {
            tell(format_args!("error: {error:#}; the folder of spools is gone too"));
            return false;
        }
        (Err(error), Some(kept)) => {
            for gap in gaps {
                spools.mark_unfinished();
                tell(format_args!("warning: the trace is incomplete: {gap}"));
            }
            let kept = kept.to_string_lossy();
            let error = format!("{error:#}").replace(&*spools.path().to_string_lossy(), &kept);
            tell(format_args!(
                "error: {error}. What was recorded, which may be incomplete, is kept in {kept}: give that folder to \
                 `cuvet analyze` or `cuvet pack`"
            ));
            return false;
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
        tell("warning: no CUDA call was recorded. The command may make none, or find no driver (see `cuvet doctor`)");
    }
    true
}

fn remove(spools: &SpoolFolder) {
    if let Some(place) = spools.place()
        && let Err(error) = std::fs::remove_dir_all(&place)
    {
        tell(format_args!("warning: cannot remove {}: {error}", place.display()));
    }
}

/// The gaps for processes that are in the manifest and not in the folder.
fn lacking_spools(entries: &Entries, spools: &SpoolFolder) -> impl Iterator<Item = String> {
    let processes = |number: usize| (number > 0).then(|| count(number as u64, "process", "processes"));
    let missing = processes(entries.count_missing(spools.name(), spools.path())).map(|processes| {
        format!(
            "the spools of {processes} were removed, or could not be made, or are in another folder at {}; give -o a \
             place that neither the command nor another user changes",
            spools.name().display()
        )
    });
    let elsewhere = processes(entries.count_elsewhere(spools.name())).map(|processes| {
        format!("the calls of {processes} went elsewhere, as the command set CUVET_OUTPUT or ran `cuvet record` itself")
    });
    missing.into_iter().chain(elsewhere)
}

fn prepend(command: &mut Command, variable: &str, item: &OsStr) {
    let mut list = OsString::from(item);
    if let Some(rest) = std::env::var_os(variable).filter(|rest| !rest.is_empty()) {
        list.extend([":".into(), rest]);
    }
    command.env(variable, list);
}

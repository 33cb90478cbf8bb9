//! Reads a trace of any kind, known by its content, as the events that the shim would have written.
//!
//! A profiler's file is unsorted, so its reader first reduces it to a compact `Profile`. `translate` then joins calls
//! with what the device did, and yields events in time order.

mod accel_sim;
mod api;
mod compressed;
mod cupti;
mod footprints;
mod foreign;
mod json_stream;
mod kernel_code;
mod kineto;
mod nsys;
mod profile;
pub mod progress;
mod snapshot;
mod source_checksums;
pub mod source_files;
mod stacks;
mod symbols;
mod threads;
mod translate;
mod waits;

use cuvet_traces::{Event, Fact, Origin, Probe, ReadError};
use foreign::Foreign;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

const SQLITE: &[u8] = b"SQLite format 3\0";
const NSYS_REPORT: &[u8] = b"NVIDIA Tegra Profiler Report";
/// Enough to get past the white space before a JSON document, and to know a [`Foreign`] file.
const HEAD_BYTES: usize = 256;

const FOLDER_OF_PROFILES: &str =
    "holds no spool files; if it has a profiler's files, give their names and not the folder's";

pub(crate) type Visitor<'a> = dyn FnMut(Origin, &Event) -> ControlFlow<()> + 'a;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TraceError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("{path} {problem}")]
    Import { path: PathBuf, problem: String },
}

/// As [`cuvet_traces::read`], but `path` may also be a PyTorch profiler trace or memory snapshot (plain or compressed)
/// or an Nsight Systems SQLite export, or Accel-Sim's SASS traces. The native frames in spools get their names, if the program's files are still there.
pub fn read(path: &Path, visit: &mut dyn FnMut(Origin, &Event) -> ControlFlow<()>) -> Result<(), TraceError> {
    let mut events = 0u64;
    let visit: &mut Visitor = &mut |origin, event| {
        events += 1;
        if events.is_multiple_of(progress::EVENT_BATCH) {
            progress::count_event_batch();
        }
        visit(origin, event)
    };
    let refused = |problem| TraceError::Import { path: path.into(), problem };
    if path.is_dir() {
        return read_spools(path, visit).or_else(|error| match error {
            TraceError::Read(ReadError::NoSpools { .. }) => match &accel_sim::lists_in(path)[..] {
                [] => Err((Foreign::of_folder(path).map(Foreign::problem))
                    .or_else(|| holds_profiles(path).then(|| FOLDER_OF_PROFILES.into()))
                    .map_or(error, refused)),
                lists => accel_sim::read_lists(lists, visit).map_err(refused),
            },
            error => Err(error),
        });
    }
    let unreadable = |cause| ReadError::Io { path: path.into(), cause };
    let mut file = File::open(path).map_err(unreadable)?;
    let mut head = Vec::new();
    (&mut file).take(HEAD_BYTES as u64).read_to_end(&mut head).map_err(unreadable)?;
    if head.starts_with(&cuvet_traces::spool::MAGIC) && path.is_file() {
        return read_spools(path, visit);
    }
    let mut input = progress::Counted(head.as_slice().chain(file));
    let or_foreign = |head: &[u8], problem| Foreign::of_head(head).map_or(problem, Foreign::problem);
    let profile = if compressed::is_compressed(&head) {
        let mut unpacked = BufReader::new(compressed::Unpacked::new(&head, input).map_err(unreadable)?);
        if unpacked.fill_buf().is_ok_and(snapshot::is_pickle) {
            return snapshot::read(unpacked, visit).map_err(refused);
        }
        if let Some(kind) = accel_sim::Kind::of(unpacked.buffer()) {
            unpacked.get_mut().highest_ratio = accel_sim::HIGHEST_RATIO;
            return accel_sim::read(kind, path, &mut unpacked, visit).map_err(refused);
        }
        kineto::read(&mut unpacked).map_err(|problem| or_foreign(&unpacked.get_ref().head, problem))
    } else if snapshot::is_pickle(&head) {
        return snapshot::read(BufReader::new(input), visit).map_err(refused);
    } else if head.starts_with(SQLITE) {
        nsys::read(path)
    } else if head.starts_with(NSYS_REPORT) {
        Err(export_first(path))
    } else if let Some(kind) = accel_sim::Kind::of(&head) {
        return accel_sim::read(kind, path, &mut input, visit).map_err(refused);
    } else if is_json(&head) {
        kineto::read(input).map_err(|problem| or_foreign(&head, problem))
    } else {
        let is_report = path.extension().is_some_and(|it| it == "nsys-rep" || it == "qdrep");
        return cuvet_traces::read_opened(path, input, visit).map_err(|error| match error {
            ReadError::Foreign { .. } if is_report => refused(export_first(path)),
            ReadError::Foreign { .. } => Foreign::of_head(&head).map_or(error.into(), |it| refused(it.problem())),
            error => error.into(),
        });
    };
    let _ = translate::emit(profile.map_err(refused)?, visit);
    Ok(())
}

fn read_spools(path: &Path, visit: &mut Visitor) -> Result<(), TraceError> {
    let (mut resolver, mut describer) = (symbols::Resolver::default(), kernel_code::Describer::default());
    let visit: &mut Visitor = &mut |origin, event| describer.pass(origin, event, visit);
    let mut checksums = source_checksums::Checksums::default();
    let visit: &mut Visitor = &mut |origin, event| checksums.pass(origin, event, visit);
    let mut footprints = footprints::Footprints::of(path);
    let visit: &mut Visitor = &mut |origin, event| footprints.pass(origin, event, visit);
    Ok(cuvet_traces::read(path, &mut |origin, event| resolver.pass(origin, event, visit))?)
}

/// A folder of spools that is still being written. Memcheck's footprints come too late to be of use here.
pub(crate) struct LiveSpools {
    follower: cuvet_traces::spool::Follower,
    resolver: symbols::Resolver,
    describer: kernel_code::Describer,
}

impl LiveSpools {
    pub fn new(folder: &Path) -> Self {
        let (resolver, describer) = Default::default();
        Self { follower: cuvet_traces::spool::Follower::new(folder), resolver, describer }
    }

    /// The events since the last call.
    pub fn read(&mut self, visit: &mut Visitor) -> Result<(), TraceError> {
        let visit: &mut Visitor = &mut |origin, event| match event {
            Event::Fact(Fact::Probe(Probe::Footprint { .. })) => ControlFlow::Continue(()),
            _ => self.describer.pass(origin, event, visit),
        };
        Ok(self.follower.read(&mut |origin, event| self.resolver.pass(origin, event, visit))?)
    }
}

/// As `tensorboard_trace_handler` leaves them.
fn holds_profiles(folder: &Path) -> bool {
    let mut names = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.any(|name| {
        [".json", ".json.gz", ".json.zst", ".sqlite", ".pickle"].iter().any(|end| name.to_string_lossy().ends_with(end))
    })
}

fn is_json(head: &[u8]) -> bool {
    let mut text = String::new();
    let _: io::Result<_> = json_stream::decode(head).read_to_string(&mut text);
    text.trim_start().starts_with(['{', '['])
}

fn export_first(path: &Path) -> String {
    format!(
        "is an Nsight Systems report, which only nsys can read; run `nsys export --type sqlite -o {} {}` and give \
         cuvet the result",
        path.with_extension("sqlite").display(),
        path.display()
    )
}

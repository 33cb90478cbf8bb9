//! Reads the SASS traces that Accel-Sim's tracer writes under NVBit, as what `--instrument count,trace` would record.
//!
//! A `kernelslist` names one file for each launch. `launch` reads such a file, and `instruction` one of its lines.

mod instruction;
mod launch;
mod lines;

use super::{Visitor, compressed, progress};
use cuvet_traces::{Aspect, Call, Event, Fact, Op, Origin, Place, Probe, Space, Transfer};
use indexmap::IndexMap;
use lines::Lines;
use rustc_hash::FxHashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

/// The files name no process and no thread.
const THREAD: Origin = Origin { process: 1, pid: 0, thread: 1, tid: 0 };
/// Every warp runs the same lines, and they are read as a stream.
pub const HIGHEST_RATIO: u64 = 5000;

const NO_ALLOCATIONS: &str = "an Accel-Sim trace has no allocations";
const LACKS: [(Aspect, &str); 6] = [
    (Aspect::DriverCalls, "an Accel-Sim trace has no calls but blocking uploads and the launches that were traced"),
    (Aspect::Arguments, "an Accel-Sim trace has no kernel arguments"),
    (Aspect::Results, "an Accel-Sim trace has no result codes"),
    (Aspect::Work, "an Accel-Sim trace has no times, so they are given as 0"),
    (Aspect::DeviceMemory, NO_ALLOCATIONS),
    (Aspect::PinnedMemory, NO_ALLOCATIONS),
];

#[derive(Clone, Copy)]
pub enum Kind {
    List,
    Launch,
}

impl Kind {
    pub fn of(head: &[u8]) -> Option<Self> {
        let mut lines = Lines::new(head);
        loop {
            match lines.next().ok()?? {
                line if line.starts_with("-kernel name") => return Some(Self::Launch),
                line if line.starts_with("MemcpyHtoD,") || is_launch_file(line) => return Some(Self::List),
                // Some tracers list other calls too, such as `cudaMalloc,0x7f00,4096`.
                line if line.split_once(',').is_some_and(|(call, _)| call.chars().all(char::is_alphabetic)) => {}
                _ => return None,
            }
        }
    }
}

/// A list can name only files beside it.
fn is_launch_file(entry: &str) -> bool {
    entry.starts_with("kernel") && entry.contains(".trace") && !entry.contains(['/', ' '])
}

/// One for each context. Once they have been grouped, the first files may have been deleted.
pub fn lists_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let lists = entries.filter(|it| it.file_name().as_encoded_bytes().starts_with(b"kernelslist")).map(|it| it.path());
    let (grouped, raw): (Vec<_>, _) = lists.partition(|path| path.extension().is_some_and(|it| it == "g"));
    let mut lists = if grouped.is_empty() { raw } else { grouped };
    lists.sort();
    lists
}

pub fn read(kind: Kind, path: &Path, input: &mut dyn Read, visit: &mut Visitor) -> Result<(), String> {
    Importer::run(visit, |importer| match kind {
        Kind::List => importer.list(path, input),
        Kind::Launch => importer.launch(path, input),
    })
}

pub fn read_lists(lists: &[PathBuf], visit: &mut Visitor) -> Result<(), String> {
    Importer::run(visit, |importer| {
        lists.iter().try_for_each(|path| {
            let list = open(path).and_then(|mut input| importer.list(path, &mut input));
            list.map_err(|problem| format!("has {}, which {problem}", file_name(path)))
        })
    })
}

fn open(path: &Path) -> Result<Box<dyn Read>, String> {
    let unreadable = |error| format!("cannot be read: {error}");
    let mut input = BufReader::new(progress::Counted(File::open(path).map_err(unreadable)?));
    let head = input.fill_buf().map_err(unreadable)?.to_vec();
    if !compressed::is_compressed(&head) {
        return Ok(Box::new(input));
    }
    let mut unpacked = compressed::Unpacked::new(&head, input).map_err(unreadable)?;
    unpacked.highest_ratio = HIGHEST_RATIO;
    Ok(Box::new(unpacked))
}

fn file_name(path: &Path) -> std::ffi::os_str::Display<'_> {
    path.file_name().unwrap_or_default().display()
}

struct Importer<'a, 'v> {
    visit: &'a mut Visitor<'v>,
    has_begun: bool,
    /// The visitor wants no more.
    has_stopped: bool,
    /// By name, each with the sites that have been described.
    kernels: IndexMap<String, FxHashSet<u32>>,
    launches: u32,
}

impl<'a, 'v> Importer<'a, 'v> {
    fn run(visit: &'a mut Visitor<'v>, read: impl FnOnce(&mut Self) -> Result<(), String>) -> Result<(), String> {
        read(&mut Self { visit, has_begun: false, has_stopped: false, kernels: IndexMap::new(), launches: 0 })
    }

    fn emit(&mut self, origin: Origin, event: Event) {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.begin();
        }
        self.has_stopped = self.has_stopped || (self.visit)(origin, &event).is_break();
    }

    fn begin(&mut self) {
        let process = Origin { thread: 0, ..THREAD };
        let mut fact = |origin, fact| self.emit(origin, Event::Fact(fact));
        fact(Origin::default(), Fact::Imported { profiler: "Accel-Sim" });
        fact(process, Fact::Process { host: "", parent_pid: 0, command: Vec::new(), forked: false });
        LACKS.into_iter().for_each(|(aspect, reason)| fact(process, Fact::Lacks { aspect, reason }));
        self.probe(Probe::Tools { memcheck: false, count: true, trace: true, user: false });
    }

    fn probe(&mut self, probe: Probe) {
        self.emit(THREAD, Event::Fact(Fact::Probe(probe)));
    }

    fn call(&mut self, function: &str, op: Op) {
        self.emit(THREAD, Event::Call(Call { function, start: 0, duration: 0, code: 0, stack: 0, op }));
    }

    fn gap(&mut self, path: &Path, problem: &str) {
        self.emit(Origin::default(), Event::Fact(Fact::Gap { reason: &format!("{} {problem}", file_name(path)) }));
    }

    fn list(&mut self, path: &Path, input: &mut dyn Read) -> Result<(), String> {
        let (mut lines, mut first_problem) = (Lines::new(input), None);
        while let Some(entry) = lines.next()?.filter(|_| !self.has_stopped) {
            if is_launch_file(entry) {
                // People compress the files afterwards, and leave the list as it is.
                let [named, others @ ..] =
                    ["", ".xz", ".gz", ".zst"].map(|end| path.with_file_name(entry.to_owned() + end));
                let file = others.into_iter().find(|it| !named.exists() && it.exists()).unwrap_or(named);
                if let Err(problem) = open(&file).and_then(|mut input| self.launch(&file, &mut input)) {
                    self.gap(&file, &problem);
                    first_problem.get_or_insert(format!("names {entry}, which {problem}"));
                }
            } else if let Some(transfer) = entry.strip_prefix("MemcpyHtoD,").and_then(upload) {
                self.call("cuMemcpyHtoD_v2", Op::Copy(transfer));
            } else if entry.starts_with("MemcpyHtoD") || entry.contains("kernel") && !entry.contains(',') {
                let problem = format!("has no upload, and no name of a file beside it, at line {}", lines.number);
                self.gap(path, &problem);
            }
        }
        first_problem.filter(|_| self.launches == 0).map_or(Ok(()), Err)
    }
}

fn upload(fields: &str) -> Option<Transfer> {
    let (address, bytes) = fields.split_once(',')?;
    let (dst, src) = (Place::linear(Space::Device, instruction::hexadecimal(address)?), Place::linear(Space::Host, 0));
    Some(Transfer { dst, src, width: bytes.parse().ok()?, height: 1, depth: 1, stream: 0, blocking: true })
}

//! Adds a checksum for each source line that a spool names, while the files are still as the program had them.

use super::{Visitor, source_files};
use cuvet_traces::{Checksum, Event, Fact, Origin, Probe};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// A notebook's cell is written just before it runs, and files have another clock than calls.
const CLOCK_SLACK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Checksums(FxHashMap<u32, Process>);

#[derive(Default)]
struct Process {
    /// The checksum of each line, and the lines that have been told.
    files: FxHashMap<String, (Vec<Checksum>, FxHashSet<u32>)>,
    /// A frame has no time of its own, so its line waits for the next call.
    pending: Vec<(String, u32)>,
    now: u64,
}

impl Checksums {
    #[inline]
    pub fn pass(&mut self, origin: Origin, event: &Event, visit: &mut Visitor) -> ControlFlow<()> {
        let process = self.0.entry(origin.process).or_default();
        let mut name = |file: Option<&str>, line| process.pending.extend(file.map(str::to_owned).zip(line));
        match *event {
            Event::Fact(Fact::Frame { file, line, .. }) => name(file, line),
            Event::Fact(Fact::NativeFrame { ref lines, .. }) => lines.iter().for_each(|it| name(it.file, it.line)),
            Event::Fact(Fact::Probe(Probe::Conflict { file, line, .. })) => name(file, line),
            Event::Fact(Fact::Probe(Probe::Fault(ref fault))) => {
                name(fault.file, fault.line);
                process.tell(origin, visit)?;
            }
            Event::Call(cuvet_traces::Call { start, .. }) | Event::Fact(Fact::Unfinished { start, .. }) => {
                process.now = process.now.max(start);
                process.tell(origin, visit)?;
            }
            Event::Fact(Fact::ProcessEnd { .. }) => {
                process.tell(origin, visit)?;
                self.0.remove(&origin.process);
            }
            _ => {}
        }
        visit(origin, event)
    }
}

impl Process {
    #[inline]
    fn tell(&mut self, origin: Origin, visit: &mut Visitor) -> ControlFlow<()> {
        while let Some((file, line)) = self.pending.pop() {
            let of_lines = |file: &String| (checksums(file.as_ref(), self.now), FxHashSet::default());
            let (checksums, told) = self.files.entry(file.clone()).or_insert_with_key(of_lines);
            if let Some(&checksum) = checksums.get((line as usize).wrapping_sub(1)).filter(|_| told.insert(line)) {
                visit(origin, &Event::Fact(Fact::SourceChecksum { file: &file, line, checksum }))?;
            }
        }
        ControlFlow::Continue(())
    }
}

/// Of a file whose code had run by `time`.
fn checksums(file: &Path, time: u64) -> Vec<Checksum> {
    let ran = SystemTime::UNIX_EPOCH + Duration::from_nanos(time) + CLOCK_SLACK;
    let is_edited = file.metadata().and_then(|it| it.modified()).is_ok_and(|it| ran < it && it <= SystemTime::now());
    let lines = Vec::from_iter(source_files::lines_from(file, 1).into_iter().flatten());
    let of_file = source_files::checksum(&lines);
    let of_line = |text| Checksum { of_line: source_files::checksum([text]), of_file };
    lines.iter().map(|text| if is_edited { Checksum::default() } else { of_line(text) }).collect()
}

//! Merges the threads and processes of a folder of spools into one stream of events.

use super::chunk::lock;
use super::device_times::DeviceTimes;
use super::spool_file::SpoolFile;
use super::spool_thread::ThreadCursor;
use super::{FunctionNames, ReadError, Stop, Visitor, emit, emit_gap};
use crate::record::Record;
use crate::spool::patches::Bases;
use crate::spool::pending::Details;
use crate::{Call, Ending, Event, Fact, Op, Origin, spool};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::path::{Path, PathBuf};

pub fn spools_in(folder: &Path) -> Result<Vec<PathBuf>, ReadError> {
    let mut spools = Vec::new();
    for entry in folder.read_dir().map_err(ReadError::io(folder))? {
        let path = entry.map_err(ReadError::io(folder))?.path();
        if path.extension().is_some_and(|extension| extension == spool::EXTENSION) {
            spools.push(path);
        }
    }
    spools.sort();
    match spools.is_empty() {
        true => Err(ReadError::NoSpools { path: folder.into() }),
        false => Ok(spools),
    }
}

pub fn read(folder: &Path, visit: &mut Visitor) -> Result<(), Stop> {
    // Where there are no locks, no chunk is moved either.
    let _no_moves = lock(folder, libc::LOCK_SH);
    let spools = spools_in(folder)?;
    merge(&spools, folder.join(spool::UNFINISHED).exists(), visit)
}

pub fn read_one(spool: &Path, visit: &mut Visitor) -> Result<(), Stop> {
    let _no_moves = lock(Path::new(".").join(spool).parent().unwrap_or(spool), libc::LOCK_SH);
    merge(&[spool.into()], false, visit)
}

fn merge(paths: &[PathBuf], is_unfinished: bool, visit: &mut Visitor) -> Result<(), Stop> {
    let mut spools = Vec::new();
    for path in paths {
        match SpoolFile::open(path)? {
            Some(spool) => spools.push((path.as_path(), spool)),
            None => tell_of_headless(path, visit)?,
        }
    }
    let has_window_ended = spools.iter().any(|(_, it)| it.window_end.is_some_and(|end| end <= spool::window::now()));
    if is_unfinished && !has_window_ended {
        emit_gap(visit, Origin::default(), "`cuvet record` was killed, or is still running")?;
    }
    spools.retain(|(_, spool)| spool.window_end.is_none_or(|end| spool.identity.opened_unix_ns < end));
    spools.sort_by_key(|(_, spool)| spool.identity.opened_unix_ns);
    let mut processes: Vec<_> =
        spools.into_iter().zip(1..).map(|((path, spool), number)| ProcessCursor::new(path, spool, number)).collect();
    run_all(&mut processes, visit)
}

pub(super) fn tell_of_headless(spool: &Path, visit: &mut Visitor) -> Result<(), Stop> {
    let name = spool.file_name().unwrap_or_default().display();
    let reason = format!("a process could not be recorded at all (is the disk full?): {name} has no header");
    emit_gap(visit, Origin::default(), &reason)
}

pub(super) fn run_all(processes: &mut [ProcessCursor], visit: &mut Visitor) -> Result<(), Stop> {
    let mut queue: BinaryHeap<_> = processes.iter().map(|it| it.latest).zip(0..).map(Reverse).collect();
    while let Some(Reverse((_, index))) = queue.pop() {
        let others_next = queue.peek().map_or(u64::MAX, |Reverse((time, _))| *time);
        if let Some(time) = processes[index].run(others_next, visit)? {
            queue.push(Reverse((time, index)));
        }
    }
    Ok(())
}

/// Whether a call can change how much memory is live, which processes on one device add up.
fn changes_live_memory(op: &Op) -> bool {
    use Op::*;
    matches!(
        op,
        Alloc(_)
            | Free { .. }
            | PhysicalCreate { .. }
            | PhysicalRelease { .. }
            | Unmap { .. }
            | ArrayCreate { .. }
            | ArrayDestroy { .. }
            | ContextDestroy { .. }
            | PrimaryRelease { .. }
            | PrimaryReset { .. }
            | GraphLaunch { .. }
    )
}

fn is_work(op: &Op) -> bool {
    use Op::*;
    matches!(op, Launch(_) | LaunchBatch { .. } | Copy(_) | CopyBatch { .. } | Fill(_)) || changes_live_memory(op)
}

pub(super) struct ProcessCursor {
    pub path: PathBuf,
    spool: SpoolFile,
    origin: Origin,
    begun: bool,
    threads: Vec<ThreadCursor>,
    /// Threads by the tick of their next frame. One that has not been loaded yet is here by when its chunk began.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    names: FunctionNames,
    times: DeviceTimes,
    /// For each thread, the start of its last call.
    last_starts: Vec<Option<u64>>,
    bases: Vec<Bases>,
    latest: u64,
    /// A framework's helper that has neither allocated nor launched. However it ends, no work is missing.
    is_idle_helper: bool,
    /// The shim has said that the window has ended. From then on it leaves calls out, so no later frame counts.
    is_cut: bool,
}

impl ProcessCursor {
    pub fn new(path: &Path, mut spool: SpoolFile, process: u32) -> Self {
        let chunks = std::mem::take(&mut spool.threads);
        let queue = chunks.values().map(|chunks| chunks[0].head.begun.ticks).zip(0..).map(Reverse).collect();
        Self {
            path: path.into(),
            origin: Origin { process, pid: spool.identity.pid, thread: 0, tid: 0 },
            begun: false,
            last_starts: vec![None; chunks.len()],
            bases: vec![Bases::default(); chunks.len()],
            threads: chunks.into_values().map(ThreadCursor::new).collect(),
            queue,
            names: FunctionNames::default(),
            times: DeviceTimes::default(),
            latest: spool.identity.opened_unix_ns,
            is_cut: false,
            is_idle_helper: spool::is_idle_helper(&spool.command),
            spool,
        }
    }

    pub fn goes_on(&self) -> bool {
        self.spool.goes_on
    }

    /// Once it has run out of events, takes its spool as that is by now.
    pub fn resume(&mut self, mut spool: SpoolFile) {
        let mut chunks = std::mem::take(&mut spool.threads);
        for thread in &mut self.threads {
            thread.resume(chunks.remove(&thread.thread).unwrap_or_default());
        }
        self.threads.extend(chunks.into_values().map(ThreadCursor::new));
        self.last_starts.resize(self.threads.len(), None);
        self.bases.resize_with(self.threads.len(), Bases::default);
        (self.queue, self.spool) = ((0..self.threads.len()).map(|index| Reverse((0, index))).collect(), spool);
    }

    /// Emits events until one must wait for the other processes, and returns its time; `None` after the last.
    /// Switching processes no more often than this keeps the packed file small.
    fn run(&mut self, others_next: u64, visit: &mut Visitor) -> Result<Option<u64>, Stop> {
        if !std::mem::replace(&mut self.begun, true) {
            let SpoolFile { identity, host, command, .. } = &self.spool;
            let command = command.iter().map(String::as_str).collect();
            let process = Fact::Process { host, parent_pid: identity.parent_pid, command, forked: identity.forked };
            emit(visit, self.origin, Event::Fact(process))?;
            if self.spool.window_end.is_some() {
                emit(visit, self.origin, Event::Fact(Fact::OutsideWindow { has_ended: false, time: self.latest }))?;
            }
        }
        while let Some(mut next) = self.queue.peek_mut().filter(|next| next.0.0 <= self.spool.horizon) {
            let index = next.0.1;
            let thread = &mut self.threads[index];
            if let Some(frame) = &thread.frame {
                let origin = Origin { thread: thread.thread, tid: thread.tid, ..self.origin };
                let corrupt = |what| ReadError::corrupt(&self.path, thread.offset, what);
                let record = thread.record(frame).and_then(|record| self.bases[index].restore(record));
                match record.ok_or_else(|| corrupt("a record cannot be decoded"))? {
                    Record::Call { function, code, stack, op } => {
                        if changes_live_memory(&op) && self.spool.unix_ns(frame.order) > others_next {
                            return Ok(Some(self.spool.unix_ns(frame.order)));
                        }
                        let function = self.names.get(function).ok_or_else(|| corrupt("a call has no function"))?;
                        let start = self.spool.unix_ns(frame.start);
                        let end = self.spool.unix_ns(frame.start.wrapping_add(frame.duration));
                        self.latest = self.latest.max(end);
                        if !frame.is_repeat {
                            self.last_starts[index] = Some(frame.start);
                        }
                        let duration = end.saturating_sub(start);
                        self.times.call(index, &op);
                        self.is_idle_helper = self.is_idle_helper && !is_work(&op);
                        emit(visit, origin, Event::Call(Call { function, start, duration, code, stack, op }))?;
                    }
                    Record::Function { number, name } => {
                        self.names.define(number, name).ok_or_else(|| corrupt("a function's number is too high"))?;
                    }
                    Record::Fact(Fact::OutsideWindow { .. }) => {
                        (self.is_cut, self.spool.horizon) = (true, 0);
                        break;
                    }
                    Record::Fact(mut fact) => {
                        let now = self.spool.unix_ns(frame.start);
                        match &mut fact {
                            Fact::Pool { .. } if now > others_next => return Ok(Some(now)),
                            // The shim's clock is the frame's.
                            Fact::RangeStart { time, .. }
                            | Fact::RangeEnd { time, .. }
                            | Fact::Mark { time, .. }
                            | Fact::InsideWindow { time } => {
                                (*time, self.latest) = (now, self.latest.max(now));
                            }
                            _ => {}
                        }
                        emit(visit, origin, Event::Fact(fact))?;
                    }
                    Record::Timed { ticket } => self.times.timed(index, ticket),
                    Record::DeviceTime { ticket, device, start_ns, duration } => {
                        let start = self.spool.unix_ns_of_monotonic(start_ns);
                        if let Some(execution) = self.times.execution(ticket, device, start, duration) {
                            self.latest = self.latest.max(start.saturating_add(duration));
                            emit(visit, origin, Event::Fact(execution))?;
                        }
                    }
                    _ => emit(visit, origin, Event::Fact(Fact::Unknown))?,
                }
            }
            thread.advance(&self.path)?;
            match &thread.frame {
                Some(frame) => next.0.0 = frame.order,
                None => drop(PeekMut::pop(next)),
            }
        }
        if self.spool.goes_on {
            let window =
                self.spool.window_end.map(|_| "it has a capture window, outside which calls are left out".into());
            let gap = self.spool.gap(false, false).or(window);
            return gap.map_or(Ok(()), |reason| emit_gap(visit, self.origin, &reason)).map(|()| None);
        }
        self.is_cut |= self.spool.outlasts_window();
        let end =
            if self.is_cut { self.spool.window_end.filter(|&it| it != u64::MAX) } else { self.spool.end_unix_ns() };
        let time = end.map_or(self.latest, |time| time.max(self.latest));
        if time > others_next {
            return Ok(Some(time));
        }
        if self.is_cut { self.finish_early(time, visit) } else { self.finish(time, visit) }.map(|()| None)
    }

    /// At the window's end. What the process did from then on, its own end too, is no part of the trace.
    fn finish_early(&mut self, time: u64, visit: &mut Visitor) -> Result<(), Stop> {
        let gap = self.spool.gap(false, false);
        let facts =
            self.times.missing().map(|fact| fact as Fact).chain(gap.as_deref().map(|reason| Fact::Gap { reason }));
        let end = Fact::ProcessEnd { time, ending: Ending::Unseen };
        let mut facts = facts.chain([Fact::OutsideWindow { has_ended: true, time }, Fact::StillRunning, end]);
        facts.try_for_each(|fact| emit(visit, self.origin, Event::Fact(fact)))
    }

    fn finish(&mut self, time: u64, visit: &mut Visitor) -> Result<(), Stop> {
        let (mut made_calls, mut was_in_call) = (false, false);
        for (thread, last_start) in std::mem::take(&mut self.threads).iter().zip(&self.last_starts) {
            made_calls |= last_start.is_some() || thread.pending.is_some();
            // The process can die between publishing a call and clearing its note, and a stopped one clears none.
            let pending = thread.pending.filter(|_| !self.spool.was_stopped());
            let Some(((number, start), details)) = pending.filter(|&((_, start), _)| Some(start) != *last_start) else {
                continue;
            };
            was_in_call = true;
            if let Some(function) = self.names.get(number) {
                let origin = Origin { thread: thread.thread, tid: thread.tid, ..self.origin };
                if details != Details::default() {
                    emit(visit, origin, Event::Fact(Fact::Pending { stack: details.stack, subject: details.subject }))?;
                }
                emit(visit, origin, Event::Fact(Fact::Unfinished { function, start: self.spool.unix_ns(start) }))?;
            }
        }
        self.times.missing().try_for_each(|fact| emit(visit, self.origin, Event::Fact(fact)))?;
        if let Some(reason) = self.spool.gap(made_calls && !self.is_idle_helper, was_in_call) {
            emit_gap(visit, self.origin, &reason)?;
        }
        if self.spool.running_at.is_some() {
            emit(visit, self.origin, Event::Fact(Fact::StillRunning))?;
        }
        emit(visit, self.origin, Event::Fact(Fact::ProcessEnd { time, ending: self.spool.ending() }))
    }
}

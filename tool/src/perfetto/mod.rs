//! Rows as a Perfetto timeline.

mod proto;
mod tracks;
mod writer;

use cuvet_analyzer::rows::{Call, Memory, Process, Range, Row, Task, Time, Work};
use cuvet_analyzer::{Level, Report};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::rc::Rc;
use tracks::{Thread, Track, Tracks};
use writer::Detail::{Number, Text};
use writer::Event;

/// The handle of a thread's own default stream.
const PER_THREAD: u64 = 2;

pub struct Timeline<W> {
    tracks: Tracks<W>,
    /// By trace and number, with the latest time of each so far.
    processes: BTreeMap<(u32, u32), (Rc<Process>, Time)>,
}

impl<W: Write> Timeline<W> {
    pub fn new(out: W) -> Self {
        Self { tracks: Tracks::new(out), processes: BTreeMap::new() }
    }

    pub fn add(&mut self, row: Row) -> io::Result<()> {
        match row {
            Row::Call(call) => self.call(call),
            Row::Work(work) => self.work(work),
            Row::Memory(memory) => self.memory(memory),
            Row::Range(range) => self.range(range),
            _ => Ok(()),
        }
    }

    pub fn finish(mut self, report: &Report, caveats: &[String]) -> io::Result<()> {
        for finding in &report.findings {
            let (site, notes) = (finding.location.as_ref().map(ToString::to_string), finding.notes.join("; "));
            for rank in &finding.ranks {
                let Some((process, _)) = self.processes.get(&(rank.trace, rank.process)) else { continue };
                let details = &[
                    ("level", Text(Some(if finding.level == Level::Deny { "deny" } else { "warn" }))),
                    ("message", Text(Some(&finding.message))),
                    ("site", Text(site.as_deref())),
                    ("call", Number(Some(rank.call))),
                    ("count", Number(Some(rank.count))),
                    ("notes", Text(Some(notes.as_str()).filter(|notes| !notes.is_empty()))),
                    ("help", Text(Some(&finding.help))),
                ];
                let event =
                    Event { category: "finding", name: finding.rule, start: rank.start, details, ..Event::default() };
                self.tracks.put(process, Track::Findings, 0, &event)?;
            }
        }
        if let Some(&(ref process, start)) = self.processes.values().next() {
            for name in caveats {
                self.tracks.put(
                    process,
                    Track::Caveats,
                    0,
                    &Event { category: "caveat", name, start, ..Event::default() },
                )?;
            }
        }
        self.tracks.writer.finish()
    }

    /// Returns the latest time that the process has got to.
    fn reach(&mut self, process: &Rc<Process>, time: Time) -> Time {
        let (_, latest) =
            self.processes.entry((process.trace, process.number)).or_insert_with(|| (process.clone(), time));
        *latest = time.max(*latest);
        *latest
    }

    fn call(&mut self, call: &Call) -> io::Result<()> {
        let caller = &call.caller;
        let end = caller.start.saturating_add(caller.host_ns);
        self.reach(&caller.process, end);
        let result = (call.has_result && call.recorded.result_code() != 0).then(|| call.recorded.result_name());
        let event = Event {
            category: "call",
            name: &caller.function,
            start: caller.start,
            end: Some(end),
            details: &[
                ("call", Number(Some(caller.call))),
                ("result", Text(result.as_deref())),
                ("site", Text(caller.site.as_ref().map(|site| site.text.as_str()))),
            ],
            flows_out: call.work.clone(),
            flow_in: None,
        };
        let thread = Thread { number: caller.thread, tid: caller.tid };
        let is_library_call = matches!(call.recorded.op, cuvet_traces::Op::Library(_));
        let track = if is_library_call { Track::LibraryCalls(thread) } else { Track::Calls(thread) };
        self.tracks.put(&caller.process, track, 0, &event)
    }

    fn work(&mut self, work: &Work) -> io::Result<()> {
        let caller = work.caller.as_deref();
        let (start, end) = match (work.execution, caller) {
            (Some(it), _) => (it.start, Some(it.start.saturating_add(it.duration))),
            (None, Some(caller)) => (caller.start.saturating_add(caller.host_ns), None),
            (None, None) => return Ok(()),
        };
        let sides = |[x, y, z]: [u32; 3]| format!("{x}×{y}×{z}");
        let (category, name, bytes, shape) = match work.task {
            Task::Kernel { ref name, geometry, .. } => {
                let shape = (geometry.grid != [0; 3]).then(|| (sides(geometry.grid), sides(geometry.block)));
                ("kernel", name.as_deref().unwrap_or("unnamed kernel"), None, shape)
            }
            Task::Copy { direction, bytes, .. } => ("copy", direction.name(), Some(bytes), None),
            Task::Fill { bytes, .. } => ("fill", "fill", Some(bytes), None),
            Task::Graph { .. } => ("graph", "graph", None, None),
            _ => return Ok(()),
        };
        let details = &[
            ("call", Number(caller.map(|it| it.call))),
            ("bytes", Number(bytes)),
            ("grid", Text(shape.as_ref().map(|it| it.0.as_str()))),
            ("block", Text(shape.as_ref().map(|it| it.1.as_str()))),
        ];
        // A profiler's two clocks may disagree, and a flow cannot run backwards.
        let flow_in = work.id.filter(|_| caller.is_some_and(|caller| caller.start <= start));
        let owner = caller.map(|caller| caller.tid).filter(|_| work.stream == PER_THREAD);
        let track = Track::Stream { device: work.device, handle: work.stream, owner, has_device_times: end.is_some() };
        self.tracks.put(
            &work.process,
            track,
            0,
            &Event { category, name, start, end, details, flow_in, flows_out: 0..0 },
        )
    }

    fn memory(&mut self, memory: &Memory) -> io::Result<()> {
        let Some(bytes) = memory.live_bytes else { return Ok(()) };
        self.reach(&memory.process, memory.time);
        let track = self.tracks.id(&memory.process, Track::Memory(memory.device))?;
        self.tracks.writer.counter(track, memory.time, bytes)
    }

    fn range(&mut self, range: &Range) -> io::Result<()> {
        let latest = self.reach(&range.process, range.end.unwrap_or(range.start));
        let event = Event {
            category: "range",
            name: &range.name,
            start: range.start,
            end: Some(range.end.unwrap_or(latest)),
            details: &[("end", Text(range.end.is_none().then_some("not in the trace")))],
            ..Event::default()
        };
        let thread = Thread { number: range.thread, tid: range.tid };
        self.tracks.put(&range.process, Track::Ranges(thread), range.depth, &event)
    }
}

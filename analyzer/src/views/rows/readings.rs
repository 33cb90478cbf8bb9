//! Rows for what `--instrument` logged inside kernels: the records and counters of the user's tool, and `trace`'s accesses.

use super::names::{Names, ProcessNames};
use super::{KernelPlace, Launch, Reading, ReadingKind, Row};
use crate::{Amount, Instrumentation, words};
use cuvet_replay::Probes;
use cuvet_traces::Probe;
use rustc_hash::FxHashMap;

/// Of one process.
#[derive(Default)]
pub struct Numbering {
    /// By launch: how often it has been submitted in a graph, and how often it has ended.
    submitted: FxHashMap<u32, u64>,
    ended: FxHashMap<u32, u64>,
    logged: u64,
}

impl Numbering {
    pub fn submit(&mut self, number: u32, in_graph: bool) -> Launch {
        let earlier = in_graph.then(|| *self.submitted.entry(number).and_modify(|it| *it += 1).or_default());
        Launch { number, replay: earlier.unwrap_or(0) }
    }
}

pub fn of_fact(
    probe: &Probe,
    probes: &Probes,
    process: &mut ProcessNames,
    names: &mut Names,
    visit: &mut dyn FnMut(Row),
) {
    let ProcessNames { process, numbering, .. } = process;
    let (kernel, launch, at) = match *probe {
        Probe::Ended { launch, .. } => return *numbering.ended.entry(launch).or_default() += 1,
        Probe::Counter { kernel, launch, .. } | Probe::FloatCounter { kernel, launch, .. } => {
            (kernel, Some(launch), None)
        }
        Probe::Record { kernel, site, block, thread, .. } => (kernel, None, Some((site, block, thread))),
        Probe::LaunchRecord { kernel, site, launch, block, thread, .. }
        | Probe::Warp { kernel, site, launch, block, thread, .. } => {
            (kernel, Some(launch), Some((site, block, thread)))
        }
        _ => return,
    };
    let kernel = probes.kernels.get(&kernel);
    let place = at.map(|(site, block, thread)| {
        let line = kernel.and_then(|it| it.places.get(&site));
        KernelPlace {
            site,
            file: line.and_then(|it| it.file.as_deref()),
            line: line.and_then(|it| it.line),
            block,
            thread,
        }
    });
    numbering.logged += 1;
    let launch = launch.map(|number| Launch { number, replay: numbering.ended.get(&number).copied().unwrap_or(0) });
    let (order, kernel) = (numbering.logged, kernel.map(|it| names.demangled(&it.name)));
    let mut hand_out =
        |kind| visit(Row::Reading(&Reading { process, order, launch, kernel: kernel.as_deref(), place, kind }));
    match *probe {
        Probe::Record { values, .. } | Probe::LaunchRecord { values, .. } => hand_out(ReadingKind::Record(values)),
        Probe::Counter { name, index, label, value, change, .. } => {
            let [value, change] = [value.cast_signed(), change].map(Amount::Integer);
            hand_out(ReadingKind::Counter { name: &names.demangled(name), index, label, value, change })
        }
        Probe::FloatCounter { name, index, label, value, change, .. } => {
            let [value, change] = [value, change].map(Amount::Float);
            hand_out(ReadingKind::Counter { name: &names.demangled(name), index, label, value, change })
        }
        Probe::Warp { lanes, bytes, writes, ref addresses, .. } => {
            for (lane, &address) in (0..32).filter(|lane| lanes >> lane & 1 == 1).zip(addresses) {
                hand_out(ReadingKind::Access { lane, address, bytes, writes });
            }
        }
        _ => {}
    }
}

pub fn omissions(all: &Instrumentation) -> impl Iterator<Item = String> {
    let logs = all.tools.iter().any(|tool| matches!(*tool, "trace" | "user"));
    let lacking = [
        (all.launches_not_checked, "launch", "ran without probes"),
        (all.launches_unfinished, "launch", "did not end in the trace"),
        (all.dropped_requests.saturating_add(all.dropped_records), "record", "found the buffer full"),
    ];
    let lacking = lacking.into_iter().filter(move |(count, ..)| logs && *count > 0);
    lacking.map(|(count, noun, what)| format!("what kernels logged is not whole: {} {what}", words::count(count, noun)))
}

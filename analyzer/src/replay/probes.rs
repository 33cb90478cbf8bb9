//! Follows what `--instrument` did: which launches had probes, and what those found and counted.

use super::{Observer, Point, Process, RunnerId, Site, Step};
use crate::instrumentation::{Figures, Line, Tools};
use crate::words;
use cuvet_traces::{Fault, FaultKind, Probe};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use std::collections::VecDeque;
use std::rc::Rc;

/// How many unfinished launches are remembered, for a fault to name its own.
const LAUNCH_LIMIT: usize = 1 << 16;
const SECTOR_BYTES: u64 = 32;

/// Whether a launch, or a graph's node, runs with probes.
#[derive(Clone, Default)]
pub enum Coverage {
    #[default]
    Unsaid,
    Instrumented {
        kernel: u32,
        launch: u32,
    },
    Uninstrumented(Rc<str>),
}

pub struct Launched {
    number: u32,
    pub kernel: RunnerId,
    pub site: Site,
    pub point: Point,
}

#[derive(Default)]
pub struct Probes {
    tools: Option<Tools>,
    /// By thread, for its next call.
    announced: FxHashMap<u32, Coverage>,
    /// Of the current call.
    pub(super) coverage: Coverage,
    unfinished: VecDeque<Rc<Launched>>,
    /// Names and places can come after their first use, from another thread, so they are joined at the end.
    kernels: FxHashMap<u32, Kernel>,
    uninstrumented: FxHashMap<(Rc<str>, Option<Rc<str>>), u64>,
    /// Accesses that no rule could judge, by kernel, site and kind: their place and count.
    unjudged: FxHashMap<(u32, u32, FaultKind), (String, u64)>,
    early: Vec<EarlyFault>,
    dropped: [u64; 3],
    pub(super) has_faulted: bool,
}

/// A fault whose launch has not been replayed yet, and how many more there were like it.
struct EarlyFault {
    key: (u32, u32, FaultKind),
    /// A [`Fault`] only borrows its text.
    fault: serde_json::Value,
    more: u64,
}

#[derive(Default)]
struct Kernel {
    name: String,
    latest: Option<Rc<Launched>>,
    figures: crate::instrumentation::KernelFigures,
    places: FxHashMap<u32, Line>,
    /// By site, and whether it writes: requests, sectors, and the fewest sectors that could have served.
    requests: FxHashMap<(u32, bool), [u64; 3]>,
}

impl Probes {
    #[inline]
    pub(super) fn are_in_use(&self) -> bool {
        self.tools.is_some() || !matches!(self.coverage, Coverage::Unsaid)
    }

    #[inline]
    pub(super) fn begin_call(&mut self, thread: u32) {
        if !self.announced.is_empty() || !matches!(self.coverage, Coverage::Unsaid) {
            self.coverage = self.announced.remove(&thread).unwrap_or_default();
        }
    }
}

impl Process {
    /// Gives whether the fact is of a known kind.
    pub(super) fn probe(&mut self, thread: u32, probe: &Probe, observer: &mut dyn Observer) -> bool {
        let probes = &mut self.probes;
        match *probe {
            Probe::Tools { memcheck, count, trace, user } => {
                probes.tools = Some(Tools { memcheck, count, trace, user })
            }
            Probe::Kernel { kernel, name, ref blind_spots } => {
                let kernel = probes.kernels.entry(kernel).or_default();
                kernel.name = words::demangle(name);
                kernel.figures.blind_spots.extend(blind_spots.iter().map(|&it| it.to_owned()));
            }
            Probe::Instrumented { kernel, launch } => {
                drop(probes.announced.insert(thread, Coverage::Instrumented { kernel, launch }))
            }
            Probe::Uninstrumented { why } => {
                drop(probes.announced.insert(thread, Coverage::Uninstrumented(why.into())))
            }
            Probe::Site { kernel, site, function, file, line } => {
                let place =
                    Line { function: words::demangle(function), file: file.map(str::to_owned), line, site: None };
                probes.kernels.entry(kernel).or_default().places.insert(site, place);
            }
            Probe::Fault(ref fault) => self.probe_fault(fault, observer),
            Probe::MoreFaults { kernel, site, kind, count } => self.more_faults((kernel, site, kind), count, observer),
            Probe::Counts { kernel, ref opcodes, global, shared } => {
                probes.kernels.entry(kernel).or_default().figures.add_counts(opcodes.iter().copied(), [global, shared]);
            }
            Probe::Warp { kernel, site, bytes, writes, ref addresses, .. } => {
                let totals = probes.kernels.entry(kernel).or_default().requests.entry((site, writes)).or_default();
                let (sectors, fewest) = sectors(addresses, bytes);
                *totals = [totals[0] + 1, totals[1] + sectors, totals[2] + fewest];
            }
            Probe::Record { kernel, .. } => probes.kernels.entry(kernel).or_default().figures.records += 1,
            Probe::Dropped { faults, warps, records } => {
                probes
                    .dropped
                    .iter_mut()
                    .zip([faults, warps, records])
                    .for_each(|(sum, more)| *sum = sum.saturating_add(more));
            }
            _ => return false,
        }
        true
    }

    fn probe_fault(&mut self, fault: &Fault, observer: &mut dyn Observer) {
        let own =
            self.probes.unfinished.iter().find(|it| it.number == fault.launch && !self.order.is_finished(it.point));
        let launched = own.or_else(|| self.probes.kernels.get(&fault.kernel)?.latest.as_ref()).cloned();
        match launched {
            Some(launched) if observer.bad_access(self, &launched, fault) => {}
            // Another thread's wait can be recorded before the launch that it found the fault of.
            None => self.probes.early.push(EarlyFault {
                key: (fault.kernel, fault.site, fault.kind),
                fault: serde_json::json!(fault),
                more: 0,
            }),
            _ => {
                let place = fault.file.zip(fault.line).map(|(file, line)| format!(" at {file}:{line}"));
                let place = format!("`{}`{}", words::demangle(fault.function), place.unwrap_or_default());
                self.probes.unjudged.insert((fault.kernel, fault.site, fault.kind), (place, 1));
            }
        }
    }

    fn more_faults(&mut self, key: (u32, u32, FaultKind), count: u64, observer: &mut dyn Observer) {
        let early = self.probes.early.iter_mut().find(|it| it.key == key);
        match early.map(|it| &mut it.more).or(self.probes.unjudged.get_mut(&key).map(|(_, total)| total)) {
            Some(total) => *total = total.saturating_add(count),
            None => observer.more_bad_accesses(self, key, count),
        }
    }

    pub(super) fn cover(&mut self, step: &mut Step, kernel: RunnerId, coverage: &Coverage, point: Point) {
        let probes = &mut self.probes;
        let why = match *coverage {
            Coverage::Unsaid if probes.tools.is_none() => return,
            Coverage::Unsaid => "it was launched by a function that cuvet does not instrument".into(),
            Coverage::Uninstrumented(ref why) => why.clone(),
            Coverage::Instrumented { kernel: number, launch } => {
                let is_stale = |oldest: &Rc<Launched>| self.order.is_finished(oldest.point);
                while probes.unfinished.len() >= LAUNCH_LIMIT || probes.unfinished.front().is_some_and(is_stale) {
                    probes.unfinished.pop_front();
                }
                let launched = Rc::new(Launched { number: launch, kernel, site: step.site.clone(), point });
                let entry = probes.kernels.entry(number).or_default();
                entry.figures.launches += 1;
                entry.latest = Some(launched.clone());
                probes.unfinished.push_back(launched);
                let early: Vec<_> = probes.early.extract_if(.., |it| it.key.0 == number).collect();
                for EarlyFault { key, fault, more } in early {
                    Fault::deserialize(&fault).iter().for_each(|fault| self.probe_fault(fault, step.observer));
                    self.more_faults(key, more, step.observer);
                }
                return;
            }
        };
        *probes.uninstrumented.entry((why, self.runners[kernel].name.clone())).or_default() += 1;
    }

    /// Adds the figures of a process that has ended.
    pub(super) fn sum_probes(&mut self, all: &mut Figures) {
        let probes = std::mem::take(&mut self.probes);
        let Some(tools) = probes.tools else { return };
        let unwaited = probes.unfinished.iter().filter(|it| !self.order.is_finished(it.point)).count() as u64;
        let mut own = Figures { tools: Some(tools), dropped: probes.dropped, unwaited, ..Figures::default() };
        own.has_faulted = probes.has_faulted;
        for ((why, name), launches) in probes.uninstrumented {
            let (total, names) = own.uninstrumented.entry(why.to_string()).or_default();
            *total += launches;
            names.extend(name.map(|name| words::demangle(&name)));
        }
        let early = probes
            .early
            .into_iter()
            .map(|it| ("a launch that is not in the trace".to_owned(), it.more.saturating_add(1)));
        for (place, count) in probes.unjudged.into_values().chain(early) {
            let total = own.unjudged.entry(place).or_default();
            *total = total.saturating_add(count);
        }
        for Kernel { name, mut figures, places, requests, .. } in probes.kernels.into_values() {
            for ((site, writes), totals) in requests {
                let place = places.get(&site).cloned().unwrap_or_default();
                figures.add_requests((Line { site: place.line.is_none().then_some(site), ..place }, writes), totals);
            }
            own.kernels.entry(name).or_default().absorb(figures);
        }
        all.absorb(own);
    }
}

/// The 32-byte sectors that a request touches, and the fewest that could hold as many distinct bytes.
fn sectors(addresses: &[u64], bytes: u32) -> (u64, u64) {
    let mut distinct = addresses.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    let (mut touched, mut next) = (0, 0);
    for address in &distinct {
        let end = address.saturating_add(bytes.into()).div_ceil(SECTOR_BYTES);
        touched += end - (address / SECTOR_BYTES).max(next).min(end);
        next = end;
    }
    (touched, (distinct.len() as u64 * u64::from(bytes)).div_ceil(SECTOR_BYTES))
}

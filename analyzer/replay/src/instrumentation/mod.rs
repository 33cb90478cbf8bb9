//! Follows what `--instrument` did: which launches had probes, and what those found and counted.

mod faults;
mod figures;
mod redzones;

pub use faults::*;
pub use figures::*;
pub use redzones::*;

use crate::objects::{LaunchableId, Launchables};
use crate::stacks::Site;
use crate::streams::{StreamPosition, Streams};
use cuvet_traces::{Footprint, Probe};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

/// How many unfinished launches are remembered, for a fault to name its own.
const LAUNCH_LIMIT: usize = 1 << 16;
/// How many finished ones are, since another thread's wait can be replayed before a launch's faults are read.
const RECENT_LIMIT: usize = 1024;
const SECTOR_BYTES: u64 = 32;

/// The shim's reason, if it gave one, and a mangled name.
type ReasonAndKernel = (Option<Rc<str>>, Option<Rc<str>>);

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

impl Coverage {
    pub(crate) fn launch(&self) -> Option<u32> {
        if let &Self::Instrumented { launch, .. } = self { Some(launch) } else { None }
    }
}

pub struct Launched {
    number: u32,
    pub kernel: LaunchableId,
    pub site: Site,
    pub position: StreamPosition,
    /// Its whole 8-byte parameters.
    pub words: Box<[u64]>,
    /// Its whole 4-byte parameters.
    pub integers: Box<[i32]>,
}

#[derive(Default)]
pub struct Probes {
    pub tools: Option<Tools>,
    /// By thread, for its next call.
    announced: FxHashMap<u32, Coverage>,
    /// Of the current call.
    pub(crate) coverage: Coverage,
    /// By the number of a launch that is yet to come.
    footprints: FxHashMap<u32, Footprint>,
    unfinished: VecDeque<Rc<Launched>>,
    finished: VecDeque<Rc<Launched>>,
    /// The numbers of the latest launches and new nodes.
    submitted: VecDeque<u32>,
    /// Above all those before them.
    forgotten: u32,
    /// Names and places can come after their first use, from another thread, so they are joined at the end.
    pub kernels: FxHashMap<u32, ProbedKernel>,
    pub uninstrumented: FxHashMap<ReasonAndKernel, u64>,
    /// By the number of their launch.
    early: BTreeMap<u32, Vec<EarlyFault>>,
    /// Those of the current call's launches.
    due: Vec<EarlyFault>,
    /// How many more there were like a fault that has not been shown yet; `None` once it has.
    held_counts: FxHashMap<FaultKey, Option<u64>>,
    /// By the kernel and site of their race.
    conflicts: FxHashMap<(u32, u32), Conflict>,
    pub dropped: [u64; 3],
    pub has_faulted: bool,
    /// Where initcheck caught a read that may be no fault.
    pub doubtful_reads: BTreeSet<(ReadDoubt, Line)>,
    /// How many launches have said that they ended.
    pub ended: u64,
    pub counters_overlap: bool,
    /// By the number of a launch that logs: for each run of it that has not ended, whether it is outside the judged part.
    logging: FxHashMap<u32, VecDeque<bool>>,
    /// The latest probe measured such a launch, and so counts for nothing.
    pub is_latest_outside: bool,
}

#[derive(Default)]
pub struct ProbedKernel {
    /// Mangled, as the functions of `places` are.
    pub name: String,
    latest: Option<Rc<Launched>>,
    pub figures: KernelFigures,
    pub places: FxHashMap<u32, Line>,
    /// By site, and whether it writes: requests, sectors, and the fewest sectors that could have served.
    pub requests: FxHashMap<(u32, bool), [u64; 3]>,
    /// By site.
    pub records: FxHashMap<u32, u64>,
}

impl Probes {
    fn retire_oldest(&mut self) {
        self.finished.extend(self.unfinished.pop_front());
        if self.finished.len() > RECENT_LIMIT {
            self.finished.pop_front();
        }
    }

    #[cold]
    fn submit(&mut self, launch: u32) {
        self.submitted.push_back(launch);
        if self.submitted.len() > RECENT_LIMIT {
            self.forgotten = self.submitted.pop_front().map_or(0, |it| it.saturating_add(1)).max(self.forgotten);
        }
    }

    #[inline]
    pub(crate) fn has_due_faults(&self) -> bool {
        !self.due.is_empty()
    }

    #[inline]
    pub(crate) fn are_in_use(&self) -> bool {
        self.tools.is_some() || !matches!(self.coverage, Coverage::Unsaid)
    }

    #[inline]
    pub(crate) fn begin_call(&mut self, thread: u32) {
        if !self.announced.is_empty() || !matches!(self.coverage, Coverage::Unsaid) {
            self.coverage = self.announced.remove(&thread).unwrap_or_default();
            if let Coverage::Instrumented { launch, .. } = self.coverage {
                self.submit(launch);
            }
        }
    }

    /// That of the current call's launch.
    #[inline]
    pub(crate) fn take_footprint(&mut self) -> Option<Footprint> {
        let Coverage::Instrumented { launch, .. } = self.coverage else { return None };
        self.footprints.remove(&launch)
    }

    /// A launch's measurements come when it has ended, which may be well after the judged part has.
    fn measures_outside(&mut self, probe: &Probe) -> bool {
        let (kernel, launch) = match *probe {
            Probe::Warp { kernel, launch, .. }
            | Probe::LaunchRecord { kernel, launch, .. }
            | Probe::Counter { kernel, launch, .. }
            | Probe::FloatCounter { kernel, launch, .. }
            | Probe::Ended { kernel, launch, .. } => (kernel, Some(launch)),
            Probe::Record { kernel, .. } | Probe::Counts { kernel, .. } | Probe::Sass { kernel, .. } => (kernel, None),
            _ => return false,
        };
        let own = launch.and_then(|launch| {
            let runs = self.logging.get_mut(&launch)?;
            let oldest = if matches!(probe, Probe::Ended { .. }) { runs.pop_front() } else { runs.front().copied() };
            runs.is_empty().then(|| self.logging.remove(&launch));
            oldest
        });
        own.or_else(|| Some(self.kernels.get(&kernel)?.latest.as_ref()?.site.is_outside)).unwrap_or(false)
    }

    /// Gives whether the fact is of a known kind.
    pub(crate) fn record(&mut self, thread: u32, probe: &Probe) -> bool {
        self.is_latest_outside = self.measures_outside(probe);
        match *probe {
            _ if self.is_latest_outside => {}
            Probe::Tools { memcheck, count, trace, user } => {
                self.tools = Some(Tools { memcheck, count, trace, user, ..Tools::default() });
            }
            Probe::Checks { racecheck, initcheck } => {
                self.tools = self.tools.map(|it| Tools { racecheck, initcheck, ..it })
            }
            Probe::Conflict { kernel, site, function, file, line, thread, reads, writes, in_same_warp } => {
                let (function, file) = (function.to_owned(), file.map(str::to_owned));
                self.conflicts
                    .insert((kernel, site), Conflict { function, file, line, thread, reads, writes, in_same_warp });
            }
            Probe::Kernel { kernel, name, ref blind_spots } => {
                let kernel = self.kernels.entry(kernel).or_default();
                kernel.name = name.to_owned();
                kernel.figures.blind_spots.extend(blind_spots.iter().map(|&it| it.to_owned()));
            }
            Probe::Instrumented { kernel, launch } => {
                drop(self.announced.insert(thread, Coverage::Instrumented { kernel, launch }))
            }
            Probe::Uninstrumented { why } => drop(self.announced.insert(thread, Coverage::Uninstrumented(why.into()))),
            Probe::Site { kernel, site, function, file, line } => {
                let place = Line { function: function.to_owned(), file: file.map(str::to_owned), line, site: None };
                self.kernels.entry(kernel).or_default().places.insert(site, place);
            }
            Probe::Counts { kernel, ref opcodes, global, shared } => {
                self.kernels.entry(kernel).or_default().figures.add_counts(opcodes.iter().copied(), [global, shared]);
            }
            Probe::Warp { kernel, site, bytes, writes, ref addresses, .. } => {
                let totals = self.kernels.entry(kernel).or_default().requests.entry((site, writes)).or_default();
                let (sectors, fewest) = sectors(addresses, bytes);
                *totals = [totals[0] + 1, totals[1] + sectors, totals[2] + fewest];
            }
            Probe::Record { kernel, site, .. } | Probe::LaunchRecord { kernel, site, .. } => {
                *self.kernels.entry(kernel).or_default().records.entry(site).or_default() += 1;
            }
            Probe::Counter { kernel, name, index, label, change, .. } => {
                self.count(kernel, (name, index, label), Amount::Integer(change))
            }
            Probe::FloatCounter { kernel, name, index, label, change, .. } => {
                self.count(kernel, (name, index, label), Amount::Float(change))
            }
            Probe::Ended { overlapped, .. } => {
                self.ended += 1;
                self.counters_overlap |= overlapped;
            }
            Probe::Sass { kernel, warp_instructions } => {
                self.kernels.entry(kernel).or_default().figures.add_warp_instructions(warp_instructions);
            }
            Probe::Footprint { launch, ref footprint } => drop(self.footprints.insert(launch, footprint.clone())),
            Probe::Dropped { faults, warps, records } => {
                self.dropped
                    .iter_mut()
                    .zip([faults, warps, records])
                    .for_each(|(sum, more)| *sum = sum.saturating_add(more));
            }
            _ => return false,
        }
        true
    }

    fn count(&mut self, kernel: u32, (name, index, label): (&str, Option<u32>, Option<&str>), change: Amount) {
        let element = label.map(str::to_owned).or(index.map(|it| it.to_string()));
        self.kernels.entry(kernel).or_default().figures.add_to_counter((name.to_owned(), element), change);
    }

    pub(crate) fn cover(
        &mut self,
        (site, position): (&Site, StreamPosition),
        (kernel, parameters): (LaunchableId, &[u8]),
        coverage: &Coverage,
        (launchables, streams): (&Launchables, &Streams),
    ) {
        let why = match *coverage {
            Coverage::Unsaid if self.tools.is_none() => return,
            Coverage::Unsaid => None,
            Coverage::Uninstrumented(ref why) => Some(why.clone()),
            Coverage::Instrumented { kernel: number, launch } => {
                let is_stale = |oldest: &Rc<Launched>| streams.is_finished(oldest.position);
                while self.unfinished.len() >= LAUNCH_LIMIT || self.unfinished.front().is_some_and(is_stale) {
                    self.retire_oldest();
                }
                let words = launchables[kernel].words(parameters).collect();
                let integers = launchables[kernel].integers(parameters).collect();
                let launched =
                    Rc::new(Launched { number: launch, kernel, site: site.clone(), position, words, integers });
                let entry = self.kernels.entry(number).or_default();
                entry.figures.launches += u64::from(!site.is_outside);
                if self.tools.is_some_and(|it| it.trace || it.user) {
                    self.logging.entry(launch).or_default().push_back(site.is_outside);
                }
                entry.latest = Some(launched.clone());
                let early = self.early.remove(&launch).into_iter().flatten();
                self.due.extend(early.map(|early| EarlyFault { launched: Some(launched.clone()), ..early }));
                self.unfinished.push_back(launched);
                return;
            }
        };
        if !site.is_outside {
            *self.uninstrumented.entry((why, launchables[kernel].name.clone())).or_default() += 1;
        }
    }

    /// Instrumented launches that nothing has waited for.
    pub fn unwaited(&self, streams: &Streams) -> u64 {
        self.unfinished.iter().filter(|it| !it.site.is_outside && !streams.is_finished(it.position)).count() as u64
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

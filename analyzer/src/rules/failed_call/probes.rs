//! Tells a probe, by which code learns what the machine can do, from a failure.
//!
//! A refusal is a finding from the start. It is taken back once the thread has tried again with success or, if
//! installed code asked for it, once the process has carried on or exited well.
//!
//! The call's stack says who asked: the innermost frame that is not the CUDA runtime or a binding, such as
//! `cuda.bindings`, ctypes or PyCUDA. A library without debug information, in a `lib` folder outside a build tree,
//! counts as installed code too.
//!
//! A call that spoils a capture or uses a destroyed handle is never a probe. Installed code's `cuMemHostUnregister` of
//! memory that is not registered is one, as in Open MPI's `MPI_Finalize`. So is a call that lacked a context, if the
//! CUDA runtime sets one up and repeats it, and a refused graph update after which the thread instantiates a graph.

use super::calls::{bytes_asked, is_allocation, lacks_its_object, makes_something, may_be_a_probe, releases};
use crate::judging::findings::{FindingId, Findings};
use cuvet_replay::{Asker, Moment, Process, Site};
use cuvet_traces::{CudaErrorKind, Ending, Op, Release};
use rustc_hash::FxHashMap;

/// How many open refusals a thread remembers.
const LIMIT: usize = 1024;

/// One process's refusals that may yet turn out to be probes: by thread, the latest last.
#[derive(Default)]
pub struct Probes(FxHashMap<u32, Vec<Refusal>>);

/// The occurrences of one finding on one thread. The other fields describe the latest.
pub struct Refusal {
    pub id: FindingId,
    count: u64,
    site: Site,
    asker: Asker,
    error: CudaErrorKind,
    result: String,
    wish: Wish,
    submissions: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Wish {
    Memory { bytes: u64 },
    GraphUpdate,
    Object,
    Other,
}

impl Wish {
    fn of(op: &Op) -> Self {
        match op {
            Op::GraphExecUpdate { .. } => Self::GraphUpdate,
            _ if is_allocation(op) => Self::Memory { bytes: bytes_asked(op) },
            Op::DeviceGet { .. } => Self::Object,
            _ if makes_something(op) => Self::Object,
            _ => Self::Other,
        }
    }
}

impl Refusal {
    /// Whether a successful call of the same thread settles it.
    fn is_settled_by(&self, at: &Moment, granted: Wish) -> bool {
        use CudaErrorKind::{GraphExecUpdateFailure, NotPermitted, NotSupported, OutOfMemory};
        let is_retry = match (self.wish, granted) {
            (Wish::Memory { bytes: asked }, Wish::Memory { bytes }) => match self.error {
                // An attempt that comes at once, or later for about as much.
                OutOfMemory | NotSupported | NotPermitted => {
                    self.submissions == at.process.submissions && !at.process.lacks_work || bytes >= asked / 2
                }
                // The same call with other properties.
                CudaErrorKind::InvalidValue => asked > 0 && bytes == asked && self.site.function == at.site.function,
                _ => false,
            },
            (Wish::GraphUpdate, _) => {
                self.error == GraphExecUpdateFailure
                    && matches!(at.call.op, Op::GraphExecUpdate { .. } | Op::GraphInstantiate { .. })
            }
            _ => false,
        };
        // A thread that is giving up makes nothing new, unless it saves a checkpoint after running out of memory.
        is_retry || self.asker == Asker::Installed && self.error != OutOfMemory
    }

    fn excuse(self, findings: &mut Findings) {
        findings.excuse(self.id, &self.site, self.result, self.count);
    }
}

impl Probes {
    /// Takes a refusal that has been counted under `id`.
    pub fn add(&mut self, at: &Moment, id: FindingId, asker: Asker, findings: &mut Findings) {
        let wish = Wish::of(&at.call.op);
        if asker == Asker::Program && matches!(wish, Wish::Object | Wish::Other) {
            return;
        }
        let open = self.0.entry(at.site.origin.thread).or_default();
        let count = 1 + open.extract_if(.., |it| (it.id, it.asker) == (id, asker)).map(|it| it.count).sum::<u64>();
        if let Some(oldest) = (open.len() == LIMIT).then(|| open.remove(0)) {
            settle(oldest, findings);
        }
        let (site, error, result) = (at.site.clone(), at.call.result(), at.call.result_name());
        open.push(Refusal { id, count, site, asker, error, result, wish, submissions: at.process.submissions });
    }

    /// Gives the findings that have lost occurrences.
    pub fn succeeded(&mut self, at: &Moment, findings: &mut Findings) -> Vec<FindingId> {
        let granted = Wish::of(&at.call.op);
        let open = if granted == Wish::Other { None } else { self.0.get_mut(&at.site.origin.thread) };
        let settled = open.into_iter().flat_map(|open| open.extract_if(.., |it| it.is_settled_by(at, granted)));
        let excuse = |refusal: Refusal| {
            let id = refusal.id;
            refusal.excuse(findings);
            id
        };
        settled.map(excuse).collect()
    }

    /// The thread's latest refusal, if installed code asked for it and no work has followed.
    fn just_refused(&self, at: &Moment) -> Option<&Refusal> {
        let latest = self.0.get(&at.site.origin.thread)?.last();
        latest.filter(|it| it.asker == Asker::Installed && it.submissions == at.process.submissions)
    }

    /// What installed code has just failed to make for this thread.
    pub fn just_unmade(&self, at: &Moment) -> Option<FindingId> {
        self.just_refused(at).filter(|it| matches!(it.wish, Wish::Memory { .. } | Wish::Object)).map(|it| it.id)
    }

    /// The refusal that this failure is part of: installed code tidies up, or sets up more of what it did not get.
    pub fn continued_by(&self, at: &Moment) -> Option<FindingId> {
        let latest = self.just_refused(at).filter(|_| at.site.asker() == Asker::Installed)?;
        let tidies_up = releases(&at.call.op) && !matches!(at.call.op, Op::Free { by: Release::Free, .. });
        (tidies_up || may_be_a_probe(at) && lacks_its_object(&at.call.op)).then_some(latest.id)
    }

    /// Keeps a finding, since a later failure has followed from it.
    pub fn hold(&mut self, id: FindingId) {
        self.0.values_mut().for_each(|open| open.retain(|it| it.id != id));
    }

    /// Takes back the thread's latest occurrence of a finding, which the code around the call has coped with.
    pub fn forgive(&mut self, at: &Moment, id: FindingId, findings: &mut Findings) {
        let open = self.0.get_mut(&at.site.origin.thread);
        let Some((index, open)) = open.and_then(|open| Some((open.iter().rposition(|it| it.id == id)?, open))) else {
            return findings.withdraw(id, at.site, 1);
        };
        let refusal = &mut open[index];
        findings.excuse(id, &refusal.site, refusal.result.clone(), 1);
        refusal.count -= 1;
        if refusal.count == 0 {
            open.remove(index);
        }
    }

    /// Gives the findings of installed code that the process may have ended of: the last of each thread.
    pub fn process_ended(self, process: &Process, findings: &mut Findings) -> Vec<FindingId> {
        let ended_well = matches!(process.ending, Some(Ending::Exit(0) | Ending::Exec));
        // A server that is asked to stop has carried on if it has done any work since.
        let served_on = |it: &Refusal| {
            process.ending.is_some_and(|it| it.was_asked_to_stop()) && process.submissions > it.submissions
        };
        let mut last = Vec::new();
        let mut threads = Vec::from_iter(self.0);
        threads.sort_by_key(|&(thread, _)| thread);
        for (_, mut open) in threads {
            let is_open = |it: &Refusal| !ended_well && !served_on(it) && !has_gone_on(process, it.submissions);
            let fatal = open.pop_if(|it| is_open(it));
            last.extend(fatal.filter(|it| it.asker == Asker::Installed).map(|it| it.id));
            open.retain(|it| it.asker == Asker::Installed || !is_open(it));
            open.into_iter().for_each(|refusal| settle(refusal, findings));
        }
        last
    }
}

/// Whether the process has gone on with its work since it had made this many submissions. A handler may still save a
/// checkpoint, but a program that has gone on has launched far more.
pub fn has_gone_on(process: &Process, submissions: u64) -> bool {
    process.submissions - submissions > process.submissions / 100
}

/// For a refusal that the process has outlived.
fn settle(refusal: Refusal, findings: &mut Findings) {
    match refusal.asker {
        Asker::Installed => refusal.excuse(findings),
        Asker::Unknown => findings.doubt(refusal.id, refusal.count),
        Asker::Program => {}
    }
}

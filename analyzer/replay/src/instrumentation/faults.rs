//! Finds the launch of each fault that a check has logged.

use super::{Launched, Probes};
use crate::streams::Streams;
use cuvet_traces::{Fault, FaultKind};
use std::rc::Rc;

/// A kernel, a site in it, and a kind of fault.
pub type FaultKey = (u32, u32, FaultKind);

/// A fault whose launch has not been replayed yet.
pub struct EarlyFault {
    /// Until its own comes, the kernel's latest before it.
    pub launched: Option<Rc<Launched>>,
    /// A [`Fault`] only borrows its text.
    pub fault: serde_json::Value,
}

/// Why a read of bytes that initcheck takes for unwritten may be no fault.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReadDoubt {
    /// They may only be copied or dropped.
    Copied,
    /// Something that it does not see may have written them.
    OtherWriter,
    Autotuner,
}

/// The other access of a race in shared memory.
pub struct Conflict {
    /// Mangled.
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub thread: [u32; 3],
    pub reads: bool,
    pub writes: bool,
    pub in_same_warp: bool,
}

impl Probes {
    pub fn conflict_of(&self, race: &Fault) -> Option<&Conflict> {
        self.conflicts.get(&(race.kernel, race.site))
    }

    /// What a wait has read stands at its start, and so can come before another thread's launch that caused it. It is
    /// then kept until that is due.
    pub(crate) fn launch_of(&mut self, fault: &Fault, streams: &Streams) -> Option<Rc<Launched>> {
        let Probes { unfinished, finished, submitted, forgotten, kernels, .. } = &*self;
        let is_own = |it: &&Rc<Launched>| it.number == fault.launch;
        let running = unfinished.iter().filter(is_own).find(|it| !streams.is_finished(it.position));
        let own = running.or_else(|| finished.iter().chain(unfinished).rfind(is_own)).cloned();
        // Replay does not run every node that has been submitted, such as one in a conditional's body.
        let latest = kernels.get(&fault.kernel).and_then(|kernel| kernel.latest.clone());
        let is_past = fault.launch < *forgotten || submitted.contains(&fault.launch);
        let launched = own.or(latest.clone().filter(|_| is_past));
        if launched.is_none() {
            let early = EarlyFault { launched: latest, fault: serde_json::json!(fault) };
            self.early.entry(fault.launch).or_default().push(early);
        }
        launched
    }

    /// Keeps the count if the fault that it repeats has not been shown yet, and gives whether it did.
    pub(crate) fn hold(&mut self, key: FaultKey, count: u64) -> bool {
        let held = self.held_counts.entry(key).or_insert(Some(0)).as_mut();
        held.map(|total| *total = total.saturating_add(count)).is_some()
    }

    /// The fault has been shown. Gives what was held for it.
    pub(crate) fn release(&mut self, key: FaultKey) -> Option<u64> {
        self.held_counts.insert(key, None).flatten()
    }

    /// Once the process `has_ended`, the launches of the early ones will not come.
    pub(crate) fn take_due(&mut self, has_ended: bool) -> Vec<EarlyFault> {
        if has_ended {
            self.due.extend(std::mem::take(&mut self.early).into_values().flatten());
        }
        std::mem::take(&mut self.due)
    }
}

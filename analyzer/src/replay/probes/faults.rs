//! Finds the launch of each fault that memcheck has logged, and hands both to the rules.

use super::{Launched, Probes};
use crate::replay::{Observer, Process};
use crate::words;
use cuvet_traces::{Fault, FaultKind};
use serde::Deserialize;
use std::rc::Rc;

/// A kernel, a site in it, and a kind of fault.
pub type Key = (u32, u32, FaultKind);

/// A fault whose launch has not been replayed yet.
pub struct EarlyFault {
    /// Until its own comes, the kernel's latest before it.
    pub launched: Option<Rc<Launched>>,
    /// A [`Fault`] only borrows its text.
    pub fault: serde_json::Value,
}

fn key_of(fault: &Fault) -> Key {
    (fault.kernel, fault.site, fault.kind)
}

impl Process {
    /// What a wait has read stands at its start, and so can come before another thread's launch that caused it.
    pub(super) fn probe_fault(&mut self, fault: &Fault, observer: &mut dyn Observer) {
        let Probes { unfinished, finished, submitted, forgotten, kernels, .. } = &self.probes;
        let is_own = |it: &&Rc<Launched>| it.number == fault.launch;
        let running = unfinished.iter().filter(is_own).find(|it| !self.order.is_finished(it.point));
        let own = running.or_else(|| finished.iter().chain(unfinished).rfind(is_own)).cloned();
        // Replay does not run every node that has been submitted, such as one in a conditional's body.
        let latest = kernels.get(&fault.kernel).and_then(|kernel| kernel.latest.clone());
        let is_past = fault.launch <= *forgotten || submitted.contains(&fault.launch);
        match own.or(latest.clone().filter(|_| is_past)) {
            Some(launched) => self.judge_fault(&launched, fault, observer),
            None => {
                let early = EarlyFault { launched: latest, fault: serde_json::json!(fault) };
                self.probes.early.entry(fault.launch).or_default().push(early);
            }
        }
    }

    fn judge_fault(&mut self, launched: &Launched, fault: &Fault, observer: &mut dyn Observer) {
        if !observer.bad_access(self, launched, fault) {
            let place = fault.file.zip(fault.line).map(|(file, line)| format!(" at {file}:{line}"));
            let place = format!("`{}`{}", words::demangle(fault.function), place.unwrap_or_default());
            self.probes.unjudged.insert(key_of(fault), (place, 1));
        }
        if let Some(Some(count)) = self.probes.held_counts.insert(key_of(fault), None) {
            self.more_faults(key_of(fault), count, observer);
        }
    }

    pub(super) fn more_faults(&mut self, key: Key, count: u64, observer: &mut dyn Observer) {
        let held = self.probes.held_counts.entry(key).or_insert(Some(0)).as_mut();
        match held.or(self.probes.unjudged.get_mut(&key).map(|(_, total)| total)) {
            Some(total) => *total = total.saturating_add(count),
            None => observer.more_bad_accesses(self, key, count),
        }
    }

    /// For a process that has ended, whose launches will not come now.
    pub(in crate::replay) fn judge_early_faults(&mut self, observer: &mut dyn Observer) {
        self.probes.due.extend(std::mem::take(&mut self.probes.early).into_values().flatten());
        self.judge_due_faults(observer);
    }

    /// Comes after the rules have seen a launch's arguments, which can explain its faults.
    #[cold]
    pub(in crate::replay) fn judge_due_faults(&mut self, observer: &mut dyn Observer) {
        for early in std::mem::take(&mut self.probes.due) {
            let Ok(fault) = Fault::deserialize(&early.fault) else { continue };
            match early.launched {
                Some(launched) => self.judge_fault(&launched, &fault, observer),
                None => {
                    let more = self.probes.held_counts.remove(&key_of(&fault)).flatten().unwrap_or(0);
                    let place = "a launch that is not in the trace".to_owned();
                    self.probes.unjudged.insert(key_of(&fault), (place, more.saturating_add(1)));
                }
            }
        }
    }
}

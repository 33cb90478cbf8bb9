//! Passes what replay shows on to the rules.

use super::residency::Loops;
use crate::judging::{loops, prelude::*};
use crate::rules::{Judges, each_rule, failed_call};
use cuvet_replay::UnwrittenRead;
use cuvet_replay::{
    Access, Argument, Block, Breach, Communication, Failure, HostRace, Launched, Ledger, Moment, Observer, Peak,
    Process, Race, Site,
};
use cuvet_traces::{Fault, library::LibraryCall};

/// The finding of the first rule that has one.
macro_rules! ask {
    ($judges:expr, $hook:ident $arguments:tt) => {{
        let mut found = None;
        each_rule!($judges, rule => found = found.or_else(|| rule.$hook $arguments));
        found
    }};
}

#[derive(Default)]
pub struct Rules {
    pub options: Options,
    pub judges: Judges,
    pub findings: Findings,
    pub loops: Loops,
    pub skips_loops: bool,
}

impl Rules {
    /// `failed-call` takes each failure that no other rule explains, and ties later failures to their cause.
    #[inline(never)]
    fn failed(&mut self, at: &Moment, failure: &Failure, ledger: &Ledger) {
        let Self { judges, findings, .. } = self;
        let has_arguments = !at.process.lacks_arguments;
        let is_refusal = matches!(failure, Failure::Refusal) && !failed_call::is_an_answer(at, failure);
        let mut explained = ask!(judges, explain_failure(at, failure, findings));
        if explained.is_none() && is_refusal && has_arguments {
            explained = ask!(judges, explain_refusal(at, findings));
        }
        let mut failures = std::mem::take(&mut judges.failed_call);
        let explain = &mut |it: &mut Findings| has_arguments.then(|| ask!(judges, explain_lone_refusal(at, it)))?;
        failures.failed((at, ledger), failure, explained, explain, findings);
        judges.failed_call = failures;
    }

    pub fn traces_ended(&mut self, ledger: &Ledger) {
        each_rule!(self.judges, rule => rule.traces_ended(ledger, &self.options, &mut self.findings));
    }
}

/// Passes these hooks on as they are.
macro_rules! forward {
    ($($hook:ident($($name:ident: $type:ty),*);)*) => {$(
        fn $hook(&mut self, $($name: $type),*) {
            each_rule!(self.judges, rule => rule.$hook($($name,)* &mut self.findings));
        }
    )*};
}

impl Observer for Rules {
    forward! {
        access(at: &Moment, access: &Access);
        stale_argument(at: &Moment, argument: &Argument, block: &Block);
        unwritten_read(at: &Moment, read: &UnwrittenRead);
        stray_unregistration(site: &Site, address: u64, block: &Block);
        bad_access(process: &Process, launched: Option<&Launched>, fault: &Fault);
        more_bad_accesses(process: &Process, like: FaultKey, count: u64);
        canary_damaged(process: &Process, breach: &Breach);
        host_race(process: &Process, race: &HostRace);
    }

    fn race(&mut self, at: &Moment, race: &Race) {
        if !self.judges.capture_escape.accounts_for(race) {
            each_rule!(self.judges, rule => rule.race(at, race, &mut self.findings));
        }
    }

    fn accepted(&mut self, at: &Moment) {
        if !at.process.lacks_arguments {
            each_rule!(self.judges, rule => rule.accepted(at, &mut self.findings));
        }
    }

    fn returned(&mut self, at: &Moment, failure: Option<&Failure>, ledger: &Ledger) {
        match failure {
            Some(failure) => self.failed(at, failure, ledger),
            None => each_rule!(self.judges, rule => rule.succeeded(at, &self.options, &mut self.findings)),
        }
    }

    fn library_returned(&mut self, at: &Moment, call: &LibraryCall, calls_before: u64) {
        let (case, mut failures) = (&Case::new(at, call, calls_before), std::mem::take(&mut self.judges.failed_call));
        let explain = &mut |findings: &mut Findings| ask!(self.judges, library_returned(case, findings));
        failures.follow_library(case, explain, &mut self.findings);
        self.judges.failed_call = failures;
    }

    fn range_ended(&mut self, watch: usize, peaks: &[Peak]) {
        each_rule!(self.judges, rule => rule.range_ended(watch, peaks, &self.options, &mut self.findings));
    }

    fn communicated(&mut self, process: &Process, communication: &Communication) {
        self.findings.job.add(process, communication);
    }

    fn process_ended(&mut self, process: &Process) {
        self.findings.job.end(process);
        let subjects = if self.skips_loops { Vec::new() } else { loops::of(process) };
        for subject in &subjects {
            each_rule!(self.judges, rule => rule.loop_ended(subject, &mut self.findings));
            loops::gain::add(subject, &mut self.findings);
        }
        self.loops.add(process, &subjects, &self.options);
        self.findings.instrumentation.add(process);
        each_rule!(self.judges, rule => rule.process_ended(process, &self.options, &mut self.findings));
    }
}

//! `failed-call`, in more detail than its manual.
//!
//! A finding names the cause where the trace holds one: the earlier registration of a range, an event without timing, a
//! stream that never rejoined its capture, or memory that a graph's last launch left allocated. A call that invalidates
//! a capture, on any thread, is one finding with the capture's later failures.
//!
//! These results are answers, not failures:
//!
//! - `NotReady`, `Deinitialized` at exit, `PeerAccessAlreadyEnabled` and `PrimaryContextActive`;
//! - a refused question about a pointer, an attribute, a limit, a symbol or the current context;
//! - a kernel that is not found, if the program goes on to another kernel or to other work, or has found others and
//!   exits with status 0. Launching the null handle makes it a failure.
//!
//! In a library, these are no failures either:
//!
//! - a refusal by the driver inside a library's call that succeeds;
//! - a probe: a call of installed code that is not supported or out of memory, and gives the device no work;
//! - `ncclInProgress`, a zero pivot, a cancelled compilation, a missing cuTENSOR cache file, and a refused question
//!   about an attribute or a cuBLASLt algorithm;
//! - a call that is not supported or out of memory, or a compilation that lacks a header or an option, if the thread
//!   repeats it with success; for a matrix product, any other will do, and for a compilation, one of the same program
//!   or name;
//! - a heuristic, plan or size query that finds no way, if the program goes on to other work. This kind and the last
//!   are listed under `not_checked`, since what follows may be other work.

mod calls;
mod captures;
mod driver_log;
mod help;
mod library;
mod objects;
mod probes;
mod request;

pub use calls::is_an_answer;

use crate::judging::prelude::*;
use calls::{is_work, lacks_its_object, makes_something, may_be_a_probe, releases, waits};
use cuvet_replay::{Asker, Failure, Ledger, Moment, Process, Site, TENSOR_ALLOCATOR};
use cuvet_traces::{CudaErrorKind, Ending, Launch, Op};
use probes::{Probes, has_gone_on};
use request::Request;
use rustc_hash::FxHashMap;
use std::rc::Rc;

rule! {
    /// A call of the driver or of a library failed, and no other rule explains why.
    ///
    /// ## What it finds
    ///
    /// The first failure of each cause, with the failures that follow from it. The finding says what the call asked
    /// for, such as the bytes wanted and who holds the rest, and quotes the JIT, NVRTC or driver log.
    ///
    /// It denies if the error kills the context, as a failed assertion does, or if the process then fails.
    /// [Probes](libraries.md#probes) are no failures, nor are answers such as `NotReady`.
    ///
    /// ## Why it matters
    ///
    /// A program that ignores a result goes on with work undone, and may still exit with status 0.
    ///
    /// ## Example
    ///
    /// ```c
    /// // A block holds at most 1024 threads.
    /// cuLaunchKernel(scale, 1, 1, 1, 4096, 1, 1, 0, stream, arguments, NULL);
    /// ```
    ///
    /// ## Fix
    ///
    /// Correct the first call that failed, and check every result.
    "failed-call", Warn, needs [Results, LibraryCalls at -1, LibraryFunctions at -1]
}

/// Asks the other rules for a finding about the call.
type Explain<'a> = &'a mut dyn FnMut(&mut Findings) -> Option<FindingId>;

/// The finding that a failed call was put down to.
#[derive(Clone, Copy)]
pub struct Blame {
    pub id: FindingId,
    /// Whether the call counts as a warning of this rule's, and does not just follow from one.
    pub is_own_occurrence: bool,
}

#[derive(Default)]
pub struct State {
    driver: DriverFailures,
    /// By process.
    libraries: FxHashMap<u32, library::Failures>,
}

impl Judge for State {
    #[inline]
    fn succeeded(&mut self, at: &Moment, _: &Options, findings: &mut Findings) {
        if !self.driver.processes.is_empty() {
            self.driver.succeeded(at, findings);
        }
    }

    fn process_ended(&mut self, process: &Process, options: &Options, findings: &mut Findings) {
        self.driver.process_ended(process, options.expect_failure, findings);
        if let Some(failures) = self.libraries.remove(&process.number) {
            failures.process_ended(process, findings);
        }
    }
}

impl State {
    /// As [`DriverFailures::failed`].
    pub fn failed(
        &mut self,
        (at, ledger): (&Moment, &Ledger),
        failure: &Failure,
        explained: Option<FindingId>,
        explain: Explain,
        findings: &mut Findings,
    ) {
        let blame = self.driver.failed((at, ledger), failure, explained, explain, findings);
        if at.site.inside.is_some() {
            self.libraries.entry(at.process.number).or_default().failed_inside(at, blame);
        }
    }

    pub fn follow_library(&mut self, case: &Case, explain: Explain, findings: &mut Findings) {
        self.libraries.entry(case.at.process.number).or_default().returned(case, &mut self.driver, explain, findings);
    }
}

#[derive(Default)]
pub struct DriverFailures {
    processes: FxHashMap<u32, Causes>,
}

#[derive(Default)]
struct Causes {
    faults: FxHashMap<u64, FindingId>,
    /// By thread.
    latest: FxHashMap<u32, Cause>,
    /// The latest failure to get as far as a context.
    no_context: Option<FindingId>,
    /// The latest failure to make something, which later calls then lack.
    unmade: Option<FindingId>,
    /// The latest look-up of a kernel that is not there. It counts if the null handle is launched.
    missing_kernel: Option<FindingId>,
    /// That look-up and the process's submissions by then, while no later one has succeeded: the program may give up.
    last_resort: Option<(FindingId, Site, u64)>,
    /// The refusals that invalidated the captures that are still open, by their calls' numbers.
    invalidations: Vec<(u64, FindingId)>,
    probes: Probes,
}

struct Cause {
    id: FindingId,
    function: Rc<str>,
    code: u32,
    /// Whether it was work or a wait for work, which can make later calls fail in other ways.
    is_work: bool,
    /// Whether the thread has since gone on to other work.
    is_abandoned: bool,
    /// How much work the process had submitted by then.
    submissions: u64,
}

impl DriverFailures {
    pub fn succeeded(&mut self, at: &Moment, findings: &mut Findings) {
        let Some(causes) = self.processes.get_mut(&at.process.number) else { return };
        if at.process.uses_private_tables {
            causes.excuse_lazy_start(at, findings);
        }
        if let Op::FunctionGet { .. } = at.call.op {
            causes.last_resort = None;
        }
        for id in causes.probes.succeeded(at, findings) {
            let thread = at.site.origin.thread;
            causes.unmade.take_if(|unmade| *unmade == id);
            if causes.latest.get(&thread).is_some_and(|latest| latest.id == id) {
                causes.latest.remove(&thread);
            }
        }
    }

    /// `explained` is another rule's finding for this call. `explain` asks the rules that judge a refusal only if no
    /// earlier failure accounts for it.
    pub fn failed(
        &mut self,
        (at, ledger): (&Moment, &Ledger),
        failure: &Failure,
        explained: Option<FindingId>,
        explain: Explain,
        findings: &mut Findings,
    ) -> Option<Blame> {
        if explained.is_none() && !matches!(failure, Failure::Fault { .. }) && is_an_answer(at, failure) {
            return None;
        }
        // The driver's refusals on the way there were the allocator's attempts.
        if at.call.function == TENSOR_ALLOCATOR {
            self.succeeded(at, findings);
        }
        let causes = self.processes.entry(at.process.number).or_default();
        let may_probe = explained.is_none() && matches!(failure, Failure::Refusal) && may_be_a_probe(at);
        let asker = may_probe.then(|| at.site.asker());
        if let (Op::FunctionGet { name, .. }, CudaErrorKind::NotFound) = (&at.call.op, at.call.result())
            && asker != Some(Asker::Installed)
        {
            let id = findings.record(at.site, 0, ("missing kernel", name), || describe(at, ledger));
            causes.missing_kernel = Some(id);
            causes.last_resort = Some((id, at.site.clone(), at.process.submissions));
            return None;
        }
        if let (Op::Launch(Launch { function: 0, .. }), Failure::Refusal) = (&at.call.op, failure)
            && let Some(id) = causes.missing_kernel.take()
        {
            findings.count(id, at.site, 1);
            (causes.unmade, causes.last_resort) = (Some(id), None);
        }
        let thread = at.site.origin.thread;
        let follow = |id, findings: &mut Findings| {
            findings.follow(id, at);
            Blame { id, is_own_occurrence: false }
        };
        if let (Failure::Refusal, None, Some(id)) = (failure, explained, causes.probes.continued_by(at)) {
            return Some(follow(id, findings));
        }
        // A missing context or null handle in a likely probe is no error unless the process dies of it.
        let is_librarys_own = asker == Some(Asker::Installed) && at.site.inside.is_none();
        let mut is_own_occurrence = false;
        let id = match (failure, explained) {
            (Failure::Fault { fault, suspects }, _) => {
                let id = explained
                    .unwrap_or_else(|| record_fault(&RULE, at, suspects, help::of_fault(at.call.result()), findings));
                causes.faults.insert(*fault, id);
                id
            }
            (Failure::Aftermath { fault }, _) => return causes.faults.get(fault).map(|&id| follow(id, findings)),
            (Failure::Refusal, Some(id)) => id,
            (Failure::Refusal, None) => match causes.cause_of(at) {
                Some(id) => {
                    // The program went on without what it was refused, so a later success is no retry.
                    causes.probes.hold(id);
                    if matches!(at.call.op, Op::CaptureEnd { .. }) {
                        causes.unmade = Some(id);
                    }
                    return Some(follow(id, findings));
                }
                None => (!is_librarys_own).then(|| explain(findings)).flatten().unwrap_or_else(|| {
                    is_own_occurrence = true;
                    record(at, ledger, findings)
                }),
            },
        };
        let finding = findings.get_mut(id);
        let shows_this_call = (finding.call.pid, finding.call.number) == (at.site.origin.pid, at.site.number);
        if shows_this_call || matches!(failure, Failure::Fault { .. }) {
            driver_log::quote(at, finding);
        }
        if captures::invalidated(at).is_some() {
            let is_open =
                |call| at.process.captures.open().iter().flat_map(|it| &it.refused).any(|it| it.number == call);
            causes.invalidations.retain(|&(call, _)| is_open(call));
            causes.invalidations.push((at.site.number, id));
        }
        if let Some(asker) = asker {
            causes.probes.add(at, id, asker, findings);
        }
        // A likely probe must not be blamed for the program's later failures.
        if asker == Some(Asker::Installed) {
            return Some(Blame { id, is_own_occurrence: true });
        }
        let gets_a_context = at.call.function == "cuInit"
            || matches!(at.call.op, Op::DeviceGet { .. } | Op::ContextCreate { .. } | Op::PrimaryRetain { .. });
        if is_own_occurrence && gets_a_context {
            causes.no_context = Some(id);
        }
        if makes_something(&at.call.op) {
            causes.unmade = Some(id);
        }
        let (function, submissions) = (at.site.function.clone(), at.process.submissions);
        let is_work = is_work(&at.call.op) || waits(&at.call.op);
        causes
            .latest
            .insert(thread, Cause { id, function, code: at.call.code, is_work, is_abandoned: false, submissions });
        Some(Blame { id, is_own_occurrence })
    }

    /// Takes back a failure inside a library, which the library has coped with.
    pub fn forgive(&mut self, at: &Moment, id: FindingId, findings: &mut Findings) {
        let causes = self.processes.entry(at.process.number).or_default();
        causes.probes.forgive(at, id, findings);
        if findings.get_mut(id).count == 0 {
            causes.no_context.take_if(|it| *it == id);
            causes.unmade.take_if(|it| *it == id);
            causes.latest.retain(|_, latest| latest.id != id);
            causes.invalidations.retain(|(_, it)| *it != id);
        }
    }

    /// The refusals that may yet turn out to be probes.
    pub fn probes(&mut self, at: &Moment) -> &mut Probes {
        &mut self.processes.entry(at.process.number).or_default().probes
    }

    /// The fault that has killed the thread's context or, with `lacks_device`, the failure to get one.
    pub fn standing_cause(&self, at: &Moment, lacks_device: bool) -> Option<FindingId> {
        let causes = self.processes.get(&at.process.number)?;
        let fault = at.process.fault_of_thread(at.site.origin.thread).and_then(|fault| causes.faults.get(&fault));
        fault.copied().or(causes.no_context.filter(|_| lacks_device))
    }

    pub fn process_ended(&mut self, process: &Process, expects_failure: bool, findings: &mut Findings) {
        let Some(causes) = self.processes.remove(&process.number) else { return };
        let last_of_installed_code = causes.probes.process_ended(process, findings);
        if let Some(how) = process.ending.and_then(words::failure).filter(|_| !expects_failure) {
            let last = causes.latest.values().filter(|cause| !has_gone_on(process, cause.submissions));
            for id in last.map(|cause| cause.id).chain(last_of_installed_code) {
                let finding = findings.get_mut(id);
                if std::mem::replace(&mut finding.level, Level::Deny) != Level::Deny {
                    finding.notes.push(format!("the process then {how}"));
                }
            }
        }
        if let Some((id, site, submissions)) = causes.last_resort
            && submissions == process.submissions
            && matches!(process.ending, Some(Ending::Exit(status)) if status != 0 || process.launchables.is_empty())
        {
            findings.count(id, &site, 1);
        }
    }
}

impl Causes {
    /// The runtime may set a thread's context up only once the driver has missed it, and then repeat the call.
    fn excuse_lazy_start(&mut self, at: &Moment, findings: &mut Findings) {
        use CudaErrorKind::{ContextIsDestroyed, InvalidContext, NotInitialized};
        let thread = at.site.origin.thread;
        let Some(cause) = self.latest.get_mut(&thread).filter(|cause| !cause.is_abandoned) else { return };
        let lacked_context =
            matches!(CudaErrorKind::from_code(cause.code), NotInitialized | InvalidContext | ContextIsDestroyed);
        if lacked_context && cause.function == at.site.function {
            self.probes.forgive(at, cause.id, findings);
            self.unmade.take_if(|unmade| *unmade == cause.id);
            self.latest.remove(&thread);
        } else {
            cause.is_abandoned = is_work(&at.call.op);
        }
    }

    /// The earlier failure that this one follows from.
    fn cause_of(&self, at: &Moment) -> Option<FindingId> {
        use CudaErrorKind::*;
        let (op, error) = (&at.call.op, at.call.result());
        let lacking = (self.no_context.filter(|_| matches!(error, NotInitialized | InvalidContext))).or(self
            .probes
            .just_unmade(at)
            .or(self.unmade)
            .filter(|_| lacks_its_object(op)));
        let latest = self.latest.get(&at.site.origin.thread).filter(|cause| {
            let same_error = cause.code == at.call.code;
            let recurs = same_error && cause.function == at.site.function;
            let is_aftermath = (waits(op) || releases(op)) && cause.submissions == at.process.submissions;
            error == StreamCaptureInvalidated || is_aftermath && (same_error || cause.is_work) && !recurs
        });
        let invalidation =
            captures::invalidated_by(at).and_then(|call| self.invalidations.iter().find(|it| it.0 == call.number));
        invalidation.map(|&(_, id)| id).or(lacking).or(latest.map(|cause| cause.id))
    }
}

fn record(at: &Moment, ledger: &Ledger, findings: &mut Findings) -> FindingId {
    let name = match &at.call.op {
        Op::Launch(launch) => at.process.launchables.known_kernel(launch.function).and_then(|it| it.name.as_deref()),
        Op::FunctionGet { name, .. } => Some(*name),
        _ => None,
    };
    findings.record(at.site, 1, ((&at.site.function, at.call.code), name), || describe(at, ledger))
}

fn describe(at: &Moment, ledger: &Ledger) -> Finding {
    let (code, function) = (at.call.code, at.call.function);
    let error = at.call.result_name();
    let Request { notes, mut details, help, related, effect } = request::of(at, ledger);
    for (key, value) in [("function", json!(function)), ("result", json!(error)), ("code", json!(code))] {
        details[key] = value;
    }
    let message = match function {
        TENSOR_ALLOCATOR => "PyTorch ran out of device memory, and raised `OutOfMemoryError`".to_owned(),
        _ => format!(
            "`{function}` failed with {error} ({code}){}",
            effect.map(|it| format!(" {it}")).unwrap_or_default()
        ),
    };
    let help = help.unwrap_or(help::of_refusal(function, at.call.result()));
    let mut finding = Finding { related, ..finding(&RULE, at.site, message, notes, help, details) };
    driver_log::quote(at, &mut finding);
    finding
}

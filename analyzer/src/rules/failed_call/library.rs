//! `failed-call`: one finding for a library's failure, the driver's failure inside it and what follows from them.

use super::{Blame, DriverFailures, Explain, RULE};
use crate::judging::prelude::*;
use crate::judging::statuses::{self, Class};
use crate::rules::invalid_handle;
use cuvet_replay::{Asker, Moment, Process, Site};
use cuvet_traces::CudaErrorKind;
use cuvet_traces::library::{Library, LibraryObject, LibraryOp, LibraryStatus};
use rustc_hash::FxHashMap;
use std::rc::Rc;

const NOTED_LOG_LINES: usize = 12;
/// How many failures a thread remembers.
const LIMIT: usize = 1024;

#[derive(Default)]
pub struct Failures {
    threads: FxHashMap<u32, Thread>,
    /// The latest failure to make something, which later calls then lack.
    unmade: FxHashMap<Library, FindingId>,
}

#[derive(Default)]
struct Thread {
    /// The driver's failures inside the library's current call.
    inside: Vec<Blame>,
    /// The driver has told the library that the process is exiting.
    is_exiting: bool,
    latest: Option<Cause>,
    excusable: Vec<Attempt>,
}

struct Cause {
    id: FindingId,
    function: Rc<str>,
    status: LibraryStatus,
    /// Of a failed compilation.
    program: Option<u64>,
}

/// What correct programs try, and then try another way.
struct Attempt {
    id: FindingId,
    count: u64,
    site: Site,
    status: LibraryStatus,
    program: Option<Program>,
    /// How much work the process had submitted by the latest.
    submissions: u64,
}

/// What two compilations have in common if they are of one source.
#[derive(PartialEq)]
enum Program {
    Named(Box<str>),
    /// By the number of the call that made it.
    Unnamed(u64),
}

impl Program {
    fn of(case: &Case) -> Option<Self> {
        let LibraryOp::Compile { program, .. } = case.call.op else { return None };
        let life = case.at.process.libraries.get(case.call.library, LibraryObject::Program, program)?;
        let name = life.name.clone().filter(|name| !matches!(&**name, "" | "default_program" | "<null>"));
        Some(name.map_or(Self::Unnamed(life.made.number), Self::Named))
    }
}

impl Attempt {
    fn excuse(self, findings: &mut Findings) {
        findings.withdraw(self.id, &self.site, self.count);
        findings.probes.add_doubt(&self.site, self.status.to_string(), self.count);
    }

    fn is_excused_by(&self, case: &Case) -> bool {
        let function = case.at.call.function;
        let stands_in = statuses::plans(&self.site.function)
            || statuses::multiplies(&self.site.function) && statuses::multiplies(function);
        *self.site.function == *function && self.program == Program::of(case)
            || stands_in && statuses::works(function, &case.call.op)
    }
}

fn program_name<'a>(case: &Case<'a>) -> Option<&'a str> {
    let LibraryOp::Compile { program, .. } = case.call.op else { return None };
    case.at.process.libraries.get(case.call.library, LibraryObject::Program, program)?.name.as_deref()
}

fn first_error<'a>(case: &Case<'a>) -> Option<&'a str> {
    let LibraryOp::Compile { log, .. } = case.call.op else { return None };
    log?.lines().find(|line| line.contains("error"))
}

fn is_an_attempt(case: &Case, status: LibraryStatus) -> bool {
    // Jitify finds a program's headers by compiling it until none is missing.
    let lacks_header =
        matches!(case.call.op, LibraryOp::Compile { log: Some(log), .. } if log.contains("open source file"));
    // PyTorch goes on to the next plan, whatever was wrong with this one.
    let tries_plan = case.at.call.function == "cudnnBackendExecute" && case.at.site.asker() == Asker::Installed;
    lacks_header || tries_plan || matches!(statuses::class(status), Class::Unsupported | Class::OutOfMemory)
}

/// Whether installed code has asked for something other than work, and been told that it cannot have it.
fn may_be_a_probe(case: &Case, status: LibraryStatus) -> bool {
    matches!(statuses::class(status), Class::Unsupported | Class::OutOfMemory)
        && !statuses::works(case.at.call.function, &case.call.op)
        && !matches!(case.call.op, LibraryOp::Compile { .. } | LibraryOp::None | LibraryOp::Unknown)
        && case.at.site.asker() == Asker::Installed
}

impl Failures {
    pub fn failed_inside(&mut self, at: &Moment, blame: Option<Blame>) {
        let thread = self.threads.entry(at.site.origin.thread).or_default();
        thread.is_exiting |= at.call.result() == CudaErrorKind::Deinitialized;
        thread.inside.extend(blame.filter(|_| thread.inside.len() < LIMIT));
    }

    pub fn returned(&mut self, case: &Case, driver: &mut DriverFailures, explain: Explain, findings: &mut Findings) {
        let at = case.at;
        let thread = self.threads.entry(at.site.origin.thread).or_default();
        let mut inside = std::mem::take(&mut thread.inside);
        inside.retain(|blame| findings.get_mut(blame.id).count > 0);
        let is_grave = |blame: &&Blame| !blame.is_own_occurrence && findings.get_mut(blame.id).level == Level::Deny;
        let grave = inside.iter().find(is_grave).copied();
        let status = case.call.result().filter(|_| case.refused && !thread.is_exiting);
        let explained = if grave.is_some() && status.is_some() { None } else { explain(findings) };
        let last_own = inside.iter().rposition(|blame| blame.is_own_occurrence);
        let cause = grave.or(last_own.map(|index| inside[index])).or(inside.last().copied());
        let cause = status.and(cause).filter(|_| explained.is_none());
        if let Some(index) = last_own.filter(|_| cause.is_some() && grave.is_none()) {
            inside.remove(index);
        }
        // What the library has coped with is its own business.
        for blame in inside.iter().filter(|blame| blame.is_own_occurrence) {
            driver.forgive(at, blame.id, findings);
        }
        let Some(status) = status else {
            if case.call.status == Some(0) {
                thread.succeeded(case, findings);
            }
            return;
        };

        let earlier =
            || Self::cause_of(case, status, thread, &self.unmade).or(driver.standing_cause(at, lacks_device(case)));
        let may_probe = may_be_a_probe(case, status);
        let (id, is_own_occurrence) = match (explained, cause) {
            (Some(id), _) => (id, false),
            (None, Some(Blame { id, is_own_occurrence })) => {
                if !may_probe {
                    driver.probes(at).hold(id);
                }
                add_outcome(case, findings.get_mut(id));
                (id, is_own_occurrence)
            }
            (None, None) => match earlier().filter(|&id| findings.get_mut(id).count > 0) {
                Some(id) => {
                    // The program went on without what it was refused, so a later success is no retry.
                    thread.excusable.retain(|attempt| attempt.id != id || attempt.program.is_some());
                    driver.probes(at).hold(id);
                    return findings.follow(id, at);
                }
                None => match invalid_handle::library::judge_refusal(case, findings) {
                    Some(id) => (id, false),
                    None => {
                        let cause = ((&at.site.function, status), (program_name(case), first_error(case)));
                        (findings.record(at.site, 1, cause, || describe(case, status)), true)
                    }
                },
            },
        };
        if first_error(case).is_some() {
            // A compilation that fails in a new way has got past what it lacked before.
            thread.excuse(case, Some(id), findings);
        }
        if is_own_occurrence && may_probe {
            // The driver's refusal inside it is waiting there already.
            if cause.is_none() {
                driver.probes(at).add(at, id, Asker::Installed, findings);
            }
        } else if is_own_occurrence && is_an_attempt(case, status) && thread.excusable.len() < LIMIT {
            let count = 1 + thread.excusable.extract_if(.., |it| it.id == id).map(|it| it.count).sum::<u64>();
            let (site, program) = (at.site.clone(), Program::of(case));
            thread.excusable.push(Attempt { id, count, site, status, program, submissions: at.process.submissions });
        }
        if matches!(case.call.op, LibraryOp::Create { .. } | LibraryOp::Connect { .. }) {
            self.unmade.insert(case.call.library, id);
        }
        let program = if let LibraryOp::Compile { program, .. } = case.call.op { Some(program) } else { None };
        thread.latest = Some(Cause { id, function: at.site.function.clone(), status, program });
    }

    /// The earlier failure of a library that this one follows from.
    fn cause_of(
        case: &Case,
        status: LibraryStatus,
        thread: &Thread,
        unmade: &FxHashMap<Library, FindingId>,
    ) -> Option<FindingId> {
        let (library, libraries) = (case.call.library, &case.at.process.libraries);
        let lacks_object = case.objects().any(|(object, handle)| libraries.get(library, object, handle).is_none());
        let latest = thread.latest.as_ref().filter(|cause| cause.function != case.at.site.function);
        let latest = latest.filter(|cause| match case.call.op {
            LibraryOp::Use { handle, .. } if cause.program == Some(handle) => true,
            LibraryOp::GroupEnd | LibraryOp::Destroy { .. } => cause.status == status,
            _ => false,
        });
        unmade.get(&library).copied().filter(|_| lacks_object).or(latest.map(|cause| cause.id))
    }

    /// A program that found no plan and went on to other work has done without one.
    pub fn process_ended(self, process: &Process, findings: &mut Findings) {
        let attempts = self.threads.into_values().flat_map(|thread| thread.excusable);
        for attempt in attempts.filter(|it| statuses::plans(&it.site.function) && it.submissions < process.submissions)
        {
            attempt.excuse(findings);
        }
    }
}

impl Thread {
    fn excuse(&mut self, case: &Case, except: Option<FindingId>, findings: &mut Findings) {
        for attempt in self.excusable.extract_if(.., |it| Some(it.id) != except && it.is_excused_by(case)) {
            attempt.excuse(findings);
        }
    }

    fn succeeded(&mut self, case: &Case, findings: &mut Findings) {
        self.excuse(case, None, findings);
        let starts_anew = matches!(case.call.op, LibraryOp::Create { .. } | LibraryOp::GroupStart);
        self.latest.take_if(|_| starts_anew);
    }
}

/// Whether the call fails as it would with no device. A library asks the driver only once, and then remembers.
fn lacks_device(case: &Case) -> bool {
    let connects =
        matches!(case.call.op, LibraryOp::Create { object: LibraryObject::Handle, .. } | LibraryOp::Connect { .. });
    connects && case.at.process.contexts.known_current(case.at.site.origin.thread).is_none()
}

/// Adds the library's failure to the finding of the driver's failure inside it.
fn add_outcome(case: &Case, finding: &mut Finding) {
    if finding.details.get("library_call").is_none() {
        let call = case.at.call;
        let outcome = format!("`{}` failed with {} ({})", call.function, call.result_name(), call.result_code());
        match finding.call.inside.as_deref() == Some(call.function) && finding.level == Level::Warn {
            true => finding.message += &format!(", so {outcome}"),
            false => finding.notes.push(format!("as a result, {outcome}")),
        }
        finding.details["library_call"] = case.details(json!({}));
    }
}

fn describe(case: &Case, status: LibraryStatus) -> Finding {
    let mut message = format!("`{}` failed with {status} ({})", case.at.call.function, status.code());
    let (mut notes, mut details) = (Vec::new(), json!({}));
    if let LibraryOp::Compile { log, .. } = case.call.op {
        message.extend(program_name(case).map(|name| format!(" for the program `{name}`")));
        let mut lines = log.unwrap_or_default().lines().filter(|line| !line.trim().is_empty());
        notes.extend(lines.by_ref().take(NOTED_LOG_LINES).map(|line| format!("log: {line}")));
        notes.extend(lines.next().map(|_| "`--format json` has more of the log".to_owned()));
        details = json!({"program": program_name(case), "log": log});
    }
    let mut help = statuses::help(status);
    if let Some(note) = short_leading_dimension(case) {
        notes.push(note);
        help = "cuBLAS stores matrices by columns: pass as each leading dimension at least the rows of the matrix as stored";
    }
    finding(&RULE, case.at.site, message, notes, help, case.details(details))
}

fn short_leading_dimension(case: &Case) -> Option<String> {
    let LibraryOp::Product { matrices, .. } = &case.call.op else { return None };
    // The step of a vector may be anything but 0.
    let names = match case.at.call.function {
        name if name.contains("gemv") => &["A"][..],
        name if statuses::multiplies(name) => &["A", "B", "C"],
        _ => &[],
    };
    names.iter().zip(matrices).find_map(|(name, matrix)| {
        let (column, pitch) = (matrix.size?[0], matrix.pitches[0]);
        (pitch < column)
            .then(|| format!("a column of {name} has {column} bytes, and its leading dimension spans only {pitch}"))
    })
}

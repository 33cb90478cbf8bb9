//! `invalid-handle`, in more detail than its manual.
//!
//! All uses of what one call destroyed are one finding. A call that was refused because the thread's current context is
//! destroyed counts too. These are no faults: streams 0, 1 and 2; a value that the driver has given out again; an
//! unknown handle; and a null one from an earlier call that failed.
//!
//! The CUDA runtime can make handles through the driver's private tables, which the trace does not show. So in a
//! process that uses them, a handle counts as destroyed only if the driver refused it.

pub mod library;

use super::context_mismatch::lacks_context;
use crate::judging::prelude::*;
use cuvet_replay::{Life, Moment, Object, Site, handles_of};
use cuvet_traces::{CudaErrorKind, Op};

rule! {
    /// A call is given a stream, event, module, function, graph or context that is destroyed or null.
    ///
    /// ## What it finds
    ///
    /// A handle that was destroyed or unloaded, alone or with its module or context, or a null one that was refused.
    /// The handles of [libraries](libraries.md) count too. Under the CUDA runtime, only refused calls count. Destroying
    /// a stream, event or graph with unfinished work is fine.
    ///
    /// ## Why it matters
    ///
    /// A stale handle may be refused, crash the process, or by now mean another object.
    ///
    /// ## Example
    ///
    /// ```c
    /// cuModuleGetFunction(&scale, module, "scale");
    /// cuModuleUnload(module);
    /// launch(scale, data);  // the function went with its module
    /// ```
    ///
    /// ## Fix
    ///
    /// Keep each object until its last use, and release objects before their context.
    "invalid-handle", Deny, needs [Arguments, LibraryCalls, LibraryFunctions]
}

#[derive(Default)]
pub struct State(KnownCauses);

impl Judge for State {
    fn goes_first(&self) -> bool {
        true
    }

    #[inline]
    fn accepted(&mut self, at: &Moment, findings: &mut Findings) {
        if at.process.handles.any_ended && shows_all_objects(at.process) {
            self.explain_refusal(at, findings);
        }
    }

    #[inline(never)]
    fn explain_refusal(&mut self, at: &Moment, findings: &mut Findings) -> Option<FindingId> {
        let (life, (end, whole)) = destroyed(at)?;
        let cause = ((RULE.name, life.object), (&at.site.function, &end.function));
        Some(self.0.count(at, ((end.number, 0), cause), findings, || describe(at, life, end, whole)))
    }

    /// A null handle that the driver refused.
    fn explain_lone_refusal(&mut self, at: &Moment, findings: &mut Findings) -> Option<FindingId> {
        let default_stream = matches!(at.call.op, Op::StreamDestroy { stream: 0 }).then_some(Object::Stream);
        let null = handles_of(&at.call.op).find(|&(_, handle)| handle == 0).map(|(object, _)| object);
        let object = null.or(default_stream).filter(|_| is_refused(at) && !lacks_context(at))?;
        Some(findings.record(at.site, 1, ((RULE.name, "null", object), &at.site.function), || {
            let details = json!({"kind": "null", "object": object.noun(), "handle": "0x0", "result": at.call.result()});
            describe_null(at, object.noun(), details)
        }))
    }

    fn library_returned(&mut self, case: &Case, findings: &mut Findings) -> Option<FindingId> {
        library::judge(case, &mut self.0, findings)
    }
}

pub fn uses_destroyed_handle(at: &Moment) -> bool {
    destroyed(at).is_some()
}

/// A handle that the trace shows to be destroyed, with the call that did so and the object that it went with.
fn destroyed<'a>(at: &Moment<'a>) -> Option<(&'a Life, (&'a Site, &'a Life))> {
    let handles = &at.process.handles;
    if !handles.any_ended || at.call.code != 0 && !is_refused(at) {
        return None;
    }
    // A primary context's handle outlives the context, which the next retain revives.
    let is_fair = |life: &Life| at.call.code == 0 && life.context.is_some_and(|it| at.process.contexts.is_primary(it));
    let given = handles_of(&at.call.op).filter_map(|(object, handle)| handles.get(object, handle));
    let given = given.filter(|life| !(life.object == Object::Context && is_fair(life)));
    let blames_context = matches!(at.call.result(), CudaErrorKind::ContextIsDestroyed | CudaErrorKind::InvalidContext);
    let current = blames_context.then(|| at.process.contexts.top(at.site.origin.thread)).flatten();
    let mut lives = given.chain(current.and_then(|handle| handles.get(Object::Context, handle)));
    lives.find_map(|life| Some((life, life.end()?)))
}

/// The graph functions answer a bad handle with `InvalidValue`.
fn is_refused(at: &Moment) -> bool {
    use CudaErrorKind::*;
    matches!(at.call.result(), InvalidHandle | InvalidValue | InvalidContext | ContextIsDestroyed)
}

fn describe(at: &Moment, life: &Life, end: &Site, whole: &Life) -> Finding {
    let (function, noun) = (&at.site.function, life.object.noun());
    let state = if whole.object == Object::Module { "unloaded" } else { "destroyed" };
    let subject = match &life.name {
        Some(name) if life.object == Object::Function => format!("kernel `{}`", words::demangle(name)),
        _ => format!("{noun} {:#x}", life.handle),
    };
    let (fate, ended, help) = match whole.object.noun() {
        _ if std::ptr::eq(life, whole) => {
            ("which".to_owned(), "it".to_owned(), format!("keep the {noun} until its last use, and release it once"))
        }
        owner => (
            format!("whose {owner}"),
            format!("its {owner}"),
            format!("keep the {owner} until the last use of the {noun}"),
        ),
    };
    let message = format!("`{function}` uses {subject}, {fate} is {state}");
    let notes = vec![
        format!("the {noun} is from {}", words::call(&life.made)),
        format!("{ended} was {state} by {}", words::call(end)),
        words::outcome(at.call),
    ];
    let details = json!({
        "kind": "destroyed", "object": noun, "handle": format!("{:#x}", life.handle), "result": at.call.result(),
        "created": call_site(&life.made), "destroyed": call_site(end),
    });
    let related = [related("created", &life.made), related(state, end)].into_iter().flatten().collect();
    Finding { related, ..finding(&RULE, at.site, message, notes, &help, details) }
}

fn describe_null(at: &Moment, noun: &str, details: Value) -> Finding {
    let message = format!("`{}` is given a null {noun}", at.site.function);
    let help = "make the object before this call, and check the result of making it";
    finding(&RULE, at.site, message, vec![words::outcome(at.call)], help, details)
}

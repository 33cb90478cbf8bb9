//! `context-mismatch`, in more detail than its manual.
//!
//! These are no faults: asking whether there is a context; a call that the CUDA runtime repeats once it has made a
//! context current; and a probe, such as UCX's `cuCtxSetFlags` when MPI starts. What may be a probe, in a trace without
//! stacks, only warns.
//!
//! In a process that uses the driver's private tables, as NVIDIA's libraries do, a library's handle counts only once a
//! call fails.

mod library;

use crate::judging::prelude::*;
use cuvet_replay::{ContextId, Life, Moment, Object, Process};
use cuvet_traces::{CudaErrorKind, Op};

rule! {
    /// A function or event is used in another context than its own, or a thread has no context.
    ///
    /// ## What it finds
    ///
    /// - A `CUfunction`, event or library handle used on another context's stream, or an NCCL communicator on another
    ///   device's.
    /// - A call that the driver refused because the wrong context was current, or none, as in a new thread.
    ///
    /// It is fine to launch a `CUkernel` anywhere, to wait for another context's event, and to use a green context with
    /// its primary one.
    ///
    /// ## Why it matters
    ///
    /// Such a program runs well on one GPU and one thread, and fails with a second of either.
    ///
    /// ## Example
    ///
    /// ```c
    /// cuModuleGetFunction(&scale, module, "scale");
    /// cuCtxSetCurrent(other);
    /// launch(scale, data);  // on the default stream of `other`
    /// ```
    ///
    /// ## Fix
    ///
    /// Make the right context current on each thread. Load a module once for each context, or load it as a library.
    "context-mismatch", Deny, needs [Arguments, LibraryCalls]
}

#[derive(Default)]
pub struct State(KnownCauses);

impl Judge for State {
    fn goes_first(&self) -> bool {
        true
    }

    #[inline]
    fn accepted(&mut self, at: &Moment, findings: &mut Findings) {
        if at.process.contexts.has_several() && shows_all_objects(at.process) {
            self.explain_refusal(at, findings);
        }
    }

    /// A launch or record whose parts the trace shows to be of different contexts.
    #[inline(never)]
    fn explain_refusal(&mut self, at: &Moment, findings: &mut Findings) -> Option<FindingId> {
        use CudaErrorKind::{InvalidContext, InvalidHandle, Success};
        let (object, handle, stream) = match at.call.op {
            Op::Launch(ref launch) => (Object::Function, launch.function, launch.stream),
            Op::EventRecord { event, stream, .. } => (Object::Event, event, stream),
            _ => return None,
        };
        let (process, refused) = (at.process, at.call.code != 0);
        if !process.contexts.has_several() || !matches!(at.call.result(), Success | InvalidHandle | InvalidContext) {
            return None;
        }
        let live = |object, handle| process.handles.get(object, handle).filter(|life| life.end().is_none());
        let life = live(object, handle).filter(|life| refused || !life.of_library)?;
        let current = process.contexts.known_current(at.site.origin.thread);
        let of_stream = if stream > 2 { live(Object::Stream, stream)?.context } else { current }?;
        let own = life.context?;
        let differs = |other: &ContextId| *other != own && (refused || !process.contexts.has_green([own, *other]));
        let is_streams = differs(&of_stream);
        let other = if is_streams { of_stream } else { current.filter(|it| refused && differs(it))? };
        let cause = ((RULE.name, object), (is_streams, process.contexts.device(own), process.contexts.device(other)));
        Some(findings.record(at.site, 1, cause, || {
        let (own_name, other_name) = (context_name(process, own), context_name(process, other));
        let (subject, verb) = (subject(process, life), if object == Object::Event { "recorded" } else { "launched" });
        let (message, help) = match stream {
            _ if !is_streams => (
                format!("{subject} and its stream are of {own_name}, but {other_name} is current"),
                "make the stream's context current before this call",
            ),
            0..=2 => (
                format!("{subject} of {own_name} is {verb} while {other_name} is current"),
                "make its own context current before this call, or make one for each context",
            ),
            _ => (
                format!("{subject} of {own_name} is {verb} on a stream of {other_name}"),
                "use a stream of its own context, or make one for each context",
            ),
        };
        let mut notes = vec![format!("the {} is from {}", object.noun(), words::call(&life.made))];
        notes.extend(live(Object::Stream, stream).map(|it| format!("the stream is from {}", words::call(&it.made))));
        notes.push(words::outcome(at.call));
        let details = json!({
            "kind": if is_streams { "other-stream" } else { "other-current" }, "object": object.noun(),
            "device": process.contexts.device(own), "other_device": process.contexts.device(other), "result": at.call.result(),
        });
        finding(&RULE, at.site, message, notes, help, details)
    }))
    }

    fn explain_lone_refusal(&mut self, at: &Moment, findings: &mut Findings) -> Option<FindingId> {
        lacks_context(at).then(|| {
            findings.record(at.site, 1, ((RULE.name, "no context"), ()), || {
                let message = format!("`{}` is called on a thread that has no current context", at.site.function);
                let help = "call `cuCtxSetCurrent` on this thread first; a new thread starts with no context";
                let details = json!({"kind": "no-context", "result": at.call.result()});
                finding(&RULE, at.site, message, vec![words::outcome(at.call)], help, details)
            })
        })
    }

    fn library_returned(&mut self, case: &Case, findings: &mut Findings) -> Option<FindingId> {
        library::judge(case, &mut self.0, findings)
    }
}

/// Whether the call was refused as its thread has no context.
pub fn lacks_context(at: &Moment) -> bool {
    use Op::{ContextDestroy, ContextPop, ContextPush, ContextSet};
    let needs_none = matches!(at.call.op, ContextPush { .. } | ContextPop | ContextSet { .. } | ContextDestroy { .. });
    let has_none = at.process.contexts.top(at.site.origin.thread).is_none();
    at.call.result() == CudaErrorKind::InvalidContext && has_none && !needs_none
}

fn subject(process: &Process, life: &Life) -> String {
    match process.launchables.known_kernel(life.handle).filter(|_| life.object == Object::Function) {
        Some(kernel) => words::kernel_or_graph(kernel),
        None => format!("{} {:#x}", life.object.noun(), life.handle),
    }
}

fn context_name(process: &Process, context: ContextId) -> String {
    let device = process.contexts.device(context);
    match process.handles.of_context(context).filter(|_| !process.contexts.is_primary(context)) {
        Some(life) => format!("context {:#x} (device {device})", life.handle),
        None => format!("device {device}'s context"),
    }
}

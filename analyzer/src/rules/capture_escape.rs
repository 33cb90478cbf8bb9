//! `capture-escape`, in more detail than its manual.
//!
//! A kernel, copy, memset or library call outside the capture has escaped if:
//!
//! - it uses memory which earlier work of the capture writes;
//! - or it writes memory that the graph uses, or is a kernel that reads what the graph writes;
//! - or it is a kernel on the default stream that shares any memory with the graph;
//! - or it is a kernel, and the graph ends up empty, as when the tensors are on another device than the stream.
//!
//! Two uses share memory if they have the same pointer, are in the same tensor, or have known bytes in common. For a
//! kernel on the default stream that nothing waits for, the same allocation is enough, unless a pool may divide it.
//! PyTorch's backward thread counts as the thread that called `backward()`.
//!
//! These are no faults: other threads' work; a stream that has joined the capture by an event; a library's own buffers;
//! and a one-time set-up. That is work which the program waits for, or records an event behind, before the capture
//! ends, or which fills an allocation made during the capture. It must not depend on captured work.

use crate::judging::prelude::*;
use cuvet_replay::{Capture, Effect, Kind, LaunchableId, Moment, Outside, Process, Race, Site, Span, StreamName};
use cuvet_traces::Op;
use rustc_hash::FxHashSet;
use std::rc::Rc;

rule! {
    /// Work that was meant for a stream capture ran once on another stream, and is not in the graph.
    ///
    /// ## What it finds
    ///
    /// During a capture, its thread puts work on a stream that is not captured, and that work shares memory with the
    /// graph, or the graph ends up empty. One-time set-up is exempt, such as work that the program waits for before the
    /// capture ends.
    ///
    /// ## Why it matters
    ///
    /// No call fails, and the graph silently computes with stale data.
    ///
    /// ## Example
    ///
    /// ```c
    /// cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    /// produce<<<blocks, threads, 0, stream>>>(data);
    /// consume<<<blocks, threads>>>(data);  // on the default stream
    /// cudaStreamEndCapture(stream, &graph);
    /// ```
    ///
    /// ## Fix
    ///
    /// Pass the capturing stream: in a PyTorch extension, `at::cuda::getCurrentCUDAStream()`. A side stream must first
    /// wait for the capturing one, and be waited for before the end.
    ///
    /// ```c
    /// consume<<<blocks, threads, 0, stream>>>(data);
    /// ```
    "capture-escape", Deny, needs [Arguments]
}

/// How many escaped calls are remembered.
const LIMIT: usize = 4096;

#[derive(Default)]
pub struct State {
    /// By trace, process and call.
    escaped: FxHashSet<(u32, u32, u64)>,
}

fn key(site: &Site) -> (u32, u32, u64) {
    (site.trace, site.origin.process, site.number)
}

impl Judge for State {
    #[inline]
    fn succeeded(&mut self, at: &Moment, _: &Options, findings: &mut Findings) {
        if let (Op::CaptureEnd { .. }, Some(capture)) = (&at.call.op, &at.process.captures.ended) {
            self.judge(at.process, capture, findings);
        }
    }
}

impl State {
    /// Whether the race is one of a graph with work that should have been in it.
    pub fn accounts_for(&self, race: &Race) -> bool {
        race.later.in_graph && self.escaped.contains(&key(&race.earlier.site))
    }

    #[inline(never)]
    fn judge(&mut self, process: &Process, capture: &Capture, findings: &mut Findings) {
        // A missing wait may have drawn the stream into the capture.
        if process.may_lack_objects {
            return;
        }
        let first_kernel = capture.outside.iter().find(|it| it.kernel.is_some() && !it.is_awaited);
        let in_place_of_all = first_kernel.filter(|_| capture.is_empty).map(|work| (work, None));
        let sharing = capture.outside.iter().filter_map(|work| Some((work, Some(shared(process, capture, work)?))));
        for (work, shared) in in_place_of_all.into_iter().chain(sharing) {
            let kernel = work.kernel.map(|it| &process.launchables[it].name);
            let cause = ((RULE.name, &work.site.function), kernel);
            findings.record(&work.site, 1, cause, || describe(process, capture, work, shared));
            if self.escaped.len() == LIMIT {
                self.escaped.clear();
            }
            self.escaped.insert(key(&work.site));
        }
    }
}

/// The pointer of `work` and the one of the capture that show it to be meant for the graph.
fn shared<'a>(process: &Process, capture: &'a Capture, work: &'a Outside) -> Option<(&'a Span, &'a Span)> {
    let is_default = !matches!(process.streams.name_at(work.position), StreamName::Handle(_));
    let is_stray = is_default && work.kernel.is_some() && !work.is_awaited && !process.memory.may_be_pooled();
    let pairs = || work.spans.iter().flat_map(|own| sharing(capture, own, is_stray).map(move |it| (own, it)));
    let depends = |(_, captured): &(&Span, &Span)| {
        captured.site.number < work.site.number
            && (captured.effect == Effect::Writes || captured.effect == Effect::Unknown && is_default)
    };
    let belongs = |(own, captured): &(&Span, &Span)| {
        let is_kernel = work.kernel.is_some();
        (own.effect == Effect::Writes || is_kernel && (is_default || captured.effect == Effect::Writes))
            && !work.is_awaited
            && !fills_new_memory(capture, work, own)
    };
    pairs().find(depends).or_else(|| pairs().find(belongs))
}

fn sharing<'a>(capture: &'a Capture, own: &'a Span, by_allocation: bool) -> impl Iterator<Item = &'a Span> {
    capture.captured.iter().filter(move |other| match own.owner.as_ref().zip(other.owner.as_ref()) {
        Some((own, other)) if !Rc::ptr_eq(own, other) => false,
        Some((owner, _)) if by_allocation || owner.kind.is_region() => true,
        _ => own.bytes.start < other.bytes.end && other.bytes.start < own.bytes.end,
    })
}

/// As code does that makes its tables and workspace when it is first called. A new tensor may also be an accumulator.
fn fills_new_memory(capture: &Capture, work: &Outside, own: &Span) -> bool {
    own.owner.as_ref().filter(|it| it.made.number >= capture.began.number).is_some_and(|owner| {
        let is_input = |it: &Span| it.pointer != own.pointer && it.owner.as_ref().is_some_and(|it| !it.on_host);
        !owner.kind.is_region()
            || !work.spans.iter().any(is_input) && sharing(capture, own, false).all(|it| it.effect != Effect::Writes)
    })
}

/// A library's call is named, and not the kernel that it launched.
fn subject(process: &Process, site: &Site, kernel: Option<LaunchableId>) -> String {
    let is_launch = site.function.starts_with("cuLaunch");
    kernel
        .filter(|_| is_launch)
        .map_or(format!("`{}`", site.function), |it| words::kernel_or_graph(&process.launchables[it]))
}

fn describe(process: &Process, capture: &Capture, work: &Outside, shared: Option<(&Span, &Span)>) -> Finding {
    let name = process.streams.name_at(work.position);
    let stream = match name {
        StreamName::Legacy => "the default stream".to_owned(),
        StreamName::PerThread => "the per-thread stream".to_owned(),
        StreamName::Handle(handle) => format!("stream {handle:#x}"),
    };
    let message = format!(
        "{} runs on {stream} during a capture, and is not in the graph",
        subject(process, &work.site, work.kernel)
    );
    let mut notes = vec![format!("the capture began at {}", words::call(&capture.began))];
    let owner = shared.and_then(|(own, _)| own.owner.as_deref());
    let verb = |span: &Span| match span.effect {
        Effect::Reads => "reads",
        Effect::Unknown => "uses",
        Effect::Writes => "writes",
    };
    notes.push(match shared {
        Some((own, captured)) => {
            let memory = owner.map_or(format!("{:#x}", own.pointer), |it| format!("the {}", words::block(it)));
            let user = subject(process, &captured.site, captured.kernel);
            format!(
                "it {} {memory}, which the captured {user} (call {}) {}",
                verb(own),
                captured.site.number,
                verb(captured)
            )
        }
        None => "nothing was captured, so the graph is empty".to_owned(),
    });
    notes.push("it ran once, and no launch of the graph repeats it".to_owned());
    let has_tensors = process.memory.has_tensors() || owner.is_some_and(|it| it.kind == Kind::Tensor);
    let help = match (name, has_tensors) {
        _ if shared.is_none() => "give the work the capturing stream, and capture on the device that has the data",
        (StreamName::Handle(_), true) => {
            "join the stream to the capture with `side.wait_stream(current)`, and back with `current.wait_stream(side)`"
        }
        (StreamName::Handle(_), false) => {
            "use the capturing stream, or make this one wait for an event of the capture and join it again before the end"
        }
        (_, true) => "launch on the current stream; in an extension, pass `at::cuda::getCurrentCUDAStream()`",
        (_, false) => "pass the capturing stream, or do one-time work before the capture begins",
    };
    let details = json!({
        "kind": if shared.is_some() { "uses-graph-memory" } else { "empty-graph" }, "stream": stream,
        "kernel": work.kernel.and_then(|it| words::kernel_name(&process.launchables[it])),
        "address": shared.map(|(own, _)| format!("{:#x}", own.pointer)), "allocation": owner.map(block_details),
        "capture": call_site(&capture.began), "captured_use": shared.map(|(_, it)| call_site(&it.site)),
    });
    let related = [related("capture began", &capture.began), shared.and_then(|(_, it)| related("captured", &it.site))];
    Finding {
        related: related.into_iter().flatten().collect(),
        ..finding(&RULE, &work.site, message, notes, help, details)
    }
}

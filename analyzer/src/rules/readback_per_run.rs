//! `readback-per-run`, in more detail than its manual.
//!
//! The host waits for an asynchronous copy, in a graph or not, by a wait for its stream, its context or an event behind
//! it, by a loop of queries that was told `NotReady`, or by a blocking copy behind it.
//!
//! With call stacks there is one finding for each line, largest gain first. Without them, a loop gives one finding.

use crate::judging::prelude::*;
use cuvet_replay::{Action, Blocking, Fix};

rule! {
    /// In each iteration of a loop, the host waits for a copy from the device.
    ///
    /// ## What it finds
    ///
    /// A device-to-host copy that the host waits for, in at least a quarter of the iterations of [a loop](loops.md).
    /// The copy may be blocking, go to pageable memory, or be followed by a wait or by polling.
    ///
    /// An `.item()` in every third step is a finding. One in every tenth step is not, nor is a pipeline that waits only
    /// for an earlier step's copy.
    ///
    /// ## Why it matters
    ///
    /// While the host waits it queues nothing, so the GPU idles in every step. The usual causes are `.item()`,
    /// `.cpu()`, `print(tensor)` and `if tensor:`.
    ///
    /// ## Example
    ///
    /// ```python
    /// for x, y in batches:
    ///     total += step(x, y).item()
    /// ```
    ///
    /// ## Fix
    ///
    /// Keep the values on the device, and read them rarely. Use `torch.where` in place of a mask or an `if`, and
    /// `fused=True` for an optimizer under `GradScaler`. If the host needs each value, copy it asynchronously to pinned
    /// memory and wait one step later.
    ///
    /// ```python
    /// for x, y in batches:
    ///     total += step(x, y).detach()
    /// print(total.item())
    /// ```
    "readback-per-run", Deny, needs [Waits, Readbacks, GraphNodes, Loops, Steps, Iterations, LoopSites]
}

const HELP: &str = "keep the result on the device and read it after the loop or every so many steps, \
                    or copy it to pinned memory and wait for it one run later";

#[derive(Default)]
pub struct State;

impl Judge for State {
    fn loop_ended(&mut self, subject: &Subject, findings: &mut Findings) {
        for cause in
            per_run::causes(subject, Action::AwaitedReadback).into_iter().filter(|it| it.unclear_repeats().is_none())
        {
            // Without call sites, a loop's waits and its readbacks are one cause.
            let remedy = match cause.example().site.source {
                Some(_) => (Fix::Readbacks(cause.site), cause.track.wait_nanos),
                None => (Fix::Stalls, subject.waiting_nanos()),
            };
            cause.record(&RULE, remedy, findings, || describe(&cause));
        }
    }
}

fn describe(cause: &per_run::Cause) -> Finding {
    let copy = &cause.example().site;
    let message = format!("the host waits for a device-to-host copy in {}", cause.when());
    let (blocking, wait) = cause.example().wait.as_ref().map_or((Blocking::Call, copy), |(how, wait)| (*how, wait));
    let (how, why) = match blocking {
        Blocking::Call => ("blocking", format!("`{}` returns only when the copy is done", copy.function)),
        Blocking::Pageable => ("pageable", "the destination is pageable, so the asynchronous copy blocks".to_owned()),
        Blocking::LaterWait => ("later-wait", format!("{} waits for the copy", words::call(wait))),
        Blocking::HostFunction => {
            let why = format!(
                "worker thread {} makes the copy, while the loop's thread sleeps until it is done",
                copy.origin.tid
            );
            ("host-function", why)
        }
    };
    let each = format!("{} and {}", words::count(cause.count_per_run(), "copy"), words::size(cause.bytes_per_run()));
    let mut notes = vec![cause.runs_note(&each), why];
    if let Some((_, sync)) = cause.beside(Action::SyncBesideReadback).and_then(|it| it.example.wait.as_ref()) {
        let place = sync.source.as_ref().and_then(|it| it.location()).map(|it| words::file_and_line(&it));
        notes.extend(
            place.map(|it| format!("`{}` at {it} waits beside it, so a fix must remove that too", sync.function)),
        );
    }
    let launches = (cause.subject.it.launches.total + cause.track.hits / 2) / cause.track.hits;
    let details = json!({
        "spans_with_readback": cause.track.hits, "bytes_per_run": cause.bytes_per_run(),
        "launches_between_readbacks": launches, "waits_by": how, "wait": call_site(wait),
    });
    let mut found = finding(&RULE, copy, message, notes, HELP, details);
    cause.name_operation(&mut found, true);
    cause.complete("copies_per_run", found)
}

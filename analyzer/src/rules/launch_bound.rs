//! `launch-bound`, in more detail than its manual.
//!
//! The loop needs at least 100 launches, with 10 or more from one wait to the next, and must save a fifth of its time
//! if launching cost the host nothing. Half a millisecond or more between two launches is other work of the host's,
//! which a graph does not remove. Taking device times slows each launch, so the program gains somewhat less without
//! them.

use crate::judging::loops::gain::Remedy;
use crate::judging::prelude::*;
use cuvet_replay::{Action, Fix, LoopKind, Prediction, Site};

rule! {
    /// A loop launches many kernels that are shorter than their launches, and a graph would speed it up.
    ///
    /// ## What it finds
    ///
    /// A loop in which the device spends a fifth of its time waiting for the next launch. This needs
    /// [device times](time.md), so it never fails the gate.
    ///
    /// ## Why it matters
    ///
    /// A framework takes 10 to 50 µs to launch a kernel. If the kernels are shorter, a faster GPU gains nothing.
    ///
    /// ## Example
    ///
    /// ```python
    /// for x in batches:
    ///     y = small_model(x)
    /// ```
    ///
    /// ## Fix
    ///
    /// Use a CUDA graph, as `torch.compile(model, mode="reduce-overhead")` does, fused kernels, or a larger batch. A
    /// graph can hold no wait or readback, so fix those first.
    "launch-bound", Warn, needs [DeviceTimes]
}

const LEAST_LAUNCHES: u64 = 100;
const LEAST_BETWEEN_WAITS: u64 = 10;
const LEAST_SHARE: f64 = 0.2;

const HELP: &str =
    "capture one run or several in a CUDA graph and launch that, or fuse the kernels, or give each more work";
const PYTORCH_HELP: &str = "replay the step as a CUDA graph, with `torch.compile(model, mode=\"reduce-overhead\")` or \
                            `torch.cuda.graph`, or use a larger batch";

#[derive(Default)]
pub struct State;

impl Judge for State {
    fn loop_ended(&mut self, subject: &Subject, findings: &mut Findings) {
        let (it, launchables) = (subject.it, &subject.process.launchables);
        let stalls = it.track(Action::Stall).map_or(0, |it| it.count.total);
        let has_many = it.launches.total >= LEAST_LAUNCHES.max(stalls.saturating_mul(LEAST_BETWEEN_WAITS));
        if !has_many || it.is_start_up || it.kind == LoopKind::Allocating {
            return;
        }
        let mut kernels = it.body.launches.iter().filter(|(_, id, _)| launchables[*id].graph_kernels.is_none());
        let share = |it: &Prediction| it.gain_share().min(it.launch_gaps_nanos as f64 / it.recorded_nanos as f64);
        let prediction = subject.predict(&[Fix::Launches]).filter(|it| share(it) >= LEAST_SHARE);
        if let Some(((site, ..), prediction)) = kernels.next().zip(prediction) {
            let cause = (RULE.name, subject.outline.signature);
            let finding = findings.record(site, it.runs, cause, || describe(subject, site, &prediction));
            findings.remedies.push(Remedy { finding, fix: Fix::Launches, host_nanos: 0 });
        }
    }
}

fn describe(subject: &Subject, site: &Site, prediction: &Prediction) -> Finding {
    let (it, (noun, run)) = (subject.it, subject.nouns());
    let message = format!("the GPU waits for the host's launches in the {noun}s {}", subject.whose());
    let (launches, mean) = (subject.launches_per_run(), prediction.busy_nanos / prediction.operations);
    let each =
        format!("{} a {run}, whose work takes {} on average", words::count(launches, "launch"), words::time(mean));
    let is_pytorchs = subject.process.memory.has_tensors()
        || subject.outline.kernels.iter().any(|it| it.name.contains("at::native::"));
    let help = if is_pytorchs { PYTORCH_HELP } else { HELP };
    let details = json!({"launches_per_run": launches, "mean_device_ns": mean, "loop_ns": it.nanos()});
    let mut found = finding(&RULE, site, message, vec![format!("{} {run}s, with {each}", it.runs)], help, details);
    // No one launch is to blame.
    if subject.location().is_some() || found.location.as_ref().is_some_and(|it| it.file.is_none()) {
        (found.location, found.stack) = (subject.location().cloned(), Vec::new());
    }
    subject.complete(found, &[], it.runs)
}

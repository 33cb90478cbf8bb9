//! `sync-per-run`, in more detail than its manual.
//!
//! A wait that has a readback beside it, with no launch in between, is `readback-per-run`'s, unless it is that of a
//! blocking upload. With call stacks there is one finding a call site.

use crate::judging::prelude::*;
use cuvet_replay::{Action, Fix};

rule! {
    /// In each iteration of a loop, the host waits for the device, and reads nothing back.
    ///
    /// ## What it finds
    ///
    /// A wait for the latest launch, in at least a quarter of the iterations of [a loop](loops.md). A blocking upload
    /// from pinned memory is one too. It ignores waits for an earlier iteration's work, and those of a benchmark that then reads its events' times.
    ///
    /// ## Why it matters
    ///
    /// The GPU idles after each wait. In PyTorch the usual causes are `torch.cuda.synchronize()` and `.to(device)`
    /// without `non_blocking=True`. Reading managed memory after a wait also shows as this.
    ///
    /// ## Example
    ///
    /// ```python
    /// for x in batches:
    ///     step(x.to("cuda"))
    /// ```
    ///
    /// ## Fix
    ///
    /// Wait once, at the end. Work on one stream already runs in order, and events order work between streams.
    ///
    /// ```python
    /// for x in DataLoader(data, pin_memory=True):
    ///     step(x.to("cuda", non_blocking=True))
    /// ```
    "sync-per-run", Warn, needs [Waits, Syncs, Loops, Steps, Iterations, LoopSites]
}

const HELP: &str = "wait once after the loop, and order the work with streams and events; \
                    if the host needs a result, check it only every so many runs";
const UPLOAD_HELP: &str = "upload from pinned memory with `cuMemcpyHtoDAsync` or `cudaMemcpyAsync`, and keep the source \
                           unchanged until that is done; or upload once, before the loop";

#[derive(Default)]
pub struct State;

impl Judge for State {
    fn loop_ended(&mut self, subject: &Subject, findings: &mut Findings) {
        let reads_back = subject.has_per_run(Action::AwaitedReadback);
        for action in [Action::Sync, Action::BlockingUpload { is_pinned: true }] {
            let is_copy = action != Action::Sync;
            // Without call sites, a loop's waits and its readbacks are one cause.
            let is_own_cause = |cause: &per_run::Cause| match reads_back {
                true => cause.site.is_some() || is_copy,
                false => subject.outlasts_warm_up(),
            };
            let causes = per_run::causes(subject, action).into_iter();
            for cause in causes.filter(|it| it.unclear_repeats().is_none() && is_own_cause(it)) {
                let copying = if is_copy { 0 } else { subject.host_nanos(Action::Upload, cause.site) };
                let remedy = (Fix::Syncs(cause.site), cause.track.wait_nanos.saturating_add(copying));
                cause.record(&RULE, remedy, findings, || describe(&cause, reads_back, is_copy));
            }
        }
    }
}

fn describe(cause: &per_run::Cause, reads_back: bool, is_copy: bool) -> Finding {
    let (message, help) = match is_copy {
        true => (format!("a blocking upload makes the host wait for the device in {}", cause.when()), UPLOAD_HELP),
        false => (format!("the host waits for the device in {}", cause.when()), HELP),
    };
    let notes = vec![cause.runs_note(&words::count(cause.count_per_run(), "wait"))];
    let details = json!({"spans_with_wait": cause.track.hits, "launches_per_run": cause.subject.launches_per_run()});
    let mut found = finding(&RULE, &cause.example().site, message, notes, help, details);
    cause.name_operation(&mut found, false);
    let (mut found, subject) = (cause.complete("waits_per_run", found), cause.subject);
    let uploads = subject.it.tracks_by_site(Action::Upload).any(|(site, _)| Some(site) == cause.site);
    let is_new = is_copy || reads_back && (uploads || !subject.outlasts_warm_up());
    found.in_loop.iter_mut().for_each(|it| it.is_new_kind = is_new);
    found
}

//! `pageable-copy`, in more detail than its manual.
//!
//! The copying calls must take 2% of the loop's time too. The saving may come only after the loop's other fixes. A
//! readback to pageable memory is `readback-per-run`'s, and a wait after the upload is `sync-per-run`'s.

use crate::judging::loops::Operation;
use crate::judging::prelude::*;
use cuvet_replay::{Action, Fix};

rule! {
    /// Uploads from pageable memory hold up a loop.
    ///
    /// ## What it finds
    ///
    /// Such uploads in at least a quarter of a loop's iterations, if removing them would save 2% of its time. That
    /// needs [device times](time.md), so this rule never fails the gate. A blocking upload beside a readback is reported
    /// even without them.
    ///
    /// ## Why it matters
    ///
    /// Even an asynchronous copy from pageable memory waits for the stream's earlier work.
    ///
    /// ## Example
    ///
    /// ```python
    /// for x in DataLoader(data):
    ///     step(x.cuda(non_blocking=True))
    /// ```
    ///
    /// ## Fix
    ///
    /// Copy from pinned memory: use `DataLoader(data, pin_memory=True)`, `.pin_memory()` or `cudaMallocHost`.
    "pageable-copy", Warn, needs [DeviceTimes]
}

const LEAST_SHARE: f64 = 0.02;

const HELP: &str = "copy asynchronously from pinned memory, such as that of `cuMemHostAlloc` or `cudaMallocHost`";
const PYTORCH_HELP: &str =
    "use `DataLoader(..., pin_memory=True)` or `.pin_memory()`, and copy with `non_blocking=True`";

#[derive(Default)]
pub struct State;

impl Judge for State {
    fn loop_ended(&mut self, subject: &Subject, findings: &mut Findings) {
        for cause in per_run::causes(subject, Action::Upload) {
            let fix = Fix::PageableUploads(cause.site);
            let takes_long = || {
                let prediction = subject.predict(&[fix])?;
                let held = prediction.fixed_copies_nanos as f64 / prediction.recorded_nanos as f64;
                let others = Vec::from_iter(findings.remedies.iter().map(|it| it.fix));
                Some(
                    held >= LEAST_SHARE && prediction.gain_share().max(subject.gain_after(fix, &others)) >= LEAST_SHARE,
                )
            };
            if blocks_beside_readback(&cause) || takes_long() == Some(true) {
                cause.record(&RULE, (fix, cause.track.wait_nanos), findings, || describe(&cause));
            }
        }
    }
}

/// Such a copy takes no time until the readback is fixed, and then waits in its place.
fn blocks_beside_readback(cause: &per_run::Cause) -> bool {
    cause.subject.has_per_run(Action::AwaitedReadback)
        && cause.beside(Action::BlockingUpload { is_pinned: false }).is_some()
        && cause.unclear_repeats().is_none()
}

fn describe(cause: &per_run::Cause) -> Finding {
    let bytes = cause.bytes_per_run();
    let message = format!("an upload from pageable memory holds up the host in {}", cause.when());
    let each = format!("{} and {}", words::count(cause.count_per_run(), "copy"), words::size(bytes));
    let notes = vec![cause.runs_note(&each), format!("the calls took {} in all", words::time(cause.track.wait_nanos))];
    let details = json!({"spans_with_upload": cause.track.hits, "bytes_per_run": bytes});
    let mut found = finding(&RULE, &cause.example().site, message, notes, HELP, details);
    if Operation::of(&found).is_some() {
        found.help = PYTORCH_HELP.to_owned();
    }
    cause.complete("copies_per_run", found)
}

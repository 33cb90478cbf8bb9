//! `upload-per-run`, in more detail than its manual.
//!
//! Bytes are unchanged if the last upload to that address had the same hash, or if the same upload went one run earlier
//! to a temporary buffer. So the rule is silent about a small data set that comes round again, and equal tensors that
//! each stay in a place of their own. The tables of pointers that PyTorch's `_foreach_` operators upload are arguments,
//! and are not judged.

use crate::judging::prelude::*;
use cuvet_replay::{Action, Fix};

rule! {
    /// In each iteration of a loop, the host uploads bytes that it has uploaded before.
    ///
    /// ## What it finds
    ///
    /// With `record --hash-uploads`, an upload of unchanged bytes in at least a quarter of the iterations of
    /// [a loop](loops.md). It cannot check uploads in a graph, or from pinned memory that queued work may still write.
    ///
    /// ## Why it matters
    ///
    /// The bus is many times slower than the device's memory.
    ///
    /// ## Example
    ///
    /// ```python
    /// for x in batches:
    ///     step(x, mask.cuda())
    /// ```
    ///
    /// ## Fix
    ///
    /// Upload once. To reset a buffer, use a memset or a copy on the device.
    "upload-per-run", Warn, needs [Loops, LoopSites, UploadHashes]
}

const HELP: &str = "upload once before the loop; to reset a buffer in each run, use a memset or a copy on the device";

#[derive(Default)]
pub struct State;

impl Judge for State {
    fn loop_ended(&mut self, subject: &Subject, findings: &mut Findings) {
        for cause in per_run::causes(subject, Action::RepeatedUpload) {
            // Any wait of the loop may be for these copies.
            let nanos = cause.track.wait_nanos.saturating_add(subject.waiting_nanos());
            cause.record(&RULE, (Fix::Uploads(cause.site), nanos), findings, || describe(&cause));
        }
    }
}

fn describe(cause: &per_run::Cause) -> Finding {
    let (bytes, total) = (cause.bytes_per_run(), cause.track.bytes.total);
    let message = format!("the host uploads unchanged bytes in {}", cause.when());
    let each = format!("{} and {}", words::count(cause.count_per_run(), "copy"), words::size(bytes));
    let notes = vec![cause.runs_note(&each), format!("{} went up again in all", words::size(total))];
    let details = json!({"spans_with_upload": cause.track.hits, "bytes_per_run": bytes, "repeated_bytes": total});
    cause.complete("copies_per_run", finding(&RULE, &cause.example().site, message, notes, HELP, details))
}

use super::findings::{Findings, finding};
use super::per_run::{Cause, Demand, by_time, causes};
use super::readback_per_run;
use crate::replay::{Pattern, Process};
use crate::{Finding, Options, words};
use serde_json::json;

rule! {
    /// In every turn of a loop, the host waits for the device, and reads nothing back.
    ///
    /// ## What it finds
    ///
    /// A wait for a stream, an event or the context, or a loop of queries, that covers the thread's latest launch, in
    /// at least 90% of a loop's runs (`--per-run-percent`). Runs are those of `readback-per-run`.
    ///
    /// A library's search for an algorithm waits after each launch too. So the loop needs twice `--min-runs` runs, 8 by
    /// default, and must last into the last quarter of the process's launches. Of marked steps, 4 are enough.
    ///
    /// It is silent about a wait for an earlier run's work, and about one that has a readback beside it with no launch
    /// in between, which is `readback-per-run`'s. With call stacks there is one finding a call site.
    ///
    /// ## Why it matters
    ///
    /// The device runs dry at each wait, and idles until the next launch arrives. In PyTorch the usual causes are
    /// `torch.cuda.synchronize()` and `.to(device)` without `non_blocking=True`. A host that reads managed memory
    /// after the wait makes a readback that the trace shows only as this.
    ///
    /// ## Example
    ///
    /// ```c
    /// for (int i = 0; i < steps; i++) {
    ///     launch(step, state);
    ///     cuCtxSynchronize();
    /// }
    /// ```
    ///
    /// ## Fix
    ///
    /// Work on one stream already runs in order, and events order work between streams. Wait once, at the end.
    ///
    /// ```c
    /// for (int i = 0; i < steps; i++)
    ///     launch(step, state);
    /// cuCtxSynchronize();
    /// ```
    pub const SYNC_PER_RUN = "sync-per-run", Warn;
}

const HELP: &str = "wait once after the loop, and order the work with streams and events; \
                    if the host needs a result, check it only every so many runs";
const UPLOAD_HELP: &str = "this operator waits for its upload; copy from pinned memory with `non_blocking=True`";

pub fn judge(process: &Process, options: &Options, findings: &mut Findings) {
    let readbacks = by_time(readback_per_run::find(process, options));
    for cause in causes(process, Pattern::Sync, Demand::LastingLoop, options) {
        // Without call sites, a loop's waits and its readbacks are one cause.
        if cause.site.is_some() || !readbacks.during(cause.run.call_range).any(|(_, it)| it.overlaps(&cause)) {
            cause.record(&SYNC_PER_RUN, process, findings, || describe(process, &cause));
        }
    }
}

fn describe(process: &Process, cause: &Cause) -> Finding {
    let message = format!("the host waits for the device in {}", cause.when(process));
    let notes = vec![cause.runs_note(&words::count(cause.figures.count_per_run, "wait")), cause.wait_note()];
    let details = json!({"spans_with_wait": cause.run.hits, "launches_per_run": cause.figures.launches_per_run});
    let mut found = finding(&SYNC_PER_RUN, &cause.example.site, message, notes, HELP, details);
    if matches!(found.location.as_ref().and_then(|it| it.operator.as_deref()), Some("aten::to" | "aten::copy_")) {
        found.help = UPLOAD_HELP.to_owned();
    }
    cause.complete(process, ("wait", "waits_per_run"), found)
}

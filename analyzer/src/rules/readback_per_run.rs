use super::findings::{Findings, call_site, finding};
use super::per_run::{Cause, Demand, causes, causes_in};
use crate::replay::{Blocking, Pattern, Process};
use crate::{Finding, Options, words};
use serde_json::json;

rule! {
    /// In every turn of a loop, the host waits for a copy from the device.
    ///
    /// ## What it finds
    ///
    /// A run is the span between two launches of one kernel or graph. The rule fires if the kernel or graph is
    /// launched at least 4 times (`--min-runs`), and at least 90% of its spans (`--per-run-percent`) hold a
    /// device-to-host copy that the host waits for before the span ends:
    ///
    /// - a blocking copy;
    /// - an asynchronous copy to pageable memory, which blocks too;
    /// - an asynchronous copy, in a graph or not, and then a wait that covers it: for its stream, for the context,
    ///   for an event behind it, a loop of queries that was told `NotReady`, or a blocking copy behind it.
    ///
    /// It is silent about one readback after the loop, one in every 50th step, and a pipeline that never waits or
    /// waits only for an earlier run's copy.
    ///
    /// Where the PyTorch profiler's steps, or the range named by `--loop-range`, occur at least 4 times, they alone
    /// define the loop. With call stacks there is one finding a call site or operator, costliest first.
    ///
    /// Otherwise a loop gives one finding, named after its most frequent kernel with the pattern. Periodic logging that
    /// launches a kernel of its own looks like an outer loop: the finding's kernel and its launches between
    /// readbacks tell the two apart.
    ///
    /// ## Why it matters
    ///
    /// While the host waits it queues nothing, so the device runs dry in every step and then idles until the next
    /// launch arrives. The cost is that stall, however few the bytes. In a framework the usual causes are
    /// `.item()`, `.cpu()`, `print(tensor)` and `if tensor:`.
    ///
    /// ## Example
    ///
    /// ```c
    /// for (int i = 0; i < steps; i++) {
    ///     launch(step, state, loss);
    ///     cuMemcpyDtoH(&losses[i], loss, sizeof(float));
    /// }
    /// ```
    ///
    /// ## Fix
    ///
    /// Keep the values on the device and read them once, or only every so many steps. If the host needs each one,
    /// copy it asynchronously to pinned memory and wait for it one step later.
    ///
    /// ```c
    /// for (int i = 0; i < steps; i++)
    ///     launch(step, state, device_losses + i * sizeof(float));
    /// cuMemcpyDtoH(losses, device_losses, steps * sizeof(float));
    /// ```
    pub const READBACK_PER_RUN = "readback-per-run", Deny;
}

const HELP: &str = "keep the result on the device and read it after the loop or every so many steps, \
                    or copy it to pinned memory and wait for it one run later";

pub fn judge(process: &Process, options: &Options, findings: &mut Findings) {
    for cause in find(process, options) {
        cause.record(&READBACK_PER_RUN, process, findings, || describe(process, &cause));
    }
}

pub(super) fn find<'a>(process: &'a Process, options: &Options) -> Vec<Cause<'a>> {
    let mut found = causes(process, Pattern::Readback, Demand::AnyLoop, options);
    let mut across_threads = causes_in(process, &process.runs.process, Demand::AnyLoop, options);
    across_threads.retain(|cause| !found.iter().any(|known| known.overlaps(cause)));
    found.extend(across_threads);
    found
}

fn describe(process: &Process, cause: &Cause) -> Finding {
    let (copy, figures) = (&cause.example.site, &cause.figures);
    let message = format!("the host waits for a device-to-host copy in {}", cause.when(process));
    let (blocking, wait) = cause.example.wait.as_ref().map_or((Blocking::Call, copy), |(how, wait)| (*how, wait));
    let (how, why) = match blocking {
        Blocking::Call => ("blocking", format!("`{}` returns only when the copy is done", copy.function)),
        Blocking::Pageable => ("pageable", "the destination is pageable, so the asynchronous copy blocks".to_owned()),
        Blocking::LaterWait => ("later-wait", format!("{} waits for the copy", words::call(wait))),
    };
    let each = format!("{} and {}", words::count(figures.count_per_run, "copy"), words::size(figures.bytes_per_run));
    let notes = vec![cause.runs_note(&each), why, cause.wait_note()];
    let details = json!({
        "spans_with_readback": cause.run.hits, "bytes_per_run": figures.bytes_per_run,
        "launches_between_readbacks": figures.launches_per_run, "waits_by": how, "wait": call_site(wait),
    });
    cause.complete(process, ("copy", "copies_per_run"), finding(&READBACK_PER_RUN, copy, message, notes, HELP, details))
}

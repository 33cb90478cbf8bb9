use super::findings::{Findings, finding};
use super::leak::Leak;
use super::per_run::{Cause, Demand, causes};
use crate::replay::{Pattern, Process};
use crate::{Finding, Options, words};
use serde_json::json;

rule! {
    /// In every turn of a loop, the program allocates memory from the driver.
    ///
    /// ## What it finds
    ///
    /// An allocation of device, managed, pinned, physical or stream-ordered memory or of an array, or the registration
    /// of host memory, in at least 90% of a loop's runs (`--per-run-percent`). Runs are those of `readback-per-run`.
    ///
    /// Loading a model allocates between launches too, and so does a caching allocator until it has enough. So the
    /// loop needs twice `--min-runs` runs, 8 by default, and must last into the last quarter of the process's launches.
    /// Of marked steps, 4 are enough.
    ///
    /// It is silent about a graph's allocation nodes, and about allocations that `leak` reports.
    ///
    /// ## Why it matters
    ///
    /// An allocation can cost many launches' worth of time, and the free that goes with it may wait for the device.
    /// A stream-ordered pool is cheaper, but by default gives its free memory back at each wait.
    ///
    /// ## Example
    ///
    /// ```c
    /// for (int i = 0; i < steps; i++) {
    ///     cuMemAlloc(&scratch, bytes);
    ///     launch(step, state, scratch);
    ///     cuMemFree(scratch);
    /// }
    /// ```
    ///
    /// ## Fix
    ///
    /// Allocate once, for the largest run.
    ///
    /// ```c
    /// cuMemAlloc(&scratch, bytes);
    /// for (int i = 0; i < steps; i++)
    ///     launch(step, state, scratch);
    /// cuMemFree(scratch);
    /// ```
    pub const ALLOC_PER_RUN = "alloc-per-run", Warn;
}

const HELP: &str = "allocate once before the loop and reuse the memory; in a framework, keep its caching allocator on \
                    and do not empty the cache in the loop";
const POOL_HELP: &str = "allocate once before the loop and reuse the memory; failing that, raise the pool's release \
                         threshold, so that it keeps its memory across waits";

pub fn judge(process: &Process, options: &Options, leaks: &[Leak], findings: &mut Findings) {
    for cause in causes(process, Pattern::Alloc, Demand::LastingLoop, options) {
        if !leaks.iter().any(|leak| leak.explains(&cause)) {
            cause.record(&ALLOC_PER_RUN, process, findings, || describe(process, &cause));
        }
    }
}

fn describe(process: &Process, cause: &Cause) -> Finding {
    let (site, figures) = (&cause.example.site, &cause.figures);
    let message = format!("the program allocates memory in {}", cause.when(process));
    // A profiler may give no sizes.
    let bytes = (figures.bytes_per_run > 0).then_some(figures.bytes_per_run);
    let count = words::count(figures.count_per_run, "allocation");
    let each = bytes.map_or(count.clone(), |bytes| format!("{count} and {}", words::size(bytes)));
    let notes = vec![cause.runs_note(&each), cause.wait_note()];
    let details = json!({"spans_with_allocation": cause.run.hits, "bytes_per_run": bytes});
    let help = if site.function.contains("Async") { POOL_HELP } else { HELP };
    let found = finding(&ALLOC_PER_RUN, site, message, notes, help, details);
    cause.complete(process, ("allocation", "allocations_per_run"), found)
}

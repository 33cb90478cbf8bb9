use crate::judging::prelude::*;
use cuvet_replay::{Action, Fix, Site};

rule! {
    /// In each iteration of a loop, the program allocates memory from the driver.
    ///
    /// ## What it finds
    ///
    /// An allocation or registration of memory in at least a quarter of the iterations of [a loop](loops.md), up to its
    /// end. It ignores a graph's allocation nodes, tensors from PyTorch's cache, and what `leak` reports.
    ///
    /// ## Why it matters
    ///
    /// An allocation costs as much as many launches, and its free may wait for the device. A stream-ordered pool by
    /// default gives its free memory back at each wait.
    ///
    /// ## Example
    ///
    /// ```python
    /// for x in batches:
    ///     step(x)
    ///     torch.cuda.empty_cache()
    /// ```
    ///
    /// ## Fix
    ///
    /// Allocate once, for the largest iteration, and reuse the memory.
    "alloc-per-run", Warn, needs [Loops, Iterations, LoopSites]
}

const HELP: &str = "allocate once before the loop and reuse the memory; in a framework, keep its caching allocator on \
                    and do not empty the cache in the loop";
const CACHE_HELP: &str = "PyTorch's cache is emptied in the loop, so each run asks the driver again; move \
                          `torch.cuda.empty_cache()` or a graph's capture out of the loop, or use less memory if the \
                          device is full";
const POOL_HELP: &str = "allocate once before the loop and reuse the memory; failing that, raise the pool's release \
                         threshold, so that it keeps its memory across waits";

#[derive(Default)]
pub struct State;

impl Judge for State {
    fn loop_ended(&mut self, subject: &Subject, findings: &mut Findings) {
        for cause in causes(subject).into_iter().filter(|it| subject.keeps_allocating(it.track)) {
            let (it, bytes) = (subject.it, cause.track.bytes.total / subject.it.runs);
            let is_for_tensors = it.track(Action::Free).is_none()
                && it.reserves_for_tensors(&cause.example().site, bytes, subject.settings());
            let is_leak = || super::leak::find(subject).iter().any(|leak| leak.explains(&cause));
            if subject.outlasts_warm_up() && !is_for_tensors && !is_leak() {
                let nanos = cause.track.wait_nanos.saturating_add(subject.host_nanos(Action::Free, None));
                cause.record(&RULE, (Fix::Allocations(cause.site), nanos), findings, || describe(&cause));
            }
        }
    }
}

/// Emptying PyTorch's cache is one fault, however many lines then fill it again.
fn causes<'a>(subject: &'a Subject) -> Vec<per_run::Cause<'a>> {
    let mut all = per_run::causes(subject, Action::Allocation);
    if let Some(track) = subject.it.track(Action::Allocation)
        && all.len() > 1
        && all.iter().all(|it| it.example().site.is_in_allocator())
        && all.iter().any(|it| emptying(it).is_some())
    {
        all = vec![per_run::Cause { subject, track, site: None }];
    }
    all
}

/// Where PyTorch's allocator runs out of memory says nothing. The fault is where it gives its memory back.
fn emptying<'a>(cause: &per_run::Cause<'a>) -> Option<&'a Site> {
    let site = Some(&cause.example().site).filter(|it| it.is_in_allocator())?;
    let frees = per_run::causes(cause.subject, Action::Free);
    frees.iter().map(|it| &it.example().site).find(|it| it.is_in_allocator() && it.key() != site.key())
}

fn describe(cause: &per_run::Cause) -> Finding {
    let site = &cause.example().site;
    let message = format!("the program allocates memory in {}", cause.when());
    // A profiler may give no sizes.
    let bytes = Some(cause.bytes_per_run()).filter(|&bytes| bytes > 0);
    let count = words::count(cause.count_per_run(), "allocation");
    let each = bytes.map_or(count.clone(), |bytes| format!("{count} and {}", words::size(bytes)));
    let notes = vec![cause.runs_note(&each)];
    let details = json!({"spans_with_allocation": cause.track.hits, "bytes_per_run": bytes});
    let emptied = emptying(cause);
    let help = match emptied {
        Some(_) => CACHE_HELP,
        None if site.function.contains("Async") => POOL_HELP,
        None => HELP,
    };
    let mut found = finding(&RULE, site, message, notes, help, details);
    found.related.extend(emptied.and_then(|it| related("freed", it)));
    cause.complete("allocations_per_run", found)
}

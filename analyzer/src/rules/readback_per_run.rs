use super::findings::{Findings, call_site, finding};
use crate::replay::{Blocking, Loop, Process, RunnerId, Scope, Waited};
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
    /// A loop gives one finding, named after its most frequent kernel that has the pattern. Periodic logging that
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
/// The most loops that are reported for one thread.
const LOOP_LIMIT: usize = 256;

/// A loop that is reported, and a kernel that stands for a loop around it.
struct Cause<'a> {
    runner: RunnerId,
    run: &'a Loop,
    outer: Option<(RunnerId, &'a Loop)>,
}

pub fn judge(process: &Process, options: &Options, findings: &mut Findings) {
    let mut threads: Vec<_> = process.runs.threads().collect();
    threads.sort_unstable_by_key(|(number, _)| *number);
    let mut reported = Vec::new();
    for (_, scope) in threads {
        for cause in causes(scope, options) {
            reported.push(cause.run.call_range);
            report(process, scope, &cause, findings);
        }
    }
    let scope = &process.runs.process;
    for cause in causes(scope, options) {
        if reported.iter().all(|&range| overlap(range, cause.run.call_range) == 0) {
            report(process, scope, &cause, findings);
        }
    }
}

/// Of the kernels with the pattern, those whose readbacks more frequent ones do not account for.
fn causes<'a>(scope: &'a Scope, options: &Options) -> Vec<Cause<'a>> {
    let is_per_run = |run: &Loop| {
        run.launches >= options.min_runs
            && run.hits > 0
            && run.hits * 100 >= (run.launches - 1) * u64::from(options.per_run_percent)
    };
    let mut loops: Vec<_> = scope.loops.iter().filter(|(_, run)| is_per_run(run)).collect();
    loops.sort_unstable_by_key(|(runner, run)| (u64::MAX - run.hits, run.call_range.0, **runner));
    let mut causes: Vec<Cause> = Vec::new();
    for (&runner, run) in loops {
        let share = |cause: &Cause| {
            let (theirs, common) = (cause.run.copy_range, overlap(cause.run.copy_range, run.copy_range));
            cause.run.own.copies as f64 * common as f64 / (theirs.1 - theirs.0).max(1) as f64
        };
        let unexplained = (run.copy_range.1 - run.copy_range.0) as f64 - causes.iter().map(share).sum::<f64>();
        if 2.0 * unexplained > run.own.copies as f64 {
            if causes.len() < LOOP_LIMIT {
                causes.push(Cause { runner, run, outer: None });
            }
        } else if let Some(inner) = causes.iter_mut().max_by(|a, b| share(a).total_cmp(&share(b)))
            && inner.outer.is_none()
            && 2 * run.launches <= inner.run.launches
        {
            inner.outer = Some((runner, run));
        }
    }
    causes
}

fn overlap(a: (u64, u64), b: (u64, u64)) -> u64 {
    a.1.min(b.1).saturating_sub(a.0.max(b.0))
}

fn per_hit(total: u64, run: &Loop) -> u64 {
    total.saturating_add(run.hits / 2) / run.hits
}

fn report(process: &Process, scope: &Scope, cause: &Cause, findings: &mut Findings) {
    let run = cause.run;
    let Some(example) = &run.example else { return };
    // The last run has no span, since no launch ends it.
    let count = run.own.copies + per_hit(run.own.copies, run).min(scope.waited.copies - run.copies_in_hits);
    let runner = &process.runners[cause.runner];
    let identity = (&runner.name, runner.graph_kernels, runner.name.is_none().then_some(runner.handle));
    findings.record(&example.copy, count, (READBACK_PER_RUN.name, identity), || describe(process, cause, example));
}

fn describe(process: &Process, &Cause { runner, run, outer }: &Cause, example: &Waited) -> Finding {
    let runner = &process.runners[runner];
    let copies = per_hit(run.own.copies, run);
    let bytes = per_hit(run.own.bytes, run);
    let launches = per_hit(run.own_launches, run);
    let wait_nanos = run.own.wait_nanos;
    let each = if run.hits == run.launches - 1 { "every run" } else { "most runs" };
    let each = if run.hits * 2 < run.launches { "some runs" } else { each };
    let message = format!("the host waits for a device-to-host copy in {each} of {}", words::runner(runner));
    let (how, why) = match example.blocking {
        Blocking::Call => ("blocking", format!("`{}` returns only when the copy is done", example.copy.function)),
        Blocking::Pageable => ("pageable", "the destination is pageable, so the asynchronous copy blocks".to_owned()),
        Blocking::LaterWait => ("later-wait", format!("{} waits for the copy", words::call(&example.wait))),
    };
    let mut cost = format!("the host waited {}", words::time(wait_nanos));
    if let Some(percent @ 1..) = wait_nanos.saturating_mul(100).checked_div(run.own_nanos) {
        cost += &format!(", {}% of the loop's time", percent.min(100));
    }
    let mut notes = vec![
        format!(
            "{} runs, with {} and {} a run, and {} from one run to the next",
            run.launches,
            words::count(copies, "copy"),
            words::size(bytes),
            words::count(launches, "launch")
        ),
        why,
        cost,
    ];
    let mut details = json!({
        "kernel": words::kernel_name(runner), "symbol": runner.name.as_deref(), "graph": runner.graph_kernels.is_some(),
        "runs": run.launches, "spans_with_readback": run.hits, "copies_per_run": copies, "bytes_per_run": bytes,
        "launches_between_readbacks": launches, "wait_ns": wait_nanos, "loop_ns": run.own_nanos,
        "waits_by": how, "wait": call_site(&example.wait),
    });
    if let Some((runner, run)) = outer {
        let (runner, copies) = (&process.runners[runner], per_hit(run.own.copies, run));
        let (name, runs) = (words::runner(runner), run.launches);
        notes.push(format!("that is {} in each of the {runs} runs of {name}", words::count(copies, "copy")));
        details["outer_loop"] = json!({"kernel": words::kernel_name(runner), "runs": runs, "copies_per_run": copies});
    }
    finding(&READBACK_PER_RUN, &example.copy, message, notes, HELP, details)
}

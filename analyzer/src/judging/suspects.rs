//! Describes a fault of the device by the launches that can have caused it.

use super::Rule;
use super::findings::{FindingId, Findings, call_site, finding};
use crate::report::{Finding, Level};
use crate::words;
use cuvet_replay::{Moment, Process, Site, Suspect};
use cuvet_traces::{CudaErrorKind, Op};
use serde_json::json;

/// How many suspects a finding's details list.
const LISTED: usize = 64;
/// Parts of the names of PyTorch's kernels that check an index, a label or a probability.
const ASSERTING_KERNELS: [&str; 14] = [
    "gather",
    "scatter",
    "index_",
    "indexSelect",
    "indexFunc",
    "mbedding",
    "nll_loss",
    "binary_cross_entropy",
    "MarginLoss",
    "bernoulli",
    "ultinomial",
    "assert_async",
    "take_kernel",
    "put_kernel",
];

pub fn record_fault(rule: &Rule, at: &Moment, suspects: &[Suspect], help: &str, findings: &mut Findings) -> FindingId {
    let mut names: Vec<_> = suspects.iter().map(|suspect| &at.process.launchables[suspect.launchable].name).collect();
    names.sort_unstable();
    findings.record(at.site, 1, (("fault", at.call.code), names), || describe(rule, at, suspects, help))
}

/// The option that waits for launches.
pub fn waiter(process: &Process) -> &'static str {
    match process.redzones.guard {
        _ if process.faults.launches_block => "CUDA_LAUNCH_BLOCKING=1",
        Some(_) => "--guard",
        None => "--sync-launches",
    }
}

/// Those of the suspects that are known to assert something of their inputs, the earliest first.
fn asserting<'a>(at: &Moment, suspects: &'a [Suspect]) -> Vec<&'a Suspect> {
    let asserts = |it: &&Suspect| {
        let name = at.process.launchables[it.launchable].name.as_deref().unwrap_or_default();
        ASSERTING_KERNELS.iter().any(|part| name.contains(part))
    };
    suspects.iter().rev().filter(|_| at.call.result() == CudaErrorKind::AssertError).filter(asserts).collect()
}

fn describe(rule: &Rule, at: &Moment, suspects: &[Suspect], help: &str) -> Finding {
    let launchables = &at.process.launchables;
    let error = format!("{} ({})", at.call.result(), at.call.code);
    let name = |suspect: &Suspect| words::kernel_or_graph(&launchables[suspect.launchable]);
    let (mut notes, likeliest) = (Vec::new(), asserting(at, suspects));
    let message = match suspects {
        [] => {
            let launched = match &at.call.op {
                Op::Launch(launch) => launchables.known_kernel(launch.function).map(words::kernel_or_graph),
                _ => None,
            };
            notes.push("no recorded launch was unfinished, and the context is now unusable".to_owned());
            let subject = launched.map_or(format!("`{}`", at.site.function), |name| format!("the launch of {name}"));
            format!("{subject} failed with {error}")
        }
        [only] => format!("{} faulted with {error}", name(only)),
        many if !likeliest.is_empty() => {
            let place = |it: &Suspect| it.site.source.as_ref()?.location().map(|it| words::file_and_line(&it));
            let with_line = |it: &&Suspect| name(it) + &place(it).map(|it| format!(" at {it}")).unwrap_or_default();
            notes.push(format!("known to check their inputs: {}", words::list(likeliest.iter().map(with_line), 8)));
            format!("one of {} kernels faulted with {error}, most likely {}", many.len(), name(likeliest[0]))
        }
        many => format!("one of these faulted with {error}: {}", words::list(many.iter().map(name), 3)),
    };
    let caught = suspects.iter().any(|suspect| suspect.caught);
    if caught {
        notes.push(format!("the wait of `{}` found the fault, which leaves the context unusable", waiter(at.process)));
    } else if !suspects.is_empty() {
        let launches = suspects.iter().map(|suspect| match suspect.launches {
            1 => format!("{} (call {})", name(suspect), suspect.site.number),
            times => format!("{} ({times} times, last in call {})", name(suspect), suspect.site.number),
        });
        notes.push(format!("launched and not yet waited for: {}", words::list(launches, 8)));
        notes.push(format!("{} only reported the fault, which leaves the context unusable", words::call(at.site)));
    }
    let listed = suspects.iter().take(LISTED).map(|suspect| {
        let launchable = &launchables[suspect.launchable];
        json!({
            "kernel": words::kernel_name(launchable), "graph": launchable.graph_kernels.is_some(),
            "launches": suspect.launches, "last_call": suspect.site.number,
        })
    });
    let details = json!({
        "kind": "device-fault", "result": at.call.result(), "code": at.call.code,
        "suspects": listed.collect::<Vec<_>>(), "reported_by": call_site(at.site), "pinned": caught,
    });
    let hint = if suspects.len() > 1 { "; `cuvet record --sync-launches` names the kernel" } else { "" };
    let site: &Site = likeliest.first().copied().or(suspects.first()).map_or(at.site, |it| &it.site);
    Finding { level: Level::Deny, ..finding(rule, site, message, notes, &format!("{help}{hint}"), details) }
}

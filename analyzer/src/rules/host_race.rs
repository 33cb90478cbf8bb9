//! `host-race`, in more detail than its manual.
//!
//! A wait covers a copy by the same order as in `stream-race`. Reading a source is no race, nor is using other bytes on
//! the same page. `cuMemFreeHost` and `cuMemHostUnregister` wait for the device.

use crate::judging::prelude::*;
use cuvet_replay::{HostAct, HostRace, Process, Role, Site};

rule! {
    /// The host touches memory that a queued copy uses, or a graph copies host memory that is gone.
    ///
    /// ## What it finds
    ///
    /// With [`record --check-host`](check-host.md):
    ///
    /// - Before a wait covers an asynchronous copy, the host uses its pinned destination, writes to its source, or
    ///   frees either.
    /// - A graph copies host memory that was freed, or was in a function that has returned.
    ///
    /// The finding does not depend on how fast the device was.
    ///
    /// ## Why it matters
    ///
    /// The host reads the previous step's values, or the device gets the next batch. No call fails.
    ///
    /// ## Example
    ///
    /// ```python
    /// scores = model(batch).to("cpu", non_blocking=True)
    /// best = scores.argmax()  # the copy may not have begun
    /// ```
    ///
    /// ## Fix
    ///
    /// Wait for the stream, or for an event after the copy, before using the memory. Keep a graph's host memory for as
    /// long as the graph.
    ///
    /// ```python
    /// scores = model(batch).to("cpu", non_blocking=True)
    /// copied = torch.cuda.current_stream().record_event()
    /// ...  # other work
    /// copied.synchronize()
    /// best = scores.argmax()
    /// ```
    "host-race", Deny, needs [HostAccesses]
}

const WAIT_HELP: &str = "first wait for the copy's stream, or for an event that is recorded on it after the copy";
const DESTINATION_HELP: &str =
    "first call `torch.cuda.current_stream().synchronize()` on the copy's stream, or drop `non_blocking=True`";
const SOURCE_HELP: &str = "record an event after the copy, and call its `synchronize()` before you refill the tensor; \
    or pin a new tensor for each copy";
const GRAPH_HELP: &str =
    "a graph copies from the same address at each launch: keep that memory for as long as the graph";

#[derive(Default)]
pub struct State;

impl Judge for State {
    fn host_race(&mut self, process: &Process, race: &HostRace, findings: &mut Findings) {
        let (kind, host) = match race.act {
            HostAct::Read(site) => ("read", Some(site)),
            HostAct::Write(site) => ("write", Some(site)),
            HostAct::Free(site) => ("free", Some(site)),
            HostAct::EarlierFree(site) => ("graph-freed", Some(site)),
            HostAct::Return => ("graph-frame", None),
        };
        // A framework's pool of threads has none of the program's lines.
        let copy = &race.copy.site;
        let site = host.filter(|it| !is_stale(race) && (has_own_line(it) || !has_own_line(copy))).unwrap_or(copy);
        let cause = ((RULE.name, kind, race.copy.role), copy.key());
        let id = findings.record(site, 0, cause, || describe(process, race, (kind, host), site));
        findings.count_once(id, site);
    }
}

fn is_stale(race: &HostRace) -> bool {
    matches!(race.act, HostAct::EarlierFree(_) | HostAct::Return)
}

fn has_own_line(site: &Site) -> bool {
    site.source.as_ref().is_some_and(|source| source.frames().iter().any(|frame| frame.is_own))
}

fn describe(process: &Process, race: &HostRace, (kind, host): (&str, Option<&Site>), site: &Site) -> Finding {
    let &HostRace { copy, node, act, address } = race;
    let is_source = copy.role == Role::Source;
    let line = copy.site.source.as_ref().and_then(|it| it.location()).filter(|it| it.line.is_some());
    let work = match (copy.in_graph, line.map(|it| words::file_and_line(&it))) {
        (true, Some(line)) => format!("the graph launched at {line}"),
        (true, None) => "a graph".to_owned(),
        (false, Some(line)) => format!("the copy at {line}"),
        (false, None) => format!("`{}`", copy.site.function),
    };
    let (unfinished, direction) = if is_source { ("read", "from") } else { ("filled", "to") };
    let message = match act {
        HostAct::EarlierFree(_) => format!("a graph copies {direction} host memory that has been freed"),
        HostAct::Return => format!("a graph copies {direction} a local variable of a function that has returned"),
        HostAct::Free(_) => format!("the host frees memory that {work} may not have {unfinished} yet"),
        _ => format!("the host {kind}s pinned memory that {work} may not have {unfinished} yet"),
    };
    let stream = words::stream(process.streams.name_at(copy.position), &copy.site);
    let mut notes =
        vec![format!("the copy has {} at {:#x}, on {stream}", words::exact_size(copy.bytes()), copy.start())];
    notes.extend(node.map(|it| format!("{} gave the graph that address", words::call(it))));
    notes.extend(host.map(|host| {
        let by = if host.function.contains(' ') { host.function.to_string() } else { format!("`{}`", host.function) };
        let is_own = host.origin.thread == copy.site.origin.thread;
        let by = if is_own { by } else { format!("{by} of thread {}", host.origin.tid) };
        match is_stale(race) {
            true => format!("{by} gave the memory back after call {}", host.number),
            false => format!(
                "{by} reaches offset {} of it after call {}, and no wait by then covers the copy",
                address - copy.start(),
                host.number
            ),
        }
    }));
    let is_pytorchs = !copy.in_graph && copy.site.source.as_ref().is_some_and(|it| it.is_inside("at::"));
    let help = match () {
        _ if is_stale(race) => GRAPH_HELP,
        _ if !is_pytorchs || kind == "free" => WAIT_HELP,
        _ if is_source => SOURCE_HELP,
        _ => DESTINATION_HELP,
    };
    let details = json!({
        "kind": kind, "side": if is_source { "source" } else { "destination" }, "address": format!("{address:#x}"),
        "bytes": copy.bytes(), "in_graph": copy.in_graph, "stream": stream,
        "host": host.map(call_site),
    });
    let places = [
        (if copy.in_graph { "launched" } else { "copied" }, Some(&copy.site)),
        (if is_stale(race) { "freed" } else { "used" }, host),
        ("added to the graph", node),
    ];
    let others = places.into_iter().filter_map(|(role, it)| related(role, it.filter(|&it| !std::ptr::eq(it, site))?));
    Finding {
        related: others.collect(),
        call: call_site(&copy.site),
        ..finding(&RULE, site, message, notes, help, details)
    }
}

//! `stream-race`, in more detail than its manual.
//!
//! `cuMemFree` does not wait for the uses of stream-ordered memory, so it can race as a stream-ordered free does.

use crate::judging::prelude::*;
use crate::report::Related;
use cuvet_replay::{Act, Block, Kind, Location, MissedWait, Moment, Race, Role, Site, Use};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

rule! {
    /// Two streams use the same memory, one of them changes it, and nothing orders the two.
    ///
    /// ## What it finds
    ///
    /// - Kernels, copies or memsets on different streams or graph branches that touch the same bytes, one of them
    ///   writing. In PyTorch this is a missing `wait_stream`.
    /// - A tensor whose memory is reused while another stream may still use it: a missing `record_stream`.
    /// - Stream-ordered memory that another stream may use before its allocation or after its free.
    /// - A use on a non-blocking stream after a blocking upload from pageable memory, which may return early.
    ///
    /// The two uses must [certainly overlap, and certainly be unordered](kernel-arguments.md).
    ///
    /// ## Why it matters
    ///
    /// Such a program passes its tests, and gives wrong numbers under another load or on another GPU.
    ///
    /// ## Example
    ///
    /// ```python
    /// a = torch.rand(10000, device="cuda")
    /// with torch.cuda.stream(side):
    ///     b = a * 5  # may run before `rand` has
    /// ```
    ///
    /// ## Fix
    ///
    /// Make the second stream wait for the first. In CUDA C, that is `cudaEventRecord` and `cudaStreamWaitEvent`.
    ///
    /// ```python
    /// side.wait_stream(torch.cuda.current_stream())
    /// with torch.cuda.stream(side):
    ///     b = a * 5
    /// a.record_stream(side)  # keeps the memory of `a` until `side` is done
    /// ```
    "stream-race", Deny, needs [Arguments, KernelArguments, KernelRanges, GraphNodes, StreamOrder, Annotations]
}

const STREAM_HELP: &str = "record an event after the first and make the other stream wait for it, or use one stream";
const GRAPH_HELP: &str = "add an edge between the two nodes; in a capture, join the streams with an event first";
const CAPTURE_HELP: &str = "in the capture, join the two streams with `wait_stream`; if a tensor was freed between the two \
    lines, keep it until they are joined, or call its `record_stream`";
const HOST_HELP: &str = "wait for the stream before `cuMemFree`, or free with `cuMemFreeAsync` on that stream";
const TENSOR_HELP: &str = "make this stream wait for the other first, as in `this_stream.wait_stream(other_stream)`";
const REUSE_HELP: &str = "call `tensor.record_stream(stream)` where a tensor is used on a stream that did not allocate \
    it, or keep the tensor until that stream has been waited for";
const FOREIGN_TENSOR_HELP: &str = "a new tensor is ready only on the stream that allocated it: allocate it under this \
    stream, or call `this_stream.wait_stream(other_stream)` after allocating it";
const EITHER_TENSOR_HELP: &str = "if another stream allocated the new tensor, allocate it under this stream, or wait for \
    that one after allocating it; otherwise call `tensor.record_stream(stream)` on the freed one where it is used";
const COLLECTIVE_HELP: &str = "wait for the collective first: call `.wait()` on what `async_op=True` returns, or make this stream wait for its stream";
const LATE_RECORD_HELP: &str =
    "record the event after the earlier work, or call `this_stream.wait_stream(other_stream)` after that";
const SHARED_POOL_HELP: &str = "graphs that share a `pool` reuse each other's temporaries: replay them on one stream, \
    order them with `wait_stream`, or give each its own pool";

#[derive(Default)]
pub struct State(KnownCauses);

impl Judge for State {
    fn race(&mut self, at: &Moment, race: &Race, findings: &mut Findings) {
        // In a loop, each of the two races with the other in turn.
        let mut parties = [race.earlier, race.later].map(|it| match it.act {
            Act::Argument { kernel, .. } => (&it.site.function, at.process.launchables[kernel].name.as_deref()),
            _ => (&it.site.function, None),
        });
        parties.sort_unstable();
        let cause = ((RULE.name, race.overlap.is_some()), parties);
        // One line of PyTorch's, such as `backward()`, launches many kernels.
        let mut lines = [race.earlier, race.later].map(|it| line_of(at, race, it).map(|line| (line.file, line.line)));
        lines.sort_unstable();
        if let [Some(_), Some(_)] = lines {
            let pair = FxBuildHasher.hash_one(lines);
            let key = (pair, race.overlap.is_some().into());
            self.0.count(at, (key, (cause.0, pair)), findings, || describe(at, race));
        } else {
            let id = findings.record(at.site, 0, cause, || describe(at, race));
            findings.count_once(id, at.site);
        }
    }
}

fn is_in_one_graph(race: &Race) -> bool {
    race.later.in_graph && race.earlier.site.number == race.later.site.number
}

/// For a node of the graph that is being launched, the call that captured it.
fn capture_of<'a>(at: &Moment<'a>, it: &Use) -> Option<&'a Site> {
    at.process.captured_at(it.position.filter(|_| it.in_graph)?)
}

/// Besides tensors, that is a graph's temporaries, and the allocations of `backend:cudaMallocAsync`.
fn is_pytorchs(at: &Moment, block: &Block) -> bool {
    block.kind == Kind::Tensor || block.made.is_in_allocator() && !block.on_host && at.process.memory.has_tensors()
}

/// PyTorch's users know their lines, and not its kernels.
fn line_of(at: &Moment, race: &Race, it: &Use) -> Option<Location> {
    let site = if is_in_one_graph(race) { capture_of(at, it)? } else { &it.site };
    let is_pytorchs = is_pytorchs(at, race.block) || is_in_one_graph(race) && at.process.memory.has_tensors();
    site.source.as_ref().filter(|_| is_pytorchs)?.location().filter(|it| it.line.is_some())
}

fn describe(at: &Moment, race @ &Race { block, earlier, later, ref overlap, former }: &Race) -> Finding {
    let in_one_graph = is_in_one_graph(race);
    let is_tensor = block.kind == Kind::Tensor;
    let line = |it: &Use| line_of(at, race, it);
    let party = |it: &Use| {
        let what = line(it).map_or_else(|| work(at, it), |line| words::file_and_line(&line));
        match stream(at, it).filter(|_| !in_one_graph) {
            Some(stream) => format!("{what} on {stream}"),
            None => what,
        }
    };
    let elsewhere = if in_one_graph { " on another branch" } else { "" };
    let (first, second, does) = (party(earlier), party(later), verb(later));
    let memory = if is_tensor { "a tensor" } else { "memory" };
    let (kind, user, message) = match (earlier.act, later.act, overlap) {
        (Act::Allocate, ..) => {
            ("allocation", later, format!("{second} {does} memory that {first}{elsewhere} may not have allocated yet"))
        }
        (Act::Free, ..) => ("free", later, format!("{first} frees memory that {second}{elsewhere} may still use")),
        (_, Act::Free, _) => ("free", earlier, format!("{second} frees memory that {first}{elsewhere} may still use")),
        (.., None) if is_tensor => (
            "reuse",
            later,
            format!("{second} {does} a new tensor in the memory of a freed one, which {first} may still use"),
        ),
        (.., None) => ("reuse", later, format!("a pool has given {second} memory that {first} may still use")),
        (.., Some(_)) => {
            let other = if verb(earlier) == does { "writes too" } else { verb(earlier) };
            ("overwrite", later, format!("{second} {does} {memory} that {first}{elsewhere} {other}"))
        }
    };
    let mut notes = vec![origin(block)];
    notes.extend(words::names(block));
    let former = former.filter(|_| is_tensor);
    notes.extend(former.and_then(|it| {
        let line = words::file_and_line(&it.block.made.source.as_ref()?.location()?);
        Some(format!("the freed one is the {} from {line}", words::block(&it.block)))
    }));
    notes.extend(
        line(later).map(|_| format!("the earlier work is {}, and the later {}", work(at, earlier), work(at, later))),
    );
    // Of a kernel, only some of the bytes are known.
    let bytes = overlap
        .as_ref()
        .filter(|_| matches!((earlier.act, later.act), (Act::Range(_), Act::Range(_))))
        .map(|it| it.end - it.start);
    if let Some(overlap) = overlap.as_ref().filter(|it| !it.is_empty()) {
        let offset = overlap.start.saturating_sub(block.start);
        notes.push(match bytes {
            Some(bytes) => format!("both touch {} from offset {offset}", words::exact_size(bytes)),
            None => format!("both touch the bytes at offset {offset}"),
        });
    }
    if let Act::Argument { index, .. } = user.act
        && !is_tensor
        && user.site.function.contains("Launch")
    {
        notes.push(format!("the kernel has it as argument {}", index + 1));
    }
    notes.push(if in_one_graph {
        "no path of edges leads from one node to the other".to_owned()
    } else {
        let is_own = earlier.site.origin.thread == later.site.origin.thread;
        let thread = if is_own { String::new() } else { format!(" of thread {}", earlier.site.origin.tid) };
        format!("no event or wait orders this call after {}{thread}", words::call(&earlier.site))
    });
    let function = &earlier.site.function;
    if matches!(earlier.act, Act::Range(Role::Destination)) && !earlier.in_graph && !function.contains("Async") {
        notes.push(format!(
            "`{function}` may return before the bytes have arrived, and a non-blocking stream does not wait for it"
        ));
    }
    let missed = missed_wait(at, earlier, later).filter(|_| !in_one_graph && kind != "reuse");
    notes.extend(missed.as_ref().map(|it| it.note.clone()));
    let help = help(at, race, kind, missed.as_ref());
    let details = json!({
        "kind": kind, "in_graph": in_one_graph,
        "address": format!("{:#x}", overlap.as_ref().map_or(block.start, |it| it.start)),
        "bytes": bytes, "allocation": block_details(block),
        "earlier": use_details(at, earlier), "later": use_details(at, later),
        "missed_wait": missed.as_ref().map(|it| json!({"why": it.why, "call": call_site(it.wait), "record": it.record.map(call_site)})),
    });
    let captured = |it: &Use| capture_of(at, it).filter(|_| in_one_graph);
    let places = [
        ("allocated", Some(&block.made)),
        ("used", Some(captured(earlier).unwrap_or(&earlier.site)).filter(|_| kind != "allocation")),
        ("freed", former.and_then(|it| it.block.freed())),
        ("captured", captured(later)),
        ("recorded", missed.as_ref().and_then(|it| it.record)),
        ("waited", missed.as_ref().map(|it| it.wait)),
    ];
    let mut related = Vec::from_iter(places.into_iter().filter_map(|(role, site)| related(role, site?)));
    // Both may be inside one call of installed code, such as a hook of DDP's under `backward()`.
    if line(later).is_some_and(|it| line(earlier).is_some_and(|other| (it.file, it.line) == (other.file, other.line))) {
        let inside = [earlier, later].into_iter().filter_map(|it| it.site.source.as_ref()?.library_location());
        related.extend(inside.map(|location| Related { role: Related::IN_LIBRARY, location, stack: Vec::new() }));
    }
    Finding { related, ..finding(&RULE, at.site, message, notes, help, details) }
}

fn help(
    at: &Moment,
    race @ &Race { block, earlier, later, .. }: &Race,
    kind: &str,
    missed: Option<&Missed>,
) -> &'static str {
    let (memory, start) = (&at.process.memory, race.overlap.as_ref().map_or(block.start, |it| it.start));
    let is_temporary = block.kind != Kind::Tensor && memory.is_in_private_pool(start);
    match kind {
        _ if is_in_one_graph(race) && memory.has_tensors() => CAPTURE_HELP,
        _ if is_in_one_graph(race) => GRAPH_HELP,
        _ if later.position.is_none() => HOST_HELP,
        _ if !is_pytorchs(at, block) => STREAM_HELP,
        "reuse" => match race.former.and_then(|it| it.is_on_own_stream) {
            Some(true) => FOREIGN_TENSOR_HELP,
            None if !later.site.shares_operation(&block.made) => EITHER_TENSOR_HELP,
            _ => REUSE_HELP,
        },
        "free" => REUSE_HELP,
        _ if earlier.in_graph && later.in_graph && is_temporary => SHARED_POOL_HELP,
        _ if earlier.site.function.starts_with("nccl") => COLLECTIVE_HELP,
        _ if missed.is_some_and(|it| it.is_too_early) => LATE_RECORD_HELP,
        _ => TENSOR_HELP,
    }
}

fn work(at: &Moment, it: &Use) -> String {
    match it.act {
        Act::Argument { kernel, .. } if it.site.function.contains("Launch") => {
            words::kernel_or_graph(&at.process.launchables[kernel])
        }
        _ if !it.in_graph => format!("`{}`", it.site.function),
        Act::Range(Role::Memset) => "a graph's memset".to_owned(),
        Act::Allocate => "a graph's allocation node".to_owned(),
        Act::Free => "a graph's free node".to_owned(),
        _ => "a graph's copy".to_owned(),
    }
}

fn origin(block: &Block) -> String {
    let memory = format!("the memory is the {} at {:#x}", words::block(block), block.start);
    if block.kind == Kind::Tensor { memory } else { format!("{memory}, from {}", words::call(&block.made)) }
}

/// A wait that looks meant to order the two uses.
struct Missed<'a> {
    why: &'static str,
    note: String,
    wait: &'a Site,
    record: Option<&'a Site>,
    /// The program itself has recorded the event, before the work that it is for.
    is_too_early: bool,
}

fn missed_wait<'a>(at: &Moment<'a>, earlier: &Use, later: &Use) -> Option<Missed<'a>> {
    let (wait, missed) = at.process.streams.missed_wait((earlier.site.number, earlier.position?), later.position?)?;
    // `wait_stream` records an event of its own.
    let is_too_early = matches!(missed, MissedWait::RecordedTooEarly(it) if it.key() != wait.key());
    let (why, record, event) = match missed {
        MissedWait::NeverRecorded => {
            ("never-recorded", None, "had never been recorded, so it waits for nothing".to_owned())
        }
        MissedWait::RecordedOver(it) => {
            ("recorded-over", Some(it), format!("{} had recorded again, on another stream", words::call(it)))
        }
        MissedWait::RecordedTooEarly(it) => {
            ("recorded-too-early", Some(it), format!("{} had recorded before the earlier work", words::call(it)))
        }
    };
    Some(Missed {
        why,
        note: format!("{} waits for an event that {event}", words::call(wait)),
        wait,
        record,
        is_too_early,
    })
}

fn verb(it: &Use) -> &'static str {
    match it.act {
        Act::Argument { role: None, .. } => "uses",
        Act::Argument { role: Some(Role::Source), .. } | Act::Range(Role::Source) => "reads",
        Act::Argument { .. } | Act::Range(_) => "writes",
        Act::Allocate => "allocates",
        Act::Free => "frees",
    }
}

fn stream(at: &Moment, it: &Use) -> Option<String> {
    Some(words::stream(at.process.streams.name_at(it.position?), &it.site))
}

fn use_details(at: &Moment, it: &Use) -> Value {
    let kernel = match it.act {
        Act::Argument { kernel, .. } => words::kernel_name(&at.process.launchables[kernel]),
        _ => None,
    };
    json!({"call": call_site(&it.site), "does": verb(it), "stream": stream(at, it), "kernel": kernel})
}

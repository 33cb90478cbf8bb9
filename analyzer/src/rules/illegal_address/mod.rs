//! `illegal-address`, in more detail than its manual.
//!
//! Adjacent virtual-memory mappings are one range, and remapping inside a live reservation is fine. Freed host memory
//! in a copy that succeeded is no fault, since `malloc` may have reused it.
//!
//! A device fault, the failures after it and a use after free that explains it are one finding.

mod guard_pages;
mod library;
mod memcheck;
mod obstacles;
mod redzones;

use crate::judging::prelude::*;
use cuvet_replay::{Access, Argument, Block, Breach, Failure, Kind, Launched, Moment, Process, Role};
use cuvet_replay::{Site, StreamPosition, Suspect, words_of};
use cuvet_traces::{CudaErrorKind, Fault, FaultKind, Op, Space};
use rustc_hash::FxHashMap;

rule! {
    /// A copy, memset or kernel uses memory that is freed or outside its allocation.
    ///
    /// ## What it finds
    ///
    /// - A copy or memset that runs past its allocation, uses freed memory, or is refused at an unallocated address.
    /// - Freed memory in a kernel's argument.
    /// - A graph that is launched after its memory was freed, even if the address has been reused.
    /// - A library's workspace or an NCCL buffer that is freed or too small.
    /// - The same for [PyTorch's tensors](tensors.md) and [NVTX pools](nvtx.md#pools).
    /// - A device fault (`IllegalAddress`, `InvalidAddressSpace`), with the launches that can have caused it, and any
    ///   argument that is null, unallocated, or lacks `cuMemSetAccess` or peer access.
    ///
    /// It ignores a pointer one past a block's end, a dummy that the kernel's PTX skips, an unknown address in a call
    /// that succeeded, and stale words inside a structure unless a fault follows. Outside graphs, a stale pointer to a
    /// reused address is not found.
    ///
    /// A bad index inside a kernel shows only if the device faults, or [with an option](crashes.md).
    ///
    /// ## Why it matters
    ///
    /// Such an access often succeeds and corrupts another buffer. When it does fault, a later, innocent call gets the
    /// error.
    ///
    /// ## Example
    ///
    /// ```c
    /// cuMemAlloc(&data, 1024);
    /// cuMemcpyHtoD(data, host, 1024 * sizeof(float));  // four times too much
    /// ```
    ///
    /// ## Fix
    ///
    /// Compute both sizes from one expression. Keep memory until its last use, which may be a graph's launch.
    "illegal-address", Deny, needs [
        Arguments, LibraryCalls at 1, KernelArguments, KernelAccesses, Redzones, GraphNodes, Annotations,
        FreedMemory, GraphTensors
    ]
}

const OVERRUN_HELP: &str = "check the size, offset and pitch against the allocation; all three are in bytes";
const WILD_HELP: &str = "check where the pointer comes from, and that it is a device pointer";
const POOL_HELP: &str = "check the offset, and that the pool registers a region before the memory is used";
const FREED_HELP: &str = "free the memory only after its last use";
const GRAPH_HELP: &str = "keep the memory for as long as the graph is launched, or update or capture the graph again";
const TENSOR_HELP: &str = "keep a reference to the tensor for as long as its `data_ptr()` is in use";
const GRAPH_TENSOR_HELP: &str =
    "keep a reference to each tensor that the graph uses, and give it new data with `.copy_()`";
const AUTOCAST_HELP: &str =
    "autocast frees its copies of the weights when it ends: capture under `torch.autocast(…, cache_enabled=False)`";
const FAULT_HELP: &str = "check the indices and pointers that these kernels use";
/// Below this an address is a null pointer with an offset.
pub const NULL_PAGE_END: u64 = 1 << 20;
/// How many misused blocks are remembered, so that the occurrences of one cause make one finding.
const BLOCK_LIMIT: usize = 4096;

#[derive(Default)]
pub struct State {
    pointers: Pointers,
    memcheck: memcheck::BadAccesses,
    canaries: redzones::Canaries,
}

impl Judge for State {
    fn access(&mut self, at: &Moment, access: &Access, findings: &mut Findings) {
        self.canaries.access(at.process, access, findings);
        if !super::misaligned::explains(at) {
            self.pointers.access(at, access, findings);
        }
    }

    fn stale_argument(&mut self, at: &Moment, argument: &Argument, block: &Block, findings: &mut Findings) {
        self.pointers.stale_argument(at, argument, block, findings);
    }

    fn bad_access(&mut self, process: &Process, launched: Option<&Launched>, fault: &Fault, findings: &mut Findings) {
        match launched {
            _ if matches!(fault.kind, FaultKind::Race | FaultKind::Unwritten) => {}
            Some(it) if memcheck::is_through_end_pointer(process, it, fault) => {}
            Some(it) if self.memcheck.judge(process, it, fault, &self.pointers, findings) => {
                self.canaries.bad_access(process, it.kernel, fault, findings);
            }
            _ => self.memcheck.leave_unjudged(process, launched, fault),
        }
    }

    fn more_bad_accesses(&mut self, process: &Process, like: FaultKey, count: u64, findings: &mut Findings) {
        self.memcheck.count(process, like, count, findings);
    }

    fn canary_damaged(&mut self, process: &Process, breach: &Breach, findings: &mut Findings) {
        self.canaries.judge(process, breach, findings);
    }

    fn explain_failure(&mut self, at: &Moment, failure: &Failure, findings: &mut Findings) -> Option<FindingId> {
        self.memcheck.explain(at, failure, findings).or_else(|| self.pointers.explain(at, failure, findings))
    }

    fn library_returned(&mut self, case: &Case, findings: &mut Findings) -> Option<FindingId> {
        library::judge(case, &mut self.pointers, findings)
    }

    fn process_ended(&mut self, process: &Process, _: &Options, findings: &mut Findings) {
        self.pointers.processes.remove(&process.number);
        findings.instrumentation.add_unjudged(self.memcheck.forget(process));
        self.canaries.forget(process);
    }
}

/// Judges the pointers that calls are given.
#[derive(Default)]
pub struct Pointers {
    processes: FxHashMap<u32, Seen>,
    /// By the excess of an overrun, the size of the first block that had it.
    first_sizes: FxHashMap<Option<u64>, u64>,
}

#[derive(Default)]
struct Seen {
    /// The latest failed call that had a bad address, by number.
    refused: Option<(u64, FindingId)>,
    /// The latest overrun by a copy's source, by the call's number.
    source_overrun: Option<(u64, FindingId)>,
    /// The latest accepted work of each finding. Until it has finished, it can explain a fault.
    accepted: FxHashMap<FindingId, StreamPosition>,
    /// By the block's start, the call that made it, and the place that uses it.
    freed_blocks: FxHashMap<(u64, u64, Option<u64>), FindingId>,
}

/// What used a freed block.
struct Use {
    subject: String,
    address: u64,
    in_graph: bool,
    position: Option<StreamPosition>,
    details: Value,
}

impl Pointers {
    pub fn access(&mut self, at: &Moment, access: &Access, findings: &mut Findings) {
        // Any other error says nothing about the address, nor does the report of a kernel's fault.
        let faulted = at.call.result() == CudaErrorKind::IllegalAddress;
        let refused = at.call.result() == CudaErrorKind::InvalidValue || faulted && !at.process.has_suspects();
        let id = match access.block {
            Some(block) if block.freed().is_some() => self.freed_access(at, access, block, findings),
            Some(block) if block.kind == Kind::Heap => {
                let cause = (("no region", &at.site.function, access.role), ());
                findings.record(at.site, 1, cause, || describe_unregistered(at, access, block))
            }
            Some(block) if overruns(at, access, block, refused) => self.overrun(at, access, block, findings),
            Some(_) => return,
            None => {
                let memory = &at.process.memory;
                // The host may own the address by now, unless the call treats it as the device's.
                let is_freed = |block: &Block| match access.space {
                    Space::Device => !block.on_host || refused,
                    Space::Untyped => refused || !block.on_host && access.in_graph,
                    Space::Host => refused && block.on_host,
                    _ => false,
                };
                let follows_refusal = memory.latest_refused || memory.any_refused && access.start < NULL_PAGE_END;
                match memory.freed_at(access.start) {
                    Some(block) if is_freed(block) => self.freed_access(at, access, block, findings),
                    _ if refused && access.space == Space::Device && !follows_refusal => {
                        let cause = (("wild", &at.site.function, access.role), ());
                        findings.record(at.site, 1, cause, || describe_wild(at, access))
                    }
                    _ => return,
                }
            }
        };
        let seen = self.processes.entry(at.process.number).or_default();
        match access.position {
            Some(point) => drop(seen.accepted.insert(id, point)),
            None if refused || faulted => seen.refused = Some((at.site.number, id)),
            None => {}
        }
    }

    pub fn stale_argument(&mut self, at: &Moment, argument: &Argument, block: &Block, findings: &mut Findings) {
        // The base of a partly mapped reservation is a fair argument.
        if argument.bound.is_none() && block.kind == Kind::Mapping {
            return;
        }
        let kernel = &at.process.launchables[argument.run.kernel];
        let id = self.freed_use(at, block, (&kernel.name, argument.operand.index), findings, || Use {
            subject: match at.call.op {
                Op::Library(_) => format!("a buffer of `{}`", at.site.function),
                _ => format!("argument {} of {}", argument.operand.index + 1, words::kernel_or_graph(kernel)),
            },
            address: argument.operand.value,
            in_graph: argument.run.in_graph,
            position: Some(argument.run.position),
            details: json!({"kernel": words::kernel_name(kernel), "argument": argument.operand.index + 1}),
        });
        self.processes.entry(at.process.number).or_default().accepted.insert(id, argument.run.position);
    }

    /// The finding that accounts for a failed call, if this rule has one.
    pub fn explain(&mut self, at: &Moment, failure: &Failure, findings: &mut Findings) -> Option<FindingId> {
        let seen = self.processes.get(&at.process.number);
        if let Some((_, id)) = seen.and_then(|seen| seen.refused).filter(|(call, _)| *call == at.site.number) {
            return Some(id);
        }
        let Failure::Fault { suspects, .. } = failure else { return None };
        if !matches!(at.call.result(), CudaErrorKind::IllegalAddress | CudaErrorKind::InvalidAddressSpace) {
            return None;
        }
        let accepted = seen.into_iter().flat_map(|seen| &seen.accepted);
        let Some(id) =
            accepted.filter(|(_, point)| at.process.streams.may_have_faulted(**point)).map(|(id, _)| *id).min()
        else {
            let id = record_fault(&RULE, at, suspects, FAULT_HELP, findings);
            let finding = findings.get_mut(id);
            if finding.count == 1 {
                finding.notes.extend(stale_words(at.process, suspects));
                guard_pages::explain(at.process, suspects, finding);
                obstacles::explain(at.process, suspects, finding);
            }
            return Some(id);
        };
        let wait = suspects.iter().any(|it| it.caught).then(|| format!("the wait of `{}` after ", waiter(at.process)));
        add_fault(at, &wait.unwrap_or_default(), findings.get_mut(id));
        Some(id)
    }

    /// Takes freed memory that a library is given. If its kernels get the pointer too, that is the same finding.
    pub fn freed_in_library(
        &mut self,
        at: &Moment,
        block: &Block,
        (subject, address): (String, u64),
        details: Value,
        findings: &mut Findings,
    ) -> FindingId {
        self.freed_use(at, block, (), findings, || Use { subject, address, in_graph: false, position: None, details })
    }

    /// The finding for an earlier use of a freed block.
    pub fn finding_about(&self, process: &Process, block: &Block) -> Option<FindingId> {
        let uses = self.processes.get(&process.number)?.freed_blocks.iter();
        uses.filter(|((start, made, _), _)| (*start, *made) == (block.start, block.made.number))
            .map(|(_, id)| *id)
            .max()
    }

    /// A size that is too large for both sides of a copy is one cause.
    fn overrun(&mut self, at: &Moment, access: &Access, block: &Block, findings: &mut Findings) -> FindingId {
        let earlier = &mut self.processes.entry(at.process.number).or_default().source_overrun;
        let is_one_copy = matches!(at.call.op, Op::Copy(_));
        if let Some((_, id)) = earlier.filter(|&(call, _)| is_one_copy && call == at.site.number) {
            let finding = findings.get_mut(id);
            if finding.count == 1 {
                finding.notes.push(describe_overrun(at, access, block).message);
            }
            return id;
        }
        // One mistake in a loop keeps either the block's size or the excess.
        if self.first_sizes.len() == BLOCK_LIMIT {
            self.first_sizes.clear();
        }
        let excess = access.extent.map(|extent| access.start.saturating_add(extent).saturating_sub(block.end()));
        let size = *self.first_sizes.entry(excess).or_insert(block.bytes);
        let cause = (("overrun", &at.site.function, access.role), (block.kind, size));
        let id = findings.record(at.site, 1, cause, || describe_overrun(at, access, block));
        *earlier = Some((at.site.number, id));
        id
    }

    fn freed_access(&mut self, at: &Moment, access: &Access, block: &Block, findings: &mut Findings) -> FindingId {
        self.freed_use(at, block, access.role, findings, || Use {
            subject: subject(at, access),
            address: access.start,
            in_graph: access.in_graph,
            position: access.position,
            details: json!({"bytes": access.extent, "result": at.call.result()}),
        })
    }

    fn freed_use(
        &mut self,
        at: &Moment,
        block: &Block,
        user: impl std::hash::Hash,
        findings: &mut Findings,
        describe: impl FnOnce() -> Use,
    ) -> FindingId {
        let blocks = &mut self.processes.entry(at.process.number).or_default().freed_blocks;
        if blocks.len() == BLOCK_LIMIT {
            blocks.clear();
        }
        // The tensors that one line makes and another frees, such as a model's gradients, have one fix.
        let lines = block.made.key().zip(block.freed().and_then(|it| it.key())).filter(|_| block.kind == Kind::Tensor);
        let (first, second) = lines.unwrap_or((block.start, block.made.number));
        let id = *blocks.entry((first, second, at.site.key())).or_insert_with(|| {
            let cause = (("freed", &at.site.function), (user, block.kind));
            findings.record(at.site, 0, cause, || describe_freed(at, block, describe()))
        });
        findings.count_once(id, at.site);
        id
    }
}

/// Notes that the device faulted, which the call or the `wait` after it reports.
fn add_fault(at: &Moment, wait: &str, finding: &mut Finding) {
    if finding.details.get("reported_by").is_none() {
        let (error, code, call) = (at.call.result(), at.call.code, words::call(at.site));
        finding.notes.push(format!("the device then faulted: {wait}{call} returned {error} ({code})"));
        finding.details["reported_by"] = json!(call_site(at.site));
    }
}

fn overruns(at: &Moment, access: &Access, block: &Block, refused: bool) -> bool {
    let Some(end) = access.extent.and_then(|extent| access.start.checked_add(extent)) else { return true };
    // The program may own what lies beyond these, and rows may skip a hole between mappings.
    let open_ended =
        matches!(block.kind, Kind::Registered | Kind::Imported) || block.kind == Kind::Mapping && !access.dense;
    block.bytes > 0 && end > block.end() && (refused || !open_ended) && end > at.process.memory.range_end(block, end)
}

/// Words anywhere in the suspects' parameters that point into freed memory.
fn stale_words(process: &Process, suspects: &[Suspect]) -> Vec<String> {
    let mut notes = Vec::new();
    for (kernel, parameters) in suspects.iter().flat_map(|suspect| process.parameters_of(suspect)) {
        for (index, address) in words_of(parameters).enumerate() {
            if notes.len() < 3
                && let Some(block) = process.memory.freed_at(address)
                && let Some(freed) = block.freed()
                && !process.memory.is_end_pointer(address)
            {
                notes.push(format!(
                    "a likely cause: byte {} of the parameters of {} holds {address:#x}, in memory freed by {}",
                    index * 8,
                    words::kernel_or_graph(&process.launchables[kernel]),
                    words::call(freed)
                ));
            }
        }
    }
    notes
}

fn subject(at: &Moment, access: &Access) -> String {
    let function = &at.site.function;
    match (access.role, access.in_graph) {
        (Role::Source, false) => format!("the source of `{function}`"),
        (Role::Destination | Role::Memset, false) => format!("the destination of `{function}`"),
        (Role::Source, true) => "the source of a graph's copy".to_owned(),
        (Role::Destination, true) => "the destination of a graph's copy".to_owned(),
        (Role::Memset, true) => "the destination of a graph's memset".to_owned(),
    }
}

fn describe_overrun(at: &Moment, access: &Access, block: &Block) -> Finding {
    let offset = access.start.saturating_sub(block.start);
    let end = access.extent.and_then(|extent| access.start.checked_add(extent));
    let range_end = at.process.memory.range_end(block, end.unwrap_or(u64::MAX));
    let excess = end.map(|end| end.saturating_sub(range_end));
    let (subject, noun) = (subject(at, access), block.kind.noun());
    let message = match excess {
        Some(excess) => format!("{subject} runs {} past the end of its {noun}", words::count(excess, "byte")),
        None => format!("{subject} runs past the end of its {noun}: its size overflows"),
    };
    let mut notes = vec![words::extent(block, range_end - block.start)];
    notes.extend(
        access.extent.map(|extent| format!("the access spans {} from offset {offset}", words::exact_size(extent))),
    );
    notes.push(words::outcome(at.call));
    let details = json!({
        "kind": "out-of-bounds", "address": format!("{:#x}", access.start), "offset": offset, "bytes": access.extent,
        "excess_bytes": excess, "result": at.call.result(), "allocation": block_details(block),
    });
    with_history(finding(&RULE, at.site, message, notes, OVERRUN_HELP, details), block)
}

fn describe_unregistered(at: &Moment, access: &Access, heap: &Block) -> Finding {
    let (offset, size, made) = (access.start - heap.start, words::size(heap.bytes), words::call(&heap.made));
    let message = format!("{} is in a part of a pool that has not been handed out", subject(at, access));
    let notes = vec![format!("{:#x} is at offset {offset} of the pool of {size} from {made}", access.start)];
    let details = json!({
        "kind": "outside-regions", "address": format!("{:#x}", access.start), "offset": offset, "bytes": access.extent,
        "result": at.call.result(), "allocation": block_details(heap),
    });
    with_history(finding(&RULE, at.site, message, notes, POOL_HELP, details), heap)
}

fn describe_wild(at: &Moment, access: &Access) -> Finding {
    let mut notes = Vec::new();
    if let Some(block) = at.process.memory.live_below(access.start)
        && let Some(gap @ ..NULL_PAGE_END) = access.start.checked_sub(block.end())
    {
        let (gap, size) = (words::count(gap, "byte"), words::exact_size(block.bytes));
        let (noun, made) = (block.kind.noun(), words::call(&block.made));
        notes.push(format!("it starts {gap} after the end of the {noun} of {size} from {made}"));
    }
    let reserved = at.process.memory.reservation_at(access.start);
    notes.extend(
        reserved
            .map(|(_, made)| format!("it is reserved but not mapped; the reservation is from {}", words::call(made))),
    );
    notes.push(words::outcome(at.call));
    let message = format!("{}, {:#x}, is in no allocation", subject(at, access), access.start);
    let details = json!({
        "kind": "unallocated", "address": format!("{:#x}", access.start), "bytes": access.extent,
        "result": at.call.result(),
    });
    finding(&RULE, at.site, message, notes, WILD_HELP, details)
}

fn describe_freed(
    at: &Moment,
    block: &Block,
    Use { subject, address, in_graph, position, mut details }: Use,
) -> Finding {
    let (sized, made) = (words::block(block), words::call(&block.made));
    let mut notes = vec![format!("{address:#x} is in the {sized} from {made}")];
    notes.extend(words::freed(block));
    let (successor, noun) = match block.kind {
        Kind::Region => (None, ""),
        Kind::Tensor => (at.process.memory.tensor_at(address), "tensor"),
        _ => (at.process.memory.live_at(address), "allocation"),
    };
    if let Some(successor) = successor {
        notes.push(format!("the address now belongs to another {noun}, from {}", words::call(&successor.made)));
    }
    if at.call.result_code() != 0 {
        notes.push(words::outcome(at.call));
    }
    details["kind"] = json!("use-after-free");
    details["address"] = json!(format!("{address:#x}"));
    details["in_graph"] = json!(in_graph);
    details["allocation"] = block_details(block);
    let (what, help) = match (block.kind, in_graph) {
        (Kind::Tensor, true) if block.freed().is_some_and(is_in_autocast) => ("a freed tensor", AUTOCAST_HELP),
        (Kind::Tensor, true) => ("a freed tensor", GRAPH_TENSOR_HELP),
        (Kind::Tensor, false) => ("a freed tensor", TENSOR_HELP),
        (_, true) => ("freed memory", GRAPH_HELP),
        (_, false) => ("freed memory", FREED_HELP),
    };
    let captured = position.and_then(|it| at.process.captured_at(it)).filter(|_| block.kind == Kind::Tensor);
    let message = match captured {
        Some(_) => format!("in a graph's replay, {subject} points into {what}"),
        None => format!("{subject} points into {what}"),
    };
    let mut found = with_history(finding(&RULE, at.site, message, notes, help, details), block);
    found.related.extend(captured.and_then(|it| related("captured", it)));
    found
}

/// Its exit drops the weights that it has cast.
fn is_in_autocast(site: &Site) -> bool {
    let library = site.source.as_ref().and_then(|it| it.library_location());
    let file = library.filter(|it| it.function.ends_with("__exit__")).and_then(|it| it.file);
    file.is_some_and(|it| it.ends_with("amp/autocast_mode.py"))
}

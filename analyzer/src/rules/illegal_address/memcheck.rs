//! Judges what memcheck caught inside kernels, for `illegal-address` and `misaligned`.

use super::{NULL_PAGE_END, Pointers, RULE};
use crate::judging::in_kernel::{self, Repeats, distance, nearest};
use crate::judging::prelude::*;
use crate::{report::Related, rules::misaligned};
use cuvet_replay::{Block, Failure, Kind, Launched, Location, Moment, Process, Site, StreamPosition};
use cuvet_traces::{CudaErrorKind, Fault, FaultKind};
use rustc_hash::FxHashMap;

/// The driver fills pages of this size with allocations of the program's, and with nothing else.
const PAGE_BYTES: u64 = 2 << 20;

#[derive(Default)]
pub struct BadAccesses {
    processes: FxHashMap<u32, Seen>,
}

#[derive(Default)]
struct Seen {
    repeats: Repeats,
    /// Accesses that may or may not be valid: their place and count.
    unjudged: FxHashMap<FaultKey, (String, u64)>,
    /// Accesses that were made all the same, and the fault that each can explain.
    made: Vec<(StreamPosition, CudaErrorKind, FindingId)>,
    /// Accesses of unknown memory, which only a fault of the device would prove wrong.
    doubtful: Vec<(StreamPosition, Site, Finding)>,
}

impl BadAccesses {
    /// Gives whether the access is known to be wrong.
    pub fn judge(
        &mut self,
        process: &Process,
        launched: &Launched,
        fault: &Fault,
        earlier: &Pointers,
        findings: &mut Findings,
    ) -> bool {
        let (seen, site) = (self.processes.entry(process.number).or_default(), &launched.site);
        // Bounds say nothing of an access in a hole between them.
        let last = fault.address.saturating_add(fault.bytes.into());
        let shown =
            Fault { bounds: fault.bounds.filter(|&(start, end)| fault.address < start || last > end), ..*fault };
        if may_be_meant(process, launched, fault) {
            return false;
        }
        let block = nearest(process, launched, &shown);
        let described = describe(process, launched, &shown, block);
        if !is_proven(fault, block) && !is_between_allocations(process, launched, fault) {
            seen.doubtful.extend((!fault.mapped).then(|| (launched.position, site.clone(), described)));
            return false;
        }
        let is_misaligned = fault.kind == FaultKind::Misaligned;
        let freed = block.filter(|block| is_use_after_free(launched, fault, block));
        let id = match freed.and_then(|block| earlier.finding_about(process, block)) {
            // The launch's argument has been reported, and counts once.
            Some(id) => {
                add_evidence(findings.get_mut(id), described);
                id
            }
            None => {
                let cause = ("in kernel", &process.launchables[launched.kernel].name, is_misaligned, fault.in_shared);
                // Without a line, the allocation tells one mistake from another.
                let allocation = block.filter(|_| fault.line.is_none()).map(|it| it.made.key());
                let place = (fault.function, fault.file, fault.line, allocation);
                let id = findings.record(site, 1, (cause, place), || described);
                seen.repeats.note(process, launched, fault, id);
                id
            }
        };
        let error = if is_misaligned { CudaErrorKind::MisalignedAddress } else { CudaErrorKind::IllegalAddress };
        if !fault.skipped && fault.kind != FaultKind::Neighbour {
            seen.made.push((launched.position, error, id));
        }
        true
    }

    pub fn leave_unjudged(&mut self, process: &Process, launched: Option<&Launched>, fault: &Fault) {
        let place = match launched {
            Some(_) => in_kernel::place(fault.function, fault.file, fault.line),
            None => "a launch that is not in the trace".to_owned(),
        };
        let seen = self.processes.entry(process.number).or_default();
        seen.unjudged.insert((fault.kernel, fault.site, fault.kind), (place, 1));
    }

    pub fn count(&mut self, process: &Process, key: FaultKey, count: u64, findings: &mut Findings) {
        let Some(seen) = self.processes.get_mut(&process.number) else { return };
        if let Some((_, total)) = seen.unjudged.get_mut(&key) {
            *total = total.saturating_add(count);
        } else {
            seen.repeats.count(process, key, count, findings);
        }
    }

    /// The finding for the access that made the device fault.
    pub fn explain(&mut self, at: &Moment, failure: &Failure, findings: &mut Findings) -> Option<FindingId> {
        let seen = self.processes.get_mut(&at.process.number).filter(|_| matches!(failure, Failure::Fault { .. }))?;
        let (result, order) = (at.call.result(), &at.process.streams);
        let made = seen.made.iter().find(|(point, error, _)| *error == result && order.may_have_faulted(*point));
        let id = made.map(|(.., id)| *id).or_else(|| {
            // With several, nothing says which it was.
            seen.doubtful.retain(|(point, ..)| order.may_have_faulted(*point));
            let is_sole = result == CudaErrorKind::IllegalAddress && seen.doubtful.len() == 1;
            let (_, site, mut described) = is_sole.then(|| seen.doubtful.pop())??;
            described
                .notes
                .push("this is the only access of unknown memory that memcheck saw before the fault".to_owned());
            let cause = ("fault in kernel", described.location.as_ref().map(Location::to_string));
            Some(findings.record(&site, 1, cause, || described))
        })?;
        super::add_fault(at, "", findings.get_mut(id));
        Some(id)
    }

    /// Gives the places and counts of the accesses that were left unjudged.
    pub fn forget(&mut self, process: &Process) -> impl Iterator<Item = (String, u64)> + use<> {
        self.processes.remove(&process.number).unwrap_or_default().unjudged.into_values()
    }
}

/// Whether an access that lands in another allocation may be meant to.
fn may_be_meant(process: &Process, launched: &Launched, fault: &Fault) -> bool {
    let Some((start, end)) = fault.bounds.filter(|_| fault.kind == FaultKind::Neighbour) else {
        return fault.kind == FaultKind::Displaced;
    };
    let holder = |address| {
        let block = nearest(process, launched, &Fault { address, bounds: None, ..*fault });
        block.filter(|it| distance(it, address) == 0 && !is_use_after_free(launched, fault, it))
    };
    let Some(landing) = holder(fault.address) else { return false };
    // A pointer to a Fortran array or an OpenMP section is biased by its lower bound, and so can lie anywhere inside an
    // earlier allocation.
    let is_biased = |pointer| fault.address >= end && holder(pointer).is_some_and(|it| it.start != pointer);
    // An `int` can hold the distance too. That to the very end is the allocation's length.
    let has_distance = |pointer: u64| {
        let mut distances = launched.integers.iter().flat_map(|&it| [1, 2, 4, 8, 16].map(|size| size * i64::from(it)));
        landing.start != end && distances.any(|bytes| pointer.wrapping_add_signed(bytes) == landing.start)
    };
    launched.words.iter().any(|&word| (start..end).contains(&word) && (is_biased(word) || has_distance(word)))
        || block_of_end_pointer(process, launched, fault).is_some()
}

/// Blocks lie side by side, so the start of one is also an end pointer of the one before, where the access has landed.
fn block_of_end_pointer<'p>(process: &'p Process, launched: &Launched, fault: &Fault) -> Option<&'p Block> {
    let is_elsewhere = matches!(fault.kind, FaultKind::Neighbour | FaultKind::Displaced);
    let (pointer, _) = fault.bounds.filter(|it| is_elsewhere && launched.words.contains(&it.0))?;
    let mut near = process.memory.regions_near(fault.address).chain(process.memory.blocks_near(fault.address));
    near.find(|it| it.end() == pointer && distance(it, fault.address) == 0 && !is_use_after_free(launched, fault, it))
}

/// Only near the pointer may such an access also be an `a[-1]`.
pub fn is_through_end_pointer(process: &Process, launched: &Launched, fault: &Fault) -> bool {
    block_of_end_pointer(process, launched, fault).is_some_and(|it| fault.address < it.start.midpoint(it.end()))
}

fn shares_page(block: &Block, address: u64) -> bool {
    !block.on_host && (block.start / PAGE_BYTES..=(block.end() - 1) / PAGE_BYTES).contains(&(address / PAGE_BYTES))
}

/// The device heap may be anywhere, but not in a page that has a live allocation.
fn is_between_allocations(process: &Process, launched: &Launched, fault: &Fault) -> bool {
    let live = || process.memory.blocks_near(fault.address).filter(|it| !is_use_after_free(launched, fault, it));
    fault.kind == FaultKind::Unseen
        && !fault.mapped
        && live().any(|it| shares_page(it, fault.address))
        && live().all(|it| distance(it, fault.address) > 0)
}

fn is_proven(fault: &Fault, block: Option<&Block>) -> bool {
    let starts_inside = |block: &Block| (block.start..block.end()).contains(&fault.address);
    match fault.kind {
        FaultKind::Neighbour | FaultKind::Misaligned => true,
        _ if fault.skipped || fault.in_shared || fault.bounds.is_some() || fault.address < NULL_PAGE_END => true,
        FaultKind::Outside => {
            !fault.mapped && block.is_some_and(|it| shares_page(it, fault.address) || starts_inside(it))
        }
        _ => false,
    }
}

fn is_use_after_free(launched: &Launched, fault: &Fault, block: &Block) -> bool {
    fault.kind != FaultKind::Misaligned && block.freed().is_some_and(|freed| freed.number < launched.site.number)
}

fn describe(process: &Process, launched: &Launched, fault: &Fault, block: Option<&Block>) -> Finding {
    let Fault { address, bytes, .. } = *fault;
    let range = fault.bounds.or(block.map(|block| (block.start, block.end())));
    let is_allocated =
        |start| process.memory.blocks_near(start).any(|it| it.kind != Kind::Global && distance(it, start) == 0);
    let noun = match block {
        _ if fault.in_shared => "shared array",
        Some(block) if fault.bounds.is_none_or(|(start, end)| start <= block.start && block.end() <= end) => {
            block.kind.noun()
        }
        Some(_) if process.memory.has_tensors() => "tensor",
        Some(_) => "region of a pool",
        // Replay forgets a freed block once its address is allocated again.
        None if range.is_some_and(|(start, _)| is_allocated(start)) => "allocation",
        None => "variable",
    };
    // Shared addresses have 32 bits, and one below 0 wraps around.
    let first = u32::try_from(address)
        .ok()
        .filter(|_| fault.in_shared)
        .map_or(address.into(), |it| i128::from(it.cast_signed()));
    let positive = |bytes: i128| u64::try_from(bytes).ok().filter(|&bytes| bytes > 0);
    let past = range.and_then(|(_, end)| positive(first + i128::from(bytes) - i128::from(end)));
    let before = range.and_then(|(start, _)| positive(i128::from(start) - first));
    let is_near = fault.bounds.is_some() || past.or(before).is_some_and(|gap| gap < NULL_PAGE_END);
    let whose = if fault.bounds.is_some() { "its" } else { "the nearest" };
    let (kind, what) = match (past.filter(|_| is_near), before.filter(|_| is_near)) {
        _ if fault.kind == FaultKind::Misaligned => ("misaligned-access", "at a misaligned address".to_owned()),
        _ if block.is_some_and(|block| is_use_after_free(launched, fault, block)) => {
            ("use-after-free", "freed memory".to_owned())
        }
        (Some(past), _) => ("out-of-bounds", format!("{} past the end of {whose} {noun}", words::count(past, "byte"))),
        (_, Some(before)) => {
            ("out-of-bounds", format!("{} before the start of {whose} {noun}", words::count(before, "byte")))
        }
        _ if fault.in_shared => ("out-of-bounds", "outside its block's shared memory".to_owned()),
        _ if address < NULL_PAGE_END => ("unallocated", "through a null pointer".to_owned()),
        _ => ("unallocated", "memory that is in no allocation".to_owned()),
    };
    let mut notes = vec![in_kernel::first_thread(fault)];
    match block {
        Some(block) => {
            notes.push(words::extent(block, block.bytes));
            notes.extend(words::freed(block).filter(|_| kind == "use-after-free"));
        }
        None => notes.extend(range.map(|(start, end)| {
            format!("the {noun} has {} at {start:#x}", words::exact_size(end.saturating_sub(start)))
        })),
    }
    notes.extend(fault.skipped.then(|| "memcheck left the access out; a load gave zeros".to_owned()));
    notes.extend(
        (fault.kind == FaultKind::Neighbour).then(|| "it landed in other valid memory, and was made".to_owned()),
    );
    let own =
        json!({"kind": kind, "excess_bytes": past, "skipped": fault.skipped, "allocation": block.map(block_details)});
    let (rule, help) = match kind {
        "misaligned-access" => (
            &misaligned::RULE,
            "keep each address a multiple of the size of its access; check casts to wider and vector types",
        ),
        "use-after-free" => (&RULE, super::FREED_HELP),
        _ => (
            &RULE,
            "check the index against the length, the guard for the last block, and the width of the offset's type",
        ),
    };
    let (kernel, (_, verb)) =
        (&process.launchables[launched.kernel], in_kernel::access_words(fault.reads, fault.writes));
    let message = format!("{} {verb} {what}", words::kernel_or_graph(kernel));
    let details = in_kernel::details(process, launched, fault, own);
    let found =
        in_kernel::at_access(finding(rule, &launched.site, message, notes, help, details), process, launched, fault);
    block.into_iter().fold(found, with_history)
}

/// Adds what the device saw to a finding about the launch's argument.
fn add_evidence(known: &mut Finding, caught: Finding) {
    if known.details.get("thread").is_none() {
        known.notes.extend(caught.notes.into_iter().next());
        for key in ["block", "thread", "bytes", "access", "space", "skipped"] {
            known.details[key] = caught.details[key].clone();
        }
        let place = caught.location.filter(|_| caught.related.iter().any(|it| it.role == "launched"));
        known.related.extend(place.map(|location| Related { role: "accessed", location, stack: caught.stack }));
    }
}

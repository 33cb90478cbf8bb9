//! `uninitialized`, in more detail than its manual.
//!
//! These are certain to read:
//!
//! - a kernel whose PTX loads from the memory, or adds to it atomically, before any store can have come;
//! - one of PyTorch's elementwise, reduction or normalization kernels that computes with it, or a cuBLAS product that
//!   has it as a factor;
//! - a copy from it. For a tensor, only a copy to the host counts.
//!
//! Any other use counts as a write of the whole allocation. Everything that is live counts as written after:
//!
//! - a kernel that may write through a pointer from memory, or whose code is unknown and not PyTorch's;
//! - a library's call whose buffers are not recorded, a value write, or a graph with unknown nodes;
//! - a call that prepares memory for another process or a network card, such as `cuIpcGetMemHandle`;
//! - a launch that failed.
//!
//! An autotuner's inputs are not checked, nor is a tensor that a later capture uses, whose first read is a warm-up, nor
//! a process with calls missing.

use crate::judging::in_kernel::{self, Repeats};
use crate::judging::prelude::*;
use cuvet_replay::{Block, Kind, Launched, Moment, Process, Site, UnwrittenRead};
use cuvet_traces::{Fault, FaultKind, Op};
use rustc_hash::FxHashMap;

rule! {
    /// A kernel or copy reads device memory that nothing has written.
    ///
    /// ## What it finds
    ///
    /// A device allocation or tensor whose very first use certainly reads it: a copy, a kernel with PTX, PyTorch's
    /// arithmetic, reductions, layer norm and softmax, or a product. Any other use, such as `index_add_` or `addmm_`,
    /// counts as a write. Memory that was partly written is not found.
    ///
    /// Managed, pinned and imported memory and graphs' private pools are not checked. Nor is a process in which MPI,
    /// UCX, cuFile, NVSHMEM, OptiX or a video codec calls the driver.
    ///
    /// With `--instrument initcheck`, kernels are checked to the byte, in shared memory too.
    ///
    /// ## Why it matters
    ///
    /// New memory often holds zeros, so the first test passes. Recycled memory gives wrong results.
    ///
    /// ## Example
    ///
    /// ```python
    /// total = torch.empty(classes, device="cuda")
    /// total += counts
    /// ```
    ///
    /// ## Fix
    ///
    /// Fill the memory first, as `torch.zeros` or `cuMemsetD8Async` does.
    "uninitialized", Warn, needs [Arguments, KernelReads]
}

const HELP: &str = "clear the memory or copy to it first: a new allocation holds whatever was there before";
const TENSOR_HELP: &str = "make the tensor with `torch.zeros`, or fill it first: `torch.empty` leaves old data in it";
const PARTIAL_HELP: &str =
    "write these bytes first, or do not read them: check the bounds of the copy or kernel that fills the memory";
const SHARED_HELP: &str =
    "shared memory starts with arbitrary contents: write these bytes, and pass `__syncthreads()`, before reading them";

const MOST_REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct State {
    /// The findings about tensors, by trace, process, start and the call before the allocation.
    tensors: FxHashMap<(u32, u32, u64, u64), (FindingId, Site)>,
    /// The same for kernels' first uses, which initcheck may find too, and with a line.
    first_uses: FxHashMap<(u32, u32, u64, u64), (FindingId, Site)>,
    repeats: Repeats,
}

fn key(block: &Block) -> (u32, u32, u64, u64) {
    (block.made.trace, block.made.origin.process, block.start, block.made.number)
}

impl Judge for State {
    /// A graph's input is a placeholder until the first replay, and the warm-up before the capture reads it.
    #[inline]
    fn succeeded(&mut self, at: &Moment, _: &Options, findings: &mut Findings) {
        if let (Op::CaptureEnd { .. }, Some(capture)) = (&at.call.op, &at.process.captures.ended) {
            for owner in capture.captured.iter().filter_map(|it| it.owner.as_deref()) {
                self.tensors.remove(&key(owner)).inspect(|(id, site)| findings.withdraw(*id, site, 1));
            }
        }
    }

    fn unwritten_read(&mut self, at: &Moment, read: &UnwrittenRead, findings: &mut Findings) {
        let kernel = read.kernel.map(|(kernel, index)| (&at.process.launchables[kernel].name, index));
        // Many allocations of one line, such as a model's weights, have one fix.
        let cause = ((RULE.name, &at.site.function), (kernel, read.block.made.key()));
        let id = findings.record(at.site, 0, cause, || describe(at, read));
        findings.count_once(id, at.site);
        if read.block.kind == Kind::Tensor && self.tensors.len() < MOST_REMEMBERED {
            self.tensors.insert(key(read.block), (id, at.site.clone()));
        }
        let has_initcheck = at.process.probes.tools.is_some_and(|tools| tools.initcheck);
        if has_initcheck && kernel.is_some() && self.first_uses.len() < MOST_REMEMBERED {
            self.first_uses.insert(key(read.block), (id, at.site.clone()));
        }
    }

    fn bad_access(&mut self, process: &Process, launched: Option<&Launched>, fault: &Fault, findings: &mut Findings) {
        let Some(launched) = launched.filter(|_| fault.kind == FaultKind::Unwritten) else { return };
        let block = in_kernel::nearest(process, launched, fault);
        if let Some((id, site)) = block.and_then(|block| self.first_uses.remove(&key(block))) {
            block.and_then(|block| self.tensors.remove(&key(block)));
            findings.withdraw(id, &site, 1);
        }
        let cause = (RULE.name, &process.launchables[launched.kernel].name, fault.in_shared);
        let place = (fault.function, fault.file, fault.line, block.map(|it| it.made.key()));
        let id =
            findings.record(&launched.site, 1, (cause, place), || describe_caught(process, launched, fault, block));
        self.repeats.note(process, launched, fault, id);
    }

    fn more_bad_accesses(&mut self, process: &Process, like: FaultKey, count: u64, findings: &mut Findings) {
        self.repeats.count(process, like, count, findings);
    }

    fn process_ended(&mut self, process: &Process, _: &Options, _: &mut Findings) {
        self.repeats.forget(process);
    }
}

fn describe_caught(process: &Process, launched: &Launched, fault: &Fault, block: Option<&Block>) -> Finding {
    let (kernel, (_, verb)) =
        (&process.launchables[launched.kernel], in_kernel::access_words(fault.reads, fault.writes));
    let (what, help) = match block {
        _ if fault.in_shared => ("shared memory".to_owned(), SHARED_HELP),
        Some(block) if block.kind == Kind::Tensor => ("bytes of a tensor".to_owned(), TENSOR_HELP),
        _ => (format!("bytes of a {}", block.map_or("device allocation", |it| it.kind.noun())), PARTIAL_HELP),
    };
    let message = format!("{} {verb} {what} that nothing has written", words::kernel_or_graph(kernel));
    let offset = block.zip(fault.bounds).map(|(block, (first, _))| first.saturating_sub(block.start));
    let mut notes = vec![in_kernel::first_thread(fault)];
    notes.extend(block.zip(offset).map(|(block, offset)| {
        format!(
            "the first such byte is at offset {offset} of the {} from {}",
            words::block(block),
            words::call(&block.made)
        )
    }));
    let own = json!({"allocation": block.map(block_details), "offset": offset});
    let details = in_kernel::details(process, launched, fault, own);
    let found =
        in_kernel::at_access(finding(&RULE, &launched.site, message, notes, help, details), process, launched, fault);
    block.into_iter().fold(found, with_history)
}

fn describe(at: &Moment, &UnwrittenRead { block, address, kernel }: &UnwrittenRead) -> Finding {
    let kernel = kernel.map(|(kernel, index)| (&at.process.launchables[kernel], index + 1));
    let in_graph = matches!(at.call.op, Op::GraphLaunch { .. });
    let reader = match kernel {
        Some((kernel, _)) => words::kernel_or_graph(kernel),
        None if in_graph => "a graph's copy".to_owned(),
        None => format!("`{}`", at.site.function),
    };
    let message = format!("{reader} reads a {} that nothing has written", block.kind.noun());
    let through =
        kernel.filter(|_| block.kind != Kind::Tensor).map(|(_, number)| format!(", through argument {number}"));
    let notes = vec![
        format!("{address:#x} is in the {} from {}", words::block(block), words::call(&block.made)),
        format!("this is its first use{}", through.unwrap_or_default()),
    ];
    let details = json!({
        "address": format!("{address:#x}"), "allocation": block_details(block), "in_graph": in_graph,
        "kernel": kernel.and_then(|(kernel, _)| words::kernel_name(kernel)), "argument": kernel.map(|(_, number)| number),
    });
    let help = if block.kind == Kind::Tensor { TENSOR_HELP } else { HELP };
    with_history(finding(&RULE, at.site, message, notes, help, details), block)
}

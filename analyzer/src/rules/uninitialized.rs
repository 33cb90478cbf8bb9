//! `uninitialized`, in more detail than its manual.
//!
//! These are certain to read:
//!
//! - a kernel whose PTX loads from the memory, or adds to it atomically, before any store can have come;
//! - one of PyTorch's elementwise or reduction kernels that computes with it, or a cuBLAS product;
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

use crate::judging::prelude::*;
use cuvet_replay::{Block, Kind, Moment, Site, UnwrittenRead};
use cuvet_traces::Op;
use rustc_hash::FxHashMap;

rule! {
    /// A kernel or copy reads device memory that nothing has written.
    ///
    /// ## What it finds
    ///
    /// A device allocation or tensor whose very first use certainly reads it. Memory that was partly written is not
    /// found.
    ///
    /// Managed, pinned and imported memory and graphs' private pools are not checked. Nor is a process in which MPI,
    /// UCX, cuFile, NVSHMEM, OptiX or a video codec calls the driver.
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
    "uninitialized", Warn, needs [Arguments]
}

const HELP: &str = "clear the memory or copy to it first: a new allocation holds whatever was there before";
const TENSOR_HELP: &str = "make the tensor with `torch.zeros`, or fill it first: `torch.empty` leaves old data in it";

const MOST_TENSORS: usize = 4096;

#[derive(Default)]
pub struct State {
    /// The findings about tensors, by trace, process, start and the call before the allocation.
    tensors: FxHashMap<(u32, u32, u64, u64), (FindingId, Site)>,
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
        if read.block.kind == Kind::Tensor && self.tensors.len() < MOST_TENSORS {
            self.tensors.insert(key(read.block), (id, at.site.clone()));
        }
    }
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

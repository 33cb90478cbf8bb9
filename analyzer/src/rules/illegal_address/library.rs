//! `illegal-address`, for workspaces and the buffers of products, collectives and cuDNN's work.

use super::{Pointers, RULE};
use crate::judging::{prelude::*, statuses};
use cuvet_replay::{Block, Kind, Site};
use cuvet_traces::library::{LibraryObject, LibraryOp, Workspace};

const WORKSPACE: &str = "workspace";
const SIZE_HELP: &str = "allocate the size that the library asks for, and ask again whenever the operation changes";
const COUNT_HELP: &str = "check the count, which is in elements, and the data type against the allocation";

pub fn judge(case: &Case, rule: &mut Pointers, findings: &mut Findings) -> Option<FindingId> {
    let (at, libraries) = (case.at, &case.at.process.libraries);
    let of_workspace = case.workspace().and_then(|(it, need)| judge_workspace(case, it, need, rule, findings));
    of_workspace.or_else(|| match case.call.op {
        LibraryOp::Use { object: LibraryObject::Handle, handle } => {
            judge_handles_workspace(case, handle, rule, findings)
        }
        LibraryOp::Product { handle, ref matrices, .. } => judge_handles_workspace(case, handle, rule, findings)
            .or_else(|| {
                let mut operands = ["first operand", "second operand", "result"].into_iter().zip(matrices);
                operands.find_map(|(role, it)| {
                    let bytes = it.extent().unwrap_or(it.size.is_none().into());
                    judge_range(case, role, (it.address, bytes), rule, findings)
                })
            }),
        LibraryOp::Tensors { .. } | LibraryOp::RunPack { .. } => {
            let mut all = ["input", "output", "operand"].into_iter().zip(libraries.tensors_of(&case.call.op));
            all.find_map(|(role, each)| each.iter().find_map(|&it| judge_range(case, role, (it, 1), rule, findings)))
        }
        LibraryOp::Collective { communicator, send, receive, .. } => {
            // A count that is too large for both is one cause.
            [("send buffer", send), ("receive buffer", receive)].into_iter().find_map(|(role, buffer)| {
                let range = (buffer?.address, libraries.extent(communicator, &buffer?));
                judge_range(case, role, range, rule, findings)
            })
        }
        LibraryOp::GroupEnd if at.call.function == "ncclGroupEnd" => {
            let queued = libraries.starting_at_group_end(at.site.origin.thread).iter();
            let freed = queued.filter(|queued| was_freed(case, &queued.block)).map(|queued| {
                let subject = format!("a buffer of {}, which starts only at `ncclGroupEnd`,", words::call(&queued.by));
                rule.freed_in_library(at, &queued.block, (subject, queued.address), case.details(json!({})), findings)
            });
            freed.min()
        }
        _ => None,
    })
}

fn judge_handles_workspace(
    case: &Case,
    handle: u64,
    rule: &mut Pointers,
    findings: &mut Findings,
) -> Option<FindingId> {
    let (at, libraries) = (case.at, &case.at.process.libraries);
    // cuBLASLt takes a workspace with each call.
    let uses_it = || statuses::multiplies(at.call.function) && !at.call.function.starts_with("cublasLt");
    let life = libraries.get(case.call.library, LibraryObject::Handle, handle)?;
    let (address, bytes, block) = life.workspace.as_ref()?;
    let is_gone = !block.on_host && was_freed(case, block) && at.process.memory.live_at(*address).is_none();
    // A call that is not in the trace may have replaced it.
    (is_gone && uses_it() && !libraries.may_lack_objects.contains(&case.call.library)).then(|| {
        let subject = format!("the {WORKSPACE} of `{}`", at.site.function);
        rule.freed_in_library(at, block, (subject, *address), case.details(json!({"bytes": bytes})), findings)
    })
}

fn was_freed(case: &Case, block: &Block) -> bool {
    block.freed().is_some_and(|freed| freed.number <= case.calls_before)
}

fn judge_workspace(
    case: &Case,
    Workspace { address, bytes }: Workspace,
    need: Option<&(u64, Site)>,
    rule: &mut Pointers,
    findings: &mut Findings,
) -> Option<FindingId> {
    let given = if address == 0 { Some(0) } else { bytes.or_else(|| room_at(case, address).map(|(_, room)| room)) };
    if let (Some(given), Some((needed, asked))) = (given, need)
        && given < *needed
    {
        return Some(too_small(case, (address, given), *needed, asked, findings));
    }
    let used = bytes.or(need.map(|(needed, _)| *needed)).filter(|&used| used > 0 && address != 0)?;
    judge_range(case, WORKSPACE, (address, used), rule, findings)
}

/// The block at `address`, and the bytes from there to its end, unless the program may own what lies beyond.
fn room_at<'a>(case: &Case<'a>, address: u64) -> Option<(&'a Block, u64)> {
    let memory = &case.at.process.memory;
    let block = memory.live_at(address).filter(|block| block.bytes > 0 && block.made.number <= case.calls_before)?;
    let is_bounded = !matches!(block.kind, Kind::Registered | Kind::Imported);
    is_bounded.then(|| (&**block, memory.range_end(block, u64::MAX) - address))
}

fn judge_range(
    case: &Case,
    role: &'static str,
    (address, bytes): (u64, u64),
    rule: &mut Pointers,
    findings: &mut Findings,
) -> Option<FindingId> {
    let at = Some(case.at).filter(|_| bytes > 0)?;
    let subject = || format!("the {role} of `{}`", at.site.function);
    // The host may own the address of freed pinned memory by now.
    if let Some(block) = at.process.memory.freed_at(address).filter(|block| !block.on_host && was_freed(case, block)) {
        let details = case.details(json!({"bytes": bytes}));
        return Some(rule.freed_in_library(at, block, (subject(), address), details, findings));
    }
    let (block, room) = room_at(case, address).filter(|&(_, room)| room < bytes)?;
    Some(findings.record(at.site, 1, (("overrun", &at.site.function, role), block.kind), || {
        let (noun, offset, excess) = (block.kind.noun(), address - block.start, bytes - room);
        let message = format!("{} runs {} past the end of its {noun}", subject(), words::count(excess, "byte"));
        let notes = vec![
            words::extent(block, offset + room),
            format!("the {role} spans {} from offset {offset}", words::exact_size(bytes)),
            words::outcome(at.call),
        ];
        let details = case.details(json!({
            "kind": "out-of-bounds", "address": format!("{address:#x}"), "offset": offset, "bytes": bytes,
            "excess_bytes": excess, "allocation": block_details(block),
        }));
        let help = if role == WORKSPACE { "pass the size that was allocated for the workspace" } else { COUNT_HELP };
        with_history(finding(&RULE, at.site, message, notes, help, details), block)
    }))
}

fn too_small(
    case: &Case,
    (address, given): (u64, u64),
    needed: u64,
    asked: &Site,
    findings: &mut Findings,
) -> FindingId {
    let at = case.at;
    findings.record(at.site, 1, (("small workspace", &at.site.function), ()), || {
        let (has, needs) = (words::exact_size(given), words::exact_size(needed));
        let message = format!("the workspace of `{}` has {has}, but {needs} are required", at.site.function);
        let notes =
            vec![format!("{} gave that size in {}", case.call.library, words::call(asked)), words::outcome(at.call)];
        let details = case.details(json!({
            "kind": "workspace-too-small", "address": format!("{address:#x}"), "bytes": given,
            "required_bytes": needed, "asked": call_site(asked),
        }));
        let found = finding(&RULE, at.site, message, notes, SIZE_HELP, details);
        at.process.memory.live_at(address).into_iter().fold(found, |found, block| with_history(found, block))
    })
}

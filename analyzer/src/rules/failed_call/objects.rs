//! Says what is wrong with the memory, event or graph that a refused call names.

use super::request::Request;
use crate::judging::prelude::*;
use cuvet_replay::{Block, Kind, Moment, Object, Obstacle, handles_of};
use cuvet_traces::{Alloc, CudaErrorKind::*, Launch, Memory, Op, Space, Transfer};

const PAGE: u64 = 4096;
const EVENT_DISABLE_TIMING: u32 = 2;
const EVENT_INTERPROCESS: u32 = 4;

pub fn explain(at: &Moment, request: &mut Request) -> Option<()> {
    let (process, memory) = (at.process, &at.process.memory);
    match (&at.call.op, at.call.result()) {
        (_, NotInitialized) if process.is_forked => request.cause(
            "this process was made by `fork`, and CUDA does not work in the child of a process that had initialized it",
            "start workers with `spawn` or `forkserver`, or fork before the first CUDA call",
        ),
        (
            &Op::Alloc(Alloc { memory: Memory::Registered, address, bytes: bytes @ 1.., .. }),
            HostMemoryAlreadyRegistered | InvalidValue,
        ) => {
            registration(at, address, address.saturating_add(bytes), request)?;
        }
        (Op::Alloc(Alloc { bytes: 0, .. }) | Op::PhysicalCreate { bytes: 0, .. }, InvalidValue) => {
            request.help = Some("the driver refuses a size of 0: skip the call, and keep a null pointer");
        }
        (&Op::Alloc(Alloc { memory: Memory::Managed, flags: flags @ (0 | 3..), .. }), InvalidValue) => {
            request.cause(format!("the flags were {flags}"), "pass `CU_MEM_ATTACH_GLOBAL` or `CU_MEM_ATTACH_HOST`");
        }
        (&Op::EventCreate { flags: flags @ 1.., .. }, InvalidValue) => request.cause(
            format!("the flags were {flags:#x}"),
            match flags & (EVENT_INTERPROCESS | EVENT_DISABLE_TIMING) {
                EVENT_INTERPROCESS => "`CU_EVENT_INTERPROCESS` needs `CU_EVENT_DISABLE_TIMING` too",
                _ => "combine only `CU_EVENT_BLOCKING_SYNC`, `CU_EVENT_DISABLE_TIMING` and `CU_EVENT_INTERPROCESS`",
            },
        ),
        (&Op::ContextDestroy { context }, InvalidContext | InvalidValue) => {
            let life = process.handles.get(Object::Context, context)?;
            life.context.filter(|&it| process.contexts.is_primary(it))?;
            let note = format!("it is a primary context, from {}", words::call(&life.made));
            request.cause(note, "give it back with `cuDevicePrimaryCtxRelease`");
        }
        (Op::Copy(copy), InvalidValue) => self::copy(at, copy, request)?,
        (&Op::Fill(memset), InvalidValue) => {
            let width = memset.width.saturating_mul(memset.element_bytes.into());
            match memset.height > 1 && memset.pitch < width {
                true => narrow_pitch("the", memset.pitch, width, request),
                false => closed(at, memset.address, request)?,
            }
        }
        (&Op::IpcExport { address }, InvalidValue | NotSupported) => {
            let block = memory.live_at(address)?;
            let help = match block.kind {
                Kind::StreamOrdered => "share it with `cuMemPoolExportPointer`, or allocate it with `cuMemAlloc`",
                Kind::Mapping => "share it with `cuMemExportToShareableHandle`, or allocate it with `cuMemAlloc`",
                Kind::Device => return None,
                _ => "only memory from `cuMemAlloc` has such a handle: copy the data to some",
            };
            blame(block, format!("{address:#x} is in"), help, request);
        }
        (
            &(Op::Map { address, bytes, .. }
            | Op::Unmap { address, bytes }
            | Op::SetAccess { address, bytes }
            | Op::AddressFree { address, bytes }),
            InvalidValue | AlreadyMapped,
        ) => {
            virtual_memory(at, (address, address.saturating_add(bytes)), request)?;
        }
        (&Op::EventElapsed { start, end }, InvalidHandle | InvalidValue | CapturedEvent) => {
            untimed(at, ("first", start), request).or_else(|| untimed(at, ("second", end), request))?;
        }
        (&Op::EventExport { event }, InvalidHandle | InvalidValue) => {
            let life = process.handles.get(Object::Event, event).filter(|it| it.flags & EVENT_INTERPROCESS == 0)?;
            let note = format!("the event is from {}, without `CU_EVENT_INTERPROCESS`", words::call(&life.made));
            request.cause(note, "create it with `CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING`");
            request.related.extend(related("created", &life.made));
        }
        (&Op::GraphLaunch { exec, .. }, InvalidValue) => blame(
            process.unfreed_by(exec)?,
            "nothing has freed what an earlier launch of the graph allocated:".to_owned(),
            "free it in the graph or between launches, or instantiate with `CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH`",
            request,
        ),
        (&Op::GraphExecUpdate { exec, graph }, GraphExecUpdateFailure) => {
            let [old, new] = process.node_counts(exec, graph).filter(|[old, new]| old != new)?.map(|it| it as u64);
            request
                .notes
                .push(format!("the executable graph has {}, and the new graph {new}", words::count(old, "node")));
        }
        (&Op::Launch(Launch { grid, .. }), CooperativeLaunchTooLarge) => {
            let blocks = grid.iter().fold(1, |product: u64, &size| product.saturating_mul(size.into()));
            request.notes.push(format!("all {blocks} blocks must be on the device at once"));
        }
        (&Op::PeerAccess { context, .. }, _) => {
            let contexts = [
                process.contexts.known_current(at.site.origin.thread)?,
                process.handles.get(Object::Context, context)?.context?,
            ];
            let [own, peer] = contexts.map(|it| process.contexts.device(it));
            request.notes.push(format!("the current context is on device {own}, and the peer on device {peer}"));
            if own == peer {
                request.help = Some("a device is not its own peer: skip it in the loop over devices");
            }
        }
        (op, InvalidHandle) if shows_all_objects(process) => {
            let (object, handle) =
                handles_of(op).find(|&(object, it)| it != 0 && process.handles.get(object, it).is_none())?;
            request.notes.push(format!("no call of this process made the {} {handle:#x}", object.noun()));
        }
        _ => return None,
    }
    Some(())
}

fn blame(block: &Block, lead: String, help: &'static str, request: &mut Request) {
    request.cause(format!("{lead} the {} from {}", words::block(block), words::call(&block.made)), help);
    let role = match block.kind {
        Kind::Registered => "registered",
        Kind::Mapping => "mapped",
        _ => "allocated",
    };
    request.related.extend(related(role, &block.made));
    request.details["allocation"] = block_details(block);
}

fn registration(at: &Moment, start: u64, end: u64, request: &mut Request) -> Option<()> {
    let first = |range| at.process.memory.live_within(range).next();
    let pages = (start - start % PAGE, end.checked_next_multiple_of(PAGE)?);
    let beside = || first(pages).filter(|_| at.call.result() == HostMemoryAlreadyRegistered);
    let (lead, help, block) = match first((start, end)) {
        Some(block) if block.kind == Kind::Registered => (
            "the range was registered before, and never unregistered: it overlaps",
            "unregister memory before it is freed, since `malloc` hands its address out again; register each range once",
            block,
        ),
        Some(block) => ("the range overlaps", "register only the program's own pageable memory", block),
        None => ("the range shares a page with", "align each registered buffer, and its size, to a page", beside()?),
    };
    blame(block, lead.to_owned(), help, request);
    Some(())
}

fn copy(at: &Moment, copy: &Transfer, request: &mut Request) -> Option<()> {
    let sides = [("the source", &copy.src), ("the destination", &copy.dst)];
    sides.into_iter().filter(|(_, it)| it.space != Space::Array).find_map(|(side, place)| {
        let on_device = at.process.memory.live_at(place.address).filter(|it| !it.on_host && it.kind != Kind::Managed);
        match on_device {
            _ if place.address == 0 => {
                request.cause(format!("{side} is null"), "check the allocation that it comes from")
            }
            Some(block) if place.space == Space::Host => blame(
                block,
                format!("the call takes {side} for host memory, but it is in"),
                "check the direction of the copy and the order of its pointers: the destination comes first",
                request,
            ),
            _ if copy.height > 1 && place.pitch < copy.width => {
                narrow_pitch(&format!("{side}'s"), place.pitch, copy.width, request)
            }
            _ => closed(at, place.address, request)?,
        }
        Some(())
    })
}

fn narrow_pitch(whose: &str, pitch: u64, width: u64, request: &mut Request) {
    let note = format!("{whose} pitch is {}, less than the {width} of a row", words::count(pitch, "byte"));
    request.cause(note, "give the pitch in bytes, from the start of one row to the start of the next");
}

fn closed(at: &Moment, address: u64, request: &mut Request) -> Option<()> {
    let Obstacle::Closed(block) = at.process.obstacle_at(address, None)? else { return None };
    blame(block, "no device has been given access to".to_owned(), "call `cuMemSetAccess` after `cuMemMap`", request);
    Some(())
}

fn virtual_memory(at: &Moment, (start, end): (u64, u64), request: &mut Request) -> Option<()> {
    let memory = &at.process.memory;
    let (mapped, reservation) = (memory.live_within((start, end)).next(), memory.reservation_at(start));
    let mut against_reservation = |help| {
        let ((first, last), made) = reservation?;
        let (asked, size) = (words::exact_size(end - start), words::exact_size(last - first));
        let note = format!(
            "it names {asked} at offset {} of the reservation of {size} from {}",
            start - first,
            words::call(made)
        );
        request.cause(note, help);
        request.related.extend(related("reserved", made));
        Some(())
    };
    match (&at.call.op, reservation.map(|(addresses, _)| addresses), mapped) {
        (_, None, _) => {
            request.cause(format!("{start:#x} is in no reservation"), "take the addresses from `cuMemAddressReserve`");
        }
        (Op::Map { .. }, Some((_, last)), _) if end > last => {
            against_reservation("reserve enough for all the mappings")?
        }
        (Op::AddressFree { .. }, Some(whole), _) if whole != (start, end) => {
            against_reservation("free a reservation whole, with the address and size that it was made with")?;
        }
        (Op::Map { .. } | Op::AddressFree { .. }, _, Some(block)) => {
            blame(block, "the range still has".to_owned(), "call `cuMemUnmap` first", request);
        }
        (Op::Unmap { .. } | Op::SetAccess { .. }, ..) => {
            let help = "name only whole ranges that `cuMemMap` has mapped";
            let first = memory.live_at(start);
            let mapped_end = first.map_or(start, |it| memory.range_end(it, end));
            match first.filter(|it| it.start != start).or(mapped.filter(|it| it.end() > end)) {
                _ if mapped_end < end => request.cause(format!("nothing is mapped at {mapped_end:#x}"), help),
                block => blame(block?, "the range is only a part of".to_owned(), help, request),
            }
        }
        _ => return None,
    }
    Some(())
}

fn untimed(at: &Moment, (which, event): (&str, u64), request: &mut Request) -> Option<()> {
    let life = at.process.handles.get(Object::Event, event)?;
    let (why, help) = if life.flags & EVENT_DISABLE_TIMING != 0 {
        ("has `CU_EVENT_DISABLE_TIMING`", "create both events with timing: flags of 0, or `enable_timing=True`")
    } else if at.process.is_captured_event(event) {
        (
            "was last recorded in a capture",
            "record the events around the graph's launch, or with `CU_EVENT_RECORD_EXTERNAL`",
        )
    } else if at.process.streams.event_history.latest_record(event).is_none() {
        ("was never recorded", "record both events before asking for the time between them")
    } else {
        return None;
    };
    request.cause(format!("the {which} event, from {}, {why}", words::call(&life.made)), help);
    request.related.extend(related("created", &life.made));
    Some(())
}

//! Makes allocations longer, and writes their canaries.

use super::blocks::{Block, Kind};
use super::guard::{self, Request};
use super::{CANARY, STATE, State, with_state, zone};
use crate::hooks::driver::{Outcome, current_context, in_context, is_capturing, output, own};
use crate::hooks::{Out, Pointer};
use crate::layers::shared::{HELD_STREAM, context_of, mark, peek, stream_key};
use cuvet_traces::{CudaErrorKind, Redzone};
use std::ffi::c_void;

type Why = &'static str;

const NO_ROOM: Why = "there was room only without a canary";
const NO_READER: Why = "cuvet could not make its own stream and buffer in the context";

/// `make` takes the size. `stream` and `pool` are as in a [`Request`].
pub fn linear(kind: Kind, out: Out, bytes: u64, (stream, pool): (u64, u64), make: impl Fn(u64) -> u32) -> u32 {
    let padded = bytes.checked_add(zone()).filter(|_| bytes > 0);
    let with_canary = || allocate(kind, out, stream, (bytes, padded), &make, || (bytes, bytes + zone()));
    guard::allocate(Request { kind, bytes, stream, pool }, out, with_canary, || make(bytes))
}

/// The canary follows the last row. `make` takes the height.
pub fn pitched(out: Out, pitch: Out, [width, height]: [u64; 2], element: u32, make: impl Fn(u64) -> u32) -> u32 {
    const USUAL_ALIGNMENT: u64 = 512;
    let row = width.checked_next_multiple_of(USUAL_ALIGNMENT).filter(|_| width > 0 && height > 0);
    let padded = row.and_then(|row| height.checked_add(zone().div_ceil(row)));
    let sizes = || {
        // SAFETY: the driver has just written it.
        let pitch = unsafe { pitch.read() }.unwrap_or(0);
        (pitch * height, pitch * padded.unwrap_or(height))
    };
    let row = row.filter(|_| guard::is_on() && matches!(element, 4 | 8 | 16) && peek(pitch).is_some());
    // SAFETY: the program's place for the pitch, which is mapped. If the driver allocates, it writes its own.
    row.into_iter().for_each(|row| unsafe { pitch.write(row) });
    let request = Request { kind: Kind::Device, bytes: row.unwrap_or(0).saturating_mul(height), stream: 0, pool: 0 };
    guard::allocate(request, out, || allocate(Kind::Device, out, 0, (height, padded), &make, sizes), || make(height))
}

/// `sizes` gives the bytes that the program and the driver know, once `make` has taken `padded`.
fn allocate(
    kind: Kind,
    out: Out,
    stream: u64,
    (asked, padded): (u64, Option<u64>),
    make: impl Fn(u64) -> u32,
    sizes: impl FnOnce() -> (u64, u64),
) -> u32 {
    let Some((padded, context)) = padded.and_then(|it| Some((it, STATE.with(|state| state.prepare(kind, stream))??)))
    else {
        return make(asked);
    };
    let why = match context.map(|context| (context, make(padded))) {
        Ok((context, 0)) => {
            // SAFETY: the driver has just written it.
            let (start, (bytes, padded)) = (unsafe { out.read() }.unwrap_or(0), sizes());
            with_state(|state| state.watch(Block::new(start, (bytes, padded, zone()), kind, context), stream));
            return 0;
        }
        // Any other refusal has nothing to do with the size.
        Ok((_, code)) if !is_about_size(code) => return code,
        Ok(_) => NO_ROOM,
        Err(why) => why,
    };
    let code = make(asked);
    if code == 0 {
        with_state(|state| state.notes.push(Redzone::Unguarded { why }));
    }
    code
}

fn is_about_size(code: u32) -> bool {
    matches!(CudaErrorKind::from_code(code), CudaErrorKind::OutOfMemory | CudaErrorKind::InvalidValue)
}

impl State {
    /// The context for an allocation's canary; `None` for a graph's allocation, which the trace shows as such.
    fn prepare(&mut self, kind: Kind, stream: u64) -> Option<Result<u64, Why>> {
        let context = match kind {
            Kind::StreamOrdered if is_capturing(stream) => return None,
            _ if self.is_disabled => return Some(Err(HELD_STREAM)),
            Kind::StreamOrdered => context_of(stream).ok(),
            _ => current_context(),
        };
        Some(context.ok_or(NO_READER).and_then(|context| match self.reader(context) {
            Ok(reader) if kind == Kind::Managed && !reader.shares_managed => {
                Err("the device cannot share managed memory with the host while it works")
            }
            Ok(_) => Ok(context),
            Err(_) => Err(NO_READER),
        }))
    }

    pub(super) fn watch(&mut self, mut block: Block, stream: u64) {
        if let Err(why) = self.write_canary(&mut block, stream) {
            block.is_watched = false;
            self.notes.push(Redzone::Unguarded { why });
        }
        self.blocks.add(block);
    }

    fn write_canary(&mut self, block: &mut Block, stream: u64) -> Result<(), Why> {
        let why = if self.is_disabled { HELD_STREAM } else { NO_READER };
        let reader = self.readers.get(&block.context).filter(|_| self.is_usable(block.context)).ok_or(why)?;
        let (canary, zone) = (block.canary(), block.zone);
        let fill = |stream: u64| own!(cuMemsetD8Async(canary, CANARY, zone, stream));
        let written = match block.kind {
            _ if block.padded - block.bytes < zone => return Err(NO_ROOM),
            Kind::Pinned => {
                // SAFETY: the padding of host memory that the driver has just allocated.
                unsafe { std::ptr::write_bytes(canary as *mut u8, CANARY, zone as usize) };
                Ok(())
            }
            Kind::Device | Kind::Managed => fill(reader.stream).and_then(|()| own!(cuStreamSynchronize(reader.stream))),
            Kind::StreamOrdered if device_of(block.start) != Ok(Some(reader.device)) => {
                return Err("the pool is not on the stream's device");
            }
            // The memory may be another allocation's until the stream gets here.
            Kind::StreamOrdered => in_context(block.context, || fill(stream).and_then(|()| mark(stream)))
                .map(|event| block.arming = Some((event, stream_key(stream)))),
        };
        written.or(Err("the driver refused to write a canary"))
    }

    /// Stops reading a block's canary.
    pub(super) fn give_up(&mut self, block: Block, why: Why) {
        self.notes.extend(block.is_watched.then_some(Redzone::Unguarded { why }));
        self.blocks.add(Block { is_watched: false, ..block });
    }

    pub(super) fn give_up_managed(&mut self) {
        for block in Vec::from_iter(self.blocks.queued().filter(|block| block.kind == Kind::Managed)) {
            self.give_up(block, "the program discards managed memory, which a canary may not outlast");
        }
    }
}

/// `None` for host memory.
pub fn device_of(address: u64) -> Outcome<Option<i32>> {
    const MEMORY_TYPE: u32 = 2;
    const DEVICE_ORDINAL: u32 = 9;
    const DEVICE_MEMORY: i32 = 2;
    let ask = |attribute: u32| {
        output(|out: Pointer<i32>| own!(cuPointerGetAttribute(out.cast::<c_void>(), attribute, address)))
    };
    let (memory_type, ordinal) = (ask(MEMORY_TYPE)?, ask(DEVICE_ORDINAL)?);
    Ok((memory_type == DEVICE_MEMORY).then_some(ordinal))
}

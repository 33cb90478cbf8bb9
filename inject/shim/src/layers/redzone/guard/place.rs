//! Makes an allocation against unmapped addresses where memory allows, and keeps that out of the driver's figures.

use super::super::blocks::{Block, Kind};
use super::super::{STATE, State, with_state, zone};
use super::mapping::{Mapping, ON_DEVICE, Owner};
use super::{free, is_uncached};
use crate::hooks::driver::{Outcome, as_shim, current_context, in_context, is_capturing, output, own};
use crate::hooks::{Out, Pointer, Properties, Where};
use crate::layers::shared::{attribute, captures, context_of, peek};
use cuvet_traces::{CudaErrorKind, Redzone};

type Why = &'static str;

const SHORT: Why = "memory was short";
const PROMISED: Why = "memory was short, also for a canary, as the program may take all that `cuMemGetInfo` gave";
const NO_VIRTUAL_MEMORY: Why = "the driver has no virtual memory for the device or context";
/// Of what the program leaves free, the guard pages take at most one part in this many.
const SHARE: u64 = 4;
/// The same, once the program has asked what is free: it may then take all that it is told of.
const SHARE_WHEN_ASKED: u64 = 16;
pub const FILE_DESCRIPTOR: u32 = 1;

/// `CUmemAllocationProp`.
#[repr(C)]
struct Wanted {
    properties: Properties,
    windows_metadata: usize,
    compression: u8,
    is_for_rdma: u8,
    rest: [u8; 6],
}

pub struct Device {
    wanted: Wanted,
    granularity: u64,
    /// The driver's own blocks are aligned for textures, and programs count on that.
    alignment: u64,
    /// The sum of [`Mapping::extra`].
    pub extra: u64,
    /// What has been taken off the free memory that the program is told of, and so the most that `extra` may be.
    set_aside: Option<u64>,
}

impl Device {
    fn new(id: i32) -> Outcome<Self> {
        const PINNED: u32 = 1;
        const TEXTURE_ALIGNMENT: u32 = 14;
        const HAS_FILE_DESCRIPTORS: u32 = 103;
        const HAS_RDMA: u32 = 110;
        let ask = |number| attribute(id, number).unwrap_or(0);
        let handle_types = if ask(HAS_FILE_DESCRIPTORS) != 0 { FILE_DESCRIPTOR } else { 0 };
        let properties = Properties { allocation_type: PINNED, handle_types, location: Where { kind: ON_DEVICE, id } };
        let is_for_rdma = (ask(HAS_RDMA) != 0).into();
        let wanted = Wanted { properties, windows_metadata: 0, compression: 0, is_for_rdma, rest: [0; 6] };
        let granularity: u64 = output(|out| own!(cuMemGetAllocationGranularity(out, wanted.pointer(), 0u32)))?;
        let alignment = ask(TEXTURE_ALIGNMENT).max(256).into();
        Ok(Self { wanted, granularity, alignment, extra: 0, set_aside: None })
    }
}

impl Wanted {
    fn pointer(&self) -> Pointer<Properties> {
        Pointer::from(&raw const *self).cast()
    }
}

#[derive(Clone, Copy)]
pub struct Request {
    pub kind: Kind,
    pub bytes: u64,
    /// Both 0 unless it is stream-ordered, and the pool also if it is the device's current one.
    pub stream: u64,
    pub pool: u64,
}

/// The last two have the driver allocate it. A request that the driver would refuse is left to that.
pub fn allocate(request: Request, out: Out, with_canary: impl Fn() -> u32, plainly: impl Fn() -> u32) -> u32 {
    if !super::is_on() || request.bytes == 0 || peek(out).is_none() {
        return with_canary();
    }
    let (is_tensor, in_capture) = (request.kind == Kind::Device && is_uncached(), captures::any_is_open());
    if is_tensor {
        free::free_postponed();
    }
    let code = match with_state(|state| state.place(request, in_capture && !is_tensor)).flatten() {
        None => return with_canary(),
        Some(Ok(start)) => {
            // SAFETY: the program's place for the address, which is mapped.
            unsafe { out.write(start) };
            0
        }
        Some(Err(why)) => {
            let otherwise = || if why == PROMISED { plainly() } else { with_canary() };
            // With its cache, PyTorch would not have allocated here, which a capture forbids.
            let make = || if is_tensor && in_capture { without_capture(otherwise) } else { otherwise() };
            let mut code = make();
            if code == CudaErrorKind::OutOfMemory.code() && free::finish_leaving() {
                code = make();
            }
            with_state(|state| state.notes.extend((code == 0).then_some(Redzone::NoGuardPage { why })));
            code
        }
    };
    if let Some(address) = peek(out).filter(|_| is_tensor && code == 0) {
        with_state(|state| {
            let tensor = free::Postponed { address, context: current_context().unwrap_or(0), is_for_graph: in_capture };
            state.guard.tensors.insert(address, tensor);
            let is_first = !std::mem::replace(&mut state.guard.has_told_of_tensors, true);
            state.notes.extend(is_first.then_some(Redzone::UncachedTensors));
        });
    }
    code
}

/// Makes the program's calls in the relaxed mode of capture, and not as the shim's own, which no layer would see.
fn without_capture(call: impl FnOnce() -> u32) -> u32 {
    const RELAXED: u32 = 2;
    let mut mode = RELAXED;
    let mut exchange = || as_shim(|| own!(cuThreadExchangeStreamCaptureMode(&raw mut mode)));
    exchange();
    let code = call();
    exchange();
    code
}

impl State {
    /// `None` for a graph's allocation, which the trace shows as such.
    fn place(&mut self, request: Request, is_forbidden: bool) -> Option<Result<u64, Why>> {
        self.collect_leaving();
        let context = match request.kind {
            Kind::StreamOrdered if is_capturing(request.stream) => return None,
            Kind::Managed | Kind::Pinned => return Some(Err("managed and pinned memory cannot have any")),
            // Whether that is allowed depends on the modes of the capture and the thread.
            _ if is_forbidden => return Some(Err("a capture was under way")),
            Kind::StreamOrdered => context_of(request.stream).ok()?,
            Kind::Device => current_context()?,
        };
        Some(in_context(context, || Ok(self.place_in(context, request))).unwrap_or(Err(NO_VIRTUAL_MEMORY)))
    }

    fn place_in(&mut self, context: u64, Request { kind, bytes, pool, .. }: Request) -> Result<u64, Why> {
        let id = self.reader(context).or(Err(NO_VIRTUAL_MEMORY))?.device;
        let owner = match kind {
            Kind::StreamOrdered => Owner::Pool(default_pool(id, pool).ok_or("it is from a pool of the program's own")?),
            _ => Owner::Context(context),
        };
        let device = self.guard.device(id).or(Err(NO_VIRTUAL_MEMORY))?;
        let free = free_memory().or(Err(NO_VIRTUAL_MEMORY))?;
        let short = if device.set_aside.is_some() { PROMISED } else { SHORT };
        let aligned = bytes.checked_next_multiple_of(device.alignment).filter(|&it| it <= free).ok_or(short)?;
        let mapped = aligned.next_multiple_of(device.granularity);
        let allowed = device.set_aside.unwrap_or((free - aligned + device.extra) / SHARE);
        let extra = Some(mapped - aligned).filter(|&it| it == 0 || device.extra + it <= allowed).ok_or(short)?;
        let handle = output(|out| own!(cuMemCreate(out, mapped, device.wanted.pointer(), 0u64))).or(Err(short))?;
        let Ok(mut mapping) = Mapping::new((handle, mapped), (extra, bytes), (owner, context, id)) else {
            self.guard.trim_quarantine((0, 0));
            return Err("address space was short");
        };
        (mapping.extra, device.extra) = (extra, device.extra + extra);
        self.notes.push(Redzone::GuardPage { extra_bytes: device.extra });
        for grant in self.guard.grants.iter().filter(|grant| grant.owner == owner) {
            mapping.admit(grant.device, grant.flags, grant.visitor);
        }
        if let Owner::Pool(pool) = owner {
            let (used, most) = self.guard.pools.entry(pool).or_default();
            (*used, *most) = (*used + bytes, (*used + bytes).max(*most));
        }
        let start = mapping.start;
        self.guard.add(mapping);
        if aligned > bytes {
            // Its memory is there at once, whatever the stream is doing.
            self.watch(Block::new(start, (bytes, aligned, zone().min(aligned - bytes)), Kind::Device, context), 0);
        }
        Ok(start)
    }
}

impl super::Guard {
    fn device(&mut self, id: i32) -> Outcome<&mut Device> {
        use std::collections::hash_map::Entry;
        match self.devices.entry(id) {
            Entry::Occupied(known) => Ok(known.into_mut()),
            Entry::Vacant(new) => Ok(new.insert(Device::new(id)?)),
        }
    }
}

/// The pool that is meant, if it is the device's default one. Any other may have a limit, or be exported.
fn default_pool(device: i32, asked: u64) -> Option<u64> {
    let default = output(|out| own!(cuDeviceGetDefaultMemPool(out, device))).ok()?;
    let meant = if asked == 0 { output(|out| own!(cuDeviceGetMemPool(out, device))).ok()? } else { asked };
    (meant == default).then_some(default)
}

fn free_memory() -> Outcome<u64> {
    let mut total = 0u64;
    output(|out| own!(cuMemGetInfo_v2(out, &raw mut total)))
}

/// Takes the driver's answer to `cuMemGetInfo`. From the first on it is lower by one fixed amount, so that it falls by
/// each allocation's own size, and all that it promises is there.
pub fn correct_free_memory(code: u32, out: Out) -> u32 {
    STATE.with(|state| {
        state.collect_leaving();
        let id = output(|out| own!(cuCtxGetDevice(out))).ok().filter(|_| code == 0 && super::is_on())?;
        let (device, free) = (state.guard.device(id).ok()?, peek(out).and(free_memory().ok())?);
        let set_aside = *device.set_aside.get_or_insert(device.extra.max(free / SHARE_WHEN_ASKED));
        // SAFETY: the driver has just written there.
        unsafe { out.write((free + device.extra).saturating_sub(set_aside)) };
        Some(())
    });
    code
}

const RESERVED_NOW: u32 = 5;
const RESERVED_MOST: u32 = 6;
const USED_NOW: u32 = 7;
const USED_MOST: u32 = 8;

/// Adds the blocks that the pool was not asked for to the driver's answer.
pub fn correct_pool_figure(code: u32, pool: u64, attribute: u32, out: Out) -> u32 {
    let more = match (attribute, STATE.look(|state| state.guard.pools.get(&pool).copied()).flatten()) {
        (RESERVED_NOW | USED_NOW, Some((used, _))) if code == 0 => used,
        (RESERVED_MOST | USED_MOST, Some((_, most))) if code == 0 => most,
        _ => return code,
    };
    // SAFETY: the driver has just written there.
    unsafe { out.write(out.read().unwrap_or(0) + more) };
    code
}

pub fn reset_pool_figure(code: u32, pool: u64, attribute: u32) -> u32 {
    if code == 0 && matches!(attribute, RESERVED_MOST | USED_MOST) {
        STATE.look(|state| _ = state.guard.pools.entry(pool).and_modify(|(used, most)| *most = *used));
    }
    code
}

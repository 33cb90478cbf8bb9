//! The shim's own stream and pinned memory in one context. The program's streams never wait for them.

use super::{CANARY, State, zone};
use crate::hooks::driver::{Outcome, in_context, output, own};
use crate::layers::shared::{adopt_current, attribute, new_stream};
use cuvet_traces::Damage;
use std::collections::hash_map::Entry;

const MOST_PER_CHECK: u64 = 256;
const MOST_BYTES_PER_CHECK: u64 = 4 << 20;
/// Keeps a near miss by the program, in a pinned neighbour, from reaching the copies.
const MARGIN: u64 = 64 << 10;

pub struct Reader {
    pub device: i32,
    pub stream: u64,
    /// Whether the shim may copy managed memory while kernels run, and the host touch it while the shim copies.
    pub shares_managed: bool,
    /// Room for the copies of one check.
    pub room: u64,
    /// Room for one copy each, for frees on streams.
    pub spare: Vec<u64>,
    /// How many calls are under way that may end the context.
    pub closing: u32,
}

/// How many canaries one check reads.
pub fn batch() -> u64 {
    (MOST_BYTES_PER_CHECK / zone()).min(MOST_PER_CHECK)
}

impl Reader {
    fn in_current() -> Outcome<Self> {
        const CONCURRENT_MANAGED_ACCESS: u32 = 89;
        let (device, stream) = (adopt_current()?, new_stream()?);
        let (concurrent, half) = (attribute(device, CONCURRENT_MANAGED_ACCESS).unwrap_or(0), batch() * zone());
        let pinned: u64 = output(|out| own!(cuMemHostAlloc(out, 2 * (half + MARGIN), 0u32)))
            .inspect_err(|_| _ = own!(cuStreamDestroy_v2(stream)))?;
        let room = pinned + MARGIN;
        let spare = (0..batch()).map(|index| room + half + index * zone()).collect();
        Ok(Self { device, stream, shares_managed: concurrent != 0, room, spare, closing: 0 })
    }
}

impl State {
    pub(super) fn reader(&mut self, context: u64) -> Outcome<&mut Reader> {
        match self.readers.entry(context) {
            Entry::Occupied(known) => Ok(known.into_mut()),
            Entry::Vacant(new) => Ok(new.insert(in_context(context, Reader::in_current)?)),
        }
    }

    pub(super) fn is_usable(&self, context: u64) -> bool {
        !self.is_disabled && self.readers.get(&context).is_some_and(|reader| reader.closing == 0)
    }
}

/// Compares a canary, or a copy of one, with what was written.
///
/// # Safety
///
/// The host must be able to read `zone` bytes at `address`.
pub unsafe fn damage_at(address: u64, zone: u64, whole_in: u64) -> Option<Damage> {
    // SAFETY: the caller's promise. Volatile, since a device may be writing there.
    let differs = |offset: &u32| unsafe { (address as *const u8).add(*offset as usize).read_volatile() } != CANARY;
    let mut changed = (0..zone as u32).filter(differs);
    let first = changed.next()?;
    let (last, changed) = changed.fold((first, 1), |(_, count), offset| (offset, count + 1));
    Some(Damage { first, last, changed, whole_in })
}

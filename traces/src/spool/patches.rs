//! Stores long kernel parameters as their difference from the kernel's previous ones on the thread.
//!
//! PyTorch's optimizers pass tables of 25 KB, of which a few hundred bytes change from one step to the next.
//!
//! A launch with over 2,000 bytes of parameters may be a patched launch. Each thread has 64 slots of parameters. If the
//! record is whole, its parameters replace the slot's. Otherwise they are a list of changes to the slot: a u16 block
//! number and that block's 32 bytes, or fewer for the last block. The launch's true parameters are then the slot's.

use super::Record;
use crate::Launch;

const SLOTS: usize = 64;
/// A patch is a list of blocks of this size, each after its u16 number. The parameters' last may be shorter.
const BLOCK: usize = 32;
/// How many blocks are compared at once.
const STRETCH: usize = 16;

/// What the shim keeps for one thread. It may start anew at any time.
#[derive(Default)]
pub struct Patcher {
    /// Each slot's kernel and parameters.
    slots: Vec<(u64, Vec<u8>)>,
    oldest: usize,
    patch: Vec<u8>,
}

impl Patcher {
    pub fn record<'a>(&'a mut self, function: u32, stack: u32, launch: Launch<'a>) -> Record<'a> {
        let slot =
            self.slots.iter().position(|(kernel, _)| *kernel == launch.function).unwrap_or_else(|| self.vacate());
        let ((kernel, base), new) = (&mut self.slots[slot], launch.parameters);
        let is_whole = *kernel != launch.function || base.len() != new.len() || new.len() > BLOCK << u16::BITS;
        self.patch.clear();
        if is_whole {
            *kernel = launch.function;
            new.clone_into(base);
        } else {
            // Long stretches stay the same, and the C library compares those fastest.
            let stretches = base.chunks_mut(STRETCH * BLOCK).zip(new.chunks(STRETCH * BLOCK));
            for (first, (old, new)) in (0usize..).step_by(STRETCH).zip(stretches).filter(|(_, (old, new))| old != new) {
                for (number, (old, new)) in (first..).zip(old.chunks_mut(BLOCK).zip(new.chunks(BLOCK))) {
                    if old != new {
                        old.copy_from_slice(new);
                        self.patch.extend((number as u16).to_le_bytes());
                        self.patch.extend(new);
                    }
                }
            }
        }
        let launch = Launch { parameters: if is_whole { new } else { &self.patch }, ..launch };
        Record::PatchedLaunch { function, stack, slot: slot as u8, is_whole, launch }
    }

    fn vacate(&mut self) -> usize {
        let slot = self.oldest;
        self.oldest = (slot + 1) % SLOTS;
        if slot == self.slots.len() {
            self.slots.push(Default::default());
        }
        slot
    }
}

/// What the reader keeps for one thread: each slot's parameters.
#[cfg(feature = "files")]
#[derive(Clone, Default)]
pub(crate) struct Bases(Vec<Vec<u8>>);

#[cfg(feature = "files")]
impl Bases {
    /// Makes a patched launch an ordinary call; `None` if the patch does not fit its base.
    #[inline(always)]
    pub fn restore<'a>(&'a mut self, record: Record<'a>) -> Option<Record<'a>> {
        let Record::PatchedLaunch { function, stack, slot, is_whole, launch } = record else { return Some(record) };
        let parameters = self.apply(slot, is_whole, launch.parameters)?;
        Some(Record::Call { function, code: 0, stack, op: crate::Op::Launch(Launch { parameters, ..launch }) })
    }

    fn apply(&mut self, slot: u8, is_whole: bool, patch: &[u8]) -> Option<&[u8]> {
        self.0.resize_with(SLOTS, Vec::new);
        let base = self.0.get_mut(usize::from(slot))?;
        if is_whole {
            patch.clone_into(base);
            return Some(base);
        }
        for entry in patch.chunks(size_of::<u16>() + BLOCK) {
            let (number, bytes) = entry.split_first_chunk()?;
            let block = base.chunks_mut(BLOCK).nth(u16::from_le_bytes(*number).into())?;
            (block.len() == bytes.len()).then(|| block.copy_from_slice(bytes))?;
        }
        Some(base).filter(|it| !it.is_empty()).map(|it| &**it)
    }
}

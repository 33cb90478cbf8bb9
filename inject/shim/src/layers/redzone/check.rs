//! Reads canaries. A block leaves the state before it is freed, so none is read after that.

use super::blocks::{Block, Kind};
use super::reader::{batch, damage_at};
use super::{State, zone};
use crate::hooks::driver::{Outcome, in_context, own};
use cuvet_traces::{CudaErrorKind, Damage, Redzone};

impl State {
    pub(super) fn launched(&mut self, parameters: &[u8]) {
        (self.has_launched, self.has_new_launch) = (true, true);
        self.blocks.launched(parameters.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)));
    }

    /// One round: reads the canaries whose turn it is, of those that are `wanted`. Gives how many it read.
    pub(super) fn check(&mut self, wanted: impl Fn(&Block) -> bool) -> usize {
        self.collect_departures();
        (self.checks, self.has_new_launch) = (self.checks + 1, false);
        let mut due: Vec<_> = self.blocks.queued().filter(wanted).take(batch() as usize).collect();
        due.sort_by_key(|block| block.context);
        let (mut read, mut missed) = (0, Vec::new());
        for blocks in due.chunk_by_mut(|a, b| a.context == b.context) {
            let mut ready = Vec::new();
            for block in blocks {
                let is_ready = self.is_usable(block.context) && is_armed(block);
                if is_ready { &mut ready } else { &mut missed }.push(*block);
            }
            let damages = match self.read(&ready) {
                Ok(damages) => damages,
                // At exit the driver ends before the runtime does. What has been read since the last launch stays read.
                Err(CudaErrorKind::Deinitialized) => continue,
                Err(_) => {
                    missed.append(&mut ready);
                    continue;
                }
            };
            read += ready.len();
            for (block, damage) in ready.into_iter().zip(damages) {
                // It is left as it is: the program may read back what it wrote there.
                self.notes.extend(damage.map(|damage| Redzone::Damaged { address: block.start, damage }));
                self.blocks.add(Block { is_watched: damage.is_none(), whole_in: self.checks, ..block });
            }
        }
        missed.into_iter().for_each(|block| self.blocks.put_back(block));
        if self.has_launched {
            self.notes.push(Redzone::Checked { check: self.checks, unread: self.blocks.unread });
        }
        read
    }

    /// `blocks` are live, of one usable context, and no more than a batch.
    pub(super) fn read(&self, blocks: &[Block]) -> Outcome<Vec<Option<Damage>>> {
        let Some(context) = blocks.first().map(|block| block.context) else { return Ok(Vec::new()) };
        let reader = self.readers.get(&context).ok_or(CudaErrorKind::InvalidContext)?;
        let place = |(index, block): (usize, &Block)| match block.kind {
            Kind::Pinned => block.canary(),
            _ => reader.room + index as u64 * zone(),
        };
        let places = || blocks.iter().zip(blocks.iter().enumerate().map(place));
        in_context(context, || {
            let copy =
                |(block, to): (&Block, u64)| own!(cuMemcpyDtoHAsync_v2(to, block.canary(), block.zone, reader.stream));
            let copied = places().filter(|(block, _)| block.kind != Kind::Pinned).try_for_each(copy);
            own!(cuStreamSynchronize(reader.stream)).and(copied)
        })?;
        // SAFETY: pinned memory of a context that cannot end while the lock is held.
        Ok(places().map(|(block, place)| unsafe { damage_at(place, block.zone, block.whole_in) }).collect())
    }
}

/// Whether the canary has been written. The block's context must be usable.
pub fn is_armed(block: &mut Block) -> bool {
    if let Some((event, _)) = block.arming.take_if(|(event, _)| own!(cuEventQuery(*event)).is_ok()) {
        _ = own!(cuEventDestroy_v2(event));
    }
    block.arming.is_none()
}

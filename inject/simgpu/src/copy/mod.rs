//! Copies. Every form becomes a `Transfer` of a box of bytes.

pub mod linear;
pub mod shaped;

use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, valid};
use crate::memory::Access;
use crate::memory::space::{Bytes, Place, Space};
use crate::stream::StreamState;
use crate::work::Work;

/// The index that a batch reports when it does not blame one copy.
const NO_PARTICULAR_COPY: usize = usize::MAX;

#[derive(Clone, Copy)]
struct Side {
    place: Place,
    address: u64,
    row_pitch: u64,
    layer_pitch: u64,
}

#[derive(Clone, Copy)]
pub struct Transfer {
    to: Side,
    from: Side,
    width: u64,
    height: u64,
    depth: u64,
}

impl Transfer {
    fn linear((to_place, to): (Place, u64), (from_place, from): (Place, u64), len: u64) -> Self {
        let side = |place, address| Side { place, address, row_pitch: len, layer_pitch: len };
        Self { to: side(to_place, to), from: side(from_place, from), width: len, height: 1, depth: 1 }
    }

    fn locate(&self, space: &Space, side: Side, needed: Access) -> Result<Bytes> {
        let span = || {
            let last_layer = (self.depth - 1).checked_mul(side.layer_pitch)?;
            last_layer.checked_add((self.height - 1).checked_mul(side.row_pitch)?)?.checked_add(self.width)
        };
        space.locate(side.address, span().ok_or(Error::INVALID_VALUE)?, side.place, needed)
    }

    /// The destination and the source, or `None` if there is nothing to copy.
    fn locate_both(&self, space: &Space) -> Result<Option<(Bytes, Bytes)>> {
        if [self.width, self.height, self.depth].contains(&0) {
            return Ok(None);
        }
        Ok(Some((self.locate(space, self.to, Access::ReadWrite)?, self.locate(space, self.from, Access::Read)?)))
    }

    pub fn check(&self, space: &Space) -> Result {
        self.locate_both(space).map(drop)
    }

    pub fn run(&self, space: &Space) -> Result {
        let Some((to, from)) = self.locate_both(space)? else { return Ok(()) };
        let (to, from) = (to.pointer()?, from.pointer()?);
        for layer in 0..self.depth {
            for row in 0..self.height {
                let offset = |side: Side| (layer * side.layer_pitch + row * side.row_pitch) as usize;
                // SAFETY: the row lies in the spans that `locate` found. The caller vouches for pageable memory.
                unsafe { to.add(offset(self.to)).copy_from(from.add(offset(self.from)), self.width as usize) };
            }
        }
        Ok(())
    }
}

impl Driver {
    fn copy_blocking(&mut self, transfer: Transfer) -> Result {
        let stream = self.open_uncaptured_stream(0)?;
        self.forbid_unsafe_call()?;
        self.copy_and_wait(stream, transfer)
    }

    fn copy_and_wait(&mut self, stream: StreamState, transfer: Transfer) -> Result {
        self.contexts.get_mut(stream.context)?.wait()?;
        self.submit(stream, Work::Copy(transfer))?;
        self.contexts.get_mut(stream.context)?.wait()
    }

    fn copy_on(&mut self, stream: Handle, transfer: Transfer) -> Result {
        let stream = self.open_stream(stream)?;
        let to_pageable = transfer.locate_both(&self.space)?.is_some_and(|(to, _)| to.pageable);
        if to_pageable && stream.capture.is_none() {
            // Such a copy blocks on a GPU too, whatever its name says.
            return self.copy_and_wait(stream, transfer);
        }
        self.submit(stream, Work::Copy(transfer))
    }

    /// Makes all copies of a batch, or none if one is invalid.
    fn copy_batch(&mut self, stream: Handle, transfers: Vec<Transfer>) -> Result {
        valid(!transfers.is_empty() && !self.open_uncaptured_stream(stream)?.is_legacy)?;
        transfers.iter().try_for_each(|transfer| transfer.check(&self.space))?;
        transfers.into_iter().try_for_each(|transfer| self.copy_on(stream, transfer))
    }
}

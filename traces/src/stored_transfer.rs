//! How a [`Transfer`] is stored. Nearly all copies are linear, so the fields that only the others use are optional.
//!
//! Its fields are the destination's space and address, the source's space and address, the width, the stream,
//! `blocking`, and an option of eight integers, which a linear copy leaves out.

use crate::{Place, Space, Transfer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Serialize, Deserialize)]
struct Stored {
    dst_space: Space,
    dst_address: u64,
    src_space: Space,
    src_address: u64,
    width: u64,
    stream: u64,
    blocking: bool,
    shape: Option<Shape>,
}

/// The height and depth, then the offset, pitch and slice pitch of the destination and of the source.
type Shape = [u64; 8];

const LINEAR: Shape = [1, 1, 0, 0, 0, 0, 0, 0];

impl Serialize for Transfer {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return Transfer::serialize(self, serializer);
        }
        let Self { dst, src, width, height, depth, stream, blocking } = *self;
        let shape = [height, depth, dst.offset, dst.pitch, dst.slice_pitch, src.offset, src.pitch, src.slice_pitch];
        let is_linear =
            shape.iter().zip(LINEAR).fold(0, |differences, (field, linear)| differences | field ^ linear) == 0;
        let (dst_space, dst_address, src_space, src_address) = (dst.space, dst.address, src.space, src.address);
        let shape = if is_linear { None } else { Some(shape) };
        Stored { dst_space, dst_address, src_space, src_address, width, stream, blocking, shape }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Transfer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            return Transfer::deserialize(deserializer);
        }
        let Stored { dst_space, dst_address, src_space, src_address, width, stream, blocking, shape } =
            Stored::deserialize(deserializer)?;
        let [height, depth, offset, pitch, slice_pitch, rest @ ..] = shape.unwrap_or(LINEAR);
        let dst = Place { space: dst_space, address: dst_address, offset, pitch, slice_pitch };
        let [offset, pitch, slice_pitch] = rest;
        let src = Place { space: src_space, address: src_address, offset, pitch, slice_pitch };
        Ok(Self { dst, src, width, height, depth, stream, blocking })
    }
}

//! Unpacks a fatbin's entry to exactly the size that its header states.

use std::io::Read;

use super::Unusable;

/// The most that an entry of a fatbin may unpack to.
pub const MAX_UNPACKED_BYTES: usize = 256 << 20;

/// No LZ4 block expands further.
const MAX_LZ4_RATIO: usize = 255;
/// The window that every zstd decoder is asked to support.
const USUAL_WINDOW_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub(super) enum Compression {
    Lz4,
    Zstd,
}

impl Compression {
    pub fn unpack(self, packed: &[u8], size: usize) -> Result<Vec<u8>, Unusable> {
        if size > MAX_UNPACKED_BYTES {
            return Err(Unusable::TooLarge);
        }
        let unpacked = match self {
            Self::Lz4 => lz4(packed, size),
            Self::Zstd => zstd(packed, size),
        };
        unpacked.filter(|bytes| bytes.len() == size).ok_or(Unusable::Unreadable)
    }
}

fn lz4(packed: &[u8], size: usize) -> Option<Vec<u8>> {
    lz4_flex::block::decompress(packed, size.min(packed.len().saturating_mul(MAX_LZ4_RATIO))).ok()
}

fn zstd(packed: &[u8], size: usize) -> Option<Vec<u8>> {
    // The decoder fills its window before it gives out a byte, so that needs a bound too.
    let window = size.next_power_of_two().max(USUAL_WINDOW_BYTES);
    let decoder = ruzstd::decoding::StreamingDecoder::new_with_max_window_size(packed, window as u64).ok()?;
    let mut bytes = Vec::new();
    decoder.take(size as u64 + 1).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

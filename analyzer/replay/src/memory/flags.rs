//! Tells the memory that may be a flag, by which work signals the host or another stream.

use super::{Block, Memory};
use crate::uses::{LARGEST_FLAG, may};

/// A pointer with no more of its allocation after it may be to an array of flags, whatever it is given to.
const LARGEST_FLAG_ARRAY: u64 = 256;

impl Memory {
    /// What work may do with flags at `address`. `may_wait` holds for a kernel of which nothing says that it does not
    /// wait, and `is_small` for a copy or memset of a flag's size.
    #[inline(always)]
    pub(crate) fn flag_uses(&self, block: &Block, address: u64, may_wait: bool, is_small: bool) -> u8 {
        // Temporaries come in all sizes and seldom hold flags, and a pool's block is shared by all its regions.
        let is_temporary = block.is_stream_ordered();
        let is_near_end = block.bytes.saturating_sub(address.wrapping_sub(block.start))
            <= if is_temporary { LARGEST_FLAG } else { LARGEST_FLAG_ARRAY };
        let may_hold_flags = is_near_end || !is_temporary && !self.may_be_pooled();
        match () {
            _ if block.on_host || !may_hold_flags => 0,
            _ if may_wait => may::SIGNAL | may::WAIT,
            _ if is_near_end || is_small => may::SIGNAL,
            _ => 0,
        }
    }
}

//! Everything that is particular to a processor, its pages and its calling convention. The folders have the same items.

#[cfg(not(all(any(target_arch = "x86_64", target_arch = "aarch64"), target_os = "linux", target_env = "gnu")))]
compile_error!("the cuvet shim supports only Linux with glibc, on x86-64 and aarch64");

#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
mod native;
pub mod thunks;
pub mod valgrind;

pub(crate) use native::*;

/// The smallest page, within which protections never differ. System calls take multiples of [`page_size`].
pub const PAGE: usize = 4096;
pub const HUGE_PAGE: usize = 2 << 20;

#[derive(Clone, Copy)]
pub struct Registers {
    /// An address inside the instruction that the frame is at.
    pub instruction: usize,
    pub stack: usize,
    /// Where the frame's base pointer is. Most code keeps anything there, so it is read only if a rule needs it.
    pub saved_base: usize,
}

/// Where the kernel has saved the interrupted code's registers, from the stack pointer that a handler returns with.
pub struct SignalFrame {
    pub stack: i32,
    pub instruction: i32,
    pub base: i32,
}

/// Continues a CRC-32C. For one record's few bytes, the crate's alignment and striping cost more than the sum itself.
#[inline(always)]
pub fn continue_checksum(checksum: u32, bytes: &[u8]) -> u32 {
    let Some(crc) = Crc32c::detect() else { return crc32c::crc32c_append(checksum, bytes) };
    let (words, rest) = bytes.as_chunks();
    let sum = words.iter().fold(u64::from(!checksum), |sum, word| crc.step(sum, u64::from_le_bytes(*word)));
    !rest.iter().fold(sum as u32, |sum, &byte| crc.byte_step(sum, byte))
}

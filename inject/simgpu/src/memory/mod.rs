//! Memory of all kinds. `space` knows what lies at each address; the other modules are the API's ways to get some.

pub mod addresses;
pub mod heap;
pub mod host;
pub mod ipc;
mod pages;
pub mod plain;
pub mod pointer;
pub mod pool;
pub mod space;
pub mod virtual_memory;

use crate::error::{Error, Result, valid};

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Location {
    pub kind: u32,
    pub id: i32,
}

impl Location {
    pub const DEVICE: u32 = 1;
    const HOST_KINDS: std::ops::RangeInclusive<u32> = 2..=4;

    pub fn device(self) -> Result<usize> {
        if Self::HOST_KINDS.contains(&self.kind) {
            return Err(Error::NOT_SUPPORTED.because("pools and virtual memory on the host are not simulated"));
        }
        valid(self.kind == Self::DEVICE)?;
        crate::device::ordinal(self.id)
    }
}

/// `CUmemAccessDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct AccessRequest {
    pub location: Location,
    pub flags: u32,
}

impl AccessRequest {
    fn parse(self) -> Result<(usize, Access)> {
        let known = [Access::None, Access::Read, Access::ReadWrite];
        let access = known.into_iter().find(|&access| access as u32 == self.flags).ok_or(Error::INVALID_VALUE)?;
        Ok((self.location.device()?, access))
    }
}

/// `CUmemAccess_flags`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    None = 0,
    Read = 1,
    ReadWrite = 3,
}

/// `CU_MEM_ALLOCATION_TYPE_PINNED`, the only type of pool and virtual memory.
const PINNED_TYPE: u32 = 1;

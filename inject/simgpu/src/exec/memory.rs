//! Checked access to every state space.

use super::code::Space;
use super::{Counts, Fault, FaultKind, GlobalMemory, Region};

/// The most that one instruction moves: a vector of four 64-bit elements.
pub(super) const MAX_ACCESS_BYTES: usize = 32;

/// The memory that the threads of a block have in common.
pub(super) struct Memory<'a> {
    pub global: &'a mut dyn GlobalMemory,
    pub counts: Counts,
    /// The regions used so far; a kernel touches few.
    regions: Vec<Region>,
    parameters: &'a [u8],
    shared: Vec<u8>,
}

impl<'a> Memory<'a> {
    pub fn new(global: &'a mut dyn GlobalMemory, parameters: &'a [u8], shared_bytes: usize) -> Self {
        Memory { global, counts: Counts::default(), regions: Vec::new(), parameters, shared: vec![0; shared_bytes] }
    }

    #[inline]
    pub fn read(&mut self, local: &[u8], space: Space, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        // The usual sizes get code of their own, which copies without a call.
        match into.len() {
            4 => self.read_exactly(local, space, address, &mut into[..4]),
            16 => self.read_exactly(local, space, address, &mut into[..16]),
            _ => self.read_exactly(local, space, address, into),
        }
    }

    #[inline(always)]
    fn read_exactly(&mut self, local: &[u8], space: Space, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        let access = Access::new("read", space, address, into.len())?;
        let bytes = match access.space {
            Space::Shared => &self.shared,
            Space::Local => local,
            Space::Param => self.parameters,
            Space::Generic | Space::Global | Space::Const => {
                let (host, _) = self.translate(access)?;
                // SAFETY: `translate` found the whole access inside a region, which `GlobalMemory` keeps readable.
                unsafe { host.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
                return Ok(());
            }
        };
        into.copy_from_slice(&bytes[access.within(bytes.len())?]);
        Ok(())
    }

    #[inline]
    pub fn write(&mut self, local: &mut [u8], space: Space, address: u64, from: &[u8]) -> Result<(), Fault> {
        let access = Access::new("write", space, address, from.len())?;
        let read_only = || access.fault(FaultKind::IllegalAddress, "is to read-only memory");
        let bytes = match access.space {
            Space::Shared => &mut self.shared,
            Space::Local => local,
            Space::Param | Space::Const => return Err(read_only()),
            Space::Generic | Space::Global => {
                let (host, true) = self.translate(access)? else { return Err(read_only()) };
                // SAFETY: `translate` found the whole access inside a region, which `GlobalMemory` keeps writable.
                unsafe { host.copy_from_nonoverlapping(from.as_ptr(), from.len()) };
                return Ok(());
            }
        };
        let range = access.within(bytes.len())?;
        bytes[range].copy_from_slice(from);
        Ok(())
    }

    /// Reads the first bytes of what must be aligned to `size`.
    pub fn read_start(&mut self, space: Space, address: u64, size: usize, into: &mut [u8]) -> Result<(), Fault> {
        if into.len() == size {
            return self.read(&[], space, address, into);
        }
        into.chunks_mut(1).zip(0..).try_for_each(|(byte, offset)| {
            Access::new("read", space, address, size)?;
            self.read(&[], space, address + offset, byte)
        })
    }

    /// Where a global access lies on the host, and whether it may write there.
    #[inline]
    fn translate(&mut self, access: Access) -> Result<(*mut u8, bool), Fault> {
        let holds_start = |region: &Region| access.address.wrapping_sub(region.start) < region.len;
        let region = match self.regions.iter().copied().find(holds_start) {
            Some(region) => region,
            None => {
                let found = self.global.region(access.address).filter(holds_start);
                let region = found.ok_or_else(|| access.fault(FaultKind::IllegalAddress, "is in no allocation"))?;
                self.regions.push(region);
                region
            }
        };
        let offset = access.address - region.start;
        if region.len - offset < access.size as u64 {
            return Err(access.fault(FaultKind::IllegalAddress, "goes past the end of its allocation"));
        }
        Ok((region.host.wrapping_add(offset as usize), region.writable))
    }
}

/// An aligned access whose space is no longer generic.
#[derive(Clone, Copy)]
struct Access {
    verb: &'static str,
    space: Space,
    address: u64,
    size: usize,
}

impl Access {
    #[inline]
    fn new(verb: &'static str, space: Space, address: u64, size: usize) -> Result<Access, Fault> {
        let space = if space == Space::Generic { space_of(address) } else { space };
        // An address in a window may come from a 32-bit register, whose upper bits are arbitrary.
        let address = match space {
            Space::Generic | Space::Global => address,
            Space::Const => address & !space.window(),
            Space::Shared | Space::Local | Space::Param => address & u64::from(u32::MAX),
        };
        let access = Access { verb, space, address, size };
        match address & (size as u64 - 1) {
            0 => Ok(access),
            _ => Err(access.fault(FaultKind::MisalignedAddress, "is not aligned to its size")),
        }
    }

    #[inline]
    fn within(self, length: usize) -> Result<std::ops::Range<usize>, Fault> {
        let range = self.address as usize..self.address as usize + self.size;
        match range.end <= length {
            true => Ok(range),
            false => Err(self.fault(FaultKind::IllegalAddress, &format!("is outside the {length} bytes there"))),
        }
    }

    #[cold]
    fn fault(self, kind: FaultKind, problem: &str) -> Fault {
        let Access { verb, space, address, size } = self;
        let space = format!("{space:?}").to_lowercase();
        Fault { kind, message: format!("a {size}-byte {verb} at {space} address {address:#x} {problem}") }
    }
}

/// The little-endian word that `bytes` begins with.
pub(super) fn word(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*bytes.first_chunk().expect("callers leave eight bytes"))
}

/// The space into which a generic address points.
pub(super) fn space_of(address: u64) -> Space {
    // Constants lie among the globals, so their window holds whole addresses.
    let holds = |space: &Space| (address ^ space.window()) >> if *space == Space::Const { 48 } else { 32 } == 0;
    [Space::Shared, Space::Local, Space::Param, Space::Const].into_iter().find(holds).unwrap_or(Space::Global)
}

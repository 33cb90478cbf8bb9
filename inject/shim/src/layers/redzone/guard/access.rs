//! Opens mappings to the devices that could reach the driver's own allocations. The driver keeps the two apart.

use super::super::STATE;
use super::super::allocate::device_of;
use super::Guard;
use super::mapping::{ON_DEVICE, Owner, READ_WRITE};
use crate::hooks::driver::{current_context, output, own};
use crate::hooks::{AccessRequest, Pointer};

/// What a device may do with the blocks of one context or pool.
#[derive(Clone, Copy)]
pub struct Grant {
    pub owner: Owner,
    pub device: i32,
    pub flags: u32,
    pub visitor: Option<u64>,
}

impl Guard {
    fn grant(&mut self, grant: Grant) {
        self.grants.retain(|it| (it.owner, it.device, it.visitor) != (grant.owner, grant.device, grant.visitor));
        self.grants.extend((grant.flags != 0).then_some(grant));
        // Another context of the device may still have access.
        let others = self.grants.iter().filter(|it| (it.owner, it.device) == (grant.owner, grant.device));
        let flags = others.map(|it| it.flags).max().unwrap_or(0);
        self.mappings.change_overlapping((0, u64::MAX), |_, mapping| {
            if mapping.owner == grant.owner && mapping.is_mapped() {
                mapping.admit(grant.device, flags, grant.visitor);
            }
        });
    }
}

/// Takes the result of a call by which the current context gains or loses access to `context`.
pub fn set_peer_access(code: u32, context: u64, is_enabled: bool) -> u32 {
    STATE.with(|state| {
        let device = output(|out| own!(cuCtxGetDevice(out))).ok().filter(|_| code == 0 && super::is_on())?;
        let flags = if is_enabled { READ_WRITE } else { 0 };
        state.guard.grant(Grant { owner: Owner::Context(context), device, flags, visitor: current_context() });
        Some(())
    });
    code
}

pub fn set_pool_access(code: u32, pool: u64, requests: Pointer<AccessRequest>, count: usize) -> u32 {
    STATE.with(|state| {
        // SAFETY: the driver has just read them.
        let requests = (0..count).filter(|_| code == 0).filter_map(|index| unsafe { requests.at(index).read() });
        for AccessRequest { location, flags } in requests.filter(|it| it.location.kind == ON_DEVICE) {
            state.guard.grant(Grant { owner: Owner::Pool(pool), device: location.id, flags, visitor: None });
        }
    });
    code
}

/// A copy between devices needs no peer access for the driver's own allocations, and does for a mapping.
pub fn allow_copy(sides: [u64; 2]) {
    STATE.with(|state| {
        let (visitor, own_device) = (current_context()?, output(|out| own!(cuCtxGetDevice(out))).ok()?);
        for (side, other) in [(sides[0], sides[1]), (sides[1], sides[0])] {
            let other_device = state.guard.at(side).and_then(|_| device_of(other).ok().flatten());
            if let Some((_, mapping)) = state.guard.mappings.containing_mut(side).filter(|(_, it)| it.is_mapped()) {
                for device in other_device.into_iter().chain([own_device]) {
                    mapping.admit(device, READ_WRITE, Some(visitor));
                }
            }
        }
        Some(())
    });
}

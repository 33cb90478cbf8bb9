//! Which memory each device has been given access to, and so which pointers of a kernel that faulted it cannot follow.

use crate::accounts::{Kind, Pool};
use crate::memory::Block;
use crate::objects::{LaunchableId, May, Object};
use crate::process::{Process, Step, Suspect};
use crate::stacks::Site;
use cuvet_traces::interval_map::IntervalMap;
use cuvet_traces::{Launch, Op};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(crate) struct Permissions {
    /// By the device that is given access and the one that has the memory. With the call that took it away again.
    peers: FxHashMap<(i32, i32), Option<Site>>,
    /// The trace does not say to which pool and device.
    has_set_pool_access: bool,
    /// The mappings that have had no `cuMemSetAccess`.
    closed: IntervalMap<()>,
}

/// Why a kernel cannot use a pointer.
pub enum Obstacle<'a> {
    /// The kernel's device has no peer access to the block's.
    OtherDevice { block: &'a Block, owner: i32, device: i32, disabled: Option<&'a Site> },
    /// The mapping has had no `cuMemSetAccess`.
    Closed(&'a Block),
    /// It is in no allocation, and the kernel's code follows it.
    Unallocated,
}

impl Process {
    #[inline]
    pub(crate) fn follow_permissions(&mut self, step: &Step) {
        let permissions = &mut self.permissions;
        match step.call.op {
            Op::PeerAccess { context, enable } => {
                let [own, peer] = [0, context].map(|it| self.contexts.named(step.site.origin.thread, it));
                let devices = (self.contexts.device(own), self.contexts.device(peer));
                permissions.peers.insert(devices, (!enable).then(|| step.site.clone()));
            }
            Op::Map { address, bytes: bytes @ 1.., .. } => {
                permissions.closed.join((address, address.saturating_add(bytes)));
            }
            Op::SetAccess { address, bytes } | Op::Unmap { address, bytes } => {
                permissions.closed.cut((address, address.saturating_add(bytes)));
            }
            Op::None => permissions.has_set_pool_access |= step.call.function == "cuMemPoolSetAccess",
            _ => {}
        }
    }

    /// Each pointer of a suspect of the latest fault that its kernel cannot use, with its parameter's position from 0.
    pub fn obstacles(&self, suspect: &Suspect) -> Vec<(LaunchableId, usize, u64, Obstacle<'_>)> {
        let mut found = Vec::new();
        for (kernel, parameters) in self.parameters_of(suspect) {
            let launchable = &self.launchables[kernel];
            let Some(signature) = &launchable.parameters else { continue };
            // A `CUkernel` runs on any device, and only its latest parameters are kept.
            let context = match kernel == suspect.launchable {
                true => launchable.latest_context.known(),
                false => self.handles.get(Object::Function, launchable.handle).and_then(|it| it.context),
            };
            let device = context.map(|it| self.contexts.device(it)).filter(|&it| it == self.faults.latest_device);
            let launch = Launch { parameters, grid: [1; 3], block: [1; 3], ..Launch::default() };
            let mut operands = Vec::new();
            signature.operands(&launch, &self.memory, &mut operands);
            for operand in operands.iter().filter(|it| it.may != May::Nothing) {
                found.extend(
                    self.obstacle_at(operand.value, device).map(|it| (kernel, operand.index, operand.value, it)),
                );
            }
            let is_unknown = |value| self.memory.live_at(value).is_none() && self.memory.freed_at(value).is_none();
            let followed = signature.followed_pointers(&launch, &self.memory).into_iter();
            let unknown = followed.filter(|&(_, value)| is_unknown(value) && !self.may_lack_objects);
            found.extend(unknown.map(|(index, value)| (kernel, index, value, Obstacle::Unallocated)));
        }
        found
    }

    /// What keeps a device from the memory at `address`. Without one, only what would keep any device from it.
    pub fn obstacle_at(&self, address: u64, device: Option<i32>) -> Option<Obstacle<'_>> {
        let block = self.memory.live_at(address).filter(|_| !self.may_lack_objects)?;
        let owner = || match self.memory.pool_of(block.stake()?.account)? {
            Pool::Device(owner) => Some((owner, device.filter(|&it| it != owner)?)),
            Pool::Pinned => None,
        };
        match block.kind {
            Kind::Mapping => self.permissions.closed.containing(address).map(|_| Obstacle::Closed(block)),
            Kind::StreamOrdered if !self.permissions.has_set_pool_access => {
                owner().map(|(owner, device)| Obstacle::OtherDevice { block, owner, device, disabled: None })
            }
            Kind::Device => {
                let (owner, device) = owner()?;
                let disabled = match self.permissions.peers.get(&(device, owner)) {
                    Some(disabled) => Some(disabled.as_ref()?),
                    None => None,
                };
                Some(Obstacle::OtherDevice { block, owner, device, disabled })
            }
            _ => None,
        }
    }
}

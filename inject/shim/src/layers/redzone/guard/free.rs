//! Unmaps a freed block once no work can still use it, after the waits that the driver's own free would make.

use super::super::release::{self, wait_for};
use super::super::{STATE, State};
use super::launches::Marker;
use super::mapping::Owner;
use crate::hooks::driver::{as_shim, in_context, is_capturing, output, own, relaxed};
use crate::layers::shared::captures;
use cuvet_traces::CudaErrorKind::{InvalidValue, NotReady};

/// A block that is freed later than the program asks.
///
/// So are all of PyTorch's tensors. Its cache would leave one's memory alone until the next allocation, and operators
/// count on that.
#[derive(Clone, Copy)]
pub struct Postponed {
    pub address: u64,
    pub context: u64,
    /// A capture made it, so it would have been in a graph's private pool.
    pub is_for_graph: bool,
}

/// `stream` is that of `cuMemFreeAsync`. `release` is the program's call, for any address.
pub fn free(address: u64, stream: Option<u64>, release: impl Fn(u64) -> u32) -> u32 {
    let find = |state: &mut State| {
        let tensor = state.guard.tensors.remove(&address).filter(|_| stream.is_none());
        let is_postponed = state.guard.postponed.iter().any(|it| it.address == address);
        state.guard.postponed.extend(tensor);
        (tensor, is_postponed, state.guard.at(address).cloned())
    };
    let Some((tensor, is_postponed, mapping)) = super::is_on().then(|| STATE.look(find)).flatten() else {
        return release::free(address, stream, || release(address));
    };
    if let Some(tensor) = tensor {
        return if can_wait() { wait_for(tensor.context).unwrap_or(0) } else { 0 };
    }
    let Some(mapping) = mapping else {
        return if is_postponed { InvalidValue.code() } else { release::free(address, stream, || release(address)) };
    };
    if is_postponed || mapping.is_freed || mapping.start != address || mapping.owner == Owner::OtherProcess {
        return InvalidValue.code();
    }
    let code = release::free(address, stream, || match stream {
        Some(stream) => {
            STATE.with(|state| state.leave_on(stream, address)).flatten().unwrap_or_else(|| release(address))
        }
        None => unmap_when_idle(address).unwrap_or_else(|| free_in_capture(address, mapping.context, &release)),
    });
    if stream.is_none() {
        free_postponed();
    }
    code
}

/// For a wait that the program may not have meant: not behind work that needs the host to go on.
fn can_wait() -> bool {
    !captures::any_is_open() && STATE.with(|state| !state.is_disabled && state.launches_have_ended()) == Some(true)
}

/// `None` if a capture forbids the wait.
pub fn unmap_when_idle(address: u64) -> Option<u32> {
    let mapping = STATE.look(|state| state.guard.at(address).cloned())??;
    // The driver does not wait for a pool's block either.
    if !matches!(mapping.owner, Owner::Pool(_)) {
        if let code @ 1.. = wait_for(mapping.context)? {
            return Some(code);
        }
        mapping.visitors.into_iter().try_for_each(|visitor| wait_for(visitor).map(drop))?;
    }
    STATE.with(|state| state.guard.unmap(address)).map(|()| 0)
}

/// Whether a capture allows a free is the driver's to say, so it is given a block of its own to free.
fn free_in_capture(address: u64, context: u64, release: impl Fn(u64) -> u32) -> u32 {
    let stand_in = STATE.with(|_| in_context(context, || output(|out| own!(cuMemAlloc_v2(out, 1u64)))).ok()).flatten();
    let code = stand_in.map_or(0, release);
    STATE.with(|state| match stand_in.filter(|_| code != 0) {
        Some(stand_in) => _ = own!(cuMemFree_v2(stand_in)),
        None => {
            state.guard.mark_freed(address);
            state.guard.postponed.push(Postponed { address, context, is_for_graph: false });
        }
    });
    code
}

pub fn free_postponed() {
    if STATE.look(|state| !state.guard.postponed.is_empty()) == Some(true) && can_wait() {
        free_due();
    }
}

/// Gives whether there were any.
fn free_due() -> bool {
    let due = STATE.look(|state| {
        let has_graphs = state.guard.graphs > 0;
        Vec::from_iter(state.guard.postponed.extract_if(.., |it| !(it.is_for_graph && has_graphs)))
    });
    for &block in due.iter().flatten() {
        let is_mapping = STATE.look(|state| state.guard.at(block.address).is_some()) == Some(true);
        let by_driver = || as_shim(|| relaxed(|| in_context(block.context, || own!(cuMemFree_v2(block.address)))));
        release::free(block.address, None, || {
            let is_done = match is_mapping {
                true => unmap_when_idle(block.address).is_some(),
                false => captures::between(by_driver).is_some(),
            };
            STATE.look(|state| state.guard.postponed.extend((!is_done).then_some(block)));
            0
        });
    }
    due.is_some_and(|due| !due.is_empty())
}

/// Waits for the memory that the driver would have had to spare by now. Gives whether there was any.
pub fn finish_leaving() -> bool {
    let leaving = STATE.look(|state| Vec::from_iter(state.guard.leaving.iter().map(|(marker, _)| marker.context)));
    let has_waited = leaving.into_iter().flatten().filter_map(wait_for).count() > 0;
    STATE.with(State::collect_leaving);
    !captures::any_is_open() && free_due() || has_waited
}

impl State {
    /// `None` in a capture, where the driver refuses to free what is not the graph's.
    fn leave_on(&mut self, stream: u64, address: u64) -> Option<u32> {
        (!is_capturing(stream)).then(|| match self.marker(stream) {
            Ok(marker) => {
                self.guard.mark_freed(address);
                self.guard.leaving.push((marker, address));
                self.collect_leaving();
                0
            }
            Err(error) => error.code(),
        })
    }

    pub(in super::super) fn collect_leaving(&mut self) {
        let mut leaving: Vec<(Marker, u64)> = std::mem::take(&mut self.guard.leaving);
        leaving.retain(|&(marker, address)| {
            let has_left = self.poll(marker) != Err(NotReady);
            if has_left {
                self.guard.unmap(address);
            }
            !has_left
        });
        self.guard.leaving = leaving;
    }
}

//! Disables instrumentation where going on could harm the program, and says so in the trace.

use super::launching::nodes::{CONTEXT_WORD, KERNEL_WORD};
use super::results::collect::Depth;
use super::{Sink, State, with_recorded_state, with_state};
use crate::hooks::KernelNode;
use crate::hooks::driver::own;
use cuvet_traces::Probe;

/// A table that lists all addresses. Kernels compare them as signed numbers.
const EVERYTHING: [u64; 4] = [1, 0, 0, u64::MAX >> 1];

pub fn before_holding_a_stream() {
    with_recorded_state(|state, sink| {
        if !state.is_disabled {
            state.collect(Depth::LogsAndCounters, sink);
            if state.ranges.regions.has_graphs {
                let numbers: Vec<_> = state.devices.values().flat_map(|device| device.slots.keys().copied()).collect();
                numbers.into_iter().for_each(|it| {
                    state.disclaim(it, "its graph launches after a stream first waited for a value", sink)
                });
            }
            state.disable();
        }
    });
}

/// Allocations go unseen once the recording has stopped.
pub fn after_recording_has_stopped() {
    with_state(State::disable);
}

/// The device may change such a node's pointers, which would leave its clone's bounds behind.
pub fn from_node(node: u64) {
    with_recorded_state(|state, sink| {
        let mut words = [0u64; CONTEXT_WORD + 1];
        let place = words.as_mut_ptr();
        own!(cuGraphKernelNodeGetParams_v2(node, place)).ok()?;
        let originals =
            [(0, false), (KERNEL_WORD, true)].map(|(at, is_kernel)| (at, state.kernels.original(words[at], is_kernel)));
        let (_, original) = originals.into_iter().find(|&(at, original)| words[at] != original)?;
        let number = state.kernels.handles.get(&original)?.clone.as_ref().ok()?.number;
        state.watches.iter_mut().for_each(|watches| watches.unknown_work(true, true));
        state.disclaim(number, "its graph nodes that the device may change", sink);
        originals.into_iter().for_each(|(at, original)| words[at] = original);
        let place = words.as_ptr().cast::<KernelNode>();
        own!(cuGraphKernelNodeSetParams_v2(node, place)).ok()
    });
}

impl State {
    /// From now on no launch is instrumented, clones that are left in graphs skip nothing, and the shim copies nothing.
    fn disable(&mut self) {
        if !std::mem::replace(&mut self.is_disabled, true) {
            self.list_everything();
        }
    }

    pub(super) fn list_everything(&mut self) {
        let open = self.devices.values_mut().filter(|device| !self.closing.contains(&device.context));
        self.watches.iter_mut().for_each(|watches| watches.unknown_work(true, true));
        for device in open {
            _ = device.write_table(&EVERYTHING);
            self.watches.iter_mut().for_each(|watches| watches.upload(device));
        }
    }

    pub(super) fn disclaim(&self, kernel: u32, blind_spot: &str, sink: Sink) {
        if let Some(slot) = self.devices.values().find_map(|device| device.slots.get(&kernel)) {
            sink(Probe::Kernel { kernel, name: &slot.kernel.name, blind_spots: vec![blind_spot] });
        }
    }
}

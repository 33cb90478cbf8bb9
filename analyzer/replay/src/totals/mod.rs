//! What replay gathers for the report, and how the totals of traces that were replayed apart add up.

mod race_coverage;
mod tallies;
mod unseen;

pub(crate) use race_coverage::*;
pub use tallies::*;
pub use unseen::*;

use crate::accounts::LeftAtExit;
use crate::instrumentation::{GuardUse, Unchecked};
use crate::memory::Direction;
use crate::stacks::Location;
use crate::streams::Doubt;
use crate::timing::DeviceTime;
use crate::usage::Annotations;
use crate::uses::{HostGap, bytes_of};
use cuvet_traces::{Aspect, Ending, Node, Origin};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// What replay has gathered over all traces so far.
#[derive(Default)]
pub struct Totals {
    pub processes: u64,
    pub calls: u64,
    pub kernels: u64,
    pub graph_launches: u64,
    /// The most that any one process has marked with a launch in them.
    pub marked_steps: u64,
    pub dtoh: Transfers,
    pub htod: Transfers,
    pub left_at_exit: LeftAtExit,
    pub simulated: bool,
    pub traces_without_calls: u64,
    pub gaps: BTreeSet<String>,
    pub exits: Vec<Exit>,
    /// Those whose work has device times.
    pub devices: Vec<DeviceTime>,
    /// What the sources of the traces do not tell, and why.
    pub lacks: BTreeSet<(Aspect, String)>,
    /// The profilers whose files were imported.
    pub profilers: BTreeSet<String>,
    pub unrecorded: BTreeSet<String>,
    pub unrecorded_in_libraries: BTreeSet<String>,
    pub unfinished: Vec<(Origin, String)>,
    /// The functions of calls that an exception, a `longjmp` or a cancellation left.
    pub abandoned: BTreeSet<String>,
    pub unknown_records: u64,
    /// Kernels that ran with parameters whose layout is unknown.
    pub opaque_kernels: BTreeSet<Option<String>>,
    /// Launches of graphs with work that replay cannot see or cannot be sure of.
    pub uncertain_graph_launches: u64,
    /// Launches that ran beside other streams' work, and may have pointers that nothing shows.
    pub launches_hiding_pointers: u64,
    /// Launches that share an allocation with unordered work, where the bytes or the direction are unknown.
    pub launches_in_doubt: u64,
    /// Of some of those.
    pub places_in_doubt: Vec<Location>,
    /// Why the order of some work is unknown.
    pub doubts: BTreeSet<Doubt>,
    pub host_gaps: BTreeSet<HostGap>,
    pub unseen: BTreeSet<Unseen>,
    /// Arrays whose size the trace does not give.
    pub unsized_arrays: u64,
    /// Queries for a readback that succeeded at once, in threads that never showed whether they would ask again.
    pub undecided_queries: u64,
    pub annotations: Annotations,
    /// Every process that made a call, by trace and process number.
    pub identities: BTreeMap<(u32, u32), Identity>,
    pub redzones: BTreeMap<Unchecked, u64>,
    pub guard: Option<GuardUse>,
    pub window: Option<WindowUse>,
    pub empty_parts: Vec<EmptyPart>,
}

impl Totals {
    /// Why some trace does not tell one of these.
    pub fn lack(&self, wanted: &[Aspect]) -> Option<&str> {
        self.lacks.iter().find(|(aspect, _)| wanted.contains(aspect)).map(|(_, reason)| reason.as_str())
    }

    pub(crate) fn count_copy(&mut self, direction: Direction, bytes: u64) {
        match direction {
            Direction::DeviceToHost => self.dtoh.add(bytes),
            Direction::HostToDevice => self.htod.add(bytes),
            _ => {}
        }
    }

    /// Counts work that no call stands for.
    pub(crate) fn count_execution(&mut self, work: &Node) {
        match work {
            Node::Launch(_) => self.kernels += 1,
            Node::Copy(copy) => self.count_copy(Direction::between(copy.src.space, copy.dst.space), bytes_of(copy)),
            _ => {}
        }
    }

    pub(crate) fn reading(&self) -> Reading {
        Reading { kernels: self.kernels, htod: self.htod, dtoh: self.dtoh }
    }

    /// Gives what replaying `later`'s traces after these would have.
    pub fn merge(mut self, later: Self) -> Self {
        self.annotations.absorb(later.annotations);
        later.redzones.into_iter().for_each(|(what, count)| what.count(count, &mut self.redzones));
        Self {
            processes: self.processes + later.processes,
            calls: self.calls + later.calls,
            kernels: self.kernels + later.kernels,
            graph_launches: self.graph_launches + later.graph_launches,
            marked_steps: self.marked_steps.max(later.marked_steps),
            dtoh: sum(self.dtoh, later.dtoh),
            htod: sum(self.htod, later.htod),
            left_at_exit: LeftAtExit {
                allocations: self.left_at_exit.allocations + later.left_at_exit.allocations,
                device_bytes: self.left_at_exit.device_bytes.saturating_add(later.left_at_exit.device_bytes),
                pinned_bytes: self.left_at_exit.pinned_bytes.saturating_add(later.left_at_exit.pinned_bytes),
            },
            simulated: self.simulated || later.simulated,
            traces_without_calls: self.traces_without_calls + later.traces_without_calls,
            gaps: chain(self.gaps, later.gaps),
            devices: chain(self.devices, later.devices),
            exits: chain(self.exits, later.exits),
            lacks: chain(self.lacks, later.lacks),
            profilers: chain(self.profilers, later.profilers),
            unrecorded: chain(self.unrecorded, later.unrecorded),
            unrecorded_in_libraries: chain(self.unrecorded_in_libraries, later.unrecorded_in_libraries),
            unfinished: chain(self.unfinished, later.unfinished),
            abandoned: chain(self.abandoned, later.abandoned),
            unknown_records: self.unknown_records + later.unknown_records,
            opaque_kernels: chain(self.opaque_kernels, later.opaque_kernels),
            uncertain_graph_launches: self.uncertain_graph_launches + later.uncertain_graph_launches,
            launches_hiding_pointers: self.launches_hiding_pointers + later.launches_hiding_pointers,
            launches_in_doubt: self.launches_in_doubt + later.launches_in_doubt,
            places_in_doubt: chain(self.places_in_doubt, later.places_in_doubt),
            doubts: chain(self.doubts, later.doubts),
            host_gaps: chain(self.host_gaps, later.host_gaps),
            unseen: chain(self.unseen, later.unseen),
            unsized_arrays: self.unsized_arrays + later.unsized_arrays,
            undecided_queries: self.undecided_queries + later.undecided_queries,
            annotations: self.annotations,
            identities: chain(self.identities, later.identities),
            redzones: self.redzones,
            guard: GuardUse::merge(self.guard, later.guard),
            window: self.window.into_iter().chain(later.window).reduce(WindowUse::merge),
            empty_parts: chain(self.empty_parts, later.empty_parts),
        }
    }
}

/// A trace has no call in the part that was to be judged.
pub struct EmptyPart {
    /// The ranges that it has, if it lacks the one that was asked for.
    pub ranges: Option<Vec<String>>,
    /// From its first call to its last, if a time was asked for.
    pub nanos: Option<u64>,
}

/// The part of the traces that was judged, where that is not all.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct WindowUse {
    /// From the first call in it to the last, in the trace where that is longest.
    pub duration_ns: u64,
    pub calls_outside: u64,
    /// The recording had a window, so the trace lacks calls from outside it.
    pub is_recorded: bool,
    /// Some process ran on after that.
    pub ends_early: bool,
    #[serde(skip)]
    pub(crate) times: Option<(u64, u64)>,
}

impl WindowUse {
    fn merge(self, later: Self) -> Self {
        Self {
            duration_ns: self.duration_ns.max(later.duration_ns),
            calls_outside: self.calls_outside + later.calls_outside,
            is_recorded: self.is_recorded || later.is_recorded,
            ends_early: self.ends_early || later.ends_early,
            times: None,
        }
    }
}

fn chain<C: IntoIterator + Extend<C::Item>>(mut a: C, b: C) -> C {
    a.extend(b);
    a
}

fn sum(a: Transfers, b: Transfers) -> Transfers {
    Transfers { count: a.count + b.count, bytes: a.bytes.saturating_add(b.bytes) }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Transfers {
    pub count: u64,
    pub bytes: u64,
}

impl Transfers {
    pub(crate) fn add(&mut self, bytes: u64) {
        self.count += 1;
        self.bytes = self.bytes.saturating_add(bytes);
    }
}

#[derive(Clone, Default)]
pub struct Identity {
    pub pid: u32,
    pub rank: Option<u32>,
    pub host: Option<String>,
}

/// How a process that made a call ended.
pub struct Exit {
    pub pid: u32,
    pub rank: Option<u32>,
    /// The first two words only, since later ones can be secrets.
    pub command: Vec<String>,
    pub ending: Ending,
}

//! Adds up the totals of traces that were replayed apart.

use super::Totals;
use crate::{LeftAtExit, Transfers};

impl Totals {
    /// Gives what replaying `later`'s traces after these would have.
    pub fn absorb(&mut self, later: Self) {
        // No `..`, so that a new total cannot be forgotten here.
        let Self {
            processes,
            calls,
            kernels,
            graph_launches,
            marked_steps,
            dtoh,
            htod,
            left_at_exit,
            simulated,
            traces_without_calls,
            gaps,
            lacks,
            profilers,
            unrecorded,
            unrecorded_in_libraries,
            unfinished,
            unknown_records,
            opaque_kernels,
            uncertain_graph_launches,
            doubts,
            unsized_arrays,
            undecided_queries,
            annotations,
            ranks,
            probes,
            redzones,
        } = later;
        self.processes += processes;
        self.calls += calls;
        self.kernels += kernels;
        self.graph_launches += graph_launches;
        self.marked_steps += marked_steps;
        self.dtoh = sum(self.dtoh, dtoh);
        self.htod = sum(self.htod, htod);
        self.left_at_exit = LeftAtExit {
            allocations: self.left_at_exit.allocations + left_at_exit.allocations,
            device_bytes: self.left_at_exit.device_bytes.saturating_add(left_at_exit.device_bytes),
            pinned_bytes: self.left_at_exit.pinned_bytes.saturating_add(left_at_exit.pinned_bytes),
        };
        self.simulated |= simulated;
        self.traces_without_calls += traces_without_calls;
        self.gaps.extend(gaps);
        self.lacks.extend(lacks);
        self.profilers.extend(profilers);
        self.unrecorded.extend(unrecorded);
        self.unrecorded_in_libraries.extend(unrecorded_in_libraries);
        self.unfinished.extend(unfinished);
        self.unknown_records += unknown_records;
        self.opaque_kernels.extend(opaque_kernels);
        self.uncertain_graph_launches += uncertain_graph_launches;
        self.doubts.extend(doubts);
        self.unsized_arrays += unsized_arrays;
        self.undecided_queries += undecided_queries;
        self.annotations.absorb(annotations);
        self.ranks.extend(ranks);
        self.probes.absorb(probes);
        super::redzones::absorb(&mut self.redzones, redzones);
    }
}

fn sum(a: Transfers, b: Transfers) -> Transfers {
    Transfers { count: a.count + b.count, bytes: a.bytes.saturating_add(b.bytes) }
}

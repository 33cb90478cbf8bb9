//! Counts what each call does, and tells the loops.

mod device_uses;
mod journal;
mod timing;

pub(crate) use device_uses::*;
pub use journal::*;

use crate::accounts::{Ledger, Pool};
use crate::actions::{Action, Occurrence, Tally};
use crate::loops::{ADDRESS_LIMIT, Change};
use crate::memory::LivePointer;
use crate::objects::{LaunchableId, Levels, RESOURCES};
use crate::process::{Observer, Process, Step};
use crate::stacks::{Mark, Site};
use crate::streams::StreamPosition;
use crate::usage::{Figure, Novelty};
use cuvet_traces::{Alloc, Launch, Memory, Op, Transfer};
use std::mem;

/// How much of a launch's parameters tells the loops of addresses. The rest is mostly tables that are partly unset.
const SEARCHED_BYTES: usize = 1024;

impl Process {
    /// The thread whose loop a call is part of.
    #[inline]
    pub(crate) fn thread_for(&self, site: &Site) -> u32 {
        self.stacks.works_for(site.origin.thread).unwrap_or(site.origin.thread)
    }

    fn tell_loops(&mut self, action: Action, site: &Site, tally: Tally, at: (Option<StreamPosition>, Option<u64>)) {
        let occurrence = Occurrence { site: site.clone(), tally, wait: None };
        let (stream, address) =
            (at.0.and_then(|it| self.streams.own_stream(it)), at.1.filter(|_| !self.lacks_arguments));
        self.loops.act(self.thread_for(site), action, occurrence, (stream, address));
    }

    /// Passes on the readbacks and syncs that are now known to have held up the host.
    #[inline(always)]
    pub(crate) fn count_waits(&mut self) {
        if !self.waits.found.is_empty() {
            for (action, occurrence) in mem::take(&mut self.waits.found) {
                self.loops.act(self.thread_for(&occurrence.site), action, occurrence, (None, None));
            }
        }
    }

    pub(crate) fn count_stall(&mut self, site: &Site) {
        // A thread that only watches holds nothing up.
        if self.waits.has_launched(site.origin.thread) && self.usage.stall(site) {
            self.tell_loops(Action::Stall, site, Tally::once(0, 0), (None, None));
        }
    }

    /// A graph has no parameters. Its handle stands for the memory that it is bound to.
    #[inline(never)]
    pub(crate) fn count_launch(&mut self, site: &Site, id: LaunchableId, position: StreamPosition, launch: &Launch) {
        let code_id = self.launchables[id].code_id;
        self.waits.launch(site, code_id, position);
        self.count_waits();
        self.launchables.count_launch(code_id);
        self.usage.launch(site, code_id);

        let (launchable, memory) = (&self.launchables[id], &self.memory);
        let conventions =
            launchable.parameters.as_deref().filter(|it| it.names_all_pointers(launch.parameters, memory));
        let role_of = memory.roles_in_copy(conventions.and_then(|it| it.copy_target(launch.parameters)), site);
        let mut room = ADDRESS_LIMIT;
        for &LivePointer { offset, address, made } in &memory.pointers {
            if conventions.is_none_or(|it| it.may_point(offset, launch)) {
                let made = memory.note_tensor_use_as(role_of(address), address, site).unwrap_or(made);
                if room > 0 && offset < SEARCHED_BYTES {
                    room -= 1;
                    // The elements of a small array, such as a schedule's coefficients, are one piece of memory.
                    self.loops.name(address & !63, made);
                }
            }
        }
        if launchable.graph_kernels.is_some() && !self.lacks_arguments {
            self.loops.name(launchable.handle << 6, 1);
        }
        self.loops.launch((site, self.thread_for(site)), (id, launchable), self.streams.own_stream(position));
    }

    pub(crate) fn count_readback(
        &mut self,
        site: &Site,
        transfer: &Transfer,
        bytes: u64,
        position: Option<StreamPosition>,
    ) {
        self.usage.sources.written_at(transfer.dst.address);
        self.usage.count(site, &[(Figure::Readbacks, 1), (Figure::ReadBytes, bytes)], true);
        self.tell_loops(Action::Readback, site, Tally::once(bytes, 0), (position, Some(transfer.src.address)));
    }

    /// With `reads_later`, the source is pinned and the call has returned before the copy is done.
    pub(crate) fn count_upload(&mut self, step: &Step, transfer: &Transfer, bytes: u64, reads_later: bool) {
        let (site, context) = (&step.site, self.contexts.current(step.site.origin.thread));
        let novelty = self.usage.upload((site, context), transfer, (bytes, reads_later), &self.memory);
        let tally = Tally::once(bytes, step.call.duration);
        self.tell_loops(Action::Upload, site, tally, (None, Some(transfer.dst.address)));
        if reads_later {
            self.tell_loops(Action::PinnedUpload, site, tally, (None, None));
        }
        match novelty {
            // They are a launch's arguments by another road, and no data that could stay on the device.
            _ if site.has(Mark::Foreach) => {}
            Novelty::New => {}
            Novelty::Undecided => self.tell_loops(Action::UndecidedUpload, site, tally, (None, None)),
            Novelty::Repeated => self.tell_loops(Action::RepeatedUpload, site, tally, (None, None)),
        }
    }

    pub(crate) fn count_blocking_upload(&mut self, step: &Step, bytes: u64, is_pinned: bool) {
        let tally = Tally::once(bytes, step.call.duration);
        self.tell_loops(Action::BlockingUpload { is_pinned }, &step.site, tally, (None, None));
    }

    /// Comes after a successful call has been replayed, unless it is one of the most frequent.
    pub(crate) fn count_usage(&mut self, step: &Step) {
        let site = &step.site;
        let (handle, allocated) = match step.call.op {
            Op::HostFunction { .. } | Op::HiddenOrder { .. } => return self.usage.has_hidden_writers = true,
            Op::HostAlias { host, device } if host != device => {
                if let Some(block) = self.memory.live_at(host) {
                    self.usage.sources.watch(block.start..block.end());
                    self.usage.sources.written_at(host);
                }
                return;
            }
            // The driver's pool is PyTorch's cache, so the loops are not told. Without work there are no loops.
            _ if self.is_for_tensor(step) || self.lacks_work => {
                self.take_levels(step.ledger);
                return;
            }
            Op::Alloc(alloc) if alloc.memory != Memory::Imported => {
                // A captured allocation makes no block yet, and an imported trace has no addresses.
                let is_made = self.memory.live_at(alloc.address).is_some_and(|it| it.made.number == site.number);
                (alloc.address, (is_made || self.lacks_arguments).then_some(alloc.bytes))
            }
            Op::PhysicalCreate { handle, bytes, .. } | Op::ArrayCreate { array: handle, bytes } => {
                (handle, Some(bytes))
            }
            // `cudaFree(0)` only starts the runtime, and cuBLAS and cuDNN begin with it.
            Op::Free { address: 0, .. } if !self.lacks_arguments => return,
            Op::Free { address: handle, .. } | Op::ArrayDestroy { array: handle } | Op::PhysicalRelease { handle } => {
                self.tell_loops(Action::Free, site, Tally::once(0, step.call.duration), (None, None));
                (handle, None)
            }
            _ if !self.lacks_arguments => (
                self.usage.holdings.follow(&step.call.op, self.contexts.current(site.origin.thread)).unwrap_or(0),
                None,
            ),
            _ => (0, None),
        };
        if let Some(bytes) = allocated {
            if !matches!(step.call.op, Op::Alloc(Alloc { memory: Memory::StreamOrdered { .. }, .. })) {
                let on_host = self.pool_asked(&step.call.op, site.origin.thread) == Some(Pool::Pinned);
                self.memory.allocators.see(site, on_host);
            }
            self.usage.count(site, &[(Figure::Allocations, 1)], false);
            self.tell_loops(Action::Allocation, site, Tally::once(bytes, step.call.duration), (None, None));
        }
        self.count_changes(site, handle, step.ledger);
    }

    /// Tells the loops of each resource whose level has moved since the last time.
    #[inline]
    pub(crate) fn count_changes(&mut self, site: &Site, handle: u64, ledger: &Ledger) {
        if let Some((earlier, levels)) = self.take_levels(ledger) {
            for (resource, (before, after)) in RESOURCES.into_iter().zip(earlier.into_iter().zip(levels)) {
                if before != after {
                    self.loops.change((site, self.thread_for(site)), Change { resource, before, after, handle });
                }
            }
        }
    }

    /// Those of the last time and those of now, if any may have moved.
    #[inline]
    fn take_levels(&mut self, ledger: &Ledger) -> Option<(Levels, Levels)> {
        let holdings = &mut self.usage.holdings;
        let changes = holdings.changes + ledger.changes;
        (changes != holdings.told.1).then(|| {
            let levels = holdings.levels(ledger.held_by(self.number), ledger.pooled_by(self.number));
            (mem::replace(&mut holdings.told, (levels, changes)).0, levels)
        })
    }

    pub(crate) fn end_step(&mut self, range: u64, time: u64) {
        if self.loops.is_open_step(range) {
            self.settle_waits();
            self.loops.end_range(range, time);
        }
    }

    pub(crate) fn settle_waits(&mut self) {
        self.waits.settle();
        self.count_waits();
    }

    pub(crate) fn count_submission(&mut self, site: &Site) {
        self.submissions += 1;
        self.stalls.latest_work = site.start;
        self.ranges.count_work(site);
    }

    pub(crate) fn end_range(&mut self, id: u64, ledger: &mut Ledger, observer: &mut dyn Observer) {
        for (watch, marker) in self.ranges.end(id) {
            observer.range_ended(watch, &ledger.peaks_since(marker, &self.memory.accounts));
        }
    }
}

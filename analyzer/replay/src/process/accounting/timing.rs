//! Tells the timeline what each call did to the host's time, and what the device did for it.

use crate::actions::Action;
use crate::process::{Process, Step};
use crate::stacks::end_of;
use crate::streams::{StreamPosition, SyncKind};
use crate::timing::{Elsewhere, Role, WorkKind};
use cuvet_traces::{Memory, Node, Op};
use std::ops::Range;

/// The driver takes an asynchronous upload of up to this many pageable bytes at once, however busy the stream is.
const UNSTAGED_BYTES: u64 = 64 << 10;

impl Process {
    /// Comes after a successful call has been replayed. `before` has the submissions and the latest serial until then.
    #[inline(never)]
    pub(crate) fn time_call(&mut self, step: &Step, before: (u64, u64)) {
        let activity = &mut self.timeline.activity;
        activity.submits = self.submissions > before.0;
        match step.call.op {
            Op::Alloc(it) if it.memory != Memory::Imported => activity.role = Some(Role::Allocation),
            Op::PhysicalCreate { .. } | Op::ArrayCreate { .. } => activity.role = Some(Role::Allocation),
            Op::Free { stream: None, .. } | Op::ArrayDestroy { .. } => {
                (activity.role, activity.awaits) = (Some(Role::Free), Some(before.1));
            }
            Op::Free { .. } | Op::PhysicalRelease { .. } => activity.role = Some(Role::Free),
            _ => {}
        }
        self.timeline.call(&step.site, end_of(step.call), before.1 + 1);
    }

    /// `upload` says whether it is from pageable memory, and is `None` for a readback.
    pub(crate) fn time_copy(&mut self, upload: Option<bool>, bytes: u64) {
        if self.timeline.is_on() {
            let role = |is_pageable| if is_pageable { Role::PageableUpload } else { Role::PinnedUpload };
            self.timeline.activity.role = Some(upload.map_or(Role::Readback, role));
            self.timeline.activity.is_staged = upload == Some(true) && bytes > UNSTAGED_BYTES;
        }
    }

    /// Comes before the readbacks that the wait has covered are counted.
    pub(crate) fn time_wait(&mut self, step: &Step, (position, how): (StreamPosition, SyncKind), has_stalled: bool) {
        let is_copy = self.timeline.activity.role.is_some();
        // A thread that launches nothing, such as one that pins batches, holds up no loop.
        if !is_copy && !self.waits.has_launched(step.site.origin.thread) || how != SyncKind::Wait && !has_stalled {
            return;
        }
        let activity = &mut self.timeline.activity;
        activity.awaits = Some(position.serial());
        if !is_copy {
            let readback = self.waits.found.iter().find(|(action, _)| *action == Action::AwaitedReadback);
            activity.readback = readback.map(|(_, it)| it.site.clone());
            activity.since = self.waits.latest_stall.filter(|_| has_stalled).map(|(_, since)| since);
            activity.role = Some(match readback {
                Some(_) => Role::Readback,
                None if has_stalled => Role::Sync,
                None => Role::Wait,
            });
        }
    }

    pub(crate) fn time_execution(&mut self, call: u64, device: i32, time: Range<u64>, work: &Node) {
        let name = match work {
            Node::Launch(launch) => self.launchables.known_kernel(launch.function).and_then(|it| it.name.as_deref()),
            _ => None,
        };
        let is_collective = name.is_some_and(|it| it.contains("ncclKernel") || it.contains("ncclDevKernel"));
        let kind = if is_collective { WorkKind::Collective } else { WorkKind::Computing };
        self.timeline.execution(call, device, time, kind);
    }

    pub(crate) fn time_host_work(&mut self, thread: u32, stack: u32, time: Range<u64>) {
        if self.waits.has_launched(thread) {
            self.timeline.elsewhere(Elsewhere { time, source: self.stacks.get(stack), ..Elsewhere::default() });
        }
    }
}

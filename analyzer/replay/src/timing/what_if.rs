//! Replays a segment with some of the host's waits taken out.
//!
//! Each call and each operation gets a lead: how much earlier it happens than it did. The host gains a lead where a fix
//! removes its time, and loses it at a wait that stays. A device gains one only where it was idle for want of a call. Its
//! work keeps its durations, its order and its overlaps, so with no fix every lead is 0.

use super::log::Role;
use super::segment::{HostCall, Readiness, SKEW_NANOS, Segment};
use std::collections::BTreeMap;
use std::ops::Range;

/// What an asynchronous copy still costs the host.
const COPY_CALL_NANOS: u64 = 5_000;

/// A change to a program. Each is for the calls of one [`Source::cause`](crate::stacks::Source::cause), or for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fix {
    /// The host does not wait for the readbacks.
    Readbacks(Option<u64>),
    /// The waits go, and an upload that one belongs to no longer blocks.
    Syncs(Option<u64>),
    /// Both of those, where no stack tells them apart.
    Stalls,
    /// The uploads come from pinned memory, and the host does not wait for them.
    PageableUploads(Option<u64>),
    /// The uploads go, from the device too.
    Uploads(Option<u64>),
    /// The allocations go, and the frees.
    Allocations(Option<u64>),
    /// Launching takes the host no time, as in a graph.
    Launches,
}

impl Fix {
    fn applies_to(self, call: &HostCall) -> bool {
        let is_at = |cause: Option<u64>| cause.is_none_or(|it| it == call.cause);
        let is_sync = call.role == Role::Sync || call.blocking_upload.is_some();
        match self {
            Self::Readbacks(cause) => call.role == Role::Readback && is_at(cause),
            Self::Syncs(cause) => is_sync && is_at(cause),
            Self::Stalls => {
                matches!(call.role, Role::Sync | Role::UploadWait | Role::Readback) || is_sync && !call.blocks
            }
            Self::PageableUploads(cause) => {
                call.blocking_upload.unwrap_or(call.role) == Role::PageableUpload && is_at(cause)
            }
            Self::Uploads(cause) => call.blocking_upload.unwrap_or(call.role).is_upload() && is_at(cause),
            Self::Allocations(cause) => call.role == Role::Free || call.role == Role::Allocation && is_at(cause),
            Self::Launches => call.role == Role::Launch,
        }
    }
}

/// What replaying some of a loop's runs gave.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prediction {
    /// How long the host took over them, and how long they took until the device had finished too.
    pub host_nanos: u64,
    pub recorded_nanos: u64,
    /// As `recorded_nanos`, with the fixes.
    pub replayed_nanos: u64,
    /// The calls that the fixes change, and the host's time in those that are copies.
    pub fixed_calls: u64,
    pub fixed_copies_nanos: u64,
    /// As recorded: the devices' work, their busy time, and their idle time while the host was launching.
    pub operations: u64,
    pub busy_nanos: u64,
    pub launch_gaps_nanos: u64,
}

impl Prediction {
    pub fn gain_share(&self) -> f64 {
        self.recorded_nanos.saturating_sub(self.replayed_nanos) as f64 / self.recorded_nanos.max(1) as f64
    }
}

struct Replay<'a> {
    segment: &'a Segment,
    fixes: &'a [Fix],
    calls: Range<usize>,
    first_operation: usize,
    host_lead: u64,
    device_leads: BTreeMap<i32, u64>,
    /// Those so far, from the first of each.
    call_leads: Vec<u64>,
    operation_leads: Vec<u64>,
    /// When the last operation ended, and when it ends now.
    ends: (u64, u64),
}

pub(super) fn replay(
    segment: &Segment,
    span: &Range<u64>,
    threads: &dyn Fn(u32) -> bool,
    fixes: &[Fix],
    total: &mut Prediction,
) {
    let (start, end) = (span.start.max(segment.time.start), span.end.min(segment.time.end));
    if start >= end {
        return;
    }
    let [first, last] = [start, end].map(|time| segment.calls.partition_point(|it| it.start < time));
    let first_operation = segment.operations.partition_point(|it| it.start < start.saturating_sub(SKEW_NANOS));
    let (host_lead, device_leads, call_leads, operation_leads, ends) = Default::default();
    let calls = first..last.max(first);
    let mut it =
        Replay { segment, fixes, calls, first_operation, host_lead, device_leads, call_leads, operation_leads, ends };
    for call in &segment.calls[it.calls.clone()] {
        it.call(call, threads(call.thread), total);
    }
    let is_own = |index: u32| it.calls.contains(&(index as usize));
    if let Some(last) = segment.operations.iter().rposition(|it| it.call.is_some_and(is_own)) {
        it.run_device_through(last, total);
    }
    let add = |sum: &mut u64, end: u64| *sum = sum.saturating_add(end.saturating_sub(start));
    add(&mut total.host_nanos, end);
    add(&mut total.recorded_nanos, end.max(it.ends.0));
    add(&mut total.replayed_nanos, end.saturating_sub(it.host_lead).max(it.ends.1));
}

/// Whether the replay with no fix takes as long as the recording did.
pub(super) fn reproduces(segment: &Segment) -> bool {
    let (end, mut total) = (segment.calls.last().map_or(0, |it| it.end), Prediction::default());
    replay(segment, &(0..end), &|_| true, &[], &mut total);
    total.replayed_nanos == total.recorded_nanos
}

impl Replay<'_> {
    /// The waits of a thread that is not the loop's do not hold it up.
    fn call(&mut self, call: &HostCall, is_loops: bool, total: &mut Prediction) {
        let is_fixed = is_loops && self.fixes.iter().any(|it| it.applies_to(call));
        let nanos = call.end.saturating_sub(call.start);
        if is_fixed && call.role == Role::Launch {
            self.gain(call.dispatch_nanos.into());
        }
        self.call_leads.push(self.host_lead);
        if is_fixed {
            total.fixed_calls += 1;
            match call.role {
                Role::Launch => {}
                Role::PinnedUpload | Role::PageableUpload | Role::Readback => {
                    total.fixed_copies_nanos = total.fixed_copies_nanos.saturating_add(nanos);
                    self.gain(if call.blocks { nanos.saturating_sub(COPY_CALL_NANOS) } else { 0 });
                }
                _ => self.gain(nanos),
            }
        } else if let Some(index) = call.awaited.filter(|_| is_loops).map(|it| it as usize) {
            self.run_device_through(index, total);
            let done = self.segment.operations[index].end;
            let lead = index.checked_sub(self.first_operation).map_or(0, |it| self.operation_leads[it]);
            self.gain(call.end.min(done).saturating_sub(call.start));
            self.host_lead = self.host_lead.min(lead.saturating_add(call.start.saturating_sub(done)));
        }
    }

    fn gain(&mut self, nanos: u64) {
        self.host_lead = self.host_lead.saturating_add(nanos);
    }

    fn run_device_through(&mut self, last: usize, total: &mut Prediction) {
        let next = self.first_operation + self.operation_leads.len();
        for it in self.segment.operations.get(next..=last).unwrap_or_default() {
            let lead = self.device_leads.entry(it.device).or_default();
            if let Some(call) = it.call.map(|it| it as usize).filter(|it| self.calls.contains(it)) {
                let called = self.call_leads.get(call - self.calls.start).copied().unwrap_or(self.host_lead);
                *lead = match it.wait {
                    Readiness::Late(idle) => called.min(lead.saturating_add(idle)),
                    Readiness::Queued(nanos) => called.saturating_add(nanos).min(*lead),
                };
                if self.fixes.iter().any(|it| matches!(it, Fix::Uploads(_)) && it.applies_to(&self.segment.calls[call]))
                {
                    *lead = lead.saturating_add(it.busy_nanos);
                }
                self.ends = (self.ends.0.max(it.end), self.ends.1.max(it.end.saturating_sub(*lead)));
                if let Readiness::Late(idle) = it.wait {
                    total.launch_gaps_nanos += idle.min(self.segment.calls[call].dispatch_nanos.into());
                }
            }
            total.operations += 1;
            total.busy_nanos = total.busy_nanos.saturating_add(it.busy_nanos);
            self.operation_leads.push(*lead);
        }
    }
}

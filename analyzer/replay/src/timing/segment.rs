//! A stretch of the log, reduced to what depends on what.
//!
//! The dependencies are read from the clocks, which every source of device times has. Work depends on its call, and
//! on the device's work that began before it. A wait depends on the last work to end of that which it covers.

use super::idle::{Gap, Stall, Sweep};
use super::log::{Entry, Execution, Role};
use std::ops::Range;

/// How far the device's clock may be ahead of the host's.
pub(super) const SKEW_NANOS: u64 = 20_000;
/// Work that has not begun this long after its call was held up by something else.
const LATENCY_NANOS: u64 = 20_000;
/// What real devices leave between two kernels that are both queued.
const QUEUED_GAP_NANOS: u64 = 1_500;
/// How far back a wait's work is looked for, past work on other streams that outlasted the wait.
const SEARCH_LIMIT: usize = 1024;

pub(super) struct HostCall {
    pub start: u64,
    pub end: u64,
    /// As [`Source::cause`](crate::stacks::Source::cause); 0 without a stack.
    pub cause: u64,
    pub thread: u32,
    /// The host's time since the call before, if all that went into making this launch.
    pub dispatch_nanos: u32,
    /// The operation that it waits for.
    pub awaited: Option<u32>,
    pub role: Role,
    pub blocks: bool,
    /// It is an upload that waits, or that a [`Role::UploadWait`] follows, or that wait.
    pub blocking_upload: Option<Role>,
}

/// A kernel, copy, memset or whole graph on a device.
pub(super) struct Operation {
    pub start: u64,
    pub end: u64,
    pub call: Option<u32>,
    pub device: i32,
    /// How long the device was idle because the call came late, or else how long the work lay in its queue.
    pub wait: Readiness,
    /// What it adds to the device's busy time.
    pub busy_nanos: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Readiness {
    Late(u64),
    Queued(u64),
}

pub(super) struct Segment {
    pub time: Range<u64>,
    pub calls: Vec<HostCall>,
    /// By their starts.
    pub operations: Vec<Operation>,
}

impl Segment {
    pub fn new(entries: &[Entry], executions: &[Execution], until: u64, sweep: &mut Sweep) -> Self {
        let (mut calls, stalls) = (host_calls(entries), stalls(entries));
        let mut last_operations = vec![None::<u32>; entries.len()];
        let mut operations = Vec::<Operation>::with_capacity(executions.len());
        for (index, it) in (0..).zip(executions) {
            let call = entries.binary_search_by_key(&it.call, |entry| entry.call).ok();
            let entry = call.map(|at| &entries[at]);
            let called = entry.map(|it| if it.may_block() { it.start } else { it.end });
            let ready = called.map_or(0, |time| time.saturating_add(LATENCY_NANOS).min(it.start));
            let stall = call.and_then(|at| stalls[at]);
            let (free_since, busy_nanos) = sweep.add(it, &Gap { ready, entry, stall });
            let wait = match ready.checked_sub(free_since) {
                Some(late) => Readiness::Late(late.saturating_sub(QUEUED_GAP_NANOS)),
                None => Readiness::Queued(free_since.min(it.start) - ready),
            };
            if let Some(last) = call.map(|at| &mut last_operations[at]) {
                *last = last.filter(|&last| operations[last as usize].end > it.end).or(Some(index));
            }
            let call = call.map(|at| at as u32);
            operations.push(Operation { start: it.start, end: it.end, call, device: it.device, wait, busy_nanos });
        }
        find_awaited(entries, &operations, &last_operations, &mut calls);
        Self { time: entries.first().map_or(until, |it| it.start)..until, calls, operations }
    }
}

fn cause_of(entry: &Entry) -> u64 {
    entry.site.source.as_ref().map_or(0, |it| it.cause())
}

fn host_calls(entries: &[Entry]) -> Vec<HostCall> {
    let (mut calls, mut reached) = (Vec::<HostCall>::with_capacity(entries.len()), None);
    for group in entries.split_inclusive(|it| it.role == Role::Launch) {
        // A wait beside a readback is part of it, as it is to the rules.
        let readback = group.iter().find(|it| it.role == Role::Readback && it.may_block());
        for entry in group {
            let owner = readback.filter(|it| entry.role == Role::Sync && it.thread == entry.thread).unwrap_or(entry);
            let is_dispatch = entry.role == Role::Launch && entry.elsewhere.is_none();
            let dispatch_nanos = reached.filter(|_| is_dispatch).map_or(0, |since| entry.end.saturating_sub(since));
            reached = reached.max(Some(entry.end));
            let upload = calls.last_mut().filter(|_| entry.role == Role::UploadWait);
            let blocking_upload = upload.map(|upload| *upload.blocking_upload.insert(upload.role));
            let blocking_upload = blocking_upload.or(entry.awaits.and(Some(entry.role)).filter(|it| it.is_upload()));
            calls.push(HostCall {
                start: entry.start,
                end: entry.end,
                cause: cause_of(owner),
                thread: entry.thread,
                dispatch_nanos: dispatch_nanos.try_into().unwrap_or(0),
                awaited: None,
                role: owner.role,
                blocks: entry.may_block(),
                blocking_upload,
            });
        }
    }
    calls
}

/// For each call, the latest stall before it. Waits with no launch between them are one, named by the longest.
fn stalls(entries: &[Entry]) -> Vec<Option<Stall<'_>>> {
    let (mut found, mut latest) = (Vec::with_capacity(entries.len()), None::<Stall>);
    for entry in entries {
        found.push(latest);
        if entry.stalls() {
            let nanos = |it: &Entry| it.end.saturating_sub(it.start);
            let open = latest.filter(|it| it.is_fresh);
            let longest = open.map(|it| it.longest).filter(|it| nanos(it) >= nanos(entry)).unwrap_or(entry);
            let total = open.map_or(0, |it| it.nanos).saturating_add(nanos(entry));
            latest = Some(Stall { longest, call: entry.call, nanos: total, is_fresh: true });
        } else if let Some(stall) = latest.as_mut().filter(|_| entry.role == Role::Launch) {
            stall.is_fresh = false;
        }
    }
    found
}

fn find_awaited(entries: &[Entry], operations: &[Operation], last_operations: &[Option<u32>], calls: &mut [HostCall]) {
    let end_of = |index: &u32| operations[*index as usize].end;
    // For each call, the last operation to end of all that have been submitted so far.
    let latest = last_operations.iter().scan(None, |latest: &mut Option<u32>, own| {
        *latest = latest.iter().chain(own).copied().max_by_key(end_of);
        Some(*latest)
    });
    let latest = Vec::from_iter(latest);
    for (index, entry) in entries.iter().enumerate().filter(|(_, it)| it.may_block()) {
        let own = last_operations[index].filter(|&it| operations[it as usize].start < entry.end);
        calls[index].awaited = own.or_else(|| {
            let serial = entry.awaits?;
            let covered = entries[..=index].partition_point(|it| it.serial <= serial);
            let had_ended = |it: &u32| end_of(it) <= entry.end.saturating_add(SKEW_NANOS);
            let earlier = || last_operations[..covered].iter().rev().take(SEARCH_LIMIT).flatten().copied();
            latest[covered.checked_sub(1)?].filter(had_ended).or_else(|| earlier().find(had_ended))
        });
    }
}

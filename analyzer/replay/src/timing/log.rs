//! The latest calls that gave the device work or held up the host, and the device's records of that work.

use super::{ELSEWHERE_NANOS, NAMED_ELSEWHERE_NANOS, WorkKind};
use crate::stacks::{Site, Source};
use std::ops::Range;
use std::rc::Rc;

/// How many ranges that began since the latest submission are followed.
const RANGE_LIMIT: usize = 64;

/// What a call is to the host's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Of a kernel, a graph, a memset or a copy on the device.
    Launch,
    PinnedUpload,
    PageableUpload,
    /// A wait straight after an upload, from the same line: a framework's blocking copy.
    UploadWait,
    /// A copy to the host, or a wait for one.
    Readback,
    /// Any other wait that lets the device run dry.
    Sync,
    /// A wait that leaves the device with work.
    Wait,
    Allocation,
    Free,
}

impl Role {
    pub fn is_upload(self) -> bool {
        matches!(self, Self::PinnedUpload | Self::PageableUpload)
    }
}

/// What replay has learnt of one call.
#[derive(Default)]
pub(crate) struct Activity {
    pub role: Option<Role>,
    pub submits: bool,
    /// It returns only once the work up to this serial is done.
    pub awaits: Option<u64>,
    /// It is an upload that the driver stages in pieces, which holds the host if its stream is busy.
    pub is_staged: bool,
    /// When a loop of queries began that this one ends.
    pub since: Option<u64>,
    /// The readback that it waits for.
    pub readback: Option<Site>,
}

/// Time in which the host neither launched nor waited for the device, with what the trace calls it.
#[derive(Default)]
pub(crate) struct Elsewhere {
    pub time: Range<u64>,
    pub source: Option<Rc<Source>>,
    pub range: Option<Rc<str>>,
    /// A slow call of the driver.
    pub function: Option<Rc<str>>,
}

impl Elsewhere {
    pub(super) fn nanos(&self) -> u64 {
        self.time.end.saturating_sub(self.time.start)
    }
}

pub(super) struct Entry {
    pub call: u64,
    pub thread: u32,
    pub serial: u64,
    pub start: u64,
    pub end: u64,
    pub role: Role,
    /// Where a fix would be made: for a wait for a readback, at the copy.
    pub site: Site,
    pub submits: bool,
    pub is_timed: bool,
    pub awaits: Option<u64>,
    pub is_staged: bool,
    /// Set if the host was long in getting here from the submission before. It is empty unless what has a name
    /// took at least half of that time.
    pub elsewhere: Option<Box<[Elsewhere]>>,
}

impl Entry {
    pub fn may_block(&self) -> bool {
        self.awaits.is_some() || self.is_staged
    }

    /// Whether it keeps the host until the device has run dry.
    pub fn stalls(&self) -> bool {
        self.may_block() && !matches!(self.role, Role::Wait | Role::Free)
    }
}

pub(super) struct Execution {
    pub call: u64,
    pub device: i32,
    pub start: u64,
    pub end: u64,
    pub kind: WorkKind,
}

#[derive(Default)]
pub(super) struct Log {
    pub entries: Vec<Entry>,
    pub executions: Vec<Execution>,
    /// When the latest submission returned, and how long the host has waited for the device since.
    latest: Option<(u64, u64)>,
    /// Those since then. None lies inside another.
    elsewhere: Vec<Elsewhere>,
    ranges: Vec<(u64, Rc<str>, u64)>,
}

impl Log {
    pub fn add(&mut self, activity: Activity, site: &Site, end: u64, serial: u64) {
        let Activity { role, submits, awaits, is_staged, since, readback } = activity;
        let (start, thread) = (since.unwrap_or(site.start), site.origin.thread);
        let blocks = (awaits.is_some() || is_staged) && role != Some(Role::Free);
        if !blocks && end.saturating_sub(start) >= ELSEWHERE_NANOS {
            let (source, function) = (site.source.clone(), Some(site.function.clone()));
            self.note(Elsewhere { time: start..end, source, range: None, function });
        }
        let follows_upload = |it: &Entry| it.role.is_upload() && (it.thread, it.site.key()) == (thread, site.key());
        let role = match role.or(submits.then_some(Role::Launch)) {
            Some(Role::Sync) if self.entries.last().is_some_and(follows_upload) => Role::UploadWait,
            Some(role) => role,
            None => return,
        };
        let elsewhere = submits.then(|| self.elsewhere_until(if blocks { start } else { end })).flatten();
        match &mut self.latest {
            latest if submits => *latest = Some((end, 0)),
            Some((_, waited)) if blocks => *waited = waited.saturating_add(end.saturating_sub(start)),
            _ => {}
        }
        let (call, site, is_timed) = (site.number, readback.unwrap_or_else(|| site.clone()), false);
        let entry =
            Entry { call, thread, serial, start, end, role, site, submits, is_timed, awaits, is_staged, elsewhere };
        self.entries.push(entry);
    }

    fn elsewhere_until(&mut self, now: u64) -> Option<Box<[Elsewhere]>> {
        let mut named = std::mem::take(&mut self.elsewhere);
        self.ranges.clear();
        let (since, waited) = self.latest?;
        let nanos = now.saturating_sub(since).saturating_sub(waited);
        named.retain(|it| it.time.end <= now);
        match named.iter().map(Elsewhere::nanos).fold(0, u64::saturating_add) {
            total if total >= (nanos / 2).max(NAMED_ELSEWHERE_NANOS) => Some(named.into()),
            _ => (nanos >= ELSEWHERE_NANOS).then(Box::default),
        }
    }

    pub fn note(&mut self, new: Elsewhere) {
        let overlaps = |it: &Elsewhere| it.time.start < new.time.end && new.time.start < it.time.end;
        if !self.elsewhere.iter().any(|it| overlaps(it) && it.nanos() >= new.nanos()) {
            self.elsewhere.retain(|it| !overlaps(it));
            self.elsewhere.push(new);
        }
        if self.elsewhere.len() > RANGE_LIMIT {
            self.elsewhere.sort_by_key(|it| std::cmp::Reverse(it.nanos()));
            self.elsewhere.truncate(RANGE_LIMIT / 2);
        }
    }

    pub fn begin_range(&mut self, id: u64, name: &str, time: u64) {
        if self.ranges.len() < RANGE_LIMIT {
            self.ranges.push((id, name.into(), time));
        }
    }

    pub fn end_range(&mut self, id: u64, time: u64) {
        if let Some(index) = self.ranges.iter().rposition(|it| it.0 == id) {
            let (_, name, start) = self.ranges.swap_remove(index);
            self.note(Elsewhere { time: start..time, range: Some(name), ..Elsewhere::default() });
        }
    }

    pub fn add_execution(&mut self, execution: Execution) {
        if let Ok(index) = self.entries.binary_search_by_key(&execution.call, |it| it.call) {
            self.entries[index].is_timed = true;
        }
        self.executions.push(execution);
    }

    /// The executions come by their starts.
    pub fn take(&mut self, calls: usize, until: u64) -> (Vec<Entry>, Vec<Execution>) {
        self.executions.sort_by_key(|it| it.start);
        let executions = self.executions.partition_point(|it| it.start < until || until == u64::MAX);
        (self.entries.drain(..calls).collect(), self.executions.drain(..executions).collect())
    }
}

//! Sums up each device's busy time, and gives each gap in it a cause.

use super::log::{Elsewhere, Entry, Execution, Role};
use super::{ELSEWHERE_NANOS, WorkKind};
use crate::stacks::{Location, Source};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

/// How many places a device tells apart, and how many of them it lists.
const PLACE_LIMIT: usize = 1024;
const LISTED_PLACES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IdleCause {
    /// The host waited for the device or a readback, and had nothing queued afterwards.
    Wait,
    /// The host launched as fast as it could, and the work was shorter than its launches.
    Launch,
    /// The host was doing something else.
    Host,
    /// As `Wait`, for a blocking upload.
    Copy,
}

/// When the device was idle, seen from the place that is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Relation {
    Before,
    During,
    After,
}

/// The time that a device was idle for one cause at one place.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Idle {
    pub cause: IdleCause,
    pub ns: u64,
    /// For launches, the place with the most. `None` without stacks, and for the sum of the places that are not listed.
    pub location: Option<Location>,
    /// The function that was called there.
    pub call: Option<String>,
    pub when: Relation,
}

/// How one process used one device.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct DeviceTime {
    pub pid: u32,
    pub rank: Option<u32>,
    pub device: i32,
    /// From the start of its first work to the end of its last.
    pub span_ns: u64,
    pub busy_ns: u64,
    /// The part of the busy time in which only collectives ran.
    pub only_collectives_ns: u64,
    pub collectives: u64,
    /// The sum of their durations.
    pub collectives_ns: u64,
    #[serde(skip)]
    pub idle: Vec<Idle>,
}

impl DeviceTime {
    pub fn busy_share(&self) -> f64 {
        self.busy_ns as f64 / self.span_ns.max(1) as f64
    }
}

#[derive(Clone, Copy)]
pub(super) struct Stall<'a> {
    pub longest: &'a Entry,
    /// Its last call.
    pub call: u64,
    pub nanos: u64,
    /// No launch has followed it yet.
    pub is_fresh: bool,
}

/// What is known of the work that ends a gap.
pub(super) struct Gap<'a> {
    /// When it could have begun, for all that the host did.
    pub ready: u64,
    pub entry: Option<&'a Entry>,
    pub stall: Option<Stall<'a>>,
}

#[derive(Default)]
struct Union {
    nanos: u64,
    end: u64,
}

impl Union {
    /// Takes work by its starts, and gives what it adds.
    fn add(&mut self, work: &Execution) -> u64 {
        let added = work.end.saturating_sub(work.start.max(self.end));
        (self.nanos, self.end) = (self.nanos + added, self.end.max(work.end));
        added
    }
}

#[derive(Default)]
struct Device {
    start: u64,
    busy: Union,
    computing: Union,
    collectives: (u64, u64),
    /// The latest stall, and how much of the host's lead that it cost has not yet shown as idle time.
    lost_lead: (u64, u64),
    idle: IndexMap<(IdleCause, Option<Place>), Idle, FxBuildHasher>,
}

/// A call site, with a function or a range.
type Place = (Relation, u64, Option<Rc<str>>);

#[derive(Default)]
pub(super) struct Sweep(BTreeMap<i32, Device>);

impl Sweep {
    /// Gives the end of the device's earlier work, and what this work adds to its busy time.
    pub fn add(&mut self, work: &Execution, gap: &Gap) -> (u64, u64) {
        let device = self.0.entry(work.device).or_insert_with(|| {
            let busy = Union { nanos: 0, end: work.start };
            Device { start: work.start, busy, ..Device::default() }
        });
        let free_since = device.busy.end;
        if work.start > free_since {
            device.explain(free_since, work.start, gap);
        }
        let (count, nanos) = &mut device.collectives;
        match work.kind {
            WorkKind::Computing => drop(device.computing.add(work)),
            WorkKind::Collective => (*count, *nanos) = (*count + 1, nanos.saturating_add(work.end - work.start)),
        }
        (free_since, device.busy.add(work))
    }

    pub fn devices(&self) -> Vec<DeviceTime> {
        let summary = |(&device, it): (&i32, &Device)| DeviceTime {
            device,
            span_ns: it.busy.end - it.start,
            busy_ns: it.busy.nanos,
            only_collectives_ns: it.busy.nanos.saturating_sub(it.computing.nanos),
            collectives: it.collectives.0,
            collectives_ns: it.collectives.1,
            idle: it.listed(),
            ..DeviceTime::default()
        };
        self.0.iter().map(summary).filter(|it| it.span_ns > 0).collect()
    }
}

impl Device {
    fn explain(&mut self, from: u64, to: u64, &Gap { ready, entry, stall }: &Gap) {
        let late = ready.saturating_sub(from);
        // Work that is queued and does not begin waits for another device, a host function or another process.
        let queued = to - from - late;
        let cause = if queued < ELSEWHERE_NANOS { IdleCause::Launch } else { IdleCause::Wait };
        let Some(entry) = entry else { return self.book(cause, queued, None) };
        self.book_at(if entry.stalls() { cause_of(entry) } else { cause }, queued, entry, Relation::During);

        if let Some(stall) = stall.filter(|it| it.call != self.lost_lead.0) {
            self.lost_lead = (stall.call, stall.nanos);
        }
        let lost = self.lost_lead.1.min(late);
        self.lost_lead.1 -= lost;
        let is_fresh = stall.is_some_and(|it| it.is_fresh);
        match (&entry.elsewhere, stall) {
            (Some(named), _) if late >= ELSEWHERE_NANOS || !is_fresh || !named.is_empty() => {
                let (mut left, mut weight) = (late, named.iter().map(|it| u128::from(it.nanos())).sum::<u128>());
                for it in named {
                    let nanos = (u128::from(left) * u128::from(it.nanos()) / weight.max(1)) as u64;
                    (left, weight) = (left - nanos, weight - u128::from(it.nanos()));
                    self.book_elsewhere(nanos, it, entry);
                }
                self.book_elsewhere(left, &Elsewhere::default(), entry);
            }
            (_, Some(stall)) => {
                // A device that was idle long before the wait began has had no work while the host served another.
                let earlier = stall.longest.start.saturating_sub(from).min(late);
                let earlier = if earlier >= ELSEWHERE_NANOS { earlier } else { 0 };
                let own = if is_fresh { late - earlier } else { lost.min(late - earlier) };
                self.book_elsewhere(earlier, &Elsewhere::default(), entry);
                self.book_at(cause_of(stall.longest), own, stall.longest, Relation::After);
                self.book_at(IdleCause::Launch, late - earlier - own, entry, Relation::During);
            }
            _ => self.book_at(IdleCause::Launch, late, entry, Relation::During),
        }
    }

    /// What has no place of its own is put before `entry`.
    fn book_elsewhere(&mut self, nanos: u64, it: &Elsewhere, entry: &Entry) {
        let name = it.function.as_ref().or(it.range.as_ref());
        let is_named = it.source.is_some() || it.function.is_some();
        let (when, source, call) = match is_named {
            true => (Relation::During, &it.source, it.function.as_ref()),
            false => (Relation::Before, &entry.site.source, Some(&entry.site.function)),
        };
        let name = name.map(|it| without_number(it).into());
        let location = || {
            let location = source.as_ref().and_then(|it| it.location());
            if is_named { location } else { in_range(location, it.range.as_deref()) }
        };
        let place = (when, key_of(source), name);
        let known = self.idle.get_mut(&(IdleCause::Host, Some(place.clone()))).and_then(|it| it.location.as_mut());
        if let Some(Location { range: Some(range), function, .. }) = known.filter(|_| nanos > 0)
            && location()
                .and_then(|it| it.range)
                .is_some_and(|it| it != *range && without_number(&it) == without_number(range))
        {
            let both = format!("{}…", without_number(range));
            if function == range {
                function.clone_from(&both);
            }
            *range = both;
        }
        self.book(IdleCause::Host, nanos, Some((place, &location, call)));
    }

    fn book_at(&mut self, cause: IdleCause, nanos: u64, Entry { site, .. }: &Entry, when: Relation) {
        // A blocking copy's own delay goes with the gap after it.
        let when = if cause == IdleCause::Launch { when } else { Relation::After };
        let place = (when, key_of(&site.source), site.source.is_none().then(|| site.function.clone()));
        self.book(cause, nanos, Some((place, &|| site.source.as_ref()?.location(), Some(&site.function))));
    }

    fn book(&mut self, cause: IdleCause, nanos: u64, at: Option<(Place, Locate, Option<&Rc<str>>)>) {
        if nanos == 0 {
            return;
        }
        let key = (cause, at.as_ref().map(|it| it.0.clone()));
        if let Some(known) = self.idle.get_mut(&key) {
            return known.ns += nanos;
        }
        match at
            .filter(|_| self.idle.len() < PLACE_LIMIT || nanos >= ELSEWHERE_NANOS && self.idle.len() < 2 * PLACE_LIMIT)
        {
            Some(((when, ..), locate, call)) => {
                let call = call.map(Rc::to_string);
                self.idle.insert(key, Idle { cause, ns: nanos, location: locate(), call, when });
            }
            None => self.idle.entry((cause, None)).or_insert(elsewhere(cause)).ns += nanos,
        }
    }

    /// Launches are one entry, as no one of them is to blame.
    fn listed(&self) -> Vec<Idle> {
        let mut all = Vec::from_iter(self.idle.values());
        all.sort_by_key(|it| Reverse(it.ns));
        let (mut listed, mut rest) = (Vec::new(), BTreeMap::new());
        for it in all {
            match it.cause {
                IdleCause::Launch => rest.entry(it.cause).or_insert(Idle { ns: 0, ..it.clone() }).ns += it.ns,
                _ if listed.len() < LISTED_PLACES && (it.call.is_some() || it.location.is_some()) => {
                    listed.push(it.clone())
                }
                cause => rest.entry(cause).or_insert(elsewhere(cause)).ns += it.ns,
            }
        }
        listed.extend(rest.into_values());
        listed.sort_by_key(|it| Reverse(it.ns));
        listed
    }
}

type Locate<'a> = &'a dyn Fn() -> Option<Location>;

fn elsewhere(cause: IdleCause) -> Idle {
    Idle { cause, ns: 0, location: None, call: None, when: Relation::During }
}

fn cause_of(stall: &Entry) -> IdleCause {
    if stall.role.is_upload() || stall.role == Role::UploadWait { IdleCause::Copy } else { IdleCause::Wait }
}

/// Programs number their ranges.
fn without_number(name: &str) -> &str {
    name.trim_end_matches(|it: char| it.is_ascii_digit())
}

fn key_of(source: &Option<Rc<Source>>) -> u64 {
    source.as_ref().map_or(0, |it| it.cause())
}

/// The place of the call that ends a gap, with the range that the gap was spent in and not the call's own.
fn in_range(location: Option<Location>, range: Option<&str>) -> Option<Location> {
    let named = || range.map(|name| Location { function: name.to_owned(), ..Location::default() });
    Some(Location { range: range.map(str::to_owned), ..location.or_else(named)? })
}

//! The bytes in use, which are the live ones less what pools keep idle, and the peaks of memory within a range.
//!
//! A block is declared a pool only after it has been allocated, and has then been idle from the start. So an account
//! keeps the highs of each interval from one live allocation to the next, and lowers them afterwards.

use super::highs::Timeline;
use super::{Account, AccountId, GroupKey, Ledger, Pool};
use crate::stacks::Site;
use cuvet_traces::interval_map::{Interval, IntervalMap};
use rustc_hash::{FxHashMap, FxHashSet};

/// A figure of memory that can have a budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Gauge {
    Device,
    Pinned,
    InUse,
}

pub struct Peak {
    pub gauge: Gauge,
    pub pool: Pool,
    pub bytes: u64,
    /// The call that reached it.
    pub site: Site,
}

impl Peak {
    fn since(serial: u64, timeline: &Timeline, gauge: Gauge, pool: Pool) -> Option<Self> {
        timeline.peak_since(serial).map(|(bytes, site)| Self { gauge, pool, bytes, site })
    }
}

/// One account over time.
#[derive(Default)]
struct Course {
    /// Never lowered afterwards, so only markers divide it.
    live: Timeline,
    in_use: Timeline,
    /// By the serial of a stake: the offsets of the pools that have been declared in it.
    idle: FxHashMap<u64, IntervalMap>,
}

/// An allocation's or a region's part in the bytes in use.
#[derive(Clone, Copy)]
pub(crate) struct Stake {
    pub account: AccountId,
    /// Numbers the stakes and markers from 1.
    pub serial: u64,
    pub group: GroupKey,
}

/// The start of a range.
pub(crate) struct Marker(u64);

#[derive(Default)]
pub(crate) struct InUse {
    courses: FxHashMap<AccountId, Course>,
    pub serial: u64,
    pub is_paused: bool,
}

impl InUse {
    pub fn pause(&mut self, is_paused: bool, site: &Site) {
        self.is_paused = is_paused;
        for timeline in self.timelines() {
            timeline.is_paused = is_paused;
            timeline.rise(0, site);
        }
    }

    fn timelines(&mut self) -> impl Iterator<Item = &mut Timeline> {
        self.courses.values_mut().flat_map(|course| [&mut course.live, &mut course.in_use])
    }

    /// Forgets the stakes so far, and gives the latest serial.
    pub fn restart(&mut self) -> u64 {
        self.courses.clear();
        self.serial
    }

    /// Gives the new stake's serial.
    pub fn add(&mut self, account: AccountId, bytes: u64, is_live: bool, site: &Site) -> u64 {
        self.serial += 1;
        let course = self.courses.entry(account).or_default();
        (course.live.is_paused, course.in_use.is_paused) = (self.is_paused, self.is_paused);
        if is_live {
            course.live.rise(bytes, site);
        }
        course.in_use.now += u128::from(bytes);
        course.in_use.begin(self.serial, site);
        self.serial
    }

    /// Gives how much of it was a pool.
    pub fn remove(&mut self, Stake { account, serial, group }: Stake) -> u64 {
        let course = self.courses.entry(account).or_default();
        let pooled = course.idle.remove(&serial).as_ref().map_or(0, bytes_in);
        course.live.now -= if group.kind.is_region() { 0 } else { u128::from(group.bytes) };
        course.in_use.now -= u128::from(group.bytes - pooled);
        course.in_use.end(serial);
        pooled
    }

    /// Gives how many of the bytes at these offsets were no pool before.
    pub fn make_idle(&mut self, stake: Stake, (start, end): Interval) -> u64 {
        let (course, end) = (self.courses.entry(stake.account).or_default(), end.min(stake.group.bytes));
        let idle = course.idle.entry(stake.serial).or_default();
        let known = bytes_in(&IntervalMap::within((start, end), idle.overlapping((start, end)).map(|it| it.0)));
        idle.join((start, end));
        let more = end.saturating_sub(start) - known;
        if more > 0 {
            course.in_use.lower_since(stake.serial, more);
        }
        more
    }
}

fn bytes_in(set: &IntervalMap) -> u64 {
    set.intervals().map(|(start, end)| end - start).sum()
}

impl Ledger {
    pub(crate) fn mark(&mut self, site: &Site) -> Marker {
        self.in_use.serial += 1;
        let serial = self.in_use.serial;
        self.in_use.timelines().for_each(|it| it.begin(serial, site));
        Marker(serial)
    }

    /// Of a process's `accounts`.
    pub(crate) fn peaks_since(&mut self, Marker(serial): Marker, accounts: &FxHashMap<Pool, AccountId>) -> Vec<Peak> {
        let mut peaks = Vec::new();
        for (&pool, course) in accounts.iter().filter_map(|(pool, id)| Some((pool, self.in_use.courses.get(id)?))) {
            let Course { live, in_use, .. } = course;
            if pool == Pool::Pinned {
                peaks.extend(Peak::since(serial, live, Gauge::Pinned, pool));
            } else {
                peaks.extend(Peak::since(serial, if self.is_restarted() { in_use } else { live }, Gauge::Device, pool));
                peaks.extend(
                    Peak::since(serial, in_use, Gauge::InUse, pool)
                        .filter(|it| self.traces_with_pools().contains(&it.site.trace)),
                );
            }
        }
        self.in_use.timelines().for_each(|it| it.end(serial));
        peaks
    }

    /// Those that declare one in a device's memory. In any other, nothing tells what is in use, unless
    /// the ledger is restarted: all that is not known to be idle then counts.
    fn traces_with_pools(&self) -> FxHashSet<u32> {
        let devices = self.accounts.iter().filter(|it| (it.has_pool || self.is_restarted()) && it.pool != Pool::Pinned);
        devices.filter_map(|it| Some(it.peak_site.as_ref()?.trace)).collect()
    }

    pub(crate) fn peak_without_pools(&self) -> u64 {
        let traces = self.traces_with_pools();
        let is_opaque = |it: &&Account| it.peak_site.as_ref().is_some_and(|site| !traces.contains(&site.trace));
        let devices = self.accounts.iter().filter(|it| it.pool != Pool::Pinned);
        devices.filter(is_opaque).map(Account::peak_bytes).max().unwrap_or(0)
    }

    /// Of each device, with its account. Only in the traces that declare a pool.
    pub fn peaks_in_use(&self) -> Vec<(Peak, &Account)> {
        let devices = self.accounts.iter().enumerate().filter(|(_, it)| it.pool != Pool::Pinned);
        let of = |(index, account)| {
            let course = self.in_use.courses.get(&AccountId(index))?;
            Some((Peak::since(0, &course.in_use, Gauge::InUse, self.accounts[index].pool)?, account))
        };
        let traces = self.traces_with_pools();
        devices.filter_map(of).filter(|(peak, _)| traces.contains(&peak.site.trace)).collect()
    }
}

//! Live bytes on each device and pinned on each host, over all processes, and who held them at the peak.

use super::{
    Additions, Census, GroupKey, Holder, Holders, InUse, Kind, Lifetime, Lifetimes, SMALLEST_FOLLOWED, Stake, Timing,
    When,
};
use crate::collections::MruMap;
use crate::stacks::{Mark, Site, range_names::FIXTURE};
use cuvet_traces::Location;
use cuvet_traces::interval_map::Interval;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::rc::Rc;

/// Where bytes count, as one process names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Pool {
    Device(i32),
    #[default]
    Pinned,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct AccountId(pub usize);

/// Bytes that count against an account until they are refunded.
pub struct Charge {
    terms: Rc<Terms>,
    /// As [`Stake::serial`].
    serial: u64,
}

/// What like charges share.
#[derive(Clone, Copy, PartialEq)]
struct Terms {
    account: AccountId,
    group: GroupKey,
    thread: u32,
    is_firm: bool,
}

impl Charge {
    pub(crate) fn stake(&self) -> Stake {
        Stake { account: self.terms.account, serial: self.serial, group: self.terms.group }
    }
}

/// Live bytes and the most that were: in all, and of what each process's thread allocated.
#[derive(Default)]
struct Load {
    live: u128,
    peak: u128,
    threads: FxHashMap<(u32, u32), (u128, u128)>,
}

impl Load {
    fn add(&mut self, thread: (u32, u32), bytes: u64, is_paused: bool) {
        let (live, peak) = self.threads.entry(thread).or_default();
        *live += u128::from(bytes);
        *peak = if is_paused { *peak } else { (*peak).max(*live) };
        self.live += u128::from(bytes);
    }

    fn remove(&mut self, thread: (u32, u32), bytes: u64) {
        self.live -= u128::from(bytes);
        if let Some((live, _)) = self.threads.get_mut(&thread) {
            *live -= u128::from(bytes);
        }
    }

    /// The peak, had all threads been at their own peaks at once.
    fn overlapped_peak(&self) -> u128 {
        self.threads.values().map(|(_, peak)| peak).sum()
    }
}

/// One device, or one host's pinned memory.
#[derive(Default)]
pub struct Account {
    pub host: Rc<str>,
    /// As the first process to use it names it.
    pub pool: Pool,
    /// The call that reached the peak.
    pub peak_site: Option<Site>,
    blocks: Load,
    regions: Load,
    /// The live bytes and their peak, without the blocks that depend on timing.
    firm: (u128, u128),
    /// A group shares the terms of its latest charge.
    holders: Holders<Option<Rc<Terms>>>,
    pub(super) has_pool: bool,
}

impl Account {
    fn raise_peaks(&mut self, site: &Site) {
        if self.blocks.live > self.blocks.peak {
            (self.blocks.peak, self.peak_site) = (self.blocks.live, Some(site.clone()));
        }
        (self.regions.peak, self.firm.1) = (self.regions.peak.max(self.regions.live), self.firm.1.max(self.firm.0));
    }

    pub fn peak_bytes(&self) -> u64 {
        self.blocks.peak.try_into().unwrap_or(u64::MAX)
    }

    pub fn peak_tensor_bytes(&self) -> u64 {
        self.holders.peak_tensor_bytes()
    }

    pub fn live_bytes(&self) -> u64 {
        self.blocks.live.try_into().unwrap_or(u64::MAX)
    }

    pub fn census(&self, when: When) -> Census<'_> {
        self.holders.census(when)
    }

    /// Those at the peak in use, once their processes have ended.
    pub fn holders_with(&self, timing: Timing) -> Vec<Holder<'_>> {
        self.holders.with_timing(timing)
    }

    /// Whether any of its memory has been declared a pool.
    pub fn has_pool(&self) -> bool {
        self.has_pool
    }

    /// The peak, had all threads been at their own peaks at once.
    pub fn overlapped_peak_bytes(&self) -> u64 {
        self.blocks.overlapped_peak().try_into().unwrap_or(u64::MAX)
    }

    /// What the regions' peak would gain in the same way.
    pub fn overlap_of_regions(&self) -> u64 {
        (self.regions.overlapped_peak() - self.regions.peak).try_into().unwrap_or(u64::MAX)
    }

    /// The peak, had no pool needed more blocks for the work in flight.
    pub fn firm_peak_bytes(&self) -> u64 {
        self.firm.1.try_into().unwrap_or(u64::MAX)
    }
}

#[derive(Default)]
pub struct Ledger {
    pub accounts: Vec<Account>,
    pub(crate) in_use: InUse,
    /// Kept only for rows: what the latest event booked.
    pub journal: Option<Vec<Booking>>,
    /// By host and device UUID; no UUID is the host's pinned memory.
    shared: FxHashMap<(Rc<str>, Option<[u8; 16]>), AccountId>,
    /// By process: its bytes on all devices, its pinned ones, and those in its regions. Tensors and a profiler's levels
    /// are left out.
    held: FxHashMap<u32, [u128; 3]>,
    /// By process.
    pub(crate) lifetimes: MruMap<u32, Lifetimes>,
    /// Rises whenever what a process holds may have changed.
    pub(crate) changes: u64,
    /// The serial of the latest charge before a [restart](Self::restart).
    restarted_at: Option<u64>,
    /// Since then.
    pub additions: Additions,
}

impl Ledger {
    /// From here on the accounts hold only what is allocated from here on. That no longer depends on what came before
    /// if it is measured as the bytes in use, and without what libraries set up for themselves on their first use.
    pub(crate) fn restart(&mut self) {
        (self.restarted_at, self.additions) = (Some(self.in_use.restart()), Additions::default());
        for account in &mut self.accounts {
            (account.blocks, account.regions, account.firm, account.holders) = Default::default();
        }
    }

    pub fn is_restarted(&self) -> bool {
        self.restarted_at.is_some()
    }

    fn counts(&self, stake: Stake) -> bool {
        self.restarted_at.is_none_or(|serial| stake.serial > serial)
    }

    /// Opens an account that no other process shares.
    pub(crate) fn open(&mut self, host: &Rc<str>, pool: Pool) -> AccountId {
        let mut account = Account { host: host.clone(), pool, ..Account::default() };
        account.holders.pause(self.is_paused());
        self.accounts.push(account);
        AccountId(self.accounts.len() - 1)
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.in_use.is_paused
    }

    /// While it is paused, no level is a peak. Afterwards, `site` is taken to have reached the one that it finds.
    pub(crate) fn pause(&mut self, is_paused: bool, site: &Site) {
        self.in_use.pause(is_paused, site);
        for account in &mut self.accounts {
            account.holders.pause(is_paused);
            if !is_paused {
                account.raise_peaks(site);
                let threads = account.blocks.threads.values_mut().chain(account.regions.threads.values_mut());
                threads.for_each(|(live, peak)| *peak = (*peak).max(*live));
            }
        }
    }

    /// The account that all processes share. If there is none yet, the process's `own` becomes it.
    pub(crate) fn shared(
        &mut self,
        host: &Rc<str>,
        uuid: Option<[u8; 16]>,
        pool: Pool,
        own: Option<AccountId>,
    ) -> AccountId {
        let key = (host.clone(), uuid);
        let account = self.shared.get(&key).copied().or(own).unwrap_or_else(|| self.open(host, pool));
        self.shared.insert(key, account);
        account
    }

    /// A region's bytes are in use, but add nothing to the live ones.
    pub(crate) fn charge(&mut self, id: AccountId, (kind, bytes, is_firm): (Kind, u64, bool), site: &Site) -> Charge {
        let key = GroupKey::of(kind, bytes, site);
        let terms = Terms { account: id, group: key, thread: site.origin.thread, is_firm };
        if let Some(held) = self.held(id, key) {
            *held += u128::from(bytes);
        }
        if self.is_restarted() && self.outlasts_section(id, site) {
            self.note(id, key, false);
            return Charge { terms: Rc::new(terms), serial: 0 };
        }
        let serial = self.in_use.add(id, bytes, !kind.is_region(), site);
        let (is_paused, account) = (self.is_paused(), &mut self.accounts[id.0]);
        let shared = account.holders.add(key, serial, site);
        shared.take_if(|latest| **latest != terms);
        let terms = shared.get_or_insert_with(|| Rc::new(terms)).clone();
        if kind.is_region() {
            account.regions.add((key.process, site.origin.thread), bytes, is_paused);
        } else {
            account.firm.0 += if is_firm { bytes.into() } else { 0 };
            account.blocks.add((key.process, site.origin.thread), bytes, is_paused);
        }
        if !is_paused {
            account.raise_peaks(site);
        }
        self.note(id, key, false);
        let charge = Charge { terms, serial };
        if self.is_restarted() && !kind.is_region() && site.owning_library().is_some() {
            self.make_idle(charge.stake(), (0, bytes));
        } else if self.is_restarted() {
            self.additions.add(serial, kind, site);
        }
        charge
    }

    /// Whether a block is made once for all sections, and so counts as if it had been there before this one. Nothing
    /// tells what part of a pinned cache is in use.
    fn outlasts_section(&self, id: AccountId, site: &Site) -> bool {
        let is_pinned = self.accounts[id.0].pool == Pool::Pinned;
        is_pinned && (site.is_in_allocator() || site.owning_library().is_some())
            || site.ranges().iter().any(|it| **it == *FIXTURE)
    }

    /// Follows the uses of a charge's memory, if it is large, the program's own, and only for the device's work.
    pub(crate) fn follow(&mut self, charge: &Charge, addresses: Interval, site: &Site) {
        let Terms { account, group: GroupKey { process, kind, bytes, .. }, .. } = *charge.terms;
        if bytes >= SMALLEST_FOLLOWED
            && self.counts(charge.stake())
            && kind != Kind::Managed
            && self.accounts[account.0].pool != Pool::Pinned
            && !site.has(Mark::MathLibrary)
        {
            self.lifetimes.get_or_default(process).begin(addresses, charge.serial, kind, site);
        }
    }

    fn unfollow(&mut self, Stake { serial, group, .. }: Stake) -> Option<(&Lifetimes, Lifetime)> {
        let lifetimes = (group.bytes >= SMALLEST_FOLLOWED).then(|| self.lifetimes.get_mut(group.process))??;
        lifetimes.take(serial).map(|lifetime| (&*lifetimes, lifetime))
    }

    /// A pool has been declared at these offsets.
    pub(crate) fn make_idle(&mut self, stake: Stake, offsets: Interval) {
        if !self.counts(stake) {
            self.accounts[stake.account.0].has_pool = true;
        } else if let more @ 1.. = self.in_use.make_idle(stake, offsets) {
            let account = &mut self.accounts[stake.account.0];
            account.holders.declare_pool(stake.group, stake.serial, more);
            account.has_pool = true;
            self.additions.take_back(stake.serial);
            self.unfollow(stake);
        }
    }

    pub(crate) fn refund(&mut self, charge: Charge) {
        let (stake, &Terms { account: id, group: key, thread, is_firm }) = (charge.stake(), &*charge.terms);
        if let Some(held) = self.held(id, key) {
            *held -= u128::from(key.bytes);
        }
        if !self.counts(stake) {
            self.unfollow(stake);
            return self.note(id, key, true);
        }
        if self.is_restarted() {
            self.additions.free(stake.serial);
        }
        let holders = &mut self.accounts[id.0].holders;
        holders.remove(key, self.in_use.remove(stake));
        let peak = holders.peak_with(stake.serial);
        let timed = self.unfollow(stake).and_then(|(all, own)| Some((all.timing(&own, peak?)?, own)));
        let account = &mut self.accounts[id.0];
        if let Some((timing, lifetime)) = timed {
            account.holders.note_timing(timing, lifetime, key.bytes);
        }
        if key.kind.is_region() {
            account.regions.remove((key.process, thread), key.bytes);
        } else {
            account.blocks.remove((key.process, thread), key.bytes);
            account.firm.0 -= if is_firm { key.bytes.into() } else { 0 };
        }
        self.note(id, key, true);
    }

    fn note(&mut self, account: AccountId, GroupKey { kind, bytes, .. }: GroupKey, is_refund: bool) {
        self.changes += 1;
        if let Some(journal) = self.journal.as_mut().filter(|_| !kind.is_region()) {
            let live_bytes = self.accounts[account.0].live_bytes();
            journal.push(Booking { account, kind, bytes, is_refund, live_bytes });
        }
    }

    fn held(&mut self, id: AccountId, key: GroupKey) -> Option<&mut u128> {
        let index = match key.kind {
            Kind::Level | Kind::Tensor => return None,
            Kind::Region => 2,
            _ => usize::from(self.accounts[id.0].pool == Pool::Pinned),
        };
        Some(&mut self.held.entry(key.process).or_default()[index])
    }

    fn all_held_by(&self, process: u32) -> [u64; 3] {
        self.held.get(&process).map_or([0; 3], |held| held.map(|bytes| bytes.try_into().unwrap_or(u64::MAX)))
    }

    pub(crate) fn held_by(&self, process: u32) -> [u64; 2] {
        let [device, pinned, _] = self.all_held_by(process);
        [device, pinned]
    }

    /// The bytes in a process's regions, other than tensors.
    pub(crate) fn pooled_by(&self, process: u32) -> u64 {
        self.all_held_by(process)[2]
    }

    /// The highest peak so far of the devices among these accounts.
    pub(crate) fn device_peak<'a>(&self, ids: impl Iterator<Item = &'a AccountId>) -> u64 {
        let accounts = ids.map(|id| &self.accounts[id.0]);
        accounts.filter(|account| account.pool != Pool::Pinned).map(Account::peak_bytes).max().unwrap_or(0)
    }

    /// Separate traces have no common clock, so their bytes are not added.
    pub(crate) fn end_trace(&mut self) {
        self.shared.clear();
    }
}

/// Memory that was live when its process ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LeftAtExit {
    pub allocations: u64,
    pub device_bytes: u64,
    pub pinned_bytes: u64,
}

/// Bytes that the ledger charged or refunded.
pub struct Booking {
    pub account: AccountId,
    pub kind: Kind,
    pub bytes: u64,
    pub is_refund: bool,
    /// In the account, afterwards.
    pub live_bytes: u64,
}

pub(crate) fn pool_at(location: Location, otherwise: i32) -> Pool {
    match location {
        Location::Host => Pool::Pinned,
        Location::Device(device) => Pool::Device(device),
        _ => Pool::Device(otherwise),
    }
}

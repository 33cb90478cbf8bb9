//! When a process's larger allocations were first and last used, to tell which of them a peak did not need.
//!
//! One is judged only if it was certainly used. But any word of a launch's parameters that points into it may be a use
//! too, and so may all work that shows no memory.

use super::Kind;
use crate::collections::{RECENT_SLOTS, recent_slot};
use crate::stacks::Site;
use cuvet_traces::interval_map::{Interval, IntervalMap};
use rustc_hash::FxHashMap;

/// Smaller allocations are not followed, since a process may have millions.
pub(super) const SMALLEST_FOLLOWED: u64 = 64 << 10;
const MOST_FOLLOWED: usize = 1 << 16;
/// This many launches, copies and memsets without a use are a long time.
const LONG_WITHOUT_USE: u64 = 20;
/// A 32-bit field below this, with half of an old pointer in the padding after it, is common in PyTorch's structures.
const SMALL_NUMBER: u32 = 1 << 16;

/// What the trace shows of an allocation's use around a peak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Timing {
    /// It was allocated long before its first use, and the peak came in between. Filling it is no use.
    Early,
    /// It was kept long after its last use, and the peak came in between.
    Late,
    Timely,
}

/// When a launch, copy or memset was submitted.
#[derive(Clone, Copy, Default)]
struct Work {
    /// Numbers the process's from 1.
    number: u64,
    /// That of the ledger's latest [`Stake`](super::Stake) then.
    serial: u64,
}

pub(crate) struct Lifetime {
    addresses: Interval,
    serial: u64,
    pub kind: Kind,
    pub made: Site,
    /// The number of the latest work when it was made.
    born: u64,
    /// The work before its first use, and whether any since `born` hid its memory.
    before_first: (Work, bool),
    /// Set while its only work is early and names no other memory, as an upload or `torch.zeros` does. With whether
    /// that was certain.
    filled: Option<bool>,
    /// As `before_first`, for its first use after that.
    before_next: Option<(Work, bool)>,
    /// Set when it ends, if some use was certain. The others may be stale words in a structure.
    last: Option<Work>,
    /// The second longest time from one use to the next, once it has ended.
    usual_pause: u64,
}

/// The part of a [`Lifetime`] that each use needs, apart so that many fit in the processor's cache.
#[derive(Clone, Copy, Default)]
struct Reach {
    start: u64,
    /// 0 until it is certain to have been used, and from its filling to its next use.
    bytes: u64,
    last: Work,
    /// The two longest times from one use to the next, the longest last.
    pauses: [u64; 2],
}

impl Reach {
    /// Gives whether the work had not named it yet.
    #[inline(always)]
    fn see_use(&mut self, now: Work) -> bool {
        let pause = now.number - std::mem::replace(&mut self.last, now).number;
        if pause > self.pauses[0] && pause < now.number {
            self.pauses = [pause.min(self.pauses[1]), pause.max(self.pauses[1])];
        }
        pause > 0
    }
}

#[derive(Default)]
pub(crate) struct Lifetimes {
    slots: Vec<Option<Lifetime>>,
    /// By slot.
    reaches: Vec<Reach>,
    free_slots: Vec<usize>,
    by_address: IntervalMap<usize>,
    by_serial: FxHashMap<u64, usize>,
    /// The slots that recent addresses were in, by a hash of the address.
    recent: Vec<u16>,
    previous: Work,
    current: Work,
    /// The number of the latest work that hid its memory.
    hidden: u64,
    /// How many allocations the latest work has named, and the slot of one that it may only fill.
    named: (u32, Option<usize>),
}

impl Lifetimes {
    /// An allocation that it lies in is no longer followed.
    pub fn begin(&mut self, addresses: Interval, serial: u64, kind: Kind, made: &Site) {
        self.forget_within(addresses);
        if self.by_serial.len() == MOST_FOLLOWED {
            return;
        }
        let (born, made, before_first) = (self.current.number, made.clone(), Default::default());
        let slot = self.free_slots.pop().unwrap_or(self.slots.len());
        self.slots.resize_with(self.slots.len().max(slot + 1), || None);
        self.reaches.resize(self.slots.len(), Reach::default());
        let (filled, before_next, last, usual_pause) = Default::default();
        self.slots[slot] = Some(Lifetime {
            addresses,
            serial,
            kind,
            made,
            born,
            before_first,
            filled,
            before_next,
            last,
            usual_pause,
        });
        self.by_address.insert(addresses, slot);
        self.by_serial.insert(serial, slot);
        self.recent.resize(RECENT_SLOTS, 0);
    }

    pub fn take(&mut self, serial: u64) -> Option<Lifetime> {
        let slot = self.by_serial.remove(&serial)?;
        self.free_slots.push(slot);
        self.named.1.take_if(|it| *it == slot);
        let (it, Reach { bytes, last, pauses, .. }) =
            (self.slots[slot].take()?, std::mem::take(&mut self.reaches[slot]));
        self.by_address.remove(it.addresses.0);
        Some(Lifetime { last: (bytes > 0 || it.filled == Some(true)).then_some(last), usual_pause: pauses[0], ..it })
    }

    pub fn forget_within(&mut self, addresses: Interval) {
        while let Some((_, slot)) = self.by_address.pop_overlapping(addresses) {
            self.slots[slot].as_ref().map(|it| it.serial).and_then(|serial| self.take(serial));
        }
    }

    #[inline(always)]
    pub fn submit(&mut self, serial: u64) {
        (self.previous, self.current) = (self.current, Work { number: self.current.number + 1, serial });
        if let (1, Some(slot)) = std::mem::take(&mut self.named) {
            let is_certain = std::mem::take(&mut self.reaches[slot].bytes) > 0;
            self.slots[slot].iter_mut().for_each(|it| it.filled = Some(is_certain));
        }
    }

    /// The latest work has this word in its parameters.
    pub fn suspect(&mut self, word: u64) {
        if word as u32 >= SMALL_NUMBER { self.touch(word, false) } else { self.search(word, false) }
    }

    /// The latest work certainly uses this address.
    #[inline(always)]
    pub fn confirm(&mut self, address: u64) {
        self.touch(address, true);
    }

    /// The latest work names several addresses, which need not all be followed.
    #[inline(always)]
    pub fn rule_out_filling(&mut self) {
        self.named.0 += 2;
    }

    /// The latest work may have used any memory.
    pub fn hide(&mut self) {
        self.hidden = self.current.number;
    }

    #[inline(always)]
    fn touch(&mut self, address: u64, is_certain: bool) {
        match self
            .recent
            .get(recent_slot(address, SMALLEST_FOLLOWED))
            .and_then(|&slot| self.reaches.get_mut(usize::from(slot)))
        {
            Some(it) if address.wrapping_sub(it.start) < it.bytes => {
                self.named.0 += u32::from(it.see_use(self.current))
            }
            _ => self.search(address, is_certain),
        }
    }

    #[inline(never)]
    fn search(&mut self, address: u64, is_certain: bool) {
        let Some(((start, end), &slot)) = self.by_address.containing(address) else { return };
        let (Some(it), reach) = (&mut self.slots[slot], &mut self.reaches[slot]) else { return };
        self.recent[recent_slot(address, SMALLEST_FOLLOWED)] = slot as u16;
        if !(is_certain || address as u32 >= SMALL_NUMBER || address == start) {
            return;
        }
        let filled = it.filled.take();
        if is_certain || filled == Some(true) {
            (reach.start, reach.bytes) = (start, end - start);
        }
        let (is_first, before) = (reach.last.number == 0, (self.previous, self.hidden > it.born));
        if is_first {
            it.before_first = before;
        }
        it.before_next = filled.map(|_| before).or(it.before_next);
        if (is_first || filled.is_some()) && self.current.number - it.born < LONG_WITHOUT_USE {
            self.named.1 = Some(slot);
        }
        self.named.0 += u32::from(reach.see_use(self.current));
    }

    /// Of one that ends now, and was live when the stake `peak` reached a peak. `None` if the trace does not tell.
    pub fn timing(&self, it: &Lifetime, peak: u64) -> Option<Timing> {
        // A weight or an optimizer's state is filled early too, but by a framework, and is then in use for long.
        let waits_for_use = |(before, _): &(Work, bool)| {
            2 * (before.number - it.born) >= self.current.number - it.born
                && it.made.source.as_ref().is_some_and(|it| it.library_location().is_none())
        };
        let (last, (before_first, may_be_earlier)) =
            (it.last?, it.before_next.filter(waits_for_use).unwrap_or(it.before_first));
        // A weight is idle for most of each step, and so for most of the last.
        let long = LONG_WITHOUT_USE.max(2 * it.usual_pause);
        if before_first.serial >= peak && before_first.number - it.born >= long {
            (!may_be_earlier).then_some(Timing::Early)
        } else if last.serial < peak && self.current.number - last.number >= long {
            (self.hidden <= last.number).then_some(Timing::Late)
        } else {
            Some(Timing::Timely)
        }
    }
}

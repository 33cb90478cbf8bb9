//! Remembers the latest unfinished uses of each block, for a free or another stream's use to be held against.

use super::Ranges;
use crate::objects::LaunchableId;
use crate::stacks::Site;
use crate::streams::{Doubt, Precedence, StreamId, StreamPosition, Streams};
use rustc_hash::FxHashMap;
use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::collections::BTreeSet;

/// How many uses of other streams a new one is compared with.
const SHARER_LIMIT: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Source,
    Destination,
    Memset,
}

#[derive(Clone, Copy)]
pub enum Act {
    /// A pointer in the parameter `index`, from 0. `role` is what the kernel is certain to do with it.
    Argument {
        kernel: LaunchableId,
        index: usize,
        role: Option<Role>,
    },
    Range(Role),
    /// A stream-ordered allocation.
    Allocate,
    Free,
}

#[derive(Clone)]
pub struct Use {
    pub site: Site,
    pub act: Act,
    /// `None` for a free that the host does at once.
    pub position: Option<StreamPosition>,
    pub in_graph: bool,
}

/// What a use may do to its block, a bit each. A later use on a stream stands for an earlier one that may do no more.
pub(crate) mod may {
    pub const READ: u8 = 1;
    pub const WRITE: u8 = 2;
    /// Touch bytes that the block's ranges do not have.
    pub const STRAY: u8 = 4;
    /// Set a flag there, or wait for one.
    pub const SIGNAL: u8 = 8;
    pub const WAIT: u8 = 16;
    /// Not use it at all: its pointer may be a dummy, or the end of the block before. That raises doubts, but no race.
    pub const NOT_USE: u8 = 32;
    /// Change it by atomics.
    pub const UPDATE: u8 = 64;
}

/// What a use has to do with those of other streams that nothing orders before it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sharing {
    /// It may race with one of them.
    pub is_in_doubt: bool,
    /// The same, by the bytes that they touch. Unlike that, this holds in a pool too.
    pub may_overlap: bool,
    /// One that it may wait for, or that may wait for it.
    pub partner: Option<StreamPosition>,
}

/// The fields of a [`Use`] by work on a stream.
type Work<'a> = (&'a Site, Act, StreamPosition, bool);

/// All of such a use but its site.
#[derive(Clone, Copy, Default)]
struct Details {
    position: StreamPosition,
    role: Option<Role>,
    kernel: u32,
    index: u16,
    /// Those of [`may`], and [`Self::IN_GRAPH`].
    bits: u8,
}

impl Details {
    const IN_GRAPH: u8 = 128;
    const NO_KERNEL: u32 = u32::MAX;

    #[inline(always)]
    fn new((_, act, position, in_graph): Work, may: u8) -> Self {
        let (role, kernel, index) = match act {
            // No device takes more than 32 KiB of parameters.
            Act::Argument { kernel, index, role } => (role, kernel.0 as u32, index as u16),
            Act::Range(role) => (Some(role), Self::NO_KERNEL, 0),
            Act::Allocate | Act::Free => (None, Self::NO_KERNEL, 0),
        };
        Self { position, role, kernel, index, bits: may | if in_graph { Self::IN_GRAPH } else { 0 } }
    }

    fn at(self, site: &Site) -> Use {
        let act = match self.role {
            Some(role) if self.kernel == Self::NO_KERNEL => Act::Range(role),
            role => Act::Argument { kernel: LaunchableId(self.kernel as usize), index: self.index.into(), role },
        };
        Use { site: site.clone(), act, position: Some(self.position), in_graph: self.bits & Self::IN_GRAPH != 0 }
    }

    #[inline(always)]
    fn stands_for(self, earlier: Self) -> bool {
        let [own, other] = [self.bits ^ may::NOT_USE, earlier.bits ^ may::NOT_USE];
        self.position.stream() == earlier.position.stream() && other & !own & !Self::IN_GRAPH == 0
    }
}

/// A block's unfinished uses, and its free. Most blocks are only ever a kernel's argument, on one stream at a time.
#[derive(Default)]
pub(crate) struct Uses {
    /// Of the newest. Each launch replaces both, so they are cells that need no borrow.
    site: Cell<Option<Site>>,
    details: Cell<Details>,
    rest: OnceCell<Box<Rest>>,
}

#[derive(Default)]
struct Rest {
    freed: OnceCell<Site>,
    more: RefCell<Option<Box<More>>>,
}

#[derive(Default)]
pub(crate) struct More {
    /// Those before the newest, by stream and by what they may do.
    latest: FxHashMap<(StreamId, u8), (Site, Details)>,
    /// Whether those have ever been of two streams.
    is_shared: bool,
    sweep_at: usize,
    pub ranges: Ranges,
    /// The node that freed the block, in a graph whose edges are known.
    pub free_node: Option<Use>,
}

/// The uses that have been taken from a block.
pub(crate) struct Taken {
    newest: Option<(Site, Details)>,
    pub more: Option<Box<More>>,
}

impl Taken {
    /// They include the latest on each stream. Each comes with whether it has [`may::NOT_USE`].
    pub fn latest(&self) -> impl Iterator<Item = (Use, bool)> {
        let others = self.more.iter().flat_map(|more| more.latest.values());
        self.newest.iter().chain(others).map(|(site, details)| (details.at(site), details.bits & may::NOT_USE != 0))
    }
}

impl Uses {
    /// `may` has the bits of [`may`].
    #[inline(always)]
    pub fn note(&self, work: Work, may: u8, streams: &Streams) -> Sharing {
        if self.rest.get().is_some() || !Details::new(work, may).stands_for(self.details.get()) {
            return self.note_beside_others(work.0, Details::new(work, may), streams);
        }
        self.details.set(Details::new(work, may));
        self.site.set(Some(work.0.clone()));
        Sharing::default()
    }

    #[inline(never)]
    fn note_beside_others(&self, site: &Site, later: Details, streams: &Streams) -> Sharing {
        let (site, earlier) = (self.site.replace(Some(site.clone())), self.details.replace(later));
        let kept = site.filter(|_| !later.stands_for(earlier) && !streams.is_settled(earlier.position));
        if kept.is_none() && !self.has_more() {
            return Sharing::default();
        }
        self.more().note(kept.map(|site| (site, earlier)), later, streams)
    }

    fn has_more(&self) -> bool {
        self.rest.get().is_some_and(|it| it.more.borrow().is_some())
    }

    pub fn is_empty(&self) -> bool {
        let site = self.site.take();
        (site.is_none() && !self.has_more(), self.site.set(site)).0
    }

    pub fn more(&self) -> RefMut<'_, More> {
        RefMut::map(self.rest.get_or_init(Box::default).more.borrow_mut(), |it| &mut **it.get_or_insert_default())
    }

    /// The free stays.
    pub fn take(&self) -> Taken {
        let newest = self.site.take().map(|site| (site, self.details.get()));
        Taken { newest, more: self.rest.get().and_then(|it| it.more.take()) }
    }

    pub fn put(&self, Taken { newest, more }: Taken) {
        newest.into_iter().for_each(|(site, details)| _ = (self.site.set(Some(site)), self.details.set(details)));
        more.into_iter().for_each(|more| *self.more() = *more);
    }

    #[inline(always)]
    pub fn freed(&self) -> Option<&Site> {
        self.rest.get()?.freed.get()
    }

    /// Only the first counts.
    pub fn note_free(&self, site: &Site) {
        self.rest.get_or_init(Box::default).freed.get_or_init(|| site.clone());
    }
}

impl More {
    /// `earlier` was the newest, and is still needed.
    fn note(&mut self, earlier: Option<(Site, Details)>, later: Details, streams: &Streams) -> Sharing {
        let (position, own) = (later.position, later.bits);
        if let Some((site, earlier)) = earlier {
            self.is_shared |= earlier.position.stream() != position.stream();
            self.latest.insert((earlier.position.stream(), earlier.bits), (site, earlier));
        }
        if self.latest.len() >= self.sweep_at.max(SHARER_LIMIT) {
            self.latest.retain(|_, (_, it)| !streams.is_settled(it.position));
            self.latest.shrink_to(2 * SHARER_LIMIT);
            self.sweep_at = 2 * self.latest.len();
        }
        let mut sharing = Sharing::default();
        let others = self.latest.values().map(|it| it.1).take(if self.is_shared { 4 * SHARER_LIMIT } else { 0 });
        let conflicts = others.filter(|it| it.position.stream() != position.stream()).filter_map(|other| {
            let (both, either) = (own & other.bits, own | other.bits);
            let both_use = [own, other.bits].iter().all(|it| it & (may::READ | may::UPDATE) != 0);
            let may_clash = either & may::WRITE != 0 || (own ^ other.bits) & may::UPDATE != 0;
            let may_race = both_use && may_clash && either & may::STRAY != 0;
            let may_pair = both & may::SIGNAL != 0 && either & may::WAIT != 0;
            (may_race || may_pair).then_some((other.position, may_race, may_pair))
        });
        for (other, may_race, may_pair) in conflicts.take(SHARER_LIMIT) {
            if streams.precedence(other, Some(position)) != Precedence::Before {
                sharing.is_in_doubt |= may_race;
                sharing.partner = sharing.partner.or(may_pair.then_some(other));
            }
        }
        sharing
    }
}

impl Use {
    pub(crate) fn precedence(&self, later: &Use, streams: &Streams, doubts: &mut BTreeSet<Doubt>) -> Precedence {
        let precedence =
            self.position.map_or(Precedence::Before, |position| streams.precedence(position, later.position));
        if let Precedence::Unknown(doubt) = precedence {
            doubts.insert(doubt);
        }
        precedence
    }
}

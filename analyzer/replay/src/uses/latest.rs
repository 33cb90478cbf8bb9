//! Remembers the latest unfinished uses of each block, for a free or another stream's use to be held against.

use super::Ranges;
use crate::objects::LaunchableId;
use crate::stacks::Site;
use crate::streams::{Doubt, Precedence, StreamId, StreamPosition, Streams};
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::mem;
use std::ops::{Deref, DerefMut};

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

/// A [`Use`] by work on a stream, in little more than half the room.
pub(crate) struct PackedUse {
    site: Site,
    position: StreamPosition,
    role: Option<Role>,
    kernel: u32,
    index: u16,
    /// Those of [`may`], and [`Self::IN_GRAPH`].
    bits: u8,
}

impl PackedUse {
    const IN_GRAPH: u8 = 128;
    const NO_KERNEL: u32 = u32::MAX;

    #[inline(always)]
    pub fn new(site: &Site, act: Act, position: StreamPosition, in_graph: bool, may: u8) -> Self {
        let (role, kernel, index) = match act {
            // No device takes more than 32 KiB of parameters.
            Act::Argument { kernel, index, role } => (role, kernel.0 as u32, index.try_into().unwrap_or(u16::MAX)),
            Act::Range(role) => (Some(role), Self::NO_KERNEL, 0),
            Act::Allocate | Act::Free => (None, Self::NO_KERNEL, 0),
        };
        Self {
            site: site.clone(),
            position,
            role,
            kernel,
            index,
            bits: may | if in_graph { Self::IN_GRAPH } else { 0 },
        }
    }

    fn unpack(&self) -> Use {
        let act = match self.role {
            Some(role) if self.kernel == Self::NO_KERNEL => Act::Range(role),
            role => Act::Argument { kernel: LaunchableId(self.kernel as usize), index: self.index.into(), role },
        };
        Use { site: self.site.clone(), act, position: Some(self.position), in_graph: self.bits & Self::IN_GRAPH != 0 }
    }

    #[inline(always)]
    fn stands_for(&self, earlier: &Self) -> bool {
        self.position.stream() == earlier.position.stream() && earlier.bits & !self.bits & !Self::IN_GRAPH == 0
    }
}

#[derive(Default)]
pub(crate) enum Uses {
    #[default]
    None,
    /// Most blocks are only ever a kernel's argument, and on one stream at a time.
    One(PackedUse),
    More(Box<More>),
}

#[derive(Default)]
pub(crate) struct More {
    newest: Option<PackedUse>,
    /// The others, by stream and by what they may do.
    latest: FxHashMap<(StreamId, u8), PackedUse>,
    /// Whether those have ever been of two streams.
    is_shared: bool,
    sweep_at: usize,
    pub ranges: Ranges,
    /// The node that freed the block, in a graph whose edges are known.
    pub free_node: Option<Use>,
    /// The latest kernel that had the block's start, where that was taken for the end of the block before it.
    pub as_end_pointer: Option<StreamPosition>,
}

/// A `RefCell` with no word for its borrows. It is `None` while its uses are lent.
pub(crate) struct UsesCell(Cell<Option<Uses>>);

pub(crate) struct LentUses<'a>(Uses, &'a UsesCell);

impl Default for UsesCell {
    fn default() -> Self {
        Self(Some(Uses::None).into())
    }
}

impl UsesCell {
    #[inline(always)]
    pub fn borrow_mut(&self) -> LentUses<'_> {
        LentUses(self.0.take().expect("a block's uses are lent once at a time"), self)
    }

    #[inline(always)]
    pub fn note(&self, later: PackedUse, streams: &Streams) -> Sharing {
        match self.0.take() {
            Some(Uses::One(earlier)) if later.stands_for(&earlier) => {
                self.0.set(Some(Uses::One(later)));
                Sharing::default()
            }
            uses => {
                self.0.set(uses);
                self.borrow_mut().note(later, streams)
            }
        }
    }

    pub fn take(&self) -> Uses {
        mem::take(&mut self.borrow_mut())
    }
}

impl Deref for LentUses<'_> {
    type Target = Uses;

    fn deref(&self) -> &Uses {
        &self.0
    }
}

impl DerefMut for LentUses<'_> {
    fn deref_mut(&mut self) -> &mut Uses {
        &mut self.0
    }
}

impl Drop for LentUses<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.1.0.set(Some(mem::take(&mut self.0)));
    }
}

impl Uses {
    pub fn more(&self) -> Option<&More> {
        if let Self::More(more) = self { Some(more) } else { None }
    }

    pub fn more_mut(&mut self) -> &mut More {
        if self.more().is_none() {
            let newest = if let Self::One(it) = mem::take(self) { Some(it) } else { None };
            *self = Self::More(Box::new(More { newest, ..More::default() }));
        }
        if let Self::More(more) = self { more } else { unreachable!() }
    }

    #[inline(never)]
    fn note(&mut self, later: PackedUse, streams: &Streams) -> Sharing {
        match self {
            Self::One(it) if !streams.is_settled(it.position) => return self.more_mut().note(later, streams),
            Self::More(more) => return more.note(later, streams),
            _ => *self = Self::One(later),
        }
        Sharing::default()
    }

    /// They include the latest on each stream.
    pub(crate) fn latest(&self) -> impl Iterator<Item = Use> {
        let one = if let Self::One(it) = self { Some(it) } else { None };
        let more = self.more().into_iter().flat_map(|more| more.newest.iter().chain(more.latest.values()));
        one.into_iter().chain(more).map(PackedUse::unpack)
    }
}

impl More {
    fn note(&mut self, later: PackedUse, streams: &Streams) -> Sharing {
        let (position, own) = (later.position, later.bits);
        let earlier = self.newest.take().filter(|it| !later.stands_for(it) && !streams.is_settled(it.position));
        self.newest = Some(later);
        if let Some(earlier) = earlier {
            self.is_shared |= earlier.position.stream() != position.stream();
            self.latest.insert((earlier.position.stream(), earlier.bits), earlier);
        }
        if self.latest.len() >= self.sweep_at.max(SHARER_LIMIT) {
            self.latest.retain(|_, it| !streams.is_settled(it.position));
            self.latest.shrink_to(2 * SHARER_LIMIT);
            self.sweep_at = 2 * self.latest.len();
        }
        let mut sharing = Sharing::default();
        let others = self.latest.values().take(if self.is_shared { 4 * SHARER_LIMIT } else { 0 });
        for other in others.filter(|it| it.position.stream() != position.stream()).take(SHARER_LIMIT) {
            let (both, either) = (own & other.bits, own | other.bits);
            let may_race = both & may::READ != 0 && either & may::WRITE != 0 && either & may::STRAY != 0;
            let may_pair = both & may::SIGNAL != 0 && either & may::WAIT != 0;
            if may_race || may_pair {
                let precedence = streams.precedence(other.position, Some(position));
                sharing.is_in_doubt |= may_race && precedence != Precedence::Before;
                sharing.partner =
                    sharing.partner.or((may_pair && precedence != Precedence::Before).then_some(other.position));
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

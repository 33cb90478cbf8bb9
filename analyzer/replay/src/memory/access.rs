//! One use of memory by a copy, a memset or a kernel argument.

use super::{Block, Memory};
use crate::objects::{Addresses, LaunchEvidence, LaunchableId, May, Operand, words_of};
use crate::stacks::Site;
use crate::streams::StreamPosition;
use crate::uses::{Act, Role, Use};
use cuvet_traces::Space;
use std::ops::Range;
use std::rc::Rc;

/// Two uses of a block that nothing orders, of which one allocates, frees or writes what the other uses.
pub struct Race<'a> {
    pub block: &'a Block,
    /// In the order of the calls.
    pub earlier: &'a Use,
    pub later: &'a Use,
    /// The first bytes that both touch, unless one allocates or frees, or the two are of different regions of a pool.
    /// It is empty if one may touch any bytes of the block, and the other touches all.
    pub overlap: Option<Range<u64>>,
    /// Where a pool has handed the memory out again, and it is known what `earlier` used.
    pub former: Option<&'a Former>,
}

/// A region that its pool has taken back, as one use of it saw it.
#[derive(Clone)]
pub struct Former {
    pub block: Rc<Block>,
    /// Whether the use was on the stream that allocated it, if that is known. PyTorch hands its memory only to that
    /// stream's next tensors.
    pub is_on_own_stream: Option<bool>,
}

/// One side of a copy, or a memset.
pub struct Access<'a> {
    pub role: Role,
    pub space: Space,
    /// The first byte; saturates.
    pub start: u64,
    /// From the first byte to the last; `None` if that overflows.
    pub extent: Option<u64>,
    /// Whether every byte of the extent is touched.
    pub dense: bool,
    /// The live block that the pointer is in or, in a graph, the one that it was in when the node was made.
    pub block: Option<&'a Block>,
    /// `None` if the call failed.
    pub position: Option<StreamPosition>,
    pub in_graph: bool,
}

/// One run of a kernel.
#[derive(Clone, Copy)]
pub struct KernelRun<'a> {
    pub kernel: LaunchableId,
    pub parameters: &'a [u8],
    pub position: StreamPosition,
    pub in_graph: bool,
    pub(crate) evidence: LaunchEvidence,
}

/// A pointer of a kernel that runs.
#[derive(Clone, Copy)]
pub struct Argument<'a> {
    pub run: &'a KernelRun<'a>,
    pub operand: &'a Operand,
    /// In a graph, the block that the value pointed into when the node was made.
    pub bound: Option<&'a Block>,
}

/// The blocks that a graph node's pointers were in when it was made.
pub(crate) type Bound = Option<Rc<Block>>;

impl Argument<'_> {
    /// Whether it is one past the end of a live block that an earlier word of the parameters points into.
    #[inline(never)]
    pub(crate) fn ends_range(self, memory: &Memory) -> bool {
        let (value, words) = (self.operand.value, words_of(self.run.parameters));
        let nearest = || words.take_while(|&word| word != value).filter(|&word| word < value).max();
        !self.operand.is_inside && nearest().and_then(|word| memory.live_at(word)).is_some_and(|it| it.end() == value)
    }

    #[inline(always)]
    pub(crate) fn act(self, writes: Option<bool>) -> Act {
        let role = match writes {
            Some(true) => Some(Role::Destination),
            // It may write too, as `scatter_` does.
            Some(false) if matches!(self.operand.may, May::Read | May::Nothing) => Some(Role::Source),
            _ => None,
        };
        Act::Argument { kernel: self.run.kernel, index: self.operand.index, role }
    }

    #[inline(always)]
    pub(crate) fn used(self, site: &Site, writes: Option<bool>) -> Use {
        let KernelRun { position, in_graph, .. } = *self.run;
        Use { site: site.clone(), act: self.act(writes), position: Some(position), in_graph }
    }
}

impl Addresses for Memory {
    #[inline(always)]
    fn is_address(&self, word: u64) -> bool {
        self.may_know(word) || !self.heaps.0.is_empty() && self.heaps.around(word).next().is_some()
    }

    fn is_pinned(&self, word: u64) -> bool {
        self.live_at(word).is_some_and(|it| it.on_host)
    }

    fn room_at(&self, address: u64) -> Option<u64> {
        let block = self.live_at(address)?;
        let end = self.region_at(address).map_or_else(|| self.range_end(block, u64::MAX), Block::end);
        Some(end - address)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    HostToHost,
}

impl Direction {
    /// `htod`, `dtoh`, `dtod` or `htoh`.
    pub fn name(self) -> &'static str {
        match self {
            Self::HostToDevice => "htod",
            Self::DeviceToHost => "dtoh",
            Self::DeviceToDevice => "dtod",
            Self::HostToHost => "htoh",
        }
    }

    #[doc(hidden)]
    pub fn of(from_device: bool, to_device: bool) -> Self {
        match (from_device, to_device) {
            (false, true) => Self::HostToDevice,
            (true, false) => Self::DeviceToHost,
            (true, true) => Self::DeviceToDevice,
            (false, false) => Self::HostToHost,
        }
    }

    pub(crate) fn between(from: Space, to: Space) -> Self {
        let on_device = |space| !matches!(space, Space::Host | Space::FoundPageable | Space::FoundPinned);
        Self::of(on_device(from), on_device(to))
    }
}

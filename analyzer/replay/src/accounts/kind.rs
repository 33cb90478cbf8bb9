//! The kinds of memory.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Device,
    Managed,
    Pinned,
    Registered,
    StreamOrdered,
    Graph,
    /// One `cuMemMap`.
    Mapping,
    /// A range from `cuMemAddressReserve`, once it has been freed.
    Reservation,
    Physical,
    Array,
    Global,
    Imported,
    /// All that a process holds, where the trace gives only that total.
    Level,
    /// What a program's own allocator has declared: all its memory, and a part that it has handed out.
    Heap,
    Region,
    /// A region of PyTorch's caching allocator.
    Tensor,
}

impl Kind {
    /// Whether a pool has handed it out.
    pub fn is_region(self) -> bool {
        matches!(self, Self::Region | Self::Tensor)
    }

    /// Whether a pool at its addresses outlasts it, and may be older.
    pub(crate) fn comes_and_goes_under_a_pool(self) -> bool {
        matches!(self, Self::Mapping | Self::Registered)
    }
}

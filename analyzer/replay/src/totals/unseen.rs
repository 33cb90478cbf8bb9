//! What replay knows that it may have missed, so that the report can say so.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unseen {
    /// The process uses the CUDA runtime, which refuses some calls without asking the driver.
    RuntimeErrors,
    /// The process asks NCCL for its asynchronous errors, and the trace does not have the answers.
    NcclErrors,
    /// A library's call never returned, and its thread went on.
    AbandonedLibraryCall,
    /// A real driver takes memory that no call allocates.
    DriversMemory,
    /// A caching allocator took a block, and declares no pool.
    Suballocations,
    /// The same, as far as a trace without stacks can tell.
    PossibleSuballocations,
    /// PyTorch's allocator took a block, and reported no tensor.
    Tensors,
    /// A stale pointer into a tensor that has taken a freed one's place looks like a use of that.
    NewerTensors,
    /// A graph ran on a tensor that has the address and size of the freed one that it was captured with.
    ReplacedTensor,
    /// An argument was taken for a dummy or for the end of one block, and would be a fault if its kernel followed it.
    UncertainPointer,
    /// More was freed than replay remembers.
    OldFrees,
    /// A graph or a library's call used the memory of a process that declares pools.
    PoolRegions,
    /// Some work has a device time, and too much has none.
    DeviceTimes,
    /// Many launches in a row were in no loop, as they are when a run outgrows the search's window.
    LongRuns,
    /// Work that can tell the host of its progress went on, and no call waited for it.
    UnwaitedSignals,
    /// A thread that launches nothing waited for readbacks, and a loop's thread may have waited for that thread.
    WorkersReadbacks,
    /// Memcheck ran in a graph, whose nodes keep the bounds that they were made with.
    GraphBounds,
}

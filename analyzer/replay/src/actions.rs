//! What a thread does besides launching: the terms that waits, usage and loops share.

use crate::stacks::Site;

/// What a run can hold besides launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Action {
    Upload,
    /// Of unchanged bytes. It is an `Upload` too.
    RepeatedUpload,
    /// Of bytes that may be unchanged. It is an `Upload` too.
    UndecidedUpload,
    /// One whose own call waits for the thread's latest launch. It is an `Upload` too, and no `Sync` or `Stall`.
    BlockingUpload {
        is_pinned: bool,
    },
    /// An asynchronous one from pinned memory. It is an `Upload` too.
    PinnedUpload,
    /// A device-to-host copy, whether the host waits for it or not.
    Readback,
    /// A device-to-host copy that the host waits for.
    AwaitedReadback,
    /// A wait that covers the thread's latest launch, with no readback before the next one.
    Sync,
    /// A wait from another line beside an `AwaitedReadback`, which would stall in its place. It has that one's site.
    SyncBesideReadback,
    /// The host lets the device run dry. Several waits with nothing queued between them are one.
    Stall,
    Allocation,
    Free,
    /// A run's first launch from an optimizer.
    OptimizerStep,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
    pub wait_nanos: u64,
}

impl Tally {
    pub fn once(bytes: u64, wait_nanos: u64) -> Self {
        Self { count: 1, bytes, wait_nanos }
    }

    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.wait_nanos = self.wait_nanos.saturating_add(other.wait_nanos);
    }
}

/// A call that does an [`Action`].
#[derive(Clone)]
pub struct Occurrence {
    pub site: Site,
    pub tally: Tally,
    /// For a readback, how the host waited for it and in which call.
    pub wait: Option<(Blocking, Site)>,
}

/// Why the host waits for a readback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    Call,
    Pageable,
    LaterWait,
    /// Another thread makes the copy, and a host function behind it wakes this one.
    HostFunction,
}

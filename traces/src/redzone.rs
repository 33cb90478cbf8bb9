//! What `--redzone` and `--guard` do and see.
//!
//! The order of variants and fields is the file format: only append variants.

use serde::{Deserialize, Serialize};

/// `address` is the start of an allocation. `check` numbers a process's rounds of reading canaries, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Redzone<'a> {
    /// The size of each canary. Comes before the process's first launch.
    On { bytes: u64 },
    /// An allocation has no canary, or its canary will not be read again. `why` is a phrase for the user.
    Unguarded { why: &'a str },
    /// A round has ended. `unread` canaries have not been read since the latest launch.
    Checked { check: u64, unread: u64 },
    /// Comes once for an allocation, and can follow its free.
    Damaged { address: u64, damage: Damage },
    /// The thread's next call frees the allocation on a stream, which first takes a copy of the canary.
    Departing { address: u64, ticket: u64 },
    /// That copy has been read.
    Departed { ticket: u64, damage: Option<Damage> },
    /// `--guard` is on. Comes just after `On`.
    GuardOn,
    /// The thread's next call makes an allocation that ends at unmapped addresses. All such on its device now take
    /// `extra_bytes` more than the driver's own would.
    GuardPage { extra_bytes: u64 },
    /// The thread's next call makes one that does not. `why` is a phrase for the user.
    NoGuardPage { why: &'a str },
    /// `--guard` has turned PyTorch's cache off, so from now on each tensor is an allocation.
    UncachedTensors,
    /// A record of a kind that a later release added.
    #[serde(other)]
    Unknown,
}

/// Offsets count from the end of the allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Damage {
    pub first: u32,
    pub last: u32,
    /// How many bytes from `first` to `last` differ.
    pub changed: u32,
    /// The last round that found the canary whole, or 0.
    pub whole_in: u64,
}

//! What a device's memory was made of when the most was in use.

use cuvet_replay::Location;
use serde::{Serialize, Serializer};

/// The moment at which the most was in use on a device.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PeakUse {
    pub device: i32,
    pub in_use_bytes: u64,
    /// What pools had reserved and not handed out. `None` if the trace shows no pool.
    pub idle_bytes: Option<u64>,
    /// The largest 10, largest first.
    pub holders: Vec<PeakHolder>,
    /// What was allocated long before the first use that the trace shows, which came after the peak.
    pub before_first_use: PeakPart,
    /// What was kept long after the last use that the trace shows, which came before the peak.
    pub after_last_use: PeakPart,
    /// The bytes of which the trace cannot tell either.
    pub use_unknown_bytes: u64,
}

/// Some of the bytes in use at a peak.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct PeakPart {
    pub bytes: u64,
    /// The largest 10, largest first.
    pub holders: Vec<PeakHolder>,
}

/// The allocations of one kind from one line.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PeakHolder {
    pub bytes: u64,
    pub count: u64,
    /// Such as `tensor` or `device allocation`.
    pub kind: &'static str,
    /// The library that made them for its own use, such as `cuFFT`. JSON has it in lower case, as it has all libraries.
    #[serde(serialize_with = "in_lower_case")]
    pub library: Option<String>,
    /// `None` without a call stack.
    pub location: Option<Location>,
}

fn in_lower_case<S: Serializer>(name: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
    name.as_deref().map(str::to_lowercase).serialize(serializer)
}

//! What a finding says of those who hold memory at one moment.

use super::findings::call_site;
use crate::words::{self, Noun};
use cuvet_replay::{Census, Holder, Kind, by_line_and_size};
use serde_json::{Value, json};

const NOTED_HOLDERS: usize = 5;
const LISTED_HOLDERS: usize = 20;
const FRAGMENTATION_HELP: &str = "much is reserved and idle: set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True` to \
                                  join its pieces, or use fewer streams and graph pools, which each keep their own; \
                                  failing that, use less memory";

/// If PyTorch's idle memory is a real share of all, and could give at least `bytes`.
pub fn fragmentation_help(census: &Census, bytes: u64) -> Option<&'static str> {
    // Expandable segments are mapped, not allocated, and whoever has them has the setting already.
    let has_fixed_segments = census.holders.iter().any(|it| it.kind == Kind::Tensor)
        && census.pools.iter().all(|it| it.kind == Kind::Device);
    (has_fixed_segments && census.idle_bytes() >= bytes.max(census.live_bytes / 8)).then_some(FRAGMENTATION_HELP)
}

/// Adds to a finding's notes and details. `process` is the finding's.
pub fn describe(census: &Census, process: u32, notes: &mut Vec<String>, details: &mut Value) {
    let holders = by_line_and_size(census.holders.clone());
    let several_processes = holders.iter().any(|holder| holder.first.origin.process != process);
    for holder in holders.iter().take(NOTED_HOLDERS) {
        let process = several_processes.then(|| format!(" in process {}", holder.first.origin.pid));
        notes.push(words::holder(holder) + &process.unwrap_or_default());
    }
    if let Some(rest @ [_, ..]) = holders.get(NOTED_HOLDERS..) {
        let bytes = rest.iter().map(|holder| holder.bytes).fold(0, u64::saturating_add);
        let count = rest.iter().map(|holder| holder.count).sum();
        notes.push(format!("{} held by {}", words::size(bytes), words::count(count, "other allocation")));
    }
    details["holders"] = holders.iter().take(LISTED_HOLDERS).map(holder_details).collect();
    if let Some(pool) = census.pools.first() {
        let has_tensors = holders.iter().any(|it| it.kind == Kind::Tensor);
        // A pool that grows is charged to whichever line found it full.
        let place = pool.first.source.as_ref().filter(|_| census.pools.len() == 1 && !has_tensors);
        let place = place.and_then(|it| it.location()).map(|it| format!(", in the pool from {}", it.without_folders()));
        let idle = format!("{} reserved and idle{}", words::size(census.idle_bytes()), place.unwrap_or_default());
        notes.extend((census.idle_bytes() > 0).then_some(idle));
        (details["in_use_bytes"], details["idle_bytes"]) = (census.in_use_bytes.into(), census.idle_bytes().into());
    }
}

fn holder_details(holder: &Holder) -> Value {
    json!({
        "bytes": holder.bytes, "count": holder.count, "each_bytes": holder.each_bytes,
        "kind": holder.kind.noun(), "first": call_site(holder.first), "library": holder.first.owning_library(),
        "location": holder.first.source.as_ref().and_then(|source| source.location()),
    })
}

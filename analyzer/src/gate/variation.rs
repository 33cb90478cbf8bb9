//! What differs between two runs of one program: batches whose size depends on the shuffle, and occasional work.

use super::baseline::Loop;
use crate::words;
use cuvet_replay::Gauge;

/// Less than this is logging, and is not kept in a baseline.
pub const LEAST_OCCASIONAL_BYTES: u64 = 1 << 20;

/// How far the bytes that a run copies can stray by chance, in any of these loops.
pub fn widest_spread(loops: &[Loop]) -> u64 {
    loops.iter().map(|it| it.upload_spread.0.max(it.readback_spread.0)).max().unwrap_or(0)
}

/// How far a peak can rise because the trace drew other batches than the baseline.
pub fn room_for_batches(gauge: Gauge, peak: u64, [old, new]: [&[Loop]; 2]) -> u64 {
    let [before, now] = [old, new].map(|loops| loops.iter().map(|it| it.largest_upload.0).max().unwrap_or(0));
    match gauge {
        _ if before == 0 => 0,
        // A pool keeps blocks of each power of two that it was asked for.
        Gauge::Pinned => peak.max(now.saturating_mul(4)),
        // Attention takes memory by the square of a batch's length.
        _ => (peak as f64 * ((now as f64 / before as f64).powi(2) - 1.0)) as u64,
    }
}

/// Work outside most runs never fails the gate, so that a checkpoint or a longer validation may be added. These notices
/// say where it has at least doubled.
pub fn occasional_rises(pairs: &[(&Loop, &Loop, String)]) -> Vec<String> {
    let lengthening = |old: &Loop, new: &Loop| new.runs as f64 / old.runs.max(1) as f64;
    let least = pairs.iter().map(|(old, new, _)| lengthening(old, new)).fold(f64::INFINITY, f64::min);
    let mut notices = Vec::new();
    for (old, new, title) in pairs {
        if lengthening(old, new) >= 2.0 * least.max(1.0) {
            notices.push(format!("{title} went from {} to {} runs, far more than another loop", old.runs, new.runs));
        }
        let [before, now] = [old, new].map(|it| it.occasional_bytes.0);
        if now as f64 > 2.0 * before as f64 * lengthening(old, new) {
            let before = if before == 0 { "under 1 MiB".to_owned() } else { words::size(before) };
            let now = words::size(now);
            notices.push(format!("the copies between some runs of {title} rose from {before} to {now}"));
        }
    }
    notices
}

//! What differs between two runs of one program: batches whose size depends on the shuffle, and occasional work.

use super::baseline::Loop;
use cuvet_replay::Gauge;

/// Less than this is logging, and is not kept in a baseline.
pub const LEAST_OCCASIONAL_BYTES: u64 = 1 << 20;

/// How far the bytes that a run copies can stray by chance, in any of these loops.
pub fn widest_spread(loops: &[Loop]) -> u64 {
    loops.iter().map(|it| it.upload_spread.0.max(it.readback_spread.0)).max().unwrap_or(0)
}

/// 0 unless the batches vary in size.
pub fn largest_batch(loops: &[Loop]) -> u64 {
    loops.iter().map(|it| it.largest_upload.0).max().unwrap_or(0)
}

/// How far a peak can rise because the trace drew other batches than the baseline, given the largest of each.
pub fn room_for_batches(gauge: Gauge, peak: u64, [before, now]: [u64; 2]) -> u64 {
    match gauge {
        _ if before == 0 => 0,
        // A pool keeps blocks of each power of two that it was asked for.
        Gauge::Pinned => peak.max(now.saturating_mul(4)),
        // Attention takes memory by the square of a batch's length.
        _ => (peak as f64 * ((now as f64 / before as f64).powi(2) - 1.0)) as u64,
    }
}

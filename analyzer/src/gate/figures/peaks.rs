//! Holds each peak against the baseline's, with room for what timing, chance and fixes can explain.

use super::Judge;
use crate::gate::baseline::{Loop, Peak};
use crate::gate::{Amount, Baseline, Change, Regression, variation};
use crate::report::loops::Usage;
use crate::words;
use cuvet_replay::{Gauge, TENSOR_ALLOCATOR};

pub(super) fn judge(judge: &mut Judge, old: &Baseline, new: &Baseline) {
    let notice = match (old.in_use_peak.is_empty(), new.in_use_peak.is_empty()) {
        (true, false) => Some(format!(
            "the baseline was made without tensors, so only what PyTorch reserves is compared, and no leak of \
             tensors is new; {}",
            judge.measurement.help.update
        )),
        (false, true) => {
            Some("the baseline has tensors and the trace none, so only device memory is compared".to_owned())
        }
        (false, false) => {
            judge.peaks(Gauge::InUse, (old, new), |it| &it.in_use_peak);
            None
        }
        (true, true) => None,
    };
    judge.outcome.notices.extend(notice);
    judge.peaks(Gauge::Device, (old, new), |it| &it.device_peak);
    judge.peaks(Gauge::Pinned, (old, new), |it| &it.pinned_peak);
}

/// By how much the peaks of one gauge may rise by default.
struct Room {
    gauge: Gauge,
    /// What the loops' copies may need as buffers, if they wait less than before.
    staged: Option<u64>,
    /// A tensor may get another cached block than it did before.
    is_cache_unsteady: bool,
    slack: u64,
    for_state: u64,
}

impl Room {
    fn new(gauge: Gauge, (old, new): (&Baseline, &Baseline), slack: u64) -> Self {
        let waits = |it: &Baseline| -> u128 {
            let each = it.loops.iter().map(|it| {
                let percent = it.readback_percent.filter(|_| it.waits_per_run <= it.readbacks_per_run);
                u128::from(it.waits_per_run) * u128::from(percent.unwrap_or(100))
            });
            each.sum()
        };
        // A copy that no longer waits needs a buffer of its own until it is done, which allocators round up.
        let copied = |it: &Loop| {
            let each = it.upload_bytes_per_run.0.saturating_add(it.readback_bytes_per_run.0);
            each.saturating_mul(it.runs).saturating_mul(2)
        };
        let depends_on_timing = old.device_peak.iter().chain(&new.device_peak).any(|it| it.floor() < it.bytes.0);
        Self {
            gauge,
            staged: (waits(new) < waits(old)).then(|| new.loops.iter().map(copied).fold(0, u64::saturating_add)),
            is_cache_unsteady: depends_on_timing || variation::largest_batch(&old.loops) > 0,
            slack,
            for_state: new.optimizer_state.0.saturating_sub(old.optimizer_state.0) * u64::from(gauge != Gauge::Pinned),
        }
    }

    fn above(&self, peak: u64) -> u64 {
        let for_scalars = match self.gauge {
            Gauge::Pinned => 32,
            Gauge::Device => (peak / 100).min(256),
            // PyTorch hands out a cached block whole if at most this much of it would be left.
            Gauge::InUse if self.is_cache_unsteady => 1 << 20,
            Gauge::InUse => (peak / 100).min(8 * 512),
        };
        // Once a readback is gone, values are kept in its place.
        let for_fixes = |staged| (peak / 100).max(512).max(if self.gauge == Gauge::Pinned { staged } else { 0 });
        for_scalars.max(self.staged.map_or(0, for_fixes)).max(self.slack).saturating_add(self.for_state)
    }
}

impl Judge<'_> {
    /// Devices are matched by the order of their peaks, since their ordinals differ from one machine to the next.
    fn peaks(&mut self, gauge: Gauge, (old, new): (&Baseline, &Baseline), of: fn(&Baseline) -> &[Peak]) {
        let room = Room::new(gauge, (old, new), self.measurement.slack);
        // What PyTorch reserves moves in steps of 20 MiB, so its tensors are judged in its place.
        let is_reserve = gauge == Gauge::Device && !old.in_use_peak.is_empty() && !new.in_use_peak.is_empty();
        let batches = [old, new].map(|it| variation::largest_batch(&it.loops));
        let (old, new) = (of(old), of(new));
        let memory = match gauge {
            Gauge::Device => "device memory",
            Gauge::Pinned => "pinned memory",
            Gauge::InUse => "memory in use",
        };
        let update = self.measurement.help.update;
        match (old.len(), new.len()) {
            (0, 0) => return self.outcome.notices.push(format!("neither side tells the peak of {memory}")),
            (0, _) => return self.doubt(format!("the baseline lacks the peak of {memory}: {update}")),
            (_, 0) => {
                return self.doubt(format!("the baseline has a peak of {memory}, and the trace does not tell it"));
            }
            (before, now) if before != now => self.outcome.notices.push(format!(
                "the baseline has {} of {memory} and the trace {now}, so only the highest is compared",
                words::count(before as u64, "peak")
            )),
            _ => {}
        }
        let measured = self.measurement.peaks(gauge).unwrap_or_default();
        let compared = if old.len() == new.len() { old.len() } else { 1 };
        for (place, (old, new)) in old.iter().zip(new).take(compared).enumerate() {
            let name = match place {
                0 => format!("peak {memory}"),
                _ => format!("peak {memory} (number {} by size)", place + 1),
            };
            let (before, now) = (old.bytes.0, new.bytes.0);
            let for_batches = variation::room_for_batches(gauge, before, batches);
            let [tolerance, with_batches] =
                [0, for_batches].map(|more| self.config.tolerance.peak(room.above(before).saturating_add(more)));
            let pairs = [(before, now), (old.ceiling(), new.ceiling()), (old.floor(), new.floor())];
            let amount = |bytes| Some(Amount { count: None, bytes: Some(bytes) });
            self.outcome.figures.push(Change { name: name.clone(), old: amount(before), new: amount(now) });
            let span = format!("from {} to {}", words::exact_size(before), words::exact_size(now));
            if is_reserve {
                let notice = || format!("{name} rose {span}, with what the allocator keeps in reserve");
                self.outcome.notices.extend(tolerance.is_exceeded(before, now).then(notice));
            } else if pairs.iter().all(|&(before, now)| with_batches.is_exceeded(before, now)) {
                let holders = measured.get(place).map_or(&[][..], |peak| &peak.holders);
                let held = |it: &Usage| {
                    let noun = if it.call == TENSOR_ALLOCATOR { "tensor" } else { "allocation" };
                    format!("{} in {}", words::size(it.total.bytes), words::count(it.total.count, noun))
                };
                self.outcome.regressions.push(Regression {
                    check: "higher-peak",
                    message: format!("{name} rose by {}, {span}", words::size(now - before)),
                    help: self.measurement.help.peak,
                    limit: Some(before),
                    figure: Some(now),
                    sites: self.sites(holders, Some(&old.holders), held),
                });
            } else if tolerance.is_exceeded(before, now) {
                let why = match tolerance.is_exceeded(old.floor(), new.floor()) {
                    _ if !with_batches.is_exceeded(before, now) => "its batches vary in size",
                    true => "threads or processes overlapped differently",
                    false => "a pool grew with the work in flight",
                };
                self.outcome.notices.push(format!("{name} rose {span}, but only as {why}"));
            } else if pairs.iter().all(|&(before, now)| tolerance.is_undercut(before, now)) {
                self.outcome.improvements.push(format!("{name} fell {span}"));
            }
        }
    }
}

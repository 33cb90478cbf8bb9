//! Picks the device that the summary describes, and the rank that the others wait for.

use crate::judging::loops::gain::Slack;
use crate::report::{Report, Straggler};
use cuvet_replay::DeviceTime;

/// A rank holds up the others if each of them waits for this share of its time.
const LEAST_WAIT: f64 = 0.02;

pub fn report(report: &mut Report, mut devices: Vec<DeviceTime>) {
    devices.sort_by(|a, b| a.busy_share().total_cmp(&b.busy_share()));
    report.summary.device_busy_share = devices.first().map(DeviceTime::busy_share);
    report.idle = devices.first().map(|it| it.idle.clone()).unwrap_or_default();
    report.straggler = straggler(&devices);
    report.devices = devices;
}

/// The devices that take part in the same collectives, each with how much longer those take than on the first.
///
/// A collective ends on all ranks at once, so it is shortest on the one that comes last. That needs no common clock.
fn waits(devices: &[DeviceTime]) -> Option<Vec<(&DeviceTime, u64)>> {
    let mut ranks = Vec::from_iter(devices.iter().filter(|it| it.collectives > 0));
    ranks.sort_by_key(|it| (it.collectives_ns, it.rank));
    let (last, others) = ranks.split_first()?;
    // A capture's edges cut a few off.
    let is_peer = |it: &&DeviceTime| {
        20 * it.collectives.abs_diff(last.collectives) <= last.collectives
            && (it.rank.is_none() || (it.rank, it.device) != (last.rank, last.device))
    };
    others.iter().all(is_peer).then(|| ranks.iter().map(|&it| (it, it.collectives_ns - last.collectives_ns)).collect())
}

pub fn slacks(devices: &[DeviceTime]) -> Vec<Slack> {
    let slack =
        |(it, nanos): (&DeviceTime, u64)| Slack { process: (it.pid, it.rank), share: nanos as f64 / it.span_ns as f64 };
    waits(devices).into_iter().flatten().map(slack).collect()
}

fn straggler(devices: &[DeviceTime]) -> Option<Straggler> {
    let (waiting, slow): (Vec<_>, Vec<_>) =
        waits(devices)?.into_iter().partition(|(it, nanos)| *nanos as f64 >= LEAST_WAIT * it.span_ns as f64);
    let (&(last, _), &(_, others_wait_ns)) =
        slow.first().zip(waiting.first()).filter(|_| slow.len() <= waiting.len())?;
    Some(Straggler {
        pid: last.pid,
        rank: last.rank,
        device: last.device,
        others_wait_ns,
        equally_slow: slow.len() - 1,
    })
}

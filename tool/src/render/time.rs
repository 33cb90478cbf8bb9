//! The summary's lines on the device's time, and those of `diff` on how the times changed.

use crate::text::{printable, shortened};
use cuvet_analyzer::gate::Times;
use cuvet_analyzer::{DeviceTime, Idle, IdleCause, Location, Relation, Report};
use std::time::Duration;

const LISTED_CAUSES: usize = 4;
const LONGEST_NAME: usize = 100;

pub fn time(nanos: u64) -> String {
    format!("{:.1?}", Duration::from_nanos(nanos))
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn share(nanos: u64, device: &DeviceTime) -> f64 {
    nanos as f64 / device.span_ns as f64
}

fn whose(pid: u32, rank: Option<u32>, device: i32) -> String {
    format!("GPU {device} of {}", rank.map_or(format!("process {pid}"), |rank| format!("rank {rank}")))
}

/// It holds no text from the trace.
pub fn busy(report: &Report) -> Option<String> {
    let it = report.devices.first()?;
    let which = match report.devices.len() {
        1 => String::new(),
        all => format!(", on the least busy of {all}: {}", whose(it.pid, it.rank, it.device)),
    };
    Some(format!("{} of {}{which}", percent(it.busy_share()), time(it.span_ns)))
}

/// Labels and values. An empty label continues the one before.
pub fn rows(report: &Report, place: impl Fn(&Location) -> String) -> Vec<(&'static str, String)> {
    let (Some(device), mut rows) = (report.devices.first(), Vec::new()) else { return Vec::new() };
    let listed = report.idle.iter().take(LISTED_CAUSES).filter(|it| share(it.ns, device) >= 0.005);
    for (index, it) in listed.enumerate() {
        let text = format!("{} ({}) {}", percent(share(it.ns, device)), time(it.ns), cause(it, &place));
        rows.push((if index == 0 { "device idle" } else { "" }, printable(&text).into_owned()));
    }
    if device.collectives > 0 {
        let [alone, computing] = [device.only_collectives_ns, device.busy_ns - device.only_collectives_ns];
        let [alone, computing] = [alone, computing].map(|nanos| percent(share(nanos, device)));
        let all = time(device.collectives_ns);
        rows.push((
            "collectives",
            format!("{all} in all; the device only communicates for {alone} of the time, and computes for {computing}"),
        ));
    }
    rows.extend(report.straggler.as_ref().map(|it| {
        let (who, waited) = (whose(it.pid, it.rank, it.device), time(it.others_wait_ns));
        let more = if it.equally_slow > 0 { format!(", and {} more as slow", it.equally_slow) } else { String::new() };
        ("straggler", format!("{who}{more}: each of the others waits {waited} or more for it in collectives"))
    }));
    rows
}

fn cause(idle: &Idle, place: impl Fn(&Location) -> String) -> String {
    let what = match idle.cause {
        IdleCause::Launch => return "bound by launches".to_owned(),
        IdleCause::Host => "with the host elsewhere",
        IdleCause::Copy => "after a blocking copy",
        _ => "after a wait or readback",
    };
    let is_host = idle.cause == IdleCause::Host;
    let range = idle.location.as_ref().and_then(|it| it.range.as_ref()).filter(|_| is_host);
    let location = idle.location.as_ref().filter(|it| Some(&it.function) != range).map(place);
    let call = idle.call.as_ref().filter(|_| location.is_none() || is_host && idle.when == Relation::During);
    let at = Vec::from_iter(call.map(|it| format!("`{it}`")).into_iter().chain(location)).join(" at ");
    let range = range.map(|it| format!(", inside \"{}\"", shortened(it, LONGEST_NAME))).unwrap_or_default();
    match idle.when {
        _ if at.is_empty() && range.is_empty() => format!("{what}, at other places"),
        _ if at.is_empty() => format!("{what}{range}"),
        Relation::Before => format!("{what}{range}, before {at}"),
        _ => format!("{what}{range}: {at}"),
    }
}

/// The name of each row, and its figures before and now.
pub fn changes(times: Option<&Times>) -> Vec<[String; 3]> {
    let Some(times) = times else { return Vec::new() };
    let [old, new] = [times.old_busy_share, times.new_busy_share].map(|it| it.map_or("-".to_owned(), percent));
    let busy = times.old_busy_share.or(times.new_busy_share).map(|_| ["device busy".to_owned(), old, new]);
    let loops = times.loops.iter().map(|it| {
        let whose = if it.host_only { "the host's time" } else { "time" };
        [format!("{whose} a run of {}", it.title), time(it.old_ns), time(it.new_ns)]
    });
    busy.into_iter().chain(loops).collect()
}

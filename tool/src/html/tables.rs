//! The tables of kernels and of transfers, costliest first.

use super::Page;
use super::gather::{Tally, Timing};
use super::parts::{bytes, capped, clip, counted, figure, name, number, place, share_bar, time};
use crate::render::text::size;
use cuvet_analyzer::rows::{Direction, Geometry};
use maud::{Markup, html};
use std::cmp::Reverse;
use std::rc::Rc;

const KERNELS: (usize, usize) = (500, 800_000);
const TRANSFERS: (usize, usize) = (200, 200_000);

/// A graph that was timed as a whole has a row too, since its kernels then have no times of their own.
pub fn kernels(page: &Page) -> Markup {
    let totals = &page.survey.totals;
    let named = |kernel: &Option<Rc<str>>| kernel.as_deref().unwrap_or("(unnamed)").to_owned();
    let kernels = (totals.kernels.iter())
        .map(|(kernel, it)| (named(kernel), it.geometry.map_or("varies".to_owned(), shape), &it.tally));
    let graphs = totals.graphs.iter().map(|(first, it)| (format!("graph {}", named(first)), "–".to_owned(), it));
    let mut all = Vec::from_iter(kernels.chain(graphs));
    if all.is_empty() {
        return html! { p.muted { "The trace shows no kernel." } };
    }
    let cost = |it: &Tally| (it.device.total_ns, it.host.total_ns, it.count);
    all.sort_unstable_by(|a, b| (cost(b.2), &a.0).cmp(&(cost(a.2), &b.0)));
    let has_device = all.iter().any(|(.., it)| it.device.count > 0);
    let main = |it: &Tally| if has_device { it.device } else { it.host };
    let whole = all.iter().map(|(.., it)| main(it).total_ns).fold(0, u64::saturating_add);
    let rows = capped(&all, KERNELS, |(kernel, shape, tally)| {
        let timing = main(tally);
        html! { tr {
            td.wide { (name(kernel)) }
            td.muted { (shape) }
            (figure(Some(tally.count), number))
            (total(timing, tally.count)) (share_bar(timing.total(), whole))
            (figure(timing.mean(), time)) (figure(timing.longest(), time))
            @if has_device { (total(tally.host, tally.count)) }
        } }
    });
    let clock = if has_device { "Device" } else { "Host" };
    html! {
        p.muted {
            (counted(totals.kernels.len() as u64, "kernel", "kernels")) ". Host time is what the launch calls took. "
            (device_note(has_device, "kernels"))
            @if !totals.graphs.is_empty() { " A graph is timed as a whole, and named after its first kernel." }
        }
        .scroll.tall { table.sortable {
            thead { tr {
                th { "Kernel" } th { "Grid, block" } th.n { "Runs" }
                th.n aria-sort="descending" { (clock) " total" } th.n { "Share" }
                th.n { (clock) " mean" } th.n { (clock) " max" }
                @if has_device { th.n { "Host total" } }
            } }
            tbody { (rows.shown) }
        } }
        (rows.rest("cheaper kernel", "cheaper kernels", "`cuvet stats --table kernels --top 0` has all."))
    }
}

pub fn transfers(page: &Page) -> Markup {
    let places = page.survey.totals.copies.iter();
    let mut copies = Vec::from_iter(places.flat_map(|(place, all)| all.iter().map(move |it| (place, it))));
    if copies.is_empty() {
        return html! { p.muted { "The trace shows no copy." } };
    }
    copies.sort_unstable_by_key(|&(place, it)| {
        let cost = (it.tally.host.total_ns, it.tally.device.total_ns, it.tally.count);
        (Reverse(cost), place, &it.function, it.direction.name())
    });
    let has_device = copies.iter().any(|(_, it)| it.tally.device.count > 0);
    let rows = capped(&copies, TRANSFERS, |(_, it)| {
        let (tally, device) = (&it.tally, it.tally.device);
        let rate = (device.total_ns > 0).then(|| (device.bytes as f64 * 1e9 / device.total_ns as f64) as u64);
        html! { tr {
            td.wide {
                @if let Some(site) = &it.site { (name(&place(&site.location, page.project))) }
                @else { span.muted { "no stack" } }
            }
            td { code { (clip(it.function.as_deref().unwrap_or("–"), 60)) } }
            td { (direction(it.direction)) }
            (figure(Some(tally.count), number)) (bytes(Some(tally.bytes))) (total(tally.host, tally.count))
            @if has_device { (total(device, tally.count)) (figure(rate, |rate| size(rate) + "/s")) }
        } }
    });
    html! {
        p.muted { "Host time is what the calls took, with any wait for earlier work. " (device_note(has_device, "copies")) }
        .scroll.tall { table.sortable {
            thead { tr {
                th { "Site" } th { "Call" } th { "Direction" } th.n { "Copies" } th.n { "Bytes" }
                th.n aria-sort="descending" { "Host total" }
                @if has_device { th.n { "Device total" } th.n { "Device rate" } }
            } }
            tbody { (rows.shown) }
        } }
        (rows.rest("cheaper row", "cheaper rows", "`cuvet stats --table transfers --by site --top 0` has all."))
    }
}

fn device_note(has_device: bool, work: &str) -> String {
    match has_device {
        true => format!("Device time is how long the {work} ran on the GPU."),
        false => format!("The trace has no device times, so it does not say how long the {work} ran."),
    }
}

/// Says so if only some of `count` have a time.
fn total(timing: Timing, count: u64) -> Markup {
    figure(timing.total(), |nanos| match timing.count < count {
        true => format!("{} for {}", time(nanos), number(timing.count)),
        false => time(nanos),
    })
}

fn direction(direction: Direction) -> &'static str {
    match direction {
        Direction::HostToDevice => "host → device",
        Direction::DeviceToHost => "device → host",
        Direction::DeviceToDevice => "device → device",
        Direction::HostToHost => "host → host",
    }
}

fn shape(geometry: Geometry) -> String {
    let sides = |sides: [u32; 3]| {
        let used = sides.iter().rposition(|&side| side != 1).unwrap_or(0);
        Vec::from_iter(sides[..=used].iter().map(u32::to_string)).join("×")
    };
    if geometry.grid == [0; 3] {
        "–".to_owned()
    } else {
        format!("{}, {}", sides(geometry.grid), sides(geometry.block))
    }
}

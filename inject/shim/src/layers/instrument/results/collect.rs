//! Turns what kernels have logged and counted into facts.

use super::records::Records;
use crate::hooks::driver::{Outcome, own};
use crate::host::readable;
use crate::layers::instrument::device::{Device, Slot};
use crate::layers::instrument::launching::running::Running;
use crate::layers::instrument::memory::ranges::Ranges;
use crate::layers::instrument::{Sink, State, choices};
use cuvet_ptx::rewrite::layout::{fault, launch::MAY_LEAVE, log, race, record, slot};
use cuvet_ptx::rewrite::{Effect, Kernel, Point, Space};
use cuvet_traces::{Fault, FaultKind, Probe, Traffic};
use std::collections::BTreeMap;

const NO_SHADOW: &str = "the shared memory of some blocks, which got no shadow or passed 65,535 barriers";
const WRITTEN_LATE: &str = "reads of memory that was written while the kernel may have been waiting for that";

/// How much a collection may ask of the driver.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Depth {
    /// Nothing: the context, or the driver, may be gone.
    HostOnly,
    Logs,
    LogsAndCounters,
}

pub struct Head {
    pub kernel: u32,
    pub site: u32,
    pub launch: u32,
    pub block: [u32; 3],
    pub thread: [u32; 3],
}

impl State {
    pub fn collect(&mut self, depth: Depth, sink: Sink) {
        let depth_in =
            |context| if self.is_disabled || self.closing.contains(&context) { Depth::HostOnly } else { depth };
        let own_memory =
            |devices: &rustc_hash::FxHashMap<u64, Device>, at| devices.values().any(|device| device.owns(at));
        for context in self.devices.keys().copied().collect::<Vec<_>>() {
            while let Some(words) = self.devices.get_mut(&context).and_then(|it| it.faults.as_mut()?.next()) {
                let (address, bytes) = (pair(&words, 0), payload(&words)[2]);
                let is_late = self.watches.as_ref().is_some_and(|it| it.was_written_late(pair(&words, 2)));
                let mapped = payload(&words)[3] & fault::KIND_MASK < fault::RACE
                    && !own_memory(&self.devices, address)
                    && self.devices[&context].has_unlisted(address, bytes, &self.ranges, depth_in(context));
                self.devices.get_mut(&context).and_then(|device| device.record_fault(&words, mapped, is_late, sink));
            }
        }
        for device in self.devices.values_mut() {
            let depth = depth_in(device.context);
            device.records.iter().for_each(Records::flush);
            if depth > Depth::HostOnly && device.make_room().is_ok() && depth == Depth::LogsAndCounters {
                // A context that has faulted cannot be read, and the program's own call reports that.
                _ = device.record_counters(&self.running, sink);
            }
        }
        if depth == Depth::LogsAndCounters && !self.is_disabled {
            self.record_footprints(sink);
        }
    }
}

impl Device {
    fn has_unlisted(&self, address: u64, bytes: u32, ranges: &Ranges, depth: Depth) -> bool {
        let (mut start, mut size) = (0u64, 0u64);
        let known =
            depth > Depth::HostOnly && own!(cuMemGetAddressRange_v2(&raw mut start, &raw mut size, address)).is_ok();
        known && !ranges.starts_block(start) && address.saturating_add(bytes.into()) <= start.saturating_add(size)
            || self.reads_host_memory && readable(address as usize, bytes as usize)
    }

    /// `is_late` says whether something wrote the memory unmarked while the kernel may have been running.
    fn record_fault(&mut self, words: &[u32], mapped: bool, is_late: bool, sink: Sink) -> Option<()> {
        let Head { kernel, site, launch, block, thread } = head(words);
        let slot = self.slots.get_mut(&kernel)?;
        let (bytes, marks) = (payload(words)[2], payload(words)[3]);
        let kind = marks & fault::KIND_MASK;
        if kind == fault::UNCHECKED || kind == fault::UNWRITTEN && is_late && slot.kernel.may_wait {
            let blind_spots = vec![if kind == fault::UNCHECKED { NO_SHADOW } else { WRITTEN_LATE }];
            sink(Probe::Kernel { kernel, name: &slot.kernel.name, blind_spots });
            return None;
        }
        slot.faults.push((site, kind));
        self.has_faults = true;
        self.unread.insert(kernel);
        let place = slot.kernel.site(site)?;
        let Point::Access { effect, .. } = place.point else { return None };
        let (file, line) = place.place.as_ref().map(|(file, line)| (&**file, *line)).unzip();
        let (start, end) = (pair(words, 2), pair(words, 3));
        // The offset may be the distance to memory that only the driver knows.
        let is_bounded = end != u64::MAX && !(mapped && start & MAY_LEAVE != 0);
        let bounds = match kind {
            fault::RACE => {
                sink(conflict(&slot.kernel, head(words), start, end));
                None
            }
            fault::UNWRITTEN => Some((start, start + 1)),
            fault::COPIED => None,
            _ => is_bounded.then_some((start & !MAY_LEAVE, end)),
        };
        sink(Probe::Fault(Fault {
            kernel,
            site,
            launch,
            function: &place.function,
            file,
            line,
            block,
            thread,
            kind: fault_kind(kind),
            address: pair(words, 0),
            bytes,
            reads: effect != Effect::Write,
            writes: effect != Effect::Read,
            in_shared: marks & fault::SHARED != 0,
            bounds,
            skipped: marks & fault::SKIPPED != 0,
            mapped,
        }));
        Some(())
    }

    /// Lets kernels reuse the records that have been read.
    fn make_room(&mut self) -> Outcome {
        if let Some(room) = self.faults.as_ref().filter(|ring| ring.room() != ring.limit).map(|ring| ring.room()) {
            self.write(self.log(log::FAULTS) + log::LIMIT as u64, &[room])?;
            self.faults.iter_mut().for_each(|ring| ring.limit = room);
        }
        Ok(())
    }

    fn record_counters(&mut self, running: &Running, sink: Sink) -> Outcome {
        if self.unread.is_empty() {
            return Ok(());
        }
        let counts = choices::get().is_some_and(|choices| choices.tools.count);
        if self.has_faults {
            let total = self.read(self.log(log::FAULTS) + log::DROPPED as u64, 1)?[0];
            let faults =
                self.faults.as_mut().map_or(0, |it| total.wrapping_sub(std::mem::replace(&mut it.dropped, total)));
            if faults != 0 {
                sink(Probe::Dropped { faults, warps: 0, records: 0 });
            }
        }
        let is_wanted = |number: &u32| counts || !self.slots[number].faults.is_empty();
        for number in Vec::from_iter(self.unread.iter().copied().filter(is_wanted)) {
            let Slot { address, kernel, .. } = &self.slots[&number];
            let now = self.read(address + slot::COUNTERS as u64, kernel.counters as usize)?;
            self.slots.get_mut(&number).into_iter().for_each(|slot| slot.record(number, &now, sink));
        }
        self.unread.retain(|&number| running.may_run(number));
        Ok(())
    }
}

impl Slot {
    fn record(&mut self, kernel: u32, now: &[u64], sink: Sink) {
        self.recorded.resize(now.len(), 0);
        for &(site, kind) in &self.faults {
            let index = (site + 1 + kind) as usize;
            let Some(total) = now.get(index).map(|total| total & !fault::PUBLISHED) else { continue };
            // The first one has a record of its own.
            let count = total.saturating_sub(std::mem::replace(&mut self.recorded[index], total).max(1));
            if count > 0 {
                sink(Probe::MoreFaults { kernel, site, kind: fault_kind(kind), count });
            }
        }
        let (mut opcodes, mut traffic) = (BTreeMap::<&str, u64>::new(), [Traffic::default(); 2]);
        let growth = |site: u32| now[site as usize].wrapping_sub(self.recorded[site as usize]);
        for site in self.kernel.sites() {
            match site.point {
                Point::Block { opcodes: ref each } if growth(site.number) > 0 => {
                    for (opcode, count) in each {
                        *opcodes.entry(opcode).or_default() += u64::from(*count) * growth(site.number);
                    }
                }
                Point::Access { space, effect, bytes, block } => {
                    let moved = block.map_or(growth(site.number), |block| u64::from(bytes) * growth(block));
                    let traffic = &mut traffic[usize::from(space == Space::Shared)];
                    traffic.read += if effect == Effect::Write { 0 } else { moved };
                    traffic.written += if effect == Effect::Read { 0 } else { moved };
                }
                _ => {}
            }
        }
        if !opcodes.is_empty() || traffic != [Traffic::default(); 2] {
            sink(Probe::Counts {
                kernel,
                opcodes: opcodes.into_iter().collect(),
                global: traffic[0],
                shared: traffic[1],
            });
        }
        self.kernel.sites().for_each(|site| self.recorded[site.number as usize] = now[site.number as usize]);
    }
}

pub fn head(words: &[u32]) -> Head {
    let three = |first: usize| [words[first], words[first + 1], words[first + 2]];
    Head { kernel: words[1], site: words[2], launch: words[3], block: three(4), thread: three(7) }
}

pub fn payload(words: &[u32]) -> &[u32] {
    &words[record::PAYLOAD / 4..]
}

/// The payload's u64 number `index`.
pub fn pair(words: &[u32], index: usize) -> u64 {
    u64::from(payload(words)[2 * index]) | u64::from(payload(words)[2 * index + 1]) << 32
}

/// `other` and `shape` are as [`race`] describes them.
fn conflict(code: &Kernel, Head { kernel, site, thread: [x, y, z], .. }: Head, other: u64, shape: u64) -> Probe<'_> {
    let (width, height) = ((shape as u32).max(1), ((shape >> 32) as u32).max(1));
    let (number, short_site) = ((other & race::THREAD_MASK) as u32, (other >> race::SITE_SHIFT) as u32);
    let mut accesses = code.sites().filter_map(|site| match site.point {
        Point::Access { effect, .. } if short_site != race::UNKNOWN_SITE => Some((site, effect)),
        _ => None,
    });
    let found = accesses.find(|(site, _)| race::short_site(site.number) == short_site);
    let (file, line) = found.and_then(|(site, _)| site.place.as_ref()).map(|(file, line)| (&**file, *line)).unzip();
    let (function, effect) = found.map_or((&*code.name, Effect::Update), |(site, effect)| (&*site.function, effect));
    Probe::Conflict {
        kernel,
        site,
        function,
        file,
        line,
        thread: [number % width, number / width % height, number / width / height],
        reads: effect != Effect::Write,
        writes: effect != Effect::Read,
        in_same_warp: ((z * height + y) * width + x) / 32 == number / 32,
    }
}

fn fault_kind(kind: u32) -> FaultKind {
    match kind {
        fault::OUTSIDE => FaultKind::Outside,
        fault::NEIGHBOUR | fault::BELOW => FaultKind::Neighbour,
        fault::DISPLACED => FaultKind::Displaced,
        fault::MISALIGNED => FaultKind::Misaligned,
        fault::RACE => FaultKind::Race,
        fault::UNWRITTEN => FaultKind::Unwritten,
        fault::COPIED => FaultKind::Copied,
        _ => FaultKind::Unseen,
    }
}

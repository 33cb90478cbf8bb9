//! Keeps stray bytes of the process out of kernel parameters.
//!
//! A structure that is passed by value carries its padding and its unused fields, which hold whatever was on the
//! stack. The analysis needs only the scalars and the CUDA addresses.
//!
//! A CUDA address is one inside, or one past the end of, an allocation, mapping, reservation, pinned or registered
//! range, module global or declared pool that the process has had so far. The rules read nothing else, so findings are
//! the same.

use crate::{Alloc, Event, Fact, Launch, Node, Op, Origin, Parameter, PoolChange, Space, Transfer};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

const WORD: usize = 8;

/// Zeroes all of a launch's parameters but those of up to 8 bytes, and the aligned words that are CUDA addresses.
#[derive(Default)]
pub struct Redactor {
    processes: FxHashMap<u32, Process>,
}

#[derive(Default)]
struct Process {
    /// By kernel handle, the runs of bytes that scalar parameters fill.
    scalars: FxHashMap<u64, Vec<Range<usize>>>,
    addresses: AddressSet,
}

impl Redactor {
    /// Hands `then` the redacted form of `event`. It must see all of a trace's events, in order.
    pub fn pass<T>(&mut self, origin: Origin, event: &Event, then: impl FnOnce(&Event) -> T) -> T {
        if let Event::Fact(Fact::ProcessEnd { .. }) = event {
            self.processes.remove(&origin.process);
            return then(event);
        }
        let process = self.processes.entry(origin.process).or_default();
        process.learn_from(event);
        if !process.may_change(event) {
            return then(event);
        }
        let mut copy = event.clone();
        let launches = launches_in(&mut copy);
        let redacted = Vec::from_iter(launches.iter().map(|launch| process.redact(launch)));
        launches.into_iter().zip(&redacted).for_each(|(launch, bytes)| launch.parameters = bytes);
        then(&copy)
    }
}

fn launches_in<'e, 'a>(event: &'e mut Event<'a>) -> Vec<&'e mut Launch<'a>> {
    let of_node = |node: &'e mut Node<'a>| if let Node::Launch(launch) = node { Some(launch) } else { None };
    match event {
        Event::Call(call) => match &mut call.op {
            Op::Launch(launch) => vec![launch],
            Op::LaunchBatch { launches } => launches.iter_mut().collect(),
            Op::NodeAdd { work, .. } | Op::NodeSet { work, .. } => of_node(work).into_iter().collect(),
            _ => Vec::new(),
        },
        Event::Fact(Fact::Execution { work, .. }) => of_node(work).into_iter().collect(),
        Event::Fact(Fact::Graph { nodes, .. }) => nodes.iter_mut().filter_map(of_node).collect(),
        Event::Fact(_) => Vec::new(),
    }
}

impl Process {
    /// Spares most events a copy.
    fn may_change(&self, event: &Event) -> bool {
        match event {
            Event::Call(call) => match &call.op {
                Op::Launch(launch) => {
                    let scalars = self.scalars.get(&launch.function).and_then(|runs| runs.first());
                    scalars.unwrap_or(&(0..0)) != &(0..launch.parameters.len())
                }
                op => matches!(op, Op::LaunchBatch { .. } | Op::NodeAdd { .. } | Op::NodeSet { .. }),
            },
            Event::Fact(fact) => matches!(fact, Fact::Execution { .. } | Fact::Graph { .. }),
        }
    }

    fn redact(&self, launch: &Launch) -> Vec<u8> {
        let mut kept = vec![0; launch.parameters.len()];
        for run in self.scalars.get(&launch.function).into_iter().flatten() {
            let run = run.start.min(kept.len())..run.end.min(kept.len());
            kept[run.clone()].copy_from_slice(&launch.parameters[run]);
        }
        for (kept, word) in kept.as_chunks_mut::<WORD>().0.iter_mut().zip(launch.parameters.as_chunks().0) {
            if kept != word && self.addresses.range_of(u64::from_le_bytes(*word)).is_some() {
                *kept = *word;
            }
        }
        kept
    }

    fn learn_from(&mut self, event: &Event) {
        match *event {
            Event::Call(ref call) if call.code == 0 => self.learn_from_call(&call.op),
            Event::Fact(Fact::Kernel { handle, ref parameters, .. }) => {
                self.scalars.insert(handle, scalar_runs(parameters.as_deref().unwrap_or_default()));
            }
            Event::Fact(Fact::Pool { change, .. }) => match change {
                PoolChange::HeapRegistered { heap, .. } => self.addresses.add(heap.address, heap.bytes),
                PoolChange::RegionRegistered { address, bytes, .. } | PoolChange::RegionResized { address, bytes } => {
                    self.addresses.add(address, bytes);
                }
                _ => {}
            },
            _ => {}
        }
    }

    fn learn_from_call(&mut self, op: &Op) {
        match *op {
            Op::Alloc(Alloc { address, bytes, .. })
            | Op::AddressReserve { address, bytes }
            | Op::Map { address, bytes, .. }
            | Op::Global { address, bytes, .. }
            | Op::NodeAdd { work: Node::Alloc { address, bytes, .. }, .. } => self.addresses.add(address, bytes),
            Op::HostAlias { host, device } => {
                let (first, last) = self.addresses.range_of(host).unwrap_or((host, host));
                self.addresses.add(device.wrapping_sub(host - first), last - first);
            }
            Op::Copy(ref copy) => self.learn_from_copy(copy),
            Op::CopyBatch { ref copies } => copies.iter().for_each(|copy| self.learn_from_copy(copy)),
            _ => {}
        }
    }

    /// The driver vouches for some memory whose allocation is not in the trace.
    fn learn_from_copy(&mut self, copy: &Transfer) {
        for place in [copy.dst, copy.src] {
            if matches!(place.space, Space::FoundPinned | Space::FoundDevice | Space::FoundManaged) {
                self.addresses.add(place.address.saturating_add(place.offset), copy.width);
            }
        }
    }
}

fn scalar_runs(parameters: &[Parameter]) -> Vec<Range<usize>> {
    let mut runs = Vec::<Range<usize>>::new();
    for parameter in parameters.iter().filter(|parameter| parameter.size as usize <= WORD) {
        let (start, end) = (parameter.offset as usize, parameter.offset as usize + parameter.size as usize);
        match runs.last_mut() {
            Some(last) if last.end == start => last.end = end,
            _ => runs.push(start..end),
        }
    }
    runs
}

/// Every address that has been in a range, or just past one. Freed ones stay, so that a use after free shows.
#[derive(Default)]
struct AddressSet {
    /// The last address of each range, by its first. No two overlap.
    ranges: BTreeMap<u64, u64>,
    /// Of all ranges together: most words are far outside.
    bounds: Option<(u64, u64)>,
}

impl AddressSet {
    fn add(&mut self, address: u64, bytes: u64) {
        if address == 0 {
            return;
        }
        let (mut first, mut last) = (address, address.saturating_add(bytes));
        while let Some((&other_first, &other_last)) = self.ranges.range(..=last).next_back().filter(|it| *it.1 >= first)
        {
            if other_first <= first && last <= other_last {
                return;
            }
            self.ranges.remove(&other_first);
            (first, last) = (first.min(other_first), last.max(other_last));
        }
        self.ranges.insert(first, last);
        self.bounds = Some(self.bounds.map_or((first, last), |(low, high)| (low.min(first), high.max(last))));
    }

    fn range_of(&self, address: u64) -> Option<(u64, u64)> {
        self.bounds.filter(|&(low, high)| (low..=high).contains(&address))?;
        let (&first, &last) = self.ranges.range(..=address).next_back()?;
        (address <= last).then_some((first, last))
    }
}

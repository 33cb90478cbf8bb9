//! Holds what `--check-host` saw the host do against the order of the streams.

use crate::accounts::Kind;
use crate::process::{Observer, Process, Replay, Step};
use crate::stacks::Site;
use crate::streams::StreamPosition;
use crate::uses::{HostAct, HostGap, HostRace, HostUse, Role, Shape};
use cuvet_traces::{HostCheck, Origin, Space, Transfer};

impl Replay {
    pub(crate) fn host_check(&mut self, origin: Origin, fact: HostCheck, observer: &mut dyn Observer) {
        let (process, gaps) = (self.processes.of(origin), &mut self.totals.host_gaps);
        let mut site =
            |function, stack| process.site(self.finished_traces + 1, origin, self.callers.intern(function), stack);
        let (address, bytes, act) = match fact {
            HostCheck::On => return process.host_uses.is_on = true,
            HostCheck::Unwatched { why } => return gaps.extend([HostGap::Unwatched(why.to_owned())]),
            HostCheck::Touched { address, bytes, writes: true, function, stack } => {
                (address, bytes, HostAct::Write(site(function.unwrap_or("a store"), stack)))
            }
            HostCheck::Touched { address, bytes, function, stack, .. } => {
                (address, bytes, HostAct::Read(site(function.unwrap_or("a load"), stack)))
            }
            HostCheck::Freed { address, bytes, function, stack } => {
                let site = site(function, stack);
                process.set_gone(address, bytes, Some(HostAct::EarlierFree(site.clone())));
                (address, bytes, HostAct::Free(site))
            }
            HostCheck::Frame { address, bytes, is_gone } => {
                return process.set_gone(address, bytes, is_gone.then_some(HostAct::Return));
            }
            _ => return self.totals.unknown_records += 1,
        };
        let (touched, writes) = ((address, address.saturating_add(bytes)), !matches!(act, HostAct::Read(_)));
        let doubt = |why| _ = gaps.insert(HostGap::Order(why));
        if let Some((copy, address)) = process.host_uses.race(touched, writes, &process.streams, doubt) {
            let node = process.host_uses.node_of(&copy);
            observer.host_race(process, &HostRace { copy: &copy, node, act: &act, address });
        }
    }
}

impl Process {
    fn set_gone(&mut self, address: u64, bytes: u64, act: Option<HostAct>) {
        let interval = (address, address.saturating_add(bytes));
        self.host_uses.gone.cut(interval);
        act.filter(|_| interval.0 < interval.1)
            .into_iter()
            .for_each(|act| _ = self.host_uses.gone.insert(interval, act));
    }

    /// The memory of a new node is there, whatever had its addresses before.
    pub(crate) fn add_host_node(&mut self, site: &Site, transfer: &Transfer) {
        for place in [transfer.src, transfer.dst] {
            if self.host_uses.is_on && self.memory.live_at(place.address).is_none_or(|it| it.on_host) {
                let start = place.address.saturating_add(place.offset);
                self.set_gone(start, 1, None);
                self.host_uses.nodes.insert(start, site.clone());
            }
        }
    }

    /// PyTorch's `.to("cpu")` fills a tensor that the program has not seen, so that is no flag which it polls.
    pub(crate) fn fills_new_tensor(&self, site: &Site) -> bool {
        self.host_uses.is_on && site.source.as_ref().is_some_and(|it| it.is_inside("at::_ops::_to_copy::"))
    }

    /// Takes an asynchronous copy that the driver has accepted.
    #[cold]
    pub(crate) fn queue_host_uses(
        &mut self,
        step: &mut Step,
        copy: &Transfer,
        position: StreamPosition,
        in_graph: bool,
    ) {
        for (role, place) in [(Role::Source, copy.src), (Role::Destination, copy.dst)] {
            let start = place.address.saturating_add(place.offset);
            let shape = Shape::new(start, [copy.width, copy.height, copy.depth], place.pitch, place.slice_pitch);
            if let Some(shape) = shape.filter(|_| place.space != Space::Array) {
                let used = HostUse { site: step.site.clone(), role, position, in_graph, shape };
                self.use_host_memory(step, used, place.space);
            }
        }
    }

    fn use_host_memory(&mut self, step: &mut Step, copy: HostUse, space: Space) {
        let block = self.memory.live_at(copy.start()).map(|it| (it.kind, it.on_host));
        let is_pinned = matches!(block, Some((Kind::Pinned | Kind::Registered, _)));
        let gone = self.host_uses.gone.containing(copy.start()).filter(|_| copy.in_graph);
        match (gone, block) {
            (Some((_, act)), None | Some((Kind::Registered, _))) => {
                let node = self.host_uses.node_of(&copy);
                step.observer.host_race(self, &HostRace { copy: &copy, node, act, address: copy.start() })
            }
            // Only a graph leaves pageable memory to be copied later.
            _ if is_pinned || block.is_none() && copy.in_graph => self.host_uses.add(copy, &self.streams),
            _ if space == Space::FoundPinned || block.is_some_and(|(_, on_host)| on_host) => {
                step.totals.host_gaps.insert(HostGap::OtherPinned);
            }
            _ => {}
        }
    }
}

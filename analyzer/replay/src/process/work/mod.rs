//! Replays launches, copies and memsets, whether a call or a graph makes them.

mod accesses;
mod arguments;
mod delegated;
mod first_uses;
mod host_check;
mod pool_accesses;

pub(crate) use arguments::*;
pub(crate) use delegated::*;

use crate::accounts::Kind;
use crate::actions::Blocking;
use crate::graphs::Work;
use crate::memory::{Access, Block, Bound, CopyTarget, Direction, TensorRole};
use crate::objects::{LaunchableId, Object};
use crate::process::{Moment, Process, Step, Submitted};
use crate::stacks::Site;
use crate::streams::{Assumption, Flags, Signal, StreamId, StreamPosition, SyncKind};
use crate::uses::{Act, LARGEST_FLAG, Role, Shape, Share, Sharing, Touched, Use, bytes_of, may};
use cuvet_traces::{Fill, Launch, Place, Space, Transfer};
use std::rc::Rc;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Pageable,
    Pinned,
    Device,
}

/// How a copy or memset comes to run.
#[derive(Clone, Copy)]
pub(crate) enum Via<'a> {
    Call(StreamPosition),
    Refused,
    Graph(StreamPosition, &'a [Bound]),
    /// In a node that may have been changed: it is counted, and no more.
    DoubtfulGraph,
}

impl Via<'_> {
    pub(crate) fn position(self) -> Option<StreamPosition> {
        if let Self::Call(position) | Self::Graph(position, _) = self { Some(position) } else { None }
    }
}

impl Process {
    #[inline(never)]
    pub(crate) fn launch(&mut self, step: &mut Step, launch: &Launch) {
        let stream = self.stream(step, launch.stream);
        let context = self.streams.context_of(stream);
        self.note_work_in(context);
        self.note_crossing((Object::Function, launch.function), context);
        self.usage.sources.passed(launch.parameters);
        let kernel = self.launchables.kernel(launch.function);
        if self.is_capturing(stream) {
            let work = self.kernel_node(launch, Some(&step.site));
            self.capture(&step.site, stream, work);
        } else {
            let position = self.streams.submit_launch(stream, kernel, &step.site);
            self.race_coverage.see_work(position, &self.streams);
            self.submit_launch(&step.site, kernel, position, launch);
            self.count_kernel(step, kernel);
            self.kernel_may_use(step);
            if self.probes.are_in_use() {
                let (coverage, state) = (self.probes.coverage.clone(), (&self.launchables, &self.streams));
                self.probes.cover((&step.site, position), (kernel, launch.parameters), &coverage, state);
            }
            self.redzones.launched(kernel, (&step.site, step.call), position, launch.parameters);
            self.note_kernel(step, kernel, launch, &self.probes.coverage);
            launch.parameters.clone_into(&mut self.launchables[kernel].latest_parameters);
            self.launchables[kernel].latest_context = context;
            self.faults.latest_launch = Some((kernel, position, step.site.number));
            self.first_uses_of_kernel(step, kernel, launch, position);
            self.show_arguments(step, kernel, launch, position);
        }
        if step.site.inside.is_some() {
            self.launched_in_library(step, stream, kernel);
        } else {
            self.libraries.latest_work = step.site.number;
        }
        // These events fire before the kernel ends, so waiting for them proves nothing about it.
        for &event in launch.events.iter().filter(|&&event| event != 0) {
            match self.capture_of(stream) {
                Some(graph) => self.capture_record(graph, stream, event),
                None => self.streams.hide_event(event),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn submit_launch(
        &mut self,
        site: &Site,
        launchable: LaunchableId,
        position: StreamPosition,
        launch: &Launch,
    ) {
        self.count_submission(site);
        self.memory.find_pointers(launch.parameters);
        if !site.is_ignored {
            self.count_launch(site, launchable, position, launch);
        } else if site.is_outside {
            // What a loop keeps for later work is no leak.
            for word in self.memory.pointed_at() {
                self.memory.note_tensor_use(word, site);
                self.loops.use_outside(word, site);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn count_kernel(&mut self, step: &mut Step, kernel: LaunchableId) {
        step.totals.kernels += 1;
        let launchable = &mut self.launchables[kernel];
        if let Some(tallies) = &mut step.extras.tallies {
            *tallies.kernels.entry(launchable.name.clone()).or_default() += 1;
        }
        if !std::mem::replace(&mut launchable.launched, true)
            && launchable.parameters.is_none()
            && !self.lacks_arguments
        {
            step.totals.opaque_kernels.insert(launchable.name.as_deref().map(str::to_owned));
        }
    }

    pub(crate) fn copy(&mut self, step: &mut Step, transfer: &Transfer) {
        let stream = self.stream(step, transfer.stream);
        if self.is_capturing(stream) {
            self.add_host_node(&step.site, transfer);
            let work = self.copy_node(transfer);
            return self.capture(&step.site, stream, work);
        }
        for place in [transfer.src, transfer.dst] {
            let is_reused = match place.space {
                Space::FoundDevice | Space::FoundManaged | Space::FoundPinned => true,
                Space::Host | Space::FoundPageable => self.memory.freed_at(place.address).is_some_and(|it| it.on_host),
                _ => false,
            };
            if is_reused {
                self.memory.forget_freed(place.address, place.address.saturating_add(transfer.width.max(1)));
            }
        }
        let position = self.submit(step, stream, transfer.dst.address);
        if self.run_copy(step, transfer, Via::Call(position)) {
            self.synchronize(step, position, SyncKind::Wait);
            self.leave_staged(step, transfer, stream);
        }
    }

    /// A blocking upload of pageable memory returns once the driver has staged the bytes, and goes on from there.
    fn leave_staged(&mut self, step: &mut Step, transfer: &Transfer, stream: StreamId) {
        let block = |place: &Place| self.memory.live_at(place.address).map(Rc::as_ref);
        let sides = [&transfer.src, &transfer.dst].map(|it| side_of(it, block(it)));
        if sides == [Side::Pageable, Side::Device] && !self.lacks_arguments {
            let (position, dst) = (self.streams.submit(stream), &transfer.dst);
            let start = dst.address.saturating_add(dst.offset);
            let shape =
                Shape::new(start, [transfer.width, transfer.height, transfer.depth], dst.pitch, dst.slice_pitch);
            if let Some((block, shape)) = self.memory.live_at(start).zip(shape) {
                let act = Act::Range(Role::Destination);
                step.has_raced = true;
                self.use_shape(
                    step,
                    block,
                    shape,
                    Use { site: step.site.clone(), act, position: Some(position), in_graph: false },
                );
            }
        }
    }

    pub(crate) fn memset(&mut self, step: &mut Step, memset: &Fill) {
        let stream = self.stream(step, memset.stream);
        if self.is_capturing(stream) {
            return self.capture(&step.site, stream, Work::Memset(*memset, [self.bind(memset.address)]));
        }
        let position = self.submit(step, stream, memset.address);
        self.run_memset(step, memset, Via::Call(position));
        if memset.blocking
            && self.memory.live_at(memset.address).is_some_and(|it| it.on_host || it.kind == Kind::Managed)
        {
            self.streams.assume(position, Assumption::Waited);
        }
    }

    fn submit(&mut self, step: &Step, stream: StreamId, target: u64) -> StreamPosition {
        self.count_submission(&step.site);
        let position = self.streams.submit(stream);
        // cuDNN clears its own memory on a stream of its own, and never waits for that.
        if step.site.inside.is_none() || !self.memory.live_at(target).is_some_and(|it| it.made.is_for_library()) {
            self.race_coverage.see_work(position, &self.streams);
        }
        position
    }

    /// Returns whether the call waits for the stream.
    pub(crate) fn run_copy(&mut self, step: &mut Step, transfer: &Transfer, via: Via) -> bool {
        let shape = [transfer.width, transfer.height, transfer.depth];
        let (from, read) = self.touch(step, Role::Source, &transfer.src, shape, via);
        let (to, written) = self.touch(step, Role::Destination, &transfer.dst, shape, via);
        self.uses(step, [transfer.src, transfer.dst].map(|it| it.address.saturating_add(it.offset)));
        self.race_coverage.count(&step.site, (false, false), read.is_in_doubt || written.is_in_doubt);
        self.first_uses_of_copy(step, transfer, via);
        let bytes = bytes_of(transfer);
        let reads_back = from == Side::Device && to != Side::Device;
        let position = match via {
            Via::Refused => return false,
            Via::DoubtfulGraph => None,
            Via::Call(position) | Via::Graph(position, _) => Some(position),
        };
        let direction = Direction::of(from == Side::Device, to == Side::Device);
        step.note(transfer.stream, || Submitted::Copy { direction, bytes });
        step.totals.count_copy(direction, bytes);
        let delegated = via
            .position()
            .filter(|_| reads_back && to == Side::Pinned && bytes > 0)
            .and_then(|it| self.delegated_site(&step.site, it, bytes));
        if bytes > 0 && reads_back {
            self.count_readback(delegated.as_ref().unwrap_or(&step.site), transfer, bytes, position);
        } else if bytes > 0 && from != Side::Device && to == Side::Device {
            self.count_upload(step, transfer, bytes, from == Side::Pinned && !transfer.blocking);
        } else if to == Side::Pinned {
            self.usage.sources.written_at(transfer.dst.address);
        }
        let Some(position) = position.filter(|_| bytes > 0) else { return false };
        if self.host_uses.is_on && !transfer.blocking {
            self.queue_host_uses(step, transfer, position, matches!(via, Via::Graph(..)));
        }
        if matches!(via, Via::Call(_)) && (from == Side::Device) != (to == Side::Device) {
            self.time_copy((!reads_back).then_some(from == Side::Pageable), bytes);
            if !reads_back {
                self.waits.upload(&step.site);
                if transfer.blocking && self.waits.would_drain(step.site.origin.thread, position, &self.streams) {
                    self.count_blocking_upload(step, bytes, from == Side::Pinned);
                }
            }
        }
        // The host makes a copy between two of its own buffers itself, once the stream has got there.
        if matches!(via, Via::Call(_)) && from != Side::Device && to != Side::Device {
            self.streams.assume(position, Assumption::Waited);
        }
        if to == Side::Pinned && bytes <= LARGEST_FLAG && !transfer.blocking && !self.fills_new_tensor(&step.site) {
            self.streams.signal_host(position, Signal::Copy);
        }
        self.streams.signal(Flags { for_host: false, partner: written.partner }, position);
        let blocking = match via {
            Via::Call(_) if transfer.blocking && (from, to) != (Side::Device, Side::Device) => Blocking::Call,
            Via::Call(_) if reads_back && to == Side::Pageable => Blocking::Pageable,
            _ => Blocking::LaterWait,
        };
        if reads_back && !step.site.is_ignored {
            let readback = self.waits.readback(&step.site, position, bytes, blocking);
            self.streams.add_readback(position, readback);
        }
        blocking != Blocking::LaterWait
    }

    pub(crate) fn run_memset(&mut self, step: &mut Step, memset: &Fill, via: Via) {
        let place = Place { pitch: memset.pitch, ..Place::linear(Space::Device, memset.address) };
        self.usage.sources.written_at(memset.address);
        self.uses(step, [memset.address]);
        self.first_use_of_memset(memset);
        let width = memset.width.saturating_mul(memset.element_bytes.into());
        let bytes = width.saturating_mul(memset.height);
        let (side, Sharing { is_in_doubt, partner, .. }) =
            self.touch(step, Role::Memset, &place, [width, memset.height, 1], via);
        self.race_coverage.count(&step.site, (false, false), is_in_doubt);
        if let Some(position) = via.position() {
            self.streams.signal(Flags { for_host: side == Side::Pinned && bytes <= LARGEST_FLAG, partner }, position);
        }
        if !matches!(via, Via::Refused) {
            step.note(memset.stream, || Submitted::Memset { bytes });
        }
    }

    /// Shows the observer one side of a copy, and tells what memory it is.
    fn touch(&self, step: &mut Step, role: Role, place: &Place, shape: [u64; 3], via: Via) -> (Side, Sharing) {
        let mut sharing = Sharing::default();
        if place.space == Space::Array {
            return (Side::Device, sharing);
        }
        let start = place.address.saturating_add(place.offset);
        let (position, bound) = match via {
            Via::Call(position) => (Some(position), None),
            Via::Graph(position, bound) => (Some(position), bound.get(usize::from(role == Role::Destination))),
            Via::Refused | Via::DoubtfulGraph => (None, None),
        };
        let bound = bound.and_then(Option::as_ref).filter(|it| self.binds(step, it));
        let block = bound.or_else(|| match self.memory.live_at(place.address) {
            Some(block) if place.offset == 0 || block.kind != Kind::Mapping => Some(block),
            _ if place.offset == 0 => None,
            _ => self.memory.live_at(start),
        });
        let block = block.map(Rc::as_ref);
        let [width, height, depth] = shape;
        if !shape.contains(&0) && !self.lacks_arguments && !matches!(via, Via::DoubtfulGraph) {
            let rows = (height - 1).checked_mul(place.pitch);
            let slices = (depth - 1).checked_mul(place.slice_pitch);
            let extent = rows.zip(slices).and_then(|(rows, slices)| width.checked_add(rows)?.checked_add(slices));
            let dense = extent == width.checked_mul(height).and_then(|slice| slice.checked_mul(depth));
            let in_graph = matches!(via, Via::Graph(..));
            let access = Access { role, space: place.space, start, extent, dense, block, position, in_graph };
            sharing = self.show_access(step, &access, Shape::new(start, shape, place.pitch, place.slice_pitch));
        }
        (side_of(place, block), sharing)
    }

    fn show_access(&self, step: &mut Step, access: &Access, shape: Option<Shape>) -> Sharing {
        let Access { role, position, in_graph, .. } = *access;
        let used = Use { site: step.site.clone(), act: Act::Range(role), position, in_graph };
        step.has_raced = false;
        let (of_region, stray) = self.use_pool(step, access, &used);
        let is_freed_now = in_graph && access.block.is_none_or(|block| block.freed().is_some());
        let mut sharing = match access.block.zip(shape) {
            _ if is_freed_now && self.races_with_free_node(step, access.start, used.clone()) => {
                return Sharing::default();
            }
            Some((block, shape)) => self.use_shape(step, block, shape, used),
            None => Sharing::default(),
        };
        sharing.is_in_doubt = (of_region.unwrap_or(sharing.is_in_doubt) || sharing.may_overlap) && !step.has_raced;
        let tensor_role = match (role, shape) {
            (Role::Source, Some(it)) => TensorRole::Source(CopyTarget { call: step.site.number, bytes: it.volume() }),
            (Role::Source, None) => TensorRole::Any,
            (Role::Destination | Role::Memset, _) => TensorRole::Destination,
        };
        self.memory.note_tensor_use_as(tensor_role, access.start, &step.site);
        let access = &Access { block: stray.or(access.block), ..*access };
        if !access.block.is_some_and(|it| self.excuses_stale_use(step, it)) {
            step.observer.access(&Moment { process: self, site: &step.site, call: step.call }, access);
        }
        sharing
    }

    /// Notes one side of a copy, or a memset.
    fn use_shape(&self, step: &mut Step, block: &Block, shape: Shape, used: Use) -> Sharing {
        // In a graph, it is the tensor that the node was made with, once that is gone.
        let (Some(position), Act::Range(role), None) = (used.position, used.act, block.freed()) else {
            return Sharing::default();
        };
        let writes = role != Role::Source;
        let is_small = writes && shape.volume() <= LARGEST_FLAG;
        let flag_uses =
            if is_small { self.memory.flag_uses(block, shape.start.min(block.end()), false, true) } else { 0 };
        let uses = may::READ | if writes { may::WRITE } else { 0 } | flag_uses;
        let mut sharing = block.uses.note((&step.site, used.act, position, used.in_graph), uses, &self.streams);
        self.show_if_unallocated(step, block, &used);
        if sharing.partner.is_none() {
            let (owner, exact_writer) =
                (self.memory.region_at(shape.start).unwrap_or(block), writes.then_some(&step.site));
            let share = Share::of(self.memory.is_all_of(owner, (shape.start, shape.volume()), exact_writer));
            sharing.may_overlap = self.use_range(step, block, Touched { shape, writes, is_atomic: false, share }, used);
        }
        sharing
    }

    pub(crate) fn kernel_node(&mut self, launch: &Launch, captured_at: Option<&Site>) -> Work {
        let kernel = self.launchables.kernel(launch.function);
        let (pointers, evidence) = self.bound_operands(captured_at, kernel, launch);
        Work::Launch {
            kernel,
            pointers: pointers.into(),
            evidence,
            parameters: launch.parameters.into(),
            geometry: launch.into(),
            coverage: self.probes.coverage.clone(),
        }
    }

    pub(crate) fn copy_node(&self, transfer: &Transfer) -> Work {
        let bind = |place: Place| if place.space == Space::Array { None } else { self.bind(place.address) };
        Work::Copy(Box::new(*transfer), [bind(transfer.src), bind(transfer.dst)])
    }

    /// Other kinds of memory keep a graph valid by coming back at the same address.
    pub(crate) fn bind(&self, address: u64) -> Bound {
        let block = self.memory.tensor_at(address).or_else(|| self.memory.live_at(address))?;
        matches!(block.kind, Kind::Device | Kind::Managed | Kind::Pinned | Kind::StreamOrdered | Kind::Tensor)
            .then(|| block.clone())
    }
}

fn side_of(place: &Place, block: Option<&Block>) -> Side {
    match (place.space, block) {
        (Space::FoundPageable, _) => Side::Pageable,
        (Space::FoundPinned, _) => Side::Pinned,
        (_, Some(block)) if block.on_host => Side::Pinned,
        (Space::Host, Some(block)) if matches!(block.kind, Kind::Managed | Kind::Global) => Side::Pinned,
        (Space::Host | Space::Untyped, None) => Side::Pageable,
        _ => Side::Device,
    }
}

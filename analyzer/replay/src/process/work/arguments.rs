//! Replays what a kernel does with its pointers, and shows the observer those that are stale.

use crate::accounts::Kind;
use crate::graphs::Pointer;
use crate::libraries::LaunchInside;
use crate::memory::{Argument, Block, KernelRun, LivePointer, Memory, SCALAR_BYTES};
use crate::objects::{Addresses, LaunchEvidence, LaunchableId, May, Operand, Reach, Touch, Writes, add_measured};
use crate::process::{Moment, Process, Step};
use crate::stacks::{Mark, Site};
use crate::streams::{Doubt, Flags, StreamId, StreamPosition};
use crate::totals::Unseen;
use crate::uses::{Shape, Share, Touched, may};
use cuvet_traces::Launch;
use cuvet_traces::library::{Library, LibraryCall};
use std::rc::Rc;

/// How many launches of one call of a library are remembered.
const LAUNCH_LIMIT: usize = 256;

/// Whether a kernel is certain to write or only to read through a pointer, and what it [`may`] do.
pub(crate) type Intent = (Option<bool>, u8);

impl Operand {
    #[inline(always)]
    fn uses(&self) -> u8 {
        const BITS: &[u8; 4] =
            &[0, may::READ | may::STRAY, may::UPDATE | may::STRAY, may::READ | may::WRITE | may::STRAY];
        BITS[self.may as usize] | if self.is_idle { may::NOT_USE } else { 0 }
    }
}

/// A graph's nodes may point to memory that the graph has yet to allocate.
struct InGraph<'a>(&'a Memory);

impl Addresses for InGraph<'_> {
    fn is_address(&self, word: u64) -> bool {
        word >= 1 << 16
    }

    fn is_pinned(&self, word: u64) -> bool {
        self.0.is_pinned(word)
    }

    fn room_at(&self, address: u64) -> Option<u64> {
        self.0.room_at(address)
    }
}

impl Process {
    #[inline(always)]
    fn operands(
        &self,
        is_in_library: bool,
        (kernel, launch): (LaunchableId, &Launch),
        memory: &impl Addresses,
        operands: &mut Vec<Operand>,
    ) -> LaunchEvidence {
        let Some(signature) = &self.launchables[kernel].parameters else {
            return LaunchEvidence { hides_pointers: !self.lacks_arguments, waits: None };
        };
        let hides_pointers = signature.operands(launch, memory, operands);
        if !is_in_library {
            return LaunchEvidence { hides_pointers, waits: signature.waits };
        }
        // A library orders its own buffers in its own ways. Those of the program come with the library's call.
        operands.iter_mut().for_each(|it| (it.may, it.touch) = (May::Nothing, None));
        LaunchEvidence { hides_pointers: true, waits: Some(false) }
    }

    #[inline(never)]
    pub(crate) fn show_arguments(
        &mut self,
        step: &mut Step,
        kernel: LaunchableId,
        launch: &Launch,
        position: StreamPosition,
    ) {
        let mut operands = std::mem::take(&mut self.launchables.operands);
        operands.clear();
        let mut evidence = self.operands(step.site.inside.is_some(), (kernel, launch), &self.memory, &mut operands);
        if let Some(footprint) = self.probes.take_footprint().filter(|_| step.site.inside.is_none()) {
            evidence.hides_pointers &= !add_measured(&footprint, &self.memory, &mut operands);
        }
        if evidence.hides_pointers && step.site.inside.is_none() {
            self.add_results(&step.site, kernel, &mut operands);
        }
        // Otherwise the words are just the operands.
        if evidence.hides_pointers || operands.len() != self.memory.pointers.len() {
            self.suspect_pointers(step);
        }
        let run = KernelRun { kernel, parameters: launch.parameters, position, in_graph: false, evidence };
        self.run_kernel(step, &run, operands.iter().map(|it| (it, None)));
        self.launchables.operands = operands;
    }

    /// An operator writes the tensors that it makes, so the address of one is an output wherever it stands.
    #[inline(never)]
    fn add_results(&self, site: &Site, kernel: LaunchableId, operands: &mut Vec<Operand>) {
        for &LivePointer { offset, address, .. } in &self.memory.pointers {
            let is_result =
                |it: &Rc<Block>| it.start == address && it.uses.is_empty() && site.shares_operation(&it.made);
            if self.memory.tensor_at(address).is_some_and(is_result) && operands.iter().all(|it| it.value != address) {
                let index = self.launchables[kernel].parameters.as_ref().and_then(|it| it.parameter_at(offset));
                operands.extend(index.map(|index| Operand::of_result(index, address)));
            }
        }
    }

    /// For a graph's node.
    pub(crate) fn bound_operands(
        &self,
        captured_at: Option<&Site>,
        kernel: LaunchableId,
        launch: &Launch,
    ) -> (Vec<Pointer>, LaunchEvidence) {
        let (mut operands, is_in_library) = (Vec::new(), captured_at.is_some_and(|it| it.inside.is_some()));
        let evidence = self.operands(is_in_library, (kernel, launch), &InGraph(&self.memory), &mut operands);
        // By the time of a launch, nothing shows which node was the first to use a tensor.
        for operand in operands.iter_mut().filter(|it| it.is_inside) {
            if operand
                .touch
                .is_some_and(|it| matches!(it.writes, Writes::Yes | Writes::IfFresh) && it.reach == Reach::Somewhere)
                && let Some(bytes) = captured_at.and_then(|it| self.memory.result_in_private_pool(operand.value, it))
            {
                operand.touch = Some(Touch::new(operand.value, 1, Writes::Yes, Reach::AtLeast(bytes)));
            }
        }
        (operands.into_iter().map(|operand| Pointer { bound: self.bind(operand.value), operand }).collect(), evidence)
    }

    /// Each operand of a graph's node comes with the block that it was in when the node was made.
    #[inline(always)]
    pub(crate) fn run_kernel<'a>(
        &mut self,
        step: &mut Step,
        run: &KernelRun,
        operands: impl Iterator<Item = (&'a Operand, Option<&'a Block>)> + Clone,
    ) {
        let KernelRun { position, in_graph, evidence, .. } = *run;
        if evidence.waits == Some(true) {
            self.streams.set_adrift_at([position; 2], Doubt::DeviceSignal);
        }
        if let Some(lifetimes) = step.ledger.lifetimes.get_mut(self.number) {
            let mut previous = None;
            for (operand, _) in operands.clone() {
                lifetimes.confirm(operand.value);
                if previous.replace(operand.value).is_some_and(|it| it != operand.value) {
                    lifetimes.rule_out_filling();
                }
            }
        }
        let (mut flags, mut is_in_doubt) = (Flags::default(), false);
        step.has_raced = false;
        let may_be_stale = self.may_be_stale_though_live(run);
        for (operand, bound) in operands {
            let argument = Argument { run, operand, bound: bound.filter(|it| self.binds(step, it)) };
            let block = self.memory.live_at(operand.value).map(Rc::as_ref);
            flags.for_host |= block.is_some_and(|it| it.on_host && !it.made.is_for_library());
            is_in_doubt |= match block {
                Some(block) if !may_be_stale && operand.touch.is_none() && !block.is_stream_ordered() => {
                    self.note_argument(step, argument, block, (None, operand.uses()), &mut flags)
                }
                _ => self.show_argument(step, argument, block, &mut flags),
            };
        }
        self.streams.signal(flags, position);
        self.race_coverage.count(&step.site, (evidence.hides_pointers, in_graph), is_in_doubt && !step.has_raced);
    }

    /// As [`Memory::binds`]. `torch.compile` checks for itself that a new tensor is the one that its graph needs.
    pub(crate) fn binds(&self, step: &mut Step, block: &Block) -> bool {
        let binds = self.memory.binds(block);
        if !binds && block.freed().is_some() && !step.site.has(Mark::GraphTrees) {
            step.totals.unseen.insert(Unseen::ReplacedTensor);
        }
        binds
    }

    /// A pointer into a live block may be to a pool's freed region, or to the block that a graph's node was made with.
    #[inline(always)]
    fn may_be_stale_though_live(&self, run: &KernelRun) -> bool {
        run.in_graph || !self.memory.heaps.0.is_empty()
    }

    /// `block` is the live one that it points into. Gives whether it may race with other work, where that is not certain.
    #[inline(never)]
    fn show_argument(&self, step: &mut Step, argument: Argument, block: Option<&Block>, flags: &mut Flags) -> bool {
        let (Argument { run, operand, bound }, mut uses) = (argument, argument.operand.uses());
        let is_own = |block: &&Block| bound.is_none_or(|it| it.kind == Kind::Tensor || std::ptr::eq(it, *block));
        let Some(block) = block.filter(is_own) else {
            return self.show_if_stale(step, argument, (None, uses), block.is_some()).unwrap_or(false);
        };
        let may_be_end = operand.value == block.start && argument.ends_range(&self.memory);
        let mut touched = None;
        if let Some(touch) = operand.touch.as_ref().filter(|_| !may_be_end) {
            touched = self.touched(&step.site, block, argument, touch);
            let is_bounded = matches!(touch.reach, Reach::Exactly | Reach::Measured { .. });
            uses &= if touched.is_some() && is_bounded { !may::STRAY } else { u8::MAX };
        }
        let writes = touched.as_ref().map(|it| it.writes);
        let mut is_in_doubt = if block.is_stream_ordered() && may_be_end {
            let work = (&step.site, argument.act(None), run.position, run.in_graph);
            block.uses.note(work, uses | may::NOT_USE, &self.streams).is_in_doubt
        } else {
            let is_in_doubt = self.note_argument(step, argument, block, (writes, uses), flags);
            if block.is_stream_ordered() {
                self.show_if_unallocated(step, block, &argument.used(&step.site, writes));
            }
            is_in_doubt
        };
        if self.may_be_stale_though_live(run) {
            is_in_doubt = self.show_if_stale(step, argument, (writes, uses), true).unwrap_or(is_in_doubt);
        }
        if let Some(touched) = touched.as_ref().filter(|_| flags.partner.is_none()) {
            is_in_doubt |= self.use_range(step, block, *touched, argument.used(&step.site, writes));
        }
        is_in_doubt
    }

    /// Makes it the block's newest use. That is all there is to do for a pointer of which nothing more is known.
    #[inline(always)]
    fn note_argument(
        &self,
        step: &Step,
        argument: Argument,
        block: &Block,
        (writes, uses): Intent,
        flags: &mut Flags,
    ) -> bool {
        let Argument { run, operand, .. } = argument;
        // Nothing polls through a plain pointer to `const`.
        let may_wait = run.evidence.waits.is_none() && (operand.may == May::Write || operand.touch.is_none());
        let uses = uses | self.memory.flag_uses(block, operand.value, may_wait, false);
        let work = (&step.site, argument.act(writes), run.position, run.in_graph);
        let sharing = block.uses.note(work, uses, &self.streams);
        if sharing.partner.is_some() && flags.partner.is_none() {
            flags.partner = sharing.partner;
        }
        sharing.is_in_doubt
    }

    /// `None` if the bytes are not in the pointer's own allocation.
    #[inline(never)]
    fn touched(&self, site: &Site, block: &Block, argument: Argument, touch: &Touch) -> Option<Touched> {
        let owner = self.memory.region_at(argument.operand.value).unwrap_or(block);
        let (start, size) = (touch.bytes.address, touch.bytes.size.unwrap_or([1; 3]));
        if !(owner.start..owner.end()).contains(&start)
            || !argument.operand.is_inside && self.memory.ends_region(&argument)
        {
            return None;
        }
        // A launch that hides its pointers may have used it.
        let is_fresh = start == owner.start
            && owner.made.number >= self.race_coverage.latest_hiding
            && owner.uses.is_empty()
            && !argument.run.in_graph
            && !self.memory.is_in_private_pool(start);
        let is_atomic = touch.writes == Writes::Atomically;
        let writes = is_atomic || touch.writes == Writes::Yes || touch.writes == Writes::IfFresh && is_fresh;
        let [pitch, slice_pitch] = touch.bytes.pitches;
        // The matrices of a batch may be interleaved, or all be one.
        let shape = Shape::new(start, size, pitch, slice_pitch)
            .or_else(|| Shape::new(start, [size[0], size[1], 1], pitch, 0))?;
        // An operator writes all of a result that it makes itself, but maybe only a part of one from `torch.empty`.
        let is_result = is_fresh
            && writes
            && !is_atomic
            && argument.operand.is_inside
            && owner.kind == Kind::Tensor
            && site.shares_operation(&owner.made);
        let exact_writer = (writes && touch.reach == Reach::Exactly).then_some(site);
        let share = |bytes| Share::of(self.memory.is_all_of(owner, (start, bytes), exact_writer) || is_result);
        let (shape, share) = match touch.reach {
            Reach::Somewhere if !is_result => (Shape::new(owner.start, [1; 3], 0, 0)?, Share::Somewhere),
            Reach::Measured { is_solid: false } => (shape, Share::Ends),
            Reach::AtLeast(bytes) => (shape, share(bytes)),
            _ => (shape, share(shape.volume())),
        };
        Some(Touched { shape, writes, is_atomic, share })
    }

    /// If the pointer is in a pool, gives whether it may race with other work on its region.
    #[inline(never)]
    fn show_if_stale(&self, step: &mut Step, argument: Argument, used: Intent, is_live: bool) -> Option<bool> {
        let value = argument.operand.value;
        if argument.run.in_graph
            && !is_live
            && !argument.ends_range(&self.memory)
            && self.races_with_free_node(step, value, argument.used(&step.site, used.0))
        {
            return None;
        }
        let (is_in_doubt, vacant) = self.pass_pooled(step, &argument, used);
        let bound = vacant.or(argument.bound);
        let freed = match bound {
            Some(bound) => Some(bound).filter(|bound| bound.freed().is_some()),
            // The address may have been allocated again.
            None if is_live || self.memory.may_be_reused_unseen => None,
            None => self.memory.freed_at(value).map(|block| &**block),
        };
        let Some(block) = freed.filter(|it| !self.excuses_stale_use(step, it)) else { return is_in_doubt };
        // A node's argument was in the block when the node was made, so it takes a begin pointer to excuse it.
        let may_be_end = !argument.operand.is_inside && self.memory.is_end_pointer(value);
        // cuSOLVER cuts more buffers out of a workspace than that holds, and its kernel uses only those that fit.
        let may_be_unused = step.site.has(Mark::MathLibrary)
            && !argument.operand.is_inside
            && (block.kind == Kind::Tensor || value != block.start);
        // A program passes the least of tensors for an input that its data never leads to.
        let may_be_dummy = argument.operand.may_be_idle && block.kind == Kind::Tensor && block.bytes <= SCALAR_BYTES;
        if argument.operand.is_idle
            || may_be_dummy
            || may_be_unused
            || may_be_end && (bound.is_none() || argument.ends_range(&self.memory))
        {
            step.totals.unseen.insert(Unseen::UncertainPointer);
        } else {
            let at = Moment { process: self, site: &step.site, call: step.call };
            step.observer.stale_argument(&at, &Argument { bound, ..argument }, block);
        }
        is_in_doubt
    }

    pub(crate) fn launched_in_library(&mut self, step: &Step, stream: StreamId, kernel: LaunchableId) {
        let node = self.capture_of(stream).and_then(|graph| self.graphs.newest_node(graph));
        let launch = LaunchInside { kernel, position: self.streams.latest(stream), node };
        let launches = self.libraries.launches.entry(step.site.origin.thread).or_default();
        launches.truncate(LAUNCH_LIMIT - 1);
        launches.push(launch);
    }

    /// Gives the buffers of a library's call to the last kernel that it launched for them.
    pub(crate) fn show_library_operands(&mut self, step: &mut Step, call: &LibraryCall, launches: &[LaunchInside]) {
        let buffers = self.libraries.take_operands((&step.site, step.call), call, &self.memory);
        if !launches.is_empty() {
            self.libraries.latest_work = step.site.number;
        }
        if buffers.is_empty() {
            return;
        }
        let evidence = LaunchEvidence { hides_pointers: false, waits: Some(false) };
        for launch in launches {
            match launch.node {
                Some(node) => self.graphs.add_operands(node, []),
                None => self.race_coverage.explain_hiding(&step.site),
            }
        }
        for group in buffers.chunk_by(|a, b| a.0 == b.0) {
            let stream = group[0].0.map(|handle| self.stream(step, handle));
            let Some(launch) = launches.iter().rfind(|it| stream.is_none_or(|stream| it.position.stream() == stream))
            else {
                continue;
            };
            let LaunchInside { kernel, position, .. } = *launch;
            self.follow_library_in_capture(step, launch, group.iter().map(|(_, operand)| operand));
            if let Some(node) = launch.node {
                let pointers = Vec::from_iter(
                    group.iter().map(|&(_, operand)| Pointer { operand, bound: self.bind(operand.value) }),
                );
                group.iter().for_each(|(_, operand)| self.memory.note_tensor_use(operand.value, &step.site));
                self.graphs.add_operands(node, pointers);
                continue;
            }
            // A collective among the process's own devices orders their streams.
            let waits = Some(self.libraries.spans_devices && call.library == Library::Nccl);
            let run = KernelRun {
                kernel,
                parameters: &[],
                position,
                in_graph: false,
                evidence: LaunchEvidence { waits, ..evidence },
            };
            self.run_kernel(step, &run, group.iter().map(|(_, operand)| (operand, None)));
        }
    }
}

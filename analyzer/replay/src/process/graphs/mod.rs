//! Replays capture, the building of graphs, and their launches.

mod captures;

use crate::accounts::{Kind, pool_at};
use crate::graphs::Work;
use crate::memory::KernelRun;
use crate::objects::{Geometry, GraphId, words_of};
use crate::process::{Process, Step, Submitted, Via};
use crate::stacks::Site;
use crate::streams::{Doubt, Signal, StreamId, StreamPosition};
use crate::totals::Unseen;
use cuvet_traces::{Launch, Node, Op};
use rustc_hash::FxHasher;
use std::hash::{Hash, Hasher};

impl Process {
    pub(crate) fn capture_of(&self, stream: StreamId) -> Option<GraphId> {
        self.streams.capture_of(stream).filter(|&graph| self.graphs.is_capturing(graph))
    }

    pub(crate) fn is_capturing(&self, stream: StreamId) -> bool {
        self.capture_of(stream).is_some()
    }

    /// The per-thread stream is taken to be capturing at any time.
    pub fn may_be_capturing(&self, handle: u64) -> bool {
        handle == 2 || self.streams.known(handle).is_some_and(|stream| self.is_capturing(stream))
    }

    pub(crate) fn capture(&mut self, site: &Site, stream: StreamId, work: Work) {
        self.ranges.has_captured = true;
        let note_use = |address| self.memory.note_tensor_use(address, site);
        match &work {
            Work::Launch { parameters, .. } => words_of(parameters).for_each(note_use),
            Work::Copy(transfer, _) => [transfer.src.address, transfer.dst.address].into_iter().for_each(note_use),
            Work::Memset(memset, _) => note_use(memset.address),
            _ => {}
        }
        if let Some(graph) = self.capture_of(stream) {
            self.graphs.capture(graph, stream, work, Some(site));
        }
    }

    pub(crate) fn end_capture(&mut self, step: &Step, stream: u64, handle: u64) {
        let stream = self.stream(step, stream);
        if let Some(graph) = self.capture_of(stream) {
            self.graphs.end_capture(graph, handle);
        }
    }

    pub(crate) fn graph_call(&mut self, step: &mut Step) {
        match step.call.op {
            Op::CaptureBegin { stream, graph, ref dependencies, .. } => {
                let (stream, id) = (self.stream(step, stream), self.graphs.begin_capture(graph));
                self.streams.set_capture(stream, id);
                self.graphs.capture_dependencies(id, stream, dependencies, true);
            }
            Op::CaptureEnd { stream, graph } => self.end_capture(step, stream, graph),
            Op::CaptureInfo { stream, graph, ref dependencies, .. } => {
                let stream = self.stream(step, stream);
                if let Some(id) = self.capture_of(stream) {
                    self.graphs.capture_info(id, stream, graph, dependencies);
                }
            }
            Op::CaptureDependencies { stream, ref dependencies, replace } => {
                let stream = self.stream(step, stream);
                if let Some(id) = self.capture_of(stream) {
                    self.graphs.capture_dependencies(id, stream, dependencies, replace);
                }
            }
            Op::GraphCreate { graph } => drop(self.graphs.create(graph)),
            Op::GraphClone { graph, original } => self.graphs.clone_graph(graph, original),
            Op::GraphDestroy { graph } => {
                self.communicate_by_graph(step);
                self.graphs.destroy(graph);
            }
            Op::NodeAdd { graph, node, ref work, ref dependencies } => {
                let work = self.node(step, work);
                self.graphs.add_node(graph, node, dependencies, work);
            }
            Op::Edges { graph, ref from, ref to, add } => self.graphs.change_edges(graph, from, to, add),
            Op::NodeSet { exec, node, ref work } => {
                let work = self.node(step, work);
                if exec == 0 {
                    self.graphs.set_node(node, work);
                } else if let Some(exec) = self.graphs.execs.get_mut(&exec) {
                    exec.set(node, work);
                }
            }
            Op::NodeEnable { exec, node, enabled } => {
                if let Some(exec) = self.graphs.execs.get_mut(&exec) {
                    exec.enable(node, enabled);
                }
            }
            Op::NodeDestroy { node } => self.graphs.destroy_node(node),
            Op::NodeInClone { graph, node, original } => self.graphs.name_node_in_clone(graph, node, original),
            Op::NodeChildGraph { node, graph } => self.graphs.name_child_graph(node, graph),
            Op::GraphInstantiate { exec, graph, .. } => self.instantiate(exec, graph),
            Op::GraphExecUpdate { exec, graph } => {
                let nodes = self.graphs.snapshot(graph);
                if let Some(exec) = self.graphs.execs.get_mut(&exec) {
                    exec.update(nodes);
                }
            }
            Op::GraphExecDestroy { exec } => self.destroy_exec(exec),
            _ => {}
        }
        self.communicate_by_graph(step);
    }

    fn node(&mut self, step: &Step, node: &Node) -> Work {
        match *node {
            Node::Empty => Work::Nothing,
            Node::HostFunction => Work::HostFunction,
            Node::HiddenOrder => Work::HiddenOrder,
            Node::Launch(ref launch) => self.kernel_node(launch, None),
            Node::Copy(ref transfer) => {
                self.add_host_node(&step.site, transfer);
                self.copy_node(transfer)
            }
            Node::Fill(memset) => Work::Memset(memset, [self.bind(memset.address)]),
            Node::Child { graph } => self.graphs.child(graph),
            Node::EventRecord { event } => Work::Record(event),
            Node::EventWait { event } => Work::Wait(event),
            Node::Alloc { address, bytes, location } => {
                self.memory.forget_freed(address, address.saturating_add(bytes));
                Work::Alloc { address, bytes, pool: pool_at(location, self.current_device(step)) }
            }
            Node::Free { address } => Work::Free(address),
            _ => Work::Opaque,
        }
    }

    /// Makes an executable graph of which the trace gives only the work.
    pub(crate) fn adopt_graph(&mut self, exec: u64, nodes: &[Node]) {
        const SCRATCH: u64 = u64::MAX;
        self.graphs.create(SCRATCH);
        for node in nodes {
            let work = match node {
                Node::Launch(launch) => self.kernel_node(launch, None),
                Node::Copy(transfer) => self.copy_node(transfer),
                _ => Work::Nothing,
            };
            self.graphs.add_node(SCRATCH, 0, &[], work);
        }
        self.instantiate(exec, SCRATCH);
        self.graphs.destroy(SCRATCH);
    }

    fn instantiate(&mut self, exec: u64, graph: u64) {
        self.destroy_exec(exec);
        let nodes = self.graphs.snapshot(graph);
        let (mut signature, mut first, mut kernels) = (FxHasher::default(), None, 0);
        for leaf in nodes.iter().flat_map(|node| node.leaves()) {
            leaf.work.kinds().hash(&mut signature);
            if let Work::Launch { kernel, .. } = leaf.work {
                let launchable = &self.launchables[kernel];
                launchable.name.as_ref().ok_or(launchable.handle).hash(&mut signature);
                first.get_or_insert(kernel);
                kernels += 1;
            }
        }
        let launchable = self.launchables.add_graph(exec, signature.finish(), first, kernels);
        self.graphs.instantiate(exec, nodes, launchable);
    }

    fn destroy_exec(&mut self, exec: u64) {
        if let Some(exec) = self.graphs.execs.remove(&exec) {
            self.launchables.retire(exec.launchable);
        }
    }

    pub(crate) fn launch_graph(&mut self, step: &mut Step, handle: u64, stream_handle: u64) {
        let stream = self.stream(step, stream_handle);
        if self.is_capturing(stream) {
            return self.capture(&step.site, stream, Work::Opaque);
        }
        if !self.graphs.execs.contains_key(&handle) {
            self.instantiate(handle, 0);
        }
        let Some(mut exec) = self.graphs.execs.remove(&handle) else { return };
        self.streams.depend(stream, exec.latest_end);
        let start = self.streams.submit(stream);
        self.submit_launch(&step.site, exec.launchable, start, &Launch::default());
        self.communicate_by_graph(step);
        for number in 1..exec.plan.branches {
            let branch = self.streams.branch(stream, number);
            self.streams.depend(branch, start);
        }
        self.graphs.knows_edges = exec.plan.knows_edges;
        let (mut uncertain, mut ends) = (false, Vec::with_capacity(exec.plan.stages.len()));
        for stage in &exec.plan.stages {
            let ((work, in_doubt), branch) = (exec.work_at(stage.leaf), self.streams.branch(stream, stage.branch));
            uncertain |= in_doubt || matches!(work, Work::Opaque);
            stage.joins.iter().for_each(|&other| self.streams.depend(branch, ends[other]));
            let position = self.streams.submit(branch);
            self.graphs.running.extend(exec.captured_at(stage.leaf).map(|site| (position, site.clone())));
            self.run_work(step, position, work, in_doubt);
            ends.push(self.streams.latest(branch));
        }
        for number in 1..exec.plan.branches {
            let branch = self.streams.branch(stream, number);
            self.streams.depend(stream, self.streams.latest(branch));
        }
        self.graphs.running.clear();
        if uncertain {
            self.memory.pointers.clear();
            self.kernel_may_use(step);
        }
        step.totals.graph_launches += 1;
        step.note(stream_handle, || Submitted::Graph { first_symbol: self.launchables[exec.launchable].name.clone() });
        step.totals.uncertain_graph_launches += u64::from(uncertain);
        step.totals.doubts.extend((!exec.plan.knows_edges).then_some(Doubt::UnknownEdges));
        step.totals.doubts.extend(exec.plan.shares_branches.then_some(Doubt::TooTangled));
        step.totals.unseen.extend((self.probes.are_in_use() && self.memory.has_freed).then_some(Unseen::GraphBounds));
        step.totals.unseen.extend(self.memory.has_declared_pools().then_some(Unseen::PoolRegions));
        exec.latest_end = self.streams.submit_launch(stream, exec.launchable, &step.site);
        self.faults.latest_launch = Some((exec.launchable, exec.latest_end, step.site.number));
        self.graphs.execs.insert(handle, exec);
    }

    /// While a graph is being launched, the call that captured its node at `position`.
    pub fn captured_at(&self, position: StreamPosition) -> Option<&Site> {
        self.graphs.running.iter().rfind(|it| it.0 == position).map(|it| &it.1)
    }

    /// Runs a node, or other work that names no memory.
    pub(crate) fn run_work(&mut self, step: &mut Step, position: StreamPosition, work: &Work, in_doubt: bool) {
        let stream = position.stream();
        if in_doubt || matches!(work, Work::Opaque) {
            self.unwritten.forget_all();
        }
        let via = |bound| if in_doubt { Via::DoubtfulGraph } else { Via::Graph(position, bound) };
        match *work {
            Work::Launch { kernel, ref pointers, evidence, ref parameters, geometry, ref coverage } => {
                self.probes.cover(
                    (&step.site, position),
                    (kernel, parameters),
                    coverage,
                    (&self.launchables, &self.streams),
                );
                self.redzones.launched(kernel, (&step.site, step.call), position, parameters);
                let Geometry { grid, block, shared_bytes } = geometry;
                let launch = Launch { grid, block, shared_bytes, parameters, ..Launch::default() };
                self.note_kernel(step, kernel, &launch, coverage);
                self.usage.sources.passed(parameters);
                self.count_kernel(step, kernel);
                self.memory.find_pointers(parameters);
                self.kernel_may_use(step);
                self.suspect_pointers(step);
                self.race_coverage.see_work(position, &self.streams);
                self.first_uses_of_kernel(step, kernel, &launch, position);
                let operands = pointers.iter().filter(|_| !in_doubt).map(|it| (&it.operand, it.bound.as_deref()));
                self.run_kernel(step, &KernelRun { kernel, parameters, position, in_graph: true, evidence }, operands);
            }
            Work::Copy(ref transfer, ref bound) => drop(self.run_copy(step, transfer, via(bound))),
            Work::Memset(ref memset, ref bound) => self.run_memset(step, memset, via(bound)),
            // It may by now be any event.
            Work::Record(_) | Work::Wait(_) if in_doubt => self.streams.submit_hidden(stream),
            Work::Record(event) => self.record_at(step, event, position),
            Work::Wait(event) => self.wait_at(step, stream, event),
            Work::HostFunction => {
                self.delegated.has_host_functions = true;
                self.streams.signal_host(position, Signal::Other);
            }
            Work::HiddenOrder => self.run_hidden(step, stream),
            Work::Alloc { address, bytes, pool } => {
                self.add_block(step, address, bytes, Kind::Graph, Some(pool), None);
                self.memory.unfinished_allocations.add(address, position, &self.streams);
            }
            Work::Free(address) => self.free_block(step, address, Some(position), true),
            Work::Nothing | Work::Child(_) | Work::Opaque => {}
        }
    }
}

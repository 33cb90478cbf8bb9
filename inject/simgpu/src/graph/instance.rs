//! Executable graphs. An instance is a copy of a graph's nodes, under the same handles.

use std::collections::{BTreeMap, BTreeSet};

use super::nodes::node_type;
use super::{Node, Nodes, edges};
use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, valid};
use crate::export::exports;
use crate::ffi::Out;
use crate::work::{Task, Work};

const AUTO_FREE_ON_LAUNCH: u64 = 1;
const UPLOAD: u64 = 2;
const DEVICE_LAUNCH: u64 = 4;
const ALL_FLAGS: u64 = 0xf;

// CUgraphExecUpdateResult
const UPDATED: u32 = 0;
const TOPOLOGY_CHANGED: u32 = 2;
const NODE_TYPE_CHANGED: u32 = 3;

pub struct Instance {
    nodes: Nodes,
    flags: u64,
}

/// `CUDA_GRAPH_INSTANTIATE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct InstantiateParameters {
    flags: u64,
    upload_stream: Handle,
    error_node: Handle,
    result: u32,
}

/// `CUgraphExecUpdateResultInfo`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct UpdateOutcome {
    pub result: u32,
    pub node: Handle,
    pub from_node: Handle,
}

/// Appends the enabled nodes' tasks, those of child graphs included, each after its dependencies. Fails on a cycle.
fn schedule(nodes: &Nodes, tasks: &mut Vec<Task>) -> Result {
    let later: BTreeSet<_> = edges(nodes).collect();
    let mut waiting: BTreeMap<_, _> = nodes.iter().map(|(&handle, node)| (handle, node.dependencies.len())).collect();
    let mut ready: BTreeSet<_> = waiting.iter().filter(|&(_, &count)| count == 0).map(|(&node, _)| node).collect();
    while let Some(handle) = ready.pop_first() {
        waiting.remove(&handle);
        let node = &nodes[&handle];
        match &node.task.work {
            Work::Child(children) => schedule(children, tasks)?,
            _ => tasks.extend(node.enabled.then(|| node.task.clone())),
        }
        for &(_, next) in later.range((handle, 0)..=(handle, Handle::MAX)) {
            if *waiting.entry(next).and_modify(|count| *count -= 1).or_default() == 0 {
                ready.insert(next);
            }
        }
    }
    valid(waiting.is_empty())
}

/// Pairs nodes in the order of their creation, and says whether `new` can take the place of `old`.
fn compare(old: &Nodes, new: &Nodes) -> UpdateOutcome {
    let outcome = |result, node| UpdateOutcome { result, node, from_node: 0 };
    if old.len() != new.len() {
        return outcome(TOPOLOGY_CHANGED, 0);
    }
    let partners: BTreeMap<_, _> = old.keys().zip(new.keys()).collect();
    for (old, (&handle, new)) in old.values().zip(new) {
        if !old.dependencies.iter().map(|dependency| partners[dependency]).eq(&new.dependencies) {
            return outcome(TOPOLOGY_CHANGED, handle);
        }
        let result = match (&old.task.work, &new.task.work) {
            (Work::Child(old), Work::Child(new)) => compare(old, new).result,
            (old, new) if node_type(old) != node_type(new) => NODE_TYPE_CHANGED,
            _ => UPDATED,
        };
        if result != UPDATED {
            return outcome(result, handle);
        }
    }
    outcome(UPDATED, 0)
}

impl Driver {
    pub(super) fn instance_node(&mut self, instance: Handle, node: Handle) -> Result<&mut Node> {
        self.instances.get_mut(instance)?.nodes.get_mut(&node).ok_or(Error::INVALID_VALUE)
    }

    fn switchable_node(&mut self, instance: Handle, node: Handle) -> Result<&mut Node> {
        let node = self.instance_node(instance, node)?;
        valid(matches!(node.task.work, Work::Kernel(_) | Work::Copy(_) | Work::Fill(_)))?;
        Ok(node)
    }

    fn update_instance(&mut self, instance: Handle, graph: Handle, report: impl Fn(UpdateOutcome) -> Result) -> Result {
        let (old, new) = (&mut self.instances.get_mut(instance)?.nodes, &self.graphs.get(graph)?.nodes);
        let outcome = compare(old, new);
        report(outcome)?;
        if outcome.result != UPDATED {
            return Err(Error::GRAPH_EXEC_UPDATE_FAILURE);
        }
        old.values_mut().zip(new.values()).for_each(|(old, new)| old.task = new.task.clone());
        Ok(())
    }
}

exports!(
    #[export(cuGraphInstantiateWithFlags = 11040)]
    fn instantiate(gpu: &mut Driver, out: Out<Handle>, graph: Handle, flags: u64) -> Result {
        valid(flags <= ALL_FLAGS && flags & UPLOAD == 0)?;
        if flags & DEVICE_LAUNCH != 0 {
            return Err(Error::NOT_SUPPORTED.because("launching a graph from a kernel is not simulated"));
        }
        let nodes = gpu.graphs.get(graph)?.nodes.clone();
        schedule(&nodes, &mut Vec::new())?;
        out.set_with(|| Ok(gpu.instances.add(Instance { nodes, flags })))
    }

    #[export(cuGraphInstantiate = 10000, cuGraphInstantiate_v2 = 11000)]
    fn instantiate_with_log(
        gpu: &mut Driver,
        out: Out<Handle>,
        graph: Handle,
        error_node: Out<Handle>,
        log: Out<u8>,
        log_capacity: usize,
    ) -> Result {
        error_node.set_optional(0);
        if log_capacity > 0 {
            log.set_optional(0);
        }
        instantiate(gpu, out, graph, 0)
    }

    #[export(cuGraphInstantiateWithParams / cuGraphInstantiateWithParams_ptsz = 12000)]
    fn instantiate_with_parameters(
        gpu: &mut Driver,
        out: Out<Handle>,
        graph: Handle,
        parameters: Out<InstantiateParameters>,
    ) -> Result {
        let request = parameters.get()?;
        if request.flags & UPLOAD != 0 {
            gpu.open_uncaptured_stream(request.upload_stream)?;
        }
        let outcome = instantiate(gpu, out, graph, request.flags & !UPLOAD);
        parameters.set(InstantiateParameters { error_node: 0, result: outcome.is_err().into(), ..request })?;
        outcome
    }

    #[export(cuGraphExecDestroy = 10000)]
    fn destroy(gpu: &mut Driver, instance: Handle) -> Result {
        gpu.instances.remove(instance).map(drop)
    }

    #[export(cuGraphExecGetFlags = 12000)]
    fn get_flags(gpu: &mut Driver, instance: Handle, out: Out<u64>) -> Result {
        out.set(gpu.instances.get(instance)?.flags)
    }

    #[export(cuGraphUpload / cuGraphUpload_ptsz = 11010)]
    fn upload(gpu: &mut Driver, instance: Handle, stream: Handle) -> Result {
        gpu.instances.get(instance)?;
        gpu.open_uncaptured_stream(stream).map(drop)
    }

    #[export(cuGraphLaunch / cuGraphLaunch_ptsz = 10000)]
    fn launch(gpu: &mut Driver, instance: Handle, stream: Handle) -> Result {
        let stream = gpu.open_uncaptured_stream(stream)?;
        let instance = gpu.instances.get(instance)?;
        let mut tasks = Vec::new();
        schedule(&instance.nodes, &mut tasks)?;
        for task in &mut tasks {
            if task.context == 0 {
                task.context = stream.context;
            }
            gpu.contexts.get(task.context).or(Err(Error::CONTEXT_IS_DESTROYED))?;
            if let Work::Allocate(start) = task.work {
                valid(gpu.space.holding(start).is_none() || instance.flags & AUTO_FREE_ON_LAUNCH != 0)?;
            }
        }
        gpu.mark_busy(stream, &tasks)?;
        gpu.queue.extend(tasks);
        Ok(())
    }

    #[export(cuGraphExecUpdate_v2 = 12000)]
    fn update(gpu: &mut Driver, instance: Handle, graph: Handle, out: Out<UpdateOutcome>) -> Result {
        gpu.update_instance(instance, graph, |outcome| out.set(outcome))
    }

    #[export(cuGraphExecUpdate = 10020)]
    fn update_v1(gpu: &mut Driver, instance: Handle, graph: Handle, node: Out<Handle>, result: Out<u32>) -> Result {
        gpu.update_instance(instance, graph, |outcome| {
            node.set_optional(outcome.node);
            result.set(outcome.result)
        })
    }

    #[export(cuGraphNodeSetEnabled = 11060)]
    fn set_enabled(gpu: &mut Driver, instance: Handle, node: Handle, enabled: u32) -> Result {
        gpu.switchable_node(instance, node)?.enabled = enabled != 0;
        Ok(())
    }

    #[export(cuGraphNodeGetEnabled = 11060)]
    fn get_enabled(gpu: &mut Driver, instance: Handle, node: Handle, out: Out<u32>) -> Result {
        out.set(gpu.switchable_node(instance, node)?.enabled.into())
    }
);

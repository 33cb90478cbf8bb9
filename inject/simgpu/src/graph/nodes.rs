//! What a graph's nodes do: adding each kind, and changing it in a graph or in an instance.

use super::Node;
use crate::copy::shaped::Copy3D;
use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, valid};
use crate::export::exports;
use crate::ffi::{In, Out};
use crate::fill::Fill;
use crate::launch::LaunchRequest;
use crate::memory::pool::PoolProperties;
use crate::memory::space::{Kind, Owner};
use crate::work::{HostFunction, Task, Work};

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct KernelNode {
    pub request: LaunchRequest,
    /// Used if the request has no function.
    pub kernel: Handle,
    pub context: Handle,
}

/// `CUDA_MEMSET_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FillNode {
    pub address: u64,
    pub pitch: u64,
    pub value: u32,
    pub element_size: u32,
    pub width: u64,
    pub height: u64,
}

/// `CUDA_HOST_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct HostNode {
    pub function: Option<extern "C" fn(usize)>,
    pub data: usize,
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct AllocationNode {
    properties: PoolProperties,
    other_properties: [u8; 56],
    peers: usize,
    peer_count: usize,
    len: u64,
    address: u64,
}

/// The `CUgraphNodeType`.
pub fn node_type(work: &Work) -> u32 {
    match work {
        Work::Kernel(_) => 0,
        Work::Copy(_) => 1,
        Work::Fill(_) => 2,
        Work::Host(_) => 3,
        Work::Child(_) => 4,
        Work::Empty => 5,
        Work::WaitForEvent => 6,
        Work::RecordEvent(_) => 7,
        Work::Allocate(_) => 10,
        Work::Free(_) => 11,
    }
}

/// A task that runs in whichever context launches the graph.
fn anywhere(work: Work) -> Task {
    Task { context: 0, work }
}

fn host_task(node: In<HostNode>) -> Result<Task> {
    let HostNode { function, data } = node.get()?;
    Ok(anywhere(Work::Host(HostFunction::Plain { function: function.ok_or(Error::INVALID_VALUE)?, data })))
}

impl Node {
    fn replace(&mut self, task: Task) -> Result {
        valid(node_type(&task.work) == node_type(&self.task.work))?;
        self.task = task;
        Ok(())
    }
}

impl Driver {
    fn kernel_task(&mut self, node: In<KernelNode>) -> Result<Task> {
        let KernelNode { mut request, kernel, context } = node.get()?;
        if request.function == 0 {
            request.function = kernel;
        }
        self.launch_task(request, context)
    }

    fn launch_task(&mut self, request: LaunchRequest, kernel_context: Handle) -> Result<Task> {
        let context = self.context_for_launch(request.function, kernel_context)?;
        Ok(Task { context, work: Work::Kernel(self.prepare_launch(request, context)?) })
    }

    fn kernel_node(&mut self, node: Handle) -> Result<KernelNode> {
        let Task { context, work: Work::Kernel(launch) } = &self.node_mut(node)?.task else {
            return Err(Error::INVALID_VALUE);
        };
        Ok(KernelNode { request: launch.request(), kernel: launch.kernel, context: *context })
    }

    fn copy_task(&mut self, copy: In<Copy3D>, context: Handle) -> Result<Task> {
        let transfer = copy.get()?.transfer()?;
        transfer.check(&self.space)?;
        Ok(Task { context: self.context_or_current(context)?, work: Work::Copy(transfer) })
    }

    fn fill_task(&mut self, node: In<FillNode>, context: Handle) -> Result<Task> {
        let FillNode { address, pitch, value, element_size, width, height } = node.get()?;
        valid(matches!(element_size, 1 | 2 | 4))?;
        let fill = Fill { address, pitch, element_size: element_size.into(), value: value.into(), width, height };
        fill.check(&self.space)?;
        Ok(Task { context: self.context_or_current(context)?, work: Work::Fill(fill) })
    }

    fn child_task(&self, child: Handle) -> Result<Task> {
        Ok(anywhere(Work::Child(self.graphs.get(child)?.copy_nodes()?)))
    }

    fn add_node(&mut self, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, task: Task) -> Result {
        out.set_with(|| self.graphs.get_mut(graph)?.add(task, after.to_vec(count)?))
    }
}

exports!(
    #[export(cuGraphAddKernelNode_v2 = 12000)]
    fn add_kernel(
        gpu: &mut Driver,
        out: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        kernel: In<KernelNode>,
    ) -> Result {
        let task = gpu.kernel_task(kernel)?;
        gpu.add_node(out, graph, after, count, task)
    }

    #[export(cuGraphKernelNodeGetParams_v2 = 12000)]
    fn get_kernel(gpu: &mut Driver, node: Handle, out: Out<KernelNode>) -> Result {
        out.set(gpu.kernel_node(node)?)
    }

    #[export(cuGraphKernelNodeGetParams = 10000)]
    fn get_kernel_v1(gpu: &mut Driver, node: Handle, out: Out<LaunchRequest>) -> Result {
        out.set(gpu.kernel_node(node)?.request)
    }

    #[export(cuGraphKernelNodeSetParams_v2 = 12000)]
    fn set_kernel(gpu: &mut Driver, node: Handle, kernel: In<KernelNode>) -> Result {
        let task = gpu.kernel_task(kernel)?;
        gpu.node_mut(node)?.replace(task)
    }

    #[export(cuGraphExecKernelNodeSetParams_v2 = 12000)]
    fn update_kernel(gpu: &mut Driver, instance: Handle, node: Handle, kernel: In<KernelNode>) -> Result {
        let task = gpu.kernel_task(kernel)?;
        gpu.instance_node(instance, node)?.replace(task)
    }

    #[export(cuGraphAddKernelNode = 10000)]
    fn add_kernel_v1(
        gpu: &mut Driver,
        out: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        request: In<LaunchRequest>,
    ) -> Result {
        let task = gpu.launch_task(request.get()?, 0)?;
        gpu.add_node(out, graph, after, count, task)
    }

    #[export(cuGraphKernelNodeSetParams = 10000)]
    fn set_kernel_v1(gpu: &mut Driver, node: Handle, request: In<LaunchRequest>) -> Result {
        let task = gpu.launch_task(request.get()?, 0)?;
        gpu.node_mut(node)?.replace(task)
    }

    #[export(cuGraphExecKernelNodeSetParams = 10010)]
    fn update_kernel_v1(gpu: &mut Driver, instance: Handle, node: Handle, request: In<LaunchRequest>) -> Result {
        let task = gpu.launch_task(request.get()?, 0)?;
        gpu.instance_node(instance, node)?.replace(task)
    }

    #[export(cuGraphAddMemcpyNode = 10000)]
    fn add_copy(
        gpu: &mut Driver,
        out: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        copy: In<Copy3D>,
        context: Handle,
    ) -> Result {
        let task = gpu.copy_task(copy, context)?;
        gpu.add_node(out, graph, after, count, task)
    }

    #[export(cuGraphMemcpyNodeSetParams = 10000)]
    fn set_copy(gpu: &mut Driver, node: Handle, copy: In<Copy3D>) -> Result {
        let context = gpu.node_mut(node)?.task.context;
        let task = gpu.copy_task(copy, context)?;
        gpu.node_mut(node)?.replace(task)
    }

    #[export(cuGraphExecMemcpyNodeSetParams = 10020)]
    fn update_copy(gpu: &mut Driver, instance: Handle, node: Handle, copy: In<Copy3D>, context: Handle) -> Result {
        let task = gpu.copy_task(copy, context)?;
        gpu.instance_node(instance, node)?.replace(task)
    }

    #[export(cuGraphAddMemsetNode = 10000)]
    fn add_fill(
        gpu: &mut Driver,
        out: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        fill: In<FillNode>,
        context: Handle,
    ) -> Result {
        let task = gpu.fill_task(fill, context)?;
        gpu.add_node(out, graph, after, count, task)
    }

    #[export(cuGraphMemsetNodeSetParams = 10000)]
    fn set_fill(gpu: &mut Driver, node: Handle, fill: In<FillNode>) -> Result {
        let context = gpu.node_mut(node)?.task.context;
        let task = gpu.fill_task(fill, context)?;
        gpu.node_mut(node)?.replace(task)
    }

    #[export(cuGraphExecMemsetNodeSetParams = 10020)]
    fn update_fill(gpu: &mut Driver, instance: Handle, node: Handle, fill: In<FillNode>, context: Handle) -> Result {
        let task = gpu.fill_task(fill, context)?;
        gpu.instance_node(instance, node)?.replace(task)
    }

    #[export(cuGraphAddHostNode = 10000)]
    fn add_host(
        gpu: &mut Driver,
        out: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        host: In<HostNode>,
    ) -> Result {
        let task = host_task(host)?;
        gpu.add_node(out, graph, after, count, task)
    }

    #[export(cuGraphHostNodeSetParams = 10000)]
    fn set_host(gpu: &mut Driver, node: Handle, host: In<HostNode>) -> Result {
        let task = host_task(host)?;
        gpu.node_mut(node)?.replace(task)
    }

    #[export(cuGraphExecHostNodeSetParams = 10020)]
    fn update_host(gpu: &mut Driver, instance: Handle, node: Handle, host: In<HostNode>) -> Result {
        let task = host_task(host)?;
        gpu.instance_node(instance, node)?.replace(task)
    }

    #[export(cuGraphAddChildGraphNode = 10000)]
    fn add_child(
        gpu: &mut Driver,
        out: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        child: Handle,
    ) -> Result {
        let task = gpu.child_task(child)?;
        gpu.add_node(out, graph, after, count, task)
    }

    #[export(cuGraphExecChildGraphNodeSetParams = 11010)]
    fn update_child(gpu: &mut Driver, instance: Handle, node: Handle, child: Handle) -> Result {
        let task = gpu.child_task(child)?;
        gpu.instance_node(instance, node)?.replace(task)
    }

    #[export(cuGraphAddEmptyNode = 10000)]
    fn add_empty(gpu: &mut Driver, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize) -> Result {
        gpu.add_node(out, graph, after, count, anywhere(Work::Empty))
    }

    #[export(cuGraphAddEventRecordNode = 11010)]
    fn add_record(
        gpu: &mut Driver,
        out: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        event: Handle,
    ) -> Result {
        gpu.events.get(event)?;
        gpu.add_node(out, graph, after, count, anywhere(Work::RecordEvent(event)))
    }

    #[export(cuGraphAddEventWaitNode = 11010)]
    fn add_wait(
        gpu: &mut Driver,
        out: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        event: Handle,
    ) -> Result {
        gpu.events.get(event)?;
        gpu.add_node(out, graph, after, count, anywhere(Work::WaitForEvent))
    }

    #[export(cuGraphAddMemAllocNode = 11040)]
    fn add_allocation(
        gpu: &mut Driver,
        out: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        node: Out<AllocationNode>,
    ) -> Result {
        let request = node.get()?;
        valid(request.len > 0)?;
        if request.peer_count != 0 {
            return Err(Error::NOT_SUPPORTED.because("peer access to a graph's allocation is not simulated"));
        }
        let owner = Owner { context: 0, device: request.properties.location.device()? };
        let address = gpu.space.reserve(request.len, Kind::Graph, owner)?;
        let added = gpu.add_node(out, graph, after, count, anywhere(Work::Allocate(address)));
        added.inspect_err(|_| gpu.space.remove(address))?;
        node.set(AllocationNode { address, ..request })
    }

    #[export(cuGraphAddMemFreeNode = 11040)]
    fn add_free(
        gpu: &mut Driver,
        out: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        address: u64,
    ) -> Result {
        valid(gpu.space.starting_at(address)?.kind == Kind::Graph)?;
        gpu.add_node(out, graph, after, count, anywhere(Work::Free(address)))
    }

    #[export(cuGraphNodeGetType = 10000)]
    fn get_type(gpu: &mut Driver, node: Handle, out: Out<u32>) -> Result {
        out.set(node_type(&gpu.node_mut(node)?.task.work))
    }
);

//! Kernel launches: checking them, packing their parameters, and handing them to the interpreter.

use std::sync::Arc;

use crate::device::{MAX_BLOCK, MAX_GRID, MULTIPROCESSORS};
use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, ensure, valid};
use crate::exec::{FaultKind, GlobalMemory, KernelInfo, Launch, Program, Region};
use crate::export::exports;
use crate::ffi::In;
use crate::memory::Access;
use crate::memory::heap::Heap;
use crate::memory::space::ALIGNMENT;
use crate::work::Work;

// The keys of `extra`.
const END: usize = 0;
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;

// CUlaunchAttributeID. The others are hints, or allow an overlap that never happens here.
const COOPERATIVE: u32 = 2;
const CLUSTER_DIMENSION: u32 = 4;
const PROGRAMMATIC_EVENT: u32 = 7;
const COMPLETION_EVENT: u32 = 12;
const DEVICE_UPDATABLE_NODE: u32 = 13;

/// `CUDA_KERNEL_NODE_PARAMS_v1`, which holds just what every launch needs.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LaunchRequest {
    pub function: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub arguments: In<In<u8>>,
    pub extra: In<In<u8>>,
}

/// `CUlaunchAttribute`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Attribute {
    pub id: u32,
    pub padding: u32,
    pub value: [u32; 16],
}

/// `CUlaunchConfig`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Config {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: Handle,
    pub attributes: In<Attribute>,
    pub attribute_count: u32,
}

/// A checked launch, which needs nothing more from the caller.
#[derive(Clone)]
pub struct KernelLaunch {
    program: Arc<Program>,
    index: usize,
    global_addresses: Arc<[u64]>,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    /// The `CUfunction`, and the `CUkernel` if the caller gave one.
    function: Handle,
    pub kernel: Handle,
    parameters: Arc<Parameters>,
    /// How many of its blocks the device holds at a time.
    resident_blocks: u32,
}

struct Parameters {
    packed: Vec<u8>,
    /// The address of each in `packed`.
    addresses: Vec<usize>,
}

impl KernelLaunch {
    /// Its pointers last as long as the launch.
    pub fn request(&self) -> LaunchRequest {
        let &Self { function, grid, block, shared_bytes, .. } = self;
        let arguments = In::of(self.parameters.addresses.as_ptr()).cast();
        LaunchRequest { function, grid, block, shared_bytes, arguments, extra: In::NULL }
    }

    /// An error is the fault that the context gets.
    pub fn run(&self, gpu: &mut Driver, context: Handle) -> Result {
        let launch = Launch {
            kernel: self.index,
            grid: self.grid,
            block: self.block,
            dynamic_shared_bytes: self.shared_bytes,
            parameters: &self.parameters.packed,
            global_addresses: &self.global_addresses,
        };
        let (outcome, counts) = self.program.run(&launch, &mut ContextMemory { gpu, context });
        gpu.knobs.record(&self.program.kernels()[self.index].name, &counts);
        outcome.map_err(|fault| {
            let error = match fault.kind {
                FaultKind::IllegalAddress => Error::ILLEGAL_ADDRESS,
                FaultKind::MisalignedAddress => Error::MISALIGNED_ADDRESS,
                FaultKind::IllegalInstruction => Error::ILLEGAL_INSTRUCTION,
                FaultKind::Trap => Error::LAUNCH_FAILED,
            };
            error.because(fault.message)
        })
    }
}

/// The memory that one context's kernels can reach.
struct ContextMemory<'a> {
    gpu: &'a mut Driver,
    context: Handle,
}

// SAFETY: a live allocation has `len` bytes at `host`, its padding lies on the page of its last byte, and the borrow
// of the driver keeps it live for the launch. The heap lasts as long as its context.
unsafe impl GlobalMemory for ContextMemory<'_> {
    fn region(&mut self, address: u64) -> Option<Region> {
        let Some(allocation) = self.gpu.space.holding_or_padding(address) else {
            return self.gpu.contexts.get(self.context).ok()?.heap.as_ref().map(Heap::region);
        };
        let access = self.gpu.kernel_access(self.context, allocation);
        (access != Access::None).then_some(Region {
            start: allocation.start,
            len: allocation.end().next_multiple_of(ALIGNMENT) - allocation.start,
            host: allocation.host as *mut u8,
            writable: access == Access::ReadWrite,
        })
    }

    fn malloc(&mut self, size: u64) -> Option<u64> {
        let context = self.gpu.contexts.get_mut(self.context).ok()?;
        if context.heap.is_none() {
            context.heap = Heap::new(context.heap_limit(), &mut self.gpu.space.addresses);
        }
        context.heap.as_mut()?.malloc(size)
    }

    fn free(&mut self, address: u64) -> bool {
        let heap = self.gpu.contexts.get_mut(self.context).ok().and_then(|context| context.heap.as_mut());
        heap.is_some_and(|heap| heap.free(address))
    }
}

fn volume(size: [u32; 3]) -> u64 {
    size.into_iter().map(u64::from).fold(1, u64::saturating_mul)
}

pub fn no_clusters() -> Error {
    Error::NOT_SUPPORTED.because("thread block clusters are not simulated")
}

fn buffer_in_extra(extra: In<In<u8>>, needed: usize) -> Result<Vec<u8>> {
    let (mut buffer, mut size) = (In::NULL, 0);
    for index in (0..).step_by(2) {
        match extra.at(index)?.address() {
            END => break,
            BUFFER_POINTER => buffer = extra.at(index + 1)?,
            BUFFER_SIZE => size = extra.at(index + 1)?.cast::<usize>().get()?,
            _ => return Err(Error::INVALID_VALUE),
        }
    }
    valid(size >= needed)?;
    buffer.to_vec(needed)
}

impl LaunchRequest {
    fn pack_parameters(&self, kernel: &KernelInfo) -> Result<Vec<u8>> {
        let len = kernel.parameters.iter().map(|&(offset, size)| (offset + size) as usize).max().unwrap_or(0);
        if !self.extra.is_null() {
            valid(self.arguments.is_null())?;
            return buffer_in_extra(self.extra, len);
        }
        let mut packed = vec![0; len];
        for (index, &(offset, size)) in kernel.parameters.iter().enumerate() {
            let argument = self.arguments.at(index)?.to_vec(size as usize)?;
            packed[offset as usize..][..argument.len()].copy_from_slice(&argument);
        }
        Ok(packed)
    }
}

impl Driver {
    /// The context of a `CUfunction`; for a `CUkernel`, which has none, `kernel_context` or else the current one.
    pub fn context_for_launch(&mut self, function: Handle, kernel_context: Handle) -> Result<Handle> {
        if self.kernels.get(function).is_ok() {
            return self.context_or_current(kernel_context);
        }
        Ok(self.modules.get(self.functions.get(function)?.module)?.context)
    }

    pub fn prepare_launch(&mut self, request: LaunchRequest, context: Handle) -> Result<KernelLaunch> {
        let LaunchRequest { function: mut handle, grid, block, shared_bytes, .. } = request;
        if self.kernels.get(handle).is_ok() {
            handle = self.function_of(handle, context)?;
        }
        let function = self.functions.get(handle)?;
        let (module, entry) = (self.modules.get(function.module)?, &function.entry);
        ensure(module.context == context, Error::INVALID_HANDLE)?;

        let fits = |size: [u32; 3], limit: [u32; 3]| (0..3).all(|axis| (1..=limit[axis]).contains(&size[axis]));
        valid(fits(grid, MAX_GRID) && fits(block, MAX_BLOCK))?;
        ensure(!entry.lacks_resources || volume(block) == 1, Error::LAUNCH_OUT_OF_RESOURCES)?;
        valid(volume(block) <= entry.max_threads().into() && shared_bytes <= entry.max_dynamic_shared_bytes)?;
        let info = entry.info();
        if let Some(why) = &info.refusal {
            return Err(Error::NOT_SUPPORTED.because(format_args!("cannot run kernel {}: {why}", info.name)));
        }
        let packed = request.pack_parameters(info)?;
        let addresses = info.parameters.iter().map(|&(offset, _)| packed.as_ptr() as usize + offset as usize).collect();
        Ok(KernelLaunch {
            program: Arc::clone(&entry.program),
            index: entry.index,
            global_addresses: Arc::clone(&module.global_addresses),
            grid,
            block,
            shared_bytes,
            function: handle,
            kernel: if handle == request.function { 0 } else { request.function },
            parameters: Arc::new(Parameters { packed, addresses }),
            resident_blocks: entry.resident_blocks(volume(block) as u32, shared_bytes.into()) * MULTIPROCESSORS,
        })
    }

    fn launch(&mut self, request: LaunchRequest, stream: Handle, cooperative: bool) -> Result {
        let stream = self.open_stream(stream)?;
        // A GPU takes a `CUfunction` on its own stream under another context of its device. Two devices are untried.
        if self.functions.get(request.function).is_ok() {
            let devices = [self.current_context()?, stream.context].map(|it| self.contexts.get(it).map(|it| it.device));
            ensure(devices[0] == devices[1], Error::INVALID_HANDLE)?;
        }
        let launch = self.prepare_launch(request, stream.context)?;
        ensure(
            !cooperative || volume(launch.grid) <= launch.resident_blocks.into(),
            Error::COOPERATIVE_LAUNCH_TOO_LARGE,
        )?;
        self.submit(stream, Work::Kernel(launch))?;
        if self.knobs.launches_block { self.contexts.get_mut(stream.context)?.wait() } else { Ok(()) }
    }
}

exports!(
    #[export(cuLaunchKernel / cuLaunchKernel_ptsz = 4000)]
    fn launch_plain(
        gpu: &mut Driver,
        function: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared_bytes: u32,
        stream: Handle,
        arguments: In<In<u8>>,
        extra: In<In<u8>>,
    ) -> Result {
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        gpu.launch(LaunchRequest { function, grid, block, shared_bytes, arguments, extra }, stream, false)
    }

    #[export(cuLaunchCooperativeKernel / cuLaunchCooperativeKernel_ptsz = 9000)]
    fn launch_cooperative(
        gpu: &mut Driver,
        function: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared_bytes: u32,
        stream: Handle,
        arguments: In<In<u8>>,
    ) -> Result {
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        gpu.launch(LaunchRequest { function, grid, block, shared_bytes, arguments, extra: In::NULL }, stream, true)
    }

    #[export(cuLaunchKernelEx / cuLaunchKernelEx_ptsz = 11060)]
    fn launch_configured(
        gpu: &mut Driver,
        config: In<Config>,
        function: Handle,
        arguments: In<In<u8>>,
        extra: In<In<u8>>,
    ) -> Result {
        let Config { grid, block, shared_bytes, stream, attributes, attribute_count } = config.get()?;
        let mut cooperative = false;
        for Attribute { id, value, .. } in attributes.to_vec(attribute_count as usize)? {
            match id {
                COOPERATIVE => cooperative = value[0] != 0,
                CLUSTER_DIMENSION if value[..3].iter().any(|&size| size > 1) => return Err(no_clusters()),
                PROGRAMMATIC_EVENT | COMPLETION_EVENT | DEVICE_UPDATABLE_NODE => {
                    return Err(Error::NOT_SUPPORTED.because(format_args!("launch attribute {id} is not simulated")));
                }
                _ => {}
            }
        }
        gpu.launch(LaunchRequest { function, grid, block, shared_bytes, arguments, extra }, stream, cooperative)
    }
);

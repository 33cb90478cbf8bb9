//! Functions: their names, parameters, attributes and occupancy.

use std::ffi::{CString, c_char};
use std::sync::Arc;

use crate::device::{
    COMPUTE_CAPABILITY, MAX_BLOCKS_PER_MULTIPROCESSOR, MAX_THREADS_PER_BLOCK, MAX_THREADS_PER_MULTIPROCESSOR,
    MULTIPROCESSORS, SHARED_BYTES_PER_BLOCK, SHARED_BYTES_PER_MULTIPROCESSOR, WARP_SIZE,
};
use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, valid};
use crate::exec::{KernelInfo, Program};
use crate::export::exports;
use crate::ffi::Out;
use crate::knobs::Knobs;

// CUfunction_attribute
const MAX_THREADS: u32 = 0;
const STATIC_SHARED_BYTES: u32 = 1;
const REGISTERS: u32 = 4;
const PTX_VERSION: u32 = 5;
const BINARY_VERSION: u32 = 6;
const MAX_DYNAMIC_SHARED_BYTES: u32 = 8;
const SHARED_CARVEOUT: u32 = 9;
const ATTRIBUTE_END: u32 = 16;

/// Few enough never to limit a launch.
const NOMINAL_REGISTERS: i32 = 32;
const LOADED: u32 = 1;

/// One kernel of a program, with the attributes that can be set on it.
#[derive(Clone)]
pub struct Entry {
    pub program: Arc<Program>,
    pub index: usize,
    pub name: CString,
    pub max_dynamic_shared_bytes: u32,
    /// As if it needed so many registers that a block can have only one thread.
    pub lacks_resources: bool,
    shared_carveout: i32,
}

pub struct Function {
    pub module: Handle,
    pub entry: Entry,
}

impl Entry {
    pub fn new(program: &Arc<Program>, index: usize, knobs: &Knobs) -> Self {
        let info = &program.kernels()[index];
        Self {
            program: Arc::clone(program),
            index,
            name: CString::new(info.name.as_str()).unwrap_or_default(),
            max_dynamic_shared_bytes: SHARED_BYTES_PER_BLOCK.saturating_sub(info.shared_bytes),
            lacks_resources: knobs.refuse_launch.as_ref().is_some_and(|text| info.name.contains(text)),
            shared_carveout: -1,
        }
    }

    pub fn info(&self) -> &KernelInfo {
        &self.program.kernels()[self.index]
    }

    pub fn max_threads(&self) -> u32 {
        self.info().max_threads.unwrap_or(u32::MAX).min(if self.lacks_resources { 1 } else { MAX_THREADS_PER_BLOCK })
    }

    pub fn describe_parameter(&self, index: usize, offset_out: Out<usize>, size_out: Out<usize>) -> Result {
        let &(offset, size) = self.info().parameters.get(index).ok_or(Error::INVALID_VALUE)?;
        offset_out.set(offset as usize)?;
        size_out.set_optional(size as usize);
        Ok(())
    }

    pub fn attribute(&self, attribute: u32) -> Result<i32> {
        valid(attribute < ATTRIBUTE_END)?;
        Ok(match attribute {
            MAX_THREADS => self.max_threads() as i32,
            STATIC_SHARED_BYTES => self.info().shared_bytes as i32,
            REGISTERS => NOMINAL_REGISTERS,
            PTX_VERSION | BINARY_VERSION => COMPUTE_CAPABILITY.0 * 10 + COMPUTE_CAPABILITY.1,
            MAX_DYNAMIC_SHARED_BYTES => self.max_dynamic_shared_bytes as i32,
            SHARED_CARVEOUT => self.shared_carveout,
            _ => 0,
        })
    }

    pub fn set_attribute(&mut self, attribute: u32, value: i32) -> Result {
        let room = SHARED_BYTES_PER_MULTIPROCESSOR.saturating_sub(self.info().shared_bytes) as i32;
        match attribute {
            MAX_DYNAMIC_SHARED_BYTES if (0..=room).contains(&value) => self.max_dynamic_shared_bytes = value as u32,
            SHARED_CARVEOUT if (-1..=100).contains(&value) => self.shared_carveout = value,
            _ => return Err(Error::INVALID_VALUE),
        }
        Ok(())
    }

    /// How many blocks fit one multiprocessor at a time.
    pub fn resident_blocks(&self, threads: u32, dynamic_shared_bytes: u64) -> u32 {
        if threads > self.max_threads() || dynamic_shared_bytes > self.max_dynamic_shared_bytes.into() {
            return 0;
        }
        let shared_bytes = self.info().shared_bytes + dynamic_shared_bytes as u32;
        let by_threads = MAX_THREADS_PER_MULTIPROCESSOR / threads.max(1).next_multiple_of(WARP_SIZE);
        by_threads.min(SHARED_BYTES_PER_MULTIPROCESSOR / shared_bytes.max(1)).min(MAX_BLOCKS_PER_MULTIPROCESSOR)
    }
}

/// A cache preference is a hint, so it is only checked.
pub fn check_cache_config(config: u32) -> Result {
    valid(config <= 3)
}

impl Driver {
    /// Takes a `CUfunction`, or a `CUkernel` cast to one, which then means its function in the current context.
    fn entry_mut(&mut self, mut handle: Handle) -> Result<&mut Entry> {
        if self.kernels.get(handle).is_ok() {
            let context = self.working_context()?;
            handle = self.function_of(handle, context)?;
        }
        Ok(&mut self.functions.get_mut(handle)?.entry)
    }
}

exports!(
    #[export(cuFuncGetName = 12030)]
    fn get_name(gpu: &mut Driver, out: Out<*const c_char>, function: Handle) -> Result {
        out.set(gpu.functions.get(function)?.entry.name.as_ptr())
    }

    #[export(cuFuncGetParamInfo = 12040)]
    fn get_parameter(gpu: &mut Driver, function: Handle, index: usize, offset: Out<usize>, size: Out<usize>) -> Result {
        if let Ok(context) = gpu.current_context() {
            gpu.contexts.get(context)?.check()?;
        }
        gpu.functions.get(function)?.entry.describe_parameter(index, offset, size)
    }

    #[export(cuFuncGetModule = 11000)]
    fn get_module(gpu: &mut Driver, out: Out<Handle>, function: Handle) -> Result {
        out.set(gpu.functions.get(function)?.module)
    }

    #[export(cuFuncIsLoaded = 12040)]
    fn is_loaded(gpu: &mut Driver, out: Out<u32>, function: Handle) -> Result {
        gpu.functions.get(function)?;
        out.set(LOADED)
    }

    #[export(cuFuncLoad = 12040)]
    fn load(gpu: &mut Driver, function: Handle) -> Result {
        gpu.functions.get(function).map(drop)
    }

    #[export(cuFuncGetAttribute = 2020)]
    fn get_attribute(gpu: &mut Driver, out: Out<i32>, attribute: u32, function: Handle) -> Result {
        out.set(gpu.entry_mut(function)?.attribute(attribute)?)
    }

    #[export(cuFuncSetAttribute = 9000)]
    fn set_attribute(gpu: &mut Driver, function: Handle, attribute: u32, value: i32) -> Result {
        gpu.entry_mut(function)?.set_attribute(attribute, value)
    }

    #[export(cuFuncSetCacheConfig = 3000)]
    fn set_cache_config(gpu: &mut Driver, function: Handle, config: u32) -> Result {
        gpu.entry_mut(function)?;
        check_cache_config(config)
    }

    #[export(cuOccupancyMaxActiveBlocksPerMultiprocessor = 6050)]
    fn active_blocks(gpu: &mut Driver, out: Out<u32>, function: Handle, threads: i32, shared_bytes: u64) -> Result {
        valid(threads > 0)?;
        out.set(gpu.entry_mut(function)?.resident_blocks(threads as u32, shared_bytes))
    }

    #[export(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags = 7000)]
    fn active_blocks_with_flags(
        gpu: &mut Driver,
        out: Out<u32>,
        function: Handle,
        threads: i32,
        shared_bytes: u64,
        flags: u32,
    ) -> Result {
        valid(flags <= 1)?;
        active_blocks(gpu, out, function, threads, shared_bytes)
    }

    #[export(cuOccupancyAvailableDynamicSMemPerBlock = 10020)]
    fn available_shared_bytes(gpu: &mut Driver, out: Out<u64>, function: Handle, blocks: i32, threads: i32) -> Result {
        let entry = gpu.entry_mut(function)?;
        valid(blocks > 0 && threads > 0 && blocks as u32 <= entry.resident_blocks(threads as u32, 0))?;
        let share = SHARED_BYTES_PER_MULTIPROCESSOR / blocks as u32 - entry.info().shared_bytes;
        out.set(share.min(entry.max_dynamic_shared_bytes).into())
    }

    /// Takes the lock only to find the function, as `shared_bytes_for` is the caller's code.
    #[export(cuOccupancyMaxPotentialBlockSize = 6050)]
    fn best_block_size(
        blocks_out: Out<u32>,
        threads_out: Out<u32>,
        function: Handle,
        shared_bytes_for: Option<extern "C" fn(i32) -> u64>,
        shared_bytes: u64,
        limit: i32,
    ) -> Result {
        let mut found = None;
        crate::driver::enter(0, &mut |gpu| gpu.entry_mut(function).map(|entry| found = Some(entry.clone())))?;
        let entry = found.ok_or(Error::INVALID_HANDLE)?;
        valid(limit >= 0)?;
        let limit = if limit == 0 { entry.max_threads() } else { entry.max_threads().min(limit as u32) };
        let sizes = (WARP_SIZE..limit).step_by(WARP_SIZE as usize).chain([limit]);
        let candidates = sizes.map(|threads| {
            let shared_bytes = shared_bytes_for.map_or(shared_bytes, |ask| ask(threads as i32));
            (entry.resident_blocks(threads, shared_bytes), threads)
        });
        let best = candidates.filter(|&(blocks, _)| blocks > 0).max_by_key(|(blocks, threads)| blocks * threads);
        let (blocks, threads) = best.unwrap_or_default();
        blocks_out.set(blocks * MULTIPROCESSORS)?;
        threads_out.set(threads)
    }

    #[export(cuOccupancyMaxPotentialBlockSizeWithFlags = 7000)]
    fn best_block_size_with_flags(
        blocks_out: Out<u32>,
        threads_out: Out<u32>,
        function: Handle,
        shared_bytes_for: Option<extern "C" fn(i32) -> u64>,
        shared_bytes: u64,
        limit: i32,
        flags: u32,
    ) -> Result {
        valid(flags <= 1)?;
        best_block_size(blocks_out, threads_out, function, shared_bytes_for, shared_bytes, limit)
    }

    #[export(cuOccupancyMaxActiveClusters = 11070, cuOccupancyMaxPotentialClusterSize = 11070)]
    fn refuse_clusters(_gpu: &mut Driver, _out: Out<i32>, _function: Handle, _config: usize) -> Result {
        Err(crate::launch::no_clusters())
    }
);

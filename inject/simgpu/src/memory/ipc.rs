//! Memory shared between processes. A handle names a memory file by its owner's process id and descriptor.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use super::pages::{Pages, memory_file};
use super::space::{Allocation, Kind};
use crate::driver::Driver;
use crate::error::{Error, Result, ensure, valid};
use crate::export::exports;
use crate::ffi::Out;

const MAGIC: [u8; 8] = *b"cuvetmem";
const LAZY_ENABLE_PEER_ACCESS: u32 = 1;

/// `CUipcMemHandle`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct MemoryHandle {
    magic: [u8; 8],
    process: u32,
    descriptor: i32,
    /// Tells the file from a later one with the same descriptor.
    inode: u64,
    unused: [u64; 5],
}

/// Moves an allocation's bytes into a file, leaving holes for zeros so that untouched memory stays cheap.
fn move_to_file(allocation: &mut Allocation) -> Result<File> {
    static ZEROS: [u8; 4096] = [0; 4096];
    let file = memory_file(allocation.len)?;
    // SAFETY: a plain allocation owns `len` readable bytes at `host`, and the driver's lock keeps writers out.
    let bytes = unsafe { std::slice::from_raw_parts(allocation.host as *const u8, allocation.len as usize) };
    for (index, chunk) in bytes.chunks(ZEROS.len()).enumerate().filter(|(_, chunk)| **chunk != ZEROS[..chunk.len()]) {
        file.write_all_at(chunk, (index * ZEROS.len()) as u64).or(Err(Error::OUT_OF_MEMORY))?;
    }
    allocation.set_pages(Some(Pages::of_file(&file, allocation.len)?));
    Ok(file)
}

fn open_file(handle: MemoryHandle) -> Option<(File, u64)> {
    let path = format!("/proc/{}/fd/{}", handle.process, handle.descriptor);
    let metadata = std::fs::metadata(&path).ok().filter(|metadata| metadata.ino() == handle.inode)?;
    Some((File::options().read(true).write(true).open(path).ok()?, metadata.len()))
}

exports!(
    #[export(cuIpcGetMemHandle = 4010)]
    fn get_handle(gpu: &mut Driver, out: Out<MemoryHandle>, address: u64) -> Result {
        gpu.working_context()?;
        let found = gpu.space.holding(address).filter(|allocation| allocation.kind == Kind::Plain);
        let start = found.ok_or(Error::INVALID_VALUE)?.start;
        let allocation = gpu.space.starting_at_mut(start)?;
        let file = allocation.shared_file.take().map_or_else(|| move_to_file(allocation), Ok)?;
        let file = allocation.shared_file.insert(file);
        out.set(MemoryHandle {
            magic: MAGIC,
            process: std::process::id(),
            descriptor: file.as_raw_fd(),
            inode: file.metadata().or(Err(Error::OPERATING_SYSTEM))?.ino(),
            ..MemoryHandle::default()
        })
    }

    #[export(cuIpcOpenMemHandle = 4010, cuIpcOpenMemHandle_v2 = 11000)]
    fn open(gpu: &mut Driver, out: Out<u64>, handle: MemoryHandle, flags: u32) -> Result {
        out.set_with(|| {
            let owner = gpu.new_owner()?;
            valid(flags <= LAZY_ENABLE_PEER_ACCESS && handle.magic == MAGIC)?;
            ensure(handle.process != std::process::id(), Error::INVALID_CONTEXT)?;
            let (file, len) = open_file(handle).ok_or(Error::INVALID_HANDLE)?;
            let pages = Pages::of_file(&file, len)?;
            let start = gpu.space.reserve(len, Kind::Imported, owner)?;
            gpu.space.starting_at_mut(start)?.set_pages(Some(pages));
            Ok(start)
        })
    }

    #[export(cuIpcCloseMemHandle = 4010)]
    fn close(gpu: &mut Driver, start: u64) -> Result {
        gpu.wait_and_free(start, |kind| kind == Kind::Imported)
    }
);

//! Shares a mapping with other processes, which `cuIpcGetMemHandle` refuses to do.
//!
//! Virtual memory is shared as a file descriptor. So the handle is the shim's own: it names a Unix socket, at which a
//! thread gives the descriptor to whoever knows the block's secret. The process that opens it needs `--guard` too.

use super::super::{STATE, State, release, with_state};
use super::free::unmap_when_idle;
use super::mapping::{Mapping, Owner};
use super::place::FILE_DESCRIPTOR;
use crate::hooks::decode::memory::IMPORTED_BYTES;
use crate::hooks::driver::{Outcome, current_context, output, own};
use crate::hooks::{IpcHandle, Out, Pointer};
use crate::host;
use crate::layers::shared::peek;
use cuvet_traces::CudaErrorKind::{self, InvalidContext, InvalidHandle, InvalidValue, OperatingSystemError};
use rustc_hash::FxHashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

const MAGIC: u64 = u64::from_le_bytes(*b"cuvetipc");
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Sharing {
    /// Names this process's socket, once it has one.
    server: Option<u64>,
    /// By secret: the start of a block that has been exported, or opened, and how many times it has been opened.
    blocks: FxHashMap<u64, (u64, u32)>,
}

impl Sharing {
    pub fn forget(&mut self, start: u64) {
        self.blocks.retain(|_, block| block.0 != start);
    }
}

fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

fn socket(server: u64) -> std::io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("cuvet-guard-{server:016x}"))
}

fn code_of(outcome: Outcome) -> u32 {
    outcome.err().map_or(0, CudaErrorKind::code)
}

pub fn export(out: Pointer<IpcHandle>, address: u64, by_driver: impl FnOnce() -> u32) -> u32 {
    release::share(address, || {
        let export = |state: &mut State| {
            let mapping = state.guard.at(address)?.clone();
            let is_valid = mapping.holds(address, 1) && matches!(mapping.owner, Owner::Context(_));
            let handle = peek(out).filter(|_| is_valid).ok_or(InvalidValue).and_then(|_| state.handle_for(&mapping));
            // SAFETY: the program's place for the handle, which is mapped.
            Some(code_of(handle.map(|handle| unsafe { out.write(handle) })))
        };
        STATE.with(export).flatten().unwrap_or_else(by_driver)
    })
}

impl State {
    fn handle_for(&mut self, mapping: &Mapping) -> Outcome<IpcHandle> {
        let Sharing { server, blocks } = &mut self.guard.sharing;
        *server = server.or_else(start_server);
        let secret = blocks.iter().find(|(_, block)| block.0 == mapping.start).map_or_else(random, |(it, _)| *it);
        blocks.insert(secret, (mapping.start, 0));
        let offset = mapping.start - mapping.base;
        Ok(IpcHandle([MAGIC, server.ok_or(OperatingSystemError)?, secret, mapping.mapped, offset, mapping.bytes, 0, 0]))
    }
}

fn start_server() -> Option<u64> {
    let server = random();
    let listener = UnixListener::bind_addr(&socket(server).ok()?).ok()?;
    let serve = move || {
        listener.incoming().map_while(Result::ok).for_each(|client| _ = answer(client));
        // The program has closed the descriptor, and the number may be another's by now.
        std::mem::forget(listener);
    };
    // The thread inherits a mask with which it takes none of the program's signals.
    host::guarded_deep(|| std::thread::Builder::new().name("cuvet-guard".into()).spawn(serve))?.ok()?;
    Some(server)
}

fn answer(mut client: UnixStream) -> Option<()> {
    let mut secret = [0; 8];
    client.set_read_timeout(Some(PATIENCE / 10)).and_then(|()| client.read_exact(&mut secret)).ok()?;
    let descriptor: i32 = STATE.with(|state| {
        let &(start, _) = state.guard.sharing.blocks.get(&u64::from_le_bytes(secret))?;
        let handle = state.guard.at(start)?.handle?;
        output(|out| own!(cuMemExportToShareableHandle(out, handle, FILE_DESCRIPTOR, 0u64))).ok()
    })??;
    // SAFETY: the driver has made it for this thread alone.
    let descriptor = unsafe { OwnedFd::from_raw_fd(descriptor) };
    // SAFETY: the message is whole, and only read.
    pass(descriptor.as_raw_fd(), |message| unsafe { libc::sendmsg(client.as_raw_fd(), message, libc::MSG_NOSIGNAL) })
        .map(drop)
}

fn fetch(server: u64, secret: u64) -> Option<OwnedFd> {
    let mut server = UnixStream::connect_addr(&socket(server).ok()?).ok()?;
    server.set_read_timeout(Some(PATIENCE)).and_then(|()| server.write_all(&secret.to_le_bytes())).ok()?;
    // SAFETY: the message has room for what it says, and a descriptor that comes in it has no other owner.
    unsafe {
        let descriptor = pass(-1, |message| libc::recvmsg(server.as_raw_fd(), message, libc::MSG_CMSG_CLOEXEC))?;
        Some(OwnedFd::from_raw_fd(descriptor))
    }
}

/// Has `transfer` send or receive one byte with one descriptor, and gives the descriptor that the message then holds.
fn pass(descriptor: i32, transfer: impl FnOnce(*mut libc::msghdr) -> isize) -> Option<i32> {
    #[repr(C)]
    struct Rights(libc::cmsghdr, i32);
    let cmsg_len = size_of::<libc::cmsghdr>() + size_of::<i32>();
    let head = libc::cmsghdr { cmsg_len, cmsg_level: libc::SOL_SOCKET, cmsg_type: libc::SCM_RIGHTS };
    let (mut rights, mut byte) = (Rights(head, descriptor), 0u8);
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: a plain C structure, for which zeros are valid.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
    (message.msg_control, message.msg_controllen) = ((&raw mut rights).cast(), size_of::<Rights>());
    (transfer(&raw mut message) == 1 && rights.1 >= 0).then_some(rights.1)
}

pub fn open(out: Out, IpcHandle(words): IpcHandle, by_driver: impl FnOnce() -> u32) -> u32 {
    let [MAGIC, server, secret, mapped, offset, bytes, ..] = words else { return by_driver() };
    let is_own = STATE.look(|state| state.guard.sharing.server == Some(server)) == Some(true);
    // Not under the lock, which the other process's thread may be waiting for in the same way.
    let descriptor = host::guarded_deep(|| (!is_own).then(|| fetch(server, secret))).flatten();
    let open = |state: &mut State| {
        let descriptor = descriptor.ok_or(InvalidContext)?.ok_or(InvalidHandle)?;
        if let Some((start, opened)) = state.guard.sharing.blocks.get_mut(&secret) {
            *opened += 1;
            return Ok(*start);
        }
        let context = current_context().ok_or(InvalidContext)?;
        let (device, shared) = (state.reader(context)?.device, descriptor.as_raw_fd() as usize);
        let handle = output(|out| own!(cuMemImportFromShareableHandle(out, shared, FILE_DESCRIPTOR)))?;
        let mapping = Mapping::new((handle, mapped), (offset, bytes), (Owner::OtherProcess, context, device))?;
        let start = mapping.start;
        state.guard.sharing.blocks.insert(secret, (start, 1));
        state.guard.add(mapping);
        Ok(start)
    };
    let start = peek(out).ok_or(InvalidValue).and_then(|_| with_state(open).unwrap_or(Err(InvalidContext)));
    IMPORTED_BYTES.set(start.ok().map(|_| bytes));
    // SAFETY: the program's place for the address, which is mapped.
    code_of(start.map(|start| unsafe { out.write(start) }))
}

pub fn close(address: u64, by_driver: impl FnOnce() -> u32) -> u32 {
    let count = |state: &mut State| {
        let (_, opened) = state.guard.sharing.blocks.values_mut().find(|it| it.0 == address && it.1 > 0)?;
        *opened -= 1;
        Some(*opened)
    };
    match STATE.look(count).flatten() {
        Some(0) => unmap_when_idle(address).unwrap_or(0),
        Some(_) => 0,
        None => by_driver(),
    }
}

//! Which system calls take buffers, and which libraries make such calls where the shim cannot lend them the pages.

use crate::elf::Object;
use crate::{arch, stacks};
use libc::c_long;
use std::ffi::CStr;

/// What the kernel does to the memory.
pub const READS: bool = false;
pub const WRITES: bool = true;

/// How a system call names its memory, by the place of an argument.
pub enum Buffers {
    One(usize, bool),
    Vector(usize, bool),
    Message(usize, bool),
    Any,
}

pub fn buffers_of(number: c_long) -> Option<Buffers> {
    Some(match number {
        libc::SYS_read | libc::SYS_pread64 | libc::SYS_recvfrom => Buffers::One(1, WRITES),
        libc::SYS_write | libc::SYS_pwrite64 | libc::SYS_sendto => Buffers::One(1, READS),
        libc::SYS_getrandom => Buffers::One(0, WRITES),
        libc::SYS_readv | libc::SYS_preadv | libc::SYS_preadv2 | libc::SYS_process_vm_readv => {
            Buffers::Vector(1, WRITES)
        }
        libc::SYS_writev | libc::SYS_pwritev | libc::SYS_pwritev2 | libc::SYS_process_vm_writev => {
            Buffers::Vector(1, READS)
        }
        libc::SYS_recvmsg => Buffers::Message(1, WRITES),
        libc::SYS_sendmsg => Buffers::Message(1, READS),
        libc::SYS_sendmmsg
        | libc::SYS_recvmmsg
        | libc::SYS_vmsplice
        | libc::SYS_io_submit
        | libc::SYS_io_uring_enter
        | libc::SYS_io_uring_register => Buffers::Any,
        _ => return None,
    })
}

/// These take a program's buffers only through the functions that the shim wraps.
const RUNTIMES: [&str; 11] = [
    "ld-",
    "libc.so",
    "libc-2",
    "libpthread",
    "librt.",
    "librt-",
    "libgomp",
    "libasan",
    "liblsan",
    "libtsan",
    "libubsan",
];
/// These leave buffers with the kernel, or have another process read them.
const TRANSPORTS: [&str; 7] = ["liburing", "libaio", "libmpi", "libopen-pal", "libuct", "libfabric", "libgasnet"];

/// A general wrapper by which XNNPACK, inside PyTorch, only asks for the processor's matrix unit.
const AMX_REQUEST: &CStr = c"xnn_syscall";

fn is_among(object: &Object, names: &[&str]) -> bool {
    names.iter().any(|it| object.file_name().starts_with(it.as_bytes()))
}

/// Whether it is the C library, an allocator or an interposer. Another library may mean anything by `times` or `link`.
pub fn stands_for_libc(object: &Object) -> bool {
    is_among(object, &RUNTIMES)
        || object.relocations(|initial| initial == b'd').any(|it| it.symbol.name == c"dlsym")
        || object.exports().any(|it| it.name == c"malloc")
}

/// Whether it can hand memory to the kernel unseen.
pub fn bypasses_libc(object: &Object) -> bool {
    let is_harmless = |address| {
        let start = stacks::function_around(object, address).map(|it| it.start);
        start.is_some() && object.exports().any(|it| it.name == AMX_REQUEST && it.definition == start)
    };
    let may_take_buffers = |(address, number)| match number {
        Some(number) => buffers_of(number).is_some(),
        None => !is_harmless(address),
    };
    let calls = |code| arch::system_calls(code, |address| stacks::function_around(object, address).is_some());
    is_among(object, &TRANSPORTS)
        || !is_among(object, &RUNTIMES) && object.code_sections().flat_map(calls).any(may_take_buffers)
}

//! How a program finds the driver's functions, and how the shim learns that the driver is simulated.

use std::ffi::c_char;

use crate::driver::VERSION;
use crate::error::{Error, Result, ensure, valid};
use crate::export::{Export, exports};
use crate::ffi::{In, Out};
use crate::{capture, context, copy, device, driver, error, event, fill, function, graph, launch, library, memory};
use crate::{link, module, stream};

const TABLES: &[&[Export]] = &[
    EXPORTS,
    capture::EXPORTS,
    context::EXPORTS,
    copy::linear::EXPORTS,
    copy::shaped::EXPORTS,
    device::EXPORTS,
    driver::EXPORTS,
    error::EXPORTS,
    event::EXPORTS,
    fill::EXPORTS,
    function::EXPORTS,
    graph::EXPORTS,
    graph::instance::EXPORTS,
    graph::nodes::EXPORTS,
    launch::EXPORTS,
    library::EXPORTS,
    link::EXPORTS,
    memory::host::EXPORTS,
    memory::ipc::EXPORTS,
    memory::plain::EXPORTS,
    memory::pointer::EXPORTS,
    memory::pool::EXPORTS,
    memory::virtual_memory::EXPORTS,
    module::EXPORTS,
    stream::EXPORTS,
];

const PER_THREAD_FLAG: u64 = 2;
const ALL_FLAGS: u64 = 3;
const PER_THREAD_STREAMS_SINCE: i32 = 7000;

const FOUND: u32 = 0;
const SYMBOL_NOT_FOUND: u32 = 1;
const VERSION_NOT_SUFFICIENT: u32 = 2;

/// Its presence tells the shim to mark the trace as simulated.
#[unsafe(no_mangle)]
pub extern "C" fn cuvetSimulatedDriver() -> i32 {
    1
}

fn look_up(name: &[u8], version: i32, flags: u64) -> (*const (), u32) {
    let versions = || {
        let all = TABLES.iter().copied().flatten();
        all.filter(|export| export.symbol.split('_').next().map(str::as_bytes) == Some(name))
    };
    let Some(export) = versions().filter(|export| export.since <= version).max_by_key(|export| export.since) else {
        let status = if versions().next().is_some() { VERSION_NOT_SUFFICIENT } else { SYMBOL_NOT_FOUND };
        return (std::ptr::null(), status);
    };
    match export.per_thread_address.filter(|_| flags & PER_THREAD_FLAG != 0) {
        None => (export.address, FOUND),
        Some(twin) if version >= PER_THREAD_STREAMS_SINCE => (twin, FOUND),
        Some(_) => (std::ptr::null(), VERSION_NOT_SUFFICIENT),
    }
}

exports!(
    #[export(cuGetProcAddress_v2 = 12000)]
    fn resolve(name: In<c_char>, out: Out<*const ()>, version: i32, flags: u64, status_out: Out<u32>) -> Result {
        valid(version <= VERSION && flags <= ALL_FLAGS)?;
        let (address, status) = look_up(name.text()?, version, flags);
        out.set(address)?;
        status_out.set_optional(status);
        Ok(())
    }

    #[export(cuGetProcAddress = 11030)]
    fn resolve_or_fail(name: In<c_char>, out: Out<*const ()>, version: i32, flags: u64) -> Result {
        resolve(name, out, version, flags, Out::NULL)?;
        ensure(!out.get()?.is_null(), Error::NOT_FOUND)
    }

    #[export(cuGetExportTable = 3000)]
    fn refuse_private_table(out: Out<usize>, _id: In<[u8; 16]>) -> Result {
        out.set(0)?;
        Err(Error::NOT_SUPPORTED.because(
            "this program asks for NVIDIA's private tables (cuGetExportTable), as the CUDA runtime does; \
             it needs a real GPU",
        ))
    }
);

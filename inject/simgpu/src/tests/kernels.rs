use super::*;
use crate::context::*;
use crate::copy::linear::cuMemcpyDtoHAsync_v2;
use crate::event::*;
use crate::function::*;
use crate::launch::*;
use crate::library::*;
use crate::memory::plain::cuMemFree_v2;
use crate::memory::pointer::cuMemGetAddressRange_v2;
use crate::module::*;
use crate::stream::*;

#[test]
fn parameters_come_from_the_array_or_from_extra() {
    let _session = Session::new();
    let (add, words) = (function(c"add"), upload(&[1, 2]));
    ok(launch_add(add, 0, 2, words, 10));
    let buffer = [words, 100];
    let launch_with_size = |size: usize| {
        let extra = [1, buffer.as_ptr() as usize, 2, &raw const size as usize, 0];
        cuLaunchKernel(add, 1, 1, 1, 2, 1, 1, 0, 0, In::NULL, In::of(extra.as_ptr()).cast())
    };
    ok(launch_with_size(12));
    fails(launch_with_size(8), Error::INVALID_VALUE);
    fails(cuLaunchKernel(add, 1, 1, 1, 2, 1, 1, 0, 0, In::NULL, In::NULL), Error::INVALID_VALUE);
    assert_eq!(download(words), [111, 112]);
}

#[test]
fn geometry_is_checked() {
    let _session = Session::new();
    let stop = function(c"stop");
    let launch = |grid, block, shared_bytes| {
        let config = Config { grid, block, shared_bytes, stream: 0, attributes: In::NULL, attribute_count: 0 };
        cuLaunchKernelEx(In::of(&config), stop, In::NULL, In::NULL)
    };
    fails(launch([0, 1, 1], [1; 3], 0), Error::INVALID_VALUE);
    fails(launch([1, 65536, 1], [1; 3], 0), Error::INVALID_VALUE);
    fails(launch([1; 3], [64, 32, 1], 0), Error::INVALID_VALUE);
    fails(launch([1; 3], [1; 3], 64 << 10), Error::INVALID_VALUE);
    assert_eq!(get(|out| cuOccupancyMaxActiveBlocksPerMultiprocessor(out, stop, 1024, 0)), 2);
    fails(cuLaunchCooperativeKernel(stop, 9, 1, 1, 1024, 1, 1, 0, 0, In::NULL), Error::COOPERATIVE_LAUNCH_TOO_LARGE);
    ok(cuFuncSetAttribute(stop, 8, 64 << 10));
    ok(launch([1; 3], [1; 3], 64 << 10));
    fails(cuCtxSynchronize(), Error::LAUNCH_FAILED);
}

#[test]
fn a_fault_shows_at_the_next_wait_and_then_sticks() {
    let waits: [fn(u64, Handle) -> u32; 6] = [
        |_, _| cuCtxSynchronize(),
        |_, _| cuStreamQuery(0),
        |_, event| cuEventSynchronize(event),
        |words, _| cuMemcpyDtoH_v2([0_u32].as_mut_ptr() as u64, words, 4),
        |words, _| cuMemcpyDtoHAsync_v2([0_u32].as_mut_ptr() as u64, words, 4, 0),
        |words, _| cuMemFree_v2(words),
    ];
    let session = Session::new();
    for wait in waits {
        let context = get(|out| cuCtxCreate_v2(out, 0, 0));
        let (add, words, event) = (function(c"add"), upload(&[0]), get(|out| cuEventCreate(out, 0)));
        ok(launch_add(add, 0, 1, words + (1 << 20), 1));
        ok(launch_add(add, 0, 1, words, 1));
        ok(cuEventRecord(event, 0));
        fails(wait(words, event), Error::ILLEGAL_ADDRESS);
        fails(launch_add(add, 0, 1, words, 1), Error::ILLEGAL_ADDRESS);
        fails(code_of(|out| cuMemAlloc_v2(out, 1)), Error::ILLEGAL_ADDRESS);
        ok(cuCtxSynchronize_v2(session.context));
        ok(cuCtxDestroy_v2(context));
    }
}

#[test]
fn a_query_is_not_ready_once_unless_the_program_has_waited() {
    let _session = Session::new();
    let (add, words, event) = (function(c"add"), upload(&[0]), get(|out| cuEventCreate(out, 0)));
    let queries: [&dyn Fn() -> u32; 2] = [&|| cuStreamQuery(0), &|| cuEventQuery(event)];
    for (query, waits) in queries.into_iter().flat_map(|query| [(query, false), (query, true)]) {
        ok(launch_add(add, 0, 1, words, 1));
        ok(cuEventRecord(event, 0));
        if waits {
            _ = download::<1>(words)
        } else {
            fails(query(), Error::NOT_READY)
        }
        ok(query());
        queries.iter().for_each(|query| ok(query()));
    }
}

#[test]
fn a_misaligned_access_has_its_own_code() {
    let _session = Session::new();
    ok(launch_add(function(c"add"), 0, 1, allocate(8) + 2, 1));
    fails(cuCtxSynchronize(), Error::MISALIGNED_ADDRESS);
}

#[test]
fn another_devices_memory_needs_peer_access() {
    let session = Session::new();
    let (foreign_add, words) = (function(c"add"), upload(&[0]));
    let other = get(|out| cuCtxCreate_v2(out, 0, 1));
    let add = function(c"add");
    fails(launch_add(foreign_add, 0, 1, words, 1), Error::INVALID_HANDLE);
    ok(cuCtxEnablePeerAccess(session.context, 0));
    fails(cuCtxEnablePeerAccess(session.context, 0), Error::PEER_ACCESS_ALREADY_ENABLED);
    ok(launch_add(add, 0, 1, words, 1));
    assert_eq!(download(words), [1]);
    ok(cuCtxDisablePeerAccess(session.context));
    ok(launch_add(add, 0, 1, words, 1));
    fails(cuCtxSynchronize(), Error::ILLEGAL_ADDRESS);
    ok(cuCtxDestroy_v2(other));
}

#[test]
fn a_module_describes_its_functions_and_globals() {
    let _session = Session::new();
    let add = function(c"add");
    let module = get(|out| cuFuncGetModule(out, add));
    assert_eq!(In::of(get(|out| cuFuncGetName(out, add))).text(), Ok(&b"add"[..]));
    assert_eq!(get(|offset| cuFuncGetParamInfo(add, 1, offset, Out::NULL)), 8);
    fails(code_of(|offset| cuFuncGetParamInfo(add, 2, offset, Out::NULL)), Error::INVALID_VALUE);
    let counter = get(|out| cuModuleGetGlobal_v2(out, Out::NULL, module, text(c"counter")));
    assert_eq!(download(counter), [7]);
    fails(cuMemFree_v2(counter), Error::INVALID_VALUE);
    fails(code_of(|out| cuModuleGetFunction(out, module, text(c"absent"))), Error::NOT_FOUND);
    ok(cuModuleUnload(module));
    fails(launch_add(add, 0, 1, counter, 1), Error::INVALID_HANDLE);
}

#[test]
fn a_library_kernel_runs_in_any_context() {
    let _session = Session::new();
    let library = get(|out| cuLibraryLoadData(out, text(PTX), In::NULL, Out::NULL, 0, 0, 0, 0));
    let kernel = get(|out| cuLibraryGetKernel(out, library, text(c"add")));
    for device in [0, 1] {
        let context = get(|out| cuCtxCreate_v2(out, 0, device));
        let counter = get(|out| cuLibraryGetGlobal(out, Out::NULL, library, text(c"counter")));
        ok(launch_add(kernel, 0, 1, counter, 1));
        ok(launch_add(get(|out| cuKernelGetFunction(out, kernel)), 0, 1, counter, 1));
        assert_eq!(download(counter), [9]);
        ok(cuCtxDestroy_v2(context));
    }
    ok(cuLibraryUnload(library));
    fails(launch_add(kernel, 0, 1, 0, 1), Error::INVALID_HANDLE);
}

#[test]
fn images_that_cannot_run_are_refused_with_a_reason() {
    let _session = Session::new();
    for start in [&b"\x7fELF\x02\x01"[..], b"\x50\xed\x55\xba\x01\0\x10"] {
        let without_ptx = [start, &[0; 64]].concat();
        fails(code_of(|out| cuModuleLoadData(out, In::of(without_ptx.as_ptr().cast()))), Error::NO_BINARY_FOR_GPU);
    }
    fails(code_of(|out| cuModuleLoadData(out, text(c"hello"))), Error::INVALID_IMAGE);
    fails(code_of(|out| cuModuleLoad(out, text(c"no such file.ptx"))), Error::FILE_NOT_FOUND);

    let mut log = [1_u8; 12];
    let (options, mut values) = ([5, 6], [log.as_mut_ptr() as usize, log.len()]);
    let (options, values_out) = (In::of(options.as_ptr()), Out::to(values.as_mut_ptr()));
    let broken = text(c".version 7.0\n.entry (");
    fails(code_of(|out| cuModuleLoadDataEx(out, broken, 2, options, values_out)), Error::INVALID_PTX);
    assert_eq!((&log, values[1]), (b"cannot load\0", 11));
}

#[test]
fn a_fatbin_gives_its_ptx() {
    let _session = Session::new();
    let ptx = PTX.to_bytes_with_nul();
    let entry = [1 | 64 << 32, ptx.len(), 0, 70 << 32, 0, 0, 0, 0].map(usize::to_le_bytes).concat();
    let header = [0x10_0001_ba55_ed50, entry.len() + ptx.len()].map(usize::to_le_bytes).concat();
    let fatbin = [&header, &entry, ptx].concat();
    let (module, words) = (get(|out| cuModuleLoadFatBinary(out, In::of(fatbin.as_ptr().cast()))), upload(&[1]));
    ok(launch_add(get(|out| cuModuleGetFunction(out, module, text(c"add"))), 0, 1, words, 2));
    assert_eq!(download(words), [3]);
}

#[test]
fn a_kernel_that_cannot_run_fails_only_its_own_launch() {
    let _session = Session::new();
    let source =
        c".version 8.0 .func inner() { wgmma.fence.sync.aligned; } .entry hard() { call inner; } .entry easy() {}";
    let module = get(|out| cuModuleLoadData(out, text(source)));
    let launch = |name| launch_add(get(|out| cuModuleGetFunction(out, module, text(name))), 0, 1, 0, 0);
    fails(launch(c"hard"), Error::NOT_SUPPORTED);
    ok(launch(c"easy"));
    ok(cuCtxSynchronize());
}

#[test]
fn an_overrun_lands_in_padding_then_in_the_neighbour_and_then_faults() {
    let _session = Session::new();
    let (add, first, second) = (function(c"add"), upload(&[0]), upload(&[0]));
    assert_eq!(second, first + 512);
    ok(launch_add(add, 0, 256, first, 1));
    assert_eq!(download(second), [1]);
    ok(launch_add(add, 0, 257, first, 1));
    fails(cuCtxSynchronize(), Error::ILLEGAL_ADDRESS);
}

#[test]
fn the_device_heap_is_reused_and_unknown_to_the_host() {
    let _session = Session::new();
    let source = c".version 8.0
        .extern .func (.param .b64 block) malloc(.param .b64 size);
        .extern .func free(.param .b64 block);
        .entry heap(.param .u64 out, .param .u32 size) {
            .reg .b64 %out, %size, %a, %b, %c; .param .b64 result;
            ld.param.u64 %out, [out]; ld.param.u32 %size, [size];
            call (result), malloc, (%size); ld.param.b64 %a, [result]; st.u32 [%a+4], 7;
            call (%b), malloc, (%size); call free, (%b); call free, (%a); call (%c), malloc, (%size);
            st.u64 [%out], %a; st.u64 [%out+8], %b; st.u64 [%out+16], %c;
        }";
    let (module, out) = (get(|out| cuModuleLoadData(out, text(source))), allocate(24));
    ok(launch_add(get(|out| cuModuleGetFunction(out, module, text(c"heap"))), 0, 1, out, 5 << 20));
    let [first, too_much, again] =
        [0, 8, 16].map(|at| download(out + at)).map(|[low, high]| u64::from(high) << 32 | u64::from(low));
    assert_eq!((too_much, again), (0, first));
    fails(cuMemGetAddressRange_v2(Out::NULL, Out::NULL, first), Error::NOT_FOUND);
}

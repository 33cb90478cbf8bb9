use super::*;
use crate::context::cuCtxSynchronize;
use crate::device::MEMORY_BYTES;
use crate::fill::cuMemsetD32_v2;
use crate::memory::host::*;
use crate::memory::ipc::*;
use crate::memory::plain::*;
use crate::memory::pointer::*;
use crate::memory::pool::*;
use crate::memory::virtual_memory::*;
use crate::memory::{AccessRequest, Location};

const FIRST_DEVICE: Location = Location { kind: 1, id: 0 };

#[test]
fn addresses_are_aligned_and_reused() {
    let _session = Session::new();
    let (first, second) = (allocate(1), allocate(1));
    assert_eq!((first % 512, second % 512), (0, 0));
    ok(cuMemFree_v2(first));
    fails(cuMemFree_v2(first), Error::INVALID_VALUE);
    ok(cuMemFree_v2(second));
    assert_eq!(allocate(512), first);
    fails(cuMemFree_v2(first + 256), Error::INVALID_VALUE);
    ok(cuMemFree_v2(0));
}

#[test]
fn the_device_fills_up_at_its_capacity() {
    let _session = Session::new();
    let all = allocate(MEMORY_BYTES);
    fails(code_of(|out| cuMemAlloc_v2(out, 1)), Error::OUT_OF_MEMORY);
    ok(cuMemFree_v2(all));
    fails(code_of(|out| cuMemAlloc_v2(out, u64::MAX)), Error::OUT_OF_MEMORY);
    fails(code_of(|out| cuMemAlloc_v2(out, 0)), Error::INVALID_VALUE);
    fails(cuMemAlloc_v2(Out::NULL, 1), Error::INVALID_VALUE);
    assert_eq!(get(|out| cuMemGetInfo_v2(out, Out::NULL)), MEMORY_BYTES);
}

#[test]
fn kernels_reach_pinned_registered_and_managed_memory() {
    let _session = Session::new();
    let add = function(c"add");
    let mut word = 0_u32;
    let registered = &raw mut word as u64;
    ok(cuMemHostRegister_v2(registered, 4, 0));
    fails(cuMemHostRegister_v2(registered, 4, 0), Error::HOST_MEMORY_ALREADY_REGISTERED);
    for address in [registered, get(|out| cuMemHostAlloc(out, 4, 0)), get(|out| cuMemAllocManaged(out, 4, 1))] {
        ok(launch_add(add, 0, 1, address, 5));
        ok(cuCtxSynchronize());
        assert_eq!(In::of(address as *const u32).get(), Ok(5));
    }
    fails(cuMemFreeHost(registered), Error::INVALID_VALUE);
    ok(cuMemHostUnregister(registered));
    fails(cuMemHostUnregister(registered), Error::HOST_MEMORY_NOT_REGISTERED);
}

#[test]
fn only_the_plural_pointer_query_accepts_an_unknown_address() {
    let _session = Session::new();
    let type_and_ordinal = |address| {
        let (mut memory_type, mut ordinal) = (9, 9);
        let outs = [Out::<i32>::to(&mut memory_type).cast(), Out::<i32>::to(&mut ordinal).cast()];
        ok(cuPointerGetAttributes(2, In::of([2, 9].as_ptr()), In::of(outs.as_ptr()), address));
        (memory_type, ordinal)
    };
    let (device, unknown) = (allocate(100), PTX.as_ptr() as u64);
    assert_eq!(type_and_ordinal(device + 99), (2, 0));
    assert_eq!(type_and_ordinal(get(|out| cuMemAllocHost_v2(out, 1))), (1, 0));
    assert_eq!(type_and_ordinal(unknown), (0, -2));
    fails(code_of::<u32>(|out| cuPointerGetAttribute(out.cast(), 2, unknown)), Error::INVALID_VALUE);
    assert_eq!(get(|out| cuMemGetAddressRange_v2(out, Out::NULL, device + 99)), device);
}

#[test]
fn a_pool_counts_its_bytes_and_outlives_its_destruction() {
    let _session = Session::new();
    let properties =
        PoolProperties { kind: 1, handle_types: 0, location: FIRST_DEVICE, security_attributes: 0, max_bytes: 1000 };
    let pool = get(|out| cuMemPoolCreate(out, In::of(&properties)));
    let address = get(|out| cuMemAllocFromPoolAsync(out, 600, pool, 0));
    assert_eq!(get::<u64>(|out| cuMemPoolGetAttribute(pool, 7, out.cast())), 600);
    fails(code_of(|out| cuMemAllocFromPoolAsync(out, 600, pool, 0)), Error::OUT_OF_MEMORY);
    ok(cuMemPoolDestroy(pool));
    ok(launch_add(function(c"add"), 0, 1, address, 3));
    assert_eq!(download(address), [3]);
    ok(cuMemFreeAsync(address, 0));
    fails(cuMemFreeAsync(address, 0), Error::INVALID_VALUE);
}

#[test]
fn adjacent_mappings_are_one_range_and_may_alias() {
    let _session = Session::new();
    let properties = Properties { kind: 1, handle_types: 0, location: FIRST_DEVICE, windows_metadata: 0, flags: 0 };
    let physical = get(|out| cuMemCreate(out, GRANULARITY, In::of(&properties), 0));
    let start = get(|out| cuMemAddressReserve(out, 3 * GRANULARITY, 0, 0, 0));
    let seam = start + GRANULARITY;
    ok(cuMemMap(start, GRANULARITY, 0, physical, 0));
    ok(cuMemMap(seam, GRANULARITY, 0, physical, 0));
    fails(cuMemMap(seam, GRANULARITY, 0, physical, 0), Error::INVALID_VALUE);
    ok(cuMemRelease(physical));
    fails(cuMemsetD32_v2(seam - 4, 6, 2), Error::INVALID_VALUE);

    ok(cuMemSetAccess(start, 2 * GRANULARITY, In::of(&AccessRequest { location: FIRST_DEVICE, flags: 3 }), 1));
    ok(cuMemsetD32_v2(seam - 4, 6, 2));
    ok(launch_add(function(c"add"), 0, 2, seam - 4, 1));
    assert_eq!(download(start), [7, 0]);
    fails(cuMemsetD32_v2(seam + GRANULARITY - 4, 6, 2), Error::INVALID_VALUE);

    fails(cuMemAddressFree(start, 3 * GRANULARITY), Error::INVALID_VALUE);
    ok(cuMemUnmap(start, 2 * GRANULARITY));
    ok(cuMemAddressFree(start, 3 * GRANULARITY));
    fails(cuMemRelease(physical), Error::INVALID_VALUE);
}

#[test]
fn exporting_memory_keeps_its_bytes() {
    let _session = Session::new();
    let address = upload(&[1, 2]);
    let handle = get(|out| cuIpcGetMemHandle(out, address));
    assert_eq!(download(address), [1, 2]);
    fails(code_of(|out| cuIpcOpenMemHandle_v2(out, handle, 1)), Error::INVALID_CONTEXT);
    fails(code_of(|out| cuIpcOpenMemHandle_v2(out, MemoryHandle::default(), 1)), Error::INVALID_VALUE);
}

#[test]
fn freed_neighbours_merge_into_one_gap() {
    let mut addresses = crate::memory::addresses::Addresses::new(512, 1536);
    let starts = [(); 3].map(|()| addresses.take(512, 512).unwrap());
    assert_eq!(addresses.take(512, 512), None);
    [0, 2, 1].into_iter().for_each(|index| addresses.give_back(starts[index], 512));
    assert_eq!(addresses.take(1536, 512), Some(512));
}

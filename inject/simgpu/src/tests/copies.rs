use super::*;
use crate::copy::linear::*;
use crate::copy::shaped::*;
use crate::fill::*;
use crate::memory::host::{cuMemAllocHost_v2, cuMemFreeHost};
use crate::memory::plain::cuMemFree_v2;
use crate::stream::cuStreamCreate;

#[test]
fn an_untyped_copy_finds_its_direction() {
    let _session = Session::new();
    let (source, mut result) = ([1_u32, 2], [0_u32; 2]);
    let (first, second) = (allocate(8), allocate(8));
    ok(cuMemcpy(first, source.as_ptr() as u64, 8));
    ok(cuMemcpyAsync(second, first, 8, 0));
    ok(cuMemcpy_ptds(result.as_mut_ptr() as u64, second, 8));
    assert_eq!(result, source);
}

#[test]
fn copies_outside_their_memory_are_refused() {
    let _session = Session::new();
    let mut buffer = [0_u8; 16];
    let host = buffer.as_mut_ptr() as u64;
    let (device, freed, pinned) = (allocate(8), allocate(8), get(|out| cuMemAllocHost_v2(out, 4)));
    ok(cuMemFree_v2(freed));
    for code in [
        cuMemcpyHtoD_v2(device, host, 9),
        cuMemcpyDtoH_v2(host, device + 1, 8),
        cuMemcpyDtoH_v2(host, device, u64::MAX),
        cuMemcpyDtoH_v2(pinned, device, 8),
        cuMemcpyDtoH_v2(0, device, 8),
        cuMemcpyDtoH_v2(device, device, 8),
        cuMemcpyHtoD_v2(host, host, 8),
        cuMemcpy(host, freed, 8),
    ] {
        fails(code, Error::INVALID_VALUE);
    }
    ok(cuMemcpyHtoD_v2(0, 0, 0));
    ok(cuMemFreeHost(pinned));
}

#[test]
fn shaped_copies_follow_offsets_and_pitches() {
    let _session = Session::new();
    let source = upload(&Vec::from_iter(0..27));
    let target = allocate(16);
    let from = Side2D { x: 4, y: 1, memory_type: 2, device: source, pitch: 12, ..Side2D::default() };
    let to = Side2D { memory_type: 2, device: target, pitch: 8, ..Side2D::default() };
    ok(cuMemcpy2D_v2(In::of(&Copy2D { from, to, width: 8, height: 2 })));
    assert_eq!(download(target), [4, 5, 7, 8]);
    fails(cuMemcpy2D_v2(In::of(&Copy2D { from, to, width: 8, height: 3 })), Error::INVALID_VALUE);

    let from = Side3D { x: 8, y: 1, z: 1, memory_type: 4, device: source, pitch: 12, height: 3, ..Side3D::default() };
    let to = Side3D { memory_type: 2, device: target, pitch: 4, height: 2, ..Side3D::default() };
    ok(cuMemcpy3D_v2(In::of(&Copy3D { from, to, width: 4, height: 2, depth: 2 })));
    assert_eq!(download(target), [14, 17, 23, 26]);
    let from = Side3D { z: u64::MAX, ..from };
    fails(cuMemcpy3D_v2(In::of(&Copy3D { from, to, width: 4, height: 2, depth: 2 })), Error::INVALID_VALUE);
}

#[test]
fn a_batch_is_all_or_nothing() {
    let _session = Session::new();
    let stream = get(|out| cuStreamCreate(out, 0));
    let (source, target) = (upload(&[1, 2]), upload(&[0, 0]));
    let (to, from, attributes) = ([target, target + 4], [source + 4, source], [1_u32, 0, 0, 0, 0, 0]);
    let swap = |lens: [u64; 2]| {
        let [to, from, lens] = [&to, &from, &lens].map(|array| In::of(array.as_ptr()));
        cuMemcpyBatchAsync_v2(to, from, lens, 2, In::of(&attributes).cast(), In::of(&0), 1, stream)
    };
    fails(swap([4, 5]), Error::INVALID_VALUE);
    assert_eq!(download(target), [0, 0]);
    ok(swap([4, 4]));
    assert_eq!(download(target), [2, 1]);
}

#[test]
fn fills_respect_element_size_and_pitch() {
    let _session = Session::new();
    let target = allocate(20);
    ok(cuMemsetD32_v2(target, 9, 5));
    ok(cuMemsetD2D16_v2(target, 8, 0x0102, 2, 2));
    ok(cuMemsetD8Async(target + 17, 1, 3, 0));
    assert_eq!(download(target), [0x0102_0102, 9, 0x0102_0102, 9, 0x0101_0109]);
    fails(cuMemsetD32_v2(target + 2, 0, 1), Error::INVALID_VALUE);
    fails(cuMemsetD32_v2(target, 0, 6), Error::INVALID_VALUE);
    fails(cuMemsetD2D8_v2(target, 2, 0, 4, 2), Error::INVALID_VALUE);
}

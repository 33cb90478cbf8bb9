use super::*;
use crate::context::{cuCtxSynchronize, cuCtxSynchronize_v2};
use crate::copy::linear::cuMemcpyDtoH_v2_ptds;
use crate::error::{cuGetErrorName, cuGetErrorString};
use crate::resolver::{cuGetExportTable, cuGetProcAddress, cuGetProcAddress_v2};

fn resolve(name: &CStr, version: i32, flags: u64) -> (*const (), u32) {
    let mut status = u32::MAX;
    (get(|out| cuGetProcAddress_v2(text(name), out, version, flags, Out::to(&mut status))), status)
}

#[test]
fn version_and_flags_choose_the_symbol() {
    assert_eq!(resolve(c"cuCtxSynchronize", 12090, 0), (cuCtxSynchronize as *const (), 0));
    assert_eq!(resolve(c"cuCtxSynchronize", 13000, 2), (cuCtxSynchronize_v2 as *const (), 0));
    assert_eq!(resolve(c"cuMemcpyDtoH", 12000, 1), (cuMemcpyDtoH_v2 as *const (), 0));
    assert_eq!(resolve(c"cuMemcpyDtoH", 12000, 2), (cuMemcpyDtoH_v2_ptds as *const (), 0));
    assert_eq!(resolve(c"cuMemcpyDtoH", 12000, 3), (cuMemcpyDtoH_v2_ptds as *const (), 0));
    assert_eq!(resolve(c"cuGetProcAddress", 12000, 0), (cuGetProcAddress_v2 as *const (), 0));
}

#[test]
fn absent_functions_are_reported_as_the_real_driver_does() {
    for name in [c"", c"cuNothing", c"cuMemAlloc_v2"] {
        assert_eq!(resolve(name, 12000, 0), (std::ptr::null(), 1));
        fails(code_of(|out| cuGetProcAddress(text(name), out, 12000, 0)), Error::NOT_FOUND);
    }
    assert_eq!(resolve(c"cuMemAllocAsync", 10000, 0), (std::ptr::null(), 2));
    fails(code_of(|out| cuGetProcAddress(text(c"cuInit"), out, 13010, 0)), Error::INVALID_VALUE);
    fails(code_of(|out| cuGetProcAddress(In::NULL, out, 12000, 0)), Error::INVALID_VALUE);
    fails(code_of(|out| cuGetExportTable(out, In::of(&[0; 16]))), Error::NOT_SUPPORTED);
}

#[test]
fn codes_have_names_and_descriptions() {
    assert_eq!(In::of(get(|out| cuGetErrorName(700, out))).text(), Ok(&b"CUDA_ERROR_ILLEGAL_ADDRESS"[..]));
    assert_eq!(In::of(get(|out| cuGetErrorString(2, out))).text(), Ok(&b"out of memory"[..]));
    fails(code_of(|out| cuGetErrorName(12345, out)), Error::INVALID_VALUE);
}

use std::sync::atomic::{AtomicU32, Ordering};

use super::*;
use crate::context::*;
use crate::device::*;
use crate::event::*;
use crate::memory::plain::{cuMemFree_v2, cuMemGetInfo_v2};
use crate::stream::*;

#[test]
fn there_are_two_distinct_devices() {
    let _session = Session::new();
    assert_eq!(get(|out| cuDeviceGetCount(out)), 2);
    assert_ne!(get(|out| cuDeviceGetUuid_v2(out, 0)), get(|out| cuDeviceGetUuid_v2(out, 1)));
    assert_eq!(get(|out| cuDeviceGetByPCIBusId(out, text(c"02:00.0"))), 1);
    fails(code_of(|out| cuDeviceGet(out, 2)), Error::INVALID_DEVICE);
    fails(cuDeviceGetCount(Out::NULL), Error::INVALID_VALUE);
    let mut name = [1; 6];
    ok(cuDeviceGetName(Out::to(name.as_mut_ptr()), 6, 0));
    assert_eq!(&name, b"cuvet\0");
}

#[test]
fn each_thread_has_its_own_stack() {
    let session = Session::new();
    let second = get(|out| cuCtxCreate_v4(out, In::NULL, 0, 1));
    assert_eq!(get(|out| cuCtxGetDevice(out)), 1);
    let elsewhere = std::thread::spawn(|| code_of(|out| cuMemAlloc_v2(out, 1)));
    fails(elsewhere.join().unwrap(), Error::INVALID_CONTEXT);
    assert_eq!(get(|out| cuCtxPopCurrent_v2(out)), second);
    assert_eq!(get(|out| cuCtxGetCurrent(out)), session.context);
    ok(cuCtxDestroy_v2(second));
    fails(cuCtxSetCurrent(second), Error::INVALID_CONTEXT);
}

#[test]
fn destroying_a_context_frees_what_it_owns() {
    let _session = Session::new();
    let free_bytes = || get(|out| cuMemGetInfo_v2(out, Out::NULL));
    let before = free_bytes();
    let context = get(|out| cuCtxCreate_v2(out, 0, 0));
    let (memory, add) = (allocate(1 << 20), function(c"add"));
    let (stream, event) = (get(|out| cuStreamCreate(out, 0)), get(|out| cuEventCreate(out, 0)));
    ok(cuCtxDestroy_v2(context));
    assert_eq!(free_bytes(), before);
    fails(cuMemFree_v2(memory), Error::INVALID_VALUE);
    fails(cuStreamSynchronize(stream), Error::INVALID_HANDLE);
    fails(cuEventQuery(event), Error::INVALID_HANDLE);
    fails(launch_add(add, 0, 1, 0, 0), Error::INVALID_HANDLE);
}

#[test]
fn the_primary_context_lives_until_its_last_release() {
    let _session = Session::new();
    let is_active = || get(|out| code_of(|flags| cuDevicePrimaryCtxGetState(1, flags, out)));
    let primary = get(|out| cuDevicePrimaryCtxRetain(out, 1));
    assert_eq!(get(|out| cuDevicePrimaryCtxRetain(out, 1)), primary);
    fails(cuCtxDestroy_v2(primary), Error::INVALID_CONTEXT);
    ok(cuCtxSetCurrent(primary));
    ok(cuDevicePrimaryCtxRelease_v2(1));
    assert_eq!(is_active(), 1);
    ok(cuDevicePrimaryCtxRelease_v2(1));
    assert_eq!(is_active(), 0);
    fails(cuCtxSynchronize(), Error::CONTEXT_IS_DESTROYED);
    fails(cuDevicePrimaryCtxRelease_v2(1), Error::INVALID_CONTEXT);
}

#[test]
fn stream_zero_follows_the_symbol() {
    let _session = Session::new();
    let id = |stream| get(|out| cuStreamGetId(stream, out));
    assert_eq!(id(0), id(LEGACY));
    assert_eq!(get(|out| cuStreamGetId_ptsz(0, out)), id(PER_THREAD));
    assert_ne!(id(LEGACY), id(PER_THREAD));
    fails(cuStreamDestroy_v2(0), Error::INVALID_HANDLE);
}

#[test]
fn an_event_is_recorded_in_its_own_context_but_awaited_anywhere() {
    let _session = Session::new();
    let (event, unrecorded) = (get(|out| cuEventCreate(out, 0)), get(|out| cuEventCreate(out, 0)));
    ok(cuEventRecord(event, 0));
    assert_eq!(get(|out| cuEventElapsedTime(out, event, event)), 0.0);
    fails(code_of(|out| cuEventElapsedTime(out, event, unrecorded)), Error::INVALID_HANDLE);
    let other = get(|out| cuCtxCreate_v2(out, 0, 1));
    fails(cuEventRecord(event, 0), Error::INVALID_HANDLE);
    ok(cuStreamWaitEvent(0, event, 0));
    ok(cuCtxDestroy_v2(other));
}

#[test]
fn a_host_function_runs_and_may_not_call_the_driver() {
    static CODE: AtomicU32 = AtomicU32::new(0);
    extern "C" fn synchronize(_data: usize) {
        CODE.store(cuCtxSynchronize(), Ordering::SeqCst);
    }
    let _session = Session::new();
    ok(cuLaunchHostFunc(0, Some(synchronize), 0));
    fails(CODE.load(Ordering::SeqCst), Error::NOT_PERMITTED);
}

#[test]
fn a_value_wait_succeeds_only_if_it_already_holds() {
    let _session = Session::new();
    let flag = upload(&[0]);
    fails(cuStreamWaitValue32_v2(0, flag, 3, 0), Error::NOT_SUPPORTED);
    ok(cuStreamWriteValue32_v2(0, flag, 4, 0));
    ok(cuStreamWaitValue32_v2(0, flag, 3, 0));
}

#[test]
fn a_forked_child_is_refused_even_while_the_lock_is_held() {
    let _session = Session::new();
    let mut status = 0;
    let forked = crate::driver::enter(0, &mut |_| {
        // SAFETY: the child only makes a call that returns before any lock or allocation, and exits.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(cuInit(0).min(cuCtxSynchronize()) as i32),
                child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
            }
        }
        Ok(())
    });
    assert_eq!(forked, Ok(()));
    fails(libc::WEXITSTATUS(status) as u32, Error::NOT_INITIALIZED);
}

//! Tests of the exported C functions.

mod capture;
mod contexts;
mod copies;
mod graphs;
mod kernels;
mod knobs;
mod linking;
mod memory;
mod resolver;

use std::ffi::CStr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::context::{cuCtxCreate_v2, cuCtxDestroy_v2};
use crate::copy::linear::{cuMemcpyDtoH_v2, cuMemcpyHtoD_v2};
use crate::driver::{Driver, Handle, cuInit, enter};
use crate::error::Error;
use crate::ffi::{In, Out};
use crate::knobs::Knobs;
use crate::launch::cuLaunchKernel;
use crate::memory::plain::cuMemAlloc_v2;
use crate::module::{cuModuleGetFunction, cuModuleLoadData};

/// `add(words, amount)` adds to each thread's word; `stop()` traps.
const PTX: &CStr = c"
.version 7.0
.target sm_70
.address_size 64
.visible .global .align 4 .u32 counter = 7;
.visible .entry add(.param .u64 words, .param .u32 amount)
{
    .reg .b32 %r<4>;
    .reg .b64 %rd<4>;
    ld.param.u64 %rd1, [words];
    ld.param.u32 %r1, [amount];
    mov.u32 %r2, %tid.x;
    mul.wide.u32 %rd2, %r2, 4;
    add.s64 %rd3, %rd1, %rd2;
    ld.global.u32 %r3, [%rd3];
    add.s32 %r3, %r3, %r1;
    st.global.u32 [%rd3], %r3;
    ret;
}
.visible .entry stop()
{
    trap;
}
";

/// A context on the first device, and sole use of the driver: capacity, addresses and captures are shared state.
struct Session {
    context: Handle,
    _turn: MutexGuard<'static, ()>,
}

impl Session {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        ok(cuInit(0));
        Self { context: get(|out| cuCtxCreate_v2(out, 0, 0)), _turn: turn }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        set_knobs(Knobs::default());
        cuCtxDestroy_v2(self.context);
    }
}

fn set_knobs(knobs: Knobs) {
    let mut set = |gpu: &mut Driver| {
        gpu.knobs = knobs.clone();
        Ok(())
    };
    assert_eq!(enter(0, &mut set), Ok(()));
}

#[track_caller]
fn ok(code: u32) {
    assert_eq!(code, 0);
}

#[track_caller]
fn fails(code: u32, expected: Error) {
    assert_eq!(code, expected.code());
}

/// The result of a call that must succeed.
#[track_caller]
fn get<T: Default>(call: impl FnOnce(Out<T>) -> u32) -> T {
    let mut value = T::default();
    ok(call(Out::to(&mut value)));
    value
}

/// The code of a call whose result does not matter.
fn code_of<T: Default>(call: impl FnOnce(Out<T>) -> u32) -> u32 {
    call(Out::to(&mut T::default()))
}

fn text(text: &CStr) -> In<std::ffi::c_char> {
    In::of(text.as_ptr())
}

fn allocate(len: u64) -> u64 {
    get(|out| cuMemAlloc_v2(out, len))
}

fn upload(words: &[u32]) -> u64 {
    let address = allocate(size_of_val(words) as u64);
    ok(cuMemcpyHtoD_v2(address, words.as_ptr() as u64, size_of_val(words) as u64));
    address
}

#[track_caller]
fn download<const N: usize>(address: u64) -> [u32; N] {
    let mut words = [0; N];
    ok(cuMemcpyDtoH_v2(words.as_mut_ptr() as u64, address, size_of_val(&words) as u64));
    words
}

fn function(name: &CStr) -> Handle {
    let module = get(|out| cuModuleLoadData(out, text(PTX)));
    get(|out| cuModuleGetFunction(out, module, text(name)))
}

fn add_arguments(words: &u64, amount: &u32) -> [In<u8>; 2] {
    [In::of(words).cast(), In::of(amount).cast()]
}

fn launch_add(add: Handle, stream: Handle, threads: u32, words: u64, amount: u32) -> u32 {
    let arguments = add_arguments(&words, &amount);
    cuLaunchKernel(add, 1, 1, 1, threads, 1, 1, 0, stream, In::of(arguments.as_ptr()), In::NULL)
}

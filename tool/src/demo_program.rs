//! An ordinary cudarc program, with three planted faults, for `cuvet demo` to record. It knows nothing of cuvet.

use cudarc::driver::{CudaContext, DevicePtr, LaunchConfig, PushKernelArg, result};
use cudarc::nvrtc::Ptx;
use std::ffi::OsString;
use std::process::ExitCode;

/// Enough for the weights, and not for the workspace.
pub const BUDGET_BYTES: u64 = 16 << 20;

const WEIGHTS: usize = 1024;
const STEPS: usize = 100;
const WORKSPACE_BYTES: usize = 24 << 20;

/// Moves each weight a tenth of the way to 1, and leaves the first one's distance in `loss`.
const KERNEL: &str = "
.version 7.0
.target sm_50
.address_size 64

.visible .entry train_step(.param .u64 weights, .param .u64 loss)
{
    .reg .pred %first;
    .reg .u32 %index, %block, %threads, %thread;
    .reg .u64 %weight, %offset, %loss;
    .reg .f32 %value, %distance;

    mov.u32 %block, %ctaid.x;
    mov.u32 %threads, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %index, %block, %threads, %thread;
    mul.wide.u32 %offset, %index, 4;
    ld.param.u64 %weight, [weights];
    add.u64 %weight, %weight, %offset;
    ld.global.f32 %value, [%weight];
    sub.f32 %distance, 0f3F800000, %value;
    fma.rn.f32 %value, %distance, 0f3DCCCCCD, %value;
    st.global.f32 [%weight], %value;
    ld.param.u64 %loss, [loss];
    setp.eq.u32 %first, %index, 0;
    @%first st.global.f32 [%loss], %distance;
    ret;
}
";

pub fn command() -> std::io::Result<Vec<OsString>> {
    Ok(vec![std::env::current_exe()?.into(), "demo-program".into()])
}

pub fn run() -> anyhow::Result<ExitCode> {
    let context = CudaContext::new(0)?;
    let stream = context.default_stream();
    let train_step = context.load_module(Ptx::from_src(KERNEL))?.load_function("train_step")?;
    let mut weights = stream.clone_htod(&[0f32; WEIGHTS])?;
    let mut loss = stream.alloc_zeros::<f32>(1)?;

    // Fault 1: a workspace that takes the program over its budget.
    let _workspace = stream.alloc_zeros::<u8>(WORKSPACE_BYTES)?;

    let mut last_loss = f32::NAN;
    for _ in 0..STEPS {
        let mut launch = stream.launch_builder(&train_step);
        // SAFETY: the kernel takes these two buffers, and has one thread for each weight.
        unsafe { launch.arg(&mut weights).arg(&mut loss).launch(LaunchConfig::for_num_elems(WEIGHTS as u32)) }?;
        // Fault 2: the host waits for the loss in every step.
        last_loss = stream.clone_dtoh(&loss)?[0];
    }

    // Fault 3: a checkpoint that reads one weight too many, and ignores the result.
    let mut checkpoint = [0f32; WEIGHTS + 1];
    // SAFETY: the host buffer is large enough; on the device the copy only reads.
    let _ = unsafe { result::memcpy_dtoh_sync(&mut checkpoint, weights.device_ptr(&stream).0) };

    anyhow::ensure!(last_loss.abs() < 1e-3, "the loss is {last_loss}, so the kernel computed the wrong numbers");
    Ok(ExitCode::SUCCESS)
}

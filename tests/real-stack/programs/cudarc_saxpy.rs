//! Adds 0.5 x to y ten times with cudarc, and prints the two device addresses and y as JSON.
//! With an argument, it also reads y back each time.

use cudarc::driver::{CudaContext, DevicePtr, DriverError, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

const N: u32 = 1000;

fn main() -> Result<(), DriverError> {
    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    let saxpy = context.load_module(Ptx::from_src(include_str!("saxpy.ptx")))?.load_function("saxpy")?;

    let x = stream.clone_htod(&(0..N).map(|i| i as f32).collect::<Vec<_>>())?;
    let mut y = stream.alloc_zeros::<f32>(N as usize)?;
    for _ in 0..10 {
        let mut launch = stream.launch_builder(&saxpy);
        launch.arg(&N).arg(&0.5f32).arg(&x).arg(&mut y);
        // SAFETY: the arguments match the kernel's parameters, and both arrays hold N floats.
        unsafe { launch.launch(LaunchConfig::for_num_elems(N)) }?;
        if std::env::args().len() > 1 {
            assert_eq!(stream.clone_dtoh(&y)?[0], 0.0);
        }
    }
    let values = stream.clone_dtoh(&y)?;
    stream.synchronize()?;
    println!(r#"{{"x": {}, "y": {}, "values": {values:?}}}"#, x.device_ptr(&stream).0, y.device_ptr(&stream).0);
    Ok(())
}

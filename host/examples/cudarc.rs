//! A pipeline inside a program that `cudarc` runs: on its memory, its stream and its graph capture.
//!
//! `cargo run --release --features cudarc --example cudarc`

use std::error::Error;

use cudarc::{
    driver::{
        CudaContext, CudaSlice, DevicePtr, LaunchConfig, PushKernelArg,
        sys::{CUgraphInstantiate_flags, CUstreamCaptureMode},
    },
    nvrtc::Ptx,
};
use kfuse::{Device, Tensor};
use kfuse_kernels::standardize;

const ROWS: usize = 64;
const COLUMNS: usize = 256;

/// The program's own kernel: `x[i] = x[i] * factor + blockIdx.x`.
const OWN_KERNEL: &str = ".version 7.0\n.target sm_75\n.address_size 64
.visible .entry own(.param .u64 x, .param .f32 factor) {
    .reg .u32 block, size, thread; .reg .u64 address; .reg .f32 value, scale, shift;
    mov.u32 block, %ctaid.x; mov.u32 size, %ntid.x; mov.u32 thread, %tid.x;
    mad.lo.u32 thread, block, size, thread;
    ld.param.u64 address, [x]; mad.wide.u32 address, thread, 4, address;
    ld.f32 value, [address]; ld.param.f32 scale, [factor]; cvt.rn.f32.u32 shift, block;
    fma.rn.f32 value, value, scale, shift; st.f32 [address], value; ret;
}";

fn main() -> Result<(), Box<dyn Error>> {
    let context = CudaContext::new(0)?;
    // SAFETY: everything here is on one stream, so no event is needed to order it.
    unsafe { context.disable_event_tracking() };
    let stream = context.new_stream()?;
    let own = context.load_module(Ptx::from_src(OWN_KERNEL))?.load_function("own")?;
    let zeros = || stream.alloc_zeros::<f32>(ROWS * COLUMNS);
    let (input, output) = (zeros()?, zeros()?);
    let address = |buffer: &CudaSlice<f32>| buffer.device_ptr(&stream).0;

    // SAFETY: the context, the stream and both buffers were made first, so they are dropped last.
    // The buffers are apart, have this shape, and are used on that stream alone.
    let (device, x, mut y) = unsafe {
        let (context, handle) = (context.cu_ctx().cast(), stream.cu_stream().cast());
        let device = Device::from_raw(kfuse_cli::ptx(), context, handle)?;
        let x = Tensor::<f32>::from_raw(&device, address(&input), &[ROWS, COLUMNS])?;
        let y = Tensor::from_raw(&device, address(&output), &[ROWS, COLUMNS])?;
        (device, x, y)
    };
    let mut step = || -> Result<(), Box<dyn Error>> {
        let (grid_dim, block_dim) = ((ROWS as u32, 1, 1), (COLUMNS as u32, 1, 1));
        let launch = |buffer: &CudaSlice<f32>, factor: f32| {
            let grid = LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 };
            // SAFETY: there is one thread for each element.
            unsafe { stream.launch_builder(&own).arg(buffer).arg(&factor).launch(grid) }
        };
        launch(&input, 1.0)?;
        standardize::call(&x, 1.0).run_into(&device, &mut y)?;
        Ok(launch(&output, 10.0).map(drop)?)
    };

    // Like `prepare`, a first call loads the kernels and sets scratch aside, which a capture forbids.
    step()?;
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    step()?;
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = stream.end_capture(flags)?.ok_or("nothing was captured")?;
    for steps in [2.0, 3.0] {
        graph.launch()?;
        // Row r of the input now holds `steps * r`.
        let spread = (steps * steps * (ROWS * ROWS - 1) as f32 / 12.0 + 1.0).sqrt();
        for (index, found) in stream.clone_dtoh(&output)?.into_iter().enumerate() {
            let row = (index / COLUMNS) as f32;
            let expected = 10.0 * steps * (row - (ROWS - 1) as f32 / 2.0) / spread + row;
            assert!((found - expected).abs() < 1e-3, "{found} is not {expected}");
        }
    }
    println!("kfuse ran between two of cudarc's launches, in its stream and in its graph.");
    Ok(())
}

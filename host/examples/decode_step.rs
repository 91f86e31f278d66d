//! Captures part of a transformer layer once, in bf16, and replays it for each new token.

use kfuse::{Device, Tensor, bf16};
use kfuse_kernels::{add_rms_norm, softmax, swiglu};

const WIDTH: usize = 4096;

fn main() -> kfuse::Result<()> {
    let device = Device::best(kfuse_cli::ptx())?;
    let mut token = Tensor::<bf16>::zeros(&device, &[1, WIDTH])?;
    let ones = Tensor::from_slice(&device, &[WIDTH], &[bf16::ONE; WIDTH])?;

    let (graph, weights) = device.capture(|device| {
        let normed = add_rms_norm::run(device, &token, &ones, &ones, 1e-5)?;
        let gated = swiglu::run(device, &normed.out, &normed.sum)?;
        softmax::run(device, &gated)
    })?;
    for position in 0..3 {
        let mut embedding = [bf16::ZERO; WIDTH];
        embedding[position] = bf16::from_f32(2.0);
        token.write(&embedding)?;
        graph.replay()?;
        println!("token {position}: {:?}", weights.view().slice(1, ..3)?.to_vec()?);
    }
    Ok(())
}

use kernels::{bias_leaky_relu, reverse};
use kfuse::{Device, Grid, Result, Tensor, lab::Check};

/// The GPU in a build with `--features cuda`, and otherwise the emulator.
fn device() -> Result<Device> {
    match cfg!(feature = "cuda") {
        true => Device::cuda(kfuse::include_ptx!(), 0),
        false => Ok(Device::emulator()),
    }
}

#[test]
fn fusion_changes_nothing() -> Result<()> {
    Check::new(bias_leaky_relu::pipeline()).run(&device()?)
}

#[test]
fn negative_values_leak() -> Result<()> {
    let device = device()?;
    let x = Tensor::from_slice(&device, &[1, 2], &[1.0f32, -5.0])?;
    let bias = Tensor::from_slice(&device, &[2], &[1.0, 1.0])?;
    let y = bias_leaky_relu::run(&device, &x, &bias, 0.25)?;
    assert_eq!(y.to_vec()?, [2.0, -1.0]);
    Ok(())
}

#[test]
fn reverse_reverses() -> Result<()> {
    let device = device()?;
    let x = Tensor::from_slice(&device, &[3], &[1.0, 2.0, 3.0])?;
    let mut out = Tensor::zeros(&device, &[3])?;
    // SAFETY: the two have one length.
    unsafe { reverse::launch(&device, Grid::covering(3, 256), &x, &mut out) }?;
    assert_eq!(out.to_vec()?, [3.0, 2.0, 1.0]);
    Ok(())
}

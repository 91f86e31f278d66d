//! Moves weights to a target with Adam: updates in place, and a loop that allocates nothing.

use kfuse::{Device, Tensor};
use kfuse_kernels::{adam_step, add, dot};

fn main() -> kfuse::Result<()> {
    let device = Device::best(kfuse_cli::ptx())?;
    let minus_target = Tensor::from_slice(&device, &[3], &[-1.0f32, 2.0, -0.5])?;
    let zeros = || Tensor::<f32>::zeros(&device, &[3]);
    let (mut weight, mut m, mut v) = (zeros()?, zeros()?, zeros()?);

    let mut gradient = add::call(&weight, &minus_target).prepare(&device)?;
    for step in 1..=300 {
        add::call(&weight, &minus_target).run_into(&device, &mut gradient)?;
        adam_step::run(
            &device,
            &mut weight,
            &mut m,
            &mut v,
            &gradient,
            0.05,
            0.9,
            0.999,
            1e-8,
            step as f32,
        )?;
    }
    // Nothing has waited for the device until here.
    let loss = dot::run(&device, &gradient, &gradient)?.to_vec()?[0];
    println!("weights {:?}, squared error {loss:e}", weight.to_vec()?);
    Ok(())
}

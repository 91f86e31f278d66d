//! Measures the host time of a warm call, beside that of the driver's launch alone.

use std::time::{Duration, Instant};

use kfuse::{__private::timing::bare_launch_time, Device, Tensor};
use kfuse_kernels::scaled_add_relu;

/// Few enough that the driver's queue never fills.
const CALLS: u32 = 200;

fn main() -> kfuse::Result<()> {
    let device = Device::best(kfuse_cli::ptx())?;
    let (a, b) = (Tensor::<f32>::zeros(&device, &[1024])?, Tensor::zeros(&device, &[1024])?);
    let mut out = scaled_add_relu::call(&a, &b, 2.0).prepare(&device)?;
    let (launch, _) = device.capture(|device| scaled_add_relu::run(device, &a, &b, 2.0))?;

    let time = |call: &mut dyn FnMut() -> kfuse::Result<()>| -> kfuse::Result<Duration> {
        device.synchronize()?;
        let start = Instant::now();
        (0..CALLS).try_for_each(|_| call())?;
        Ok(start.elapsed() / CALLS)
    };
    let mut samples: [Vec<Duration>; 3] = Default::default();
    for _ in 0..101 {
        samples[0].push(bare_launch_time(&launch, CALLS)?);
        samples[1]
            .push(time(&mut || scaled_add_relu::call(&a, &b, 2.0).run_into(&device, &mut out))?);
        samples[2].push(time(&mut || scaled_add_relu::run(&device, &a, &b, 2.0).map(drop))?);
    }
    println!("Median host time of one call, on {}:", device.info().name);
    for (name, mut samples) in ["bare launch", "run_into", "run"].into_iter().zip(samples) {
        samples.sort();
        println!("{name:>12}  {:?}", samples[samples.len() / 2]);
    }
    Ok(())
}

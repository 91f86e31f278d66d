//! Two threads share a device, and each works on a view of one tensor, with a plan of its choice.

use std::thread;

use kfuse::{Device, Plan, Tensor, f16};
use kfuse_kernels::scaled_add_relu;

fn main() -> kfuse::Result<()> {
    let device = Device::best(kfuse_cli::ptx())?;
    let data: Vec<f16> = (0..12).map(|index| f16::from_f32(index as f32 - 4.0)).collect();
    let x = Tensor::from_slice(&device, &[3, 4], &data)?;
    let first_row = x.view().slice(0, ..1)?;

    thread::scope(|scope| {
        let jobs = [Plan::Unfused, Plan::Fused].map(|plan| {
            let (device, x) = (&device, &x);
            scope.spawn(move || {
                scaled_add_relu::call(x.view().slice(0, 1..)?, first_row, 0.5)
                    .mixed()
                    .plan(plan)
                    .run(device)
            })
        });
        jobs.into_iter().try_for_each(|job| {
            println!("{:?}", job.join().expect("the thread does not panic")?.to_vec()?);
            Ok(())
        })
    })
}

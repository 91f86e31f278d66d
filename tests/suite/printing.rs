//! `print!` and `assert!` in a kernel that is written for rust-cuda.

use kfuse::{Device, Grid, Parameter, Result, Tensor};

use crate::{
    program::{finish, only_test},
    rust_cuda::{gpu, kernel},
};

/// A failed assertion ends a GPU's context, so this has a process to itself.
#[test]
#[ignore = "other tests run this"]
fn report_twice() -> Result<()> {
    let device = if std::env::var_os("ON_GPU").is_some() { gpu()? } else { Device::emulator() };
    let x = Tensor::from_slice(&device, &[2], &[3u32, 4])?;
    [25u32, 26].into_iter().try_for_each(|sum| {
        let parameters = [Parameter::input(&x), Parameter::value(2usize), Parameter::number(sum)];
        // SAFETY: the slice has two elements.
        unsafe {
            kernel(&device, "demo_report")?.launch(&device, Grid::new(1, 1024), &parameters)
        }?;
        device.synchronize().inspect(|()| println!("{sum} passes"))
    })
}

const REPORT: [&str; 3] =
    ["thread 0 has [9, 16], at 100% and 0.50\n", "25 passes", "with 25 and 26"];

#[test]
fn a_kernel_prints_and_asserts_on_the_emulator() {
    finish(&mut only_test("printing::report_twice")).assert(101, &REPORT);
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_prints_and_asserts_on_cuda() {
    finish(only_test("printing::report_twice").env("ON_GPU", "1")).assert(101, &REPORT);
}

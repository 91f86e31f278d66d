//! Ways in which safe code could reach memory that is not its own.

use kfuse::{
    __private::skeleton::cpu::multiply_f64, Device, Error, ErrorKind, Grid, Result, Tensor,
};
use kfuse_test_kernels::faulty::gather;

use crate::support::{assert_fails, row};

/// A safe wrapper, as the manual asks for it, unless it is `careless`.
fn checked_gather(
    device: &Device,
    (x, index): (&Tensor<f32>, &Tensor<u32>),
    out: &mut Tensor<f32>,
    careless: bool,
) -> Result<()> {
    if device.is_capturing() && !careless || index.to_vec()?[0] as usize >= x.shape()[0] {
        return Err(Error::new(ErrorKind::Input, "the index cannot be trusted".to_owned()));
    }
    // SAFETY: the index is in range now. A careless caller is on the emulator, which checks each access.
    unsafe { gather::launch(device, Grid::new(1, 1), x, index, out) }
}

#[test]
fn a_wrapper_that_trusts_a_tensor_can_keep_its_launch_out_of_a_graph() -> Result<()> {
    let device = &Device::emulator();
    let (x, mut out) = (row(device, &[1.0, 2.0])?, row(device, &[0.0])?);
    let mut index = Tensor::from_slice(device, &[1], &[1])?;
    checked_gather(device, (&x, &index), &mut out, false)?;
    assert_eq!(out.to_vec()?, [2.0]);
    let mut capture = |careless| {
        device.capture(|device| checked_gather(device, (&x, &index), &mut out, careless))
    };
    assert_fails(capture(false), ErrorKind::Input, &["trusted"]);
    // This is what it is kept from.
    let (graph, ()) = capture(true)?;
    index.write(&[2])?;
    assert_fails(graph.replay(), ErrorKind::Fault, &["out of bounds"]);
    Ok(())
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "maps 32 GiB that it never touches")]
#[should_panic = "`sums` has the wrong length"]
fn a_product_whose_size_wraps_to_zero_is_refused() {
    let zeros = memmap2::MmapOptions::new().len(8 << 32).no_reserve_swap().map_anon().unwrap();
    let lines: &[f64] = bytemuck::cast_slice(&zeros);
    multiply_f64(lines, lines, 1, &mut []);
}

//! Convolutions whose results are upscaled, or are stored through a permutation.

use kfuse::{
    __private::plan::{KernelVariant, Tiling},
    Call, Device, ErrorKind, Float, Outputs, Plan, Result, Tensor, bf16, f16,
    lab::Check,
};
use kfuse_test_kernels::{placed::*, products::exact_conv};

use crate::support::{assert_fails, assert_gives, filled, floats, noise};

fn integers<T: Float>(device: &Device, shape: &[usize], seed: u32) -> Result<Tensor<T>> {
    let values = noise(shape.iter().product(), seed);
    floats(device, shape, &values.iter().map(|it| it.round()).collect::<Vec<_>>())
}

fn launches<P: Float, O: Outputs>(device: &Device, call: Call<P, O>) -> Result<usize> {
    Ok(device.capture(|device| call.plan(Plan::Fused).run(device))?.0.launches())
}

/// Compares `to_planes`, or `doubled_planes` for a `factor` of 2, with a plain convolution that the host rearranges.
fn lies_in_planes<T: Float>(
    device: &Device,
    [batch, height, width, channels, outputs]: [usize; 5],
    factor: usize,
) -> Result<(KernelVariant, bool)> {
    let (filters, crop) = (factor * factor * outputs, factor - 1);
    let x = integers::<T>(device, &[batch, height, width, channels], 1)?;
    let (w, bias) =
        (integers(device, &[filters, 3, 3, channels], 2)?, integers::<T>(device, &[outputs], 3)?);
    let (sums, shifts) = (exact_conv::run(device, &x, &w, 1, 1, 1)?.to_vec()?, bias.to_vec()?);
    let (down, across) = (factor * height - crop, factor * width - crop);
    let expected = (0..batch * outputs * down * across).map(|at| {
        let (plane, y, x) = (at / across / down, at / across % down + crop, at % across);
        let pixel = (plane / outputs * height + y / factor) * width + x / factor;
        let filter = (y % factor * factor + x % factor) * outputs + plane % outputs;
        T::rounded(T::rounded(sums[pixel * filters + filter]) + shifts[plane % outputs].widen())
    });
    let call = || match factor {
        1 => to_planes::call(&x, &w, &bias),
        _ => doubled_planes::call(&x, &w, &bias),
    };
    assert_gives(device, call, &expected.collect::<Vec<_>>())?;
    if device.info().target.is_some() && channels % 8 == 0 {
        assert_eq!(launches(device, call())?, 1);
    }

    let graph = &exact_conv::pipeline().program().graph;
    let (_, product) = graph.products().next().unwrap();
    let dimensions = product.dimensions(graph, |id| [x.shape(), w.shape()][id], |_| 1).unwrap();
    let tiling = Tiling::new(&dimensions, size_of::<T>(), device.info().machine());
    Ok((tiling.variant, tiling.parts > 1))
}

on_backends! { [emulator, cpu, cuda]
    fn every_variant_stores_planes_with_no_copy(on) {
        use KernelVariant::*;
        let older = on.is_emulated().then(|| Device::emulator_for(80));
        for device in [&on.tests].into_iter().chain(&older) {
            let (many, mut reached) = (if on.is_emulated() { 1 } else { 70 }, Vec::new());
            // Ragged channels, a split sum, whole chunks whose phases share a tile, and those that do not.
            let shapes = [[2, 5, 3, 5, 3], [1, 3, 4, 192, 8], [3 * many, 9, 11, 8, 16], [many, 15, 17, 64, 120]];
            for (shape, factor) in shapes.into_iter().flat_map(|it| [(it, 1), (it, 2)]) {
                reached.push(lies_in_planes::<f16>(device, shape, factor)?);
            }
            lies_in_planes::<f32>(device, shapes[0], 2)?;
            lies_in_planes::<f32>(device, shapes[1], 2)?;
            let wanted: &[_] = match device.info() {
                info if info.target.is_none() => &[],
                info if info.machine().has_wgmma => &[(ShortSums, false), (HopperSmall, true), (HopperLarge, false)],
                _ => &[(Small, false), (Small, true)],
            };
            assert!(wanted.iter().all(|it| reached.contains(it)), "{reached:?}");
        }
    }

    fn upscaled_and_permuted_images_pass_their_check(on) {
        for pipeline in [upscaled_volume::pipeline(), upscaled_volume_grad::pipeline(), pooled_columns::pipeline()] {
            Check::new(pipeline).cases(4).run(&on.tests)?;
        }
        Check::new(doubled_planes::pipeline()).shape(&[2, 7, 6, 9, 8]).cases(2).run(&on.tests)?;
    }

    fn the_phases_of_a_pixel_lie_in_the_order_of_its_filters(on) {
        let mut filters = vec![0.0; 6 * 9];
        (0..6).for_each(|filter| filters[9 * filter + 4] = 10.0 * filter as f32);
        let (x, w) = (filled::<f32>(&on.tests, &[1, 1, 1, 1], 1.0)?, floats(&on.tests, &[6, 3, 3, 1], &filters)?);
        // Of two planes of three columns, the crop leaves the middle of the second.
        assert_gives(&on.tests, || upscaled_volume::call(&x, &w), &[40.0])?;
    }
}

on_backends! { [emulator, cuda]
    fn only_an_exact_copy_is_left_out(on) {
        let (device, shape) = (&on.tests, [2, 3, 4, 8]);
        let (x, half, single) = (integers::<bf16>(device, &shape, 1)?, integers::<f16>(device, &shape, 1)?, integers::<f32>(device, &shape, 1)?);
        assert_eq!(launches(device, pooled_columns::call(&x))?, 1);
        assert_eq!(launches(device, pooled_columns::call(&half).mixed())?, 2);
        assert_eq!(launches(device, negated_columns::call(&single))?, 2);
    }
}

#[test]
fn an_upscale_that_does_not_fit_is_explained() -> Result<()> {
    let device = &Device::cpu();
    for (x, filters, why) in [
        (&[1, 2, 2, 1][..], 4, "a multiple of 6 filters"),
        (&[2, 2, 1], 6, "no axis comes before the height"),
        (&[0, 2, 2, 1], 6, "`crop` drops 1 and 0 places of only 0"),
    ] {
        let (x, w) = (filled::<f32>(device, x, 1.0)?, filled(device, &[filters, 3, 3, 1], 1.0)?);
        assert_fails(upscaled_volume::run(device, &x, &w), ErrorKind::Input, &[why]);
    }
    Ok(())
}

//! Matrix products, convolutions and pooling, on small integers, whose sums are exact in any order.

use kfuse::{
    __private::{
        plan::{KernelVariant, Tiling},
        skeleton::cpu::multiply_f64,
    },
    Backend, Device, Element, ErrorKind, Float, Pipeline, Plan, Precision, Result, bf16, f16,
    lab::Check,
};
use kfuse_kernels::{layers::*, *};
use kfuse_test_kernels::products::*;

use crate::support::{
    Devices, assert_bits, assert_fails, assert_gives, filled, floats, launches, noise, row, values,
};

fn integers(shape: &[usize], seed: u32) -> Vec<f32> {
    noise(shape.iter().product(), seed).iter().map(|value| (2.0 * value).round()).collect()
}

/// The product of `m` lines with `n` lines, in f64.
fn product_of(left: &[f32], right: &[f32], [m, k, n]: [usize; 3]) -> Vec<f32> {
    let [left, right] =
        [left, right].map(|it| it.iter().copied().map(f64::from).collect::<Vec<_>>());
    let mut sums = vec![0.0; m * n];
    if k > 0 {
        multiply_f64(&left, &right, k, &mut sums);
    }
    sums.into_iter().map(|sum| sum as f32).collect()
}

/// Asserts the exact product, twice, and says how the device laid it out.
fn multiplies_exactly<T: Float>(device: &Device, [m, k, n]: [usize; 3]) -> Result<Tiling> {
    let (left, right) = (integers(&[m, k], 1), integers(&[n, k], 2));
    let expected = product_of(&left, &right, [m, k, n]);
    let (x, w) = (floats::<T>(device, &[m, k], &left)?, floats(device, &[n, k], &right)?);
    for _ in 0..2 {
        let found = exact_product::run(device, &x, &w)?.to_vec()?;
        let wrong = found.iter().zip(&expected).position(|(found, expected)| found != expected);
        assert_eq!((found.len(), wrong), (m * n, None), "{m}x{k}x{n} in {}", T::DTYPE);
    }
    Ok(tiling::<T>(device, exact_product::pipeline(), [x.shape(), w.shape()], [0; 3]))
}

fn multiplies_twice<T: Float>(device: &Device, [m, k, n]: [usize; 3]) -> Result<Tiling> {
    let [left, first, second] =
        [(m, 1), (n, 2), (n, 3)].map(|(lines, seed)| integers(&[lines, k], seed));
    let [one, other] = [&first, &second].map(|right| product_of(&left, right, [m, k, n]));
    let expected: Vec<f32> =
        one.iter().zip(other).map(|(one, other)| one - 2.0 * other + 1.0).collect();
    let (x, bias) = (floats::<T>(device, &[m, k], &left)?, filled(device, &[n], 1.0)?);
    let (first, second) = (floats(device, &[n, k], &first)?, floats(device, &[n, k], &second)?);
    let found = exact_pair::call(&x, &first, &second, &bias).plan(Plan::Fused).run(device)?;
    assert!(found.to_vec()? == expected, "{m}x{k}x{n} in {}", T::DTYPE);
    Ok(tiling::<T>(device, exact_pair::pipeline(), [x.shape(), first.shape()], [0; 3]))
}

/// Two inputs by two weights, each of which lies as it is or `transposed`.
fn multiplies_a_batch<T: Float>(
    device: &Device,
    [m, k, n]: [usize; 3],
    transposed: [bool; 2],
) -> Result<()> {
    let (left, right) = (integers(&[2, m, k], 1), integers(&[2, n, k], 2));
    let products = left
        .chunks(m * k)
        .flat_map(|left| right.chunks(n * k).flat_map(|right| product_of(left, right, [m, k, n])));
    let expected: Vec<f32> = products.map(T::rounded).collect();
    let stored = |values: &[f32], lines: usize, is_transposed: bool| {
        let moved = |at: usize| at / (lines * k) * lines * k + at % lines * k + at / lines % k;
        let values: Vec<f32> = (0..values.len())
            .map(|at| values[if is_transposed { moved(at) } else { at }])
            .collect();
        Ok::<_, kfuse::Error>((
            floats::<T>(device, &[values.len()], &values)?,
            if is_transposed { [1, lines] } else { [k, 1] },
        ))
    };
    let ((a, [down, along]), (b, [across, terms])) =
        (stored(&left, m, transposed[0])?, stored(&right, n, transposed[1])?);
    let (a, b) = (
        a.strided(0, &[2, 1, m, k], &[m * k, 0, down, along])?,
        b.strided(0, &[2, k, n], &[n * k, terms, across])?,
    );
    let mut out = batched_matmul::call(a, b).prepare(device)?;
    let (graph, ()) =
        device.capture(|device| batched_matmul::call(a, b).run_into(device, &mut out))?;
    graph.replay()?;
    assert_eq!(graph.launches(), 1);
    assert!(
        out.shape() == [2, 2, m, n] && values(&out)? == expected,
        "{m}x{k}x{n} in {}, {transposed:?}",
        T::DTYPE
    );
    Ok(())
}

/// The device; and beside the emulator's Hopper, a later card, which has clusters and no `wgmma`.
fn cards(on: &Devices) -> Vec<Device> {
    [on.tests.clone()]
        .into_iter()
        .chain(on.is_emulated().then(|| Device::emulator_for(100)))
        .collect()
}

type Trial = fn(&Device, [usize; 3]) -> Result<Tiling>;

/// Runs each trial on shapes that reach every main loop, and every way to split a sum.
fn assert_every_variant_is_reached(
    device: &Device,
    in_f32: Trial,
    in_16_bits: &[Trial],
) -> Result<()> {
    // Empty and lone axes; ragged ones; a sum split in a cluster, and one split in memory.
    let mut shapes = vec![
        [0, 5, 3],
        [3, 0, 5],
        [3, 5, 0],
        [1, 1, 1],
        [67, 131, 70],
        [3, 2100, 70],
        [1, 40_003, 9],
        // Few rows of a small weight: with steps for only some warps, and with several for each.
        [3, 200, 37],
        [41, 1112, 14],
    ];
    shapes.extend(match device.backend() {
        // Enough tiles for the large loops, and for several in each of a pair of blocks.
        Backend::Emulator => &[[250, 200, 120], [250, 900, 251], [1500, 24, 72]][..],
        Backend::Cuda => &[[1400, 330, 1403], [1403, 1100, 3000], [9700, 136, 1400]],
        // Few rows, which the CPU multiplies with no packing, ragged in every way.
        _ => &[[1400, 330, 1403], [2, 8203, 131], [31, 263, 7]],
    });
    let trials = shapes.into_iter().flat_map(|shape| {
        [in_f32]
            .into_iter()
            .chain(in_16_bits.iter().copied())
            .map(move |trial| trial(device, shape))
    });
    let (tilings, machine) = (trials.collect::<Result<Vec<_>>>()?, device.info().machine());
    if device.info().target.is_some() {
        let has = |variant, is_split: bool, is_clustered| {
            tilings.iter().any(|it| {
                (it.variant, it.parts > 1, it.is_clustered) == (variant, is_split, is_clustered)
            })
        };
        let splits = |variant| {
            [has(variant, false, false), has(variant, true, false), has(variant, true, true)]
        };
        assert_eq!(splits(KernelVariant::Small), [true, true, machine.has_clusters]);
        assert_eq!(splits(KernelVariant::HopperSmall), [machine.has_wgmma; 3]);
        assert_eq!(has(KernelVariant::Direct, false, false), machine.has_wgmma);
        let large = [KernelVariant::Large, KernelVariant::HopperLarge, KernelVariant::HopperWide]
            .map(|it| has(it, false, false));
        assert_eq!(large, [!machine.has_wgmma, machine.has_wgmma, machine.has_wgmma]);
    }
    Ok(())
}

/// How the device lays out the pipeline's product. Its operands are two factors, then any `settings`.
fn tiling<T>(
    device: &Device,
    pipeline: &'static Pipeline,
    shapes: [&[usize]; 2],
    settings: [usize; 3],
) -> Tiling {
    let graph = &pipeline.program().graph;
    let (_, product) = graph.products().next().unwrap();
    let dimensions = product.dimensions(graph, |id| shapes[id], |id| settings[id - 2] as u64);
    Tiling::new(&dimensions.unwrap(), size_of::<T>(), device.info().machine())
}

fn convolves_exactly<T: Float>(
    device: &Device,
    [batch, height, width, channels, outputs]: [usize; 5],
    [tall, wide]: [usize; 2],
    [stride, padding, dilation]: [usize; 3],
) -> Result<KernelVariant> {
    let shapes = [[batch, height, width, channels], [outputs, tall, wide, channels]];
    let (image, filters) = (integers(&shapes[0], 3), integers(&shapes[1], 4));
    let length =
        |input, filter: usize| (input + 2 * padding - dilation * (filter - 1) - 1) / stride + 1;
    let (down, across) = (length(height, tall), length(width, wide));
    let (pixels, mut patches) = (batch * down * across, Vec::new());
    for pixel in 0..pixels {
        for tap in 0..tall * wide {
            let y = (pixel / across % down * stride + tap / wide * dilation).wrapping_sub(padding);
            let x = (pixel % across * stride + tap % wide * dilation).wrapping_sub(padding);
            let line = || ((pixel / across / down * height + y) * width + x) * channels;
            match y < height && x < width {
                true => patches.extend(&image[line()..][..channels]),
                false => patches.resize(patches.len() + channels, 0.0),
            }
        }
    }
    let expected = product_of(&patches, &filters, [pixels, tall * wide * channels, outputs]);
    let (x, w) = (floats::<T>(device, &shapes[0], &image)?, floats(device, &shapes[1], &filters)?);
    let found = exact_conv::run(device, &x, &w, stride as u32, padding as u32, dilation as u32)?;
    assert_eq!(found.shape(), [batch, down, across, outputs]);
    assert!(found.to_vec()? == expected, "{shapes:?} in {}", T::DTYPE);
    Ok(tiling::<T>(
        device,
        exact_conv::pipeline(),
        [x.shape(), w.shape()],
        [stride, padding, dilation],
    )
    .variant)
}

on_backends! { [emulator, cpu, cuda]
    fn a_product_is_rounded_before_its_epilogue(on) {
        let (x, w) = (floats::<bf16>(&on.tests, &[1, 2], &[256.0, 1.0])?, filled(&on.tests, &[1, 2], 1.0)?);
        assert_gives(&on.tests, || product_plus::call(&x, &w, -256.0), &[0.0])?;
    }

    fn a_product_may_have_one_column(on) {
        let device = &on.catalogue;
        let (x, w) = (floats::<f32>(device, &[2, 2], &[1.0, 2.0, 3.0, 4.0])?, filled(device, &[1, 2], 1.0)?);
        let bias = row(device, &[10.0])?;
        assert_gives(device, || linear_relu::call(&x, &w, &bias), &[13.0, 17.0])?;
    }

    fn every_variant_gives_the_exact_product(on) {
        for device in cards(on) {
            assert_every_variant_is_reached(&device, multiplies_exactly::<f32>, &[multiplies_exactly::<f16>, multiplies_exactly::<bf16>])?;
        }
    }

    fn two_products_of_one_input_are_exact_in_one_launch(on) {
        assert_eq!(launches(exact_pair::pipeline()), 1);
        for device in cards(on) {
            assert_every_variant_is_reached(&device, multiplies_twice::<f32>, &[multiplies_twice::<f16>])?;
            Check::new(exact_pair::pipeline()).cases(8).run(&device)?;
        }
    }

    fn a_batch_is_exact_and_needs_no_copy_whichever_way_its_factors_lie(on) {
        // Ragged tiles, a sum split in a cluster, one split in memory, and large tiles.
        for [m, k, n] in [[72, 136, 24], [8, 512, 16], [8, 4104, 8], [128, 16, 128]] {
            let ways = [[true, true], [false, false], [false, true], [true, false]];
            for transposed in ways.into_iter().take(if m > 8 { 4 } else { 1 }) {
                multiplies_a_batch::<f32>(&on.catalogue, [m, k, n], transposed)?;
                let later_card = on.is_emulated().then(|| Device::emulator_for(100));
                for device in [&on.catalogue].into_iter().chain(&later_card).filter(|_| k < 1000) {
                    multiplies_a_batch::<f16>(device, [m, k, n], transposed)?;
                }
            }
        }
        // Hopper's large tiles, and its wide ones.
        let large = if on.is_emulated() { [[120, 72, 120], [120, 520, 248]] } else { [[1016, 72, 504], [1016, 520, 1016]] };
        for (sizes, transposed) in [(0, [true, true]), (0, [false, false]), (1, [false, true]), (1, [true, false])] {
            multiplies_a_batch::<bf16>(&on.catalogue, large[sizes], transposed)?;
        }
        Check::new(scores_times_values::pipeline()).cases(16).run(&on.tests)?;
    }

    fn an_epilogue_that_waits_for_the_next_tiles_steps_is_exact(on) {
        // Several wide tiles for each block, in pairs and alone, ragged both ways. Shorter sums take square tiles.
        let shapes = if on.is_emulated() { [[500, 2056, 248], [380, 2056, 504]] } else { [[4090, 2056, 4088], [4200, 2120, 3064]] };
        for sizes @ [m, k, n] in shapes {
            let [left, first, second, extra] = [([m, k], 1), ([n, k], 2), ([n, k], 3), ([m, n], 4)].map(|(shape, seed)| integers(&shape, seed));
            let [one, other] = [&first, &second].map(|right| product_of(&left, right, sizes));

            let device = &on.tests;
            let (x, w) = (floats::<bf16>(device, &[m, k], &left)?, floats(device, &[n, k], &first)?);
            let tiling = tiling::<bf16>(device, product_plus::pipeline(), [x.shape(), w.shape()], [0; 3]);
            assert!(!device.info().machine().has_wgmma || tiling.variant == KernelVariant::HopperWide, "{tiling:?}");
            let expected = one.iter().map(|&sum| bf16::rounded(bf16::rounded(sum) + 3.0));
            let found = product_plus::call(&x, &w, 3.0).plan(Plan::Fused).run(device)?;
            assert!(expected.eq(values(&found)?), "{sizes:?}");

            let (x, wide) = (floats::<f16>(device, &[m, k], &left)?, floats(device, &[m, n], &extra)?);
            let (first, second) = (floats(device, &[n, k], &first)?, floats(device, &[n, k], &second)?);
            let expected = (0..m * n).map(|at| f16::rounded(one[at]) - 2.0 * f16::rounded(other[at]) + extra[at]);
            let found = rounded_pair::call(&x, &first, &second, &wide).plan(Plan::Fused).run(device)?;
            assert!(expected.eq(found.to_vec()?), "{sizes:?}");
        }
        let sizes = if on.is_emulated() { [248, 2056, 248] } else { [2040, 2056, 2040] };
        multiplies_a_batch::<bf16>(&on.catalogue, sizes, [false, true])?;
    }

    fn convolutions_are_exact_for_every_setting(on) {
        let large = if on.is_emulated() { [1, 16, 16, 24, 128] } else { [8, 56, 56, 72, 250] };
        for (shape, filter, settings) in [
            ([2, 9, 11, 3, 5], [7, 7], [2, 3, 1]),
            ([1, 5, 6, 19, 70], [1, 1], [2, 0, 1]),
            ([1, 8, 7, 8, 9], [2, 3], [1, 1, 3]),
            ([1, 3, 3, 256, 8], [3, 3], [3, 4, 1]),
            (large, [3, 3], [1, 1, 1]),
        ] {
            convolves_exactly::<f32>(&on.tests, shape, filter, settings)?;
            convolves_exactly::<f16>(&on.tests, shape, filter, settings)?;
        }
    }

    fn pooling_keeps_nan_and_never_takes_its_padding_as_largest(on) {
        let device = &on.catalogue;
        let x = floats::<f32>(device, &[1, 5, 1], &[-3.0, -2.0, -5.0, -7.0, f32::NAN])?;
        assert_bits(&values(&max_pool::run(device, &x)?)?, &[-2.0, -2.0, f32::NAN]);
        // Wide enough to be shared by a block, by a cluster, and by blocks that meet in memory.
        for side in [7, 40, 150] {
            let x = filled::<f16>(device, &[1, side, side, 9], 3.0)?;
            assert_eq!(values(&mean_pixel::run(device, &x)?)?, [3.0; 9]);
        }
    }

    fn the_mean_of_a_large_image_does_not_drift(on) {
        let side = if on.is_emulated() { 100 } else { 2000 };
        let mean = mean_pixel::run(&on.catalogue, &filled::<f32>(&on.catalogue, &[side, side, 4], 0.1)?)?;
        assert!(mean.to_vec()?.iter().all(|mean| (mean - 0.1).abs() < 1e-6), "{:?}", mean.to_vec());
    }

    fn any_epilogue_agrees(on) {
        for pipeline in [rich_epilogue::pipeline(), exact_conv::pipeline(), dilated_depthwise::pipeline(), blur_and_halve::pipeline()] {
            Check::new(pipeline).cases(16).run(&on.tests)?;
        }
    }
}

on_backends! { [emulator, cuda]
    fn short_sums_are_exact(on) {
        // A ragged line, the most rounds, one round, and several bands that each have several tiles for a warp.
        for (mut shape, filter, settings) in [
            ([2, 23, 21, 3, 20], [7, 7], [2, 3, 1]),
            ([1, 19, 18, 53, 9], [2, 4], [1, 1, 2]),
            ([3, 9, 11, 26, 70], [1, 1], [1, 0, 1]),
            ([3, 41, 37, 8, 64], [3, 3], [1, 0, 1]),
        ] {
            shape[0] *= if on.is_emulated() { 1 } else { 90 };
            let variant = convolves_exactly::<f16>(&on.tests, shape, filter, settings)?;
            assert!(variant == KernelVariant::ShortSums || !on.tests.info().machine().has_wgmma, "{shape:?}: {variant:?}");
        }
    }

    fn tensor_maps_bring_each_tap_up_to_their_limits(on) {
        let (small, large) = (KernelVariant::HopperSmall, KernelVariant::HopperLarge);
        for (shape, filter, settings, on_hopper) in [
            ([3, 9, 11, 61, 70], [4, 2], [2, 1, 1], small),
            ([2, 20, 7, 125, 9], [5, 1], [3, 0, 4], small),
            ([1, 1, 1, 64, 8], [1, 1], [1, 0, 1], small),
            ([5, 57, 55, 60, 127], [3, 3], [1, 1, 2], large),
            ([9, 57, 55, 64, 41], [2, 2], [1, 1, 1], large),
            ([if on.is_emulated() { 8 } else { 40 }, 57, 55, 64, 128], [1, 1], [1, 0, 1], large),
            ([1, 3, 2, 64, 8], [2, 2], [8, 127, 127], small),
            // Each is one past a limit, and so is gathered by the threads.
            ([1, 30, 30, 64, 8], [2, 2], [9, 0, 1], KernelVariant::Small),
            ([1, 3, 2, 64, 8], [2, 2], [8, 128, 1], KernelVariant::Small),
            ([1, 3, 2, 64, 8], [2, 2], [8, 100, 128], KernelVariant::Small),
            ([1, 0, 2, 64, 8], [2, 2], [1, 1, 1], KernelVariant::Small),
            // So few channels would leave most of each copy empty, and these are too many taps for short sums.
            ([5, 57, 55, 8, 127], [8, 8], [1, 4, 1], KernelVariant::Large),
        ] {
            // The emulator has two multiprocessors, which far fewer pixels fill.
            let shape = if on.is_emulated() && shape[1] == 57 { [shape[0], 13, 14, shape[3], shape[4]] } else { shape };
            let variant = convolves_exactly::<f16>(&on.tests, shape, filter, settings)?;
            assert!(variant.uses_wgmma() == on_hopper.uses_wgmma() || !on.tests.info().machine().has_wgmma);
assert!(variant == on_hopper || on.is_emulated() || !on.tests.info().machine().has_wgmma, "{shape:?}: {variant:?}");
        }
    }
}

on_backends! { [cuda]
    fn the_large_tiles_agree_at_ragged_sizes(on) {
        for shape in [[1400, 330, 1403], [1403, 1025, 3000]] {
            Check::new(rich_epilogue::pipeline()).shape(&shape).cases(2).run(&on.tests)?;
            for precision in [Precision::F32, Precision::Bf16] {
                Check::new(linear_gelu_residual::pipeline()).precision(precision).shape(&shape).cases(2).run(&on.catalogue)?;
            }
        }
    }
}

#[test]
fn factors_that_do_not_fit_are_both_shown() -> Result<()> {
    let device = &Device::cpu();
    let zeros = |shape: &[usize]| filled::<f32>(device, shape, 0.0);
    let outcome = exact_product::run(device, &zeros(&[2, 3])?, &zeros(&[5, 4])?);
    assert_fails(
        outcome,
        ErrorKind::Input,
        &["`exact_product`", "[2, 3]", "[5, 4]", "inner sizes"],
    );
    for (a, b, why) in [
        (&[2, 3][..], &[4, 5][..], "[…, K, N]"),
        (&[3], &[3, 5], "[…, M, K]"),
        (&[2, 1, 3], &[4, 3, 5], "broadcast"),
    ] {
        let outcome = batched_matmul::run(device, &zeros(a)?, &zeros(b)?);
        assert_fails(
            outcome,
            ErrorKind::Input,
            &["`a`", &format!("{a:?}"), "`b`", &format!("{b:?}"), why],
        );
    }
    let (x, w) = (zeros(&[1, 2, 2, 3])?, zeros(&[4, 5, 5, 3])?);
    let outcome = exact_conv::run(device, &x, &w, 1, 1, 1);
    assert_fails(outcome, ErrorKind::Input, &["[1, 2, 2, 3]", "[4, 5, 5, 3]", "padded input"]);
    assert_fails(exact_conv::run(device, &x, &w, 0, 2, 1), ErrorKind::Input, &["stride"]);
    Ok(())
}

//! Shapes on each side of every limit at which a skeleton changes how it works.

use kfuse::{__private::plan::order, Device, Float, Plan, Precision, Result, bf16, lab::Check};
use kfuse_kernels::*;
use kfuse_test_kernels::language;

use crate::support::{Devices, assert_bits, floats, noise, values};

/// The widths on each side of every change in a row's threads or blocks. They come from the
/// function that decides, so they follow it when it is tuned.
fn row_limits(precision: Precision) -> Vec<usize> {
    let vector_width = order::vector_width(precision);
    let regime = |chunks: usize| {
        let layout = order::row(chunks * vector_width, vector_width, true);
        (layout.threads, layout.parts)
    };
    let limits = (1..80_000).filter(|&chunks| regime(chunks) != regime(chunks + 1));
    limits.flat_map(|chunks| [chunks * vector_width, chunks * vector_width + 1]).collect()
}

fn rows_give_the_same_bits_anywhere<T: Float>(on: &Devices, width: usize) -> Result<()> {
    let (device, data) = (&on.catalogue, noise(3 * width + 8, 1));
    let (batch, gain) =
        (floats::<T>(device, &[data.len()], &data)?, floats(device, &[width], &noise(width, 2))?);
    // Three rows that start one element in, and the middle one again from memory of its own.
    let together =
        layer_norm::run(device, batch.strided(1, &[3, width], &[width, 1])?, &gain, &gain, 1e-5)?;
    let alone = floats(device, &[width], &data[1 + width..][..width])?;
    let alone = layer_norm::run(device, &alone, &gain, &gain, 1e-5)?;
    assert_bits(&values(&together)?[width..2 * width], &values(&alone)?);
    Ok(())
}

/// The results of element-wise pipelines at `shape`, whose full-size operand starts `offset` elements in.
fn mapped<T: Float>(device: &Device, shape: [usize; 3], offset: usize) -> Result<Vec<f32>> {
    let [outer, inner, width] = shape;
    let memory = [vec![0.0; offset], noise(outer * inner * width, 1)].concat();
    let memory = floats::<T>(device, &[memory.len()], &memory)?;
    let x = || memory.strided(offset, &shape, &[inner * width, width, 1]);
    let by_column = floats::<T>(device, &[width], &noise(width, 2))?;
    let by_outer = floats::<T>(device, &[outer, 1, width], &noise(outer * width, 3))?;
    let results = [
        swiglu::run(device, x()?, x()?)?,
        bias_relu::run(device, x()?, &by_column)?,
        rope::run(device, x()?, &by_outer, &by_outer)?,
        // Its unfused stages take a value for each row.
        softmax::call(x()?).plan(Plan::Unfused).run(device)?,
    ];
    Ok(results.iter().map(values).collect::<Result<Vec<_>>>()?.concat())
}

on_backends! { [emulator, cuda]
    fn a_thread_of_several_turns_gives_what_a_misaligned_one_does(on) {
        // So many elements fill the card, and only then does a thread take several chunks.
        let (device, full) = (&on.catalogue, 8 * 2049 * on.catalogue.info().multiprocessors);
        let short = [(1, 8), (3, 24), (5, 1000), (1, 1032), (1, 1001)].map(|(inner, width)| [full / (inner * width) + 3, inner, width]);
        let long = [1, 2, 3, 5].map(|outer| [outer, 1, (full / outer).next_multiple_of(8) + 8]);
        for shape in short.into_iter().chain(long).chain([[1, 1, full + 3], [3, full / 16, 8]]) {
            assert_bits(&mapped::<bf16>(device, shape, 0)?, &mapped::<bf16>(device, shape, 1)?);
            assert_bits(&mapped::<f32>(device, shape, 0)?, &mapped::<f32>(device, shape, 1)?);
        }
    }

    fn rows_that_crowd_the_card_give_what_misaligned_ones_do(on) {
        fn compare<T: Float>(device: &Device, width: usize) -> Result<()> {
            let rows = 1100 * 32 * device.info().multiprocessors / width + 1;
            let memory = floats::<T>(device, &[rows * width + 1], &[vec![0.0], noise(rows * width, 1)].concat())?;
            let aligned = floats::<T>(device, &[rows, width], &noise(rows * width, 1))?;
            let [gain, bias] = [2, 3].map(|seed| floats::<T>(device, &[width], &noise(width, seed)));
            let (gain, bias, shifted) = (gain?, bias?, memory.strided(1, &[rows, width], &[width, 1])?);
            let expected = values(&layer_norm::run(device, shifted, &gain, &bias, 1e-5)?)?;
            assert_bits(&values(&layer_norm::run(device, &aligned, &gain, &bias, 1e-5)?)?, &expected);
            Ok(())
        }
        // Part of a warp, a ragged block, and a cluster.
        for width in [128, 1800, 8192] {
            compare::<f32>(&on.catalogue, width)?;
            compare::<bf16>(&on.catalogue, width)?;
        }
    }

    fn every_row_regime_agrees(on) {
        for (pipeline, precision) in [(softmax::pipeline(), Precision::Bf16), (add_rms_norm::pipeline(), Precision::F32)] {
            for width in row_limits(precision) {
                let (rows, cases) = if width < 2000 { (37, 3) } else { (if on.is_emulated() { 1 } else { 2 }, 1) };
                Check::new(pipeline).precision(precision).shape(&[rows, width]).cases(cases).seed(width as u64).run(&on.catalogue)?;
            }
        }
    }

    fn a_row_too_wide_for_shared_memory_agrees(on) {
        // A cluster of eight holds 1.8 MB.
        let width = 500_001;
        Check::new(rms_norm::pipeline()).precision(Precision::F32).shape(&[1, width]).cases(1).run(&on.catalogue)?;
    }

    fn many_rounds_cross_a_cluster(on) {
        Check::new(language::many_rounds::pipeline()).shape(&[2, 40_003]).cases(2).run(&on.tests)?;
    }
}

on_backends! { [cpu]
    fn a_row_agrees_whether_or_not_its_costly_values_are_kept(on) {
        for width in [1 << 18, (1 << 18) + 1] {
            Check::new(softmax::pipeline()).precision(Precision::Bf16).shape(&[2, width]).cases(1).run(&on.catalogue)?;
        }
    }

    fn dense_operands_take_one_long_loop_and_sum_as_strided_ones_do(on) {
        let device = &on.catalogue;
        for (rows, width) in [(1, 31), (1, 32), (1, 545), (1, 32_813), (3, 20_011), (700, 99)] {
            let (shape, data) = ([rows, width], noise(rows * width, 1));
            let spread = |each: usize, pitch: usize| {
                let mut spread = vec![f32::NAN; rows * pitch];
                data.iter().enumerate().for_each(|(at, &value)| spread[at / width * pitch + at % width * each] = value);
                floats::<f32>(device, &[spread.len()], &spread)
            };
            let mut found = Vec::new();
            for (each, pitch) in [(2, 2 * width), (1, width + 5), (1, width)] {
                let memory = spread(each, pitch)?;
                let x = || memory.strided(0, &shape, &[pitch, each]);
                let (sum, scaled) = (dot::run(device, x()?, x()?)?, standardize::run(device, x()?, 1e-5)?);
                found.push([values(&sum)?, values(&scaled)?].concat());
            }
            found[1..].iter().for_each(|it| assert_bits(it, &found[0]));
        }
    }
}

on_backends! { [emulator, cpu, cuda]
    fn a_row_gives_the_same_bits_alone_in_a_batch_and_misaligned(on) {
        for width in [1, 3, 8, 31, 128, 1000, 4099, 50_257] {
            rows_give_the_same_bits_anywhere::<f32>(on, width)?;
            rows_give_the_same_bits_anywhere::<bf16>(on, width)?;
        }
    }

    fn blocks_combine_in_whole_and_column_reductions(on) {
        // Several blocks; several parts in one strip; several strips; many short rows to a thread.
        for shape in [[3, 11_003], [3000, 8], [700, 72], [20_000, 3]] {
            for pipeline in [standardize::pipeline(), batch_norm_relu::pipeline(), row_sums::pipeline()] {
                Check::new(pipeline).precision(Precision::Mixed).shape(&shape).cases(2).run(&on.catalogue)?;
            }
        }
    }

    fn stencil_tiles_agree_inside_and_at_every_edge(on) {
        // A tile is 120 wide, and the more there are the taller each is. The last three have tiles that touch no edge.
        let machine = on.catalogue.info().machine();
        let copies = |height| (1..).find(|copies| order::tile_height(67, 3 * copies, machine) >= height).unwrap();
        for shape in [[1, 2, 120], [1, 33, 121], [1, 7, 250], [copies(8), 67, 245], [copies(order::TILE_HEIGHT), 67, 245]] {
            let shape = &shape;
            Check::new(edges::pipeline()).precision(Precision::F16).shape(shape).cases(2).run(&on.catalogue)?;
            Check::new(language::long_stencil::pipeline()).shape(shape).cases(1).run(&on.tests)?;
        }
    }
}

#[test]
fn the_limits_reach_from_one_thread_to_a_whole_cluster() {
    let layouts: Vec<_> =
        row_limits(Precision::F32).into_iter().map(|width| order::row(width, 4, true)).collect();
    assert_eq!((layouts[0].threads, layouts.last().unwrap().parts), (1, 8));
    assert!(
        layouts.iter().any(|layout| layout.threads == 32)
            && layouts.iter().any(|layout| layout.threads > 32 && layout.parts == 1)
    );
}

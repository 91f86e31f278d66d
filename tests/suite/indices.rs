//! Positions, integers and look-ups, and the cookbook that is made of them.

use kfuse::{ErrorKind, Plan, Tensor, lab::Check};
use kfuse_kernels::*;
use kfuse_test_kernels::{cookbook::*, language::gather};

use crate::support::{PLANS, assert_fails, assert_gives, each_plan, filled, floats, row};

on_backends! { [emulator, cpu, cuda]
    fn an_index_that_f32_cannot_hold_reads_that_very_element(on) {
        let place = (1 << 24) + 1;
        let table = Tensor::from_slice(&on.tests, &[place + 2], &(0..place as i32 + 2).collect::<Vec<_>>())?;
        let index = Tensor::from_slice(&on.tests, &[2], &[place as i64, 0])?;
        assert_eq!(gather::run(&on.tests, &index, &table)?.to_vec()?, [16_777_217, 0]);
    }

    fn a_stray_index_is_an_error_at_the_next_wait_and_harms_nothing(on) {
        let table = Tensor::from_slice(&on.tests, &[3], &[7, 8, 9])?;
        let at = |index: i64| gather::run(&on.tests, &Tensor::from_slice(&on.tests, &[1], &[index])?, &table)?.to_vec();
        for stray in [-1, 3, 1 << 32, i64::MIN, i64::MAX] {
            assert_fails(at(stray), ErrorKind::Fault, &["`gather`", "`table`", "negative or too large"]);
            assert_eq!(at(2)?, [9]);
        }
        // A column past the end must not reach into the next row.
        let (logits, target) = (filled::<f32>(&on.catalogue, &[2, 3], 0.0)?, Tensor::from_slice(&on.catalogue, &[2], &[3i64, 0])?);
        let loss = cross_entropy::run(&on.catalogue, &logits, &target).and_then(|loss| loss.to_vec());
        assert_fails(loss, ErrorKind::Fault, &["`cross_entropy`", "`logits`"]);
    }

    fn an_ignored_target_gives_no_loss(on) {
        let logits = floats::<f32>(&on.catalogue, &[2, 2], &[1.0, 2.0, f32::NEG_INFINITY, 5.0])?;
        let target = Tensor::from_slice(&on.catalogue, &[2], &[-100i64, 1])?;
        assert_gives(&on.catalogue, || cross_entropy::call(&logits, &target), &[0.0, 0.0])?;
    }

    fn argmax_takes_the_first_of_equals_and_nan_before_all(on) {
        for width in [4, 4096, 50_257] {
            let mut cells = vec![f32::NEG_INFINITY; 3 * width];
            (cells[1], cells[width - 1]) = (5.0, 5.0);
            (cells[width], cells[2 * width - 2], cells[2 * width - 1]) = (f32::INFINITY, f32::NAN, f32::NAN);
            let x = floats::<f32>(&on.catalogue, &[3, width], &cells)?;
            for out in each_plan(&on.catalogue, || argmax::call(&x))? {
                assert_eq!(out.to_vec()?, [1, width as i64 - 2, 0]);
            }
        }
    }

    fn argmax_finds_each_place_around_the_aligned_chunks_of_a_row(on) {
        // An odd width gives the rows every alignment. Each has its maximum twice, first near one end.
        let (width, places) = (4099, || (0..9).chain(4089..4099).flat_map(|place| [place; 8]));
        let cells = places().flat_map(|place| (0..width).map(move |at| f32::from(at == place || at == width - 1)));
        let x = floats::<kfuse::bf16>(&on.catalogue, &[places().count(), width], &cells.collect::<Vec<_>>())?;
        assert_eq!(argmax::run(&on.catalogue, &x)?.to_vec()?, places().map(|it| it as i64).collect::<Vec<_>>());
    }

    fn rope_swaps_the_halves_of_each_head(on) {
        let device = &on.catalogue;
        let x = floats::<f32>(device, &[2, 2, 4], &(1..=16).map(|value| value as f32).collect::<Vec<_>>())?;
        let [cos, sin] = [[1.0, 0.0], [0.0, 1.0]].map(|[first, second]| floats(device, &[2, 1, 4], &[[first; 4], [second; 4]].concat()));
        let (cos, sin) = (cos?, sin?);
        let expected = [1, 2, 3, 4, 5, 6, 7, 8, -11, -12, 9, 10, -15, -16, 13, 14].map(|value| value as f32);
        assert_gives(device, || rope::call(&x, &cos, &sin), &expected)?;
    }

    fn the_cookbook_passes_check_in_one_launch_each(on) {
        let recipes = [causal_softmax::pipeline(), interleaved_rope::pipeline(), embed_and_norm::pipeline(), capped_cross_entropy::pipeline(), quantize_rows::pipeline()];
        for recipe in recipes {
            Check::new(recipe).run(&on.tests)?;
            assert_eq!(recipe.program().plans[1].steps.len(), 1, "{}", recipe.name());
        }
    }

    fn the_cookbook_computes_what_it_says(on) {
        let device = &on.tests;
        let scores = filled::<f32>(device, &[2, 2], 1.0)?;
        assert_gives(device, || causal_softmax::call(&scores, 1.0, 2), &[1.0, 0.0, 0.5, 0.5])?;
        let (x, zeros, ones) = (row::<f32>(device, &[1.0, 2.0])?, row(device, &[0.0; 2])?, row(device, &[1.0; 2])?);
        assert_gives(device, || interleaved_rope::call(&x, &zeros, &ones), &[-2.0, 1.0])?;
        let (token, table) = (Tensor::from_slice(device, &[1], &[1i64])?, floats(device, &[2, 2], &[9.0, 9.0, 2.0, -2.0])?);
        assert_gives(device, || embed_and_norm::call(&token, &table, &x, 0.0), &[1.0, -2.0])?;
        for plan in PLANS {
            let loss = capped_cross_entropy::call(zeros.view().reshape(&[1, 2])?, &token, 30.0, 0.1).plan(plan).run(device)?;
            assert!((loss.to_vec()?[0] - std::f32::consts::LN_2).abs() < 1e-6);
        }
        let out = quantize_rows::call(&row::<f32>(device, &[-254.0, 6.6, 0.0])?).plan(Plan::Fused).run(device)?;
        assert_eq!((out.quantized.to_vec()?, out.scale.to_vec()?), (vec![-127, 3, 0], vec![2.0]));
    }
}

#[test]
fn each_recipe_takes_under_20_lines() {
    let recipes = include_str!("../../docs/cookbook.md").split("```").skip(1).step_by(2);
    let lengths: Vec<usize> = recipes.map(|recipe| recipe.lines().skip(1).count()).collect();
    assert!(lengths.len() == 5 && lengths.iter().all(|&lines| lines < 20), "{lengths:?}");
}

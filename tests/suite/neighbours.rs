//! Offsets along axes, and rolling windows.

use kfuse::{Tensor, lab::Check};
use kfuse_kernels::moving_average;
use kfuse_test_kernels::neighbours::*;

use crate::support::launches;

on_backends! { [cpu, emulator, cuda]
    fn offsets_and_windows_pass_their_checks(on) {
        for pipeline in [offsets::pipeline(), ring_filter::pipeline(), recent_peak::pipeline()] {
            Check::new(pipeline).cases(10).run(&on.tests)?;
        }
    }

    fn an_offset_of_any_size_follows_its_rule_for_the_edge(on) {
        let x = Tensor::from_slice(&on.tests, &[3, 2, 5], &(1..=30).collect::<Vec<_>>())?;
        for (deep, across) in [(0, 0), (1, -1), (-2, 4), (3, -5), (-7, 11), (i64::MIN, i32::MAX), (i64::MAX, 0)] {
            let expected = |rule: fn(i128, i128) -> Option<i128>| {
                let at = |at: i128| Some(1 + 10 * rule(at / 10 + i128::from(deep), 3)? + at / 5 % 2 * 5 + rule(at % 5 + i128::from(across), 5)?);
                (0..30).map(|it| at(it).unwrap_or(0) as i32).collect::<Vec<_>>()
            };
            let found = offsets::run(&on.tests, &x, deep, across)?;
            assert_eq!(found.wrapped.to_vec()?, expected(|at, length| Some(at.rem_euclid(length))));
            assert_eq!(found.clamped.to_vec()?, expected(|at, length| Some(at.clamp(0, length - 1))));
            assert_eq!(found.zeroed.to_vec()?, expected(|at, length| (0..length).contains(&at).then_some(at)));
        }
    }

    fn a_rolling_window_of_any_length_holds_its_own_elements(on) {
        let terms: Vec<f32> = (0..600).map(|at| (at * 7919 % 1009) as f32).collect();
        // In the second shape, the first axis is the last.
        for (shape, width) in [(&[200, 3][..], 3), (&[600], 1)] {
            let x = Tensor::from_slice(&on.tests, shape, &terms)?;
            for length in [0, 1, 2, 7, 200, u32::MAX] {
                let peak = |at: usize| terms[..=at].iter().rev().step_by(width).take(length as usize).copied().fold(f32::NEG_INFINITY, f32::max);
                assert_eq!(recent_peak::run(&on.tests, &x, length)?.to_vec()?, (0..600).map(peak).collect::<Vec<_>>(), "{length}");
            }
        }
    }

    fn a_nan_or_a_huge_element_leaves_no_trace_in_later_windows(on) {
        let x = Tensor::from_slice(&on.catalogue, &[8], &[2.0, f32::NAN, 1e30, 1.0, 2.0, 3.0, 4.0, 5.0])?;
        let means = moving_average::run(&on.catalogue, &x, 3)?.to_vec()?;
        assert_eq!((means[0], &means[5..]), (2.0, &[2.0, 3.0, 4.0][..]));
        assert!(means[1..4].iter().all(|mean| mean.is_nan()));
    }
}

#[test]
fn an_offset_of_a_stage_and_a_rolling_window_each_take_a_second_launch() {
    assert_eq!([ring_filter::pipeline(), moving_average::pipeline()].map(launches), [2, 2]);
}

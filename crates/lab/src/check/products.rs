//! What a product may give for its factors, whatever the order of its sums.

use kfuse_device::{math, parallel};
use kfuse_plan::{DType, Dimensions, Operator};
use kfuse_runtime::{Result, Shape};

use crate::array::{Array, coordinates, from_f64, narrow, to_f64};

/// Tensor cores cut a sum's low bits off, which loses twice what rounding does.
pub(super) const STEP_ERROR: f64 = f32::EPSILON as f64;

pub(super) fn least_normal(dtype: DType) -> f64 {
    2f64.powi(dtype.digits_and_least_power().1)
}

/// Within a step, Hopper keeps only 13 bits of a sum of 8-bit floats' products, and cuts each term to those.
fn fp8_error(terms: &[f64]) -> f64 {
    let of_step = |terms: &[f64]| match terms.iter().map(|term| term.abs()).sum::<f64>() {
        ..8192.0 if terms.iter().all(|term| term.fract() == 0.0) => 0.0,
        magnitude if magnitude.is_finite() => terms.len() as f64 * magnitude / 8192.0,
        _ => 0.0,
    };
    terms.chunks(kfuse_plan::STEP_BYTES).map(of_step).sum()
}

/// The weights of `op::int4_matmul` as `dtype`. `unpack` takes a code's bits as an f32, its output and its input.
pub(super) fn unpacked(
    codes: &Array,
    dtype: DType,
    unpack: impl Fn([u64; 3]) -> u64 + Sync,
) -> Result<Array> {
    let terms = 2 * codes.shape[1];
    Array::from_fn(dtype, Shape::new(&[codes.shape[0], terms])?, |at| {
        let code = (codes.raw(at / 2) >> (at % 2 * 4) & 15) as f32;
        narrow(dtype, unpack([code.to_bits().into(), (at / terms) as u64, (at % terms) as u64]))
    })
}

/// The first element of `result` that is wrong, and what it should be.
pub(super) fn check(
    dimensions: &Dimensions,
    factors: &[&Array],
    result: &Array,
) -> Option<(usize, f64)> {
    let widened = |(factor, array): (usize, &&Array)| {
        let place = |index| match dimensions.operator {
            Operator::BatchedMatmul => {
                place_in_batch(&array.shape, &result.shape, factor == 1, index)
            }
            _ => index,
        };
        let count = match dimensions.operator {
            Operator::BatchedMatmul => {
                dimensions.images * array.shape.iter().rev().take(2).product::<usize>()
            }
            _ => array.len(),
        };
        (0..count).map(|index| array.value(place(index))).collect()
    };
    let (dtype, least) = (factors[0].dtype, least_normal(factors[0].dtype));
    let is_by_tensor_cores = dimensions.operator.mixes_channels() && dtype.size() <= 2;
    let factors: Vec<Vec<f64>> = factors.iter().enumerate().map(widened).collect();
    // Tensor cores line terms up by their factors' stored exponents, so a subnormal factor costs
    // the other terms as many bits as the least normal one would.
    let is_subnormal = |value: f64| value != 0.0 && value.abs() < least;
    let raised =
        |all: &Vec<f64>| all.iter().map(|&it| if is_subnormal(it) { least } else { it }).collect();
    let has_subnormals = is_by_tensor_cores && factors.iter().flatten().any(|&it| is_subnormal(it));
    let normal: Option<Vec<Vec<f64>>> =
        has_subnormals.then(|| factors.iter().map(raised).collect());
    let mistake = |at: usize| {
        let (row, column) = dimensions.source(at);
        let of = |factors| {
            let terms = terms(dimensions, factors, row, column);
            let (expected, bound) = expectation(dimensions.operator, &terms);
            let is_fp8 = dtype.is_float() && dtype.size() == 1;
            (expected, if is_fp8 { bound + fp8_error(&terms) } else { bound })
        };
        let (expected, bound) = of(&factors);
        let bound = normal.as_ref().map_or(bound, |normal| bound.max(of(normal).1));
        (!is_within(result.dtype, result.value(at), expected, bound)).then_some((at, expected))
    };
    parallel::position(result.len(), 64, |at| mistake(at).is_some()).and_then(mistake)
}

/// Where element `index` of a factor of `shape` lies, once the factor is broadcast to the batch of
/// `result`, and has a line of terms for each row, or if it `is_weight` for each column.
fn place_in_batch(shape: &[usize], result: &[usize], is_weight: bool, index: usize) -> usize {
    let (rank, mut seen) = (result.len(), result.to_vec());
    seen[rank - 2..].copy_from_slice(&shape[shape.len() - 2..]);
    let order = [rank - 2, rank - 2 + usize::from(is_weight)];
    seen.swap(order[0], order[1]);
    let mut place = coordinates(&seen, index);
    place.swap(order[0], order[1]);
    let own = place[rank - shape.len()..].iter().zip(shape);
    own.fold(0, |index, (at, length)| index * length + at % length)
}

fn terms(dimensions: &Dimensions, factors: &[Vec<f64>], row: usize, column: usize) -> Vec<f64> {
    let (operator, channels, taps) = (dimensions.operator, dimensions.channels, dimensions.taps());
    let padding = if operator == Operator::MaxPool { f64::NEG_INFINITY } else { 0.0 };
    let (first_line, used) = if operator.mixes_channels() {
        ((row / dimensions.batches().1 * dimensions.columns + column) * taps, 0..channels)
    } else {
        (0, column..column + 1)
    };
    let of_tap = |tap: usize| {
        let pixel = dimensions.pixel(row, tap);
        used.clone().map(move |channel| {
            let weight = factors
                .get(1)
                .map_or(1.0, |weight| weight[(first_line + tap) * channels + channel]);
            pixel.map_or(padding, |pixel| factors[0][pixel * channels + channel]) * weight
        })
    };
    (0..taps).flat_map(of_tap).collect()
}

/// The exact result, and how far a sum in f32 may be from it; infinitely far if it may overflow.
fn expectation(operator: Operator, terms: &[f64]) -> (f64, f64) {
    if operator == Operator::MaxPool {
        return (
            terms.iter().map(|&term| term as f32).fold(f32::NEG_INFINITY, math::max).into(),
            0.0,
        );
    }
    let (count, total) = (terms.len() as f64, terms.iter().sum::<f64>());
    let magnitude: f64 = terms.iter().filter(|term| term.is_finite()).map(|term| term.abs()).sum();
    let bound = match magnitude {
        ..=16_777_216.0 if terms.iter().all(|term| term.fract() == 0.0) => 0.0,
        _ if magnitude > f64::from(f32::MAX) / 2.0 => f64::INFINITY,
        _ => (count + 2.0) * (STEP_ERROR * magnitude + f64::from(f32::from_bits(1))),
    };
    match operator.has_weight() {
        true => (total, bound),
        false => (total / count, (bound + STEP_ERROR * total.abs()) / count),
    }
}

pub(super) fn is_within(dtype: DType, found: f64, expected: f64, bound: f64) -> bool {
    let stored = |value: f64| to_f64(dtype, from_f64(dtype, value));
    found == stored(expected)
        || found.is_nan() && expected.is_nan()
        || bound.is_infinite() && expected.is_finite()
        || bound == f64::INFINITY && !found.is_finite()
        || (stored(expected - bound)..=stored(expected + bound)).contains(&found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_term_a_dropped_nan_and_tf32_are_each_found() {
        let passes = |terms: &[f64], found: f64| {
            let (expected, bound) = expectation(Operator::Matmul, terms);
            is_within(DType::F32, found, expected, bound)
        };
        assert!(passes(&[1.0; 5000], 5000.0) && !passes(&[1.0; 5000], 4999.0));
        assert!(passes(&[f64::NAN, 1.0], f64::NAN) && !passes(&[f64::NAN, 1.0], 1.0));
        assert!(passes(&[1.0001], f64::from(1.0001f32)) && !passes(&[1.0001], 1.0));
    }
}

//! A layer's weights on the device, as they are or in 4 bits.

use kfuse::{Device, Float, Result, Tensor};
use rayon::prelude::*;

use crate::bad_input;

/// The weights that share a range.
const RUN: usize = 32;

pub(super) enum Matrix<T: Float> {
    Plain(Tensor<T>),
    /// The codes and their ranges, as `kfuse_kernels::language` takes them.
    Int4(Tensor<u8>, Tensor<T>),
}

/// The bytes that each weight takes.
pub(super) fn weight_bytes<T>(is_int4: bool) -> f64 {
    let size = size_of::<T>() as f64;
    if is_int4 { 0.5 + 2.0 * size / RUN as f64 } else { size }
}

impl<T: Float> Matrix<T> {
    pub fn new(device: &Device, weights: &[T], columns: usize, is_int4: bool) -> Result<Self> {
        let rows = weights.len() / columns;
        if !is_int4 {
            return Tensor::from_slice(device, &[rows, columns], weights).map(Self::Plain);
        }
        if !columns.is_multiple_of(RUN) {
            return Err(bad_input(format!(
                "int4 needs widths that are multiples of {RUN}, and this model has one of {columns}: leave --quantize out"
            )));
        }
        let (codes, ranges): (Vec<_>, Vec<_>) =
            weights.as_chunks().0.par_iter().map(quantize).unzip();
        Ok(Self::Int4(
            Tensor::from_slice(device, &[rows, columns / 2], codes.as_flattened())?,
            Tensor::from_slice(device, &[rows, 2 * columns / RUN], ranges.as_flattened())?,
        ))
    }
}

/// Rounds each weight to the nearest of 16 even steps from the least to the largest.
fn quantize<T: Float>(weights: &[T; RUN]) -> ([u8; RUN / 2], [T; 2]) {
    let weights = weights.map(T::widen);
    let least = weights.into_iter().fold(f32::MAX, f32::min);
    let step = T::rounded((weights.into_iter().fold(least, f32::max) - least) / 15.0);
    let codes = weights.map(|weight| (((weight - least) / step + 0.5) as u8).min(15));
    (std::array::from_fn(|at| codes[2 * at] | codes[2 * at + 1] << 4), [step, least].map(T::narrow))
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_weight_gets_its_nearest_step_and_a_constant_run_stays_exact() {
        let mut weights = [-1.0f32; 32];
        assert_eq!(super::quantize(&weights), ([0; 16], [0.0, -1.0]));
        weights[..4].copy_from_slice(&[6.5, 0.2, 0.3, -0.9]);
        let (codes, range) = super::quantize(&weights);
        assert_eq!((&codes[..3], range), (&[0x2f, 0x03, 0][..], [0.5, -1.0]));
    }
}

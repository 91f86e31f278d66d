//! A bias for each column, then an activation.

use kfuse::prelude::*;

#[cfg(not(target_arch = "nvptx64"))]
use super::reference;

/// `relu(x + bias)`.
#[pipeline(shapes("16384x4096"), reference = |x, bias| reference::relu(x + bias))]
pub fn bias_relu(x: Tensor, bias: PerColumn) -> Tensor {
    let biased = x + bias;
    relu(biased)
}

/// `gelu(x + bias)`, in the erf form.
#[pipeline(shapes("16384x4096"), reference = |x, bias| (x + bias) * reference::normal_cdf(&(x + bias)))]
pub fn bias_gelu(x: Tensor, bias: PerColumn) -> Tensor {
    let biased = x + bias;
    gelu(biased)
}

//! Reductions along other axes than the last.

use kfuse::prelude::*;

#[cfg(not(target_arch = "nvptx64"))]
use {super::reference, kfuse::Exact};

/// The softmax along axis 1 of `[N, C, H, W]`.
#[pipeline(
    sizes(n, c, h, w),
    shapes("8x21x512x512", "32x256x56x56"),
    reference = |x| {
        let weights = (x - x.along(&[1], Exact::row_max)).map(libm::exp);
        &weights / weights.along(&[1], Exact::row_sum)
    },
)]
pub fn channel_softmax(#[shape(n, c, h, w)] x: Tensor) -> Tensor {
    let top = op::max(x, 1);
    let total = op::sum(exp(x - top), 1);
    exp(x - top) / total
}

/// `silu` of the group norm of `[N, H, W, C]`, whose channels lie in `groups` groups.
#[pipeline(
    sizes(n, h, w, groups, each),
    shapes("8x64x64x32x10", "2x256x256x32x8"),
    reference = |x, gain, bias, groups, eps| {
        let (&[n, h, w, c], groups) = (x.shape(), groups.at(0, 0) as usize) else { panic!("four axes") };
        let grouped = x.reshape(&[n, h * w, groups, c / groups]);
        let normed = reference::standardize(&grouped, eps, |x| x.along(&[1, 3], Exact::row_mean));
        reference::silu(normed.reshape(x.shape()) * gain + bias)
    },
)]
pub fn group_norm_silu(
    #[shape(n, h, w, groups * each)] x: Tensor,
    #[shape(groups * each)] gain: Tensor,
    #[shape(groups * each)] bias: Tensor,
    groups: u32,
    #[domain(1e-6..=1e-3)] eps: f32,
) -> Tensor {
    let (mean, variance) = op::mean_variance(x, [-3, -2]);
    let means = op::unflatten(mean, -1, [groups, _]);
    let (centre, between) = row_mean_variance(means);
    let inverse = rsqrt(row_mean(op::unflatten(variance, -1, [groups, _])) + between + eps);
    let scale: f32 = inverse * op::reshape(gain, [groups, _]);
    // Each channel is centred on its own mean first, so that no large product cancels.
    let shift: f32 = mul_add(means - centre, scale, op::reshape(bias, [groups, _]));
    let normed: f32 = mul_add(x - mean, op::flatten(scale, -2, -1), op::flatten(shift, -2, -1));
    silu(normed)
}

//! Linear layers whose factors have 8 or 4 bits. `w` is [outputs, inputs].

use kfuse::prelude::*;

#[cfg(not(target_arch = "nvptx64"))]
use super::reference;

macro_rules! scaled_linear {
    ($(#[$doc:meta])* $name:ident: $element:ident) => {
        $(#[$doc])*
        #[pipeline(
            precisions(bf16),
            shapes("4096x4096x4096", "16x4096x4096"),
            reference = |x, w, x_scale, w_scale| x.matmul(w) * x_scale * w_scale,
        )]
        pub fn $name(
            x: Tensor<$element>,
            w: Tensor<$element>,
            #[domain(0.001..=1.0)] x_scale: PerRow<f32>,
            #[domain(0.001..=1.0)] w_scale: PerColumn<f32>,
        ) -> Tensor {
            let sums: f32 = matmul(x, w);
            sums * x_scale * w_scale
        }
    };
}

scaled_linear! {
    /// `x·wᵀ` in FP8, with a scale for each row of `x` and of `w`.
    linear_fp8: e4m3
}

scaled_linear! {
    /// The same in `i8`.
    linear_int8: i8
}

/// `x·wᵀ`, where each weight is its 4-bit code less 8, times a `scale` that 128 inputs share.
#[pipeline(
    precisions(f32, f16, bf16),
    sizes(rows, groups, outputs),
    shapes("1x224x8192", "16x224x8192"),
    reference = |x, codes, scale| {
        let scale = scale.clone();
        x.matmul(&reference::int4(codes, move |code, output, input| (code - 8.0) * scale.at(output, input / 128)))
    },
)]
pub fn linear_int4(
    #[shape(rows, 128 * groups)] x: Tensor,
    #[shape(outputs, 64 * groups)] codes: Tensor<u8>,
    #[shape(outputs, groups)]
    #[domain(0.01..=0.25)]
    scale: Tensor,
) -> Tensor {
    op::int4_matmul(x, codes, |code, output, input| {
        let step = scale[(output, input / 128)];
        mul_add(code, step, -8.0 * step)
    })
}

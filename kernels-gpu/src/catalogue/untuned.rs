//! Pipelines as a new user would write them. No skeleton and no constant of the cost model was tuned
//! on these, so their race shows what such a user gets.

use kfuse::{
    math::{asin, ln_1p},
    prelude::*,
};

#[cfg(not(target_arch = "nvptx64"))]
use {super::reference, kfuse::Exact};

/// The mean focal loss, with an exponent of 2, of `logits` against each `label`'s share of the truth.
#[pipeline(
    precisions(f32),
    shapes("4096x4096"),
    reference = |logits, label| {
        let loss = |x: f64, y: f64| {
            let miss = y + (1.0 - 2.0 * y) / (1.0 + libm::exp(-x));
            miss * miss * (x.max(0.0) - x * y + libm::log1p(libm::exp(-x.abs())))
        };
        logits.zip(label, loss).mean()
    },
)]
pub fn focal_loss(logits: Tensor, #[domain(0.0..=1.0)] label: Tensor) -> Scalar {
    let miss = label + (1.0 - 2.0 * label) * sigmoid(logits);
    let entropy = relu(logits) - logits * label + ln_1p(exp(-abs(logits)));
    mean(miss * miss * entropy)
}

/// The Kullback-Leibler divergence of each row's softmax in `student` from that in `teacher`.
/// Its terms cancel where the two nearly agree, so a tiny result has few right digits.
#[pipeline(
    precisions(f32),
    shapes("2048x8192"),
    tolerance = 1e-5,
    reference = |teacher, student| {
        let (p, q) = (teacher - reference::log_sum_exp(teacher), student - reference::log_sum_exp(student));
        (p.map(libm::exp) * (p - q)).row_sum()
    },
)]
pub fn kl_divergence(teacher: Tensor, student: Tensor) -> PerRow {
    // Taking the largest off first keeps a row's offset out of the logarithm's rounding.
    let (p, q) = (teacher - row_max(teacher), student - row_max(student));
    let (to_p, to_q) = (ln(row_sum(exp(p))), ln(row_sum(exp(q))));
    row_sum(exp(p - to_p) * (p - q - (to_p - to_q)))
}

/// The gradient of a softmax's input, from its output `y` and that one's `grad`.
#[pipeline(precisions(bf16), shapes("16384x2048"), reference = |y, grad| y * (grad - (y * grad).row_sum()))]
pub fn softmax_backward(#[domain(0.0..=1.0)] y: Tensor, grad: Tensor) -> Tensor {
    y * (grad - row_sum(y * grad))
}

/// A layer norm whose `scale` and `shift` differ for each sequence, as in a diffusion transformer.
#[pipeline(
    precisions(bf16),
    shapes("16x1024x1152"),
    reference = |x, scale, shift, eps| reference::standardize(x, eps, Exact::row_mean) * (scale + 1.0) + shift,
)]
pub fn adaptive_norm(
    x: Tensor,
    #[shape(.., 1, _)] scale: Tensor,
    #[shape(.., 1, _)] shift: Tensor,
    #[domain(1e-6..=1e-3)] eps: f32,
) -> Tensor {
    let (mean, variance) = row_mean_variance(x);
    (x - mean) * rsqrt(variance + eps) * (1.0 + scale) + shift
}

/// Each row as `levels` from −127 to 127, and the `step` between them.
#[pipeline(
    precisions(bf16),
    shapes("8192x4096"),
    reference = |x| {
        let step = x.map(f64::abs).row_max().map(|top| f64::from((top as f32).max(1e-12) / 127.0));
        [x.zip(&step, |x, step| libm::roundf(x as f32 * (1.0 / step as f32)).into()), step]
    },
)]
pub fn quantize_int8(x: Tensor) -> (Tensor<i8>, PerRow<f32>) {
    let step = max(row_max(abs(x)), 1e-12) / 127.0;
    let inverse = 1.0 / step;
    let levels = round(x * inverse) as i8;
    (levels, step)
}

/// The angle between two places on a sphere, from their latitudes and the difference in longitude, in radians.
#[pipeline(
    precisions(f32),
    shapes("16777216"),
    reference = |start, end, east| {
        let half = |angle: &Exact| angle.map(|it| libm::pow(libm::sin(0.5 * it), 2.0));
        let chord = half(&(end - start)) + start.map(libm::cos) * end.map(libm::cos) * half(east);
        chord.map(|it| 2.0 * libm::asin(libm::sqrt(it)))
    },
)]
pub fn haversine(
    #[domain(-1.0..=1.0)] start: Tensor,
    #[domain(-1.0..=1.0)] end: Tensor,
    #[domain(-2.0..=2.0)] east: Tensor,
) -> Tensor {
    let (up, across) = (sin(0.5 * (end - start)), sin(0.5 * east));
    2.0 * asin(sqrt(up * up + cos(start) * cos(end) * across * across))
}

/// `[N, C, H, W]` as `[N, H, W, C]`, plus `bias`.
#[pipeline(
    precisions(f16),
    sizes(n, c, h, w),
    shapes("32x256x56x56"),
    reference = |x, bias| x.permute(&[0, 2, 3, 1]) + bias,
)]
pub fn channels_last(#[shape(n, c, h, w)] x: Tensor, #[shape(c)] bias: PerColumn) -> Tensor {
    op::permute(x, [0, 2, 3, 1]) + bias
}

/// Each token's row of `table`, plus its position's row of `places`.
#[pipeline(
    precisions(bf16),
    sizes(rows, width, count),
    shapes("16384x768x50257"),
    reference = |table, index, places| {
        let (table, index) = (table.clone(), index.to_vec());
        Exact::from_positions(places.shape(), move |row, column| table.at(index[row] as usize, column)) + places
    },
)]
pub fn embed_with_places(
    #[shape(count, width)] table: Tensor,
    #[shape(rows)]
    #[domain(0..count)]
    index: PerRow<i64>,
    #[shape(rows, width)] places: Tensor,
) -> Tensor {
    table[(index, column())] + places
}

/// Each column, clipped to one standard deviation around its mean.
#[pipeline(
    precisions(f32),
    shapes("131072x128"),
    reference = |x| {
        let mean = x.column_mean();
        let spread = (x - &mean).map(|it| it * it).column_mean().map(libm::sqrt);
        x.zip(&(&mean - &spread), f64::max).zip(&(mean + spread), f64::min)
    },
)]
pub fn clip_outliers(#[domain(-10.0..=10.0)] x: Tensor) -> Tensor {
    let (mean, variance) = column_mean_variance(x);
    let spread = sqrt(variance);
    clamp(x, mean - spread, mean + spread)
}

/// What one unit has grown to after each of a row's `returns`.
#[pipeline(
    precisions(f32),
    shapes("8192x2520"),
    tolerance = 1e-4,
    reference = |returns| reference::along_rows(&(returns + 1.0), |wealth, factor| wealth * factor),
)]
pub fn compound(#[domain(-0.01..=0.01)] returns: Tensor) -> Tensor {
    op::cumprod(1.0 + returns, -1)
}

/// A linear layer whose results level off at ±30, as the logits of some language models do.
#[pipeline(
    precisions(bf16),
    shapes("2048x1024x8192"),
    reference = |x, w| x.matmul(w).map(|it| 30.0 * libm::tanh(it / 30.0)),
)]
pub fn capped_logits(x: Tensor, w: Tensor) -> Tensor {
    let logits = matmul(x, w);
    30.0 * tanh(logits * (1.0 / 30.0))
}

/// The largest minus the smallest of each pixel's 3×3 neighbourhood.
#[pipeline(precisions(f32), shapes("4096x4096"), reference = range_in_f64)]
pub fn local_range(plane: Tensor) -> Tensor {
    {
        let near = window(plane, 1, Clamp);
        let highest = |down| max(near.at(down, -1), max(near.at(down, 0), near.at(down, 1)));
        let lowest = |down| min(near.at(down, -1), min(near.at(down, 0), near.at(down, 1)));
        max(highest(-1), max(highest(0), highest(1))) - min(lowest(-1), min(lowest(0), lowest(1)))
    }
}

#[cfg(not(target_arch = "nvptx64"))]
fn range_in_f64(plane: &Exact) -> Exact {
    let near = reference::neighbourhood(plane);
    Exact::from_fn(plane.shape(), move |at| {
        let near = near(at);
        near.into_iter().fold(f64::MIN, f64::max) - near.into_iter().fold(f64::MAX, f64::min)
    })
}

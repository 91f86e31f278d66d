//! Pipelines whose gradients go through each kind of stage.

use kfuse::{math::*, prelude::*};

mod own {
    use kfuse::prelude::*;

    #[kfuse::derivative(|x, power| [power as f32 * raised(x, power - 1), 0.0])]
    pub fn raised(x: f32, power: i32) -> f32 {
        (0..power).fold(1.0, |product, _| product * x)
    }

    #[kfuse::derivative(|_| 0.5)]
    pub fn floor(x: f32) -> f32 {
        0.5 * x
    }

    #[kfuse::derivative(sigmoid)]
    fn softplus(x: f32) -> f32 {
        ln(1.0 + exp(x))
    }

    /// It calls a private function, whose derivative a caller's gradient must reach.
    #[pipeline(precisions(f32), gradient(x, gain))]
    pub fn softened(x: Tensor, gain: PerColumn) -> Tensor {
        softplus(x) * gain
    }
}

/// The circular functions.
#[pipeline(precisions(f32), gradient(a, b))]
pub fn circular(#[domain(0.1..=0.9)] a: Tensor, #[domain(1.1..=2.0)] b: Tensor) -> Tensor {
    sin(a) * cos(b) + tan(a) + asin(a) - 2.0 * acos(a) + atan(b) + atan2(a, b)
}

/// The hyperbolic ones.
#[pipeline(precisions(f32), gradient(a, b))]
pub fn hyperbolic(#[domain(0.1..=0.9)] a: Tensor, #[domain(1.1..=2.0)] b: Tensor) -> Tensor {
    sinh(a) + cosh(b) + tanh(a) + asinh(b) + acosh(b) + atanh(a) + hypot(a, b)
}

/// Powers and logarithms.
#[pipeline(precisions(f32), gradient(a, b))]
pub fn powers(#[domain(0.1..=0.9)] a: Tensor, #[domain(1.1..=2.0)] b: Tensor) -> Tensor {
    exp(a)
        + exp2(b)
        + exp_m1(a)
        + pow(b, a)
        + sqrt(a)
        + rsqrt(b)
        + ln(a)
        + log2(b)
        + log10(a)
        + ln_1p(b)
}

/// The other smooth functions.
#[pipeline(precisions(f32), gradient(a, b))]
pub fn activations(#[domain(0.1..=0.9)] a: Tensor, #[domain(1.1..=2.0)] b: Tensor) -> Tensor {
    erf(a) + erfc(b) + erfinv(a) + gelu(a) + silu(b) + sigmoid(a) + mul_add(a, b, a) + a / b
}

/// Both sides of the reflection in the derivative of `lgamma`.
#[pipeline(precisions(f32), gradient(x))]
pub fn log_gamma(#[domain(0.1..=0.9)] x: Tensor) -> Tensor {
    lgamma(if column() % 2 == 0 { 20.0 * x } else { x - 3.0 })
}

/// Every function with a kink, and an infinite slope behind one.
#[pipeline(precisions(f32), gradient(a, b))]
pub fn kinks(a: Tensor, b: Tensor) -> Tensor {
    max(a, b) + 2.0 * relu(a) + 4.0 * abs(b) + 8.0 * clamp(a, 0.0, 1.0) + floor(a) + sqrt(relu(b))
}

/// A loop whose state feeds back, a hidden name, a `match`, and functions of its own.
#[pipeline(precisions(f32), gradient(x, rate))]
pub fn loops_and_calls(
    x: Tensor,
    #[domain(0.1..=0.5)] rate: f32,
    #[domain(0..=2)] mode: i32,
) -> Tensor {
    let turned = {
        let [mut earlier, mut state] = [1.0, 0.5];
        for turn in 0..3 {
            let x = x * earlier;
            earlier = state;
            if turn != mode {
                state += rate * sin(x);
            }
        }
        match mode {
            0 => state,
            1 => -state * earlier,
            _ => state / (2.0 + x * x),
        }
    };
    own::raised(turned, 3) + own::floor(x) * f32::abs(x)
}

/// Every kind of operand, and several results of which one is no float.
#[pipeline(precisions(f32), gradient(x, gain, shift, scale))]
pub fn every_extent(
    x: Tensor,
    gain: PerColumn,
    shift: PerRow,
    scale: Scalar,
) -> (Tensor, PerRow<i64>, Scalar) {
    let soft = own::softened::inline(x + shift, gain);
    let (mean, variance) = row_mean_variance(soft);
    let y = (soft - mean) * rsqrt(variance + 1.0) * scale + column_mean(x) * row_max(x);
    let best = row_argmax(x);
    let loss = mean(op::row_log_sum_exp(y) * shift) + sum(gain);
    (y, best, loss)
}

/// Reductions that have ties and zeros to mind.
#[pipeline(precisions(f32), gradient(x))]
pub fn extremes(#[domain(0.0..=1.5)] x: Tensor) -> (PerRow, PerRow) {
    let top = row_max(x);
    let product = op::row_product(x);
    (top, product)
}

/// Reductions along two sets of axes, and a reshaped operand that is broadcast.
#[pipeline(precisions(f32), sizes(n, h, w), gradient(x, gain))]
pub fn along_axes(#[shape(n, h, w)] x: Tensor, #[shape(h)] gain: PerColumn) -> Tensor {
    let (mean, variance) = op::mean_variance(x, [0, 2]);
    let scale = rsqrt(variance + 1.0);
    (x - mean) * scale * op::reshape(gain, [_, 1]) + op::max(mean, 1)
}

/// Each kind of view.
#[pipeline(precisions(f32), sizes(n, h, w), gradient(x, bias))]
pub fn through_views(#[shape(n, h, 2 * w)] x: Tensor, #[shape(n, 1, w)] bias: Tensor) -> Tensor {
    let (left, right) = op::split(x, -1);
    let mixed = left * tanh(right + op::broadcast(bias)) * op::slice(x, 2, 1.., 2);
    op::flatten(op::permute(mixed, [2, 0, 1]), 0, 1)
}

/// Neither operand says that it may be broadcast.
#[pipeline(precisions(f32), gradient(a, b))]
pub fn plain_sum(a: Tensor, b: Tensor) -> Tensor {
    a + b
}

/// A look-up of whole rows.
#[pipeline(precisions(f32), sizes(rows, width, count), gradient(table))]
pub fn embedded(
    #[shape(count, width)] table: Tensor,
    #[shape(rows)]
    #[domain(0..count)]
    id: PerRow<i64>,
) -> Tensor {
    tanh(table[(id, column())])
}

/// Look-ups that some elements do not make.
#[pipeline(precisions(f32), gradient(x))]
pub fn shifted(x: Tensor) -> Tensor {
    op::pad(x * op::offset(x, -1, 1, Zero), -1, 1, 2, 0.5)
}

/// Each kind of scan.
#[pipeline(precisions(f32), gradient(x))]
pub fn scanned(#[domain(0.0..=1.5)] x: Tensor) -> Tensor {
    op::cumsum(x * x, -1, exclusive = true) + op::cumprod(x, -1) + op::cummax(x, -1)
}

/// The gradient must draw the same numbers.
#[pipeline(precisions(f32), gradient(x))]
pub fn dropped(x: Tensor, seed: u64) -> Tensor {
    if op::bernoulli(seed, 0.3) { 0.0 } else { x / 0.7 }
}

/// Maths and reductions in f64.
#[pipeline(precisions(f64), gradient(x, gain))]
pub fn in_doubles(x: Tensor, gain: PerColumn) -> PerRow {
    row_mean(exp(x) * gain) + row_min(x)
}

/// A batch whose second factor is broadcast.
#[pipeline(precisions(f32), sizes(batch, m, k, n), gradient(a, b))]
pub fn shared_factor(#[shape(batch, m, k)] a: Tensor, #[shape(k, n)] b: Tensor) -> Tensor {
    op::matmul(a, b)
}

/// A convolution with other settings down than across.
#[pipeline(precisions(f32), gradient(x, w))]
pub fn convolved(x: Tensor, w: Tensor) -> Tensor {
    conv2d(x, w, stride = (2, 1), padding = (1, 2), dilation = (1, 2))
}

/// A depthwise convolution and each pooling.
#[pipeline(precisions(f32), gradient(x, w))]
pub fn pooled(x: Tensor, w: Tensor) -> Tensor {
    let filtered = depthwise_conv2d(x, w, padding = 1);
    let largest = max_pool2d(filtered, size = 3, stride = 2, padding = 1);
    global_mean_pool2d(mean_pool2d(largest, size = 2, stride = 1, padding = 1))
}

/// Grouped heads, an adjustment that depends on the head, and a query that sees no key.
#[pipeline(precisions(f32), sizes(groups, each, tokens, size), gradient(q, k, v))]
pub fn capped_groups(
    #[shape(2, groups * each, tokens + 1, size)] q: Tensor,
    #[shape(2, groups, tokens, size)] k: Tensor,
    #[shape(2, groups, tokens, size)] v: Tensor,
) -> Tensor {
    op::attention(
        q,
        k,
        v,
        |score, at| tanh(0.1 * score) * (at.head + 1) as f32,
        |at| at.key < at.query,
    )
}

/// Two results, and kept products that are read through a view, as a factor and in a reduction.
#[pipeline(precisions(f32, mixed), sizes(m, k, n), gradient(x, w))]
pub fn kept_layers(#[shape(m, k)] x: Tensor, #[shape(n, k)] w: Tensor) -> (Tensor, PerColumn) {
    #[keep]
    let first = matmul(x, w);
    #[keep]
    let second = op::matmul(first, w);
    let turned = tanh(op::transpose(second) * 0.1);
    let size = column_mean(second * second);
    (turned, size)
}

/// A kept product that is only looked up in, and that the gradient does not go through.
#[pipeline(precisions(f32), sizes(count, width, rows), gradient(gain))]
pub fn kept_table(
    #[shape(count, width)] words: Tensor,
    #[shape(width, width)] w: Tensor,
    #[shape(rows)]
    #[domain(0..count)]
    id: PerRow<i64>,
    #[shape(width)] gain: PerColumn,
) -> Tensor {
    #[keep]
    let table = matmul(words, w);
    table[(id, column())] * gain
}

/// It rounds on the way forward alone.
#[pipeline(precisions(f32), gradient(x))]
pub fn straight_through(x: Tensor) -> Tensor {
    #[detach]
    let error = round(x) - x;
    x + error
}

#[kfuse::derivative(|x| 2.02 * x)]
fn slightly_wrong(x: f32) -> f32 {
    x * x
}

/// Planted: a derivative that is off by 1%.
#[pipeline(precisions(f32), gradient(x))]
pub fn wrong_derivative(x: Tensor) -> Tensor {
    slightly_wrong(x)
}

/// Planted: a detached stage that does not cancel.
#[pipeline(precisions(bf16), gradient(x), reference = |x| x.row_sum() * x)]
pub fn wrong_detach(x: Tensor) -> Tensor {
    #[detach]
    let total = row_sum(x);
    total * x
}

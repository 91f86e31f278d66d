//! Formulas with a fault, each beside a right reference; and sound ones that look much the same.

use kfuse::prelude::*;
#[cfg(not(target_arch = "nvptx64"))]
use {kfuse::Exact, reference::*};

macro_rules! listed {
    ($list:ident: $($(#[$($option:tt)*])? $name:ident($($parameter:tt)*) -> $result:ident = $reference:expr, $body:tt)*) => {
        $(
            #[doc = stringify!($name)]
            #[pipeline(precisions(f32), reference = $reference, $($($option)*)?)]
            pub fn $name($($parameter)*) -> $result $body
        )*

        /// The pipelines above.
        #[cfg(not(target_arch = "nvptx64"))]
        pub fn $list() -> impl Iterator<Item = &'static kfuse::Pipeline> {
            [$($name::pipeline()),*].into_iter()
        }
    };
}

listed! { faults:
    clip_that_scales_up(g: Tensor) -> Tensor = clipped, { g * rsqrt(sum(g * g)) }
    softmax_with_no_maximum(x: Tensor) -> Tensor = softmax, { exp(x) / row_sum(exp(x)) }
    softplus_cut_off(x: Tensor) -> Tensor = softplus, {
        if x < -12.0 { 0.0 } else { max(x, 0.0) + ln(1.0 + exp(-abs(x))) }
    }

    softplus_that_overflows(x: Tensor) -> Tensor = softplus, { ln(1.0 + exp(x)) }
    softmax_with_a_maximum_from_zero(x: Tensor) -> Tensor = softmax, {
        let top = max(row_max(x), 0.0);
        exp(x - top) / row_sum(exp(x - top))
    }
    softmax_clamped(x: Tensor) -> Tensor = softmax, { exp(min(x, 50.0)) / row_sum(exp(min(x, 50.0))) }
    sigmoid_as_a_ratio(x: Tensor) -> Tensor = |x| 1.0 / (1.0 + (-x).map(libm::exp)), { exp(x) / (1.0 + exp(x)) }
    sigmoid_cut_off(x: Tensor) -> Tensor = |x| 1.0 / (1.0 + (-x).map(libm::exp)), {
        if x < -13.0 { 0.0 } else { sigmoid(x) }
    }
    tanh_that_cancels(x: Tensor) -> Tensor = |x| x.map(libm::tanh), { 2.0 * sigmoid(2.0 * x) - 1.0 }
    log_sigmoid_that_underflows(x: Tensor) -> Tensor = |x| -softplus(&-x), { ln(sigmoid(x)) }
    relu_with_a_ceiling(x: Tensor) -> Tensor = |x| x.map(|x| x.max(0.0)), { clamp(x, 0.0, 65504.0) }
    copy_that_flushes(x: Tensor) -> Tensor = Exact::clone, { if abs(x) < 1e-8 { 0.0 } else { x } }
    sine_by_its_series(x: Tensor) -> Tensor = |x| x.map(libm::sin), {
        (1..9).rev().fold(1.0, |rest, n| 1.0 - x * x * rest / (2 * n * (2 * n + 1)) as f32) * x
    }
    floor_through_an_i32(x: Tensor) -> Tensor = |x| (x * 4.0).map(libm::trunc), { (4.0 * x) as i32 as f32 }
    sinc_with_no_limit(x: Tensor) -> Tensor = |x| x.map(|x| if x == 0.0 { 1.0 } else { libm::sin(x) / x }), {
        sin(x) / x
    }
    entropy_with_no_limit(#[domain(0.0..=1.0)] p: Tensor) -> Tensor =
        |p| p.map(|p| if p == 0.0 { 0.0 } else { -p * libm::log(p) }), { -p * ln(p) }
    hypot_with_a_floor(x: Tensor, y: Tensor) -> Tensor = |x, y| x.zip(y, libm::hypot), { sqrt(x * x + y * y + 1e-14) }
    variance_that_cancels(x: Tensor) -> PerRow = variance, { row_mean(x * x) - row_mean(x) * row_mean(x) }
    norm_with_a_rounded_mean(x: Tensor) -> Tensor = |x| (x - x.row_mean()) / (variance(x) + 1e-5).map(libm::sqrt), {
        let centered = x - row_mean(x);
        centered * rsqrt(row_mean(centered * centered) + 1e-5)
    }
    norm_with_its_epsilon_outside(x: Tensor) -> Tensor = |x| x / ((x * x).row_mean() + 1e-6).map(libm::sqrt), {
        x / (sqrt(row_mean(x * x)) + 1e-6)
    }
    cosine_that_overflows(a: Tensor, b: Tensor) -> PerRow =
        |a, b| (a * b).row_sum() / ((a * a).row_sum() * (b * b).row_sum()).map(libm::sqrt), {
        row_sum(a * b) * rsqrt(row_sum(a * a) * row_sum(b * b))
    }
    range_with_no_span(x: Tensor) -> Tensor =
        |x| (x - x.row_min()).zip(&(x.row_max() - x.row_min()), |x, span| if span > 0.0 { x / span } else { 0.0 }), {
        (x - row_min(x)) / (row_max(x) - row_min(x))
    }
    largest_from_a_low_start(x: Tensor) -> PerRow = Exact::row_max, { max(row_max(x), -1e4) }
}

listed! { sound:
    clip(g: Tensor) -> Tensor = clipped, { g * min(rsqrt(sum(g * g)), 1.0) }
    stable_softplus(x: Tensor) -> Tensor = softplus, { max(x, 0.0) + ln(1.0 + exp(-abs(x))) }
    // Its reference overflows where it does not.
    log_sum_exp_beside_a_plain_one(x: Tensor) -> PerRow = |x| x.map(libm::exp).row_sum().map(libm::log), {
        let top = row_max(x);
        ln(row_sum(exp(x - top))) + top
    }
    #[tolerance = 2e-7]
    elu(x: Tensor) -> Tensor = |x| x.map(|x| if x > 0.0 { x } else { libm::expm1(x) }), {
        if x > 0.0 { x } else { exp(x) - 1.0 }
    }
    softplus_in_a_domain(#[domain(-20.0..=20.0)] x: Tensor) -> Tensor = softplus, { ln(1.0 + exp(x)) }
}

#[cfg(not(target_arch = "nvptx64"))]
mod reference {
    use kfuse::Exact;

    pub fn clipped(g: &Exact) -> Exact {
        g / (g * g).sum().map(|squares| libm::sqrt(squares).max(1.0))
    }

    pub fn softmax(x: &Exact) -> Exact {
        let weight = (x - x.row_max()).map(libm::exp);
        &weight / weight.row_sum()
    }

    pub fn softplus(x: &Exact) -> Exact {
        x.map(|x| x.max(0.0) + libm::log1p(libm::exp(-x.abs())))
    }

    pub fn variance(x: &Exact) -> Exact {
        (x - x.row_mean()).map(|gap| gap * gap).row_mean()
    }
}

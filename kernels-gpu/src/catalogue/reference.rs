//! Functions in f64 that several references share.

use kfuse::Exact;

pub fn relu(x: Exact) -> Exact {
    x.map(|x| x.max(0.0))
}

/// The standard normal distribution function.
pub fn normal_cdf(x: &Exact) -> Exact {
    x.map(|x| 0.5 * libm::erfc(-x * core::f64::consts::FRAC_1_SQRT_2))
}

pub fn log_sum_exp(x: &Exact) -> Exact {
    let top = x.row_max();
    (x - &top).map(libm::exp).row_sum().map(libm::log) + top
}

pub fn softmax(x: &Exact) -> Exact {
    (x - log_sum_exp(x)).map(libm::exp)
}

/// `x` over its root mean square, taken by `mean`.
pub fn unit_scale(x: &Exact, eps: &Exact, mean: fn(&Exact) -> Exact) -> Exact {
    x / (mean(&(x * x)) + eps).map(libm::sqrt)
}

/// `x` with mean 0 and variance 1, taken by `mean`.
pub fn standardize(x: &Exact, eps: &Exact, mean: fn(&Exact) -> Exact) -> Exact {
    unit_scale(&(x - mean(x)), eps, mean)
}

//! Reductions of a whole tensor.

use core::f32::consts::FRAC_1_SQRT_2;

use kfuse::prelude::*;

#[cfg(not(target_arch = "nvptx64"))]
use super::reference;

/// The sum of `a * b`.
#[pipeline(reference = |a, b| (a * b).sum())]
pub fn dot(a: Tensor, b: Tensor) -> Scalar {
    let product = a * b;
    sum(product)
}

/// `x` with mean 0 and variance 1 over all its elements.
#[pipeline(shapes("16384x4096"), reference = |x, eps| reference::standardize(x, eps, kfuse::Exact::mean))]
pub fn standardize(x: Tensor, #[domain(1e-6..=1e-3)] eps: f32) -> Tensor {
    let (mean, variance) = mean_variance(x);
    let scale = rsqrt(variance + eps);
    let centered: f32 = x - mean;
    centered * scale
}

/// The value of a portfolio of European calls: Black-Scholes prices, weighted and summed.
#[pipeline(
    shapes("67108864"),
    reference = |spot, strike, years, weight, rate, volatility| {
        let spread = volatility * years.map(libm::sqrt);
        let ahead = (spot / strike).map(libm::log) + rate * years;
        let d1 = ahead / spread.map(|spread| spread.max(1e-300)) + 0.5 * &spread;
        let owed = strike * (-rate * years).map(libm::exp) * reference::normal_cdf(&(&d1 - spread));
        (weight * (spot * reference::normal_cdf(&d1) - owed)).sum()
    },
)]
pub fn portfolio_value(
    #[domain(10.0..=200.0)] spot: Tensor,
    #[domain(10.0..=200.0)] strike: Tensor,
    #[domain(0.0..=5.0)] years: Tensor,
    weight: Tensor,
    #[domain(0.0..=0.1)] rate: f32,
    #[domain(0.0..=0.8)] volatility: f32,
) -> Scalar {
    // At expiry, or with no volatility, the price is its limit, where the formula would be 0/0.
    let spread: f32 = mul_add(volatility, sqrt(years), 1e-30);
    let d1: f32 = (ln(spot / strike) + rate * years) / spread + 0.5 * spread;
    let price: f32 = spot * normal_cdf(d1) - strike * exp(-rate * years) * normal_cdf(d1 - spread);
    sum(weight * price)
}

#[inline]
fn normal_cdf(x: f32) -> f32 {
    mul_add(0.5, erf(x * FRAC_1_SQRT_2), 0.5)
}

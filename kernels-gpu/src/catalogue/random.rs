//! Pipelines that draw random numbers.

use kfuse::{prelude::*, random};

#[cfg(not(target_arch = "nvptx64"))]
use {super::reference, kfuse::Exact};

/// The layer norm of `residual` plus `x`, of which a share `rate` is dropped and the rest scaled up.
#[pipeline(
    shapes("16384x4096"),
    reference = |x, residual, gain, bias, rate, eps, seed| {
        let kept = reference::uniform(x.shape(), seed).zip(rate, |drawn, rate| f64::from(drawn >= rate) / (1.0 - rate));
        reference::standardize(&(x * kept + residual), eps, Exact::row_mean) * gain + bias
    },
)]
pub fn dropout_add_norm(
    x: Tensor,
    residual: Tensor,
    gain: PerColumn,
    bias: PerColumn,
    #[domain(0.0..=0.9)] rate: f32,
    #[domain(1e-6..=1e-3)] eps: f32,
    seed: Scalar<u64>,
) -> Tensor {
    let scale = 1.0 / (1.0 - rate);
    let sum = if op::bernoulli(seed, rate) { residual } else { mul_add(x, scale, residual) };
    super::layer_norm::inline(sum, gain, bias, eps)
}

/// The price of a call on the mean price over `steps` dates, by Monte Carlo. With `is_geometric`, that
/// is the geometric mean.
#[pipeline(
    precisions(f32),
    sizes(paths, steps),
    shapes("1048576x256"),
    tolerance = 1e-3,
    reference = |spot, strike, rate, volatility, years, is_geometric, paths, steps, seed| {
        let [paths, steps] = [paths, steps].map(|it| it.at(0, 0) as usize);
        let (step, stride, seed) = (years / steps as f64, steps.next_multiple_of(4), seed.at(0, 0) as u64);
        let shocks = Exact::from_positions(&[paths, steps], move |path, date| random::normal(seed, (path * stride + date) as u64).into());
        let moves = (rate - volatility * volatility / 2.0) * &step + volatility * step.map(libm::sqrt) * shocks;
        let growth = reference::along_rows(&moves, |sum, term| sum + term);
        let mean = match is_geometric.at(0, 0) {
            0.0 => growth.map(libm::exp).row_mean(),
            _ => growth.row_mean().map(libm::exp),
        };
        reference::relu(spot * mean - strike).mean() * (-rate * years).map(libm::exp)
    },
)]
pub fn asian_option(
    #[domain(50.0..=150.0)] spot: f32,
    #[domain(50.0..=150.0)] strike: f32,
    #[domain(0.0..=0.1)] rate: f32,
    #[domain(0.05..=0.6)] volatility: f32,
    #[domain(0.1..=5.0)] years: f32,
    is_geometric: bool,
    paths: u32,
    steps: u32,
    seed: u64,
) -> Scalar {
    let (path,) = op::indices([paths]);
    let drift = (rate - 0.5 * volatility * volatility) * (years / steps as f32);
    let spread = volatility * sqrt(years / steps as f32);
    // A sum gives a thread four paths in turn. Where paths are few, the plan `cut` gives each a thread.
    #[cut]
    let payoff = {
        let (mut growth, mut total, mut left) = (0.0, 0.0, steps);
        let mut counter = path as u64 * u64::from(steps.div_ceil(4));
        while left > 0 {
            // Four numbers in a row share their counter, so the compiler draws them at once.
            let mut advance = |date: u32| {
                growth +=
                    mul_add(spread, random::normal(seed, counter << 2 | u64::from(date)), drift);
                let term = if is_geometric { growth } else { exp(growth) };
                total += if date < left { term } else { 0.0 };
            };
            let _ = (advance(0), advance(1), advance(2), advance(3));
            (counter, left) = (counter + 1, left.saturating_sub(4));
        }
        let average = total / steps as f32;
        relu(spot * if is_geometric { exp(average) } else { average } - strike)
    };
    mean(payoff) * exp(-rate * years)
}

/// A token for each row of logits. It is drawn from the `top_k` likeliest, and of those from the fewest
/// that together have the chance `top_p`. A temperature of 0 takes the likeliest.
#[pipeline(
    sizes(rows, top_k, others),
    shapes("1x50x128206", "256x50x128206"),
    reference = |logits, temperature, top_k, top_p, seed| {
        let [values, tokens] = logits.top_k(top_k.at(0, 0) as usize);
        let weights = match temperature.at(0, 0) {
            0.0 => Exact::from_positions(values.shape(), |_, place| f64::from(place == 0)),
            heat => ((&values - values.row_max()) / heat).map(libm::exp),
        };
        let running = reference::along_rows(&weights, |sum, term| sum + term);
        let kept = running.zip(&(running.row_max() * top_p), |sum, least| if sum >= least { sum } else { f64::INFINITY }).row_min();
        let drawn = reference::uniform(kept.shape(), seed) * &kept;
        let places = running.zip(&drawn, |sum, drawn| f64::from(sum <= drawn)).row_sum();
        Exact::from_fn(kept.shape(), move |row| tokens.at(row, places.at(row, 0) as usize))
    },
)]
pub fn sample(
    #[shape(rows, top_k + others)] logits: Tensor,
    #[domain(0.0..=2.0)] temperature: f32,
    top_k: u32,
    #[domain(0.0..=1.0)] top_p: f32,
    seed: Scalar<u64>,
) -> PerRow<i64> {
    let (values, tokens) = op::top_k(logits, top_k);
    let top = logits[(row(), tokens[(row(), 0)])];
    let weight: f32 = if temperature > 0.0 && values != top {
        exp((values - top) / temperature)
    } else {
        f32::from(temperature > 0.0 || column() == 0)
    };
    let running: f32 = op::cumsum(weight, -1);
    let least = top_p * row_max(running);
    let drawn = random::uniform(seed, row() as u64)
        * row_min(if running >= least { running } else { f32::INFINITY });
    tokens[(row(), row_sum(running <= drawn).min(columns() - 1))]
}

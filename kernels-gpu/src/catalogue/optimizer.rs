//! Updates in place.

use kfuse::prelude::*;

/// One step of Adam, counted from 1. `weight` and both moments change in place.
#[pipeline(
    shapes("16384x4096"),
    reference = |weight, m, v, grad, rate, beta1, beta2, eps, step| {
        let m = beta1 * m + (1.0 - beta1) * grad;
        let v = beta2 * v + (1.0 - beta2) * grad * grad;
        let unbiased = |moment, beta: &kfuse::Exact| moment / (1.0 - beta.zip(step, libm::pow));
        [weight - rate * unbiased(&m, beta1) / (unbiased(&v, beta2).map(libm::sqrt) + eps), m, v]
    },
)]
pub fn adam_step(
    weight: &mut Tensor,
    m: &mut Tensor<f32>,
    #[domain(0.0..=1.0)] v: &mut Tensor<f32>,
    grad: Tensor,
    #[domain(1e-4..=0.1)] rate: f32,
    #[domain(0.5..=0.95)] beta1: f32,
    #[domain(0.9..=0.999)] beta2: f32,
    #[domain(1e-8..=1e-3)] eps: f32,
    #[domain(1.0..=1000.0)] step: f32,
) {
    let step_size = rate / (1.0 - exp(step * ln(beta1)));
    let correction = rsqrt(1.0 - exp(step * ln(beta2)));
    *m = beta1 * *m + (1.0 - beta1) * grad;
    *v = beta2 * *v + (1.0 - beta2) * grad * grad;
    *weight -= step_size * *m / (sqrt(*v) * correction + eps);
}

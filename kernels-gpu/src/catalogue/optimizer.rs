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

/// One step of AdamW, counted from 1, after `grad` is scaled down to a norm of at most `max_norm`.
///
/// It returns the norm before that. On lists, that is the global norm of all their members.
#[pipeline(
    lists,
    precisions(f32, bf16),
    shapes("16384x4096"),
    reference = |weight, m, v, grad, rate, beta1, beta2, eps, decay, max_norm, step| {
        let norm = (grad * grad).sum().map(libm::sqrt);
        let grad = grad * (max_norm / (&norm + 1e-6)).map(|it| if it > 1.0 { 1.0 } else { it });
        let m = beta1 * m + (1.0 - beta1) * &grad;
        let v = beta2 * v + (1.0 - beta2) * &grad * &grad;
        let unbiased = |moment, beta: &kfuse::Exact| moment / (1.0 - beta.zip(step, libm::pow));
        let change = unbiased(&m, beta1) / (unbiased(&v, beta2).map(libm::sqrt) + eps);
        [weight - rate * (decay * weight + change), m, v, norm]
    },
)]
pub fn adamw_step(
    weight: &mut Tensor,
    m: &mut Tensor<f32>,
    #[domain(0.0..=1.0)] v: &mut Tensor<f32>,
    #[domain(-2.0..=2.0)] grad: Tensor,
    #[domain(1e-4..=0.1)] rate: f32,
    #[domain(0.5..=0.95)] beta1: f32,
    #[domain(0.9..=0.999)] beta2: f32,
    #[domain(1e-8..=1e-3)] eps: f32,
    #[domain(0.0..=0.1)] decay: f32,
    #[domain(0.5..=50.0)] max_norm: f32,
    #[domain(1.0..=1000.0)] step: f32,
) -> Scalar {
    let norm = sqrt(sum(grad * grad));
    let clip = min(max_norm / (norm + 1e-6), 1.0);
    let step_size = rate / (1.0 - exp(step * ln(beta1)));
    let correction = rsqrt(1.0 - exp(step * ln(beta2)));
    let clipped: f32 = grad * clip;
    *m = beta1 * *m + (1.0 - beta1) * clipped;
    *v = beta2 * *v + (1.0 - beta2) * clipped * clipped;
    *weight -= rate * decay * *weight + step_size * *m / (sqrt(*v) * correction + eps);
    norm
}

//! A loss together with its gradients.

use kfuse::prelude::*;

#[cfg(not(target_arch = "nvptx64"))]
use {super::reference, kfuse::Exact};

/// Each row's cross entropy of the logits `x·weightᵀ`, and the gradients of `scale` times their sum.
///
/// The gradient for `weight` is added to `d_weight`. So a batch can go through in pieces, and only one
/// piece's logits are ever held. A target of −100 gives no loss and no gradient.
#[pipeline(
    precisions(f32, bf16),
    sizes(tokens, width, words),
    shapes("1024x2048x128256"),
    reference = with_gradients,
)]
pub fn linear_cross_entropy(
    #[shape(tokens, width)] x: Tensor,
    #[shape(words, width)]
    #[domain(-0.25..=0.25)]
    weight: Tensor,
    #[shape(tokens)]
    #[domain(0..words)]
    target: PerRow<i64>,
    #[domain(0.1..=1.0)] scale: f32,
    #[shape(words, width)] d_weight: &mut Tensor<f32>,
) -> (PerRow, Tensor) {
    let product = matmul(x, weight);
    let logits = op::broadcast(product);
    let top = row_max(logits);
    let total = row_sum(exp(logits - top));
    let loss = if target == -100 { 0.0 } else { ln(total) - (logits[(row(), target)] - top) };
    let share = if target == -100 { 0.0 } else { scale };
    let (each, place) = (share / total, target as u32);
    let d_logits =
        mul_add(exp(logits - top), each, if column() as u32 == place { -share } else { 0.0 });
    let d_x = op::matmul(d_logits, weight);
    let part: f32 = op::matmul(op::transpose(d_logits), x);
    *d_weight += part;
    (loss, d_x)
}

#[cfg(not(target_arch = "nvptx64"))]
fn with_gradients(
    x: &Exact,
    weight: &Exact,
    target: &Exact,
    scale: &Exact,
    d_weight: &Exact,
) -> [Exact; 3] {
    let (logits, targets) = (x.matmul(weight), target.to_vec());
    let chosen = Exact::from_positions(logits.shape(), move |row, column| {
        f64::from(column as f64 == targets[row])
    });
    let d_logits = scale * (reference::softmax(&logits) - &chosen);
    let loss = reference::log_sum_exp(&logits) - (chosen * logits).row_sum();
    [d_weight + d_logits.permute(&[1, 0]).batched_matmul(x), loss, d_logits.batched_matmul(weight)]
}

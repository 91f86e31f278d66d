use kfuse::prelude::*;

#[pipeline(precisions(f32, f64))]
fn both(x: Tensor) -> Tensor { x }

#[pipeline(precisions(f64))]
fn place(x: Tensor) -> PerRow<i64> { row_argmax(x) }

#[pipeline(precisions(f64))]
fn product(x: Tensor, w: Tensor) -> Tensor { matmul(x, w) }

#[pipeline]
fn perhaps_one_axis(x: Tensor) -> Tensor { op::offset(x, [1, -1], [1, 1], Zero) }

fn main() {}

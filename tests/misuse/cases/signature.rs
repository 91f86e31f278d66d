use kfuse::pipeline;

#[pipeline]
fn slice(x: &[f32]) -> Tensor { x }

#[pipeline]
fn wide(x: Tensor<i128>) -> Tensor { x }

#[pipeline]
fn generic<T>(x: Tensor) -> Tensor { x }

#[pipeline(precision(f32))]
fn unknown_option(x: Tensor) -> Tensor { x }

#[pipeline(precisions(f8))]
fn unknown_precision(x: Tensor) -> Tensor { x }

#[pipeline]
fn open_domain(#[domain(0.0..)] x: Tensor) -> Tensor { x }

#[pipeline]
fn wrong_extent(x: Tensor) -> Tensor { row_sum(x) }

#[pipeline]
fn never_assigned(x: &mut Tensor) -> Tensor { *x }

fn main() {}

#[pipeline]
fn kfuse_own_copy(a: Tensor, b: Tensor) -> Tensor {
    a + b
}

use kfuse::pipeline;

#[pipeline(precisions(f32))]
fn comparison(x: Tensor) -> Tensor {
    let is_positive = x > 0.0;
    is_positive * x
}

#[pipeline(precisions(f32))]
fn misspelt(x: Tensor) -> Tensor {
    let doubled = 2.0 * x;
    dubled + 1.0
}

#[pipeline(precisions(f32))]
fn misspelt_reduction(x: Tensor) -> PerRow {
    row_summ(x * x)
}

fn main() {}

use kfuse::pipeline;

#[pipeline(precisions(f32))]
fn beyond_the_window(x: Tensor) -> Tensor {
    window(x, 1, Clamp).at(0, 2)
}

#[pipeline(precisions(f32))]
fn beyond_a_named_window(x: Tensor) -> Tensor {
    let slope = {
        let near = window(x, 2, Zero);
        near.at(2, 0) - near.at(-3, 0)
    };
    slope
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

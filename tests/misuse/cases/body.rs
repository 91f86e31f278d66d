use kfuse::pipeline;

#[pipeline]
fn statement(x: Tensor) -> Tensor {
    for _ in 0..3 {}
    x
}

#[pipeline]
fn mutable_stage(x: Tensor) -> Tensor {
    let mut y = x;
    y
}

#[pipeline]
fn early_return(x: Tensor) -> Tensor {
    if x < 0.0 { return 0.0 } else { x }
}

#[pipeline]
fn reduction_of_a_local(x: Tensor) -> Tensor {
    { let y = x + 1.0; x / row_sum(y) }
}

#[pipeline]
fn reduction_of_a_scalar(x: Tensor, k: f32) -> Tensor {
    x * sum(k)
}

#[pipeline]
fn one_name_for_two(x: Tensor) -> Scalar {
    let both = mean_variance(x);
    both
}

#[pipeline]
fn stencil_in_place(x: &mut Tensor) {
    *x = window(*x, 1, Clamp).at(0, 1);
}

#[pipeline]
fn no_edge_rule(x: Tensor) -> Tensor {
    window(x, 1, Wrap).at(0, 1)
}

#[pipeline]
fn assigns_an_input(x: Tensor) {
    *x = 1.0;
}

#[pipeline]
fn unnamed_outputs(x: Tensor) -> (Tensor, Tensor) {
    (x + 1.0, x - 1.0)
}

fn main() {}

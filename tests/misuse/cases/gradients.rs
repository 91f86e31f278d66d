use kfuse::pipeline;

#[pipeline(gradient(y))]
fn no_such_operand(x: Tensor) -> Tensor {
    x
}

#[pipeline(gradient(count))]
fn of_an_integer(x: Tensor, count: i32) -> Tensor {
    x * count as f32
}

#[pipeline(gradient(x))]
fn in_place(x: Tensor, total: &mut Tensor) {
    *total += x;
}

#[pipeline(gradient(x))]
fn only_compared(x: Tensor) -> Tensor {
    if x > 0.0 { 1.0 } else { 0.0 }
}

#[pipeline(gradient(x))]
fn through_bits(x: Tensor) -> Tensor {
    f32::from_bits(x.to_bits() & 0x7fff_ffff)
}

#[pipeline(gradient(x))]
fn changes_on_the_way(x: Tensor) -> Tensor {
    let y = {
        let mut turns = 1.0;
        x * { turns += 1.0; turns }
    };
    y
}

#[pipeline(gradient(x))]
fn looks_up_in_a_loop(x: Tensor, y: Tensor) -> Tensor {
    let total = {
        let mut total = y;
        for at in 0..3 {
            total += x[at];
        }
        total
    };
    total
}

#[pipeline(gradient(x))]
fn casts_to_an_alias(x: Tensor) -> Tensor {
    (x as Level) as f32 + x
}

#[pipeline(gradient(x))]
fn assigns_in_a_macro(x: Tensor) -> Tensor {
    let y = {
        let mut total = x;
        double!(total);
        total
    };
    y
}

#[pipeline(gradient(x))]
fn assigns_to_a_match(x: Tensor) -> Tensor {
    match 1.0 {
        mut total => {
            total *= x;
            total + x
        }
    }
}

#[pipeline]
fn square(x: Tensor) -> Tensor {
    x * x
}

#[pipeline(gradient(x))]
fn calls_one_with_none(x: Tensor) -> Tensor {
    square::inline(x)
}

fn cube(x: f32) -> f32 {
    x * x * x
}

#[pipeline(precisions(f32), gradient(x))]
fn calls_an_undeclared_function(x: Tensor) -> Tensor {
    cube(x)
}

fn gelu(x: f32) -> f32 {
    x
}

#[pipeline(precisions(f32), gradient(x))]
fn calls_a_namesake(x: Tensor) -> Tensor {
    gelu(x)
}

#[pipeline]
fn keeps_for_no_gradient(x: Tensor, w: Tensor) -> Tensor {
    #[keep]
    let product = matmul(x, w);
    product + 1.0
}

#[pipeline(gradient(x))]
fn keeps_no_product(x: Tensor, w: Tensor) -> Tensor {
    #[keep]
    let sum = matmul(x, w) + 1.0;
    sum * sum
}

#[pipeline(gradient(x))]
fn keeps_its_result(x: Tensor, w: Tensor) -> Tensor {
    #[keep]
    let product = matmul(x, w);
    product
}

#[pipeline(gradient(x))]
fn keeps_a_name_twice(x: Tensor, w: Tensor) -> Tensor {
    #[keep]
    let x = matmul(x, w);
    #[keep]
    let x = matmul(x, w);
    x * x
}

fn main() {}

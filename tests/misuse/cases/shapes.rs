use kfuse::pipeline;

#[pipeline]
fn float_length(x: Tensor, groups: f32) -> Tensor {
    op::unflatten(x, -1, [groups, _])
}

#[pipeline]
fn two_open_lengths(x: Tensor) -> Tensor {
    op::reshape(x, [_, _])
}

#[pipeline]
fn axis_at_run_time(x: Tensor, axis: u32) -> Tensor {
    op::sum(x, axis)
}

#[pipeline]
fn view_of_what_is_written(x: &mut Tensor) {
    *x = op::transpose(*x);
}

#[pipeline]
fn no_range(x: Tensor) -> Tensor {
    op::slice(x, 0, 3)
}

#[pipeline]
fn one_name_for_two_indices(n: u32) -> Tensor {
    let place = op::indices([n, n]);
    place as f32
}

#[pipeline]
fn nothing_to_count(x: Tensor) -> (Tensor, PerColumn<i64>) {
    let (turned, place) = (op::transpose(x), column());
    (turned, place)
}

#[pipeline(sizes(m, n))]
fn unnamed_shape(#[shape(m, n)] x: Tensor, y: Tensor) -> Tensor {
    x + y
}

#[pipeline]
fn scaled(x: Tensor, gain: PerColumn) -> Tensor {
    x * gain
}

#[pipeline]
fn wrong_argument(x: Tensor) -> Tensor {
    scaled::inline(x, x)
}

#[pipeline]
fn missing_argument(x: Tensor) -> Tensor {
    scaled::inline(x)
}

#[pipeline]
fn head(x: Tensor, count: u32) -> Tensor {
    op::slice(x, 0, ..count)
}

#[pipeline]
fn length_from_a_stage(x: Tensor, count: u32) -> Tensor {
    let odd = count % 2;
    head::inline(x, odd)
}

#[pipeline]
fn attention_with_no_closure(q: Tensor, k: Tensor, v: Tensor) -> Tensor {
    op::attention(q, k, v)
}

#[pipeline]
fn tensor_in_a_score(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor {
    op::attention(q, k, v, |score, _| score + bias)
}

#[pipeline]
fn update_with_no_start(x: &mut Tensor, part: Tensor) {
    *x = op::update(*x, part);
}

#[pipeline]
fn codes_with_no_closure(x: Tensor, codes: Tensor<u8>) -> Tensor {
    op::int4_matmul(x, codes)
}

#[pipeline]
fn crop_of_one_axis(x: Tensor, w: Tensor) -> Tensor {
    conv2d(x, w, upscale = 2, crop = (1, 1))
}

fn main() {}

//! The pipelines that `suggest` prints for the programs in `tests/cuda`.
#![allow(clippy::assign_op_pattern, clippy::collapsible_else_if, clippy::let_and_return, clippy::manual_clamp, reason = "they follow their C line by line")]

use kfuse::prelude::*;

#[pipeline(precisions(f32))]
pub fn first_moment_second_moment_update(
    m: &mut Tensor,
    grad: Tensor,
    beta: f32,
    v: &mut Tensor,
    beta_2: f32,
    weight: &mut Tensor,
    rate: f32,
) {
    let m_after_first_moment = beta * *m + (1.0 - beta) * grad;
    let v_after_second_moment = beta_2 * abs(*v) + (1.0 - beta_2) * grad * grad;
    *weight = *weight
        - rate * m_after_first_moment / (sqrt(v_after_second_moment) + 1e-8);
    *m = m_after_first_moment;
    *v = v_after_second_moment;
}

#[pipeline(precisions(f32))]
pub fn add_bias_relu(data: &mut Tensor, bias: Tensor) {
    let data_after_add_bias = *data + bias;
    *data = max(data_after_add_bias, 0.0);
}

#[pipeline(precisions(f32))]
pub fn blur_row_tone(src: Tensor, dst: &mut Tensor, w: i32, contrast: f32) {
    let dst_after_blur_row = {
        let mut total: f32 = 0.0;
        let mut dx: i32 = -1;
        while dx <= 1 {
            total = total
                + src[row() as i32 * w
                    + i32::min(i32::max(column() as i32 + dx, 0), w - 1)];
            dx = dx + 1;
        }
        total / 3.0
    };
    *dst = clamp((dst_after_blur_row - 0.5) * contrast + 0.5, 0.0, 1.0);
}

#[pipeline(precisions(f32))]
pub fn infect_recover(
    sick: &mut Tensor,
    well: &mut Tensor,
    people: Tensor<i32>,
    contact: f32,
    immune: &mut Tensor,
    rate: f32,
) {
    let sick_after_infect = if people == 0 {
        *sick
    } else {
        let caught = contact * *sick * *well / people as f32;
        *sick + caught
    };
    let well_after_infect = if people == 0 {
        *well
    } else {
        let caught = contact * *sick * *well / people as f32;
        *well - caught
    };
    let sick_after_recover = {
        let healed = rate * sick_after_infect;
        sick_after_infect - healed
    };
    *immune = {
        let healed = rate * sick_after_infect;
        *immune + healed
    };
    *sick = sick_after_recover;
    *well = well_after_infect;
}

#[pipeline(precisions(f32))]
pub fn loan_loss_accumulate(amount: Tensor, chance: Tensor, recovery: f32) -> Scalar {
    let loss = amount * chance * (1.0 - recovery);
    sum(loss)
}

#[pipeline(precisions(f16))]
pub fn bias_columns_gelu(input: Tensor, bias: PerColumn) -> Tensor {
    let biased = input + bias;
    {
        let x = biased;
        0.5 * x * (1.0 + tanh(0.7978846 * (x + 0.044715 * x * x * x)))
    }
}

#[pipeline(precisions(f32))]
pub fn relax_largest(u: &mut Tensor, target: Tensor, omega: f32) -> Scalar {
    let u_after_relax = {
        let step = omega * (target - *u);
        *u + step
    };
    let change = {
        let step = omega * (target - *u);
        step
    };
    let result = max(abs(change));
    *u = u_after_relax;
    result
}

#[pipeline(precisions(f32))]
pub fn subtract_mean_apply_gain(
    input: Tensor,
    mean_2: PerRow,
    gain: PerColumn,
) -> Tensor {
    let out_after_subtract_mean = input - mean_2;
    out_after_subtract_mean * gain
}

#[pipeline(precisions(f32))]
pub fn squared_error_block_sum(guess: Tensor, truth: Tensor) -> Scalar {
    let error = {
        let gap = guess - truth;
        gap * gap
    };
    sum(error)
}

fn cumulative_of(d: f32) -> f32 {
    0.5 * (1.0 + erf(d * 0.70710677))
}

#[pipeline(precisions(f32))]
pub fn moneyness_price_weigh(
    spot: Tensor,
    strike: Tensor,
    years: Tensor,
    position: Tensor,
) -> Tensor {
    let d1 = {
        let drift = (0.02 + 0.5 * (0.3 * 0.3)) * years;
        (ln(abs(spot / strike)) + drift) / (0.3 * sqrt(abs(years)))
    };
    let call_2_after_price = {
        let t = abs(years);
        let d2 = d1 - 0.3 * sqrt(t);
        spot * cumulative_of(d1) - strike * exp(-0.02 * t) * cumulative_of(d2)
    };
    call_2_after_price * position
}

#[pipeline(precisions(f32))]
pub fn normalize_scale(x: Tensor, peak: Scalar) -> Tensor<i8> {
    let y = x / peak;
    min(max(round(y * 127.0), -127.0), 127.0) as i8
}

#[pipeline(precisions(f32))]
pub fn residual_rescale(a: Tensor, b: Tensor, by: f32) -> Tensor {
    let out_after_residual = {
        let p = a;
        let q = b;
        p + q
    };
    {
        let mut v = out_after_residual;
        v = v * by;
        v
    }
}

#[pipeline(precisions(f32))]
pub fn add_leaky(a: Tensor, b: Tensor) -> (Tensor, Tensor) {
    let sum_2 = a + b;
    let out = if sum_2 > 0.0 { sum_2 } else { 0.01 * sum_2 };
    (sum_2, out)
}

#[pipeline(precisions(f32))]
pub fn saxpy_damp(a: f32, x: Tensor, y: &mut Tensor, factor: f32) -> Tensor {
    let y_after_saxpy = a * x + *y;
    let z = y_after_saxpy * factor;
    *y = y_after_saxpy;
    z
}

#[pipeline(precisions(f32))]
pub fn force_advance(x: &mut Tensor, v: &mut Tensor, k: f32, dt: f32) {
    let f = -k * *x - 0.1 * *v;
    let v_after_advance = *v + dt * f;
    *x = *x + dt * v_after_advance;
    *v = v_after_advance;
}

#[pipeline(precisions(bf16))]
pub fn silu_multiply(gate: &mut Tensor, up: Tensor) -> Tensor {
    let gate_after_silu_kernel = {
        let g = *gate;
        g / (1.0 + exp(-g))
    };
    let out = gate_after_silu_kernel * up;
    *gate = gate_after_silu_kernel;
    out
}

fn bounded_of(value: f32, low: f32, high: f32) -> f32 {
    if value < low { low } else { if value > high { high } else { value } }
}

#[pipeline]
pub fn affine_limit(input: Tensor, gain: f32, offset: f32) -> Tensor {
    let out_after_affine_kernel = input * gain + offset;
    bounded_of(out_after_affine_kernel, 0.0, 6.0)
}

#[pipeline(precisions(f32))]
pub fn to_gray_binarize(rgb: Tensor<u8>, width: i32, mask: &mut Tensor<u8>, level: f32) {
    let gray = {
        let pixel = row() as i32 * width + column() as i32;
        0.299 * rgb[3 * pixel] as f32 + 0.587 * rgb[3 * pixel + 1] as f32
            + 0.114 * rgb[3 * pixel + 2] as f32
    };
    *mask = (if gray > level { 255 } else { 0 }) as u8;
}

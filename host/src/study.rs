//! The study's matrix: which of its kernels make up each operation, unfused and fused.
//!
//! Every launch here keeps the kernels' contract: a pair's arrays have one length, a temporary is
//! made with it, and `grid` gives blocks of `THREADS`.

use std::ops::RangeInclusive;

use kfuse::{
    Atomic, Float, Grid, Precision, Result, Tensor, f16,
    lab::{Agreement, Operands, Pair},
};
use kfuse_kernels::study::*;

/// The study's operations. The catalogue has a pipeline of each name, which is its `tuned` style.
pub const OPERATIONS: [&str; 4] = ["add", "fma", "scaled_add_relu", "dot"];

const SIGNED: RangeInclusive<f64> = -2.0..=2.0;
/// As in the study, the terms of `dot` are positive, so a running sum can stall.
const POSITIVE: RangeInclusive<f64> = 0.0..=1.0;

/// Every hand-written pair.
pub fn pairs() -> Vec<Pair> {
    use Precision::{F16, F32, Mixed};
    let mut pairs = vec![
        add_pair::<f32>(F32),
        add_pair::<f16>(F16),
        fma_pair::<f32>(F32),
        fma_pair::<f16>(F16),
        scaled_add_relu_pair::<f32>(F32),
        scaled_add_relu_pair::<f16>(F16),
    ];
    for by_block in [false, true] {
        pairs.push(dot_pair::<f32, f32>(F32, by_block));
        pairs.push(dot_pair::<f16, f16>(F16, by_block));
        pairs.push(dot_pair::<f16, f32>(Mixed, by_block));
    }
    pairs
}

fn grid(operands: &Operands) -> Grid {
    Grid::covering(operands.elements(), THREADS)
}

fn temporary<T: Float>(operands: &Operands) -> Result<Tensor<T>> {
    Tensor::zeros(operands.device(), operands.shape())
}

fn elementwise(name: &str, precision: Precision) -> Pair {
    Pair::new(name, precision).style("baseline").input("a", SIGNED).input("b", SIGNED).output("out")
}

fn add_pair<T: Float>(precision: Precision) -> Pair {
    elementwise("add", precision)
        .reference(|inputs| &inputs[0] + &inputs[1])
        .unfused(|on| {
            let mut total = temporary::<T>(on)?;
            // SAFETY: `total` is as long as the pair's arrays, and `grid` has blocks of `THREADS`.
            unsafe {
                add::launch(on.device(), grid(on), on.input("a")?, on.input("b")?, &mut total)?;
                copy::launch(on.device(), grid(on), &total, on.output("out")?)
            }
        })
        // SAFETY: the pair's three arrays have one length, and `grid` has blocks of `THREADS`.
        .fused(|on| unsafe {
            add::launch::<T>(
                on.device(),
                grid(on),
                on.input("a")?,
                on.input("b")?,
                on.output("out")?,
            )
        })
}

fn fma_pair<T: Float>(precision: Precision) -> Pair {
    // The fused kernel skips the product's rounding, and a product is up to twice the largest input.
    let roundings = if precision == Precision::F32 {
        4.0 * f64::from(f32::EPSILON)
    } else {
        4.0 * f16::EPSILON.to_f64()
    };
    elementwise("fma", precision)
        .input("c", SIGNED)
        .agreement(Agreement::Within(roundings))
        .reference(|inputs| &inputs[0] * &inputs[1] + &inputs[2])
        .unfused(|on| {
            let mut product = temporary::<T>(on)?;
            // SAFETY: `product` is as long as the pair's arrays, and blocks have `THREADS`.
            unsafe {
                multiply::launch(
                    on.device(),
                    grid(on),
                    on.input("a")?,
                    on.input("b")?,
                    &mut product,
                )?;
                add::launch(on.device(), grid(on), &product, on.input("c")?, on.output("out")?)
            }
        })
        .fused(|on| {
            let (a, b, c) = (on.input::<T>("a")?, on.input("b")?, on.input("c")?);
            // SAFETY: the pair's four arrays have one length, and `grid` has blocks of `THREADS`.
            unsafe { fused_fma::launch(on.device(), grid(on), a, b, c, on.output("out")?) }
        })
}

fn scaled_add_relu_pair<T: Float>(precision: Precision) -> Pair {
    elementwise("scaled_add_relu", precision)
        .number("alpha", SIGNED)
        .reference(|inputs| (&inputs[2] * &inputs[0] + &inputs[1]).map(|x| x.max(0.0)))
        .unfused(|on| {
            let (mut scaled, mut total) = (temporary::<T>(on)?, temporary::<T>(on)?);
            // SAFETY: both temporaries are as long as the pair's arrays, and blocks have `THREADS`.
            unsafe {
                scale::launch(
                    on.device(),
                    grid(on),
                    on.input("a")?,
                    on.number("alpha")?,
                    &mut scaled,
                )?;
                add::launch(on.device(), grid(on), &scaled, on.input("b")?, &mut total)?;
                rectify::launch(on.device(), grid(on), &total, on.output("out")?)
            }
        })
        .fused(|on| {
            let (a, b, alpha) = (on.input::<T>("a")?, on.input("b")?, on.number("alpha")?);
            // SAFETY: the pair's three arrays have one length, and `grid` has blocks of `THREADS`.
            unsafe {
                fused_scaled_add_relu::launch(on.device(), grid(on), a, b, alpha, on.output("out")?)
            }
        })
}

fn dot_pair<T: Float, Sum: Float + Atomic>(precision: Precision, by_block: bool) -> Pair {
    // Atomics arrive in any order, and in f16 the order decides which terms are rounded away.
    let share = if precision == Precision::F16 { 0.1 } else { 1e-3 };
    Pair::new("dot", precision)
        .style(if by_block { "block" } else { "atomic" })
        .input("a", POSITIVE)
        .input("b", POSITIVE)
        .scalar_output("out", Sum::DTYPE)
        .agreement(Agreement::Within(share))
        .reference(|inputs| (&inputs[0] * &inputs[1]).sum())
        .may_be_inaccurate()
        .unfused(move |on| {
            let (device, mut products, mut total) =
                (on.device(), temporary::<T>(on)?, on.output::<Sum>("out")?);
            device.zero(&mut total)?;
            // SAFETY: `products` is as long as the inputs, `total` is a scalar, and `grid` has
            // blocks of `THREADS`.
            unsafe {
                multiply::launch(device, grid(on), on.input("a")?, on.input("b")?, &mut products)?;
                match by_block {
                    true => sum_block::launch(device, grid(on), &products, total),
                    false => sum_atomic::launch(device, grid(on), &products, total),
                }
            }
        })
        .fused(move |on| {
            let (a, b, mut total) = (on.input::<T>("a")?, on.input("b")?, on.output::<Sum>("out")?);
            on.device().zero(&mut total)?;
            // SAFETY: `a` and `b` have one length, `total` is a scalar, and blocks have `THREADS`.
            unsafe {
                match by_block {
                    true => fused_dot_block::launch(on.device(), grid(on), a, b, total),
                    false => fused_dot_atomic::launch(on.device(), grid(on), a, b, total),
                }
            }
        })
}

//! Products of 8 and 4 bits, beyond the catalogue's.

use kfuse::prelude::*;

/// The input is quantized by a stage, and the result is rounded to 8 bits again.
#[pipeline(precisions(f32))]
pub fn quantized_both_ways(x: Tensor, w: Tensor<e5m2>) -> (Tensor<f32>, Tensor<e4m3>) {
    let sums: f32 = matmul(x * 0.5, w);
    let small = sums * 0.25;
    (sums, small)
}

/// The codes index a table, and the closure also sees a number and its place. Its wide tile spills, as the manual says.
#[pipeline(precisions(f32, bf16), sizes(rows, runs, outputs))]
pub fn demo_code_book(
    #[shape(rows, 32 * runs)] x: Tensor,
    #[shape(outputs, 16 * runs)] codes: Tensor<u8>,
    #[shape(16)] book: Tensor<f32>,
    shift: f32,
) -> Tensor<f32> {
    op::int4_matmul(x, codes, |code, output, input| {
        book[code as i32] + shift * ((output + input) % 3) as f32
    })
}

//! A product whose weights are 4-bit codes. Each tile unpacks its own.

use super::{each_tile, multiply::Method};
use crate::{
    Float,
    skeleton::{
        Arrays, ProductSchedule, Space,
        cpu::{Runs, Values, vectorized},
    },
};

/// `unpack` takes a product's number, a code, and that code's output and input.
#[inline]
pub unsafe fn int4<
    T: Float,
    const WIDTH: u32,
    const SIXTEENS: usize,
    const P: usize,
    const L: usize,
    I,
    O,
>(
    space: &Space,
    schedule: &ProductSchedule,
    (inputs, outputs, (unpack, ())): (I, O, (impl Fn(usize, f32, [i32; 2]) -> f32 + Sync, ())),
    stages: impl Fn([f32; P], Values<I>) -> (Values<O>, ()) + Sync,
) where
    I: Arrays<Lines: Runs>,
    O: Arrays<Lines: Runs>,
{
    let method = Method::new::<T>(schedule, space.rows, true);
    let fill = |product: usize, output: u32, first: usize, weights: &mut [f32]| {
        let line =
            [schedule.weight, schedule.second_weight][product].line(output) as *const [u8; 16];
        vectorized(
            #[inline(always)]
            || {
                for (run, weights) in (first / 32..).zip(weights.as_chunks_mut::<32>().0) {
                    // SAFETY: the tile is in the result, and a line has whole runs of 32 codes.
                    let (bytes, start) =
                        (unsafe { *line.add(run) }, (run as i32 & 0x1ff_ffff) << 5);
                    for (term, weight) in weights.iter_mut().enumerate() {
                        let code = f32::from(bytes[term / 2] >> (term % 2 * 4) & 15);
                        *weight =
                            T::rounded(unpack(product, code, [output as i32, start | term as i32]));
                    }
                }
            },
        );
    };
    // SAFETY: `each_tile` asks only for tiles in the result, and the runtime checked each operand.
    unsafe {
        let sums = |tile| {
            std::array::from_fn(|product| {
                let weights =
                    |output, first, weights: &mut [f32]| fill(product, output, first, weights);
                method.sums_with::<T>(schedule, tile, Some(&weights))
            })
        };
        each_tile((space, None), method.limits().0, &sums, (inputs, outputs), stages)
    }
}

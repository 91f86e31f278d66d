//! The study's operations as one would write them by hand for a CPU: what the `cpu` back end must match.

use rayon::prelude::*;

type Loop = fn(&[&[f32]], &mut [f32]);

pub const LOOPS: [(&str, Loop); 4] = [
    ("add", |inputs, out| map(inputs, out, |[a, b]| a + b)),
    ("fma", |inputs, out| map(inputs, out, |[a, b, c]| a * b + c)),
    ("scaled_add_relu", |inputs, out| {
        let alpha = inputs[2][0];
        map(inputs, out, move |[a, b]| (alpha * a + b).max(0.0));
    }),
    ("dot", |inputs, out| out[0] = dot(inputs[0], inputs[1])),
];

/// Large enough that handing out work costs little.
const CHUNK: usize = 32 << 10;

fn map<const N: usize>(
    inputs: &[&[f32]],
    out: &mut [f32],
    function: impl Fn([f32; N]) -> f32 + Copy + Send + Sync,
) {
    out.par_chunks_mut(CHUNK).enumerate().for_each(move |(chunk, out)| {
        let parts: [&[f32]; N] =
            std::array::from_fn(|input| &inputs[input][chunk * CHUNK..][..out.len()]);
        for index in 0..out.len() {
            out[index] = function(parts.map(|part| part[index]));
        }
    });
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    // Several sums at once, since one chain of additions cannot be vectorised.
    const LANES: usize = 32;
    let of_chunk = |(a, b): (&[f32], &[f32])| {
        let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
        let sums = a.iter().zip(b).fold([0.0; LANES], |sums, (a, b)| {
            std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane])
        });
        sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum::<f32>()
    };
    a.par_chunks(CHUNK).zip(b.par_chunks(CHUNK)).map(of_chunk).sum()
}

//! Stencils. An image's last two axes are its height and width.

use kfuse::prelude::*;

macro_rules! edges {
    ($(#[$attribute:meta])* $name:ident($image:ident: $element:ident) blurs $gray:ident $(= $value:expr)?) => {
        $(#[$attribute])*
        pub fn $name($image: Tensor<$element>) -> Tensor {
            $(let $gray = $value;)?
            let blurred = {
                let near = window($gray, 1, Clamp);
                let row = |down| mul_add(2.0, near.at(down, 0), near.at(down, -1) + near.at(down, 1));
                mul_add(2.0, row(0), row(-1) + row(1)) * (1.0 / 16.0)
            };
            let magnitude = {
                let near = window(blurred, 1, Clamp);
                let slope = |down| near.at(down, 1) - near.at(down, -1);
                let smooth = |down| mul_add(2.0, near.at(down, 0), near.at(down, -1) + near.at(down, 1));
                let (across, down) = (mul_add(2.0, slope(0), slope(-1) + slope(1)), smooth(1) - smooth(-1));
                sqrt(mul_add(across, across, down * down))
            };
            let peak = max(magnitude);
            let scale = if peak > 0.0 { 1.0 / peak } else { 0.0 };
            magnitude * scale
        }
    };
}

edges! {
    /// Edge strength from 0 to 1: a 3×3 blur, then the Sobel magnitude, scaled by its maximum.
    #[pipeline(shapes("8192x8192"), reference = edges_in_f64)]
    edges(image: u8) blurs gray = f32::from(image) * (1.0 / 255.0)
}

edges! {
    /// `edges` of floats. `run edges` takes this for a picture of 16 bits.
    #[pipeline(precisions(f32), shapes("8192x8192"), reference = edges_in_f64)]
    edges_f32(image: f32) blurs image
}

#[cfg(not(target_arch = "nvptx64"))]
fn edges_in_f64(image: &kfuse::Exact) -> kfuse::Exact {
    const SMOOTH: [f64; 3] = [1.0, 2.0, 1.0];
    const SLOPE: [f64; 3] = [-1.0, 0.0, 1.0];
    let filter = |source: &kfuse::Exact, down: [f64; 3], across: [f64; 3]| {
        let near = super::reference::neighbourhood(source);
        kfuse::Exact::from_fn(source.shape(), move |index| {
            let taps = near(index).into_iter().enumerate();
            taps.map(|(tap, pixel)| down[tap / 3] * across[tap % 3] * pixel).sum()
        })
    };
    let blurred = filter(image, SMOOTH, SMOOTH);
    let magnitude =
        filter(&blurred, SMOOTH, SLOPE).zip(&filter(&blurred, SLOPE, SMOOTH), libm::hypot);
    magnitude.zip(&magnitude.max(), |value, peak| if peak > 0.0 { value / peak } else { 0.0 })
}

/// The same as [`jacobi_step`] on a plane, in f32.
#[pipeline(precisions(f32), sizes(height, width), shapes("4096x4096"), reference = jacobi_in_f64)]
pub fn jacobi_step_2d(
    #[shape(height, width)] u: Tensor,
    #[shape(height, width)] f: Tensor,
    #[domain(0.001..=1.0)] spacing: f32,
) -> (Tensor, Scalar) {
    let next = {
        let across = op::offset(u, -1, -1, Zero) + op::offset(u, -1, 1, Zero);
        let down = op::offset(u, -2, -1, Zero) + op::offset(u, -2, 1, Zero);
        (across + down - spacing * spacing * f) * 0.25
    };
    let change = sqrt(sum((next - u) * (next - u)));
    (next, change)
}

/// One Jacobi step for Poisson's equation ∇²u = f on a grid of this `spacing`, with zero beyond its faces;
/// and the Euclidean norm of the change.
#[pipeline(precisions(f64), sizes(depth, height, width), shapes("512x512x512"), reference = jacobi_in_f64)]
pub fn jacobi_step(
    #[shape(depth, height, width)] u: Tensor,
    #[shape(depth, height, width)] f: Tensor,
    #[domain(0.001..=1.0)] spacing: f64,
) -> (Tensor, Scalar) {
    let next = {
        let across = op::offset(u, -1, -1, Zero) + op::offset(u, -1, 1, Zero);
        let down = op::offset(u, -2, -1, Zero) + op::offset(u, -2, 1, Zero);
        let deep = op::offset(u, -3, -1, Zero) + op::offset(u, -3, 1, Zero);
        (across + down + deep - spacing * spacing * f) * (1.0 / 6.0)
    };
    let change = sqrt(sum((next - u) * (next - u)));
    (next, change)
}

#[cfg(not(target_arch = "nvptx64"))]
fn jacobi_in_f64(u: &kfuse::Exact, f: &kfuse::Exact, spacing: &kfuse::Exact) -> [kfuse::Exact; 2] {
    let (shape, cells) = (u.shape().to_vec(), u.to_vec());
    let around = kfuse::Exact::from_fn(u.shape(), move |at| {
        let pairs = shape.iter().rev().scan(1, |stride, &length| {
            let (step, place) = (*stride, at / *stride % length);
            *stride *= length;
            let before = if place > 0 { cells[at - step] } else { 0.0 };
            Some(before + if place + 1 < length { cells[at + step] } else { 0.0 })
        });
        pairs.sum()
    });
    let next = (around - spacing * spacing * f) / (2 * u.shape().len()) as f64;
    let change = (&next - u).map(|it| it * it).sum().map(libm::sqrt);
    [next, change]
}

//! Maths, the heap, printing and assertions.

use cuda_std::{GpuFloat, prelude::*};

/// The results of [`every_method`].
pub const METHODS: usize = 39;

/// Every method of `$trait`, on an `x` between 0 and 1 and a `y` above 1.
#[macro_export]
macro_rules! every_method {
    ($trait:ident, $x:expr, $y:expr) => {{
        let (x, y) = ($x, $y);
        [
            $trait::floor(-y),
            $trait::ceil(-y),
            $trait::round(y),
            $trait::trunc(-y),
            $trait::fract(-y),
            $trait::abs(-y),
            $trait::signum(-y),
            $trait::copysign(x, -y),
            $trait::mul_add(x, y, x),
            $trait::div_euclid(-y, 0.25),
            $trait::rem_euclid(-y, x),
            $trait::powi(y, -3),
            $trait::powf(y, x),
            $trait::sqrt(y),
            $trait::exp(y),
            $trait::exp2(y),
            $trait::ln(y),
            $trait::log(y, x),
            $trait::log2(y),
            $trait::log10(y),
            $trait::cbrt(y),
            $trait::hypot(x, y),
            $trait::sin(y),
            $trait::cos(y),
            $trait::tan(y),
            $trait::asin(x),
            $trait::acos(x),
            $trait::atan(y),
            $trait::atan2(x, -y),
            $trait::sin_cos(x).0,
            $trait::sin_cos(x).1,
            $trait::exp_m1(x),
            $trait::ln_1p(x),
            $trait::sinh(y),
            $trait::cosh(y),
            $trait::tanh(x),
            $trait::asinh(y),
            $trait::acosh(y),
            $trait::atanh(x),
        ]
    }};
}

/// Every method in both widths, on each pair.
#[kernel]
pub unsafe fn demo_maths(
    pairs: &[[f32; 2]],
    singles: *mut [f32; METHODS],
    doubles: *mut [f64; METHODS],
) {
    let i = thread::index_1d() as usize;
    if let Some(&[x, y]) = pairs.get(i) {
        // SAFETY: each thread has rows of its own.
        unsafe {
            *singles.add(i) = every_method!(GpuFloat, x, y);
            *doubles.add(i) = every_method!(GpuFloat, f64::from(x), f64::from(y));
        }
    }
}

/// Prints the squares of `x`, and fails unless their sum is `expected`.
#[kernel]
pub unsafe fn demo_report(x: &[u32], expected: u32) {
    if !thread::first() {
        return;
    }
    let squares: Vec<u32> = x.iter().map(|x| x * x).collect();
    let text = format!("{squares:?}");
    assert!(squares != x && text.starts_with('['));
    println!("thread {} has {text}, at 100% and {:.2}", thread::index_1d(), 0.5f32);
    assert_eq!(squares.len(), x.len());
    cuda_std::assert_eq!(squares.iter().sum::<u32>(), expected);
}

/// `a * b + c`, which shows whether it is rounded once.
#[kernel]
pub unsafe fn multiply_then_add(a: f32, b: f32, c: f32, out: *mut f32) {
    // SAFETY: there is one thread.
    unsafe { *out = a * b + c };
}

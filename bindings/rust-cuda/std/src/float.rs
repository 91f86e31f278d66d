//! The methods that `std` gives to floats, and `core` does not.

use kfuse_device::{double, math};

mod sealed {
    pub trait Sealed {}
    impl Sealed for f32 {}
    impl Sealed for f64 {}
}

/// Each line gives a method, and what computes it for f32 and for f64. Those after the `;` are
/// written once for both.
macro_rules! methods {
    (
        $($name:ident($($other:ident),*) = $single:path, $double:path),*;
        $(fn $derived:ident($x:ident $(, $argument:ident: $type:ty)*) -> $result:ty $body:block)*
    ) => {
        /// The maths of `f32` and `f64`. Each method means what `std`'s does, and on the host
        /// `std`'s is the one that a call finds.
        #[allow(missing_docs, reason = "`std` documents each")]
        pub trait GpuFloat: Copy + PartialOrd + sealed::Sealed {
            $(#[must_use] fn $name(self $(, $other: Self)*) -> Self;)*
            $(#[must_use] fn $derived(self $(, $argument: $type)*) -> $result;)*
        }

        impl GpuFloat for f32 {
            $(#[inline] fn $name(self $(, $other: Self)*) -> Self { $single(self $(, $other)*) })*
            $(#[inline] fn $derived(self $(, $argument: $type)*) -> $result { let $x = self; $body })*
        }

        impl GpuFloat for f64 {
            $(#[inline] fn $name(self $(, $other: Self)*) -> Self { $double(self $(, $other)*) })*
            $(#[inline] fn $derived(self $(, $argument: $type)*) -> $result { let $x = self; $body })*
        }
    };
}

methods! {
    floor() = math::floor, double::floor,
    round() = math::round, libm::round,
    trunc() = libm::truncf, libm::trunc,
    abs() = f32::abs, f64::abs,
    signum() = f32::signum, f64::signum,
    copysign(sign) = f32::copysign, f64::copysign,
    mul_add(a, b) = math::mul_add, double::mul_add,
    powf(n) = math::pow, libm::pow,
    sqrt() = math::sqrt, double::sqrt,
    cbrt() = libm::cbrtf, libm::cbrt,
    hypot(other) = libm::hypotf, libm::hypot,
    exp() = math::exp, libm::exp,
    exp2() = math::exp2, libm::exp2,
    exp_m1() = libm::expm1f, libm::expm1,
    ln() = math::ln, libm::log,
    ln_1p() = libm::log1pf, libm::log1p,
    log2() = math::log2, libm::log2,
    log10() = libm::log10f, libm::log10,
    sin() = math::sin, libm::sin,
    cos() = math::cos, libm::cos,
    tan() = libm::tanf, libm::tan,
    asin() = libm::asinf, libm::asin,
    acos() = libm::acosf, libm::acos,
    atan() = libm::atanf, libm::atan,
    atan2(other) = libm::atan2f, libm::atan2,
    sinh() = libm::sinhf, libm::sinh,
    cosh() = libm::coshf, libm::cosh,
    tanh() = math::tanh, libm::tanh,
    asinh() = libm::asinhf, libm::asinh,
    acosh() = libm::acoshf, libm::acosh,
    atanh() = libm::atanhf, libm::atanh;

    fn ceil(x) -> Self {
        -GpuFloat::floor(-x)
    }

    fn fract(x) -> Self {
        x - GpuFloat::trunc(x)
    }

    fn log(x, base: Self) -> Self {
        GpuFloat::ln(x) / GpuFloat::ln(base)
    }

    fn sin_cos(x) -> (Self, Self) {
        (GpuFloat::sin(x), GpuFloat::cos(x))
    }

    fn div_euclid(x, rhs: Self) -> Self {
        let towards_zero = GpuFloat::trunc(x / rhs);
        if x % rhs < 0.0 { towards_zero - rhs.signum() } else { towards_zero }
    }

    fn rem_euclid(x, rhs: Self) -> Self {
        match x % rhs {
            negative if negative < 0.0 => negative + rhs.abs(),
            remainder => remainder,
        }
    }

    fn powi(x, n: i32) -> Self {
        let (mut power, mut square, mut bits) = (1.0, x, n.unsigned_abs());
        while bits != 0 {
            power *= if bits & 1 == 1 { square } else { 1.0 };
            (square, bits) = (square * square, bits >> 1);
        }
        if n < 0 { 1.0 / power } else { power }
    }
}

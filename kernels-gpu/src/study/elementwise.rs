//! The study's element-wise kernels: five single steps, and two fused ones.

use kfuse::prelude::*;

/// Stores `value(index)` at this thread's index, if it has one.
#[inline(always)]
fn store_own<T: Float>(out: &mut Global<T>, value: impl FnOnce(usize) -> f32) {
    let index = thread::index_1d();
    if index < out.len() {
        // SAFETY: the index is in bounds, and is this thread's alone.
        unsafe { out.write(index, T::narrow(value(index))) };
    }
}

/// `a + b`.
#[kernel(<f32>, <f16>)]
pub unsafe fn add<T: Float>(a: &Global<T>, b: &Global<T>, out: &mut Global<T>) {
    // SAFETY: the inputs are as long as `out`.
    store_own(out, |index| unsafe { a.read(index).widen() + b.read(index).widen() });
}

/// `a`.
#[kernel(<f32>, <f16>)]
pub unsafe fn copy<T: Float>(a: &Global<T>, out: &mut Global<T>) {
    let index = thread::index_1d();
    if index < out.len() {
        // SAFETY: the index is in bounds, and is this thread's alone.
        unsafe { out.write(index, a.read(index)) };
    }
}

/// `a * b`.
#[kernel(<f32>, <f16>)]
pub unsafe fn multiply<T: Float>(a: &Global<T>, b: &Global<T>, out: &mut Global<T>) {
    // SAFETY: the inputs are as long as `out`.
    store_own(out, |index| unsafe { a.read(index).widen() * b.read(index).widen() });
}

/// `alpha * a`.
#[kernel(<f32>, <f16>)]
pub unsafe fn scale<T: Float>(a: &Global<T>, alpha: f32, out: &mut Global<T>) {
    // SAFETY: the input is as long as `out`.
    store_own(out, |index| alpha * unsafe { a.read(index) }.widen());
}

/// `max(a, 0)`.
#[kernel(<f32>, <f16>)]
pub unsafe fn rectify<T: Float>(a: &Global<T>, out: &mut Global<T>) {
    // SAFETY: the input is as long as `out`.
    store_own(out, |index| relu(unsafe { a.read(index) }.widen()));
}

/// `a * b + c`, in one FMA instruction.
#[kernel(<f32>, <f16>)]
pub unsafe fn fused_fma<T: Float>(
    a: &Global<T>,
    b: &Global<T>,
    c: &Global<T>,
    out: &mut Global<T>,
) {
    // SAFETY: the inputs are as long as `out`.
    store_own(out, |index| unsafe {
        mul_add(a.read(index).widen(), b.read(index).widen(), c.read(index).widen())
    });
}

/// `max(alpha * a + b, 0)`, rounding each step as the single kernels do.
#[kernel(<f32>, <f16>)]
pub unsafe fn fused_scaled_add_relu<T: Float>(
    a: &Global<T>,
    b: &Global<T>,
    alpha: f32,
    out: &mut Global<T>,
) {
    store_own(out, |index| {
        // SAFETY: the inputs are as long as `out`.
        let (a, b) = unsafe { (a.read(index).widen(), b.read(index).widen()) };
        relu(T::rounded(T::rounded(alpha * a) + b))
    });
}

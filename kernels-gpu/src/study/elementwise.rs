//! The study's element-wise kernels: five single steps, and two fused ones.

use kfuse::prelude::*;

/// `a + b`.
#[kernel(<f32>, <f16>)]
pub unsafe fn add<T: Float>(a: &Global<T>, b: &Global<T>, out: &mut Global<T>) {
    let index = thread::index_1d();
    if index < a.len() {
        // SAFETY: the index is in bounds, and is this thread's alone.
        unsafe { out.write(index, T::narrow(a.read(index).widen() + b.read(index).widen())) }
    }
}

/// `a`.
#[kernel(<f32>, <f16>)]
pub unsafe fn copy<T: Float>(a: &Global<T>, out: &mut Global<T>) {
    let index = thread::index_1d();
    if index < a.len() {
        // SAFETY: the index is in bounds, and is this thread's alone.
        unsafe { out.write(index, a.read(index)) }
    }
}

/// `a * b`.
#[kernel(<f32>, <f16>)]
pub unsafe fn multiply<T: Float>(a: &Global<T>, b: &Global<T>, out: &mut Global<T>) {
    let index = thread::index_1d();
    if index < a.len() {
        // SAFETY: the index is in bounds, and is this thread's alone.
        unsafe { out.write(index, T::narrow(a.read(index).widen() * b.read(index).widen())) }
    }
}

/// `alpha * a`.
#[kernel(<f32>, <f16>)]
pub unsafe fn scale<T: Float>(a: &Global<T>, alpha: f32, out: &mut Global<T>) {
    let index = thread::index_1d();
    if index < a.len() {
        // SAFETY: the index is in bounds, and is this thread's alone.
        unsafe { out.write(index, T::narrow(alpha * a.read(index).widen())) }
    }
}

/// `max(a, 0)`.
#[kernel(<f32>, <f16>)]
pub unsafe fn rectify<T: Float>(a: &Global<T>, out: &mut Global<T>) {
    let index = thread::index_1d();
    if index < a.len() {
        // SAFETY: the index is in bounds, and is this thread's alone.
        unsafe { out.write(index, T::narrow(relu(a.read(index).widen()))) }
    }
}

/// `a * b + c`, in one FMA instruction.
#[kernel(<f32>, <f16>)]
pub unsafe fn fused_fma<T: Float>(
    a: &Global<T>,
    b: &Global<T>,
    c: &Global<T>,
    out: &mut Global<T>,
) {
    let index = thread::index_1d();
    if index < a.len() {
        // SAFETY: the index is in bounds, and is this thread's alone.
        unsafe {
            let exact =
                mul_add(a.read(index).widen(), b.read(index).widen(), c.read(index).widen());
            out.write(index, T::narrow(exact));
        }
    }
}

/// `max(alpha * a + b, 0)`, rounding each step as the single kernels do.
#[kernel(<f32>, <f16>)]
pub unsafe fn fused_scaled_add_relu<T: Float>(
    a: &Global<T>,
    b: &Global<T>,
    alpha: f32,
    out: &mut Global<T>,
) {
    let index = thread::index_1d();
    if index < a.len() {
        // SAFETY: the index is in bounds, and is this thread's alone.
        unsafe {
            let scaled = T::rounded(alpha * a.read(index).widen());
            let total = T::rounded(scaled + b.read(index).widen());
            out.write(index, T::narrow(relu(total)));
        }
    }
}

//! Planted faults, which a check must find. Each stays within the guards around its arrays.

use core::mem::MaybeUninit;

use cuda_std::{address_space, checked, prelude::*};

/// A kernel that should copy `x` to `out`, with its body as the work of thread `$i`.
macro_rules! faulty_copy {
    ($($name:ident [$($option:tt)*] |$x:ident, $out:ident, $i:ident| { $($body:tt)* })*) => {$(
        #[allow(missing_docs)]
        #[checked(
            sizes(n = 640),
            arguments($x = [n], $out = out [n]),
            grid = unsafe { Grid::covering(n, 64) },
            $($option)*
        )]
        #[kernel]
        pub unsafe fn $name($x: &[f32], $out: *mut f32) {
            let $i = thread::index_1d() as usize;
            // SAFETY: only the host's back ends run it, and it strays no further than a guard.
            unsafe { $($body)* }
        }
    )*};
}

faulty_copy! {
    planted_overrun [] |x, out, i| { *out.add(i) = x.get(i).copied().unwrap_or(0.0) }
    planted_gap [] |x, out, i| { if i < x.len() && i != 70 { *out.add(i) = x[i] } }
    planted_stray_read [] |x, out, i| { if i < x.len() { *out.add(i) = *x.as_ptr().add(i + 1) } }
    planted_index [] |x, out, i| { *out.add(i) = x[i] }
    planted_nan [] |x, out, i| { if i < x.len() { *out.add(i) = x[i] * f32::NAN } }
    planted_error [reference = { out.copy_from_slice(x) }, tolerance = 1e-4] |x, out, i| {
        if i < x.len() { *out.add(i) = x[i] + if i == 100 { 0.001 } else { 0.0 } }
    }
    planted_rivalry [against = planted_error] |x, out, i| { if i < x.len() { *out.add(i) = x[i] } }
    planted_divergence [] |x, out, i| {
        if i < x.len() {
            thread::sync_threads();
            *out.add(i) = x[i];
        }
    }
    planted_missing_barrier [reference = { out.copy_from_slice(x) }] |x, out, i| {
        #[address_space(shared)]
        static mut TILE: [MaybeUninit<f32>; 64] = [MaybeUninit::new(0.0); 64];
        TILE[(i % 64) ^ 1].write(x.get(i ^ 1).copied().unwrap_or(0.0));
        if i < x.len() { *out.add(i) = TILE[i % 64].assume_init() }
    }
}

/// Writes through a pointer that it may only read.
#[checked(sizes(n = 640), arguments(x = [n]), grid = unsafe { Grid::new(1, 1) })]
#[kernel]
pub unsafe fn planted_scribble(x: *const f32) {
    // SAFETY: the array has an element, and there is one thread.
    unsafe { *x.cast_mut() = 9.0 };
}

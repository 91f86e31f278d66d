//! The skeletons as GPU kernels, which the emulator runs too, and what they share.

mod access;
pub(super) mod combine;
pub(super) mod handover;
mod table;

pub use access::{Access, read_at, write_at};
pub use table::Table;

pub use super::kinds::gpu::*;
use super::{Arrays, Lines};
use crate::unroll::unroll;

pub(super) type Values<A> = <<A as Arrays>::Lines as Lines>::Values;

/// Runs `stages` on each component of a chunk, handing each term to `take`.
#[inline(always)]
pub(super) fn evaluate<const L: usize, I: Access, O: Access, Term>(
    chunks: &I::Chunks<L>,
    stages: &impl Fn(I::Values) -> (O::Values, Term),
    mut take: impl FnMut(usize, Term),
) -> O::Results<L> {
    let mut results = O::no_results::<L>();
    unroll!(component in L => {
        let (values, term) = stages(I::component(chunks, component));
        O::set_component(&mut results, component, values);
        take(component, term);
    });
    results
}

/// The thread's index. What follows from it is cheap, and would hold registers if it were hoisted out of a loop.
#[inline(always)]
pub(super) fn thread_now() -> u32 {
    crate::arch::sync::compute_now(crate::arch::sync::thread_index().into()) as u32
}

/// The warp's index, in a way that shows the compiler that its lanes agree. What follows from it can
/// then stay in uniform registers.
///
/// # Safety
/// The whole warp is here.
#[inline(always)]
pub(super) unsafe fn uniform_warp() -> u32 {
    // SAFETY: the caller brings the whole warp.
    unsafe { crate::arch::sync::shuffle(crate::arch::sync::thread_index() / 32, 0) }
}

/// Whether `mma` multiplies a `T` on this card.
#[inline(always)]
pub(super) const fn has_mma<T: crate::Multiplicand>() -> bool {
    size_of::<T>() == 2 && crate::arch::matrix::has_mma(T::IS_BF16)
}

/// The dynamic shared memory that [`elements`] and [`tiles`] need to combine `words` of state.
pub const fn combining_bytes(words: usize) -> usize {
    (4 + 4 * words * 32).next_multiple_of(16)
}

/// Which of the kernels that share a launch side by side this block runs.
#[inline(always)]
pub fn member() -> u32 {
    crate::arch::sync::block_position()[1]
}

/// Lets a block's next pass read what its last one wrote.
#[inline(always)]
pub unsafe fn end_pass() {
    // SAFETY: every thread of the block returns from a pass, and comes here.
    unsafe { crate::arch::sync::block_barrier() }
}

/// Comes before a look-up that is made outside the skeleton.
#[inline(always)]
pub fn await_inputs() {
    crate::arch::sync::await_previous_kernel();
}

/// For a kernel that first reads some parameters after it has waited for the one before: their
/// cache misses then overlap that kernel, and do not delay this one.
#[inline(always)]
pub fn fetch_parameters() {
    crate::arch::sync::fetch_parameters();
}

/// Every kernel calls this first. It may have started before the previous kernel ended, so the
/// skeletons and [`read_at`] wait for that before they touch memory.
#[inline(always)]
pub fn begin(space: &super::Space) {
    crate::arch::sync::keep_loops_rolled();
    if space.releases_at_once != 0 {
        crate::arch::sync::release_next_kernel();
    }
}

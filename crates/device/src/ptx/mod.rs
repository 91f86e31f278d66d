//! The GPU's instructions. With `kfuse-builder`, this is all that knows which compiler is in use.

pub(crate) mod approx;
pub(crate) mod atomic;
pub(crate) mod cluster;
pub(crate) mod convert;
pub(crate) mod exact;
pub(crate) mod hopper;
pub(crate) mod matrix;
pub(crate) mod memory;
pub(crate) mod sync;
pub(crate) mod wgmma;

pub(crate) const HAS_ASYNC_COPIES: bool = cfg!(kfuse_sm80);

/// One instruction that computes a register from registers.
macro_rules! pure {
    ($type:ty, $template:expr, $($operand:expr),*) => {{
        let result: $type;
        // SAFETY: the instruction touches registers only.
        unsafe {
            core::arch::asm!(
                $template, out(reg32) result, $(in(reg32) $operand,)* options(pure, nomem, nostack)
            );
        }
        result
    }};
}

use pure;

//! Stand-ins for the GPU's instructions. Arithmetic is branch-free so that CPU loops vectorise.

pub(crate) mod approx;
pub(crate) mod convert;
pub(crate) mod exact;

pub(crate) use crate::emulator::{atomic, cluster, hopper, matrix, memory, sync, wgmma};

pub(crate) const HAS_ASYNC_COPIES: bool = true;

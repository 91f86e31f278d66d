//! The ways to group a graph's stages into kernels, and what each should cost.
//!
//! Everything here is a pure function. The macro plans a graph to know which kernels to emit, and
//! the runtime plans the same graph to know what to launch. Programs reach this crate through
//! `kfuse`; whatever that crate does not re-export may change in any release.
#![forbid(unsafe_code)]

pub mod cost;
mod fusion;
mod grouping;
mod join;
mod kernel;
mod kinds;
pub mod occupancy;
pub mod order;
mod profile;
mod program;
mod variant;
mod work;

pub use fusion::Boundary;
pub use join::{Join, JoinKind, Shaped};
pub use kernel::Kernel;
pub use kfuse_graph::*;
pub use kinds::{
    Traversal,
    product::{INT4_STEP, MOST_ROUNDS, STEP_BYTES, Tiling},
    tiles::Plane,
};
pub use profile::Profile;
pub use program::{Grouping, Program, Step};
pub use variant::KernelVariant;

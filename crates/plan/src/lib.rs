//! A pipeline as a graph of stages, and the ways to group those stages into kernels.
//!
//! Everything here is a pure function. The macro plans a graph to know which kernels to emit, and
//! the runtime plans the same graph to know what to launch. Programs reach this crate through
//! `kfuse`; whatever that crate does not re-export may change in any release.
#![forbid(unsafe_code)]

mod builder;
mod cores;
pub mod cost;
mod fusion;
mod graph;
mod grouping;
mod kernel;
pub mod occupancy;
pub mod order;
mod product;
mod profile;
mod program;
mod sizes;
pub mod tiling;
mod types;
mod work;

pub use builder::{GraphBuilder, GraphError, MAX_RADIUS, MAX_STAGES, StageSpec};
pub use cores::Core;
pub use fusion::{Boundary, MAX_MARGIN, MAX_OPERANDS, Traversal};
pub use graph::{
    Axis, Edge, Fold, Graph, Output, Passing, Position, Read, Reduction, Source, Stage, StageId,
    Value, ValueId, Window,
};
pub use kernel::{Kernel, Plane};
pub use product::{Dimensions, Operator, Product, SETTINGS, Setting, Sweep};
pub use profile::Profile;
pub use program::{Grouping, Program, Step};
pub use sizes::Sizes;
pub use types::{DType, Extent, Precision, Storage};

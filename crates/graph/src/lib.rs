//! A pipeline as a graph: its values, their shapes and types, and the stages that compute them.
//!
//! Everything here is a pure function, and none of it sees syntax. Programs reach this crate through
//! `kfuse`; whatever that crate does not re-export may change in any release.
#![forbid(unsafe_code)]

mod attention;
mod builder;
mod derived;
mod frames;
mod graph;
mod indexing;
mod product;
mod reduction;
mod rules;
mod sizes;
mod types;
mod upscale;

pub use attention::{AttentionBackward, AttentionCounts, BackwardPass};
pub use builder::{GraphBuilder, GraphError, MAX_OPERANDS, MAX_RADIUS, MAX_STAGES, StageSpec};
pub use derived::{Counted, Derived, Outline, Size, View};
pub use frames::{Frame, FrameId};
pub use graph::{
    Edge, Graph, Output, Passing, Position, Read, Source, Stage, StageId, Value, ValueId, Window,
};
pub use indexing::{Indexing, Known, axis_in};
pub use product::{Dimensions, Operator, Product, SETTINGS, Setting, Sweep};
pub use reduction::{Axes, Axis, Fold, Reduction, Scan};
pub use sizes::Sizes;
pub use types::{DType, Extent, Precision, Storage};
pub use upscale::{Upscale, Upscaled};

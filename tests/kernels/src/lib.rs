//! Kernels that exist to test kfuse.
#![no_std]

pub mod attending;
pub mod doubles;
pub mod faulty;
pub mod gradients;
pub mod grids;
pub mod hazards;
pub mod joins;
pub mod language;
pub mod lists;
pub mod low_precision;
pub mod maths;
pub mod neighbours;
pub mod numbers;
pub mod ordered;
pub mod placed;
pub mod planted;
pub mod primitives;
pub mod products;
pub mod shapes;
pub mod stencils;
pub mod suggested;
pub mod updating;

/// The recipes of `docs/cookbook.md`, from `build.rs`.
pub mod cookbook {
    use kfuse::prelude::*;

    include!(concat!(env!("OUT_DIR"), "/cookbook.rs"));
}

/// Random stage graphs, from `build.rs`.
#[allow(
    clippy::eq_op,
    clippy::double_parens,
    unused_parens,
    reason = "the operands are chosen at random"
)]
pub mod corpus {
    use kfuse::prelude::*;

    include!(concat!(env!("OUT_DIR"), "/corpus.rs"));
}

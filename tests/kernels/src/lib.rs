//! Kernels that exist to test kfuse.
#![no_std]

pub mod faulty;
pub mod hazards;
pub mod language;
pub mod maths;
pub mod primitives;
pub mod products;
pub mod suggested;

/// The recipes of `docs/cookbook.md`, from `build.rs`.
pub mod cookbook {
    use kfuse::prelude::*;

    include!(concat!(env!("OUT_DIR"), "/cookbook.rs"));
}

/// Random stage graphs, from `build.rs`.
#[allow(clippy::eq_op, clippy::double_parens, reason = "the operands are chosen at random")]
pub mod corpus {
    use kfuse::prelude::*;

    include!(concat!(env!("OUT_DIR"), "/corpus.rs"));
}

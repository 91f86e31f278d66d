//! The project's kernels: the hand-written ones of the fusion study, and the catalogue of pipelines.
#![no_std]

mod catalogue;
pub mod language;
pub mod layers;
pub mod study;

pub use catalogue::*;

//! The kernels of the fusion study, written anew in Rust: one element for each thread.
//!
//! The study is Dodović, Veselinović and Mišić, *Analyzing the Impact of Kernel Fusion on GPU Tensor
//! Operation Performance*, Electronics 15(5), 1034, 2026.
//!
//! # Safety
//! Every kernel needs blocks of [`THREADS`] threads, and arrays of one length but for `total`,
//! which has one element.
#![allow(clippy::missing_safety_doc, reason = "the contract is stated once, above")]

mod dot;
mod elementwise;

pub use dot::*;
pub use elementwise::*;

/// The threads in each block.
pub const THREADS: usize = 256;

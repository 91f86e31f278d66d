//! Devices, tensors and launches: the part of kfuse that an application links.
//!
//! # Safety model
//!
//! A [`Device`] is one ordered queue behind one lock, and a tensor's memory is reached only through
//! that queue, never by reference. Every call checks types, shapes, devices and overlap before it
//! launches. So safe code cannot race or stray, even with graphs and threads. What cannot be
//! checked is `unsafe` to construct: a [`Ptx`], a [`Pipeline`], a hand-written kernel's launch,
//! and a device or tensor that borrows another program's.
//!
//! Programs reach this crate through `kfuse`. What that crate does not re-export may change.

mod arena;
mod borrow;
mod command;
mod device;
mod engine;
mod error;
mod error_flag;
mod exact;
mod foreign;
pub mod gpu;
mod graph;
pub mod harness;
mod host;
mod kernel;
mod memory;
mod pipeline;
mod ptx;
mod resources;
mod tensor;
pub mod timing;
pub mod tuning;

pub use command::{Code, Origin};
pub use device::{Backend, Device, DeviceInfo};
pub use error::{Error, ErrorKind, Result};
pub use exact::{Exact, Expected};
pub use foreign::{ForeignKernel, LinkedKernel, Parameter};
pub use graph::Graph;
pub use inventory;
pub use kernel::{Grid, launch};
pub use pipeline::{
    Arguments, Call, Definition, Described, Example, FoldQuestion, Fresh, HostTable, Lender,
    Length, Lent, LentArray, Outputs, Pipeline, Plan, Registration, Request, Scratch, answer_fold,
    window_from_raw,
};
pub use ptx::Ptx;
pub use resources::Resources;
pub use tensor::{
    AnyTensor, AnyView, Argument, Layout, MAX_ELEMENTS, MAX_RANK, Shape, Tensor, View, ViewMut,
};

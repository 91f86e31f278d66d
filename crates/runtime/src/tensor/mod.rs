//! Tensors, and views of them.

mod any;
mod layout;
mod typed;

pub use any::{AnyTensor, AnyView, Argument};
pub use layout::{Layout, MAX_ELEMENTS, MAX_RANK, Shape};
pub use typed::{Tensor, View, ViewMut};

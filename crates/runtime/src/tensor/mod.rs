//! Tensors, and views of them.

mod any;
mod layout;
mod shape;
mod typed;

pub(crate) use any::zeroed_vec;
pub use any::{AnyTensor, AnyView, Argument};
pub use layout::Layout;
pub use shape::{MAX_ELEMENTS, MAX_RANK, Shape};
pub use typed::{Tensor, View, ViewMut};

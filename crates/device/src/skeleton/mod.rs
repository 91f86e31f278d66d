//! The loops that `#[pipeline]` fills with stages. **Unstable**: any release may change them.
//!
//! [`gpu`] and [`cpu`] offer the same functions, so the macro emits one body for both. A skeleton
//! takes its operands as nested pairs, `(a, (b, ()))`, and hands a closure their values likewise.
//!
//! # Safety
//!
//! Every `unsafe fn` here has one contract. The [`Arguments`] were built by the runtime for this
//! kernel and launch, so each operand is valid for its type over the whole [`Space`], nothing that
//! is written overlaps anything else (but for an operand changed in place), and all threads of a
//! block, or of a cluster, make the same calls. Those are the calls that `#[pipeline]` emits for
//! the kernel, so a row is given only its own lines. A function's own `# Safety` adds to this.
#![allow(clippy::missing_safety_doc, reason = "the contract is stated once, above")]

mod arguments;
mod chunk;
#[cfg(not(target_arch = "nvptx64"))]
pub mod cpu;
mod custom;
pub mod gpu;
pub mod gradient;
mod keys;
mod kinds;
#[cfg(not(target_arch = "nvptx64"))]
pub mod launch;
mod neighbours;
mod operands;
mod position;
mod reduction;
mod rolling;
mod table;

pub use arguments::{
    Arguments, Divisor, ITEM_AXIS, Joined, MAX_ROW_AXES, Operand, Partials, RowIndex, Space,
    TableOperand,
};
pub use chunk::Chunk;
pub use custom::Custom;
pub use keys::{NO_BIN, Sortable, bin};
pub use kinds::*;
pub use neighbours::Along;
pub use operands::{Array, Arrays, Line, Lines};
pub use position::Position;
pub use reduction::{
    ArgMax, DoubleMax, DoubleMean, DoubleMin, DoubleProduct, DoubleSum, IntegerSum, LogSumExp,
    Logical, Max, Mean, MeanVariance, Min, Product, Reduction, Sum, Words,
};
pub use rolling::{Segment, is_multiple, rolling};
pub use table::{Coordinate, Index, Lookup, nested_row, place_along};

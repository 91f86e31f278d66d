//! The catalogue. A new pipeline is one function in one of these files.
#![forbid(unsafe_code)]

mod attentions;
mod axes;
mod broadcast;
mod columns;
mod elementwise;
mod guidelines;
mod held_out;
mod indices;
mod losses;
mod norms;
mod optimizer;
mod products;
mod quantized;
mod random;
#[cfg(not(target_arch = "nvptx64"))]
pub(crate) mod reference;
mod rows;
mod scans;
mod sorting;
mod stencil;
mod untuned;
mod views;
mod whole;

pub use attentions::*;
pub use axes::*;
pub use broadcast::*;
pub use columns::*;
pub use elementwise::*;
pub use guidelines::*;
pub use held_out::*;
pub use indices::*;
pub use losses::*;
pub use norms::*;
pub use optimizer::*;
pub use products::*;
pub use quantized::*;
pub use random::*;
pub use rows::*;
pub use scans::*;
pub use sorting::*;
pub use stencil::*;
pub use untuned::*;
pub use views::*;
pub use whole::*;

//! The kinds of kernel. Each has its parameters, its loops for the GPU and the CPU, and its launch.

mod attention;
mod axes;
mod columns;
pub(super) mod elements;
mod histogram;
pub(super) mod product;
pub(super) mod rows;
mod scan;
mod sort;
mod tiles;

macro_rules! register {
    ($($kind:ident),*) => {
        $(pub use $kind::*;)*

        pub(super) mod gpu {
            $(pub use super::$kind::gpu::*;)*
        }

        #[cfg(not(target_arch = "nvptx64"))]
        pub(super) mod cpu {
            $(pub use super::$kind::cpu::*;)*
        }

        /// Each kind's launch, under the name that the planner gives the kind.
        #[cfg(not(target_arch = "nvptx64"))]
        pub(super) const LAUNCHES: &[(&str, super::launch::Drafter)] =
            &[$((stringify!($kind), $kind::launch::draft)),*];
    };
}

register!(attention, axes, columns, elements, histogram, product, rows, scan, sort, tiles);

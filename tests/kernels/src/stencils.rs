//! Stencils at the stated limits, which take the most shared memory.

use kfuse::prelude::*;

/// Three windowed values, and a total radius of 8.
#[pipeline(precisions(f32))]
pub fn deep_chain(x: Tensor) -> Tensor {
    let first = window(x, 4, Clamp).at(-4, 4);
    let second = window(first, 2, Zero).at(2, -2);
    window(second, 2, Clamp).at(1, 2)
}

macro_rules! many_windows {
    ($($left:ident)*; $($right:ident)*) => {
        /// Each stage's windows fit every card, and those of both do not. So many use the stack.
        #[pipeline(precisions(f32))]
        pub fn demo_many_windows($($left: Tensor,)* $($right: Tensor,)*) -> Tensor {
            let first = 0.0 $(+ window($left, 4, Zero).at(4, -4))*;
            first $(+ window($right, 4, Zero).at(-4, 4))*
        }
    };
}

many_windows!(a b c d e f g; h i j k l m);

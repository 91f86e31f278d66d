//! The cases behind the guidelines: what fusion gains as chains grow, and where it stops gaining.

use kfuse::prelude::*;

macro_rules! chain {
    ($($name:ident: $($stage:ident)*;)*) => {$(
        /// A chain of this many cheap stages.
        #[pipeline(precisions(f32), reference = |x| x.map(|x| chained(x, &[$(stringify!($stage)),*])))]
        pub fn $name(x: Tensor) -> Tensor {
            let value = mul_add(x, 0.9, 0.1);
            $(let value = $stage(value, 0.9, 0.1);)*
            value
        }
    )*};
}

chain! {
    chain_1: ;
    chain_2: mul_add;
    chain_8: mul_add mul_add mul_add mul_add mul_add mul_add mul_add;
    chain_32:
        mul_add mul_add mul_add mul_add mul_add mul_add mul_add mul_add mul_add mul_add mul_add
        mul_add mul_add mul_add mul_add mul_add mul_add mul_add mul_add mul_add mul_add mul_add
        mul_add mul_add mul_add mul_add mul_add mul_add mul_add mul_add mul_add;
}

#[cfg(not(target_arch = "nvptx64"))]
fn chained(x: f64, later_stages: &[&str]) -> f64 {
    (0..=later_stages.len()).fold(x, |value, _| value * 0.9 + 0.1)
}

/// Two stages of 64 turns of the logistic map each: bound by arithmetic, not by memory.
#[pipeline(
    precisions(f32),
    reference = |x| (0..128).fold(x.clone(), |x, turn| x.map(move |x| if turn < 64 { 2.9 } else { 2.8 } * x * (1.0 - x))),
)]
pub fn compute_bound(#[domain(0.1..=0.9)] x: Tensor) -> Tensor {
    let halfway = {
        let mut x = x;
        for _ in 0..64 {
            x = 2.9 * mul_add(-x, x, x);
        }
        x
    };
    {
        let mut x = halfway;
        for _ in 0..64 {
            x = 2.8 * mul_add(-x, x, x);
        }
        x
    }
}

#[cfg(not(target_arch = "nvptx64"))]
fn variance_above(x: &kfuse::Exact, level: f64) -> kfuse::Exact {
    let raised = x.map(move |x| x.max(level));
    (&raised - raised.column_mean()).map(|gap| gap * gap).column_mean()
}

macro_rules! many_moments {
    ($($spread:ident $level:literal)*) => {
        /// The variance of each column above 25 levels, summed. A thread holds 300 values at once,
        /// so full fusion spills, and the planner proposes a split.
        #[pipeline(precisions(f32), shapes("65536x1024"), reference = |x| 0.0 $(+ variance_above(x, $level))*)]
        pub fn demo_many_moments(x: Tensor) -> PerColumn {
            $(let (_, $spread) = column_mean_variance(max(x, $level));)*
            0.0 $(+ $spread)*
        }
    };
}

many_moments! {
    a -1.2 b -1.1 c -1.0 d -0.9 e -0.8 f -0.7 g -0.6 h -0.5 i -0.4 j -0.3 k -0.2 l -0.1 m 0.0
    n 0.1 o 0.2 p 0.3 q 0.4 r 0.5 s 0.6 t 0.7 u 0.8 v 0.9 w 1.0 y 1.1 z 1.2
}

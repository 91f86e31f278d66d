//! Tests across the crates. Those whose names end in `cuda` need a GPU, and are skipped by default.

/// Makes each `fn name(on: &Bench)` a test on each back end that is listed.
macro_rules! on_backends {
    ($backends:tt $($(#[$meta:meta])* fn $name:ident($on:ident) $body:block)*) => {$(
        $(#[$meta])*
        fn $name($on: &$crate::support::Devices) -> kfuse::Result<()> {
            $body;
            Ok(())
        }

        mod $name {
            on_backends!(@each $name $backends);
        }
    )*};
    (@each $name:ident [$($backend:ident),*]) => {
        $(on_backends!(@one $name $backend);)*
    };
    (@one $name:ident cuda) => {
        #[test]
        #[ignore = "needs a GPU"]
        fn cuda() -> kfuse::Result<()> {
            super::$name(&$crate::support::Devices::cuda()?)
        }
    };
    (@one $name:ident $backend:ident) => {
        #[test]
        fn $backend() -> kfuse::Result<()> {
            super::$name(&$crate::support::Devices::$backend())
        }
    };
}

mod advice;
mod attention;
mod attention_gradient;
mod bench_command;
mod cards;
mod checker;
mod command_line;
mod doubles;
mod emulator;
mod endurance;
mod equivalence;
#[cfg(feature = "generate")]
mod generate;
mod gradients;
mod hand_written;
mod hazards;
#[cfg(feature = "hub")]
mod hub;
mod indices;
mod interop;
mod joins;
mod language;
mod large;
mod lent;
mod lists;
mod low_precision;
mod maths;
mod models;
mod neighbours;
mod numbers;
mod placed;
mod printing;
mod products;
mod program;
mod regimes;
mod released;
mod result_files;
mod run_command;
mod runtime;
mod rust_cuda;
mod scans;
mod shapes;
mod sorting;
mod soundness;
mod suggest;
mod support;
mod tuning;
mod updates;
mod wrong_numbers;

//! `import`: ONNX models become a project of pipelines.
//!
//! ```text
//! file → `read` → `operators` → `graph` of stages and views → `source` → `command` writes the project
//! ```
//!
//! Whatever does not depend on an input's elements is worked out on the way. Programs do not use
//! this crate, and it may change in any release.
#![forbid(unsafe_code)]

/// Returns this refusal unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}

mod array;
mod command;
mod element;
mod evaluate;
mod formula;
mod graph;
mod length;
mod model;
mod names;
mod operators;
mod proto;
mod read;
mod rounding;
mod siblings;
mod source;
mod tensor;
#[cfg(test)]
mod tests;

pub use command::import;

/// An error is a message that names its cause.
type Result<T> = std::result::Result<T, String>;

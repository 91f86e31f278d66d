//! Tests of the readers and of the rules for merging. Those of the command are in `tests/suite`.

mod bad_source;
mod generated;
mod hazards;
mod idioms;
mod pipelines;
#[rustfmt::skip]
mod printed;
mod support;

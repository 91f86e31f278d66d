use kfuse::prelude::*;

#[pipeline(lists)]
fn by_rows(x: &mut Tensor) { *x -= row_mean(*x); }

#[pipeline(lists)]
fn doubled(x: Tensor) -> Tensor { 2.0 * x }

fn main() {}

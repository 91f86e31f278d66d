//! The emulator stops each planted fault, though in its order of threads most give right values.

use kfuse::{Device, ErrorKind, Grid, Result, Tensor};
use kfuse_test_kernels::faulty::commit;

use crate::support::assert_fails;

fn launch(fault: u32) -> Result<()> {
    let device = Device::emulator();
    let (x, mut out) = (Tensor::zeros(&device, &[128])?, Tensor::zeros(&device, &[128])?);
    // SAFETY: this is the emulator.
    unsafe { commit::launch(&device, Grid::new(2, 64), &x, &mut out, fault) }
}

#[track_caller]
fn assert_stopped(fault: u32, words: &[&str]) {
    assert!(assert_fails(launch(fault), ErrorKind::Fault, words).contains("`commit`"));
}

#[test]
fn the_kernel_passes_with_no_fault_planted() {
    assert_eq!(launch(0), Ok(()));
}

#[test]
fn stray_accesses_are_stopped() {
    assert_stopped(1, &["thread 63 of block 0", "out of bounds", "64 elements"]);
    assert_stopped(2, &["thread 63 of block 1", "out of bounds", "128 elements"]);
    assert_stopped(8, &["misaligned", "16-byte"]);
}

#[test]
fn races_are_found() {
    assert_stopped(3, &["race", "read", "write"]);
    assert_stopped(6, &["race", "thread 32"]);
    assert_stopped(7, &["race", "block 1", "block 0"]);
    assert_stopped(9, &["race"]);
}

#[test]
fn divergent_barriers_are_found() {
    assert_stopped(4, &["divergent barrier", "faulty.rs"]);
    assert_stopped(5, &["divergent barrier"]);
}

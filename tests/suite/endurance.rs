//! Very many calls from several threads, in a process of their own so that its memory can be read.

use std::{fs, process::Command, thread};

use kfuse::{Device, Result};
use kfuse_kernels::*;

use crate::{
    program::{finish, only_test},
    support::{PLANS, filled},
};

const THREADS: usize = 8;
/// What allocators may keep. A leak of 100 bytes in each call would pass it.
const SLACK_KIB: u64 = 8 << 10;

/// Makes `calls` calls in all, each with new outputs, and checks every result.
fn hammer(device: &Device, calls: usize) -> Result<()> {
    let work = |value: f32| -> Result<()> {
        let x = filled::<f32>(device, &[5, 1000], value)?;
        for round in 0..calls / THREADS / 2 {
            let doubled = add::call(&x, &x).plan(PLANS[round % 2]).run(device)?;
            let total = dot::call(&doubled, &x).plan(PLANS[round / 2 % 2]).run(device)?;
            assert_eq!(total.to_vec()?, [10_000.0 * value * value]);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let jobs: Vec<_> = (1..=THREADS).map(|id| scope.spawn(move || work(id as f32))).collect();
        jobs.into_iter().try_for_each(|job| job.join().unwrap())
    })
}

fn first_number(text: &str) -> u64 {
    text.split_whitespace().next().unwrap().parse().unwrap()
}

/// The KiB in use on the host, and on the GPU.
fn memory(is_gpu: bool) -> [u64; 2] {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let on_gpu = || {
        let query = ["--id=0", "--query-gpu=memory.used", "--format=csv,noheader"];
        let answer = Command::new("nvidia-smi").args(query).output().unwrap();
        first_number(&String::from_utf8_lossy(&answer.stdout)) << 10
    };
    [first_number(status.split_once("VmRSS:").unwrap().1), if is_gpu { on_gpu() } else { 0 }]
}

#[test]
#[ignore = "another test runs this in a process of its own"]
fn in_this_process() -> Result<()> {
    let is_gpu = std::env::var("KFUSE_TEST_BACKEND").is_ok_and(|backend| backend == "cuda");
    let device = if is_gpu { Device::cuda(kfuse_cli::ptx(), 0)? } else { Device::cpu() };
    hammer(&device, 4_000)?;
    let before = memory(is_gpu);
    hammer(&device, 100_000)?;
    let after = memory(is_gpu);
    println!("KiB on the host and the GPU: {before:?}, then {after:?}");
    assert!((0..2).all(|side| after[side] <= before[side] + SLACK_KIB));
    Ok(())
}

// Other tests' tensors would count in the GPU's memory, so this is not among those called `cuda`.
#[test]
#[ignore = "needs a GPU to itself"]
fn a_hundred_thousand_calls_leak_nothing_on_an_idle_gpu() {
    let mut alone = only_test("endurance::in_this_process");
    print!("{}", finish(alone.env("KFUSE_TEST_BACKEND", "cuda")).assert(0, &["1 passed"]).stdout);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn a_hundred_thousand_calls_leak_nothing_on_the_cpu() {
    finish(&mut only_test("endurance::in_this_process")).assert(0, &["1 passed"]);
}

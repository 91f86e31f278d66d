//! Kernels that are written for rust-cuda, on every back end and from both builders.

use std::{fs, process::ExitCode};

use kfuse::{
    Device, ErrorKind, ForeignKernel, Grid, Parameter, Result, Tensor,
    lab::{Cli, KernelCheck},
};
use kfuse_rust_cuda_tests::{
    MODULE,
    kernels::{every_method, library::METHODS, memory::LINE},
    ptx,
};
use tempfile::tempdir;

use crate::support::{assert_fails, noise};

const EXAMPLES: [&str; 5] = ["vector_sum", "tiled_product", "histogram", "warp_sum", "sha256"];
const FEATURES: [&str; 6] =
    ["places", "parameters", "reverse_rows", "either_memory", "demo_atomics", "exchanges"];

pub fn gpu() -> Result<Device> {
    Device::cuda(ptx(), 0)
}

/// On a GPU it comes from `CudaBuilder`'s module.
pub fn kernel(device: &Device, name: &str) -> Result<ForeignKernel> {
    match device.backend() {
        kfuse::Backend::Cuda => ForeignKernel::new(MODULE, name),
        _ => ForeignKernel::linked(name),
    }
}

fn check_all(device: &Device) -> Result<()> {
    let mut names = EXAMPLES.into_iter().chain(FEATURES);
    names.try_for_each(|name| KernelCheck::new(name).cases(6).run(device))
}

#[test]
fn every_kernel_is_right_on_the_host() -> Result<()> {
    check_all(&Device::emulator())?;
    KernelCheck::new("tiled_product").sizes(&[17, 33, 20]).run(&Device::cpu())
}

#[test]
#[ignore = "needs a GPU"]
fn every_kernel_is_right_on_cuda() -> Result<()> {
    check_all(&gpu()?)
}

#[test]
fn a_check_finds_each_planted_fault() {
    let (wrong, stopped) = (ErrorKind::Mismatch, ErrorKind::Fault);
    for (name, kind, words) in [
        ("overrun", wrong, "writes outside `out`, at element 1 of 1"),
        ("gap", wrong, "at [70], and a second run"),
        ("stray_read", wrong, "reads outside an array"),
        ("index", stopped, "thread 1 of block 0: it panicked"),
        ("nan", wrong, "vacuous"),
        ("error", wrong, "at [100], and the reference gives"),
        ("rivalry", wrong, "at [100], and `planted_error` gives"),
        ("divergence", stopped, "planted.rs"),
        ("missing_barrier", wrong, "the reference gives"),
        ("scribble", wrong, "changes `x`"),
    ] {
        let outcome = KernelCheck::new(&format!("planted_{name}")).run(&Device::emulator());
        assert_fails(outcome, kind, &[name, words, "sizes: n = ", "--seed"]);
    }
}

#[test]
fn a_wrong_name_or_parameter_list_is_refused() -> Result<()> {
    let (device, input) = (Device::cpu(), ErrorKind::Input);
    assert_fails(ForeignKernel::linked("vector_sun"), input, &["no kernel `vector_sun`"]);
    assert_fails(KernelCheck::new("demo_maths").run(&device), input, &["#[checked]"]);
    // SAFETY: the launch is refused.
    let outcome = unsafe { kernel(&device, "vector_sum")?.launch(&device, Grid::new(1, 1), &[]) };
    assert_fails(outcome, input, &["[8, 8, 8, 8, 8] bytes"]);
    Ok(())
}

fn pass_a_struct(device: &Device) -> Result<()> {
    let mut x = Tensor::from_slice(device, &[2], &[1, 5])?;
    let (line, extra) = (Parameter::value(LINE), Parameter::value([0u16, 100, 0]));
    let parameters =
        [Parameter::value(false), line, Parameter::output(&mut x), extra, Parameter::number(2u32)];
    // SAFETY: there are two elements.
    unsafe { kernel(device, "parameters")?.launch(device, Grid::new(1, 32), &parameters) }?;
    assert_eq!(x.to_vec()?, [109, 111]);
    Ok(())
}

/// Each method is within a few ulp of `std`'s in f64.
fn compute_every_method(device: &Device) -> Result<()> {
    let pair = |it: &[f32]| [it[0].abs() * 0.45 + 0.01, it[1].abs() * 30.0 + 1.1];
    let pairs: Vec<[f32; 2]> = noise(2048, 1).chunks(2).map(pair).collect();
    let (count, shape) = (pairs.len(), [pairs.len(), METHODS]);
    let input = Tensor::from_slice(device, &[count, 2], pairs.as_flattened())?;
    let (mut singles, mut doubles) =
        (Tensor::<f32>::zeros(device, &shape)?, Tensor::<i64>::zeros(device, &shape)?);
    let (first, second) = (Parameter::output(&mut singles), Parameter::output(&mut doubles));
    let parameters = [Parameter::input(&input), Parameter::value(count), first, second];
    // SAFETY: each pair has a row in both outputs.
    unsafe {
        kernel(device, "demo_maths")?.launch(device, Grid::covering(count, 64), &parameters)
    }?;
    let found = singles.to_vec()?.into_iter().zip(doubles.to_vec()?);
    let expected = pairs.iter().flat_map(|&[x, y]| every_method!(f64, f64::from(x), f64::from(y)));
    for (at, ((single, double), expected)) in found.zip(expected).enumerate() {
        let error = |found: f64| (found - expected).abs() / expected.abs().max(f64::MIN_POSITIVE);
        let errors = [error(single.into()), error(f64::from_bits(double as u64))];
        let (method, pair) = (at % METHODS, pairs[at / METHODS]);
        assert!(errors[0] < 5e-7 && errors[1] < 2e-15, "method {method} of {pair:?}: {errors:?}");
    }
    Ok(())
}

#[test]
fn structs_and_maths_work_on_the_emulator() -> Result<()> {
    pass_a_struct(&Device::emulator())?;
    compute_every_method(&Device::emulator())
}

#[test]
#[ignore = "needs a GPU"]
fn structs_and_maths_work_on_cuda() -> Result<()> {
    pass_a_struct(&gpu()?)?;
    compute_every_method(&gpu()?)
}

#[test]
#[ignore = "needs a GPU"]
fn only_cuda_builder_contracts_a_product_and_a_sum_on_cuda() -> Result<()> {
    let (device, name) = (gpu()?, "multiply_then_add");
    for (kernel, expected) in [(kernel(&device, name)?, 1.0), (ForeignKernel::linked(name)?, 0.0)] {
        let mut out = Tensor::<f32>::zeros(&device, &[1])?;
        let [a, b, c] = [4097.0f32, 4097.0, -16_785_408.0].map(Parameter::number);
        // SAFETY: there is one thread, and one element.
        unsafe {
            kernel.launch(&device, Grid::new(1, 1), &[a, b, c, Parameter::output(&mut out)])
        }?;
        assert_eq!(out.to_vec()?, [expected]);
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn explain_and_bench_take_such_a_kernel_on_cuda() {
    let folder = tempdir().unwrap();
    let run = |words: &[&str]| Cli::new(ptx()).main_with(["kfuse"].iter().chain(words));
    assert_eq!(run(&["explain", "tiled_product"]), ExitCode::SUCCESS);
    let out = folder.path().to_str().unwrap();
    assert_eq!(run(&["bench", "warp_sum,tiled_product", "--out", out]), ExitCode::SUCCESS);
    let rows = fs::read_to_string(folder.path().join("results.csv")).unwrap();
    assert_eq!(rows.lines().filter(|line| line.contains(",kernel,")).count(), 6, "{rows}");
}

#[test]
fn the_modules_ptx_names_shared_memory_and_keeps_its_barriers() {
    let entry = |name: &str| {
        let (_, rest) = MODULE.split_once(&format!(".entry {name}(")).expect(name);
        rest.split_once("\n}\n").unwrap().0
    };
    let product = entry("tiled_product");
    let count = |part: &str| product.matches(part).count();
    assert_eq!([count("ld.shared"), count("ld.global"), count("bar.sync")], [32, 2, 2]);
    assert_eq!([count("mul.f32"), count("mul.rn")], [16, 0]);
    assert!(["atom.shared.", "atom.global."].iter().all(|it| entry("histogram").contains(it)));
    assert!(!entry("sha256").contains("ld.volatile"));
    assert!(entry("reverse_rows").contains("st.shared"));
    assert!(MODULE.contains(".target sm_75") && entry("either_memory").contains("cvta.shared"));
}

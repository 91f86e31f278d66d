//! What the release that `DEVELOPERS.md` names offers to programs. This file only ever grows.
#![allow(clippy::type_complexity, reason = "each type is a released signature")]

use std::{
    ffi::{OsString, c_void},
    fmt::{Debug, Display},
    ops::{RangeFull, RangeInclusive},
    path::Path,
    process::ExitCode,
    str::FromStr,
};

use kfuse::{lab::*, math::*, thread::*, warp::*, *};
use tempfile::tempdir;

use crate::program::kfuse;

/// Each function must still be usable as a pointer of the type after it.
macro_rules! signatures {
    ($($($function:path),+ => $signature:ty;)*) => {
        $($(const _: $signature = $function;)+)*
    };
}

/// The same for functions whose lifetimes belong to their types. `'a` stands for any.
macro_rules! borrowing {
    ($a:lifetime: $($($function:path),+ => $signature:ty;)*) => {
        #[allow(dead_code, clippy::extra_unused_lifetimes, reason = "it only has to compile")]
        fn borrowing<$a>() {
            $($(let _: $signature = $function;)+)*
        }
    };
}

type T = Tensor<f32>;
type Launches = fn(&mut Operands) -> Result<()>;

signatures! {
    Device::best => fn(Ptx) -> Result<Device>;
    Device::cuda => fn(Ptx, usize) -> Result<Device>;
    Device::from_raw => unsafe fn(Ptx, *mut c_void, *mut c_void) -> Result<Device>;
    Device::cpu, Device::emulator => fn() -> Device;
    Device::backend => fn(&Device) -> Backend;
    Device::info => fn(&Device) -> &DeviceInfo;
    Device::synchronize => fn(&Device) -> Result<()>;
    Device::trim_memory => fn(&Device);
    Device::capture => fn(&Device, fn(&Device) -> Result<u8>) -> Result<(Graph, u8)>;
    Backend::name => fn(Backend) -> &'static str;
    Graph::replay => fn(&Graph) -> Result<()>;
    Graph::launches, Graph::bytes => fn(&Graph) -> usize;
    Grid::new, Grid::covering => fn(usize, usize) -> Grid;
    ForeignKernel::new => fn(&str, &str) -> Result<ForeignKernel>;
    ForeignKernel::launch => unsafe fn(&ForeignKernel, &Device, Grid, &[Parameter]) -> Result<()>;
    Error::new => fn(ErrorKind, String) -> Error;
    Error::kind => fn(&Error) -> ErrorKind;
    Ptx::compiler, Ptx::hash => fn(&Ptx) -> &'static str;
    Plan::name => fn(Plan) -> &'static str;
    Pipeline::all => fn() -> Vec<&'static Pipeline>;
    Pipeline::name => fn(&Pipeline) -> &'static str;
    DType::size => fn(DType) -> usize;
    DType::is_float => fn(DType) -> bool;
    DType::name => fn(DType) -> &'static str;
    Precision::io, Precision::intermediate => fn(Precision) -> DType;
    Precision::name => fn(Precision) -> &'static str;

    T::from_slice => fn(&Device, &[usize], &[f32]) -> Result<T>;
    T::zeros => fn(&Device, &[usize]) -> Result<T>;
    T::from_raw => unsafe fn(&Device, u64, &[usize]) -> Result<T>;
    T::address => fn(&T) -> u64;
    T::shape => fn(&T) -> &[usize];
    T::len => fn(&T) -> usize;
    T::is_empty => fn(&T) -> bool;
    T::device => fn(&T) -> &Device;
    T::write => fn(&mut T, &[f32]) -> Result<()>;
    T::to_vec => fn(&T) -> Result<Vec<f32>>;
    T::view => fn(&T) -> View<f32>;
    T::view_mut => fn(&mut T) -> ViewMut<f32>;

    Exact::from_fn => fn(&[usize], fn(usize) -> f64) -> Exact;
    Exact::from_positions => fn(&[usize], fn(usize, usize) -> f64) -> Exact;
    Exact::shape => fn(&Exact) -> &[usize];
    Exact::to_vec => fn(&Exact) -> Vec<f64>;
    Exact::map => fn(&Exact, fn(f64) -> f64) -> Exact;
    Exact::zip => fn(&Exact, &Exact, fn(f64, f64) -> f64) -> Exact;
    Exact::matmul => fn(&Exact, &Exact) -> Exact;
    Exact::at => fn(&Exact, usize, usize) -> f64;
    Exact::sum, Exact::mean, Exact::max, Exact::min, Exact::row_argmax => fn(&Exact) -> Exact;
    Exact::row_sum, Exact::row_mean, Exact::row_max, Exact::row_min => fn(&Exact) -> Exact;
    Exact::column_sum, Exact::column_mean, Exact::column_max, Exact::column_min => fn(&Exact) -> Exact;

    abs, floor, round, sqrt, rsqrt, exp, exp2, ln, log2, sin, cos => fn(f32) -> f32;
    erf, gelu, relu, sigmoid, silu, tanh => fn(f32) -> f32;
    max, min, rem, pow => fn(f32, f32) -> f32;
    mul_add, clamp => fn(f32, f32, f32) -> f32;
    thread_idx_x, block_idx_x, block_dim_x, grid_dim_x, lane_id => fn() -> u32;
    index_1d => fn() -> usize;
    device_fence => fn();
    sync_threads, sync_warp => unsafe fn();
    warp_shuffle_idx, warp_shuffle_xor, warp_shuffle_down => unsafe fn(i64, u32) -> i64;
    Element::widen => fn(f16) -> f32;
    Element::narrow => fn(f32) -> bf16;
    f16::rounded => fn(f32) -> f32;
    Window::new => fn([[u8; 3]; 3]) -> Window<u8, 3>;
    Window::at => fn(&Window<u8, 3>, i32, i32) -> u8;
    Global::len => fn(&Global<f32>) -> usize;
    Global::is_empty => fn(&Global<f32>) -> bool;
    Global::read => unsafe fn(&Global<f32>, usize) -> f32;
    Global::write => unsafe fn(&mut Global<f32>, usize, f32);
    Global::read_vector => unsafe fn(&Global<f16>, usize) -> [f32; 8];
    Global::write_vector => unsafe fn(&mut Global<f16>, usize, [f32; 8]);
    Global::atomic_add => unsafe fn(&mut Global<u32>, usize, u32) -> u32;
    Shared::len => fn(&Shared<f32>) -> usize;
    Shared::read => unsafe fn(&Shared<f32>, usize) -> f32;
    Shared::write => unsafe fn(&mut Shared<f32>, usize, f32);
    Shared::atomic_add => unsafe fn(&mut Shared<i32>, usize, i32) -> i32;

    Check::new => fn(&'static Pipeline) -> Check;
    Check::new => fn(Pair) -> Check;
    Check::cases => fn(Check, u32) -> Check;
    Check::seed => fn(Check, u64) -> Check;
    Check::precision => fn(Check, Precision) -> Check;
    Check::shape => fn(Check, &[usize]) -> Check;
    Check::run => fn(&Check, &Device) -> Result<()>;
    Cli::new => fn(Ptx) -> Cli;
    Cli::pairs => fn(Cli, Vec<Pair>) -> Cli;
    Cli::default_ops => fn(Cli, &[&str]) -> Cli;
    Cli::cpu_peer => fn(Cli, &str, &str, fn(&[&[f32]], &mut [f32])) -> Cli;
    Cli::command => fn(Cli, &'static str, &'static str, fn(&[OsString]) -> Result<()>) -> Cli;
    Cli::main => fn(Cli) -> ExitCode;
    Cli::main_with => fn(Cli, Vec<String>) -> ExitCode;
    Subject::name, Subject::style => fn(&Subject) -> &str;
    Pair::new => fn(&str, Precision) -> Pair;
    Pair::style, Pair::output => fn(Pair, &str) -> Pair;
    Pair::input, Pair::per_column, Pair::number => fn(Pair, &str, RangeInclusive<f64>) -> Pair;
    Pair::scalar_output => fn(Pair, &str, DType) -> Pair;
    Pair::agreement => fn(Pair, Agreement) -> Pair;
    Pair::reference => fn(Pair, fn(&[Exact]) -> [Exact; 2]) -> Pair;
    Pair::may_be_inaccurate => fn(Pair) -> Pair;
    Pair::unfused, Pair::fused => fn(Pair, Launches) -> Pair;
    Recorder::new => fn(&Device, Ptx, &Path, bool) -> Result<Recorder>;
    Recorder::record => fn(&mut Recorder, Workload) -> Result<()>;
    Recorder::glance => fn(&Recorder, Workload) -> Result<Vec<f64>>;
    Recorder::save => fn(&Recorder) -> Result<String>;
    open_device => fn(Ptx, Option<Backend>, Option<usize>) -> Result<Device>;
    read_floats => fn(&str, &str) -> Result<(Vec<usize>, Vec<f32>)>;
    write_floats => fn(&Path, &[(&str, &[usize], &[f32])]) -> Result<()>;
}

borrowing! { 'a:
    Device::zero => fn(&Device, &'a mut T) -> Result<()>;
    Device::copy => fn(&Device, &'a T, &'a mut T) -> Result<()>;
    Parameter::input => fn(&'a T) -> Parameter<'a>;
    Parameter::output => fn(&'a mut T) -> Parameter<'a>;
    Parameter::number => fn(i32) -> Parameter<'a>;
    Call::plan => fn(Call<'a, f32, T>, Plan) -> Call<'a, f32, T>;
    Call::run, Call::prepare => fn(Call<'a, f32, T>, &Device) -> Result<T>;
    Call::run_into => fn(Call<'a, f32, T>, &Device, &'a mut T) -> Result<()>;
    Call::mixed => fn(Call<'a, f16, ()>) -> Call<'a, f16, ()>;
    T::strided => fn(&'a T, usize, &[usize], &[usize]) -> Result<View<'a, f32>>;
    T::strided_mut => fn(&'a mut T, usize, &[usize], &[usize]) -> Result<ViewMut<'a, f32>>;
    View::shape, View::strides => fn(&'a View<'a, f32>) -> &'a [usize];
    View::slice => fn(View<'a, f32>, usize, RangeFull) -> Result<View<'a, f32>>;
    View::transpose => fn(View<'a, f32>, usize, usize) -> Result<View<'a, f32>>;
    View::reshape, View::broadcast_to => fn(View<'a, f32>, &[usize]) -> Result<View<'a, f32>>;
    View::to_vec => fn(&View<'a, f32>) -> Result<Vec<f32>>;
    ViewMut::shape, ViewMut::strides => fn(&'a ViewMut<'a, f32>) -> &'a [usize];
    ViewMut::slice => fn(ViewMut<'a, f32>, usize, RangeFull) -> Result<ViewMut<'a, f32>>;
    ViewMut::transpose => fn(ViewMut<'a, f32>, usize, usize) -> Result<ViewMut<'a, f32>>;
    ViewMut::reshape => fn(ViewMut<'a, f32>, &[usize]) -> Result<ViewMut<'a, f32>>;
    ViewMut::to_vec => fn(&ViewMut<'a, f32>) -> Result<Vec<f32>>;
    Operands::device => fn(&Operands<'a>) -> &'a Device;
    Operands::shape => fn(&'a Operands<'a>) -> &'a [usize];
    Operands::elements => fn(&Operands<'a>) -> usize;
    Operands::input => fn(&Operands<'a>, &str) -> Result<View<'a, f32>>;
    Operands::number => fn(&Operands<'a>, &str) -> Result<f32>;
    Operands::output => fn(&mut Operands<'a>, &str) -> Result<ViewMut<'a, f32>>;
    Workload::new => fn(&'a str, Precision, &'a [usize], &'a [(Plan, &'a Graph)]) -> Workload<'a>;
}

#[test]
fn types_keep_their_traits_their_variants_and_their_fields() {
    fn shared<T: Send + Sync + Debug>() {}
    fn named<T: Copy + Eq + Display>(values: &[T]) -> String {
        values.iter().map(T::to_string).collect::<Vec<_>>().join(" ")
    }
    shared::<(Device, Graph, T, View<f32>, Error, Ptx, Exact, Pair, Check, ForeignKernel)>();
    assert_eq!(named(&[Backend::Cuda, Backend::Cpu, Backend::Emulator]), "cuda cpu emulator");
    assert_eq!(
        named(&[Plan::Auto, Plan::Unfused, Plan::Fused, Plan::Split, Plan::Cut("a")]),
        "auto unfused fused split a"
    );
    assert!(named(Precision::ALL).starts_with("f32 f16 bf16 mixed"));
    assert!(named(DType::ALL).starts_with("f32 f16 bf16 u8 i8 i32 u32 i64"));
    assert_eq!(
        (Backend::from_str("cpu"), "f16".parse()),
        (Ok(Backend::Cpu), Ok::<_, String>(Precision::F16))
    );
    use ErrorKind::*;
    assert_ne!([Input, Unavailable, OutOfMemory], [Fault, Mismatch, Input]);
    assert_ne!(Agreement::Bits, Agreement::Within(0.1));
    assert_eq!(Ptx::NONE.targets().count(), 0);
    let DeviceInfo {
        name,
        driver,
        target,
        capability,
        bus_id,
        multiprocessors,
        shared_bytes,
        cache_bytes,
        memory_bytes,
        bandwidth,
        ..
    } = Device::emulator().info().clone();
    assert_eq!(
        (&*name, [driver, target, capability], bus_id, bandwidth),
        ("emulator", [None, Some(90), None], None, None)
    );
    assert!(
        [multiprocessors, shared_bytes, cache_bytes, memory_bytes]
            .iter()
            .all(|&size: &usize| size > 0)
    );
}

#[test]
fn every_command_flag_and_pipeline_is_still_there() {
    let folder = tempdir().unwrap();
    for line in include_str!("../fixtures/released-commands.txt").lines() {
        let (command, flags) = line.split_once(' ').unwrap_or((line, ""));
        let help = kfuse(folder.path(), &format!("{command} --help")).assert(0, &[]).stdout;
        let offered: Vec<&str> =
            help.lines().filter_map(|it| it.split_whitespace().next()).collect();
        assert!(flags.split_whitespace().all(|flag| offered.contains(&flag)), "{line}\n{help}");
    }
    let listed = kfuse(folder.path(), "list").assert(0, &[]).stdout;
    for signature in include_str!("../fixtures/released-pipelines.txt").lines() {
        assert!(listed.lines().any(|line| line == signature), "{signature}");
    }
}

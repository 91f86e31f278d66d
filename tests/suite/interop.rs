//! Other people's memory, and other compilers' kernels.

use std::{fs, process::Command};

use kfuse::{
    Device, ErrorKind, ForeignKernel, Grid, Parameter, Precision, Result, Tensor,
    lab::{Check, Cli, Operands, Pair},
};
use kfuse_kernels::add_scale;

use crate::support::{assert_fails, row};

const CUDA_C: &str = r#"
#define EACH size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x; if (i < n)
extern "C" __global__ void square(const float* x, float* out, size_t n) { EACH out[i] = x[i] * x[i]; }
extern "C" __global__ void halve(const float* x, float* out, size_t n) { EACH out[i] = 0.5f * x[i]; }
extern "C" __global__ void both(const float* x, float* out, size_t n) { EACH out[i] = 0.5f * (x[i] * x[i]); }
"#;

const BY_HAND: &str = ".version 7.0\n.target sm_75\n.address_size 64
.visible .entry put(.param .u64 out, .param .f32 value) {
    .reg .u64 a; .reg .f32 v;
    ld.param.u64 a, [out]; ld.param.f32 v, [value]; st.f32 [a], v; ret;
}";

/// Half the square, with the entry `fused` as its fused half.
fn foreign_pair(ptx: &str, fused: &str) -> Result<Pair> {
    let [square, halve, fused] =
        ["square", "halve", fused].map(|name| ForeignKernel::new(ptx, name));
    let (square, halve, fused) = (square?, halve?, fused?);
    fn launch(on: &Operands, kernel: &ForeignKernel, from: Parameter, to: Parameter) -> Result<()> {
        let (grid, length) = (Grid::covering(on.elements(), 256), on.elements() as i64);
        // SAFETY: both arrays have that length, and each thread takes its own element.
        unsafe { kernel.launch(on.device(), grid, &[from, to, Parameter::number(length)]) }
    }
    let pair = Pair::new("half_square", Precision::F32).input("x", -2.0..=2.0).output("out");
    let pair = pair.reference(|inputs| 0.5 * &inputs[0] * &inputs[0]).unfused(move |on| {
        let (mut squares, out) =
            (Tensor::<f32>::zeros(on.device(), on.shape())?, on.output::<f32>("out")?);
        launch(
            on,
            &square,
            Parameter::input(on.input::<f32>("x")?),
            Parameter::output(&mut squares),
        )?;
        launch(on, &halve, Parameter::input(&squares), Parameter::output(out))
    });
    Ok(pair.fused(move |on| {
        let out = Parameter::output(on.output::<f32>("out")?);
        launch(on, &fused, Parameter::input(on.input::<f32>("x")?), out)
    }))
}

#[test]
#[ignore = "needs a GPU and nvcc"]
fn a_pair_from_nvcc_is_checked_and_timed() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("pair.cu"), CUDA_C).unwrap();
    let nvcc = Command::new("nvcc").args(["--ptx", "pair.cu"]).current_dir(&folder).status();
    assert!(nvcc.unwrap().success());
    let ptx = fs::read_to_string(folder.path().join("pair.ptx")).unwrap();

    let device = Device::cuda(kfuse_cli::ptx(), 0)?;
    Check::new(foreign_pair(&ptx, "both")?).run(&device)?;
    let planted = Check::new(foreign_pair(&ptx, "square")?).run(&device);
    assert_fails(planted, ErrorKind::Mismatch, &["half_square"]);

    let out = folder.path().to_str().unwrap();
    let bench = ["kfuse", "bench", "--op", "half_square", "--shape", "102400000", "--out", out];
    Cli::new(kfuse_cli::ptx()).pairs([foreign_pair(&ptx, "both")?]).main_with(bench);
    let rows = fs::read_to_string(folder.path().join("results.csv")).unwrap();
    assert_eq!(rows.matches("half_square").count(), 6);
    Ok(())
}

on_backends! { [cuda]
    fn foreign_ptx_runs_once_its_parameters_fit(on) {
        let (put, mut out) = (ForeignKernel::new(BY_HAND, "put")?, row::<f32>(&on.tests, &[0.0])?);
        // SAFETY: one thread writes the one element.
        let mut launch = |value| unsafe { put.launch(&on.tests, Grid::new(1, 1), &[Parameter::output(&mut out), value]) };
        assert_fails(launch(Parameter::number(1i64)), ErrorKind::Input, &["`put`", "[8, 4]", "[8, 8]"]);
        launch(Parameter::number(2.5f32))?;
        assert_eq!(out.to_vec()?, [2.5]);
    }
}

on_backends! { [emulator, cpu, cuda]
    fn a_borrowed_tensor_is_neither_copied_nor_freed(on) {
        let device = &on.catalogue;
        let owner = row::<f32>(device, &[1.0, 2.0, 3.0, 4.0])?;
        // SAFETY: the owner outlives both, which do not overlap, and is read only after the call.
        let (x, mut out) = unsafe {
            (Tensor::<f32>::from_raw(device, owner.address(), &[2])?, Tensor::from_raw(device, owner.address() + 8, &[2])?)
        };
        add_scale::call(&x, 0.0, 10.0).run_into(device, &mut out)?;
        drop((x, out));
        let _would_reuse_it = row::<f32>(device, &[7.0; 4])?;
        assert_eq!(owner.to_vec()?, [1.0, 2.0, 10.0, 20.0]);
        // SAFETY: the address is misaligned, so it is refused and no tensor is made.
        let misaligned = unsafe { Tensor::<f32>::from_raw(device, owner.address() + 1, &[1]) };
        assert_fails(misaligned, ErrorKind::Input, &["not aligned"]);
    }
}

#[test]
fn foreign_ptx_is_refused_on_the_host() -> Result<()> {
    let (device, put) = (Device::emulator(), ForeignKernel::new(BY_HAND, "put")?);
    let mut out = row::<f32>(&device, &[0.0])?;
    let parameters = [Parameter::output(&mut out), Parameter::number(1.0f32)];
    // SAFETY: the emulator refuses foreign PTX, so the kernel never runs.
    let outcome = unsafe { put.launch(&device, Grid::new(1, 1), &parameters) };
    assert_fails(outcome, ErrorKind::Unavailable, &["`put`", "cuda"]);
    Ok(())
}

/// Spins until `flag` is not 0, or for five seconds, and then copies it to `seen`.
const AWAITS_A_FLAG: &str = ".version 7.0\n.target sm_75\n.address_size 64
.visible .entry spin(.param .u64 flag, .param .u64 seen) {
    .reg .u64 a, b, now, end; .reg .u32 v; .reg .pred p;
    ld.param.u64 a, [flag]; ld.param.u64 b, [seen];
    mov.u64 end, %globaltimer; add.u64 end, end, 5000000000;
AGAIN:
    ld.volatile.u32 v, [a]; mov.u64 now, %globaltimer;
    setp.eq.u32 p, v, 0; setp.lt.and.u64 p, now, end, p; @p bra AGAIN;
    st.u32 [b], v; ret;
}";

#[test]
#[ignore = "needs a GPU that nothing else is using"]
fn an_upload_does_not_wait_for_the_kernel_before_it() -> Result<()> {
    let [busy, other] = [(); 2].map(|()| Device::cuda(kfuse_cli::ptx(), 0));
    let (busy, other) = (busy?, other?);
    let [flag, seen, later] =
        [&other, &busy, &busy].map(|it| Tensor::from_slice(it, &[1], &[0u32]));
    let (mut flag, mut seen, mut later) = (flag?, seen?, later?);
    other.synchronize()?;
    let parameters = [Parameter::value(flag.address()), Parameter::output(&mut seen)];
    // SAFETY: one thread writes the one element. The flag outlives the kernel, whose loads of it are volatile.
    unsafe {
        ForeignKernel::new(AWAITS_A_FLAG, "spin")?.launch(&busy, Grid::new(1, 1), &parameters)
    }?;
    // If this waited, the kernel would give up before the flag is set.
    later.write(&[2])?;
    flag.write(&[1])?;
    assert_eq!([seen.to_vec()?, later.to_vec()?], [[1], [2]]);
    Ok(())
}

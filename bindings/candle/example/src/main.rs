//! Checks a fused norm and MLP on a GPU, and times it at one row against candle's own operations.

use std::time::Instant;

use candle_core::{DType, Device, Result, Tensor, Var, bail};
use candle_nn::ops::{rms_norm, rms_norm_slow};

const EPS: f32 = 1e-5;
const CALLS: u32 = 500;

kfuse_candle::functions! {
    kfuse::include_ptx!();
    fn fused(x, gain, gate, up, down, eps: f32) -> Tensor = kernels::block;
}

type Norm = fn(&Tensor, &Tensor, f32) -> Result<Tensor>;

fn plain(norm: Norm, [x, gain, gate, up, down]: &[Tensor; 5]) -> Result<Tensor> {
    let normed = norm(x, gain, EPS)?;
    x + (normed.matmul(&gate.t()?)?.silu()? * normed.matmul(&up.t()?)?)?.matmul(&down.t()?)?
}

/// The median of nine rounds, each of which waits only at its end.
fn microseconds(device: &Device, call: impl Fn() -> Result<Tensor>) -> Result<f64> {
    let round = |_| {
        let start = Instant::now();
        (0..CALLS).try_for_each(|_| call().map(drop))?;
        device.synchronize()?;
        Ok((start.elapsed() / CALLS).as_secs_f64() * 1e6)
    };
    let mut times: Vec<f64> = (0..9).map(round).collect::<Result<_>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[4])
}

/// Compares the result and a gradient with candle's in f32, whose fused norm has no gradient.
fn check(operands: &[Tensor; 5]) -> Result<()> {
    let [x, gain, gate, up, down] = operands;
    let wide = |tensor: &Tensor| tensor.to_dtype(DType::F32);
    let (own_gain, wide_gain) = (Var::from_tensor(gain)?, Var::from_tensor(&wide(gain)?)?);
    let exact = [wide(x)?, wide_gain.as_tensor().clone(), wide(gate)?, wide(up)?, wide(down)?];
    let both = |out: Tensor, gain: &Var| -> Result<[Tensor; 2]> {
        let grads = wide(&out)?.sum_all()?.backward()?;
        let Some(grad) = grads.get(gain) else { bail!("the gain has no gradient") };
        Ok([wide(&out)?, wide(grad)?])
    };
    let ours = both(fused(x, &own_gain, gate, up, down, EPS)?, &own_gain)?;
    for (ours, theirs) in ours.iter().zip(both(plain(rms_norm_slow, &exact)?, &wide_gain)?) {
        let norm = |tensor: &Tensor| tensor.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>();
        let error = norm(&(ours - &theirs)?)? / norm(&theirs)?;
        if error.is_nan() || error > 0.02 {
            bail!("a result is off by {error} of its norm");
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let device = &Device::new_cuda(0)?;
    for (width, hidden) in [(576, 1536), (2048, 8192)] {
        let random = |shape: &[usize], spread: f32| {
            Tensor::randn(0.0, spread, shape, device)?.to_dtype(DType::BF16)
        };
        let weight = |rows, columns| random(&[rows, columns], (columns as f32).powf(-0.5));
        let operands = [
            random(&[1, width], 1.0)?,
            random(&[width], 1.0)?,
            weight(hidden, width)?,
            weight(hidden, width)?,
            weight(width, hidden)?,
        ];
        check(&operands)?;
        let [x, gain, gate, up, down] = &operands;
        let ours = microseconds(device, || fused(x, gain, gate, up, down, EPS))?;
        let theirs = microseconds(device, || plain(rms_norm, &operands))?;
        println!(
            "1x{width}x{hidden}: kfuse {ours:.1} µs, candle {theirs:.1} µs, a lead of {:.2}",
            theirs / ours
        );
    }
    Ok(())
}

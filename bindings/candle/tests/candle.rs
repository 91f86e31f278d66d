//! Pipelines against candle's own operations, on the CPU.

use candle_core::{CpuStorage, D, DType, Device, Result, Storage, Tensor, Var, op::BackpropOp};

mod kernels {
    use kfuse::prelude::*;

    #[pipeline(precisions(f32, bf16), gradient(x, gain))]
    pub fn add_norm(
        x: Tensor,
        residual: Tensor,
        gain: PerColumn,
        eps: f32,
    ) -> (Tensor, PerRow<i64>, Tensor) {
        let sum = x + residual;
        let best = row_argmax(sum);
        let out = sum * rsqrt(row_mean(sum * sum) + eps) * gain;
        (sum, best, out)
    }

    #[pipeline(precisions(f32), gradient(x, w))]
    pub fn layer(x: Tensor, w: Tensor) -> Tensor {
        #[keep]
        let product = matmul(x, w);
        tanh(product)
    }
}

kfuse_candle::functions! {
    kfuse::Ptx::NONE;
    fn add_norm(x, residual, gain, eps: f32) -> [Tensor; 3] = kernels::add_norm;
    fn layer(x, w) -> Tensor = kernels::layer;
    fn layer_keep(x, w) -> [Tensor; 2] = kernels::layer_keep;
    fn with_one_result(x, residual, gain, eps: f32) -> Tensor = kernels::add_norm;
}

fn wave(shape: &[usize], step: f64) -> Result<Tensor> {
    let count = shape.iter().product::<usize>() as f32;
    (Tensor::arange(0.0, count, &Device::Cpu)? * step)?.sin()?.reshape(shape)
}

fn in_candle(x: &Tensor, residual: &Tensor, gain: &Tensor) -> Result<[Tensor; 3]> {
    let sum = (x + residual)?;
    let size = (sum.sqr()?.mean_keepdim(D::Minus1)? + 1e-5)?.sqrt()?;
    Ok([sum.clone(), sum.argmax(D::Minus1)?, sum.broadcast_div(&size)?.broadcast_mul(gain)?])
}

fn assert_close(found: &Tensor, expected: &Tensor, bound: f32) -> Result<()> {
    assert_eq!(found.dims(), expected.dims());
    let gap = (found.to_dtype(DType::F32)? - expected.to_dtype(DType::F32)?)?.abs()?.max_all()?;
    assert!(gap.to_scalar::<f32>()? <= bound, "{found} is not {expected}");
    Ok(())
}

#[test]
fn views_give_candles_values_and_gradients_through_every_result() -> Result<()> {
    let (whole, gain) =
        (Var::from_tensor(&wave(&[9, 6], 0.7)?)?, Var::from_tensor(&wave(&[7], 1.3)?)?);
    let (x, residual) = (whole.narrow(0, 2, 7)?.t()?, wave(&[6, 7], 0.4)?);
    let both = [add_norm(&x, &residual, &gain, 1e-5)?, in_candle(&x, &residual, &gain)?];
    both[0].iter().zip(&both[1]).try_for_each(|(ours, theirs)| assert_close(ours, theirs, 1e-5))?;
    let [ours, theirs] =
        both.map(|[sum, _, out]| ((out * &residual)? + sum.sqr()?)?.sum_all()?.backward());
    let (ours, theirs) = (ours?, theirs?);
    [&whole, &gain]
        .iter()
        .try_for_each(|it| assert_close(ours.get(it).unwrap(), theirs.get(it).unwrap(), 1e-4))
}

#[test]
fn a_kept_stage_reaches_the_gradient() -> Result<()> {
    let (x, w) = (Var::from_tensor(&wave(&[3, 8], 0.7)?)?, wave(&[5, 8], 1.3)?);
    let [ours, theirs] = [layer(&x, &w)?, x.matmul(&w.t()?)?.tanh()?];
    assert_close(&ours, &layer(&x.detach(), &w)?, 0.0)?;
    assert_close(&layer_keep(&x, &w)?[1], &x.matmul(&w.t()?)?, 1e-5)?;
    let (ours, theirs) = (ours.sum_all()?.backward()?, theirs.sum_all()?.backward()?);
    assert_close(ours.get(&x).unwrap(), theirs.get(&x).unwrap(), 1e-4)
}

#[test]
fn a_gradient_has_its_operands_type() -> Result<()> {
    let (x, gain) = (wave(&[3, 8], 0.7)?, wave(&[8], 1.3)?);
    let (narrow, tracked) =
        (x.to_dtype(DType::BF16)?, Var::from_tensor(&gain.to_dtype(DType::BF16)?)?);
    let grads = add_norm(&narrow, &narrow, &tracked, 1e-5)?[2].sum_all()?.backward()?;
    assert_eq!(grads.get(&tracked).unwrap().dtype(), DType::BF16);
    assert_close(
        grads.get(&tracked).unwrap(),
        &in_candle(&x, &x, &gain.ones_like()?)?[2].sum(0)?,
        0.05,
    )
}

#[test]
fn a_wrong_operand_is_named() -> Result<()> {
    let (x, gain) = (wave(&[3, 8], 0.7)?, wave(&[8], 1.3)?);
    let (half, tracked) = (x.to_dtype(DType::F16)?, Var::from_tensor(&x)?);
    let too_long = Tensor::from_storage(
        Storage::Cpu(CpuStorage::F32(vec![0.0; 23])),
        (3, 8),
        BackpropOp::none(),
        false,
    );
    for (outcome, words) in [
        (add_norm(&half, &x, &gain, 0.0).err(), "`x` holds f16, and must hold bf16 or f32"),
        (add_norm(&x, &half, &gain, 0.0).err(), "`residual` holds f16"),
        (add_norm(&x, &x, &wave(&[7], 1.0)?, 0.0).err(), "`gain` has shape [7]"),
        (add_norm(&x, &tracked, &gain, 0.0).err(), "no gradient for `residual`"),
        (add_norm(&too_long, &x, &gain, 0.0).err(), "reaches past its storage"),
        (with_one_result(&x, &x, &gain, 0.0).err(), "has 3 results"),
    ] {
        let message = outcome.expect(words).to_string();
        assert!(message.contains(words), "{message}");
    }
    Ok(())
}

//! Calls on a framework's arrays, with scratch from its allocator.

use kfuse::{DType, Device, ErrorKind, Pipeline, Result, Tensor};
use kfuse_kernels::{standardize, swiglu};
use kfuse_runtime::{Lender, Lent, LentArray, Request, Shape};

use crate::support::{assert_bits, assert_fails, filled, floats, noise};

fn lend(tensor: &Tensor<f32>, offset: u64, shape: &[usize], is_writable: bool) -> Result<Lent> {
    let (address, shape) = (tensor.address() + 4 * offset, Shape::new(shape)?);
    Ok(Lent::Array(LentArray {
        dtype: DType::F32,
        address,
        shape,
        strides: Default::default(),
        is_writable,
    }))
}

/// # Safety
/// The operands lie in tensors of `device` that outlive the call.
unsafe fn run(
    pipeline: &'static Pipeline,
    device: &Device,
    operands: &[Lent],
    lender: Option<Lender>,
) -> Result<()> {
    let request = Request::for_types(pipeline, |id| operands[id].dtype())?;
    // SAFETY: the caller keeps the operands alive, and a null stream is the default one.
    unsafe { request.run_lent(device, operands, lender) }
}

on_backends! { [emulator, cpu]
    fn scratch_that_is_lent_may_hold_anything(on) {
        let (device, shape) = (&on.catalogue, [40, 1000]);
        let (x, out) = (floats::<f32>(device, &shape, &noise(40_000, 1))?, filled(device, &shape, 0.0)?);
        let operands = [lend(&x, 0, &shape, false)?, Lent::Number(DType::F32, 0), lend(&out, 0, &shape, true)?];
        let mut loans = Vec::new();
        let mut allocate = |bytes: usize| {
            loans.push(Tensor::from_slice(device, &[bytes], &vec![0xa5u8; bytes])?);
            Ok(loans[loans.len() - 1].address())
        };
        let lender = Lender { stream: std::ptr::null_mut(), allocate: &mut allocate };
        // SAFETY: both tensors and the loans live on.
        unsafe { run(standardize::pipeline(), device, &operands, Some(lender)) }?;
        assert_eq!(loans.len(), 1);
        assert_bits(&out.to_vec()?, &standardize::run(device, &x, 0.0)?.to_vec()?);
    }
}

on_backends! { [emulator, cpu]
    fn a_call_is_repeated_only_where_all_is_the_same(on) {
        let device = &on.catalogue;
        let (x, out) = (floats::<f32>(device, &[4000], &noise(4000, 1))?, filled(device, &[4000], 0.0)?);
        let loans = [(); 2].map(|()| filled::<f32>(device, &[1 << 16], 7.0).unwrap());
        // After the first come the same again, and then other scratch, a number, an address, a shape and strides.
        let (usual, turned) = ((0, [30, 100], [100, 1]), (0, [30, 100], [1, 30]));
        for (loan, eps, (offset, shape, strides)) in [
            (0, 0.0, usual), (0, 0.0, usual), (1, 0.0, usual), (1, 9.0, usual),
            (1, 9.0, (8, usual.1, usual.2)), (1, 9.0, (0, [20, 100], usual.2)), (1, 9.0, turned),
        ] {
            let Lent::Array(input) = lend(&x, offset, &shape, false)? else { unreachable!() };
            let input = Lent::Array(LentArray { strides: strides[..].into(), ..input });
            let operands = [input, Lent::Number(DType::F32, f32::to_bits(eps).into()), lend(&out, 0, &shape, true)?];
            let (idle, mut asked) = (loans[1 - loan].to_vec()?, 0);
            let mut allocate = |bytes: usize| {
                asked += bytes;
                Ok(loans[loan].address())
            };
            let lender = Lender { stream: std::ptr::null_mut(), allocate: &mut allocate };
            let spoiler = [lend(&loans[1 - loan], 0, &[4000], false)?, lend(&x, 0, &[4000], false)?, lend(&out, 0, &[4000], true)?];
            // SAFETY: the tensors live on, and a loan is larger than the call needs.
            unsafe {
                run(swiglu::pipeline(), device, &spoiler, None)?;
                run(standardize::pipeline(), device, &operands, Some(lender))?;
            }
            let expected = standardize::run(device, x.strided(offset as usize, &shape, &strides)?, eps)?.to_vec()?;
            assert_bits(&out.to_vec()?[..expected.len()], &expected);
            assert_bits(&loans[1 - loan].to_vec()?, &idle);
            assert!((1..4 << 16).contains(&asked));
        }
    }
}

#[test]
fn what_is_written_must_be_writable_and_overlap_nothing() -> Result<()> {
    let device = Device::cpu();
    let all = filled::<f32>(&device, &[16], 1.0)?;
    let into = |offset, is_writable| {
        let operands = [
            lend(&all, 0, &[4], false)?,
            lend(&all, 2, &[4], false)?,
            lend(&all, offset, &[4], is_writable)?,
        ];
        // SAFETY: all three lie in `all`.
        unsafe { run(swiglu::pipeline(), &device, &operands, None) }
    };
    assert_fails(into(5, true), ErrorKind::Input, &["`out`", "overlaps `up`"]);
    assert_fails(into(6, false), ErrorKind::Input, &["`out`", "read-only"]);
    assert_eq!(all.to_vec()?, [1.0; 16]);
    into(6, true)?;
    assert_eq!(all.to_vec()?.iter().filter(|&&it| it != 1.0).count(), 4);
    Ok(())
}

//! Products of 8-bit factors and of 4-bit weights.

use kfuse::{
    Backend, Device, Element, ErrorKind, Precision, Result, Tensor, bf16, e4m3, lab::Check,
};
use kfuse_kernels::{linear_fp8, linear_int4, linear_int8};
use kfuse_test_kernels::low_precision::*;

use crate::support::{assert_bits, assert_fails, filled, floats, noise, values};

on_backends! { [emulator, cpu, cuda]
    fn a_byte_holds_the_codes_of_two_inputs_with_the_first_in_its_low_bits(on) {
        let device = &on.catalogue;
        let x: Vec<f32> = (0..256).map(|at| f32::from(at == 0 || at == 128 + 127)).collect();
        let codes: Vec<u8> = (0..128).map(|at| if at < 64 { 0xf9 } else { 0x02 }).collect();
        let (x, scale) = (floats::<bf16>(device, &[2, 128], &x)?, floats(device, &[2, 1], &[0.5, 2.0])?);
        let found = linear_int4::run(device, &x, &Tensor::from_slice(device, &[2, 64], &codes)?, &scale)?;
        assert_eq!(values(&found)?, [0.5, -12.0, 3.5, -16.0]);
    }

    fn a_long_sum_of_bytes_keeps_its_small_terms_and_does_not_overflow(on) {
        let device = &on.catalogue;
        let one = Tensor::from_slice(device, &[1], &[1.0])?;
        // The large term comes first, and beside it the tensor cores alone would lose all the others.
        let line: Vec<_> = (0..4096).map(|at| e4m3::narrow([256.0, 0.0, 2.0][usize::from(at > 0) + usize::from(at >= 128)])).collect();
        let line = Tensor::from_slice(device, &[1, 4096], &line)?;
        let found = linear_fp8::run::<bf16>(device, &line, &line, &one, &one)?;
        assert_eq!(values(&found)?, [bf16::rounded(65_536.0 + 4.0 * 3968.0)]);
        let line = Tensor::from_slice(device, &[1, 1 << 17], &vec![i8::MIN; 1 << 17])?;
        assert_eq!(values(&linear_int8::run::<bf16>(device, &line, &line, &one, &one)?)?, [2f32.powi(31)]);
    }

    fn every_loop_of_low_precision_passes_its_check(on) {
        let (large, wide) = if on.catalogue.backend() == Backend::Cuda { ([2100, 400, 2100], 8500) } else { ([250, 150, 260], 130) };
        for pipeline in [linear_fp8::pipeline(), linear_int8::pipeline()] {
            for shape in [large, [5, 1500, 70]] {
                Check::new(pipeline).shape(&shape).cases(0).run(&on.catalogue)?;
            }
        }
        Check::new(linear_int4::pipeline()).precision(Precision::Bf16).shape(&[11, 9, wide]).cases(1).run(&on.catalogue)?;
        for pipeline in [quantized_both_ways::pipeline(), demo_code_book::pipeline()] {
            Check::new(pipeline).run(&on.tests)?;
        }
        Check::new(demo_code_book::pipeline()).shape(&[19, 39, 40]).cases(1).run(&on.tests)?;
    }

    fn a_row_of_an_int4_product_has_the_same_bits_alone_and_among_64(on) {
        let (device, terms, outputs) = (&on.catalogue, 1280, 40);
        let codes: Vec<u8> = noise(outputs * terms / 2, 1).iter().map(|it| (64.0 * (it + 2.0)) as u8).collect();
        let codes = Tensor::from_slice(device, &[outputs, terms / 2], &codes)?;
        let (x, scale) = (floats::<bf16>(device, &[64, terms], &noise(64 * terms, 2))?, filled(device, &[outputs, 10], 0.37)?);
        let all = values(&linear_int4::run(device, &x, &codes, &scale)?)?;
        let alone = linear_int4::run(device, x.view().slice(0, 45..46)?, &codes, &scale)?;
        assert_bits(&values(&alone)?, &all[45 * outputs..][..outputs]);
    }
}

#[test]
fn codes_that_do_not_fit_the_input_are_refused() -> Result<()> {
    let device = Device::cpu();
    for (inputs, bytes) in [(32, 32), (48, 24)] {
        let (x, codes) =
            (filled::<f32>(&device, &[inputs], 1.0)?, Tensor::zeros(&device, &[2, bytes])?);
        let outcome = linear_int4::run(&device, &x, &codes, &filled(&device, &[2, 1], 1.0)?);
        assert_fails(
            outcome,
            ErrorKind::Input,
            &["op::int4_matmul", "inputs / 2", "multiple of 32"],
        );
    }
    Ok(())
}

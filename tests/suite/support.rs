//! What many tests share.

use kfuse::{Backend, Call, Device, Element, ErrorKind, Float, Outputs, Plan, Ptx, Result, Tensor};

pub const PLANS: [Plan; 2] = [Plan::Unfused, Plan::Fused];

pub fn test_ptx() -> Ptx {
    kfuse::include_ptx!()
}

/// A device for each kernel crate. On the host the two are alike.
pub struct Devices {
    pub catalogue: Device,
    pub tests: Device,
}

impl Devices {
    pub fn cuda() -> Result<Self> {
        Ok(Self {
            catalogue: Device::cuda(kfuse_cli::ptx(), 0)?,
            tests: Device::cuda(test_ptx(), 0)?,
        })
    }

    pub fn emulator() -> Self {
        Self { catalogue: Device::emulator(), tests: Device::emulator() }
    }

    pub fn cpu() -> Self {
        Self { catalogue: Device::cpu(), tests: Device::cpu() }
    }

    pub fn is_emulated(&self) -> bool {
        self.tests.backend() == Backend::Emulator
    }
}

pub fn floats<T: Float>(device: &Device, shape: &[usize], values: &[f32]) -> Result<Tensor<T>> {
    Tensor::from_slice(
        device,
        shape,
        &values.iter().map(|&value| T::narrow(value)).collect::<Vec<_>>(),
    )
}

pub fn row<T: Float>(device: &Device, values: &[f32]) -> Result<Tensor<T>> {
    floats(device, &[values.len()], values)
}

pub fn filled<T: Float>(device: &Device, shape: &[usize], value: f32) -> Result<Tensor<T>> {
    floats(device, shape, &vec![value; shape.iter().product()])
}

/// Values in [−2, 2) with no pattern.
pub fn noise(count: usize, seed: u32) -> Vec<f32> {
    let hash = |index: u32| {
        (index ^ index >> 7 ^ seed << 20)
            .wrapping_mul(0x9e37_79b9)
            .rotate_left(11)
            .wrapping_mul(0x85eb_ca6b)
    };
    (0..count as u32).map(|index| hash(index) as i32 as f32 / 1_073_741_824.0).collect()
}

pub fn values<T: Float>(tensor: &Tensor<T>) -> Result<Vec<f32>> {
    Ok(tensor.to_vec()?.into_iter().map(Element::widen).collect())
}

pub fn contents<T: Element>(tensor: &Tensor<T>) -> (Vec<usize>, Vec<T>) {
    (tensor.shape().to_vec(), tensor.to_vec().unwrap())
}

/// The kernels of the fused plan.
pub fn launches(pipeline: &kfuse::Pipeline) -> usize {
    pipeline.program().plan(Plan::Fused.name()).unwrap().steps.len()
}

/// Asserts equal bits, so that zeros' signs count and NaN equals NaN.
#[track_caller]
pub fn assert_bits(found: &[f32], expected: &[f32]) {
    let bits = |values: &[f32]| {
        values.iter().map(|value| (!value.is_nan()).then(|| value.to_bits())).collect::<Vec<_>>()
    };
    let first = |values: &[f32]| values[..values.len().min(12)].to_vec();
    assert!(bits(found) == bits(expected), "{:?} is not {:?}", first(found), first(expected));
}

/// The outputs of each plan.
pub fn each_plan<'a, P: Float, O: Outputs>(
    device: &Device,
    call: impl Fn() -> Call<'a, P, O>,
) -> Result<Vec<O>> {
    PLANS.into_iter().map(|plan| call().plan(plan).run(device)).collect()
}

/// Asserts that every plan gives `expected`.
#[track_caller]
pub fn assert_gives<'a, P: Float, T: Float>(
    device: &Device,
    call: impl Fn() -> Call<'a, P, Tensor<T>>,
    expected: &[f32],
) -> Result<()> {
    for out in each_plan(device, call)? {
        assert_bits(&values(&out)?, expected);
    }
    Ok(())
}

/// Asserts an error of `kind` whose message has all the `words`.
#[track_caller]
pub fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind, words: &[&str]) -> String {
    let Err(error) = outcome else { panic!("no error, where one with {words:?} was due") };
    let message = error.to_string();
    assert!(
        error.kind() == kind && words.iter().all(|word| message.contains(word)),
        "{:?}: {message}",
        error.kind()
    );
    message
}

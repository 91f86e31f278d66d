//! Checks a call, and hands it to the back end that its tensors are on.

use candle_core::{
    DType as Theirs, Device, Error, Layout, Result, Storage, Tensor, bail, op::BackpropOp,
};
use kfuse_device::Element;
use kfuse_plan::{DType, Passing};
use kfuse_runtime::{Lent, LentArray, Pipeline, Ptx, Request, Shape};

use crate::{backward, cpu};

const TYPES: [(DType, Theirs); 10] = [
    (DType::F32, Theirs::F32),
    (DType::F16, Theirs::F16),
    (DType::Bf16, Theirs::BF16),
    (DType::F64, Theirs::F64),
    (DType::E4M3, Theirs::F8E4M3),
    (DType::U8, Theirs::U8),
    (DType::U32, Theirs::U32),
    (DType::I16, Theirs::I16),
    (DType::I32, Theirs::I32),
    (DType::I64, Theirs::I64),
];

/// A tensor or a number.
#[derive(Clone)]
pub struct Operand(Given);

#[derive(Clone)]
enum Given {
    Tensor(Tensor),
    Number(DType, u64),
}

impl From<&Tensor> for Operand {
    fn from(tensor: &Tensor) -> Self {
        Self(Given::Tensor(tensor.clone()))
    }
}

macro_rules! numbers {
    ($($type:ty)*) => {$(
        impl From<$type> for Operand {
            fn from(number: $type) -> Self {
                Self(Given::Number(<$type>::DTYPE, number.to_raw()))
            }
        }
    )*};
}

numbers!(f32 f64 u8 i8 u16 i16 u32 i32 u64 i64);

impl From<bool> for Operand {
    fn from(truth: bool) -> Self {
        u8::from(truth).into()
    }
}

impl Operand {
    pub(crate) fn tensor(&self) -> Option<&Tensor> {
        if let Given::Tensor(tensor) = &self.0 { Some(tensor) } else { None }
    }
}

/// What a function may return.
pub trait Results: Sized {
    /// These tensors, if they are as many as it holds.
    fn of(tensors: Vec<Tensor>) -> Option<Self>;
}

impl<const N: usize> Results for [Tensor; N] {
    fn of(tensors: Vec<Tensor>) -> Option<Self> {
        tensors.try_into().ok()
    }
}

impl Results for Tensor {
    fn of(tensors: Vec<Tensor>) -> Option<Self> {
        Results::of(tensors).map(|[only]: [Self; 1]| only)
    }
}

/// An output that has no memory yet.
pub(crate) struct Wanted {
    pub dtype: Theirs,
    pub shape: candle_core::Shape,
    own: (DType, Shape),
}

impl Wanted {
    pub fn at(&self, address: u64) -> Lent {
        let ((dtype, shape), strides) = (self.own, Default::default());
        Lent::Array(LentArray { dtype, address, shape, strides, is_writable: true })
    }
}

/// A checked call. Its arrays' addresses are still offsets into their `storages`.
pub(crate) struct Prepared<'a> {
    pub request: Request,
    pub ptx: Ptx,
    pub outputs: Vec<Wanted>,
    inputs: Vec<Lent>,
    storages: Vec<&'a Storage>,
}

impl<'a> Prepared<'a> {
    /// The inputs, where `locate` gives each storage's address and its length in elements.
    pub fn inputs(&self, mut locate: impl FnMut(&'a Storage) -> (u64, usize)) -> Result<Vec<Lent>> {
        let mut inputs = self.inputs.clone();
        let arrays = inputs
            .iter_mut()
            .filter_map(|it| if let Lent::Array(array) = it { Some(array) } else { None });
        for (array, storage) in arrays.zip(&self.storages) {
            let ((start, length), offset) =
                (locate(storage), array.address as usize / array.dtype.size());
            // `Tensor::from_storage` takes any shape.
            if array.span() > length.saturating_sub(offset) {
                bail!(
                    "`{}`: a tensor of shape {} reaches past its storage",
                    self.request.pipeline.name(),
                    array.shape
                );
            }
            array.address += start;
        }
        Ok(inputs)
    }
}

/// Runs `pipeline`, and records it for `backward()` if an operand needs that.
pub fn call<R: Results>(pipeline: &'static Pipeline, ptx: Ptx, operands: &[Operand]) -> Result<R> {
    let tensors = backward::run_recorded(pipeline, ptx, operands)?;
    let (count, name) = (tensors.len(), pipeline.name());
    R::of(tensors).ok_or_else(|| {
        Error::msg(format!("`{name}` has {count} results: change the function's return type"))
    })
}

pub(crate) fn untracked((storage, shape): (Storage, candle_core::Shape)) -> Tensor {
    Tensor::from_storage(storage, shape, BackpropOp::none(), false)
}

pub(crate) fn run(
    pipeline: &'static Pipeline,
    ptx: Ptx,
    operands: &[Operand],
) -> Result<Vec<(Storage, candle_core::Shape)>> {
    let (name, declared) = (pipeline.name(), Vec::from_iter(pipeline.program().graph.inputs()));
    if declared.len() != operands.len() {
        bail!("`{name}` takes {} operands, not {}", declared.len(), operands.len());
    }
    let device = operands.iter().find_map(Operand::tensor).map_or(&Device::Cpu, Tensor::device);
    // These locks keep everyone else from writing the operands. A second lock on one storage could wait for a writer.
    let tensors = || operands.iter().filter_map(Operand::tensor);
    let keys: Vec<*const Storage> =
        tensors().map(|it| &raw const *it.storage_and_layout().0).collect();
    let firsts = tensors().enumerate().filter(|&(at, _)| !keys[..at].contains(&keys[at]));
    let locks: Vec<_> = firsts.map(|(_, it)| it.storage_and_layout().0).collect();
    let storages = keys
        .iter()
        .filter_map(|&key| locks.iter().map(|lock| &**lock).find(|&it| std::ptr::eq(it, key)));
    let mut inputs = Vec::with_capacity(operands.len());
    for ((input, passing), Operand(operand)) in declared.into_iter().zip(operands) {
        let about = |what: &str| Error::msg(format!("`{name}`: `{}` {what}", input.name));
        inputs.push(match operand {
            _ if passing == Passing::InPlace => {
                return Err(about("is `&mut`, and candle's tensors never change"));
            }
            Given::Tensor(tensor) if !tensor.device().same_device(device) => {
                return Err(about("is on another device than the first tensor: move it there"));
            }
            Given::Tensor(tensor) => {
                let dtype = TYPES.iter().find(|it| it.1 == tensor.dtype());
                lent(
                    dtype.ok_or_else(|| about("has an element type that kfuse lacks"))?.0,
                    tensor.layout(),
                )?
            }
            &Given::Number(dtype, bits) => Lent::Number(dtype, bits),
        });
    }
    let request = Request::for_types(pipeline, |id| inputs[id].dtype()).map_err(Error::wrap)?;
    let outputs =
        request.outputs(&Vec::from_iter(inputs.iter().map(Lent::outline))).map_err(Error::wrap)?;
    let outputs = outputs.into_iter().map(|own| match TYPES.iter().find(|it| it.0 == own.0) {
        Some(&(_, dtype)) => Ok(Wanted { dtype, shape: (*own.1).into(), own }),
        None => bail!("`{name}` gives {}, which candle lacks", own.0),
    });
    let (outputs, storages) = (outputs.collect::<Result<_>>()?, storages.collect());
    let call = Prepared { request, ptx, outputs, inputs, storages };
    let storages = match device {
        Device::Cpu => cpu::run(&call)?,
        #[cfg(feature = "cuda")]
        Device::Cuda(device) => crate::cuda::run(&call, device)?,
        _ => bail!("`{name}` runs on the CPU, and on CUDA with kfuse-candle's feature `cuda`"),
    };
    Ok(storages.into_iter().zip(call.outputs.into_iter().map(|it| it.shape)).collect())
}

fn lent(dtype: DType, layout: &Layout) -> Result<Lent> {
    Ok(Lent::Array(LentArray {
        dtype,
        address: (layout.start_offset() * dtype.size()) as u64,
        shape: Shape::new(layout.dims()).map_err(Error::wrap)?,
        strides: layout.stride().into(),
        is_writable: false,
    }))
}

/// Evaluates `$code` with `$elements` bound to what any variant of candle's storage holds.
macro_rules! with_elements {
    ($storage:expr, $kind:ident, $elements:ident => $code:expr) => {
        with_elements!(@ $storage, $kind, $elements, $code, U8 U32 I16 I32 I64 BF16 F16 F32 F64 F8E4M3 F6E2M3 F6E3M2 F4 F8E8M0)
    };
    (@ $storage:expr, $kind:ident, $elements:ident, $code:expr, $($variant:ident)*) => {
        match $storage { $($kind::$variant($elements) => $code,)* }
    };
}

pub(crate) use with_elements;

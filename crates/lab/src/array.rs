//! Arrays on the host, of any element type.

use kfuse_device::{Element, parallel};
use kfuse_plan::DType;
use kfuse_runtime::{AnyTensor, AnyView, Device, Result, Shape, error};

/// The elements that one thread handles at a time.
pub(crate) const BLOCK: usize = 4096;

/// Evaluates `$body` with `$type` as the Rust type of `$dtype`.
macro_rules! with_type {
    ($dtype:expr, $type:ident => $body:expr) => {
        with_type!(@cases $dtype, $type => $body, F16 kfuse_device::f16, Bf16 kfuse_device::bf16, E4M3 kfuse_device::e4m3, E5M2 kfuse_device::e5m2, U8 u8, I8 i8, I32 i32, U32 u32, I64 i64, U16 u16, I16 i16, U64 u64, F64 f64)
    };
    (@cases $dtype:expr, $type:ident => $body:expr, $($variant:ident $rust:ty),*) => {
        match $dtype {
            $(kfuse_plan::DType::$variant => {
                type $type = $rust;
                $body
            })*
            _ => {
                type $type = f32;
                $body
            }
        }
    };
}

/// The bits of what a stage sees for an element with the bits `raw`.
#[inline]
pub(crate) fn widen(dtype: DType, raw: u64) -> u64 {
    with_type!(dtype, T => T::from_raw(raw).widen().to_raw())
}

/// The bits of the element that holds a stage's result.
#[inline]
pub(crate) fn narrow(dtype: DType, value: u64) -> u64 {
    with_type!(dtype, T => T::narrow(Element::from_raw(value)).to_raw())
}

#[inline]
pub(crate) fn to_f64(dtype: DType, raw: u64) -> f64 {
    match dtype {
        DType::F64 => f64::from_bits(raw),
        _ if dtype.is_float() => f32::from_raw(widen(dtype, raw)).into(),
        DType::I32 => i32::from_raw(raw).into(),
        DType::I8 => i8::from_raw(raw).into(),
        DType::I16 => i16::from_raw(raw).into(),
        DType::U64 => raw as f64,
        _ => raw as i64 as f64,
    }
}

#[inline]
pub(crate) fn from_f64(dtype: DType, value: f64) -> u64 {
    match dtype {
        DType::F32 => (value as f32).to_raw(),
        DType::F64 => value.to_bits(),
        _ if dtype.is_float() => narrow(dtype, rounded_to_odd(value).into()),
        DType::U64 => value.round() as u64,
        _ => narrow(dtype, value.round() as i64 as u64),
    }
}

/// The bits of an f32 that rounds to 16 bits as `value` itself would. The nearest f32 may be a tie.
#[inline]
fn rounded_to_odd(value: f64) -> u32 {
    let near = value as f32;
    match f64::from(near) == value || value.is_nan() {
        true => near.to_bits(),
        false => (near.to_bits() - u32::from(f64::from(near).abs() > value.abs())) | 1,
    }
}

/// Fails unless the host can give `bytes` now. It goes before an allocation that would abort.
pub(crate) fn ensure_room(bytes: usize) -> Result<()> {
    let mut probe = Vec::<u8>::new();
    let outcome = probe.try_reserve_exact(bytes);
    std::hint::black_box(&probe);
    outcome.map_err(|_| {
        error!(
            OutOfMemory,
            "the host has no room for {bytes} bytes: use a smaller shape, or allow more memory"
        )
    })
}

/// Whether two elements have the same bits, or are both NaN.
#[inline]
pub(crate) fn is_same(dtype: DType, first: u64, second: u64) -> bool {
    first == second || to_f64(dtype, first).is_nan() && to_f64(dtype, second).is_nan()
}

/// An element as text.
pub(crate) fn show(dtype: DType, raw: u64) -> String {
    match dtype {
        DType::I64 => (raw as i64).to_string(),
        DType::U64 => raw.to_string(),
        DType::F64 => format!("{:?}", f64::from_bits(raw)),
        _ if dtype.is_float() => format!("{:?}", to_f64(dtype, raw) as f32),
        _ => to_f64(dtype, raw).to_string(),
    }
}

/// A contiguous array, as little-endian bytes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Array {
    pub dtype: DType,
    pub shape: Shape,
    pub bytes: Vec<u8>,
}

impl Array {
    fn zeros(dtype: DType, shape: Shape) -> Result<Self> {
        let size = shape.elements() * dtype.size();
        // `vec!` leaves pages untouched, which is much quicker, but aborts where this fails.
        ensure_room(size)?;
        Ok(Self { dtype, shape, bytes: vec![0; size] })
    }

    /// The array whose element `index` has the bits `raw(index)`.
    pub fn from_fn(dtype: DType, shape: Shape, raw: impl Fn(usize) -> u64 + Sync) -> Result<Self> {
        let mut array = Self::zeros(dtype, shape)?;
        with_type!(dtype, T => {
            parallel::for_each_piece(&mut array.bytes, BLOCK * size_of::<T>(), &|block, bytes| {
                for (offset, element) in bytes.chunks_exact_mut(size_of::<T>()).enumerate() {
                    element.copy_from_slice(&raw(block * BLOCK + offset).to_le_bytes()[..size_of::<T>()]);
                }
            });
        });
        Ok(array)
    }

    pub fn download(view: &AnyView) -> Result<Self> {
        let mut array = Self::zeros(view.dtype(), *view.shape())?;
        view.read(&mut array.bytes)?;
        Ok(array)
    }

    pub fn upload(&self, device: &Device) -> Result<AnyTensor> {
        let mut tensor = AnyTensor::unfilled(device, self.dtype, &self.shape)?;
        tensor.write(&self.bytes)?;
        Ok(tensor)
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    #[inline]
    pub fn raw(&self, index: usize) -> u64 {
        with_type!(self.dtype, T => {
            bytemuck::pod_read_unaligned::<T>(&self.bytes[index * size_of::<T>()..][..size_of::<T>()]).to_raw()
        })
    }

    #[inline]
    pub fn value(&self, index: usize) -> f64 {
        to_f64(self.dtype, self.raw(index))
    }

    /// The first element whose bits differ, NaN payloads aside.
    pub fn first_difference(&self, other: &Self) -> Option<usize> {
        let size = self.dtype.size();
        parallel::search(self.len().min(other.len()), BLOCK, &|mut indices| {
            let bytes = indices.start * size..indices.end * size;
            if self.bytes[bytes.clone()] == other.bytes[bytes] {
                return None;
            }
            indices.find(|&index| !is_same(self.dtype, self.raw(index), other.raw(index)))
        })
    }
}

/// The coordinates of element `index` of `shape`.
pub(crate) fn coordinates(shape: &[usize], mut index: usize) -> Vec<usize> {
    let mut coordinates = shape.to_vec();
    for length in coordinates.iter_mut().rev() {
        (index, *length) = (index / *length, index % *length);
    }
    coordinates
}

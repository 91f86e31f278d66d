//! An array as a file holds it, and its conversion to an operand's type.

use std::sync::atomic::{AtomicBool, Ordering};

use kfuse_device::Element;
use kfuse_plan::DType;
use kfuse_runtime::{Layout, Result, Shape, error, require};

use crate::array::{Array, from_f64, to_f64};

/// The type of the numbers in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stored {
    Float(usize),
    /// A float that NumPy lacks.
    Narrow(DType),
    Signed(usize),
    Unsigned(usize),
    Bool,
}

pub(crate) struct FileArray {
    pub stored: Stored,
    pub shape: Shape,
    pub bytes: Vec<u8>,
    pub is_big_endian: bool,
    pub is_column_major: bool,
    /// Whether its integers are brightness, which a float operand takes as 0 to 1.
    pub is_picture: bool,
}

pub(crate) struct Converted {
    pub array: Array,
    /// Whether a finite value became infinite.
    pub has_overflowed: bool,
}

impl Stored {
    pub fn size(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::Narrow(dtype) => dtype.size(),
            Self::Float(size) | Self::Signed(size) | Self::Unsigned(size) => size,
        }
    }

    pub fn name(self) -> String {
        let kind = match self {
            Self::Bool => return "bool".into(),
            Self::Narrow(dtype) => return dtype.name().into(),
            Self::Float(_) => "f",
            Self::Signed(_) => "i",
            Self::Unsigned(_) => "u",
        };
        format!("{kind}{}", 8 * self.size())
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float(_) | Self::Narrow(_))
    }

    /// The same type among tensors', if they have it. A boolean is a `u8`.
    pub fn dtype(self) -> Option<DType> {
        let name = if self == Self::Bool { "u8".into() } else { self.name() };
        DType::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }
}

impl FileArray {
    /// The bits of the element at `position` in the file.
    #[inline]
    fn raw(&self, position: usize) -> u64 {
        let size = self.stored.size();
        let bytes = self.bytes[position * size..][..size].iter();
        let append = |raw: u64, &byte: &u8| raw << 8 | u64::from(byte);
        if self.is_big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) }
    }

    #[inline]
    fn integer(&self, position: usize) -> i128 {
        let (raw, unused) = (self.raw(position), 64 - 8 * self.stored.size());
        match self.stored {
            Stored::Signed(_) => i128::from((raw << unused) as i64 >> unused),
            _ => i128::from(raw),
        }
    }

    /// Whether it holds booleans, or integers that look like them.
    pub fn is_boolean(&self) -> bool {
        let largest = || (0..self.shape.elements()).map(|position| self.raw(position)).max();
        self.stored == Stored::Bool || !self.stored.is_float() && largest() == Some(1)
    }

    /// Whether it is a picture with more shades than 8 bits hold.
    pub fn is_deep_picture(&self) -> bool {
        self.is_picture
            && self.stored.size() == 2
            && self.bytes.chunks_exact(2).any(|sample| sample[0] != sample[1])
    }

    /// The elements as `dtype`, in row-major order. An integer operand takes only what it can hold.
    pub fn convert(self, operand: &str, dtype: DType) -> Result<Converted> {
        let (stored, shape, own) = (self.stored, self.shape, self.stored.dtype());
        require!(
            dtype.is_float() || !stored.is_float(),
            "`{operand}` takes {dtype}, and its file holds {}: save it as integers",
            stored.name()
        );
        if own == Some(dtype) && !self.is_big_endian && !self.is_column_major {
            let array = Array { dtype, shape, bytes: self.bytes };
            return Ok(Converted { array, has_overflowed: false });
        }
        let strides: Vec<usize> =
            (0..shape.len()).map(|axis| shape[..axis].iter().product()).collect();
        let column_major = Layout::strided(0, &shape, &strides, shape.elements())?;
        let position =
            |index: usize| if self.is_column_major { column_major.position(index) } else { index };
        let brightest = (u64::MAX >> (64 - 8 * stored.size())) as f64;
        let has_overflowed = AtomicBool::new(false);
        let array = if own == Some(dtype) {
            Array::from_fn(dtype, shape, |index| self.raw(position(index)))
        } else if self.is_picture && dtype == DType::U8 {
            Array::from_fn(dtype, shape, |at| {
                from_f64(dtype, self.raw(at) as f64 / brightest * 255.0)
            })
        } else if !dtype.is_float() {
            let exact = |index: usize| exact_integer(dtype, self.integer(position(index)));
            if let Some(index) = (0..shape.elements()).find(|&index| exact(index).is_none()) {
                return Err(error!(
                    Input,
                    "`{operand}` takes {dtype}, which cannot hold element {index} of its file, {}",
                    self.integer(position(index))
                ));
            }
            Array::from_fn(dtype, shape, |index| exact(index).unwrap_or(0))
        } else {
            Array::from_fn(dtype, shape, |index| {
                let value = match own {
                    Some(own) if own.is_float() => to_f64(own, self.raw(position(index))),
                    _ if self.is_picture => self.raw(index) as f64 / brightest,
                    _ if dtype == DType::F64 => self.integer(position(index)) as f64,
                    _ => rounded_to_odd(self.integer(position(index))),
                };
                let raw = from_f64(dtype, value);
                if value.is_finite() && to_f64(dtype, raw).is_infinite() {
                    has_overflowed.store(true, Ordering::Relaxed);
                }
                raw
            })
        };
        Ok(Converted { array: array?, has_overflowed: has_overflowed.into_inner() })
    }
}

/// An f64 that rounds to a narrower float as `value` itself would. `value` has at most 64 bits.
#[inline]
fn rounded_to_odd(value: i128) -> f64 {
    let size = value.unsigned_abs() as u64;
    let size =
        if size >> 53 == 0 { size } else { size & !0x7ff | u64::from(size & 0x7ff != 0) << 11 };
    if value < 0 { -(size as f64) } else { size as f64 }
}

/// The bits of `value` in an integer type, if that holds it.
pub(crate) fn exact_integer(dtype: DType, value: i128) -> Option<u64> {
    match dtype {
        DType::U8 => value.try_into().ok().map(u8::to_raw),
        DType::I8 => value.try_into().ok().map(i8::to_raw),
        DType::U16 => value.try_into().ok().map(u16::to_raw),
        DType::I16 => value.try_into().ok().map(i16::to_raw),
        DType::U64 => value.try_into().ok().map(u64::to_raw),
        DType::I32 => value.try_into().ok().map(i32::to_raw),
        DType::U32 => value.try_into().ok().map(u32::to_raw),
        _ => value.try_into().ok().map(i64::to_raw),
    }
}

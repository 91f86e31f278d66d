//! The operands that a checked kernel is given, and their generated contents.

use std::ops::{Bound, RangeBounds};

use kfuse_device::{Element, bf16, e4m3, e5m2, f16, parallel};
use kfuse_plan::DType;

use crate::{Parameter, Result, Shape, require, tensor::zeroed_vec};

/// One parameter of the kernel's entry.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "a kernel has few")]
pub enum Operand {
    /// An address.
    Array(Array),
    /// Anything else, a slice's length included.
    Value(Parameter<'static>),
}

/// What an array holds before the launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// Random values, which the kernel only reads.
    Input,
    /// Random values, which it changes.
    InPlace,
    /// Zeros, which it changes.
    Zeros,
    /// Anything: it writes every element.
    Output,
}

/// An array that is generated.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// The parameter's name.
    pub name: &'static str,
    /// The type of its elements.
    pub dtype: DType,
    /// Its axes.
    pub shape: Vec<usize>,
    /// What it holds.
    pub start: Start,
    /// The lowest and the highest of its random values.
    pub domain: Domain,
}

/// The ends of a range, both included.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Domain {
    Floats(f32, f32),
    Integers(i128, i128),
}

/// An array's elements on the host.
#[derive(Debug)]
pub struct Contents {
    /// Words, so that every element type is aligned.
    words: Vec<i64>,
    bytes: usize,
}

impl Operand {
    /// The array, unless this is a value.
    pub fn array(&self) -> Option<&Array> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }
}

impl Array {
    /// An array with the domain that a pipeline's operand has by default.
    pub fn new<T: Element>(name: &'static str, shape: &[usize], start: Start) -> Self {
        let domain = match T::DTYPE {
            dtype if dtype.is_unsigned() => Domain::Integers(0, 255),
            dtype if dtype.is_float() => Domain::Floats(-2.0, 2.0),
            _ => Domain::Integers(-100, 100),
        };
        Self { name, dtype: T::DTYPE, shape: shape.to_vec(), start, domain }
    }

    /// Keeps its values in `range`. An open end stays as it was.
    pub fn within<T: Element>(mut self, range: impl RangeBounds<T::Value>) -> Self {
        let end = |bound: Bound<&T::Value>| match bound {
            Bound::Included(value) => Some((value.to_raw(), 0)),
            Bound::Excluded(value) => Some((value.to_raw(), 1)),
            Bound::Unbounded => None,
        };
        let (first, last) = (end(range.start_bound()), end(range.end_bound()));
        let integer = |raw: u64| match T::DTYPE {
            DType::I8 => i128::from(raw as i8),
            DType::I16 => i128::from(raw as i16),
            DType::I32 => i128::from(raw as i32),
            DType::U64 => i128::from(raw),
            _ => i128::from(raw as i64),
        };
        let float = |raw: u64| match T::DTYPE {
            DType::F64 => f64::from_raw(raw) as f32,
            _ => f32::from_raw(raw),
        };
        self.domain = match self.domain {
            Domain::Floats(low, high) => Domain::Floats(
                first.map_or(low, |(raw, _)| float(raw)),
                last.map_or(high, |(raw, gap)| match gap {
                    0 => float(raw),
                    _ => float(raw).next_down(),
                }),
            ),
            Domain::Integers(low, high) => Domain::Integers(
                first.map_or(low, |(raw, gap)| integer(raw) + gap),
                last.map_or(high, |(raw, gap)| integer(raw) - gap),
            ),
        };
        self
    }

    /// The number of its elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |count, &length| count.saturating_mul(length))
    }

    /// The bytes that a launch must move for it.
    pub(super) fn traffic(&self) -> usize {
        self.elements() * self.dtype.size() * if self.start == Start::InPlace { 2 } else { 1 }
    }

    pub(super) fn validate(&self, kernel: &str) -> Result<()> {
        Shape::new(&self.shape)?;
        let is_range = match self.domain {
            Domain::Floats(low, high) => low <= high && low.is_finite() && high.is_finite(),
            Domain::Integers(low, high) => low <= high,
        };
        require!(
            is_range,
            "`{kernel}`: the range of `{}` must be finite and not empty, with its low end first",
            self.name
        );
        Ok(())
    }

    /// Its first contents. Each byte of an output is `poison`.
    pub(super) fn generate(&self, seed: u64, poison: u8) -> Result<Contents> {
        let size = self.dtype.size();
        let mut contents = Contents::zeros(self.elements() * size)?;
        match self.start {
            Start::Zeros => {}
            Start::Output => contents.bytes_mut().fill(poison),
            Start::Input | Start::InPlace => {
                const PIECE: usize = 4096;
                parallel::for_each_piece(contents.bytes_mut(), PIECE * size, &|piece, bytes| {
                    for (index, element) in (piece * PIECE..).zip(bytes.chunks_exact_mut(size)) {
                        let raw = self.draw(mix(seed, index as u64));
                        element.copy_from_slice(&raw.to_le_bytes()[..size]);
                    }
                });
            }
        }
        Ok(contents)
    }

    /// The bits of the element that `random` picks.
    fn draw(&self, random: u64) -> u64 {
        let (low, high) = match self.domain {
            Domain::Integers(low, high) => {
                return (low + i128::from(random) % (high - low + 1)) as u64;
            }
            Domain::Floats(low, high) => (low, high),
        };
        let share = (random >> 11) as f64 / (1u64 << 53) as f64;
        let value = (f64::from(low) + (f64::from(high) - f64::from(low)) * share) as f32;
        match self.dtype {
            DType::F16 => narrow_within::<f16>(value, low, high),
            DType::Bf16 => narrow_within::<bf16>(value, low, high),
            DType::E4M3 => narrow_within::<e4m3>(value, low, high),
            DType::E5M2 => narrow_within::<e5m2>(value, low, high),
            _ => value.clamp(low, high).to_raw(),
        }
    }
}

/// Rounding may leave the range; the neighbour on the other side of `value` has not.
fn narrow_within<T: Element<Value = f32>>(value: f32, low: f32, high: f32) -> u64 {
    let (raw, rounded) = (T::narrow(value).to_raw(), T::rounded(value));
    match (low..=high).contains(&rounded) || low == high {
        true => raw,
        false if rounded.abs() > value.abs() => raw - 1,
        false => raw + 1,
    }
}

/// SplitMix64's finaliser, by Steele, Lea and Flood.
#[inline]
pub fn mix(seed: u64, index: u64) -> u64 {
    let mixed = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mixed = (mixed ^ mixed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ mixed >> 31
}

impl Contents {
    pub(super) fn zeros(bytes: usize) -> Result<Self> {
        Ok(Self { words: zeroed_vec(bytes.div_ceil(8))?, bytes })
    }

    /// Its elements, as little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.bytes]
    }

    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        self.elements()
    }

    /// Its elements.
    pub fn elements<T: Element>(&mut self) -> &mut [T] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.bytes / size_of::<T>()]
    }
}

//! The types of elements.

use std::fmt;

use half::{bf16, f16};

use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F32,
    F16,
    Bf16,
    Bool,
    /// Of so many bits.
    Signed(u32),
    Unsigned(u32),
}

pub const I64: Element = Element::Signed(64);

impl Element {
    /// The type with this number in ONNX's `TensorProto.DataType`.
    pub fn numbered(number: i64) -> Result<Self> {
        let refuse = |what| Err(format!("{what} not supported"));
        Ok(match number {
            1 => Self::F32,
            2 => Self::Unsigned(8),
            3 => Self::Signed(8),
            4 => Self::Unsigned(16),
            5 => Self::Signed(16),
            6 => Self::Signed(32),
            7 => I64,
            9 => Self::Bool,
            10 => Self::F16,
            12 => Self::Unsigned(32),
            13 => Self::Unsigned(64),
            16 => Self::Bf16,
            8 => return refuse("strings are"),
            11 => return refuse("f64 is"),
            14 | 15 => return refuse("complex numbers are"),
            17..=26 => return refuse("floats of 8 bits, and types of fewer, are"),
            _ => return refuse(&format!("the type number {number} is")),
        })
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Bf16)
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Signed(_) | Self::Unsigned(_))
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::Bool => 1,
            Self::Signed(bits) | Self::Unsigned(bits) => bits as usize / 8,
        }
    }

    /// The low bits of `value`, as this type reads them.
    pub fn wrap(self, value: i64) -> i64 {
        match self {
            Self::Signed(bits) => value << (64 - bits) >> (64 - bits),
            Self::Unsigned(bits) => ((value as u64) << (64 - bits) >> (64 - bits)) as i64,
            _ => i64::from(value != 0),
        }
    }

    pub fn float_from_bits(self, bits: u32) -> f32 {
        match self {
            Self::F16 => f16::from_bits(bits as u16).to_f32(),
            Self::Bf16 => bf16::from_bits(bits as u16).to_f32(),
            _ => f32::from_bits(bits),
        }
    }

    pub fn bits_of_float(self, value: f32) -> u32 {
        match self {
            Self::F16 => f16::from_f32(value).to_bits().into(),
            Self::Bf16 => bf16::from_f32(value).to_bits().into(),
            _ => value.to_bits(),
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::F32 => write!(formatter, "f32"),
            Self::F16 => write!(formatter, "f16"),
            Self::Bf16 => write!(formatter, "bf16"),
            Self::Bool => write!(formatter, "bool"),
            Self::Signed(bits) => write!(formatter, "i{bits}"),
            Self::Unsigned(bits) => write!(formatter, "u{bits}"),
        }
    }
}

//! Element types, precisions and extents.

use std::{fmt, str::FromStr};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DType {
    /// IEEE 754 single precision.
    F32,
    /// IEEE 754 half precision.
    F16,
    /// The upper half of an f32.
    Bf16,
    /// An unsigned byte.
    U8,
    /// A signed 32-bit integer.
    I32,
    /// An unsigned 32-bit integer.
    U32,
    /// A signed 64-bit integer.
    I64,
    /// A signed byte.
    I8,
    /// An unsigned 16-bit integer.
    U16,
    /// A signed 16-bit integer.
    I16,
    /// An unsigned 64-bit integer.
    U64,
    /// IEEE 754 double precision.
    F64,
    /// An 8-bit float with 4 bits of exponent.
    E4M3,
    /// An 8-bit float with 5 bits of exponent.
    E5M2,
}

impl DType {
    /// Every element type.
    pub const ALL: &[Self] = &[
        Self::F32,
        Self::F16,
        Self::Bf16,
        Self::U8,
        Self::I8,
        Self::I32,
        Self::U32,
        Self::I64,
        Self::U16,
        Self::I16,
        Self::U64,
        Self::F64,
        Self::E4M3,
        Self::E5M2,
    ];

    /// The size of one element in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::E4M3 | Self::E5M2 => 1,
            Self::F16 | Self::Bf16 | Self::U16 | Self::I16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Whether it is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Bf16 | Self::F64 | Self::E4M3 | Self::E5M2)
    }

    /// The type that a stage sees for an element of this one.
    #[doc(hidden)]
    pub const fn seen(self) -> Self {
        if self.is_float() && self.size() < 4 { Self::F32 } else { self }
    }

    /// The bits of a float's mantissa, with the hidden one; and the power of two of its least normal number.
    #[doc(hidden)]
    pub const fn digits_and_least_power(self) -> (i32, i32) {
        match self {
            Self::E4M3 => (4, -6),
            Self::E5M2 => (3, -14),
            Self::F16 => (11, -14),
            Self::Bf16 => (8, -126),
            Self::F64 => (53, -1022),
            _ => (24, -126),
        }
    }

    /// Whether it has no negative values.
    pub const fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// The type's name in Rust.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::U8 => "u8",
            Self::I8 => "i8",
            Self::I32 => "i32",
            Self::U32 => "u32",
            Self::I64 => "i64",
            Self::U16 => "u16",
            Self::I16 => "i16",
            Self::U64 => "u64",
            Self::F64 => "f64",
            Self::E4M3 => "e4m3",
            Self::E5M2 => "e5m2",
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// The types that a pipeline's values take unless they name their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Precision {
    /// f32 throughout.
    F32,
    /// f16 inputs, outputs and full-size intermediates.
    F16,
    /// bf16 inputs, outputs and full-size intermediates.
    Bf16,
    /// f16 inputs and outputs, with f32 intermediates.
    Mixed,
    /// f64 throughout. Its stages are written for f64, so a pipeline that has it has no other.
    F64,
}

impl Precision {
    /// Every precision that computes in f32, which are those that a pipeline has by default.
    pub const ALL: &[Self] = &[Self::F32, Self::F16, Self::Bf16, Self::Mixed];

    /// The type of inputs and outputs.
    pub const fn io(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::F16 | Self::Mixed => DType::F16,
            Self::Bf16 => DType::Bf16,
            Self::F64 => DType::F64,
        }
    }

    /// The type of full-size intermediates.
    pub const fn intermediate(self) -> DType {
        match self {
            Self::Mixed => DType::F32,
            _ => self.io(),
        }
    }

    /// The name on the command line and in results.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Mixed => "mixed",
            _ => self.io().name(),
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = match &*text.trim().to_lowercase() {
            "half" => "f16".to_owned(),
            "double" => "f64".to_owned(),
            other => other.replace("float", "f").replace("fp", "f"),
        };
        let found =
            Self::ALL.iter().copied().chain([Self::F64]).find(|precision| precision.name() == name);
        found.ok_or_else(|| format!("unknown precision `{text}`: use f32, f16, bf16, mixed or f64"))
    }
}

/// How a value's type follows from the precision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    /// The precision's type for inputs and outputs.
    Io,
    /// The precision's type for full-size intermediates.
    Intermediate,
    /// One type in every precision.
    Fixed(DType),
}

impl Storage {
    /// The element type in `precision`.
    pub const fn dtype(self, precision: Precision) -> DType {
        match self {
            Self::Io => precision.io(),
            Self::Intermediate => precision.intermediate(),
            Self::Fixed(dtype) => dtype,
        }
    }
}

/// Which axes a value varies along. The last axis is the columns; all others are the rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extent {
    /// One value.
    Scalar,
    /// One value for each row.
    PerRow,
    /// One value for each column.
    PerColumn,
    /// One value for each element.
    Full,
}

impl Extent {
    /// The smallest extent that varies wherever either does.
    pub fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Scalar, wider) | (wider, Self::Scalar) => wider,
            _ if self == other => self,
            _ => Self::Full,
        }
    }

    /// The axes that a value of this extent has, out of a pipeline's `full` shape.
    pub fn shape(self, full: &[usize]) -> &[usize] {
        let (rows, columns) = full.split_at(full.len().saturating_sub(1));
        match self {
            Self::Scalar => &[],
            Self::PerRow => rows,
            Self::PerColumn => columns,
            Self::Full => full,
        }
    }

    /// The name of this extent in a pipeline's signature.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Scalar => "Scalar",
            Self::PerRow => "PerRow",
            Self::PerColumn => "PerColumn",
            Self::Full => "Tensor",
        }
    }
}

//! The types that tensors hold.

use half::{bf16, f16};

use crate::{Region, arch, atomic::Number, e4m3, e5m2};

pub(crate) mod sealed {
    /// On the host, any bytes are a valid element.
    #[cfg(not(target_arch = "nvptx64"))]
    pub trait Sealed: bytemuck::Pod {
        const IS_POSITION: bool = false;
    }
    #[cfg(target_arch = "nvptx64")]
    pub trait Sealed {
        const IS_POSITION: bool = false;
    }
}

/// A type that a tensor can hold: `f32`, `f16`, `bf16`, `f64`, an 8-bit float, or an integer of 8 to 64 bits.
pub trait Element: sealed::Sealed + Copy + Default + Send + Sync + 'static {
    /// What a stage computes with: `f32` for the narrower floats, and otherwise the type itself.
    type Value: Element<Value = Self::Value>;

    /// This type, as a value.
    #[cfg(not(target_arch = "nvptx64"))]
    const DTYPE: kfuse_plan::DType;

    /// The element's exact value.
    fn widen(self) -> Self::Value;

    /// The element nearest to `value`, ties to even.
    fn narrow(value: Self::Value) -> Self;

    /// `value`, as it would be after a store and a load.
    #[inline(always)]
    fn rounded(value: Self::Value) -> Self::Value {
        Self::narrow(value).widen()
    }

    /// The element's bits, zero-extended.
    #[doc(hidden)]
    fn to_raw(self) -> u64;

    /// The element in the low bits of `raw`.
    #[doc(hidden)]
    fn from_raw(raw: u64) -> Self;

    /// Two narrowed values side by side, for the 16-bit types.
    #[doc(hidden)]
    #[inline(always)]
    fn narrow_pair(low: Self::Value, high: Self::Value) -> u32 {
        (Self::narrow(low).to_raw() | Self::narrow(high).to_raw() << 16) as u32
    }

    /// The value in one half of `word`, for the 16-bit types.
    #[doc(hidden)]
    #[inline(always)]
    fn widen_half(word: u32, is_high: bool) -> Self::Value {
        Self::from_raw(u64::from(if is_high { word >> 16 } else { word })).widen()
    }
}

/// `f32`, `f16` or `bf16`. All arithmetic on them is done in `f32`.
pub trait Float: Element<Value = f32> + Multiplicand {}

/// An element of a product's factor.
#[doc(hidden)]
pub trait Multiplicand: Element {
    const MMA_FORMAT: MmaFormat;
    const IS_BF16: bool = matches!(Self::MMA_FORMAT, MmaFormat::Bf16);

    /// Its exact value.
    fn as_term(value: Self::Value) -> f32;
}

/// How tensor cores are to read a factor.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MmaFormat {
    F32,
    F16,
    Bf16,
    E4M3,
    E5M2,
    I8,
}

/// An element that can be added to memory atomically: `f32`, `f16`, `i32`, `u32` or `i64`.
pub trait Atomic: Element {
    /// # Safety
    /// `address` holds a `Self` that no thread accesses at the same time except atomically.
    #[doc(hidden)]
    unsafe fn fetch_add(is_shared: bool, address: u64, value: Self) -> Self;
}

/// `i32`, `u32` or `i64`, which have every atomic operation, and reductions over a warp.
pub trait Integer: Atomic + Ord {
    #[doc(hidden)]
    const NUMBER: Number;
}

macro_rules! exact {
    ($($type:ty: $dtype:ident, $to_raw:expr, $from_raw:expr;)*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            type Value = Self;
            #[cfg(not(target_arch = "nvptx64"))]
            const DTYPE: kfuse_plan::DType = kfuse_plan::DType::$dtype;

            #[inline(always)]
            fn widen(self) -> Self {
                self
            }
            #[inline(always)]
            fn narrow(value: Self) -> Self {
                value
            }
            #[inline(always)]
            fn to_raw(self) -> u64 {
                u64::from($to_raw(self))
            }
            #[inline(always)]
            fn from_raw(raw: u64) -> Self {
                $from_raw(raw as _)
            }
        }
    )*};
}

exact! {
    f32: F32, f32::to_bits, f32::from_bits;
    f64: F64, f64::to_bits, f64::from_bits;
    u8: U8, u8::to_le, u8::from_le;
    i8: I8, i8::cast_unsigned, u8::cast_signed;
    u32: U32, u32::to_le, u32::from_le;
    i32: I32, i32::cast_unsigned, u32::cast_signed;
    i64: I64, i64::cast_unsigned, u64::cast_signed;
    u16: U16, u16::to_le, u16::from_le;
    i16: I16, i16::cast_unsigned, u16::cast_signed;
    u64: U64, u64::to_le, u64::from_le;
}

macro_rules! sixteen_bit {
    ($($type:ident: $dtype:ident;)*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            type Value = f32;
            #[cfg(not(target_arch = "nvptx64"))]
            const DTYPE: kfuse_plan::DType = kfuse_plan::DType::$dtype;

            #[inline(always)]
            fn widen(self) -> f32 {
                Self::widen_half(self.to_bits().into(), false)
            }
            #[inline(always)]
            fn narrow(value: f32) -> Self {
                Self::from_bits(Self::narrow_pair(value, 0.0) as u16)
            }
            #[inline(always)]
            fn rounded(value: f32) -> f32 {
                arch::convert::$type::round(value)
            }
            #[inline(always)]
            fn to_raw(self) -> u64 {
                self.to_bits().into()
            }
            #[inline(always)]
            fn from_raw(raw: u64) -> Self {
                Self::from_bits(raw as u16)
            }
            #[inline(always)]
            fn narrow_pair(low: f32, high: f32) -> u32 {
                arch::convert::$type::pack(low, high)
            }
            #[inline(always)]
            fn widen_half(word: u32, is_high: bool) -> f32 {
                arch::convert::$type::unpack(word, is_high)
            }
        }
    )*};
}

sixteen_bit! {
    f16: F16;
    bf16: Bf16;
}

impl Float for f32 {}
impl Float for f16 {}
impl Float for bf16 {}

macro_rules! multiplicands {
    ($($type:ty: $format:ident),*) => {$(
        impl Multiplicand for $type {
            const MMA_FORMAT: MmaFormat = MmaFormat::$format;

            #[inline(always)]
            fn as_term(value: Self::Value) -> f32 {
                value.into()
            }
        }
    )*};
}

multiplicands!(f32: F32, f16: F16, bf16: Bf16, e4m3: E4M3, e5m2: E5M2, i8: I8);

macro_rules! atomic {
    ($($type:ty: $function:ident;)*) => {$(
        impl Atomic for $type {
            #[inline(always)]
            unsafe fn fetch_add(is_shared: bool, address: u64, value: Self) -> Self {
                let region = if is_shared { Region::Shared } else { Region::Global };
                // SAFETY: the caller has a `Self` at `address`, and other accesses are atomic.
                let old = unsafe { arch::atomic::$function(region, address, value.to_raw() as _) };
                Self::from_raw(old.into())
            }
        }
    )*};
}

atomic! {
    f32: add_f32;
    f16: add_f16;
    u32: add_u32;
    i32: add_u32;
    i64: add_u64;
}

impl Integer for u32 {
    const NUMBER: Number = Number::U32;
}
impl Integer for i32 {
    const NUMBER: Number = Number::I32;
}
impl Integer for i64 {
    const NUMBER: Number = Number::I64;
}

/// Software rounding to bf16, for the host and for cards before Ampere.
#[cfg(not(kfuse_sm80))]
#[inline(always)]
pub(crate) fn round_to_upper_half(value: f32) -> u32 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if value.is_nan() { 0x7fff_0000 } else { rounded }) & 0xffff_0000
}

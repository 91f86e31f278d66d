//! The 8-bit floats of the Open Compute Project's OFP8 specification.

use crate::{Element, element::sealed::Sealed, math::min};

const NAN: u8 = 0x7f;
const EXPONENT: u32 = 0x7f80_0000;

macro_rules! float8 {
    ($($(#[$doc:meta])* $type:ident: $dtype:ident, $mantissa:literal, $bias:literal, $largest:literal, $infinity:expr;)*) => {$(
        $(#[$doc])*
        ///
        /// [`Element::narrow`] makes one, and saturates: what is too large, an infinity included,
        /// becomes the largest finite value of its sign.
        #[allow(non_camel_case_types, reason = "as f16 and bf16 are named")]
        #[derive(Clone, Copy, Debug, Default)]
        #[cfg_attr(not(target_arch = "nvptx64"), derive(bytemuck::Pod, bytemuck::Zeroable))]
        #[repr(transparent)]
        pub struct $type(u8);

        impl $type {
            /// The number that has these bits.
            #[inline(always)]
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// Its bits.
            #[inline(always)]
            pub const fn to_bits(self) -> u8 {
                self.0
            }
        }

        impl Sealed for $type {}

        impl Element for $type {
            type Value = f32;
            #[cfg(not(target_arch = "nvptx64"))]
            const DTYPE: kfuse_plan::DType = kfuse_plan::DType::$dtype;

            #[inline(always)]
            fn widen(self) -> f32 {
                let (size, rebias) = (self.0 & 0x7f, f32::from_bits((254 - $bias) << 23));
                let finite = f32::from_bits(u32::from(size) << (23 - $mantissa)) * rebias;
                let special = if Some(size) == $infinity { f32::INFINITY } else { f32::NAN };
                let size = if finite <= $largest { finite } else { special };
                f32::from_bits(size.to_bits() | u32::from(self.0 & 0x80) << 24)
            }

            #[inline(always)]
            fn narrow(value: f32) -> Self {
                let size = min(value.abs(), $largest);
                // Adding a number that is so much larger rounds away the bits that this type lacks.
                let power = (size.to_bits() & EXPONENT).max((128 - $bias) << 23);
                let large = f32::from_bits(power.wrapping_add((23 - $mantissa) << 23));
                let rebiased = ((size + large) - large) * f32::from_bits($bias << 23);
                let bits = rebiased.to_bits() >> (23 - $mantissa) | value.to_bits() >> 24 & 0x80;
                Self(if value.is_nan() { NAN } else { bits as u8 })
            }

            #[inline(always)]
            fn to_raw(self) -> u64 {
                self.0.into()
            }

            #[inline(always)]
            fn from_raw(raw: u64) -> Self {
                Self(raw as u8)
            }
        }
    )*};
}

float8! {
    /// A float with 4 bits of exponent and 3 of mantissa. It reaches 448, and has no infinity.
    e4m3: E4M3, 3, 7, 448.0, None;
    /// A float with 5 bits of exponent and 2 of mantissa: the upper half of an f16. It reaches 57,344.
    e5m2: E5M2, 2, 15, 57_344.0, Some(0x7c);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounds_to_the_nearest_and_ties_to_even<T: Element<Value = f32>>(largest: u64) {
        for (bits, sign) in (0..largest).flat_map(|bits| [(bits, 1.0), (bits | 0x80, -1.0f32)]) {
            let [low, high] = [bits, bits + 1].map(|it| T::from_raw(it).widen().abs());
            let middle = (low + high) / 2.0;
            let found = [low, middle.next_down(), middle, middle.next_up(), high];
            let expected = [bits, bits, bits.next_multiple_of(2), bits + 1, bits + 1];
            assert_eq!(found.map(|it| T::narrow(sign * it).to_raw()), expected);
        }
        assert_eq!([1e30, f32::INFINITY].map(|it| T::narrow(it).to_raw()), [largest; 2]);
        assert!(T::rounded(f32::NAN).is_nan());
    }

    #[test]
    fn both_have_the_specified_values_and_round_correctly() {
        let found = [1, 8, 0x38, 0x7e, 0xfe].map(|bits| e4m3(bits).widen());
        assert_eq!(found, [1.0 / 512.0, 1.0 / 64.0, 1.0, 448.0, -448.0]);
        for bits in 0..=255 {
            let (found, expected) =
                (e5m2(bits).widen(), crate::f16::from_bits(u16::from(bits) << 8));
            assert!(found == expected.to_f32() || found.is_nan() && expected.is_nan(), "{bits}");
        }
        rounds_to_the_nearest_and_ties_to_even::<e4m3>(0x7e);
        rounds_to_the_nearest_and_ties_to_even::<e5m2>(0x7b);
    }
}

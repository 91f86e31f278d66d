//! Conversions between f32 and pairs of 16-bit floats, as in `ptx/convert.rs`.

pub(crate) mod f16 {
    const SIGN: u32 = 0x8000_0000;
    const EXPONENT: u32 = 0x7f80_0000;
    /// 2¹¹², the ratio of the two formats' exponent biases.
    const REBIAS: f32 = f32::from_bits(239 << 23);
    const SMALLEST_NORMAL: f32 = 1.0 / 16384.0;

    #[inline]
    pub(crate) fn pack(low: f32, high: f32) -> u32 {
        let bits = |value: f32| u32::from(half::f16::from_f32_const(value).to_bits());
        bits(low) | bits(high) << 16
    }

    #[inline]
    pub(crate) fn unpack(word: u32, is_high: bool) -> f32 {
        let bits = if is_high { word >> 16 } else { word & 0xffff };
        let magnitude = (f32::from_bits((bits & 0x7fff) << 13) * REBIAS).to_bits();
        let special = if bits & 0x7c00 == 0x7c00 { EXPONENT } else { 0 };
        f32::from_bits(magnitude | special | bits << 16 & SIGN)
    }

    /// Adding a number 2¹³ times larger rounds away exactly the bits that f16 lacks.
    #[inline(always)]
    pub(crate) fn round(value: f32) -> f32 {
        let power = (value.to_bits() & EXPONENT).clamp(SMALLEST_NORMAL.to_bits(), 143 << 23);
        let large = f32::from_bits(power + (13 << 23));
        let rounded = (value.abs() + large) - large;
        (if rounded > 65504.0 { f32::INFINITY } else { rounded }).copysign(value)
    }
}

pub(crate) mod bf16 {
    use crate::element::round_to_upper_half;

    #[inline(always)]
    pub(crate) fn pack(low: f32, high: f32) -> u32 {
        round_to_upper_half(high) | round_to_upper_half(low) >> 16
    }

    #[inline(always)]
    pub(crate) fn unpack(word: u32, is_high: bool) -> f32 {
        f32::from_bits(if is_high { word & 0xffff_0000 } else { word << 16 })
    }

    #[inline(always)]
    pub(crate) fn round(value: f32) -> f32 {
        f32::from_bits(round_to_upper_half(value))
    }
}

//! Conversions between f32 and pairs of 16-bit floats. The pair forms run at the full rate.

pub(crate) mod f16 {
    use crate::arch::pure;

    #[inline(always)]
    pub(crate) fn pack(low: f32, high: f32) -> u32 {
        if cfg!(kfuse_sm80) {
            pure!(u32, "cvt.rn.f16x2.f32 {}, {}, {};", high, low)
        } else {
            pure!(
                u32,
                "{{ .reg .b16 l, h; cvt.rn.f16.f32 l, {1}; cvt.rn.f16.f32 h, {2}; mov.b32 {0}, {{l, h}}; }}",
                low,
                high
            )
        }
    }

    #[inline(always)]
    pub(crate) fn unpack(word: u32, is_high: bool) -> f32 {
        if is_high {
            pure!(f32, "{{ .reg .b16 l, h; mov.b32 {{l, h}}, {1}; cvt.f32.f16 {0}, h; }}", word)
        } else {
            pure!(f32, "{{ .reg .b16 l, h; mov.b32 {{l, h}}, {1}; cvt.f32.f16 {0}, l; }}", word)
        }
    }

    #[inline(always)]
    pub(crate) fn round(value: f32) -> f32 {
        unpack(pack(value, 0.0), false)
    }
}

pub(crate) mod bf16 {
    #[cfg(kfuse_sm80)]
    #[inline(always)]
    pub(crate) fn pack(low: f32, high: f32) -> u32 {
        crate::arch::pure!(u32, "cvt.rn.bf16x2.f32 {}, {}, {};", high, low)
    }

    #[cfg(not(kfuse_sm80))]
    #[inline(always)]
    pub(crate) fn pack(low: f32, high: f32) -> u32 {
        use crate::element::round_to_upper_half;
        round_to_upper_half(high) | round_to_upper_half(low) >> 16
    }

    #[inline(always)]
    pub(crate) fn unpack(word: u32, is_high: bool) -> f32 {
        f32::from_bits(if is_high { word & 0xffff_0000 } else { word << 16 })
    }

    #[inline(always)]
    pub(crate) fn round(value: f32) -> f32 {
        f32::from_bits(pack(0.0, value))
    }
}

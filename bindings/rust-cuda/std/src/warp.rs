//! Exchanges among the lanes of a warp.
//!
//! # Safety
//! Each function with a `mask` waits for those lanes. The caller must be one of them, and all of
//! them must call the same function with the same mask.
#![allow(clippy::missing_safety_doc, reason = "the module states the one condition")]

use half::{bf16, f16};
pub use kfuse_device::warp::{Reduction as WarpReductionOp, lane_id};
use kfuse_device::{
    Integer,
    warp::{Lanes, Source},
};

/// A value that lanes can exchange: an integer or a float.
pub trait WarpShuffleValue: Copy {
    #[doc(hidden)]
    fn to_raw(self) -> u128;
    #[doc(hidden)]
    fn from_raw(raw: u128) -> Self;
}

/// A value that lanes can compare, by its bits: one of 32 or 64.
pub trait WarpMatchValue: WarpShuffleValue {}

/// A value that lanes can combine: `i32` or `u32`.
pub trait WarpReduceValue: Integer {}

macro_rules! values {
    ($($integer:ty),*; $($float:ty),*) => {
        $(values!(@one $integer, |value: Self| value as u128, |raw: u128| raw as Self);)*
        $(values!(@one $float, |value: Self| value.to_bits().into(), |raw| Self::from_bits(raw as _));)*
    };
    (@one $type:ty, $to_raw:expr, $from_raw:expr) => {
        #[allow(clippy::unnecessary_cast)]
        impl WarpShuffleValue for $type {
            #[inline(always)]
            fn to_raw(self) -> u128 {
                $to_raw(self)
            }
            #[inline(always)]
            fn from_raw(raw: u128) -> Self {
                $from_raw(raw)
            }
        }
    };
}

values!(i8, i16, i32, i64, i128, u8, u16, u32, u64, u128; f16, bf16, f32, f64);

impl WarpMatchValue for i32 {}
impl WarpMatchValue for i64 {}
impl WarpMatchValue for u32 {}
impl WarpMatchValue for u64 {}
impl WarpMatchValue for f32 {}
impl WarpMatchValue for f64 {}
impl WarpReduceValue for i32 {}
impl WarpReduceValue for u32 {}

/// Gives each function the attributes that let the emulator name its caller.
macro_rules! collectives {
    ($($function:item)*) => {$(
        #[inline(always)]
        #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
        $function
    )*};
}

collectives! {
    /// The mask of the lanes that run this call together.
    pub fn activemask() -> u32 {
        Lanes::active().0
    }

    /// Waits for the lanes, and makes their earlier writes visible to this thread.
    pub unsafe fn sync_warp(mask: u32) {
        // SAFETY: the caller's: the lanes arrive.
        unsafe { Lanes(mask).sync() }
    }

    /// The lanes' values, combined.
    pub unsafe fn warp_reduce<T: WarpReduceValue>(mask: u32, value: T, op: WarpReductionOp) -> T {
        // SAFETY: the caller's: the lanes arrive.
        unsafe { Lanes(mask).reduce(value, op) }
    }

    /// The mask of the lanes that have the caller's `value`.
    pub unsafe fn warp_match_any<T: WarpMatchValue>(mask: u32, value: T) -> u32 {
        // SAFETY: the caller's: the lanes arrive.
        unsafe {
            match size_of::<T>() {
                8 => Lanes(mask).matching(value.to_raw() as i64).0,
                _ => Lanes(mask).matching(value.to_raw() as u32).0,
            }
        }
    }

    /// The mask, if all its lanes have one `value`.
    pub unsafe fn warp_match_all<T: WarpMatchValue>(mask: u32, value: T) -> Option<u32> {
        // SAFETY: the caller's: the lanes arrive.
        (unsafe { warp_match_any(mask, value) } == mask).then_some(mask)
    }

    /// Whether every lane's `predicate` holds.
    pub unsafe fn warp_vote_all(mask: u32, predicate: bool) -> bool {
        // SAFETY: the caller's: the lanes arrive.
        unsafe { Lanes(mask).all(predicate) }
    }

    /// Whether any lane's `predicate` holds.
    pub unsafe fn warp_vote_any(mask: u32, predicate: bool) -> bool {
        // SAFETY: the caller's: the lanes arrive.
        unsafe { Lanes(mask).any(predicate) }
    }

    /// The mask of the lanes whose `predicate` holds.
    pub unsafe fn warp_vote_ballot(mask: u32, predicate: bool) -> u32 {
        // SAFETY: the caller's: the lanes arrive.
        unsafe { Lanes(mask).ballot(predicate).0 }
    }

    unsafe fn shuffle<T: WarpShuffleValue>(mask: u32, value: T, source: Source, width: u32) -> (T, bool) {
        let mut raw = 0;
        for word in 0..size_of::<T>().div_ceil(4) {
            let own = (value.to_raw() >> (32 * word)) as u32;
            // SAFETY: the caller's: the lanes arrive.
            raw |= u128::from(unsafe { Lanes(mask).shuffle(own, source, width) }) << (32 * word);
        }
        (T::from_raw(raw), source.locate(lane_id(), width).is_some())
    }
}

macro_rules! shuffles {
    ($($name:ident: $source:ident($amount:ident), $lane:literal;)*) => {collectives! {$(
        #[doc = concat!("The `value` of ", $lane, ", in groups of `width` lanes, and `true`.")]
        /// If that is outside the group, it gives the caller's own and `false`.
        pub unsafe fn $name<T: WarpShuffleValue>(mask: u32, value: T, $amount: u32, width: u32) -> (T, bool) {
            // SAFETY: the caller's: the lanes arrive.
            unsafe { shuffle(mask, value, Source::$source($amount), width) }
        }
    )*}};
}

shuffles! {
    warp_shuffle_idx: Lane(idx), "lane `idx`";
    warp_shuffle_up: Up(delta), "the lane `delta` before the caller's";
    warp_shuffle_down: Down(delta), "the lane `delta` after the caller's";
    warp_shuffle_xor: Xor(lane_mask), "the caller's lane XOR `lane_mask`";
}

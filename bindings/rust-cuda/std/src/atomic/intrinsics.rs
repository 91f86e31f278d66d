//! The operations of [`mid`], with the ordering in the name. `volatile` means relaxed.
//!
//! # Safety
//! As for `mid`. A fence has no condition.
#![allow(missing_docs, clippy::missing_safety_doc, reason = "the module describes them all")]

use core::sync::atomic::Ordering;

use pastey::paste;

use super::{for_each_update, mid};

/// A function for each ordering that calls `mid`'s, whose name lacks it.
macro_rules! ordered {
    ($start:tt $end:tt $signature:tt $call:tt) => {
        ordered!([relaxed Relaxed, volatile Relaxed, acquire Acquire, release Release, acqrel AcqRel] $start $end $signature $call);
    };
    ([$($word:ident $ordering:ident),*] $start:tt $end:tt $signature:tt $call:tt) => {
        $(ordered!(@one $word $ordering $start $end $signature $call);)*
    };
    (@one $word:ident $ordering:ident [$($start:tt)*] [$($end:tt)*] [$($signature:tt)*]
        [[$($inner:tt)*]($($before:expr),*; $($after:expr),*)]) => {paste! {
        #[inline(always)]
        pub unsafe fn [<$($start)* _ $word _ $($end)*>] $($signature)* {
            // SAFETY: the caller's: the place is valid, and free of plain accesses.
            unsafe { mid::[<$($inner)* _ $($end)*>]($($before,)* Ordering::$ordering $(, $after)*) }
        }
    }};
}

macro_rules! update {
    ($scope:ident, $reach:ident, $name:ident, $type:ident, $operation:ident, $first:tt) => {
        ordered!([atomic_fetch_ $name] [$type _ $scope] [(ptr: *mut $type, val: $type) -> $type]
            [[atomic_fetch_ $name](ptr; val)]);
    };
}

macro_rules! scope {
    ($scope:ident) => {
        scope!($scope, [u32, i32, u64, i64, f32, f64], [32 u32, 64 u64]);
    };
    ($scope:ident, [$($type:ident),*], [$($bits:literal $word:ident),*]) => {
        for_each_update!(update, $scope, $scope);
        $(ordered!([atomic_fetch_cas] [$type _ $scope] [(ptr: *mut $type, current: $type, new: $type) -> $type]
            [[atomic_compare_and_swap](ptr, current, new;)]);)*
        $(ordered!([relaxed Relaxed, volatile Relaxed, acquire Acquire] [atomic_load] [$bits _ $scope]
            [(ptr: *const $word) -> $word] [[atomic_load](ptr.cast_mut();)]);
        ordered!([relaxed Relaxed, volatile Relaxed, release Release] [atomic_store] [$bits _ $scope]
            [(ptr: *mut $word, val: $word)] [[atomic_store](ptr; val)]);)*
        scope!(@fences $scope, membar SeqCst, fence_sc SeqCst, fence_acqrel AcqRel);
    };
    (@fences $scope:ident, $($name:ident $ordering:ident),*) => {paste! {$(
        #[inline(always)]
        pub unsafe fn [<$name _ $scope>]() {
            mid::[<$scope _thread_fence>](Ordering::$ordering);
        }
    )*}};
}

scope!(block);
scope!(device);
scope!(system);

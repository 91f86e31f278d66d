//! Atomic operations on raw pointers, with the ordering as an argument. Each returns the old value.
//!
//! # Safety
//! `ptr` is valid and aligned, in global or shared memory. Other threads access it only atomically,
//! and only within the scope that ends the function's name.
#![allow(missing_docs, clippy::missing_safety_doc, reason = "the module describes them all")]

use core::sync::atomic::Ordering;

use kfuse_device::atomic::{Operation, Reach, fence};
use pastey::paste;

use super::{Value, apply, for_each_update};

macro_rules! update {
    ($scope:ident, $reach:ident, $name:ident, $type:ident, $operation:ident, [$($first:ident)?]) => {paste! {
        #[inline(always)]
        pub unsafe fn [<atomic_fetch_ $name _ $type _ $scope>](ptr: *mut $type, ordering: Ordering, val: $type) -> $type {
            // SAFETY: the caller's: the place is valid, and free of plain accesses.
            unsafe { apply((ptr, Reach::$reach), ordering, Operation::$operation, val$(.$first())?) }
        }
    }};
}

macro_rules! scope {
    ($scope:ident, $reach:ident) => {
        scope!($scope, $reach, [u32, i32, u64, i64, f32, f64], [32, 64]);
    };
    ($scope:ident, $reach:ident, [$($type:ident),*], [$($bits:literal),*]) => {
        for_each_update!(update, $scope, $reach);
        paste! {
            #[inline(always)]
            pub fn [<$scope _thread_fence>](ordering: Ordering) {
                if ordering != Ordering::Relaxed {
                    fence(Reach::$reach, ordering == Ordering::SeqCst);
                }
            }

            $(#[inline(always)]
            pub unsafe fn [<atomic_compare_and_swap_ $type _ $scope>](ptr: *mut $type, current: $type, new: $type, ordering: Ordering) -> $type {
                // SAFETY: the caller's: the place is valid, and free of plain accesses.
                unsafe { apply((ptr, Reach::$reach), ordering, Operation::CompareExchange(current.to_raw()), new) }
            })*

            $(#[inline(always)]
            pub unsafe fn [<atomic_load_ $bits _ $scope>](ptr: *mut [<u $bits>], ordering: Ordering) -> [<u $bits>] {
                // SAFETY: the caller's: the place is valid, and free of plain accesses.
                unsafe { apply((ptr, Reach::$reach), ordering, Operation::Load, 0) }
            }

            #[inline(always)]
            pub unsafe fn [<atomic_store_ $bits _ $scope>](ptr: *mut [<u $bits>], ordering: Ordering, val: [<u $bits>]) {
                // SAFETY: the caller's: the place is valid, and free of plain accesses.
                unsafe { apply((ptr, Reach::$reach), ordering, Operation::Store, val) };
            })*
        }
    };
}

scope!(block, Block);
scope!(device, Device);
scope!(system, System);

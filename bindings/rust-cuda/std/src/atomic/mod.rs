//! Atomic operations: types for floats here, and functions on raw pointers in [`mid`] and
//! [`intrinsics`].
//!
//! Each is a relaxed instruction between the fences that its ordering needs.

pub mod intrinsics;
pub mod mid;

use core::{
    cell::UnsafeCell,
    sync::atomic::Ordering::{self, *},
};

use kfuse_device::atomic::{self as own, Number, Operation, Reach};

/// A type that has atomic operations.
trait Value: Copy {
    const NUMBER: Number;
    fn to_raw(self) -> u64;
    fn from_raw(raw: u64) -> Self;
    fn negated(self) -> Self;
}

macro_rules! values {
    ($($type:ty: $number:ident, $bits:ty, $negated:expr;)*) => {$(
        impl Value for $type {
            const NUMBER: Number = Number::$number;
            #[inline(always)]
            fn to_raw(self) -> u64 {
                <$bits>::from_ne_bytes(self.to_ne_bytes()).into()
            }
            #[inline(always)]
            fn from_raw(raw: u64) -> Self {
                Self::from_ne_bytes((raw as $bits).to_ne_bytes())
            }
            #[inline(always)]
            fn negated(self) -> Self {
                $negated(self)
            }
        }
    )*};
}

values! {
    u32: U32, u32, u32::wrapping_neg;
    i32: I32, u32, i32::wrapping_neg;
    f32: F32, u32, core::ops::Neg::neg;
    u64: U64, u64, u64::wrapping_neg;
    i64: I64, u64, i64::wrapping_neg;
    f64: F64, u64, core::ops::Neg::neg;
}

/// # Safety
/// `place` is valid and aligned, and other threads access it only atomically, within `reach`.
#[inline(always)]
unsafe fn apply<T: Value>(
    (place, reach): (*mut T, Reach),
    ordering: Ordering,
    operation: Operation,
    value: T,
) -> T {
    if matches!(ordering, Release | AcqRel | SeqCst) {
        own::fence(reach, ordering == SeqCst);
    }
    // SAFETY: the caller's: the place is valid, and free of plain accesses.
    let old = unsafe { own::apply(place.cast(), reach, (operation, T::NUMBER), value.to_raw()) };
    if matches!(ordering, Acquire | AcqRel | SeqCst) && operation != Operation::Store {
        own::fence(reach, false);
    }
    T::from_raw(old)
}

macro_rules! atomic_float {
    ($($name:ident: $float:ty, $reach:ident, $threads:literal $(, $unsafe:ident)?;)*) => {$(
        #[doc = concat!("An `", stringify!($float), "` that ", $threads, " may update at once.")]
        #[repr(transparent)]
        #[derive(Debug)]
        pub struct $name(UnsafeCell<$float>);

        // SAFETY: every access through a shared reference is atomic.
        unsafe impl Sync for $name {}

        #[allow(unused_unsafe, clippy::missing_safety_doc, reason = "the type names its threads")]
        impl $name {
            /// One that holds `value`.
            pub const fn new(value: $float) -> Self {
                Self(UnsafeCell::new(value))
            }

            /// What it holds.
            pub fn into_inner(self) -> $float {
                self.0.into_inner()
            }

            #[inline(always)]
            fn apply(&self, operation: Operation, value: $float, order: Ordering) -> $float {
                if own::is_local(self.0.get() as usize) {
                    let bits = |it: $float| it.to_raw();
                    // SAFETY: only this thread can reach its own local memory.
                    let held = unsafe { &mut *self.0.get() };
                    let new = match operation {
                        Operation::Add => *held + value,
                        Operation::And => Value::from_raw(bits(*held) & bits(value)),
                        Operation::Or => Value::from_raw(bits(*held) | bits(value)),
                        Operation::Xor => Value::from_raw(bits(*held) ^ bits(value)),
                        Operation::Store => value,
                        _ => *held,
                    };
                    return core::mem::replace(held, new);
                }
                // SAFETY: the cell is valid and aligned, and is reached only through this method.
                unsafe { apply((self.0.get(), Reach::$reach), order, operation, value) }
            }

            /// Adds `value`, and returns what it held.
            #[inline(always)]
            pub $($unsafe)? fn fetch_add(&self, value: $float, order: Ordering) -> $float {
                self.apply(Operation::Add, value, order)
            }

            /// Subtracts `value`, and returns what it held.
            #[inline(always)]
            pub $($unsafe)? fn fetch_sub(&self, value: $float, order: Ordering) -> $float {
                self.apply(Operation::Add, -value, order)
            }

            /// ANDs the bits of `value` in, and returns what it held.
            #[inline(always)]
            pub $($unsafe)? fn fetch_and(&self, value: $float, order: Ordering) -> $float {
                self.apply(Operation::And, value, order)
            }

            /// ORs the bits of `value` in, and returns what it held.
            #[inline(always)]
            pub $($unsafe)? fn fetch_or(&self, value: $float, order: Ordering) -> $float {
                self.apply(Operation::Or, value, order)
            }

            /// XORs the bits of `value` in, and returns what it held.
            #[inline(always)]
            pub $($unsafe)? fn fetch_xor(&self, value: $float, order: Ordering) -> $float {
                self.apply(Operation::Xor, value, order)
            }

            /// What it holds.
            #[inline(always)]
            pub $($unsafe)? fn load(&self, order: Ordering) -> $float {
                self.apply(Operation::Load, 0.0, order)
            }

            /// Replaces what it holds.
            #[inline(always)]
            pub $($unsafe)? fn store(&self, value: $float, order: Ordering) {
                self.apply(Operation::Store, value, order);
            }
        }
    )*};
}

atomic_float! {
    AtomicF32: f32, Device, "the device's threads";
    AtomicF64: f64, Device, "the device's threads";
    BlockAtomicF32: f32, Block, "only one block's threads", unsafe;
    BlockAtomicF64: f64, Block, "only one block's threads", unsafe;
    SystemAtomicF32: f32, System, "the threads of any device";
    SystemAtomicF64: f64, System, "the threads of any device";
}

/// Calls `$define!` for each update and type, with any method that is first applied to the operand.
macro_rules! for_each_update {
    ($define:ident, $scope:ident, $reach:ident) => {
        for_each_update!(@types $define, $scope, $reach, [u32, i32, u64, i64], min: Min, max: Max);
        for_each_update!(@types $define, $scope, $reach, [u32, i32, u64, i64, f32, f64],
            add: Add, sub: Add negated, and: And, or: Or, xor: Xor, exch: Exchange);
    };
    (@types $define:ident, $scope:ident, $reach:ident, $types:tt, $($name:ident: $operation:ident $($first:ident)?),*) => {
        $(for_each_update!(@one $define, $scope, $reach, $types, $name, $operation, [$($first)?]);)*
    };
    (@one $define:ident, $scope:ident, $reach:ident, [$($type:ident),*], $name:ident, $operation:ident, $first:tt) => {
        $($define!($scope, $reach, $name, $type, $operation, $first);)*
    };
}

use for_each_update;

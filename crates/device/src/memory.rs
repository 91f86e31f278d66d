//! The only ways for a hand-written kernel to reach memory, so that the emulator sees every access.

use core::marker::PhantomData;

use crate::{Atomic, Element, Region, arch, skeleton::Chunk};

/// An array in the device's memory. A kernel takes `&Global<T>` to read, `&mut Global<T>` to write.
#[derive(Debug)]
pub struct Global<T> {
    address: u64,
    len: usize,
    element: PhantomData<T>,
}

/// An array that the threads of one block share. It starts with arbitrary contents.
#[derive(Debug)]
pub struct Shared<T> {
    address: u64,
    len: usize,
    element: PhantomData<T>,
}

/// Declares a [`Shared`] array: `let mut sums = shared_array![f32; 256];`.
#[macro_export]
macro_rules! shared_array {
    ($type:ty; $len:expr) => {
        $crate::Shared::<$type>::declare::<
            { $crate::Shared::<u8>::place(module_path!(), line!(), column!()) },
            { $len },
        >()
    };
}

impl<T: Element> Global<T> {
    /// # Safety
    /// `address` holds `len` elements for as long as the kernel runs.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn from_raw_parts(address: u64, len: usize) -> Self {
        Self { address, len, element: PhantomData }
    }
}

impl<T: Element> Shared<T> {
    #[doc(hidden)]
    #[inline(always)]
    pub fn declare<const PLACE: u64, const LEN: usize>() -> Self {
        let address = arch::memory::static_shared::<PLACE, LEN, T>();
        Self { address, len: LEN, element: PhantomData }
    }

    /// Tells one use of [`shared_array!`] from another.
    #[doc(hidden)]
    pub const fn place(module: &str, line: u32, column: u32) -> u64 {
        let mut hash = (line as u64) << 16 ^ column as u64;
        let mut index = 0;
        while index < module.len() {
            hash = (hash ^ module.as_bytes()[index] as u64).wrapping_mul(0x100_0000_01b3);
            index += 1;
        }
        hash
    }
}

macro_rules! accessors {
    ($array:ident) => {
        impl<T: Element> $array<T> {
            /// The number of elements.
            #[inline(always)]
            pub fn len(&self) -> usize {
                self.len
            }

            /// Whether there are no elements.
            #[inline(always)]
            pub fn is_empty(&self) -> bool {
                self.len == 0
            }

            /// The element at `index`.
            ///
            /// # Safety
            /// `index` is in bounds, and no other thread writes there without a barrier between.
            #[inline(always)]
            pub unsafe fn read(&self, index: usize) -> T {
                // SAFETY: the caller's.
                unsafe { load(Region::$array, self.locate(index, 1)) }
            }

            /// Stores `value` at `index`.
            ///
            /// # Safety
            /// `index` is in bounds, and no other thread goes there without a barrier between.
            #[inline(always)]
            pub unsafe fn write(&mut self, index: usize, value: T) {
                // SAFETY: the caller's.
                unsafe { store(Region::$array, self.locate(index, 1), value) }
            }

            /// The values of `N` elements from `index` on, by vector loads. `N` is 4 or 8.
            ///
            /// # Safety
            /// As for [`Self::read`], and the first is aligned to their size or to 16 bytes.
            #[inline(always)]
            pub unsafe fn read_vector<const N: usize>(&self, index: usize) -> [T::Value; N] {
                // SAFETY: the caller's.
                unsafe { Chunk::<T, N>::load(Region::$array, self.locate(index, N)) }.values()
            }

            /// Rounds `values` and stores them from `index` on, by vector stores. `N` is 4 or 8.
            ///
            /// # Safety
            /// As for [`Self::write`], and the first is aligned to their size or to 16 bytes.
            #[inline(always)]
            pub unsafe fn write_vector<const N: usize>(
                &mut self,
                index: usize,
                values: [T::Value; N],
            ) {
                // SAFETY: the caller's.
                unsafe { Chunk::<T, N>::pack(&values).store(Region::$array, self.locate(index, N)) }
            }

            /// Adds `value` to the element at `index` in one step, and returns the old element.
            ///
            /// # Safety
            /// `index` is in bounds, and other threads' accesses there are atomic or behind a barrier.
            #[inline(always)]
            pub unsafe fn atomic_add(&mut self, index: usize, value: T) -> T
            where
                T: Atomic,
            {
                // SAFETY: the caller's.
                unsafe {
                    T::fetch_add(Region::$array == Region::Shared, self.locate(index, 1), value)
                }
            }

            #[inline(always)]
            fn locate(&self, index: usize, count: usize) -> u64 {
                arch::memory::check_bounds(index, count, self.len);
                self.address.wrapping_add((index as u64).wrapping_mul(size_of::<T>() as u64))
            }
        }
    };
}

accessors!(Global);
accessors!(Shared);

/// # Safety
/// `address` holds a `T` that no other thread is writing.
#[inline(always)]
pub(crate) unsafe fn load<T: Element>(region: Region, address: u64) -> T {
    if T::IS_POSITION {
        return T::from_raw(address / 8);
    }
    // SAFETY: the caller's.
    let words = unsafe { arch::memory::load(region, address, size_of::<T>()) };
    T::from_raw(u64::from(words[1]) << 32 | u64::from(words[0]))
}

/// # Safety
/// `address` holds a `T` that no other thread is using.
#[inline(always)]
pub(crate) unsafe fn store<T: Element>(region: Region, address: u64, value: T) {
    let words = [value.to_raw() as u32, (value.to_raw() >> 32) as u32, 0, 0];
    // SAFETY: the caller's.
    unsafe { arch::memory::store(region, address, size_of::<T>(), words) }
}

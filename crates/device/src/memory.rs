//! The only ways for a hand-written kernel to reach memory, so that the emulator sees every access.

use core::marker::PhantomData;

use crate::{
    Atomic, Element, Integer, Region, arch,
    atomic::{Operation, Reach},
    skeleton::Chunk,
};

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
    /// The dynamic shared memory that the launch asked for, as elements of `T`. Every call gives
    /// the same memory, which is aligned to 16 bytes.
    #[inline(always)]
    pub fn dynamic() -> Self {
        let len = arch::memory::dynamic_shared_bytes() as usize / size_of::<T>();
        Self { address: arch::memory::dynamic_shared(), len, element: PhantomData }
    }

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

/// The launch's dynamic shared memory, for plain loads and stores.
#[inline(always)]
pub fn dynamic_shared_pointer() -> *mut u8 {
    arch::memory::dynamic_shared_pointer()
}

macro_rules! updates {
    ($($name:ident: $operation:ident, $effect:literal;)*) => {$(
        #[doc = concat!($effect, " in one step, and returns the old element.")]
        ///
        /// # Safety
        /// As for [`Self::atomic_add`].
        #[inline(always)]
        pub unsafe fn $name(&mut self, index: usize, value: T) -> T {
            // SAFETY: the caller's: the index is in bounds, and other accesses are atomic.
            unsafe { self.update(index, Operation::$operation, value) }
        }
    )*};
}

macro_rules! accessors {
    ($array:ident, $reach:ident) => {
        impl<T: Integer> $array<T> {
            updates! {
                atomic_min: Min, "Keeps the smaller of `value` and the element at `index`";
                atomic_max: Max, "Keeps the larger of `value` and the element at `index`";
                atomic_and: And, "ANDs `value` into the element at `index`";
                atomic_or: Or, "ORs `value` into the element at `index`";
                atomic_xor: Xor, "XORs `value` into the element at `index`";
                atomic_exchange: Exchange, "Stores `value` at `index`";
            }

            /// Stores `new` at `index` if `expected` is there, and returns the old element.
            ///
            /// # Safety
            /// As for [`Self::atomic_add`].
            #[inline(always)]
            pub unsafe fn atomic_compare_exchange(
                &mut self,
                index: usize,
                expected: T,
                new: T,
            ) -> T {
                // SAFETY: the caller's: the index is in bounds, and other accesses are atomic.
                unsafe { self.update(index, Operation::CompareExchange(expected.to_raw()), new) }
            }

            /// The element at `index`, which other threads may be updating atomically.
            ///
            /// # Safety
            /// As for [`Self::atomic_add`].
            #[inline(always)]
            pub unsafe fn atomic_load(&mut self, index: usize) -> T {
                // SAFETY: the caller's: the index is in bounds, and other accesses are atomic.
                unsafe { self.update(index, Operation::Load, T::default()) }
            }

            #[inline(always)]
            unsafe fn update(&mut self, index: usize, operation: Operation, value: T) -> T {
                let (place, address) = ((Region::$array, Reach::$reach), self.locate(index, 1));
                // SAFETY: the caller's: the index is in bounds, and other accesses are atomic.
                T::from_raw(unsafe {
                    arch::atomic::apply(place, operation, T::NUMBER, address, value.to_raw())
                })
            }
        }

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
                // SAFETY: the caller keeps `index` in bounds, and other threads' writes away.
                unsafe { load(Region::$array, self.locate(index, 1)) }
            }

            /// Stores `value` at `index`.
            ///
            /// # Safety
            /// `index` is in bounds, and no other thread goes there without a barrier between.
            #[inline(always)]
            pub unsafe fn write(&mut self, index: usize, value: T) {
                // SAFETY: the caller keeps `index` in bounds, and other threads away from it.
                unsafe { store(Region::$array, self.locate(index, 1), value) }
            }

            /// The values of `N` elements from `index` on, by vector loads. `N` is 4 or 8.
            ///
            /// # Safety
            /// As for [`Self::read`] at all `N` indices, and the first is aligned to their size or
            /// to 16 bytes.
            #[inline(always)]
            pub unsafe fn read_vector<const N: usize>(&self, index: usize) -> [T::Value; N] {
                // SAFETY: the caller has all `N` in bounds and aligned, with no thread writing.
                unsafe { Chunk::<T, N>::load(Region::$array, self.locate(index, N)) }.values()
            }

            /// Rounds `values` and stores them from `index` on, by vector stores. `N` is 4 or 8.
            ///
            /// # Safety
            /// As for [`Self::write`] at all `N` indices, and the first is aligned to their size or
            /// to 16 bytes.
            #[inline(always)]
            pub unsafe fn write_vector<const N: usize>(
                &mut self,
                index: usize,
                values: [T::Value; N],
            ) {
                // SAFETY: the caller has all `N` in bounds and aligned, and to this thread alone.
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
                // SAFETY: the caller keeps `index` in bounds, and other accesses there atomic.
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

accessors!(Global, Device);
accessors!(Shared, Block);

/// # Safety
/// `address` holds a `T` that no other thread is writing.
#[inline(always)]
pub(crate) unsafe fn load<T: Element>(region: Region, address: u64) -> T {
    if T::IS_POSITION {
        return T::from_raw(address / 8);
    }
    // SAFETY: the caller has a `T` there that no thread is writing, and this loads only its bytes.
    let words = unsafe { arch::memory::load(region, address, size_of::<T>()) };
    T::from_raw(u64::from(words[1]) << 32 | u64::from(words[0]))
}

/// # Safety
/// `address` holds a `T` that no other thread is using.
#[inline(always)]
pub(crate) unsafe fn store<T: Element>(region: Region, address: u64, value: T) {
    let words = [value.to_raw() as u32, (value.to_raw() >> 32) as u32, 0, 0];
    // SAFETY: the caller has a `T` there that no other thread uses, and this stores only its bytes.
    unsafe { arch::memory::store(region, address, size_of::<T>(), words) }
}

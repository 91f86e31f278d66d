//! Consecutive elements, packed in 32-bit registers as they are in memory.

use core::marker::PhantomData;

use crate::{
    Element, Region,
    arch::{exact::funnel_shift, memory},
    unroll::unroll,
};

/// `WIDTH` elements: 4 or 8.
#[derive(Clone, Copy, Debug)]
pub struct Chunk<T, const WIDTH: usize> {
    /// Room for eight of the widest type; the compiler drops what is unused.
    words: [u32; 16],
    element: PhantomData<T>,
}

impl<T: Element, const WIDTH: usize> Chunk<T, WIDTH> {
    pub(crate) const BYTES: usize = {
        assert!(WIDTH == 4 || WIDTH == 8, "a vector has 4 or 8 elements");
        WIDTH * size_of::<T>()
    };
    /// The size of each access, and so the alignment that the chunk needs.
    pub(crate) const VECTOR: usize = if Self::BYTES < 16 { Self::BYTES } else { 16 };
    pub(crate) const ZERO: Self = Self { words: [0; 16], element: PhantomData };

    #[inline(always)]
    fn set_vector(&mut self, index: usize, words: [u32; 4]) {
        let place = &mut self.words;
        [place[4 * index], place[4 * index + 1], place[4 * index + 2], place[4 * index + 3]] =
            words;
    }

    /// # Safety
    /// Unless `T` is a position, `address` is a multiple of `VECTOR`, and holds `WIDTH` elements in
    /// `region` that no other thread is writing.
    #[inline(always)]
    pub(crate) unsafe fn load(region: Region, address: u64) -> Self {
        let mut chunk = Self::ZERO;
        if T::IS_POSITION {
            unroll!(component in WIDTH => chunk.insert(component, T::from_raw(address / 8 + component as u64)));
            return chunk;
        }
        for index in 0..Self::BYTES / Self::VECTOR {
            // SAFETY: this vector is one of the chunk's, which the caller gives whole and aligned.
            let words = unsafe { memory::load(region, address + 16 * index as u64, Self::VECTOR) };
            chunk.set_vector(index, words);
        }
        chunk
    }

    /// Loads a chunk of 16 bytes from global memory, or else reads nothing and stays as it is.
    ///
    /// # Safety
    /// If `is_wanted`, `address` holds 16 aligned bytes that no other thread is writing.
    #[inline(always)]
    pub(crate) unsafe fn load_if(&mut self, is_wanted: bool, address: u64) {
        let [a, b, c, d, ..] = self.words;
        // SAFETY: this reads only if `is_wanted`, and then the caller gives 16 aligned bytes.
        self.set_vector(0, unsafe { memory::load_vector_if(is_wanted, address, [a, b, c, d]) });
    }

    /// Loads from a misaligned address by the aligned vectors around it. Each holds a wanted byte,
    /// and allocations are whole vectors, so none strays.
    ///
    /// # Safety
    /// As for [`Self::load`], but `address` is no multiple of 16.
    #[inline(always)]
    pub(crate) unsafe fn load_shifted(region: Region, address: u64) -> Self {
        if T::IS_POSITION {
            // SAFETY: a position is computed, not loaded.
            return unsafe { Self::load(region, address) };
        }
        let offset = address as u32;
        let mut chunk = Self::ZERO;
        for index in 0..Self::BYTES / 16 {
            // SAFETY: these 16 bytes are in the caller's chunk, and are misaligned as it is.
            let [[a, b, c, d], [e, f, g, h]] =
                unsafe { memory::load_straddled(region, address + 16 * index as u64) };
            let pick = |bit: u32, clear: u32, set: u32| if offset & bit == 0 { clear } else { set };
            let (a, b, c) = (pick(8, a, c), pick(8, b, d), pick(8, c, e));
            let (d, e, f) = (pick(8, d, f), pick(8, e, g), pick(8, f, h));
            let (a, b, c) = (pick(4, a, b), pick(4, b, c), pick(4, c, d));
            let (d, e) = (pick(4, d, e), pick(4, e, f));
            let shift = |low: u32, high: u32| match size_of::<T>() {
                4.. => low,
                _ => funnel_shift(low, high, offset % 4 * 8),
            };
            chunk.set_vector(index, [shift(a, b), shift(b, c), shift(c, d), shift(d, e)]);
        }
        chunk
    }

    /// # Safety
    /// `address` is a multiple of `VECTOR`, and holds `WIDTH` elements in `region` that no other
    /// thread is using.
    #[inline(always)]
    pub(crate) unsafe fn store(&self, region: Region, address: u64) {
        for index in 0..Self::BYTES / Self::VECTOR {
            let word = |offset: usize| self.words[4 * index + offset];
            let words = [word(0), word(1), word(2), word(3)];
            // SAFETY: this vector is in an aligned chunk that the caller has to itself.
            unsafe { memory::store(region, address + 16 * index as u64, Self::VECTOR, words) };
        }
    }

    /// Stores each vector in shared memory where `place` says, given its offset in bytes.
    ///
    /// # Safety
    /// Each such address is a multiple of `VECTOR`, and no other thread is using those bytes.
    #[inline(always)]
    pub(crate) unsafe fn scatter(&self, place: impl Fn(u32) -> Option<u64>) {
        unroll!(index in 4 => if index < Self::BYTES / Self::VECTOR && let Some(address) = place(16 * index as u32) {
            let word = |offset: usize| self.words[4 * index + offset];
            // SAFETY: the caller has this aligned vector to itself.
            unsafe { memory::store(Region::Shared, address, Self::VECTOR, [word(0), word(1), word(2), word(3)]) };
        });
    }

    #[inline(always)]
    pub(crate) fn first_word(&self) -> u32 {
        self.words[0]
    }

    #[inline(always)]
    pub(crate) fn filled(element: T) -> Self {
        let mut chunk = Self::ZERO;
        unroll!(component in WIDTH => chunk.insert(component, element));
        chunk
    }

    /// Fills a component that is still zero.
    #[inline(always)]
    pub(crate) fn insert(&mut self, component: usize, element: T) {
        let (byte, raw) = (component * size_of::<T>(), element.to_raw());
        self.words[byte / 4] |= (raw as u32) << (byte % 4 * 8);
        if size_of::<T>() == 8 {
            self.words[byte / 4 + 1] = (raw >> 32) as u32;
        }
    }

    #[inline(always)]
    pub(crate) fn element(&self, component: usize) -> T {
        let byte = component * size_of::<T>();
        let high = if size_of::<T>() == 8 { self.words[byte / 4 + 1] } else { 0 };
        T::from_raw(u64::from(high) << 32 | u64::from(self.words[byte / 4] >> (byte % 4 * 8)))
    }

    #[inline(always)]
    pub(crate) fn value(&self, component: usize) -> T::Value {
        match size_of::<T>() {
            2 => T::widen_half(self.words[component / 2], component % 2 == 1),
            _ => self.element(component).widen(),
        }
    }

    #[inline(always)]
    pub(crate) fn values(&self) -> [T::Value; WIDTH] {
        let mut values = [T::Value::default(); WIDTH];
        unroll!(component in WIDTH => values[component] = self.value(component));
        values
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub(crate) fn pack(values: &[T::Value; WIDTH]) -> Self {
        let mut chunk = Self::ZERO;
        unroll!(component in WIDTH => match size_of::<T>() {
            2 if component % 2 == 1 => {}
            2 => chunk.words[component / 2] = T::narrow_pair(values[component], values[component + 1]),
            _ => chunk.insert(component, T::narrow(values[component])),
        });
        chunk
    }
}

//! Look-ups on a GPU. A thread reports a stray index once, at its end, so no store parts its loads.

use core::{cell::Cell, marker::PhantomData};

use crate::{
    Element, Region,
    arch::memory,
    skeleton::{Index, Lookup, TableOperand},
};

/// One thread's use of a table.
#[derive(Debug)]
pub struct Table<T> {
    operand: TableOperand,
    has_strayed: Cell<bool>,
    element: PhantomData<T>,
}

impl<T: Element> Table<T> {
    /// The table at `operand`. It may be read only once the kernel before has been waited for.
    #[inline(always)]
    pub unsafe fn new(operand: &TableOperand) -> Self {
        Self { operand: *operand, has_strayed: Cell::new(false), element: PhantomData }
    }

    /// Stores `value` at `place`, if the table has that.
    ///
    /// # Safety
    /// The table is an update's, and no other thread has this place.
    #[inline(always)]
    pub unsafe fn put(&self, place: i64, value: T::Value) {
        let TableOperand { address, rows, columns, .. } = self.operand;
        if let (offset, true) = place.locate(rows, columns, size_of::<T>() as u64) {
            // SAFETY: `locate` found the place in the table, and the caller has it to itself.
            unsafe { crate::memory::store(Region::Global, address + offset, T::narrow(value)) }
        }
    }

    /// Sums up the look-ups so far. The compiler would keep a register for each one's test until its loop ends.
    #[inline(always)]
    pub fn settle(&self) {
        self.has_strayed.set(crate::arch::sync::compute_now(self.has_strayed.get().into()) != 0);
    }

    /// Tells the host if an index was out of range.
    #[inline(always)]
    pub fn report(&self) {
        if self.has_strayed.get() {
            // SAFETY: the runtime gave `new` an `error_flag` that is the device's atomic word.
            unsafe { memory::signal(self.operand.error_flag, self.operand.name) }
        }
    }
}

impl<T: Element> Lookup<T::Value> for &Table<T> {
    #[inline(always)]
    fn at(self, index: impl Index) -> T::Value {
        self.at_if(true, index)
    }

    // With no branch, all of a thread's loads can be in flight at once.
    #[inline(always)]
    fn at_if(self, is_wanted: bool, index: impl Index) -> T::Value {
        let TableOperand { address, rows, columns, .. } = self.operand;
        let (offset, is_inside) = index.locate(rows, columns, size_of::<T>() as u64);
        self.has_strayed.set(self.has_strayed.get() | (is_wanted & !is_inside));
        let address = address.wrapping_add(offset);
        // SAFETY: the table holds that many elements, and nothing writes it.
        T::from_raw(unsafe { memory::load_if(is_wanted & is_inside, address, size_of::<T>()) })
            .widen()
    }

    #[inline(always)]
    fn neighbour(self, is_wanted: bool, start: i64, column: i64) -> T::Value {
        let (place, is_inside) = self.operand.neighbour(start, column);
        let address = self.operand.address.wrapping_add(place.wrapping_mul(size_of::<T>() as u64));
        // SAFETY: it is read only if the table has that place, and nothing writes the table.
        T::from_raw(unsafe { memory::load_if(is_wanted & is_inside, address, size_of::<T>()) })
            .widen()
    }
}

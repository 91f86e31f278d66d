//! Look-ups on the host.

use std::marker::PhantomData;

use crate::{
    Element,
    arch::memory::signal,
    skeleton::{Index, Lookup, TableOperand},
};

/// A table that threads share.
#[derive(Debug)]
pub struct Table<T>(TableOperand, PhantomData<T>);

impl<T: Element> Table<T> {
    /// The table at `operand`.
    pub unsafe fn new(operand: &TableOperand) -> Self {
        Self(*operand, PhantomData)
    }

    /// Stores `value` at `place`, if the table has that.
    ///
    /// # Safety
    /// The table is an update's, and no other thread has this place.
    #[inline(always)]
    pub unsafe fn put(&self, place: i64, value: T::Value) {
        if let (place, true) = place.locate(self.0.rows, self.0.columns, 1) {
            // SAFETY: `locate` found the place in the table, and the caller has it to itself.
            unsafe { *(self.0.address as *mut T).add(place as usize) = T::narrow(value) }
        }
    }

    /// Nothing is left to do: a stray index is reported at once.
    pub fn report(&self) {}
}

impl<T: Element> Lookup<T::Value> for &Table<T> {
    #[inline(always)]
    fn at(self, index: impl Index) -> T::Value {
        let TableOperand { address, rows, columns, error_flag, name } = self.0;
        let (place, is_inside) = index.locate(rows, columns, 1);
        // SAFETY: the runtime gave `new` a table of `rows` × `columns`, in which `locate` found the
        // place, and an `error_flag` that is the device's atomic word.
        unsafe {
            if is_inside {
                return (*(address as *const T).add(place as usize)).widen();
            }
            signal(error_flag, name);
        }
        T::Value::default()
    }

    #[inline(always)]
    fn neighbour(self, is_wanted: bool, start: i64, column: i64) -> T::Value {
        let (place, is_inside) = self.0.neighbour(start, column);
        self.at_if(is_wanted & is_inside, place)
    }
}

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
}

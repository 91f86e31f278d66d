//! The one loop that evaluates stages on the host.

use std::mem::MaybeUninit;

use super::{
    convert::{gather, scatter},
    vectorized,
};
use crate::{
    Element,
    skeleton::{Line, Lines},
};

/// The most elements in a run; the buffers of a dozen operands stay in the first-level cache.
pub(crate) const RUN: usize = 512;

/// How the host reaches a list of lines.
pub trait Runs: Lines {
    /// Room for a run of each line.
    type Buffers;
    /// Where the values of a run of each line lie.
    type Pointers: Copy;

    /// Whether a run of one of these lines would start at `address`.
    fn starts_at(&self, column: u64, address: u64) -> bool;
    /// Whether a run from `column` on needs no buffer, and so may be of any length.
    fn is_direct(&self, column: u64, is_written: &impl Fn(u64) -> bool) -> bool;
    /// Makes a run readable. It is copied if `is_written`, as a vectorised loop needs no overlap.
    ///
    /// # Safety
    /// Each line has `count` elements from `column` on, and `buffers` is valid. `count` is at most
    /// `RUN` unless the lines are direct.
    unsafe fn open_input(
        &self,
        column: u64,
        count: usize,
        buffers: *mut Self::Buffers,
        is_written: &impl Fn(u64) -> bool,
    ) -> Self::Pointers;
    /// Where to put the results of a run.
    ///
    /// # Safety
    /// `buffers` is valid.
    unsafe fn open_output(&self, column: u64, buffers: *mut Self::Buffers) -> Self::Pointers;
    /// Moves buffered results to the lines.
    ///
    /// # Safety
    /// `open_output` gave `pointers` for `column`, and `count` values are set at each. Each line
    /// has as many elements from there on, which no other thread is using.
    unsafe fn close_output(&self, column: u64, count: usize, pointers: Self::Pointers);
    /// The values at `index`.
    ///
    /// # Safety
    /// `open_input` gave `pointers` for more than `index` values, and the buffers still live.
    unsafe fn get(pointers: Self::Pointers, index: usize) -> Self::Values;
    /// Sets the values at `index`.
    ///
    /// # Safety
    /// `open_output` gave `pointers`, and the buffers still live. `index` is within a run that no
    /// other thread is using, and is below `RUN` unless the lines are direct.
    unsafe fn set(pointers: Self::Pointers, index: usize, values: Self::Values);
}

/// Whether [`evaluate`] uses no buffer from `column` on.
#[inline]
pub(crate) fn is_direct<I: Runs, O: Runs>((inputs, outputs): (&I, &O), column: u64) -> bool {
    inputs.is_direct(column, &|address| outputs.starts_at(column, address))
        && outputs.is_direct(column, &|_| false)
}

/// Evaluates `stages` at `count` elements from `column` on, and leaves their terms at `terms`.
#[inline]
pub(crate) unsafe fn evaluate<I: Runs, O: Runs, Term>(
    (inputs, outputs): (&I, &O),
    (column, count): (u64, usize),
    stages: &impl Fn(usize, I::Values) -> (O::Values, Term),
    terms: *mut Term,
) {
    let mut buffers = (MaybeUninit::<I::Buffers>::uninit(), MaybeUninit::<O::Buffers>::uninit());
    let is_written = |address: u64| outputs.starts_at(column, address);
    // SAFETY: the skeletons' contract. `terms` has room for `count`, which is at most `RUN` unless
    // the lines are direct.
    unsafe {
        let from = inputs.open_input(column, count, buffers.0.as_mut_ptr(), &is_written);
        let to = outputs.open_output(column, buffers.1.as_mut_ptr());
        vectorized(
            #[inline(always)]
            move || {
                inner_loop::<I, O, _, _>(
                    from,
                    to,
                    count,
                    stages,
                    std::slice::from_raw_parts_mut(terms.cast(), count),
                )
            },
        );
        outputs.close_output(column, count, to);
    }
}

/// A function, so that the references tell the compiler that nothing else touches them.
#[inline(always)]
unsafe fn inner_loop<I: Runs, O: Runs, Term, F: Fn(usize, I::Values) -> (O::Values, Term)>(
    from: I::Pointers,
    to: O::Pointers,
    count: usize,
    stages: &F,
    terms: &mut [MaybeUninit<Term>],
) {
    for (index, slot) in terms[..count].iter_mut().enumerate() {
        // SAFETY: the caller's: each pointer has `count` values.
        unsafe {
            let (values, term) = stages(index, I::get(from, index));
            O::set(to, index, values);
            slot.write(term);
        }
    }
}

/// Drops the index that [`evaluate`] passes.
#[inline(always)]
pub(crate) fn pointwise<In, Out>(stages: impl Fn(In) -> Out) -> impl Fn(usize, In) -> Out {
    std::convert::identity(
        #[inline(always)]
        move |_, values| stages(values),
    )
}

/// The runs that make up `start..end`, as starts and counts.
pub(crate) fn runs(start: u64, end: u64) -> impl Iterator<Item = (u64, usize)> {
    (start..end).step_by(RUN).map(move |first| (first, RUN.min((end - first) as usize)))
}

impl<T: Element, const P: bool> Line<T, P> {
    fn holds_values(&self) -> bool {
        !T::IS_POSITION && self.is_dense() && size_of::<T>() == size_of::<T::Value>()
    }
}

impl Runs for () {
    type Buffers = ();
    type Pointers = ();

    fn starts_at(&self, _: u64, _: u64) -> bool {
        false
    }
    fn is_direct(&self, _: u64, _: &impl Fn(u64) -> bool) -> bool {
        true
    }
    unsafe fn open_input(&self, _: u64, _: usize, _: *mut (), _: &impl Fn(u64) -> bool) {}
    unsafe fn open_output(&self, _: u64, _: *mut ()) {}
    unsafe fn close_output(&self, _: u64, _: usize, (): ()) {}
    #[inline(always)]
    unsafe fn get((): (), _: usize) {}
    #[inline(always)]
    unsafe fn set((): (), _: usize, (): ()) {}
}

impl<T: Element, const P: bool, Rest: Runs> Runs for (Line<T, P>, Rest) {
    type Buffers = ([T::Value; RUN], Rest::Buffers);
    type Pointers = (*mut T::Value, Rest::Pointers);

    #[inline]
    fn starts_at(&self, column: u64, address: u64) -> bool {
        self.0.at(column) == address || self.1.starts_at(column, address)
    }

    #[inline]
    fn is_direct(&self, column: u64, is_written: &impl Fn(u64) -> bool) -> bool {
        self.0.holds_values()
            && !is_written(self.0.at(column))
            && self.1.is_direct(column, is_written)
    }

    #[inline]
    unsafe fn open_input(
        &self,
        column: u64,
        count: usize,
        buffers: *mut Self::Buffers,
        is_written: &impl Fn(u64) -> bool,
    ) -> Self::Pointers {
        let address = self.0.at(column);
        let mut pointer = address as *mut T::Value;
        // SAFETY: the caller's line has `count` elements from `column` on, and where they go to a
        // buffer, `count` is at most the `RUN` values that it holds.
        unsafe {
            if !self.0.holds_values() || is_written(address) {
                pointer = (&raw mut (*buffers).0).cast();
                gather::<T>(address, self.0.stride, pointer, count);
            }
            (pointer, self.1.open_input(column, count, &raw mut (*buffers).1, is_written))
        }
    }

    #[inline]
    unsafe fn open_output(&self, column: u64, buffers: *mut Self::Buffers) -> Self::Pointers {
        // SAFETY: `buffers` is valid.
        unsafe {
            let buffer = (&raw mut (*buffers).0).cast();
            let pointer = if self.0.holds_values() { self.0.at(column) as *mut _ } else { buffer };
            (pointer, self.1.open_output(column, &raw mut (*buffers).1))
        }
    }

    #[inline]
    unsafe fn close_output(&self, column: u64, count: usize, pointers: Self::Pointers) {
        // SAFETY: the caller has set `count` values in the buffer, and has as many elements of the
        // line to itself from `column` on.
        unsafe {
            if !self.0.holds_values() {
                scatter::<T>(pointers.0, self.0.at(column), self.0.stride, count);
            }
            self.1.close_output(column, count, pointers.1);
        }
    }

    #[inline(always)]
    unsafe fn get(pointers: Self::Pointers, index: usize) -> Self::Values {
        // SAFETY: the caller keeps `index` within the run that `open_input` made readable.
        unsafe { (*pointers.0.add(index), Rest::get(pointers.1, index)) }
    }

    #[inline(always)]
    unsafe fn set(pointers: Self::Pointers, index: usize, values: Self::Values) {
        // SAFETY: the caller keeps `index` within its run, for which `open_output` gave room.
        unsafe {
            pointers.0.add(index).write(values.0);
            Rest::set(pointers.1, index, values.1);
        }
    }
}

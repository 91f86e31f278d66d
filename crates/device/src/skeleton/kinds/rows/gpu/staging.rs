//! Copies a block's rows into shared memory, so that several passes read global memory once.

use crate::{
    Element, Region,
    arch::{
        memory::{dynamic_shared, shared_to_generic, start_copy},
        sync,
    },
    memory,
    skeleton::{Array, Arrays, RowIndex},
};

/// A block's share of the data: `length` elements in row-major order, from a row and column on.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub(super) row: RowIndex,
    pub(super) column: u64,
    pub(super) length: u32,
}

/// A list of arrays that can be staged. The runtime marks those that are dense and that fit.
pub trait Stage: Arrays {
    /// Starts this thread's share of the copies.
    ///
    /// # Safety
    /// The segment is this block's share of the space, and the kernel before has finished.
    unsafe fn start(&self, segment: &Segment);

    /// Row `row`, which starts `offset` elements into the segment, from the copy if there is one.
    fn staged_lines(&self, segment: &Segment, row: &RowIndex, offset: u32) -> Self::Lines;
}

impl<T: Element> Array<T, false> {
    /// The segment's address in global memory, and its copy's. They agree modulo 16.
    #[inline(always)]
    fn addresses(&self, segment: &Segment) -> (u64, u64) {
        let global = self.line(&segment.row).address + segment.column * size_of::<T>() as u64;
        (global, dynamic_shared() + self.operand.staging + global % 16)
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    unsafe fn copy(&self, segment: &Segment) {
        let (global, shared) = self.addresses(segment);
        let (size, thread) = (size_of::<T>() as u32, sync::thread_index());
        let bytes = segment.length * size;
        let head = bytes.min((global as u32).wrapping_neg() % 16);
        let tail = head + (bytes - head) / 16 * 16;
        // SAFETY: the skeletons' contract. Each byte of the segment is copied by one thread.
        unsafe {
            let mut offset = head + 16 * thread;
            while offset < tail {
                start_copy(shared + u64::from(offset), global + u64::from(offset));
                offset += 16 * sync::block_size();
            }
            let loose = thread * size;
            let offset = if loose < head { loose } else { tail + (loose - head) };
            if offset < bytes {
                let element: T = memory::load(Region::Global, global + u64::from(offset));
                memory::store(Region::Shared, shared + u64::from(offset), element);
            }
        }
    }
}

impl Stage for () {
    #[inline(always)]
    unsafe fn start(&self, _: &Segment) {}
    #[inline(always)]
    fn staged_lines(&self, _: &Segment, _: &RowIndex, _: u32) {}
}

impl<T: Element, Rest: Stage> Stage for (Array<T, false>, Rest) {
    #[inline(always)]
    unsafe fn start(&self, segment: &Segment) {
        // SAFETY: the runtime sets `staging` only where a block's segment is contiguous, and gives
        // it room there for the segment and its misalignment.
        unsafe {
            if self.0.operand.staging != 0 {
                self.0.copy(segment);
            }
            self.1.start(segment);
        }
    }

    #[inline(always)]
    fn staged_lines(&self, segment: &Segment, row: &RowIndex, offset: u32) -> Self::Lines {
        let mut line = self.0.line(row);
        if self.0.operand.staging != 0 {
            let size = size_of::<T>() as u64;
            let first = shared_to_generic(self.0.addresses(segment).1 + u64::from(offset) * size);
            line.address = first.wrapping_sub(segment.column * size);
        }
        (line, self.1.staged_lines(segment, row, offset))
    }
}

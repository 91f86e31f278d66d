//! Memory on a device, freed when its last user lets go.

use std::{alloc, sync::Arc};

use kfuse_plan::DType;

use crate::{Result, error, require};

/// The alignment of a vector access.
const ALIGNMENT: usize = 16;

/// Where one device's memory comes from. Its identity also tells devices apart.
pub(crate) enum Heap {
    Host { capacity: usize },
    Cuda(Box<dyn crate::gpu::Pool>),
}

pub(crate) struct Buffer {
    pub address: u64,
    pub bytes: usize,
    pub heap: Arc<Heap>,
    /// Someone else allocated it, and frees it.
    pub is_borrowed: bool,
}

impl Buffer {
    /// Host memory starts as zeros; a GPU's holds whatever was there.
    pub fn new(heap: &Arc<Heap>, bytes: usize) -> Result<Arc<Self>> {
        let address = match &**heap {
            Heap::Host { capacity } => {
                let layout = host_layout(bytes).filter(|_| bytes <= *capacity);
                // SAFETY: the layout's size is not zero.
                let pointer = layout.map(|layout| unsafe { alloc::alloc_zeroed(layout) });
                pointer.filter(|pointer| !pointer.is_null()).map(|pointer| pointer as u64)
            }
            Heap::Cuda(pool) => pool.allocate(bytes)?,
        };
        let address = address.ok_or_else(|| {
            error!(OutOfMemory, "out of memory: {bytes} bytes were asked for; use a smaller shape or drop other tensors")
        })?;
        Ok(Arc::new(Self { address, bytes, heap: heap.clone(), is_borrowed: false }))
    }

    /// Someone else's `count` elements, which are never freed.
    pub fn borrowed(heap: &Arc<Heap>, address: u64, count: usize, dtype: DType) -> Result<Self> {
        let (size, bytes) = (dtype.size() as u64, count * dtype.size());
        require!(
            bytes == 0 || address != 0 && address.is_multiple_of(size),
            "the address {address:#x} is null, or is not aligned to the {size} bytes of a {dtype}"
        );
        // Even an empty slice needs an address that is not null.
        let address = if bytes == 0 { 16 } else { address };
        Ok(Self { address, bytes, heap: heap.clone(), is_borrowed: true })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        match &*self.heap {
            _ if self.is_borrowed => {}
            Heap::Host { .. } => {
                if let Some(layout) = host_layout(self.bytes) {
                    // SAFETY: `new` allocated this with the same layout, and host work never
                    // outlives the call that started it.
                    unsafe { alloc::dealloc(self.address as *mut u8, layout) }
                }
            }
            // SAFETY: `new` had it from this pool, and its last user has let go.
            Heap::Cuda(pool) => unsafe { pool.release(self.address, self.bytes) },
        }
    }
}

fn host_layout(bytes: usize) -> Option<alloc::Layout> {
    alloc::Layout::from_size_align(bytes.max(1), ALIGNMENT).ok()
}

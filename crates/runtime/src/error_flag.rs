//! How a kernel tells the host that an index of a look-up, a scatter or a histogram was out of range.

use std::sync::atomic::{AtomicU64, Ordering};

use kfuse_plan::ValueId;

use crate::{Pipeline, Result, error};

/// One word of host memory that a device's kernels can write. Reading it costs a wait nothing.
pub(crate) enum ErrorFlag {
    Host(Box<AtomicU64>),
    Cuda(Box<dyn crate::gpu::MappedWord>),
}

/// What a kernel writes for a table. No address of a static uses the top 16 bits.
pub(crate) fn name(pipeline: &'static Pipeline, table: ValueId) -> u64 {
    std::ptr::from_ref(pipeline) as u64 | (table as u64) << 48
}

impl ErrorFlag {
    fn word(&self) -> &AtomicU64 {
        match self {
            Self::Host(word) => word,
            Self::Cuda(mapped) => mapped.word(),
        }
    }

    /// With unified addressing, a GPU reaches mapped memory by the host's address.
    pub fn address(&self) -> u64 {
        self.word().as_ptr() as u64
    }

    /// Reports a stray index once. The device has finished its work.
    pub fn check(&self) -> Result<()> {
        let word @ 1.. = self.word().swap(0, Ordering::Relaxed) else { return Ok(()) };
        let table = (word >> 48) as usize;
        let culprit = Pipeline::all().into_iter().find(|&pipeline| name(pipeline, table) == word);
        let (pipeline, table) = culprit.map_or(("a pipeline", "a table"), |pipeline| {
            (pipeline.name(), &pipeline.program().graph.values[table].name)
        });
        Err(error!(
            Fault,
            "`{pipeline}` met a negative or too large index for `{table}`, so its results are wrong: keep each index from 0 to below the length of its axis"
        ))
    }
}

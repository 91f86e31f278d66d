//! What lies behind a device's lock: its queue, and the scratch that calls share.

use std::sync::Arc;

use crate::{
    Backend, Result,
    command::{Command, Launch, Resources},
    host,
    memory::{Buffer, Heap},
    tuning::Chooser,
};

pub(crate) enum Queue {
    Host(Backend),
    #[cfg(feature = "cuda")]
    Cuda(Box<crate::cuda::Stream>),
}

/// Calls share scratch safely because one call's launches are never split by another's.
#[derive(Clone, Copy)]
pub(crate) enum Scratch {
    Temporaries,
    Partials,
    /// Zero between launches.
    Counters,
}

pub(crate) struct Engine {
    pub queue: Queue,
    pub chooser: Chooser,
    heap: Arc<Heap>,
    scratch: [Option<Arc<Buffer>>; 3],
}

impl Engine {
    pub fn new(queue: Queue, heap: Arc<Heap>) -> Self {
        Self { queue, heap, chooser: Chooser::default(), scratch: Default::default() }
    }

    /// At least `bytes` of scratch. A graph keeps the buffer that it recorded, however this grows.
    pub fn scratch(&mut self, kind: Scratch, bytes: usize) -> Result<Arc<Buffer>> {
        let held = self.scratch[kind as usize].take().filter(|buffer| buffer.bytes >= bytes);
        let buffer = match held {
            Some(buffer) => buffer,
            None => {
                let buffer = Buffer::new(&self.heap, bytes)?;
                if let Scratch::Counters = kind {
                    // SAFETY: the buffer is new, and this long.
                    unsafe {
                        self.submit(&Command::Fill { address: buffer.address, bytes, byte: 0 })
                    }?;
                }
                buffer
            }
        };
        Ok(self.scratch[kind as usize].insert(buffer).clone())
    }

    pub fn drop_temporaries(&mut self) {
        self.scratch[Scratch::Temporaries as usize] = None;
    }

    /// # Safety
    /// The command's addresses are valid for it, and are this device's.
    pub unsafe fn submit(&mut self, command: &Command) -> Result<()> {
        match &mut self.queue {
            // SAFETY: the caller's; `&mut self` is the device's lock.
            Queue::Host(backend) => unsafe { host::run(*backend, command) }.inspect_err(|_| {
                // A launch that stopped midway leaves counts behind.
                self.scratch[Scratch::Counters as usize] = None;
            }),
            #[cfg(feature = "cuda")]
            // SAFETY: the caller's.
            Queue::Cuda(stream) => unsafe { stream.submit(command) },
        }
    }

    /// Compiles a launch's kernel now, if the back end has to.
    pub fn load(&mut self, command: &Command) -> Result<()> {
        match (&mut self.queue, command) {
            #[cfg(feature = "cuda")]
            (Queue::Cuda(stream), Command::Launch(launch)) => stream.load(launch),
            _ => Ok(()),
        }
    }

    #[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
    pub fn resources(&mut self, launch: &Launch) -> Result<Option<Resources>> {
        match &mut self.queue {
            Queue::Host(_) => Ok(None),
            #[cfg(feature = "cuda")]
            Queue::Cuda(stream) => stream.resources(launch).map(Some),
        }
    }

    pub fn synchronize(&mut self) -> Result<()> {
        match &mut self.queue {
            Queue::Host(_) => Ok(()),
            #[cfg(feature = "cuda")]
            Queue::Cuda(stream) => stream.synchronize(),
        }
    }

    /// # Safety
    /// `address` holds as many bytes of this device's memory.
    pub unsafe fn upload(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's.
        unsafe {
            match &mut self.queue {
                Queue::Host(_) => (address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()),
                #[cfg(feature = "cuda")]
                Queue::Cuda(stream) => stream.upload(address, bytes)?,
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::upload`].
    pub unsafe fn download(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's.
        unsafe {
            match &mut self.queue {
                Queue::Host(_) => bytes.as_mut_ptr().copy_from(address as *const u8, bytes.len()),
                #[cfg(feature = "cuda")]
                Queue::Cuda(stream) => stream.download(address, bytes)?,
            }
        }
        Ok(())
    }
}

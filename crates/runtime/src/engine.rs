//! What lies behind a device's lock: its queue, and the scratch that calls share.

use std::sync::Arc;

use crate::{
    Backend, Result,
    arena::Arena,
    command::{Command, Launch},
    error_flag::ErrorFlag,
    gpu,
    graph::OpenCaptures,
    host,
    memory::{Buffer, Heap},
    pipeline::Remembered,
    resources::Resources,
    tuning::Chooser,
};

pub(crate) enum Queue {
    Host(Backend),
    Cuda(Box<dyn gpu::Stream>),
}

/// Calls share scratch safely because one call's launches are never split by another's.
#[derive(Clone, Copy)]
pub(crate) enum Scratch {
    Temporaries,
    Partials,
    /// Copies of whole operands that do not lie as their kernels need.
    Packed,
    /// Zero between launches.
    Counters,
}

pub(crate) struct Engine {
    pub queue: Queue,
    pub chooser: Chooser,
    pub captures: OpenCaptures,
    heap: Arc<Heap>,
    pub error_flag: ErrorFlag,
    /// The scratch of the call that is being made, if a framework lends it.
    pub arena: Option<Arena>,
    pub remembered: Remembered,
    scratch: [Option<Arc<Buffer>>; 4],
    /// On a borrowed stream, scratch that is no longer used: the owner's graphs may point at it.
    retired: Option<Vec<Arc<Buffer>>>,
}

impl Engine {
    pub fn new(queue: Queue, heap: Arc<Heap>, error_flag: ErrorFlag, is_borrowed: bool) -> Self {
        let (chooser, captures, remembered, scratch) = Default::default();
        Self {
            queue,
            heap,
            error_flag,
            chooser,
            captures,
            arena: None,
            remembered,
            scratch,
            retired: is_borrowed.then(Vec::new),
        }
    }

    /// At least `bytes` of scratch. A graph keeps the buffer that it recorded, however this grows.
    pub fn scratch(&mut self, kind: Scratch, bytes: usize) -> Result<Arc<Buffer>> {
        if let Some(arena) = &mut self.arena {
            return Ok(arena.take(&self.heap, kind, bytes));
        }
        let held = self.scratch[kind as usize].clone().filter(|buffer| buffer.bytes >= bytes);
        let buffer = match held {
            Some(buffer) => return Ok(buffer),
            None => {
                // In the owner's capture, the fill below would be recorded and not run.
                if let Queue::Cuda(stream) = &self.queue {
                    stream.refuse_in_capture("setting scratch aside")?;
                }
                // Doubling keeps all that is retired smaller than what is in use.
                let bytes = if self.retired.is_some() { bytes.next_power_of_two() } else { bytes };
                let outgrown = self.scratch[kind as usize].take_if(|_| self.retired.is_none());
                drop(outgrown);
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
        let outgrown = self.scratch[kind as usize].replace(buffer.clone());
        self.retired.iter_mut().for_each(|retired| retired.extend(outgrown.clone()));
        Ok(buffer)
    }

    pub fn drop_temporaries(&mut self) {
        if self.retired.is_none() {
            self.scratch[Scratch::Temporaries as usize] = None;
            self.scratch[Scratch::Packed as usize] = None;
        }
    }

    /// # Safety
    /// The command's addresses are valid for it, and are this device's.
    pub unsafe fn submit(&mut self, command: &Command) -> Result<()> {
        match &mut self.queue {
            // SAFETY: the caller's addresses are valid, and `&mut self` is the device's lock.
            Queue::Host(backend) => unsafe { host::run(*backend, command) }.inspect_err(|_| {
                // A launch that stopped midway leaves counts behind, where a graph may look again.
                if let &Command::Launch(Launch { counters: (address, bytes @ 1..), .. }) = command {
                    // SAFETY: the launch itself could write there.
                    let _ =
                        unsafe { host::run(*backend, &Command::Fill { address, bytes, byte: 0 }) };
                }
            }),
            // SAFETY: the caller's addresses are valid for the command, and are this device's.
            Queue::Cuda(stream) => unsafe { stream.submit(command) },
        }
    }

    /// # Safety
    /// As for [`Self::submit`]. On a GPU, `stream` is a live one of the device's context.
    pub unsafe fn submit_on(
        &mut self,
        command: &Command,
        stream: *mut std::ffi::c_void,
    ) -> Result<()> {
        // SAFETY: the caller gives valid addresses, and a live stream.
        unsafe {
            match &mut self.queue {
                Queue::Host(_) => self.submit(command),
                Queue::Cuda(own) => own.submit_on(command, stream),
            }
        }
    }

    /// Compiles a launch's kernel now, if the back end has to.
    pub fn load(&mut self, command: &Command) -> Result<()> {
        match (&mut self.queue, command) {
            (Queue::Cuda(stream), Command::Launch(launch)) => stream.load(launch),
            _ => Ok(()),
        }
    }

    pub fn resources(&mut self, launch: &Launch) -> Result<Option<Resources>> {
        match &mut self.queue {
            Queue::Host(_) => Ok(None),
            Queue::Cuda(stream) => stream.resources(launch).map(Some),
        }
    }

    pub fn synchronize(&mut self) -> Result<()> {
        match &mut self.queue {
            Queue::Host(_) => {}
            Queue::Cuda(stream) => stream.synchronize()?,
        }
        self.error_flag.check()
    }

    /// # Safety
    /// `address` holds as many bytes of this device's memory.
    pub unsafe fn upload(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller gives room at `address`, and `&mut self` is the lock on that memory.
        // No reference leads there, so `bytes` lies elsewhere.
        unsafe {
            match &mut self.queue {
                Queue::Host(_) => (address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()),
                Queue::Cuda(stream) => stream.upload(address, bytes)?,
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::upload`].
    pub unsafe fn download(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller gives as many bytes at `address`, and `&mut self` is the lock on them.
        // No reference leads there, so `bytes` lies elsewhere.
        unsafe {
            match &mut self.queue {
                Queue::Host(_) => bytes.as_mut_ptr().copy_from(address as *const u8, bytes.len()),
                Queue::Cuda(stream) => stream.download(address, bytes)?,
            }
        }
        self.error_flag.check()
    }
}

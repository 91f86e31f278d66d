//! Queues commands on a GPU, and compiles sequences of them into CUDA graphs.

use std::{
    ptr::null_mut,
    sync::{Arc, OnceLock},
};

use cust::sys;

use super::{
    context::{Context, NON_BLOCKING},
    kernels::Kernels,
    launch::Launcher,
    status::{self, driver, raw},
};
use crate::{
    Error, Result,
    command::{Command, Launch},
    error,
    resources::Resources,
};

/// The first kernel fault in this process. The driver fails everything after it.
static FIRST_FAULT: OnceLock<Error> = OnceLock::new();

/// The error for a fatal `code`, naming its cause if a stream has seen it.
pub(super) fn known_fault(code: u32) -> Error {
    FIRST_FAULT
        .get()
        .cloned()
        .or(status::check("an earlier kernel", code).err())
        .expect("the code is fatal")
}

pub(crate) struct Stream {
    pub(super) context: Arc<Context>,
    kernels: Kernels,
    launcher: Launcher,
    /// What has been queued since the last wait; a fault is in one of these.
    suspects: Vec<&'static str>,
}

pub(crate) struct CompiledGraph {
    context: Arc<Context>,
    handle: sys::CUgraphExec,
    labels: Vec<&'static str>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Send for CompiledGraph {}
// SAFETY: a shared graph is launched only under its device's lock.
unsafe impl Sync for CompiledGraph {}

impl Stream {
    pub(super) fn new(context: Arc<Context>, kernels: Kernels) -> Result<Self> {
        Ok(Self {
            context,
            launcher: Launcher::new(kernels.target)?,
            kernels,
            suspects: Vec::new(),
        })
    }

    pub fn refuse_in_capture(&self, what: &str) -> Result<()> {
        self.context.enter()?;
        self.context.refuse_in_capture(what)
    }

    pub fn load(&mut self, launch: &Launch) -> Result<()> {
        self.context.enter()?;
        self.kernels
            .function(launch)
            .map(drop)
            .map_err(|error| self.synchronize().err().unwrap_or(error))
    }

    pub fn resources(&mut self, launch: &Launch) -> Result<Resources> {
        self.context.enter()?;
        self.kernels.resources(launch)
    }

    /// # Safety
    /// The command's addresses are valid for it.
    #[inline]
    pub unsafe fn submit(&mut self, command: &Command) -> Result<()> {
        self.context.enter()?;
        // SAFETY: the caller's.
        unsafe { self.issue(command, self.context.stream) }
    }

    unsafe fn issue(&mut self, command: &Command, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the caller's.
        let (what, code) = unsafe {
            match *command {
                Command::Launch(ref launch) => (launch.label, self.launch(launch, stream)?),
                Command::Fill { bytes: 0, .. } | Command::Copy { bytes: 0, .. } => return Ok(()),
                Command::Fill { address, bytes, byte } => {
                    ("a fill", raw!(cuMemsetD8Async(address, byte, bytes, stream)))
                }
                Command::Copy { from, to, bytes } => {
                    ("a copy", raw!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream)))
                }
            }
        };
        self.check(what, code)
    }

    unsafe fn launch(&mut self, launch: &Launch, stream: sys::CUstream) -> Result<u32> {
        let function = self
            .kernels
            .function(launch)
            .map_err(|error| self.synchronize().err().unwrap_or(error))?;
        // SAFETY: the caller's.
        let code = unsafe { self.launcher.launch(launch, function, stream) }?;
        if code == 0 && stream == self.context.stream {
            self.suspect(launch.label);
        }
        Ok(code)
    }

    fn suspect(&mut self, label: &'static str) {
        if !self.suspects.iter().any(|known| std::ptr::eq(*known, label)) {
            self.suspects.push(label);
        }
    }

    /// Turns a code into an error; a kernel's fault names what was queued, now and ever after.
    #[inline]
    pub(super) fn check(&mut self, what: &str, code: u32) -> Result<()> {
        if !status::is_fatal(code) {
            return status::check(what, code);
        }
        let cause = known_fault(code);
        if self.suspects.is_empty() {
            return Err(cause);
        }
        Err(FIRST_FAULT
            .get_or_init(|| {
                let names = self.suspects.join("` or `");
                error!(Fault, "`{names}` panicked or strayed on the GPU ({cause}). The driver now refuses all work: restart the program, and use the emulator to find the place")
            })
            .clone())
    }

    pub fn synchronize(&mut self) -> Result<()> {
        self.context.enter()?;
        self.context.refuse_in_capture("a wait")?;
        // SAFETY: the stream lives as long as the context.
        self.check("a wait", unsafe { raw!(cuStreamSynchronize(self.context.stream)) })?;
        self.suspects.clear();
        Ok(())
    }

    /// # Safety
    /// `address` holds as many bytes.
    pub unsafe fn upload(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.context.enter()?;
        self.context.refuse_in_capture("an upload")?;
        // SAFETY: the caller's. The wait ends the borrow of `bytes`, which might be pinned memory.
        let code = unsafe {
            raw!(cuMemcpyHtoDAsync_v2(
                address,
                bytes.as_ptr().cast(),
                bytes.len(),
                self.context.stream
            ))
        };
        self.check("an upload", code).and(self.synchronize())
    }

    /// # Safety
    /// As for [`Self::upload`].
    pub unsafe fn download(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.context.enter()?;
        self.context.refuse_in_capture("a download")?;
        // SAFETY: as in `upload`.
        let code = unsafe {
            raw!(cuMemcpyDtoHAsync_v2(
                bytes.as_mut_ptr().cast(),
                address,
                bytes.len(),
                self.context.stream
            ))
        };
        self.check("a download", code).and(self.synchronize())
    }

    /// A graph of `commands`, `repeats` times over. Nothing runs.
    pub fn compile(&mut self, commands: &[Command], repeats: usize) -> Result<CompiledGraph> {
        self.context.enter()?;
        let labels = commands.iter().filter_map(|command| {
            if let Command::Launch(launch) = command { Some(launch.label) } else { None }
        });
        let mut compiled = CompiledGraph {
            context: self.context.clone(),
            handle: null_mut(),
            labels: labels.collect(),
        };
        compiled.labels.dedup();
        let (mut stream, mut graph) = (null_mut(), null_mut());
        // SAFETY: the pointers are to locals, and a captured command does not run. The stream is a
        // private one, so that other threads' work is never caught in the capture.
        unsafe {
            driver!(cuStreamCreate(&mut stream, NON_BLOCKING))?;
            let outcome = driver!(cuStreamBeginCapture_v2(
                stream,
                sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED
            ))
            .and_then(|()| {
                let issued = (0..repeats)
                    .flat_map(|_| commands)
                    .try_for_each(|command| self.issue(command, stream));
                issued.and(driver!(cuStreamEndCapture(stream, &mut graph)))
            })
            .and_then(|()| driver!(cuGraphInstantiateWithFlags(&mut compiled.handle, graph, 0)));
            if !graph.is_null() {
                raw!(cuGraphDestroy(graph));
            }
            raw!(cuStreamDestroy_v2(stream));
            outcome.map(|()| compiled)
        }
    }

    /// # Safety
    /// This stream compiled `graph`, and its commands' addresses are still valid.
    pub unsafe fn replay(&mut self, graph: &CompiledGraph) -> Result<()> {
        self.context.enter()?;
        // SAFETY: the caller's.
        self.check("a graph's launch", unsafe {
            raw!(cuGraphLaunch(graph.handle, self.context.stream))
        })?;
        graph.labels.iter().for_each(|label| self.suspect(label));
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.context.drain();
        // SAFETY: the stream is idle, and every graph holds the device that owns this.
        unsafe { self.kernels.unload() }
    }
}

impl Drop for CompiledGraph {
    fn drop(&mut self) {
        if !self.handle.is_null() && self.context.enter().is_ok() {
            // SAFETY: this owns the handle; the driver lets a running graph finish.
            unsafe { raw!(cuGraphExecDestroy(self.handle)) };
        }
    }
}

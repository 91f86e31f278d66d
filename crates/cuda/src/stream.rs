//! Queues commands on a GPU, and compiles sequences of them into CUDA graphs.

use std::{
    any::Any,
    ptr::null_mut,
    sync::{Arc, OnceLock},
    time::Duration,
};

use cust::sys;
use rustc_hash::FxHashSet;

use super::{
    context::{Context, NON_BLOCKING, is_capturing},
    kernels::Kernels,
    launch::Launcher,
    staging::Staging,
    status::{self, driver, raw},
    stopwatch::Stopwatch,
};
use kfuse_runtime::{
    Error, Resources, Result, error,
    gpu::{self, Command, Handle, Launch, Stream as _},
    timing::Method,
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
    /// It is made for the first upload.
    staging: Option<Staging>,
    captured: Uploads,
}

/// What captured uploads copy. A graph reads it at every replay, and when another program's graph ends is not known.
type Uploads = FxHashSet<Arc<[u64]>>;

pub(crate) struct CompiledGraph {
    context: Arc<Context>,
    handle: sys::CUgraphExec,
    labels: Vec<&'static str>,
    uploads: Uploads,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Stream {}
// SAFETY: the driver lets any thread launch or destroy a graph, and `drop` enters its context.
unsafe impl Send for CompiledGraph {}
// SAFETY: a shared graph is launched only under its device's lock.
unsafe impl Sync for CompiledGraph {}

impl Handle for CompiledGraph {}

impl Stream {
    pub(super) fn new(context: Arc<Context>, kernels: Kernels, driver: i32) -> Result<Self> {
        Ok(Self {
            context,
            launcher: Launcher::new(kernels.target, driver)?,
            kernels,
            suspects: Vec::new(),
            staging: None,
            captured: Uploads::default(),
        })
    }

    /// # Safety
    /// `stream` is a live stream of the context, which is entered. Unless the stream is being
    /// captured, the command's addresses are valid for it.
    unsafe fn issue(&mut self, command: &Command, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the caller gives a live stream, and addresses that are valid if the command runs.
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
                Command::Upload { address, ref words } if is_capturing(stream)? => {
                    let kept = self.captured.get(words).unwrap_or(words).clone();
                    let (start, bytes) = (kept.as_ptr().cast(), size_of_val(&*kept));
                    self.captured.insert(kept);
                    ("an upload", raw!(cuMemcpyHtoDAsync_v2(address, start, bytes, stream)))
                }
                Command::Upload { address, ref words } => (
                    "an upload",
                    self.staging()?.upload(address, bytemuck::cast_slice(words), stream),
                ),
            }
        };
        self.check(what, code)
    }

    /// # Safety
    /// As for [`Self::issue`].
    unsafe fn launch(&mut self, launch: &Launch, stream: sys::CUstream) -> Result<u32> {
        let function = self
            .kernels
            .function(launch)
            .map_err(|error| self.synchronize().err().unwrap_or(error))?;
        // SAFETY: `function` is this launch's kernel. The caller gives a live stream, and addresses
        // that are valid if the launch runs.
        let code = unsafe { self.launcher.launch(launch, function, stream) }?;
        if code == 0 && stream == self.context.stream {
            self.suspect(launch.label);
        }
        Ok(code)
    }

    fn staging(&mut self) -> Result<&mut Staging> {
        let staging = self.staging.take().map_or_else(|| Staging::new(self.context.clone()), Ok);
        let staging = staging.map_err(|error| self.synchronize().err().unwrap_or(error))?;
        Ok(self.staging.insert(staging))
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

    /// A graph of `commands`, `repeats` times over. Nothing runs.
    pub fn repeated(&mut self, commands: &[Command], repeats: usize) -> Result<CompiledGraph> {
        self.context.enter()?;
        let labels = commands.iter().filter_map(|command| {
            if let Command::Launch(launch) = command { Some(launch.label) } else { None }
        });
        let mut compiled = CompiledGraph {
            context: self.context.clone(),
            handle: null_mut(),
            labels: labels.collect(),
            uploads: Uploads::default(),
        };
        compiled.labels.dedup();
        let (mut stream, mut graph) = (null_mut(), null_mut());
        // SAFETY: the pointers are to locals, and a captured command does not run. The stream is a
        // private one, so that other threads' work is never caught in the capture.
        unsafe {
            driver!(cuStreamCreate(&mut stream, NON_BLOCKING))?;
            let of_others = std::mem::take(&mut self.captured);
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
            compiled.uploads = std::mem::replace(&mut self.captured, of_others);
            if !graph.is_null() {
                raw!(cuGraphDestroy(graph));
            }
            raw!(cuStreamDestroy_v2(stream));
            outcome.map(|()| compiled)
        }
    }
}

impl gpu::Stream for Stream {
    fn refuse_in_capture(&self, what: &str) -> Result<()> {
        self.context.enter()?;
        self.context.refuse_in_capture(what)
    }

    fn load(&mut self, launch: &Launch) -> Result<()> {
        self.context.enter()?;
        self.kernels
            .function(launch)
            .map(drop)
            .map_err(|error| self.synchronize().err().unwrap_or(error))
    }

    fn resources(&mut self, launch: &Launch) -> Result<Resources> {
        self.context.enter()?;
        self.kernels.resources(launch)
    }

    unsafe fn submit(&mut self, command: &Command) -> Result<()> {
        self.context.enter()?;
        // SAFETY: the context is entered, its stream is live, and the caller's addresses are valid.
        unsafe { self.issue(command, self.context.stream) }
    }

    unsafe fn submit_on(&mut self, command: &Command, stream: *mut std::ffi::c_void) -> Result<()> {
        self.context.enter()?;
        // SAFETY: the context is entered, and the caller gives a live stream of it and valid addresses.
        unsafe { self.issue(command, stream.cast()) }
    }

    fn synchronize(&mut self) -> Result<()> {
        self.context.enter()?;
        self.context.refuse_in_capture("a wait")?;
        // SAFETY: the stream lives as long as the context.
        self.check("a wait", unsafe { raw!(cuStreamSynchronize(self.context.stream)) })?;
        self.suspects.clear();
        Ok(())
    }

    unsafe fn upload(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.context.enter()?;
        self.context.refuse_in_capture("an upload")?;
        let stream = self.context.stream;
        // SAFETY: the caller gives an `address` with room for `bytes`, and the stream is not being captured.
        let code = unsafe { self.staging()?.upload(address, bytes, stream) };
        self.check("an upload", code)
    }

    unsafe fn download(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.context.enter()?;
        self.context.refuse_in_capture("a download")?;
        // SAFETY: the caller gives an `address` that holds as many bytes, and the wait below ends
        // the driver's writes while `bytes` is still borrowed.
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

    fn compile(&mut self, commands: &[Command]) -> Result<Box<dyn Handle>> {
        Ok(Box::new(self.repeated(commands, 1)?))
    }

    unsafe fn replay(&mut self, graph: &dyn Handle) -> Result<()> {
        let graph: &CompiledGraph = own(graph);
        self.context.enter()?;
        // SAFETY: `graph` owns its handle, and the caller keeps the memory that its commands use.
        self.check("a graph's launch", unsafe {
            raw!(cuGraphLaunch(graph.handle, self.context.stream))
        })?;
        graph.labels.iter().for_each(|label| self.suspect(label));
        Ok(())
    }

    fn stopwatch(
        &mut self,
        commands: &[Command],
        method: Method,
        iterations: usize,
    ) -> Result<Box<dyn Handle>> {
        Ok(Box::new(Stopwatch::new(self, commands, method, iterations)?))
    }

    unsafe fn sample(
        &mut self,
        stopwatch: &dyn Handle,
        flush: Option<&Command>,
        commands: &[Command],
    ) -> Result<Duration> {
        // SAFETY: this stream made `stopwatch` for `commands`, whose memory the caller keeps.
        unsafe { own::<Stopwatch>(stopwatch).sample(self, flush, commands) }
    }
}

fn own<T: Handle>(handle: &dyn Handle) -> &T {
    (handle as &dyn Any).downcast_ref().expect("a stream is given only what it made")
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
        if !self.uploads.is_empty() {
            self.context.drain();
        }
        if !self.handle.is_null() && self.context.enter().is_ok() {
            // SAFETY: this owns the handle; the driver lets a running graph finish.
            unsafe { raw!(cuGraphExecDestroy(self.handle)) };
        }
    }
}

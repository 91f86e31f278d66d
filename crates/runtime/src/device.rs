//! A place to run kernels.

use std::{
    fmt,
    path::Path,
    str::FromStr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use kfuse_device::Element;
use kfuse_plan::order::Machine;

use crate::{
    AnyView, Error, ErrorKind, Ptx, Result, View, ViewMut,
    command::Command,
    engine::{Engine, Queue},
    error_flag::ErrorFlag,
    gpu::{Driver, Opened},
    graph::Recording,
    host,
    memory::{Buffer, Heap},
    require,
};

/// What runs the kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// An NVIDIA GPU.
    Cuda,
    /// Each kernel of a pipeline as one vectorised, threaded loop; a hand-written one thread by thread.
    Cpu,
    /// The GPU kernels themselves on the host, checked for races and stray accesses. It is slow.
    Emulator,
}

/// What a device is.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The card's or the processor's name.
    pub name: String,
    /// The CUDA version that the driver offers: 13000 for 13.0.
    pub driver: Option<u32>,
    /// The generation of the kernels in use: 90 for `sm_90`.
    pub target: Option<u32>,
    /// The card's compute capability: 86 for 8.6.
    pub capability: Option<u32>,
    /// The card's place on the PCI bus.
    pub bus_id: Option<String>,
    /// Multiprocessors, or the host's threads.
    pub multiprocessors: usize,
    /// The most shared memory that a block can have.
    pub shared_bytes: usize,
    /// The size of the last-level cache.
    pub cache_bytes: usize,
    /// The size of its memory.
    pub memory_bytes: usize,
    /// The memory's peak bandwidth in bytes a second, where it is known.
    pub bandwidth: Option<f64>,
}

impl DeviceInfo {
    /// What the order of sums depends on.
    #[doc(hidden)]
    pub fn machine(&self) -> Machine {
        let has_clusters = self.target >= Some(90);
        let has_wgmma = has_clusters && self.capability.is_none_or(|it| it == 90);
        Machine { multiprocessors: self.multiprocessors, has_clusters, has_wgmma }
    }
}

/// A queue of work on one back end, and the owner of its tensors.
///
/// Work runs in the order in which it was queued. Clones share the queue, and threads may share a
/// device. Two devices on one card have a stream each, and do not share tensors.
#[derive(Clone)]
pub struct Device {
    pub(crate) shared: Arc<Shared>,
    /// Set on the handle that [`Device::capture`] lends.
    pub(crate) recording: Option<Arc<Mutex<Option<Recording>>>>,
}

pub(crate) struct Shared {
    backend: Backend,
    info: DeviceInfo,
    pub ptx: Ptx,
    pub heap: Arc<Heap>,
    engine: Mutex<Engine>,
    /// Held from the start of a framework's call that waits, until its wait has ended.
    pub waiting_call: Mutex<()>,
}

impl Device {
    /// The first GPU, or the CPU if this machine or this build has none.
    ///
    /// A GPU that is there but cannot be used, say for an old driver, is an error.
    pub fn best(ptx: Ptx) -> Result<Self> {
        match Driver::linked().is_some_and(|driver| (driver.has_card)()) {
            true => Self::cuda(ptx, 0),
            false => Ok(Self::cpu()),
        }
    }

    /// GPU number `index`.
    pub fn cuda(ptx: Ptx, index: usize) -> Result<Self> {
        (Self::driver()?.open)(ptx, index).map(|opened| Self::on_gpu(ptx, opened))
    }

    pub(crate) fn driver() -> Result<&'static Driver> {
        Driver::linked().ok_or_else(|| {
            let message = match Self::has_nvidia_driver() {
                true => {
                    "this build has no cuda back end, though there is an NVIDIA driver: build with `--features cuda`"
                }
                false => {
                    "there is no NVIDIA driver on this machine: install one and build with `--features cuda`, or use the cpu back end"
                }
            };
            Error::new(ErrorKind::Unavailable, message)
        })
    }

    /// Whether this program was built with the feature `cuda`.
    #[doc(hidden)]
    pub fn is_built_for_cuda() -> bool {
        Driver::linked().is_some()
    }

    /// The host's processor.
    pub fn cpu() -> Self {
        Self::on_host(Backend::Cpu, 0)
    }

    /// The emulator, with the limits of an H100.
    pub fn emulator() -> Self {
        Self::emulator_for(90)
    }

    /// The emulator, with the shared memory and the kernels of a card of this compute capability:
    /// 75 for a T4, 80 for an A100, and 86, 89 or 120 for a GeForce card.
    pub fn emulator_for(capability: u32) -> Self {
        Self::on_host(Backend::Emulator, capability)
    }

    fn on_host(backend: Backend, capability: u32) -> Self {
        let info = host::describe(backend, capability);
        let heap = Heap::Host { capacity: info.memory_bytes };
        let heap = Arc::new(heap);
        let engine =
            Engine::new(Queue::Host(backend), heap.clone(), ErrorFlag::Host(Box::default()), false);
        Self::new(backend, info, Ptx::NONE, heap, engine)
    }

    pub(crate) fn on_gpu(ptx: Ptx, opened: Opened) -> Self {
        let (heap, queue) = (Arc::new(Heap::Cuda(opened.pool)), Queue::Cuda(opened.stream));
        let engine = Engine::new(
            queue,
            heap.clone(),
            ErrorFlag::Cuda(opened.error_flag),
            opened.is_borrowed,
        );
        Self::new(Backend::Cuda, opened.info, ptx, heap, engine)
    }

    fn new(backend: Backend, info: DeviceInfo, ptx: Ptx, heap: Arc<Heap>, engine: Engine) -> Self {
        let engine = Mutex::new(engine);
        let shared = Shared { backend, info, ptx, heap, engine, waiting_call: Mutex::new(()) };
        Self { shared: Arc::new(shared), recording: None }
    }

    /// Whether the NVIDIA driver is installed, whatever this build supports.
    #[doc(hidden)]
    pub fn has_nvidia_driver() -> bool {
        ["/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1"]
            .iter()
            .any(|path| Path::new(path).exists())
    }

    /// What runs this device's kernels.
    pub fn backend(&self) -> Backend {
        self.shared.backend
    }

    /// What this device is.
    pub fn info(&self) -> &DeviceInfo {
        &self.shared.info
    }

    /// Waits for all queued work, and reports any that failed or looked up a stray index.
    pub fn synchronize(&self) -> Result<()> {
        self.engine().synchronize()
    }

    /// Gives back the memory that is kept for reuse: dropped tensors' and plans' temporaries.
    pub fn trim_memory(&self) {
        self.engine().drop_temporaries();
        if let Heap::Cuda(pool) = &*self.shared.heap {
            pool.trim();
        }
    }

    /// Queues setting every element of a contiguous `target` to zero.
    pub fn zero<'a, T: Element>(&self, target: impl Into<ViewMut<'a, T>>) -> Result<()> {
        self.fill(&target.into().view, 0)
    }

    /// Queues setting every byte of a contiguous `target`.
    #[doc(hidden)]
    pub fn fill(&self, target: &AnyView, byte: u8) -> Result<()> {
        let (address, bytes) = target.contiguous_on(self, "the tensor to fill")?;
        // SAFETY: the view is contiguous and this device's.
        unsafe {
            self.submit(
                &mut self.engine(),
                &Command::Fill { address, bytes, byte },
                [target.buffer()],
            )
        }
    }

    /// Queues a copy between contiguous tensors of the same length.
    pub fn copy<'a, T: Element>(
        &self,
        source: impl Into<View<'a, T>>,
        target: impl Into<ViewMut<'a, T>>,
    ) -> Result<()> {
        let (source, target) = (source.into().view, target.into().view);
        let (from, bytes) = source.contiguous_on(self, "the source of a copy")?;
        let (to, room) = target.contiguous_on(self, "the target of a copy")?;
        require!(
            bytes == room,
            "cannot copy shape {} into shape {}",
            source.shape(),
            target.shape()
        );
        let buffers = [source.buffer(), target.buffer()];
        // SAFETY: both are contiguous, this device's and equally long; `&mut` keeps them apart.
        unsafe { self.submit(&mut self.engine(), &Command::Copy { from, to, bytes }, buffers) }
    }

    pub(crate) fn engine(&self) -> MutexGuard<'_, Engine> {
        self.shared.engine.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `command`, or records it if this handle is capturing.
    ///
    /// # Safety
    /// The command's addresses are valid for it, and lie in `buffers`.
    #[inline]
    pub(crate) unsafe fn submit<'a>(
        &self,
        engine: &mut Engine,
        command: &Command,
        buffers: impl IntoIterator<Item = &'a Arc<Buffer>>,
    ) -> Result<()> {
        let Some(recording) = &self.recording else {
            engine.captures.note(command);
            // SAFETY: the caller's addresses are valid now, and memory that is dropped later is
            // reused only later in the queue.
            return unsafe { engine.submit(command) };
        };
        engine.load(command)?;
        match &mut *recording.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(recording) => recording.add(command.clone(), buffers),
            None => {
                let message = "this handle's capture has ended: use the device that started it";
                return Err(Error::new(ErrorKind::Input, message));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Device({}: {})", self.backend(), self.info().name)
    }
}

impl Backend {
    /// The name on the command line and in results.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Cpu => "cpu",
            Self::Emulator => "emulator",
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = [Self::Cuda, Self::Cpu, Self::Emulator]
            .into_iter()
            .find(|it| it.name().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| {
            crate::error!(Input, "unknown back end `{text}`: use cuda, cpu or emulator")
        })
    }
}

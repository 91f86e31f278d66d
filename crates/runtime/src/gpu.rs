//! What the runtime asks of a GPU. `kfuse-cuda` answers, and registers itself when it is linked.
//!
//! So the feature `cuda` changes nothing in this crate, nor in the kernel crates that use it.

use std::{
    any::Any,
    ffi::c_void,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::atomic::AtomicU64,
    time::Duration,
};

pub use crate::command::{Command, Launch};
use crate::{DeviceInfo, Ptx, Resources, Result, timing::Method};
pub use kfuse_device::emulator::TensorMap;

/// A back end's entry points.
pub struct Driver {
    /// Whether there is a card, usable or not.
    pub(crate) has_card: fn() -> bool,
    pub(crate) open: fn(Ptx, usize) -> Result<Opened>,
    pub(crate) borrow: Borrow,
    /// Gives a value that, when it is dropped, makes the thread's present context current again.
    pub(crate) keep_context: fn() -> Box<dyn Any>,
}

/// Opens a device over a context and a stream, on the terms of `Device::from_raw`.
type Borrow = unsafe fn(Ptx, *mut c_void, *mut c_void) -> Result<Opened>;

/// Makes a [`Driver`] known to the runtime.
pub struct Linked(pub &'static Driver);

inventory::collect!(Linked);

impl Driver {
    /// # Safety
    /// What `open` and `borrow` return does as the traits of this module say.
    pub const unsafe fn new(
        has_card: fn() -> bool,
        open: fn(Ptx, usize) -> Result<Opened>,
        borrow: Borrow,
        keep_context: fn() -> Box<dyn Any>,
    ) -> Self {
        Self { has_card, open, borrow, keep_context }
    }

    pub(crate) fn linked() -> Option<&'static Self> {
        inventory::iter::<Linked>().next().map(|linked| linked.0)
    }
}

/// Says whether power or heat limits a card's clocks now.
pub type Throttle = Box<dyn Fn() -> bool>;

/// Makes a [`Throttle`] for the card with a PCI bus id, where that can be known.
pub struct ThrottleSource(pub fn(&str) -> Option<Throttle>);

inventory::collect!(ThrottleSource);

/// The [`Throttle`] of the device that `info` describes.
pub fn throttle(info: &DeviceInfo) -> Option<Throttle> {
    inventory::iter::<ThrottleSource>().next()?.0(info.bus_id.as_deref()?)
}

/// What a device on a GPU is made of.
pub struct Opened {
    /// What the card is.
    pub info: DeviceInfo,
    /// Its memory.
    pub pool: Box<dyn Pool>,
    /// Its queue.
    pub stream: Box<dyn Stream>,
    /// Where its kernels report an index that is out of range.
    pub error_flag: Box<dyn MappedWord>,
    /// Whether the context and the stream are another program's.
    pub is_borrowed: bool,
}

/// Something that a [`Stream`] made, and that only it can use.
pub trait Handle: Any + Send + Sync + UnwindSafe + RefUnwindSafe {}

/// A GPU's memory.
pub trait Pool: Send + Sync + UnwindSafe + RefUnwindSafe {
    /// The address of `bytes` that nothing else uses, or `None` if the card is full.
    fn allocate(&self, bytes: usize) -> Result<Option<u64>>;

    /// # Safety
    /// [`Self::allocate`] gave `address` for `bytes`, and no more work will be queued on it.
    unsafe fn release(&self, address: u64, bytes: usize);

    /// Frees all that is kept for reuse.
    fn trim(&self);
}

/// A word of host memory that the GPU can write, by the host's address.
pub trait MappedWord: Send {
    /// The word.
    fn word(&self) -> &AtomicU64;
}

/// A GPU's ordered queue.
pub trait Stream: Send {
    /// Fails if the stream's owner is capturing it, which `what` would break.
    fn refuse_in_capture(&self, what: &str) -> Result<()>;

    /// Compiles the launch's kernel now.
    fn load(&mut self, launch: &Launch) -> Result<()>;

    /// What the launch's kernel takes.
    fn resources(&mut self, launch: &Launch) -> Result<Resources>;

    /// # Safety
    /// The command's addresses are valid for it.
    unsafe fn submit(&mut self, command: &Command) -> Result<()>;

    /// Queues `command` on another program's `stream`.
    ///
    /// # Safety
    /// As for [`Self::submit`], and that stream is a live one of the same context.
    unsafe fn submit_on(&mut self, command: &Command, stream: *mut c_void) -> Result<()>;

    /// Waits for all that is queued.
    fn synchronize(&mut self) -> Result<()>;

    /// Queues a copy of `bytes`, which may change as soon as this returns.
    ///
    /// # Safety
    /// `address` holds as many bytes.
    unsafe fn upload(&mut self, address: u64, bytes: &[u8]) -> Result<()>;

    /// # Safety
    /// As for [`Self::upload`].
    unsafe fn download(&mut self, address: u64, bytes: &mut [u8]) -> Result<()>;

    /// A graph of `commands`. Nothing runs.
    fn compile(&mut self, commands: &[Command]) -> Result<Box<dyn Handle>>;

    /// # Safety
    /// This stream compiled `graph`, and its commands' addresses are still valid.
    unsafe fn replay(&mut self, graph: &dyn Handle) -> Result<()>;

    /// Gets ready to time `iterations` runs of `commands`. Nothing runs.
    fn stopwatch(
        &mut self,
        commands: &[Command],
        method: Method,
        iterations: usize,
    ) -> Result<Box<dyn Handle>>;

    /// Runs `flush`, and then times the commands.
    ///
    /// # Safety
    /// This stream made `stopwatch` for these `commands`, and all their addresses are valid.
    unsafe fn sample(
        &mut self,
        stopwatch: &dyn Handle,
        flush: Option<&Command>,
        commands: &[Command],
    ) -> Result<Duration>;
}

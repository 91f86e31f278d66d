//! Times work between two events on the GPU.

use std::{
    ffi::c_void,
    ptr::null_mut,
    sync::{Arc, mpsc},
    time::Duration,
};

use cust::sys;

use kfuse_runtime::{
    Result,
    gpu::{Command, Handle, Stream as _},
    timing::Method,
};

use super::{
    context::Context,
    status::{driver, raw},
    stream::{CompiledGraph, Stream},
};

/// How long a gate holds at most: a profiler runs each launch at once, and would wait for ever.
const GATE_LIMIT: Duration = Duration::from_millis(200);

pub(crate) struct Stopwatch {
    context: Arc<Context>,
    events: [sys::CUevent; 2],
    method: Method,
    repeated: Option<CompiledGraph>,
    iterations: usize,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Stopwatch {}
// SAFETY: the events are used only under their device's lock.
unsafe impl Sync for Stopwatch {}

impl Handle for Stopwatch {}

impl Stopwatch {
    pub fn new(
        stream: &mut Stream,
        commands: &[Command],
        method: Method,
        iterations: usize,
    ) -> Result<Self> {
        let repeated = (method == Method::Graph).then(|| stream.repeated(commands, iterations));
        let (context, repeated) = (stream.context.clone(), repeated.transpose()?);
        let mut stopwatch = Self { context, events: [null_mut(); 2], method, repeated, iterations };
        stopwatch.context.enter()?;
        for event in &mut stopwatch.events {
            // SAFETY: the pointer is to a field.
            unsafe { driver!(cuEventCreate(event, 0)) }?;
        }
        Ok(stopwatch)
    }

    /// # Safety
    /// These are the stream and the commands that `new` had, and all addresses are valid.
    pub unsafe fn sample(
        &self,
        stream: &mut Stream,
        flush: Option<&Command>,
        commands: &[Command],
    ) -> Result<Duration> {
        self.context.enter()?;
        let ([start, end], handle) = (self.events, self.context.stream);
        let mut milliseconds = 0.0;
        // SAFETY: the caller keeps the commands' memory, and the rest belongs to `self`.
        unsafe {
            // Behind a gate everything is queued before anything starts, so the host's delays stay out.
            let gate = (self.method != Method::Stream).then(|| close_gate(handle)).transpose()?;
            flush.map_or(Ok(()), |flush| stream.submit(flush))?;
            stream.check("an event", raw!(cuEventRecord(start, handle)))?;
            match &self.repeated {
                Some(graph) => stream.replay(graph)?,
                None => (0..self.iterations)
                    .flat_map(|_| commands)
                    .try_for_each(|command| stream.submit(command))?,
            }
            stream.check("an event", raw!(cuEventRecord(end, handle)))?;
            drop(gate);
            stream.synchronize()?;
            driver!(cuEventElapsedTime(&mut milliseconds, start, end))?;
        }
        Ok(Duration::from_secs_f64(f64::from(milliseconds.max(0.0)) / 1e3))
    }
}

/// Holds up `stream` until the sender is dropped.
unsafe fn close_gate(stream: sys::CUstream) -> Result<mpsc::Sender<()>> {
    unsafe extern "C" fn wait(receiver: *mut c_void) {
        // SAFETY: the driver calls this once, with the box from below.
        let _ = unsafe { Box::from_raw(receiver.cast::<mpsc::Receiver<()>>()) }
            .recv_timeout(GATE_LIMIT);
    }
    let (sender, receiver) = mpsc::channel();
    // SAFETY: the caller's stream is valid, and `wait` calls no driver function.
    unsafe {
        driver!(cuLaunchHostFunc(stream, Some(wait), Box::into_raw(Box::new(receiver)).cast()))
    }?;
    Ok(sender)
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        self.context.drain();
        for &event in self.events.iter().filter(|event| !event.is_null()) {
            // SAFETY: this owns the event.
            unsafe { raw!(cuEventDestroy_v2(event)) };
        }
    }
}

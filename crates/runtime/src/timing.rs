//! Times captured work by the device's own clock.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{Graph, Result, command::Command, engine::Queue, gpu::Handle, memory::Buffer};

/// How captured work is issued while it is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Method {
    /// One launch call after another.
    Stream,
    /// From one CUDA graph.
    Graph,
    /// Once, after the cache is flushed.
    Cold,
}

/// Times `iterations` runs of some work, again and again.
pub struct Timer<'a> {
    stopwatch: Option<Box<dyn Handle>>,
    /// Twice the cache's size; filling it evicts everything else.
    flush: Option<Arc<Buffer>>,
    work: &'a Graph,
    iterations: usize,
}

impl<'a> Timer<'a> {
    /// Gets ready to time `work`. On the host every method is the same.
    pub fn new(work: &'a Graph, method: Method, iterations: usize) -> Result<Self> {
        let (device, mut timer) =
            (&work.device, Self { stopwatch: None, flush: None, work, iterations });
        if let Queue::Cuda(stream) = &mut device.engine().queue {
            timer.stopwatch =
                Some(stream.stopwatch(&work.recording.commands, method, iterations)?);
            if method == Method::Cold {
                timer.flush =
                    Some(Buffer::new(&device.shared.heap, 2 * device.info().cache_bytes)?);
            }
        }
        Ok(timer)
    }

    /// The time of all the iterations together.
    pub fn sample(&self) -> Result<Duration> {
        let mut engine = self.work.device.engine();
        if let (Queue::Cuda(stream), Some(stopwatch)) = (&mut engine.queue, &self.stopwatch) {
            let flush = (self.flush.as_ref()).map(|it| Command::Fill {
                address: it.address,
                bytes: it.bytes,
                byte: 0,
            });
            let commands = &self.work.recording.commands;
            // SAFETY: `new` made the stopwatch of these commands, whose memory `work` keeps.
            return unsafe { stream.sample(&**stopwatch, flush.as_ref(), commands) };
        }
        let start = Instant::now();
        (0..self.iterations).try_for_each(|_| self.work.submit_each(&mut engine))?;
        Ok(start.elapsed())
    }
}

/// The host time that the driver's launch calls take for one run of `work`, with none of kfuse's
/// checks. It is the mean of `iterations`, which must be few enough not to fill the queue.
pub fn bare_launch_time(work: &Graph, iterations: u32) -> Result<Duration> {
    let mut engine = work.device.engine();
    engine.synchronize()?;
    let start = Instant::now();
    (0..iterations).try_for_each(|_| work.submit_each(&mut engine))?;
    Ok(start.elapsed() / iterations.max(1))
}

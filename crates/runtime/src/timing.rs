//! Times captured work by the device's own clock.

use std::time::{Duration, Instant};

use crate::{Graph, Result, engine::Queue};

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
    #[cfg(feature = "cuda")]
    stopwatch: Option<crate::cuda::Stopwatch>,
    work: &'a Graph,
    iterations: usize,
}

impl<'a> Timer<'a> {
    /// Gets ready to time `work`. On the host every method is the same.
    #[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
    pub fn new(work: &'a Graph, method: Method, iterations: usize) -> Result<Self> {
        Ok(Self {
            #[cfg(feature = "cuda")]
            stopwatch: match &mut work.device.engine().queue {
                Queue::Cuda(stream) => {
                    Some(crate::cuda::Stopwatch::new(stream, work, method, iterations)?)
                }
                Queue::Host(_) => None,
            },
            work,
            iterations,
        })
    }

    /// The time of all the iterations together.
    pub fn sample(&self) -> Result<Duration> {
        let mut engine = self.work.device.engine();
        match &mut engine.queue {
            #[cfg(feature = "cuda")]
            Queue::Cuda(stream) if let Some(stopwatch) = &self.stopwatch => {
                stopwatch.sample(stream, self.work, self.iterations)
            }
            #[cfg(feature = "cuda")]
            Queue::Cuda(_) => unreachable!("a GPU's timer has a stopwatch"),
            Queue::Host(_) => {
                let start = Instant::now();
                (0..self.iterations).try_for_each(|_| self.work.submit_each(&mut engine))?;
                Ok(start.elapsed())
            }
        }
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

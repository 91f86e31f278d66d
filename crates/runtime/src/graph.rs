//! Recording a sequence of calls, to replay it with one.

use std::{
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

use rustc_hash::FxHashMap;

use crate::{Device, Result, command::Command, engine::Engine, memory::Buffer, require};

#[derive(Default)]
pub(crate) struct Recording {
    pub commands: Vec<Command>,
    /// Keeps alive all that the commands point at.
    buffers: FxHashMap<usize, Arc<Buffer>>,
}

impl Recording {
    pub fn add<'a>(
        &mut self,
        command: Command,
        buffers: impl IntoIterator<Item = &'a Arc<Buffer>>,
    ) {
        self.commands.push(command);
        self.buffers.extend(
            buffers.into_iter().map(|buffer| (Arc::as_ptr(buffer) as usize, buffer.clone())),
        );
    }
}

/// Captured work. On a GPU it is a CUDA graph, so a replay costs one launch call.
///
/// It works on the tensors that were captured, and keeps their memory alive. Give it new inputs
/// with [`Tensor::write`](crate::Tensor::write); numbers passed by value stay as they were.
pub struct Graph {
    #[cfg(feature = "cuda")]
    pub(crate) compiled: Option<crate::cuda::CompiledGraph>,
    pub(crate) device: Device,
    pub(crate) recording: Recording,
}

impl Device {
    /// Records the work that `calls` queues on the handle that it is given, and runs none of it.
    ///
    /// Returns the graph and whatever `calls` returns. Outputs made during the capture hold zeros
    /// until the first replay. Creating, writing and reading a tensor happen at once, uncaptured.
    pub fn capture<T>(&self, calls: impl FnOnce(&Device) -> Result<T>) -> Result<(Graph, T)> {
        require!(self.recording.is_none(), "captures do not nest: make the calls on this handle");
        let recording = Arc::new(Mutex::new(Some(Recording::default())));
        let outcome =
            calls(&Self { shared: self.shared.clone(), recording: Some(recording.clone()) });
        let recording = recording.lock().unwrap_or_else(PoisonError::into_inner).take();
        let (value, recording) = (outcome?, recording.unwrap_or_default());
        let graph = Graph {
            #[cfg(feature = "cuda")]
            compiled: match &mut self.engine().queue {
                crate::engine::Queue::Cuda(stream) => Some(stream.compile(&recording.commands, 1)?),
                crate::engine::Queue::Host(_) => None,
            },
            device: self.clone(),
            recording,
        };
        Ok((graph, value))
    }
}

impl Graph {
    /// Queues the captured work.
    pub fn replay(&self) -> Result<()> {
        let mut engine = self.device.engine();
        #[cfg(feature = "cuda")]
        if let (crate::engine::Queue::Cuda(stream), Some(compiled)) =
            (&mut engine.queue, &self.compiled)
        {
            // SAFETY: the recording keeps the memory of the commands that were compiled.
            return unsafe { stream.replay(compiled) };
        }
        self.submit_each(&mut engine)
    }

    /// The number of kernels that a replay runs.
    pub fn launches(&self) -> usize {
        self.recording
            .commands
            .iter()
            .filter(|command| matches!(command, Command::Launch(_)))
            .count()
    }

    /// The bytes that a replay must move: each array, once for each kernel that reads or writes it.
    pub fn bytes(&self) -> usize {
        let bytes = self.recording.commands.iter().map(|command| match command {
            Command::Launch(launch) => launch.traffic,
            Command::Copy { bytes, .. } => 2 * bytes,
            Command::Fill { .. } => 0,
        });
        bytes.sum()
    }

    pub(crate) fn submit_each(&self, engine: &mut Engine) -> Result<()> {
        // SAFETY: each command was valid when recorded, and the recording keeps its memory.
        self.recording.commands.iter().try_for_each(|command| unsafe { engine.submit(command) })
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Graph({} launches on {:?})", self.launches(), self.device)
    }
}

//! Recording a sequence of calls, to replay it with one.

use std::{
    fmt,
    sync::{Arc, Mutex, PoisonError},
    thread::{self, ThreadId},
};

use rustc_hash::FxHashMap;

use crate::{
    Device, Result,
    command::Command,
    engine::{Engine, Queue},
    memory::Buffer,
    note, require,
};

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

/// Each thread that is capturing, and the work that it has run meanwhile on a handle that is not.
#[derive(Default)]
pub(crate) struct OpenCaptures(Vec<(ThreadId, usize)>);

impl OpenCaptures {
    /// Making a tensor fills it, so a fill does not count.
    #[inline]
    pub fn note(&mut self, command: &Command) {
        if !self.0.is_empty() && !matches!(command, Command::Fill { .. }) {
            self.innermost().into_iter().for_each(|index| self.0[index].1 += 1);
        }
    }

    fn innermost(&self) -> Option<usize> {
        self.0.iter().rposition(|&(owner, _)| owner == thread::current().id())
    }
}

/// Captured work. On a GPU it is a CUDA graph, so a replay costs one launch call.
///
/// It works on the tensors that were captured, and keeps their memory alive. Give it new inputs
/// with [`Tensor::write`](crate::Tensor::write); numbers passed by value stay as they were.
pub struct Graph {
    pub(crate) compiled: Option<Box<dyn crate::gpu::Handle>>,
    pub(crate) device: Device,
    pub(crate) recording: Recording,
}

impl Device {
    /// Records the work that `calls` queues on the handle that it is given, and runs none of it.
    ///
    /// Returns the graph and whatever `calls` returns. Outputs made during the capture hold zeros
    /// until the first replay. Creating, writing and reading a tensor happen at once, uncaptured.
    ///
    /// Calls on any other handle run at once. That is an error if it leaves the graph empty, and
    /// otherwise gets a warning.
    pub fn capture<T>(&self, calls: impl FnOnce(&Device) -> Result<T>) -> Result<(Graph, T)> {
        require!(self.recording.is_none(), "captures do not nest: make the calls on this handle");
        let recording = Arc::new(Mutex::new(Some(Recording::default())));
        self.engine().captures.0.push((thread::current().id(), 0));
        let outcome =
            calls(&Self { shared: self.shared.clone(), recording: Some(recording.clone()) });
        let missed = {
            let captures = &mut self.engine().captures;
            captures.innermost().map_or(0, |index| captures.0.remove(index).1)
        };
        let recording = recording.lock().unwrap_or_else(PoisonError::into_inner).take();
        let (value, recording) = (outcome?, recording.unwrap_or_default());
        let remedy =
            "make the calls on the closure's own handle, as in `device.capture(|device| …)`";
        require!(
            missed == 0 || !recording.commands.is_empty(),
            "the graph is empty, since its calls ran at once on the outer handle: {remedy}"
        );
        if missed > 0 {
            note!(
                "kfuse: warning: {missed} launches ran on the outer handle, and are not in the graph: {remedy}"
            );
        }
        let graph = Graph {
            compiled: match &mut self.engine().queue {
                Queue::Cuda(stream) => Some(stream.compile(&recording.commands)?),
                Queue::Host(_) => None,
            },
            device: self.clone(),
            recording,
        };
        Ok((graph, value))
    }

    /// Whether this is the handle of a capture, whose work is recorded and not run.
    ///
    /// A replay is safe, and tensors may be written before it. So a safe function that checks what
    /// a tensor holds, and then trusts that in an `unsafe` launch, must refuse such a handle.
    pub fn is_capturing(&self) -> bool {
        self.recording.is_some()
    }
}

impl Graph {
    /// Queues the captured work.
    pub fn replay(&self) -> Result<()> {
        let mut engine = self.device.engine();
        if let (Queue::Cuda(stream), Some(compiled)) = (&mut engine.queue, &self.compiled) {
            // SAFETY: the recording keeps the memory of the commands that were compiled.
            return unsafe { stream.replay(&**compiled) };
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
            Command::Fill { .. } | Command::Upload { .. } => 0,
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

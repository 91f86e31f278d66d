//! What a call would launch, worked out with no tensors.

use kfuse_device::emulator::Geometry;
use kfuse_plan::{Passing, Sizes, Source, Traversal};

use super::{
    Request,
    product::Factors,
    schedule::Schedule,
    space::{Operands, Place},
    whole::{self, Lines},
};
use crate::{
    Code, Device, DeviceInfo, Layout, Result, Shape, command::Launch, resources::Resources,
};

/// One launch of a plan, on contiguous and aligned operands.
#[derive(Clone, Copy, Debug)]
pub struct Described {
    /// The kernel.
    pub code: &'static Code,
    /// The shape of its launch.
    pub geometry: Geometry,
    /// The bytes that it must move.
    pub bytes: usize,
    /// Whether it gains from more warps.
    pub is_streaming: bool,
}

impl Request {
    /// The launches for these `sizes` on a device like `info`. The plan is not `Auto`.
    pub fn describe(&self, info: &DeviceInfo, sizes: &Sizes) -> Result<Vec<Described>> {
        let (program, facts) = (self.pipeline.program(), self.pipeline.facts(self.precision)?);
        let (graph, full) = (&program.graph, &*sizes.full);
        let size = |id: usize| graph.values[id].storage.dtype(self.precision).size();
        let places = graph.values.iter().enumerate().map(|(id, value)| match value.source {
            Source::Position(position) => Place::position(position, full),
            Source::Input(Passing::ByValue) => Ok(Place::default()),
            _ => {
                let layout = Layout::contiguous(Shape::new(sizes.shape(graph, id))?);
                Ok(Place::new(0, &layout, size(id), value.extent, full))
            }
        });
        let places: Vec<Place> = places.collect::<Result<_>>()?;
        let steps = self.grouping()?.steps.iter().map(|step| {
            let (kernel, facts) = (&program.kernels[step.kernel], &facts[step.kernel]);
            let places: Vec<&Place> = kernel.operands().map(|value| &places[value]).collect();
            let mut operands =
                Operands::new(full, facts.traversal.domain(), facts.keeps_columns, &places)?;
            let mut factors = None;
            if let Traversal::Product(stage) = kernel.traversal {
                let mut lines = whole::of_stage(graph, stage)
                    .map(|(id, need)| Lines::packed(0, sizes.shape(graph, id), size(id), need));
                let lines = std::array::from_fn(|_| lines.next().unwrap_or_default());
                factors = Some(Factors { dimensions: *sizes.product(stage), lines });
            }
            let schedule =
                facts.schedule(&mut operands, full, factors.as_ref(), info, self.tuning)?;
            let bytes = kernel.bytes(graph, self.precision, sizes);
            let Schedule { code, geometry, is_streaming, .. } = schedule;
            Ok(Described { code, geometry, bytes, is_streaming })
        });
        steps.collect()
    }
}

impl Described {
    /// What the driver says that this launch takes; `None` on the host.
    pub fn resources(&self, device: &Device) -> Result<Option<Resources>> {
        device.engine().resources(&Launch {
            geometry: self.geometry,
            is_streaming: self.is_streaming,
            ..Launch::new(self.code, self.code.entry)
        })
    }
}

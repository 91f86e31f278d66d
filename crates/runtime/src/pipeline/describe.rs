//! What a call would launch, worked out with no tensors.

use kfuse_device::emulator::Geometry;
use kfuse_plan::{Passing, Source};

use super::{
    Request,
    execute::place,
    space::{Operands, Place},
};
use crate::{
    Code, Device, DeviceInfo, Layout, Result, Shape,
    command::{Launch, Resources},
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
}

impl Request {
    /// The launches for the shape `full` on a device like `info`. The plan is not `Auto`.
    pub fn describe(&self, info: &DeviceInfo, full: &Shape) -> Result<Vec<Described>> {
        let (program, facts) = (self.pipeline.program(), self.pipeline.facts(self.precision)?);
        let places = program.graph.values.iter().map(|value| {
            let layout = Layout::contiguous(Shape::new(value.extent.shape(full))?);
            Ok(match value.source {
                Source::Input(Passing::ByValue) => Place::default(),
                _ => place(
                    0,
                    &layout,
                    value.storage.dtype(self.precision).size(),
                    value.extent,
                    full,
                ),
            })
        });
        let places: Vec<Place> = places.collect::<Result<_>>()?;
        let steps = self.grouping()?.steps.iter().map(|step| {
            let (kernel, facts) = (&program.kernels[step.kernel], &facts[step.kernel]);
            let places: Vec<&Place> = kernel.operands().map(|value| &places[value]).collect();
            let mut operands =
                Operands::new(full, facts.traversal.domain(), facts.keeps_columns, &places)?;
            let geometry = facts.schedule(&mut operands, full, info, self.tuning)?.geometry;
            Ok(Described {
                code: facts.code,
                geometry,
                bytes: places.iter().map(|place| place.distinct * place.size).sum(),
            })
        });
        steps.collect()
    }
}

impl Described {
    /// What the driver says that this launch takes; `None` on the host.
    pub fn resources(&self, device: &Device) -> Result<Option<Resources>> {
        device.engine().resources(&Launch {
            geometry: self.geometry,
            ..Launch::new(self.code, self.code.entry)
        })
    }
}

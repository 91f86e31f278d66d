//! What a call would launch and set aside, worked out with no tensors.

use kfuse_device::emulator::Geometry;
use kfuse_plan::Sizes;

use super::{
    Request,
    locations::{Location, Locations},
    schedule::Schedule,
};
use crate::{Code, Device, DeviceInfo, Result, command::Launch, resources::Resources};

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

/// What a plan needs beside its operands and its outputs, when those are contiguous and aligned.
#[derive(Clone, Copy, Debug)]
pub struct Scratch {
    /// The bytes of its temporaries and copies.
    pub bytes: usize,
    /// The launches that copy a view, a table or a factor into the layout that a kernel needs.
    pub copies: usize,
}

impl Request {
    fn locate<'a>(&self, sizes: &'a Sizes) -> Result<(Locations<'a, Sizes>, usize)> {
        let mut locations = Locations::new(self.pipeline, self.precision, sizes)?;
        for (location, shape) in locations.values.iter_mut().zip(&sizes.values) {
            *location = Location::contiguous(0, shape)?;
        }
        let bytes = locations.place_temporaries(self.grouping()?, 0, |_| false)?
            + locations.place_derived(0)?;
        Ok((locations, bytes))
    }

    /// The scratch for these `sizes`. The plan is not `Auto`.
    pub fn scratch(&self, sizes: &Sizes) -> Result<Scratch> {
        let (locations, bytes) = self.locate(sizes)?;
        Ok(Scratch { bytes, copies: locations.repackings.len() })
    }

    /// The launches for these `sizes` on a device like `info`, but for copies. The plan is not `Auto`.
    pub fn describe(&self, info: &DeviceInfo, sizes: &Sizes) -> Result<Vec<Described>> {
        let (program, facts) = (self.pipeline.program(), self.pipeline.facts(self.precision)?);
        let (locations, _) = self.locate(sizes)?;
        let steps = self.grouping()?.steps.iter().map(|step| {
            let kernel = &program.kernels[step.kernel];
            let (_, Schedule { code, geometry, is_streaming, .. }) =
                locations.target(kernel)?.schedule(&facts[step.kernel], info, self.tuning)?;
            let bytes = kernel.bytes(&program.graph, self.precision, sizes);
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

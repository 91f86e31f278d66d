//! What a call would launch and set aside, worked out with no tensors.

use kfuse_device::emulator::Geometry;
use kfuse_plan::{JoinKind, Sizes};

use super::{
    Request,
    joins::Taken,
    locations::{Location, Locations},
    target::Setting,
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
    /// The plan's first step that it runs, and how many it runs.
    pub steps: (usize, usize),
    /// The join that it is part of.
    pub join: Option<JoinKind>,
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
    fn locate<'a>(
        &self,
        info: &DeviceInfo,
        sizes: &'a Sizes,
    ) -> Result<(Locations<'a, Sizes>, Taken, usize)> {
        let joins = self.joins(self.grouping()?, info, sizes, |_| false);
        let mut locations = Locations::new(self.pipeline, self.precision, sizes)?;
        for (id, shape) in
            sizes.values.iter().enumerate().filter(|it| !self.is_never_stored(&joins, it.0))
        {
            locations.values[id] = Location::contiguous(0, shape)?;
        }
        let temporaries = locations
            .place_temporaries(self.grouping()?, 0, |it| self.is_never_stored(&joins, it))?;
        self.place_permuted(&mut locations, &joins)?;
        let bytes = temporaries + locations.place_derived(0)?;
        Ok((locations, joins, bytes))
    }

    /// The scratch for these `sizes`. The plan is not `Auto`.
    pub fn scratch(&self, info: &DeviceInfo, sizes: &Sizes) -> Result<Scratch> {
        let (locations, _, bytes) = self.locate(info, sizes)?;
        Ok(Scratch { bytes, copies: locations.repackings.len() })
    }

    /// The launches for these `sizes` on a device like `info`, but for copies. The plan is not `Auto`.
    pub fn describe(&self, info: &DeviceInfo, sizes: &Sizes) -> Result<Vec<Described>> {
        let (program, facts) = (self.pipeline.program(), self.pipeline.facts(self.precision)?);
        let (locations, joins, _) = self.locate(info, sizes)?;
        let setting = Setting {
            info,
            threads: self.tuning.threads,
            report: (0, self.pipeline),
            is_joined: false,
        };
        let (graph, mut all) = (&program.graph, Vec::<Described>::new());
        let bytes = |kernel: usize| program.kernels[kernel].bytes(graph, self.precision, sizes);
        for (number, step) in self.grouping()?.steps.iter().enumerate() {
            if let Some(&(_, index)) = joins.iter().find(|it| it.0 == number) {
                let launches = self.joined(&locations, index, setting)?;
                let steps = program.joins[index].kernels.len() / launches.len().max(1);
                for (first, launch) in (number..).zip(launches) {
                    let moved: usize = launch.parts.iter().map(|part| part.target.bytes()).sum();
                    all.push(Described {
                        code: launch.code,
                        geometry: launch.geometry,
                        bytes: moved.saturating_add_signed(-launch.spared_bytes),
                        is_streaming: launch.parts.iter().all(|part| part.draft.is_streaming),
                        steps: (first, steps),
                        join: Some(program.joins[index].kind),
                    });
                }
            }
            if all.last().is_none_or(|it| it.steps.0 + it.steps.1 <= number) {
                let compiled = &facts[step.kernel];
                let part = locations
                    .target(&program.kernels[step.kernel])?
                    .part(&compiled.facts, setting)?;
                all.push(Described {
                    code: compiled.entry(&part.draft, info),
                    geometry: part.geometry(),
                    bytes: bytes(step.kernel),
                    is_streaming: part.draft.is_streaming,
                    steps: (number, 1),
                    join: None,
                });
            }
        }
        Ok(all)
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

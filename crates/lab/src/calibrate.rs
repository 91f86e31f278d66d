//! Measures a GPU's profile with three plain pipelines: a copy, a chain of FMAs, and a sum.

use kfuse_plan::{Precision, Profile};
use kfuse_runtime::{Device, Pipeline, Plan, Result, Shape, error, timing::Method};

use crate::{
    Subject,
    bench::sampling::{Rule, Summary},
    inputs::Case,
    loaded::Loaded,
};

/// The turns of the loop in `kfuse`'s arithmetic probe.
const PROBE_OPERATIONS: f64 = 256.0;

pub(crate) fn measure(device: &Device) -> Result<Profile> {
    let time = |probe: &str, elements: usize, method: Method| {
        let pipeline = Pipeline::built_in(probe)
            .ok_or_else(|| error!(Fault, "this program lacks kfuse's own pipelines"))?;
        let variant = Subject::from(pipeline).variant(Precision::F32)?;
        let mut loaded =
            Loaded::new(device, &variant, &Case::typical(Shape::new(&[elements])?, 1))?;
        let (work, ()) = device.capture(|device| loaded.enqueue(device, Plan::Fused, &[]))?;
        let (samples, _) = Rule::FULL.race(&mut [Rule::FULL.contender(&work, method)?])?;
        Ok(Summary::of(&samples[0]).median)
    };
    let info = device.info();
    let kernel_us = time("copy", 1024, Method::Graph)?;
    // So many units in each element, over the time beyond the kernel's latency.
    let rate = |probe: &str, elements: usize, units: f64| -> Result<f64> {
        Ok(units * elements as f64
            / (time(probe, elements, Method::Graph)? - kernel_us).max(1e-3)
            / 1e3)
    };
    let (in_one_block, in_several) =
        (time("sum", 1024, Method::Graph)?, time("sum", 65_536, Method::Graph)?);
    Ok(Profile {
        source: "measured".into(),
        // Each array is four times the cache; then both together are a third of it.
        memory_gb_per_s: rate("copy", info.cache_bytes, 8.0)?,
        cache_gb_per_s: rate("copy", info.cache_bytes / 24, 8.0)?,
        giga_operations_per_s: rate("arithmetic", info.multiprocessors << 17, PROBE_OPERATIONS)?,
        call_us: time("copy", 1024, Method::Stream)?,
        kernel_us,
        round_us: (in_one_block - kernel_us).max(0.01),
        atomic_us: (in_several - in_one_block).max(0.01),
        ..Profile::estimate(
            &info.name,
            info.capability.unwrap_or(90),
            info.multiprocessors,
            info.cache_bytes,
            1.0,
        )
    })
}

//! Checks and times a hand-written kernel, and the one that it is set against.

use kfuse_runtime::{
    Result, Shape,
    gpu::Throttle,
    harness::{Harness, Operand, Trial},
};

use super::{Bench, case::relate_to_memory, sampling::Contender, shape_name};
use crate::{
    KernelCheck,
    check::kernel::{check_case, rival, usual_sizes},
    results::{Row, Run},
};

/// The style of such a kernel's rows.
pub(crate) const STYLE: &str = "kernel";

/// What stands for a kernel's precision: its instance, or else the type of its first array.
pub(crate) fn precision_name(harness: &Harness) -> &'static str {
    let operands =
        harness.setup(&usual_sizes(harness)).map_or(Vec::new(), |(_, operands)| operands);
    match harness.description().instance {
        "" => operands.iter().find_map(Operand::array).map_or("", |array| array.dtype.name()),
        instance => instance,
    }
}

impl Bench<'_> {
    pub(super) fn measure_kernel(
        &self,
        harness: &'static Harness,
        sizes: Shape,
        run: &Run,
        throttle: Option<&Throttle>,
    ) -> Result<Vec<Row>> {
        let (device, name) = (self.device, harness.description().name);
        // A reference may be far too slow for the sizes that are timed.
        KernelCheck::new(name).cases(0).seed(run.seed).run_instance(harness, device)?;
        check_case((harness, &sizes), device, run.seed, false)?;

        let (mut works, mut rows) = (Vec::new(), Vec::new());
        for kernel in rival(harness)?.into_iter().chain([harness]) {
            let trial = Trial::new((kernel, &sizes), device, run.seed, 0)?;
            works.push(device.capture(|device| trial.enqueue(device))?.0);
            rows.push(Row {
                backend: device.backend().to_string(),
                op: name.to_owned(),
                style: STYLE.to_owned(),
                precision: precision_name(harness).to_owned(),
                shape: shape_name(&sizes),
                plan: kernel.description().name.to_owned(),
                launches: 1,
                bytes: kernel.describe(&sizes)?.bytes,
                ..Row::default()
            });
        }
        let mut timed = Vec::new();
        for &method in &self.methods {
            let contenders = works.iter().map(|work| self.rule.contender(work, method));
            let mut contenders: Vec<Contender> = contenders.collect::<Result<_>>()?;
            let mut finished = self.race(method, &mut contenders, &rows, throttle)?;
            if let [other, own] = &mut finished[..] {
                own.speedup = Some(other.median_us / own.median_us);
            }
            finished.iter_mut().for_each(|row| relate_to_memory(row, run));
            timed.extend(finished);
        }
        Ok(timed)
    }
}

//! Finds the fastest plan, launch shape and register cap for one case.

use kfuse_runtime::{Backend, Device, Graph, Plan, Result, Shape, timing::Method, tuning::Tuning};

use crate::{
    bench::sampling::{Rule, Summary},
    check::equivalence,
    inputs::Case,
    loaded::Loaded,
    subject::Variant,
};

/// A setting must win by this much to replace the default, so that noise stores nothing odd.
const MARGIN: f64 = 0.99;

#[derive(Clone, Copy)]
pub(crate) struct Timed {
    pub plan: Plan,
    pub tuning: Tuning,
    pub median_us: f64,
}

/// The best plan as it comes, and the same at its best. Tuning uses inputs of its own.
pub(crate) fn search(
    device: &Device,
    variant: &Variant,
    shape: Shape,
    rule: Rule,
) -> Result<(Timed, Timed)> {
    let mut loaded = Loaded::new(device, variant, &Case::typical(shape, 1))?;
    loaded.reset(device, Plan::Unfused)?;
    loaded.enqueue(device, Plan::Unfused, &[])?;
    let baseline = loaded.results()?;
    let is_gpu = device.backend() == Backend::Cuda;

    let mut race = |candidates: Vec<(Plan, Tuning)>| -> Result<Vec<Timed>> {
        let checked = candidates.iter().map(|&(plan, tuning)| {
            loaded.tuning = tuning;
            let (work, ()) = device.capture(|device| loaded.enqueue(device, plan, &[]))?;
            loaded.reset(device, plan)?;
            work.replay()?;
            equivalence::check(&loaded, plan, &baseline, &loaded.results()?).map(|()| work)
        });
        let works: Vec<Graph> = checked.collect::<Result<_>>()?;
        // A graph shows the kernels alone; fewer launches also never lose in a stream.
        let contenders = works
            .iter()
            .map(|work| rule.contender(work, if is_gpu { Method::Graph } else { Method::Stream }));
        let (samples, _) = rule.race(&mut contenders.collect::<Result<Vec<_>>>()?)?;
        let timed = candidates.into_iter().zip(samples);
        Ok(timed
            .map(|((plan, tuning), samples)| Timed {
                plan,
                tuning,
                median_us: Summary::of(&samples).median,
            })
            .collect())
    };
    let fastest = |timed: &[Timed], default: usize| {
        let best = timed.iter().min_by(|a, b| a.median_us.total_cmp(&b.median_us));
        *best
            .filter(|best| best.median_us < MARGIN * timed[default].median_us)
            .unwrap_or(&timed[default])
    };
    let plain = fastest(
        &race(variant.subject.plans().into_iter().map(|plan| (plan, Tuning::default())).collect())?,
        1,
    );
    if !is_gpu {
        return Ok((plain, plain));
    }
    let shapes = [None, Some(64), Some(128), Some(256), Some(512)]
        .map(|threads| Tuning { threads, registers: None });
    let caps = [32, 40, 64, 128].map(|cap| Tuning { threads: None, registers: Some(cap) });
    let timed = race(shapes.into_iter().chain(caps).map(|tuning| (plain.plan, tuning)).collect())?;
    Ok((timed[0], fastest(&timed, 0)))
}

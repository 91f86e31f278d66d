//! Checks every element of one case, then times its plans.

use kfuse_plan::{Precision, cost};
use kfuse_runtime::{
    Backend, Device, Graph, Plan, Result, Shape, Tensor, error, gpu::Throttle, timing::Method,
    tuning::Tuning,
};

use super::{
    Bench, method_name,
    peer::LoadedPeer,
    sampling::{Contender, Stop, Summary},
    shape_name,
};
use crate::{
    Agreement,
    array::ensure_room,
    check::{
        accuracy::{self, Accuracy},
        equivalence, refuse_vacuous,
    },
    inputs::Case,
    loaded::Loaded,
    results::{Row, Run},
    subject::Variant,
    tune,
};

/// A plan that has passed its checks.
struct Checked {
    plan: Plan,
    work: Graph,
    accuracy: Option<Accuracy>,
}

impl Bench<'_> {
    /// Times a copy between two tensors, which is the limit for work that is bound by memory.
    pub(super) fn copy(&self, throttle: Option<&Throttle>) -> Result<Row> {
        let (device, shape) = (self.device, [self.copy_elements]);
        ensure_room(4 * self.copy_elements)?;
        let noise: Vec<u32> =
            (0..self.copy_elements as u32).map(|index| index.wrapping_mul(0x9e37_79b9)).collect();
        let (source, mut target) =
            (Tensor::from_slice(device, &shape, &noise)?, Tensor::zeros(device, &shape)?);
        let (work, ()) = device.capture(|device| device.copy(&source, &mut target))?;
        let mut row = Row {
            op: "copy".into(),
            style: "limit".into(),
            plan: "copy".into(),
            bytes: work.bytes(),
            ..Row::default()
        };
        (row.backend, row.precision, row.shape) =
            (device.backend().to_string(), "f32".into(), shape_name(&shape));
        let contenders = &mut [self.rule.contender(&work, Method::Stream)?];
        Ok(self.race(Method::Stream, contenders, &[row], throttle)?.remove(0))
    }

    pub(super) fn measure(
        &self,
        variant: &Variant,
        shape: Shape,
        run: &Run,
        throttle: Option<&Throttle>,
    ) -> Result<Vec<Row>> {
        refuse_too_large(self.device, variant, shape)?;
        let mut settings: Vec<_> =
            variant.subject.plans().into_iter().map(|plan| (plan, Tuning::default())).collect();
        let untuned = settings.len();
        if self.tunes && variant.subject.pipeline().is_some() {
            let (_, best) = tune::search(self.device, variant, shape, self.rule)?;
            settings.push((best.plan, best.tuning));
        }
        let mut loaded = Loaded::new(self.device, variant, &Case::typical(shape, run.seed))?;
        let plans = self.check(&mut loaded, &settings)?;
        let mut rows: Vec<Row> =
            plans.iter().map(|checked| self.describe(&loaded, checked)).collect();
        rows[untuned..].iter_mut().for_each(|row| row.plan = Plan::Auto.to_string());

        let has_peers =
            self.device.backend() == Backend::Cpu && variant.precision == Precision::F32;
        let peers = self.peers.iter().filter(|peer| has_peers && peer.op == variant.subject.name());
        let mut peers: Vec<LoadedPeer> = peers.map(|peer| LoadedPeer::new(peer, &loaded)).collect();
        for peer in &mut peers {
            let error = accuracy::check(&loaded, Plan::Fused, &[peer.result()?])?
                .map(|accuracy| accuracy.error);
            rows.push(Row { backend: peer.peer.name.clone(), error, ..rows[1].clone() });
        }

        let flops: f64 = loaded.sizes.products.iter().map(|(_, product)| product.flops()).sum();
        let mut timed = Vec::new();
        for &method in &self.methods {
            let contenders = plans.iter().map(|checked| self.rule.contender(&checked.work, method));
            let mut contenders: Vec<Contender> = contenders.collect::<Result<_>>()?;
            for peer in &mut peers {
                let iterations = self.rule.iterations(peer.time(1));
                contenders.push(Contender {
                    sample: Box::new(move || Ok(peer.time(iterations))),
                    iterations,
                });
            }
            let mut finished = self.race(method, &mut contenders, &rows, throttle)?;
            let unfused = finished[0].median_us;
            for row in &mut finished {
                row.speedup = Some(unfused / row.median_us);
                relate_to_memory(row, run);
                row.tflop_per_s = (flops > 0.0).then_some(flops / row.median_us / 1e6);
            }
            add_predictions(&mut finished, &loaded, method, run);
            timed.extend(finished);
        }
        Ok(timed)
    }

    fn check(&self, loaded: &mut Loaded, settings: &[(Plan, Tuning)]) -> Result<Vec<Checked>> {
        let variant = loaded.variant;
        let (mut checked, mut baseline) = (Vec::<Checked>::new(), Vec::new());
        for &(plan, tuning) in settings {
            loaded.tuning = tuning;
            let (work, ()) = self.device.capture(|device| loaded.enqueue(device, plan, &[]))?;
            loaded.reset(self.device, plan)?;
            work.replay()?;
            let results = loaded.results()?;
            match checked.is_empty() {
                true => refuse_vacuous(variant, &results)?,
                false => equivalence::check(loaded, plan, &baseline, &results)?,
            }
            let accuracy = match checked.first() {
                Some(unfused) if variant.subject.agreement() == Agreement::Bits => unfused.accuracy,
                _ => accuracy::check(loaded, plan, &results)?,
            };
            if checked.is_empty() {
                baseline = results;
            }
            checked.push(Checked { plan, work, accuracy });
        }
        Ok(checked)
    }

    fn describe(&self, loaded: &Loaded, Checked { plan, work, accuracy }: &Checked) -> Row {
        let Variant { subject, precision, .. } = loaded.variant;
        Row {
            backend: self.device.backend().to_string(),
            op: subject.name().to_owned(),
            style: subject.style().to_owned(),
            precision: precision.to_string(),
            shape: shape_name(&loaded.shape),
            plan: plan.to_string(),
            launches: work.launches(),
            bytes: work.bytes(),
            error: accuracy.map(|accuracy| accuracy.error),
            notes: accuracy
                .filter(|accuracy| accuracy.is_inaccurate)
                .map(|_| "inaccurate".into())
                .into_iter()
                .collect(),
            ..Row::default()
        }
    }

    /// Completes a copy of each of `rows` with its contender's times.
    pub(crate) fn race(
        &self,
        method: Method,
        contenders: &mut [Contender],
        rows: &[Row],
        throttle: Option<&Throttle>,
    ) -> Result<Vec<Row>> {
        let (samples, stop) = self.rule.race(contenders)?;
        let is_throttled = throttle.is_some_and(|is_active| is_active());
        let rows =
            rows.iter().zip(samples).zip(contenders).map(|((row, samples_us), contender)| {
                let Summary { median, low, high } = Summary::of(&samples_us);
                Row {
                    method: method_name(method).into(),
                    median_us: median,
                    low_us: low,
                    high_us: high,
                    gb_per_s: row.bytes as f64 / median / 1e3,
                    iterations: contender.iterations,
                    stopped_by: if stop == Stop::Noise { "noise" } else { "budget" }.into(),
                    notes: row
                        .notes
                        .iter()
                        .cloned()
                        .chain(is_throttled.then(|| "throttled".into()))
                        .collect(),
                    samples_us,
                    ..row.clone()
                }
            });
        Ok(rows.collect())
    }
}

/// Compares a row with the copy where the cache cannot help it, and labels it where the cache did.
pub(super) fn relate_to_memory(row: &mut Row, run: &Run) {
    let is_beyond_cache = row.bytes >= 4 * run.cache_bytes;
    row.copy_share = run.copy_gb_per_s.filter(|_| is_beyond_cache).map(|copy| row.gb_per_s / copy);
    let limit = run.peak_gb_per_s.or(run.copy_gb_per_s.filter(|_| !is_beyond_cache));
    if limit.is_some_and(|limit| row.gb_per_s > limit) {
        row.notes.push("cache".into());
    }
}

/// The host's allocator promises more than it has, so this asks before anything is touched.
pub(crate) fn refuse_too_large(device: &Device, variant: &Variant, shape: Shape) -> Result<()> {
    let case = Case::typical(shape, 1);
    let operands = case.fillings(variant)?.iter().map(|it| it.room * it.dtype.size()).sum();
    // Room for two temporaries, and for two plans' results on the host.
    let spare = 4 * 4 * case.sizes(variant)?.largest().iter().product::<usize>();
    let host = Device::cpu().info().memory_bytes;
    let (needed, limit) = match device.backend() {
        Backend::Cuda if operands > device.info().memory_bytes => {
            (operands, device.info().memory_bytes)
        }
        Backend::Cuda => (spare, host),
        _ => (operands + spare, host),
    };
    match needed > limit {
        true => Err(error!(
            OutOfMemory,
            "out of memory: this case needs {needed} bytes, and there are {limit}; use a smaller shape"
        )),
        false => Ok(()),
    }
}

/// Adds what the cost model expects of each plan of a pipeline. It does not model a cold cache.
fn add_predictions(rows: &mut [Row], loaded: &Loaded, method: Method, run: &Run) {
    let (Some(pipeline), Some(profile)) = (loaded.variant.subject.pipeline(), &run.profile) else {
        return;
    };
    let program = pipeline.program();
    let predict =
        |plan| cost::predict(program, plan, loaded.variant.precision, &loaded.sizes, profile);
    let time = |plan| match method {
        Method::Stream => Some(predict(plan).stream_us()),
        Method::Graph => Some(predict(plan).graph_us()),
        Method::Cold => None,
    };
    for (row, plan) in rows.iter_mut().zip(&program.plans) {
        (row.predicted_us, row.operations) = (time(plan), Some(predict(plan).operations));
        row.predicted_speedup =
            time(&program.plans[0]).zip(row.predicted_us).map(|(unfused, own)| unfused / own);
    }
}

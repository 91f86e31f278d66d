//! One model in one precision: captured under both plans, checked, and timed.

use kfuse::{
    Device, Error, ErrorKind, Float, Graph, Plan, Precision, Result,
    lab::{Recorder, Workload},
};

use super::{
    layers::{Image, Layer, Net, Uploaded, padded, upload},
    networks::Model,
    weights::Weights,
};

const PLANS: [Plan; 2] = [Plan::Unfused, Plan::Fused];

/// A batch of images as `[batch, side, side, 3]`.
pub(super) struct Input {
    pub shape: [usize; 4],
    pub values: Vec<f32>,
}

/// A model whose plans have given the same logits.
pub(super) struct Checked {
    name: String,
    precision: Precision,
    shape: [usize; 4],
    plans: Vec<(Graph, Vec<Layer>)>,
    pub logits: Vec<f32>,
}

impl Checked {
    pub fn new<T: Float>(
        device: &Device,
        (model, precision): (Model, Precision),
        weights: &mut Weights,
        input: &Input,
    ) -> Result<Self> {
        let ([batch, height, width, channels], pitch) = (input.shape, padded::<T>(3));
        let tensor = upload::<T>(device, &[batch, height, width, pitch], |index| {
            let (pixel, channel) = (index / pitch, index % pitch);
            if channel < channels { input.values[pixel * channels + channel] } else { 0.0 }
        })?;
        let (images, uploaded) =
            (Image { tensor: tensor.into(), channels }, &mut Uploaded::default());
        let (mut plans, mut results) = (Vec::new(), Vec::<Vec<f32>>::new());
        for plan in PLANS {
            let (work, (logits, layers)) = device.capture(|whole| {
                let (outputs, layers) = Default::default();
                let mut net = Net { device, whole, plan, weights, uploaded, outputs, layers };
                Ok((model.forward(&mut net, &images)?, net.layers))
            })?;
            weights.refuse_unused()?;
            work.replay()?;
            results.push(logits.tensor.to_vec()?.into_iter().map(T::widen).collect());
            plans.push((work, layers));
        }
        let (name, logits) = (model.name(), results.remove(0));
        let wrong =
            |what| Error::new(ErrorKind::Mismatch, format!("{name} in {precision}: {what}"));
        if !logits.iter().all(|logit| logit.is_finite()) {
            return Err(wrong(
                "a logit is not finite: the weights hold NaN, or overflow this type",
            ));
        }
        if logits.iter().zip(&results[0]).any(|(ours, fused)| ours.to_bits() != fused.to_bits()) {
            return Err(wrong("the fused and the unfused logits differ"));
        }
        Ok(Self { name, precision, shape: input.shape, plans, logits })
    }

    /// The launches of the unfused and of the fused plan.
    pub fn launches(&self) -> [usize; 2] {
        [0, 1].map(|plan| self.plans[plan].0.launches())
    }

    pub fn record(&self, recorder: &mut Recorder) -> Result<()> {
        let plans = [0, 1].map(|plan| (PLANS[plan], &self.plans[plan].0));
        recorder.record(Workload::new(&self.name, self.precision, &self.shape, &plans))
    }

    /// A table of each layer's time when it runs alone, which finds its operands in the cache.
    pub fn by_layer(&self, recorder: &Recorder) -> Result<String> {
        let mut timed = Vec::new();
        for (unfused, fused) in self.plans[0].1.iter().zip(&self.plans[1].1) {
            let plans = [(PLANS[0], &unfused.work), (PLANS[1], &fused.work)];
            let workload = Workload::new(&fused.name, self.precision, &fused.shape, &plans);
            timed.push((unfused, recorder.glance(workload)?));
        }
        let total: f64 = timed.iter().map(|(_, times)| times[1]).sum();
        let mut table = format!(
            "{:28}{:>18}{:>12}{:>10}{:>9}{:>7}",
            "layer", "output", "unfused µs", "fused µs", "speedup", "share"
        );
        for (Layer { name, shape, .. }, times) in timed {
            let shape = shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
            let (unfused, fused) = (times[0], times[1]);
            let (speedup, share) = (unfused / fused, 100.0 * fused / total);
            table += &format!(
                "\n{name:28}{shape:>18}{unfused:12.1}{fused:10.1}{speedup:8.2}×{share:6.1}%"
            );
        }
        Ok(table)
    }
}

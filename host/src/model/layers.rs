//! A network's layers as calls of pipelines: each is queued, and also captured alone for timing.

use std::{collections::HashMap, rc::Rc};

use kfuse::{Call, Device, Float, Graph, Plan, Result, Tensor};
use kfuse_kernels::layers::*;

use super::weights::{Seeding, Weights};

/// What timm's batch norm adds to a variance.
const EPSILON: f64 = 1e-5;

/// Images as `[batch, height, width, channels]`, with zeros after the channels that count.
#[derive(Clone)]
pub(super) struct Image<T> {
    pub tensor: Rc<Tensor<T>>,
    pub channels: usize,
}

/// Channels are padded to 16 bytes, or a product would first have to copy its factors.
pub(super) fn padded<T>(channels: usize) -> usize {
    channels.next_multiple_of(16 / size_of::<T>())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activation {
    Identity,
    Relu,
    Relu6,
    Silu,
}

/// A square filter and its batch norm.
pub(super) struct Filter {
    name: String,
    norm: String,
    size: usize,
    stride: u32,
}

impl Filter {
    pub fn new(block: &str, name: &str, norm: &str, size: usize, stride: usize) -> Self {
        let [name, norm] = [name, norm].map(|name| format!("{block}{name}"));
        Self { name, norm, size, stride: stride as u32 }
    }
}

pub(super) struct Layer {
    pub name: String,
    pub shape: Vec<usize>,
    pub work: Graph,
}

type Vector = Rc<Tensor<f32>>;

/// Weights on the device, which the plans share.
#[derive(Default)]
pub(super) struct Uploaded<T> {
    filters: HashMap<String, Rc<Tensor<T>>>,
    vectors: HashMap<String, Vector>,
}

pub(super) struct Net<'a, T> {
    pub device: &'a Device,
    /// The handle that captures the whole network.
    pub whole: &'a Device,
    pub plan: Plan,
    pub weights: &'a mut Weights,
    pub uploaded: &'a mut Uploaded<T>,
    /// Every output so far. One that only this list holds can be written again.
    pub outputs: Vec<Rc<Tensor<T>>>,
    pub layers: Vec<Layer>,
}

impl<T: Float> Net<'_, T> {
    /// A convolution and batch norm, plus any `residual`, then `activation`.
    pub fn conv(
        &mut self,
        x: &Image<T>,
        filter: Filter,
        channels: usize,
        activation: Activation,
        residual: Option<&Image<T>>,
    ) -> Result<Image<T>> {
        let Filter { name, norm, size, stride } = filter;
        let seeding = Seeding::for_layer(activation, residual.is_some());
        let w = self.filters(&name, &[channels, x.channels, size, size], seeding)?;
        let [scale, shift] = self.batch_norm(&norm, channels)?;
        let (x, w, scale, shift, padding) = (&*x.tensor, &*w, &*scale, &*shift, size as u32 / 2);
        self.layer(&name, channels, || match (activation, residual.map(|it| &*it.tensor)) {
            (Activation::Identity, None) => conv_bn::call(x, w, scale, shift, stride, padding),
            (Activation::Relu, None) => conv_bn_relu::call(x, w, scale, shift, stride, padding),
            (Activation::Relu6, None) => conv_bn_relu6::call(x, w, scale, shift, stride, padding),
            (Activation::Silu, None) => conv_bn_silu::call(x, w, scale, shift, stride, padding),
            (Activation::Identity, Some(residual)) => {
                conv_bn_add::call(x, w, scale, shift, residual, stride, padding)
            }
            (Activation::Relu, Some(residual)) => {
                conv_bn_add_relu::call(x, w, scale, shift, residual, stride, padding)
            }
            (_, Some(_)) => unreachable!("no network has {activation:?} after a residual"),
        })
    }

    /// A depthwise convolution and batch norm, then SiLU or ReLU6.
    pub fn depthwise(
        &mut self,
        x: &Image<T>,
        filter: Filter,
        activation: Activation,
    ) -> Result<Image<T>> {
        let (Filter { name, norm, size, stride }, channels) = (filter, x.channels);
        let (device, seeding) = (self.device, Seeding::for_layer(activation, false));
        let w = cached(&mut self.uploaded.filters, &name, || {
            let stored = self.weights.get(&name, "weight", &[channels, 1, size, size], seeding)?;
            let by_tap = |index| stored[index % channels * size * size + index / channels];
            upload(device, &[size, size, channels], by_tap)
        })?;
        let [scale, shift] = self.batch_norm(&norm, channels)?;
        let (x, w, scale, shift, padding) = (&*x.tensor, &*w, &*scale, &*shift, size as u32 / 2);
        self.layer(&name, channels, || match activation {
            Activation::Silu => depthwise_bn_silu::call(x, w, scale, shift, stride, padding),
            _ => depthwise_bn_relu6::call(x, w, scale, shift, stride, padding),
        })
    }

    /// Scales each channel of each image by a gate that two small layers make from the image's mean.
    pub fn squeeze_and_excite(&mut self, name: &str, x: &Image<T>, few: usize) -> Result<Image<T>> {
        let [reduce, expand] = ["reduce", "expand"].map(|part| format!("{name}.conv_{part}"));
        let mean = self.mean(&format!("{name}.mean"), x)?;
        let (w, bias) = self.dense(&reduce, &[few, x.channels, 1, 1])?;
        let matrix = w.view().reshape(&[padded::<T>(few), x.channels])?;
        let hidden = self.layer(&reduce, few, || squeeze::call(&*mean.tensor, matrix, &*bias))?;
        let (w, bias) = self.dense(&expand, &[x.channels, few, 1, 1])?;
        let matrix = w.view().reshape(&[x.channels, padded::<T>(few)])?;
        let gate =
            self.layer(&expand, x.channels, || excite::call(&*hidden.tensor, matrix, &*bias))?;
        self.layer(&format!("{name}.gate"), x.channels, || gated::call(&*x.tensor, &*gate.tensor))
    }

    pub fn max_pool(&mut self, name: &str, x: &Image<T>) -> Result<Image<T>> {
        self.layer(name, x.channels, || max_pool::call(&*x.tensor))
    }

    pub fn mean(&mut self, name: &str, x: &Image<T>) -> Result<Image<T>> {
        self.layer(name, x.channels, || mean_pixel::call(&*x.tensor))
    }

    pub fn linear(&mut self, name: &str, x: &Image<T>, channels: usize) -> Result<Image<T>> {
        let (w, bias) = self.dense(name, &[channels, x.channels])?;
        self.layer(name, channels, || linear::call(&*x.tensor, &*w, &*bias))
    }

    fn layer<'a>(
        &mut self,
        name: &str,
        channels: usize,
        call: impl Fn() -> Call<'a, T, Tensor<T>>,
    ) -> Result<Image<T>> {
        let call = || call().plan(self.plan);
        let fresh = call().prepare(self.device)?;
        let is_spare =
            |old: &Rc<Tensor<T>>| Rc::strong_count(old) == 1 && old.shape() == fresh.shape();
        let spare = self.outputs.iter().position(is_spare).map(|at| self.outputs.remove(at));
        let mut out = spare.and_then(Rc::into_inner).unwrap_or(fresh);
        call().run_into(self.whole, &mut out)?;
        let (work, ()) = self.device.capture(|alone| call().run_into(alone, &mut out))?;
        self.layers.push(Layer { name: name.to_owned(), shape: out.shape().to_vec(), work });
        let tensor = Rc::new(out);
        self.outputs.push(tensor.clone());
        Ok(Image { tensor, channels })
    }

    /// The weight that is stored as `shape`, `[outputs, inputs, …]`, with its inputs last and padded.
    fn filters(&mut self, name: &str, shape: &[usize], seeding: Seeding) -> Result<Rc<Tensor<T>>> {
        cached(&mut self.uploaded.filters, name, || {
            let stored = self.weights.get(name, "weight", shape, seeding)?;
            let (inputs, taps) = (shape[1], shape[2..].iter().product::<usize>());
            let (outputs, pitch) = (padded::<T>(shape[0]), padded::<T>(inputs));
            upload(self.device, &[&[outputs], &shape[2..], &[pitch]].concat(), |index| {
                let (output, tap, input) =
                    (index / pitch / taps, index / pitch % taps, index % pitch);
                let is_stored = output < shape[0] && input < inputs;
                if is_stored { stored[(output * inputs + input) * taps + tap] } else { 0.0 }
            })
        })
    }

    fn dense(&mut self, name: &str, shape: &[usize]) -> Result<(Rc<Tensor<T>>, Vector)> {
        let w = self.filters(name, shape, Seeding::Filter { gain: 1.0 })?;
        let bias = cached(&mut self.uploaded.vectors, name, || {
            let stored = self.weights.get(name, "bias", &shape[..1], Seeding::Around(0.0))?;
            let or_zero = |index| stored.get(index).copied().unwrap_or(0.0);
            upload(self.device, &[padded::<T>(shape[0])], or_zero)
        })?;
        Ok((w, bias))
    }

    /// Batch norm's scale and shift, from its stored statistics.
    fn batch_norm(&mut self, name: &str, channels: usize) -> Result<[Vector; 2]> {
        let mut get =
            |part, middle| self.weights.get(name, part, &[channels], Seeding::Around(middle));
        let (gain, bias) = (get("weight", 1.0)?, get("bias", 0.0)?);
        let (mean, variance) = (get("running_mean", 0.0)?, get("running_var", 1.0)?);
        let scale = |at: usize| f64::from(gain[at]) / (f64::from(variance[at]) + EPSILON).sqrt();
        let shift = |at: usize| f64::from(bias[at]) - f64::from(mean[at]) * scale(at);
        let mut vector = |part: &str, value: &dyn Fn(usize) -> f64| {
            let make = || upload(self.device, &[channels], |at| value(at) as f32);
            cached(&mut self.uploaded.vectors, &format!("{name}.{part}"), make)
        };
        Ok([vector("scale", &scale)?, vector("shift", &shift)?])
    }
}

/// The tensor whose element at each row-major index is `value` of it.
pub(super) fn upload<T: Float>(
    device: &Device,
    shape: &[usize],
    value: impl Fn(usize) -> f32,
) -> Result<Tensor<T>> {
    super::ensure_room(shape.iter().product::<usize>() * size_of::<T>(), "the batch")?;
    let elements: Vec<T> = (0..shape.iter().product()).map(|at| T::narrow(value(at))).collect();
    Tensor::from_slice(device, shape, &elements)
}

fn cached<T>(
    known: &mut HashMap<String, Rc<T>>,
    name: &str,
    make: impl FnOnce() -> Result<T>,
) -> Result<Rc<T>> {
    if !known.contains_key(name) {
        known.insert(name.to_owned(), Rc::new(make()?));
    }
    Ok(known[name].clone())
}

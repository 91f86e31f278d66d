//! A Llama-family model, as calls of pipelines.

use kfuse::{Device, Error, ErrorKind, Float, Plan, Result, Tensor};
use kfuse_kernels::{
    language::{attend_cached, embed, normed_linear, token_logits, update_cache},
    mlp,
};

use super::{config::Config, weights::Weights};

pub(super) struct Llama<'a, T: Float> {
    config: &'a Config,
    plan: Plan,
    embedding: Tensor<T>,
    layers: Vec<Layer<T>>,
    gain: Tensor<T>,
    /// The last product's weight, unless that is the embedding.
    head: Option<Tensor<T>>,
    cos: Tensor<f32>,
    sin: Tensor<f32>,
}

struct Layer<T: Float> {
    attention_gain: Tensor<T>,
    qkv: Tensor<T>,
    output: Tensor<T>,
    mlp_gain: Tensor<T>,
    gate: Tensor<T>,
    up: Tensor<T>,
    down: Tensor<T>,
    keys: Tensor<T>,
    values: Tensor<T>,
}

/// The elements of the matrices that each token is multiplied by.
pub(super) fn multiplied(config: &Config) -> f64 {
    let attention = 2 * (config.heads + config.groups()) * config.head_size();
    let rows =
        config.layers as f64 * (attention + 3 * config.hidden) as f64 + config.vocabulary as f64;
    rows * config.width as f64
}

/// Fails unless `device` could hold the model, with caches of `slots` for each of `batch` sequences.
pub(super) fn ensure_fit<T>(
    device: &Device,
    config: &Config,
    [batch, slots]: [usize; 2],
) -> Result<()> {
    let embedding = if config.is_tied { 0 } else { config.vocabulary * config.width };
    let caches =
        [2, config.layers, batch, config.groups(), slots, config.head_size()].map(|it| it as f64);
    let elements = [multiplied(config) + embedding as f64, caches.iter().product()];
    let [weights, caches] = elements.map(|it| it * size_of::<T>() as f64 / 1e9);
    let (name, memory) = (&device.info().name, device.info().memory_bytes as f64 / 1e9);
    if weights + caches > memory {
        let message = format!(
            "the weights take {weights:.1} GB and the caches {caches:.1} GB, and {name} has {memory:.1} GB: use a smaller model, --precision bf16, or fewer prompts or tokens"
        );
        return Err(Error::new(ErrorKind::OutOfMemory, message));
    }
    Ok(())
}

impl<'a, T: Float> Llama<'a, T> {
    pub fn load(
        device: &Device,
        config: &'a Config,
        weights: &Weights,
        [batch, slots]: [usize; 2],
        plan: Plan,
    ) -> Result<Self> {
        let (&Config { width, hidden, heads, vocabulary, .. }, groups, size) =
            (config, config.groups(), config.head_size());
        let vector = |name: &str| weights.stacked(device, &[(name, width)], None);
        let matrix =
            |name: &str, rows, columns| weights.stacked(device, &[(name, rows)], Some(columns));
        let layers = (0..config.layers).map(|layer| {
            let name = |part: &str| format!("model.layers.{layer}.{part}");
            let [q, k, v, o] = ["q", "k", "v", "o"].map(|it| name(&format!("self_attn.{it}_proj")));
            Ok(Layer {
                attention_gain: vector(&name("input_layernorm"))?,
                qkv: weights.stacked(
                    device,
                    &[(&q, heads * size), (&k, groups * size), (&v, groups * size)],
                    Some(width),
                )?,
                output: matrix(&o, width, heads * size)?,
                mlp_gain: vector(&name("post_attention_layernorm"))?,
                gate: matrix(&name("mlp.gate_proj"), hidden, width)?,
                up: matrix(&name("mlp.up_proj"), hidden, width)?,
                down: matrix(&name("mlp.down_proj"), width, hidden)?,
                keys: Tensor::zeros(device, &[batch, groups, slots, size])?,
                values: Tensor::zeros(device, &[batch, groups, slots, size])?,
            })
        });
        let frequencies = config.frequencies()?;
        let table = |entry: fn(f32, bool) -> f32| {
            let of = |at: usize| {
                entry((at / size) as f32 * frequencies[at % (size / 2)], at % size < size / 2)
            };
            Tensor::from_slice(
                device,
                &[slots, size],
                &(0..slots * size).map(of).collect::<Vec<_>>(),
            )
        };
        Ok(Self {
            config,
            plan,
            embedding: matrix("model.embed_tokens", vocabulary, width)?,
            layers: layers.collect::<Result<_>>()?,
            gain: vector("model.norm")?,
            head: (!config.is_tied).then(|| matrix("lm_head", vocabulary, width)).transpose()?,
            cos: table(|angle, _| angle.cos())?,
            sin: table(
                |angle, is_first_half| if is_first_half { -angle.sin() } else { angle.sin() },
            )?,
        })
    }

    /// Takes in `[batch, tokens]` from the positions `start` on, and gives the logits after each sequence's last.
    pub fn forward(
        &mut self,
        device: &Device,
        tokens: &Tensor<u32>,
        start: &Tensor<i32>,
    ) -> Result<Tensor<f32>> {
        let (config, plan, cos, sin) = (self.config, self.plan, &self.cos, &self.sin);
        let (batch, count, eps) = (tokens.shape()[0], tokens.shape()[1], config.eps);
        let heads = [batch, count, config.heads + 2 * config.groups(), config.head_size()];
        let mut x = embed::call(tokens, &self.embedding).plan(plan).run(device)?;
        for Layer { attention_gain, qkv, output, mlp_gain, gate, up, down, keys, values } in
            &mut self.layers
        {
            let qkv =
                normed_linear::call(&x, &*attention_gain, &*qkv, eps).plan(plan).run(device)?;
            let qkv = qkv.view().reshape(&heads)?;
            update_cache::call(qkv, start, cos, sin, &mut *keys, &mut *values)
                .plan(plan)
                .run(device)?;
            x = attend_cached::call(&x, qkv, start, cos, sin, &*keys, &*values, &*output)
                .plan(plan)
                .run(device)?;
            x = mlp::call(&x, &*mlp_gain, &*gate, &*up, &*down, eps).plan(plan).run(device)?;
        }
        let head = self.head.as_ref().unwrap_or(&self.embedding);
        token_logits::call(x.view().slice(1, count - 1..)?, &self.gain, head, eps)
            .plan(plan)
            .run(device)
    }
}

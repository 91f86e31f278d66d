//! A Llama-family model, as calls of pipelines.

use kfuse::{Device, Error, ErrorKind, Float, Plan, Result, Tensor, View};
use kfuse_kernels::{
    language::{
        add_heads, add_heads_int4, attend_cached, embed, mlp_int4, project, project_int4,
        token_logits,
    },
    mlp,
};

use super::{
    config::Config,
    matrix::{
        Matrix::{self, Int4, Plain},
        weight_bytes,
    },
    weights::Weights,
};

/// What a model is loaded for.
#[derive(Clone, Copy)]
pub(super) struct Setup {
    pub batch: usize,
    /// The positions of each sequence, and the most tokens of all sequences in one call.
    pub slots: usize,
    pub most_tokens: usize,
    pub plan: Plan,
    pub is_int4: bool,
}

pub(super) struct Llama<'a, T: Float> {
    config: &'a Config,
    plan: Plan,
    embedding: Tensor<T>,
    frequency: Tensor<f32>,
    layers: Vec<Layer<T>>,
    queries: Tensor<T>,
    gain: Tensor<T>,
    /// The last product's weight, unless that is the embedding.
    head: Option<Tensor<T>>,
}

struct Layer<T: Float> {
    attention_gain: Tensor<T>,
    pairs: [Matrix<T>; 2],
    cache: Tensor<T>,
    output: Matrix<T>,
    mlp_gain: Tensor<T>,
    mlp: [Matrix<T>; 3],
}

/// The bytes of the matrices that each token is multiplied by.
pub(super) fn multiplied_bytes<T>(config: &Config, is_int4: bool) -> f64 {
    let attention = 2 * (config.heads + config.groups()) * config.head_size();
    let rows = config.layers as f64 * (attention + 3 * config.hidden) as f64;
    (rows * weight_bytes::<T>(is_int4) + (config.vocabulary * size_of::<T>()) as f64)
        * config.width as f64
}

/// Fails unless `device` could hold the model and its caches.
pub(super) fn ensure_fit<T>(device: &Device, config: &Config, setup: Setup) -> Result<()> {
    let embedding =
        if config.is_tied { 0 } else { config.vocabulary * config.width * size_of::<T>() };
    let weights = (multiplied_bytes::<T>(config, setup.is_int4) + embedding as f64) / 1e9;
    let caches = [
        2 * size_of::<T>(),
        config.layers,
        setup.batch,
        config.groups(),
        setup.slots,
        config.head_size(),
    ];
    let caches = caches.map(|it| it as f64).iter().product::<f64>() / 1e9;
    let (name, memory) = (&device.info().name, device.info().memory_bytes as f64 / 1e9);
    if weights + caches > memory {
        let message = format!(
            "the weights take {weights:.1} GB and the caches {caches:.1} GB, and {name} has {memory:.1} GB: use a smaller model, --precision bf16, --quantize int4, or fewer prompts or tokens"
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
        setup: Setup,
    ) -> Result<Self> {
        let (&Config { width, hidden, heads, vocabulary, .. }, groups, size) =
            (config, config.groups(), config.head_size());
        let vector = |name: &str| {
            Tensor::from_slice(device, &[width], &weights.stacked(&[(name, width)], None)?)
        };
        let table = |name: &str| {
            Tensor::from_slice(
                device,
                &[vocabulary, width],
                &weights.stacked(&[(name, vocabulary)], Some(width))?,
            )
        };
        let matrix = |name: &str, rows, columns| {
            Matrix::new(
                device,
                &weights.stacked(&[(name, rows)], Some(columns))?,
                columns,
                setup.is_int4,
            )
        };
        // A query's or a key's channel is paired with the one half a head on, and a value's with the next.
        let (half, pairs, rotated) =
            (size / 2, 0..(heads + 2 * groups) * size / 2, (heads + groups) * size / 2);
        let channel = |pair: usize, which: usize| match pair < rotated {
            true => pair / half * size + which * half + pair % half,
            false => 2 * pair + which,
        };
        let layers = (0..config.layers).map(|layer| {
            let name = |part: &str| format!("model.layers.{layer}.{part}");
            let [q, k, v, o] = ["q", "k", "v", "o"].map(|it| name(&format!("self_attn.{it}_proj")));
            let all = weights.stacked::<T>(
                &[(&q, heads * size), (&k, groups * size), (&v, groups * size)],
                Some(width),
            )?;
            let of_pairs = |which: usize| {
                let rows = pairs.clone().map(|pair| &all[channel(pair, which) * width..][..width]);
                Matrix::new(device, &rows.collect::<Vec<_>>().concat(), width, setup.is_int4)
            };
            Ok(Layer {
                attention_gain: vector(&name("input_layernorm"))?,
                pairs: [of_pairs(0)?, of_pairs(1)?],
                cache: Tensor::zeros(device, &[setup.batch, setup.slots, 2 * groups * size])?,
                output: matrix(&o, width, heads * size)?,
                mlp_gain: vector(&name("post_attention_layernorm"))?,
                mlp: [
                    matrix(&name("mlp.gate_proj"), hidden, width)?,
                    matrix(&name("mlp.up_proj"), hidden, width)?,
                    matrix(&name("mlp.down_proj"), width, hidden)?,
                ],
            })
        });
        let frequencies = config.frequencies()?;
        let frequency =
            pairs.clone().map(|pair| if pair < rotated { frequencies[pair % half] } else { 0.0 });
        Ok(Self {
            config,
            plan: setup.plan,
            embedding: table("model.embed_tokens")?,
            frequency: Tensor::from_slice(device, &[pairs.len()], &frequency.collect::<Vec<_>>())?,
            layers: layers.collect::<Result<_>>()?,
            queries: Tensor::zeros(device, &[setup.most_tokens, heads * size])?,
            gain: vector("model.norm")?,
            head: (!config.is_tied).then(|| table("lm_head")).transpose()?,
        })
    }

    /// Takes in `[batch, tokens]` of the sequences from `first` on, at the positions from `start` on.
    pub fn forward(
        &mut self,
        device: &Device,
        first: usize,
        tokens: View<u32>,
        start: &Tensor<i32>,
    ) -> Result<Tensor<T>> {
        let (&Config { heads, eps, .. }, size, plan) =
            (self.config, self.config.head_size(), self.plan);
        let (batch, count) = (tokens.shape()[0], tokens.shape()[1]);
        let embedded =
            embed::call(tokens, &self.embedding, start, &self.frequency).plan(plan).run(device)?;
        let (mut x, cos, sin) = (embedded.x, &embedded.cosine, &embedded.sine);
        for layer in &mut self.layers {
            let queries = self.queries.view_mut().slice(0, ..batch * count)?.reshape(&[
                batch,
                count,
                heads * size,
            ])?;
            let (gain, cache) =
                (&layer.attention_gain, layer.cache.view_mut().slice(0, first..first + batch)?);
            match &layer.pairs {
                [Plain(a), Plain(b)] => {
                    project::call(&x, gain, a, b, cos, sin, start, eps, queries, cache)
                        .plan(plan)
                        .run(device)
                }
                [Int4(a, ra), Int4(b, rb)] => {
                    project_int4::call(&x, gain, a, ra, b, rb, cos, sin, start, eps, queries, cache)
                        .plan(plan)
                        .run(device)
                }
                _ => unreachable!("all matrices are of one kind"),
            }?;
            let queries = self
                .queries
                .view()
                .slice(0, ..batch * count)?
                .reshape(&[batch, count, heads, size])?;
            let shape = [batch, layer.cache.shape()[1], 2 * self.config.groups(), size];
            let cache = layer.cache.view().slice(0, first..first + batch)?.reshape(&shape)?;
            let found = attend_cached::call(queries, start, cache).plan(plan).run(device)?;
            x = match &layer.output {
                Plain(w) => add_heads::call(&x, &found, w).plan(plan).run(device),
                Int4(w, ranges) => {
                    add_heads_int4::call(&x, &found, w, ranges).plan(plan).run(device)
                }
            }?;
            x = match &layer.mlp {
                [Plain(gate), Plain(up), Plain(down)] => {
                    mlp::call(&x, &layer.mlp_gain, gate, up, down, eps).plan(plan).run(device)
                }
                [Int4(gate, rg), Int4(up, ru), Int4(down, rd)] => {
                    mlp_int4::call(&x, &layer.mlp_gain, gate, rg, up, ru, down, rd, eps)
                        .plan(plan)
                        .run(device)
                }
                _ => unreachable!("all matrices are of one kind"),
            }?;
        }
        Ok(x)
    }

    /// The logits after the tokens for which [`Self::forward`] gave `x`.
    pub fn logits(&self, device: &Device, x: View<T>) -> Result<Tensor<f32>> {
        let head = self.head.as_ref().unwrap_or(&self.embedding);
        token_logits::call(x, &self.gain, head, self.config.eps).plan(self.plan).run(device)
    }
}

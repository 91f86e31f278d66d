//! A model's sizes and settings, from `config.json`.

use std::f32::consts::TAU;

use kfuse::Result;
use serde::Deserialize;
use serde_json::Value;

use super::source::{self, Source};
use crate::bad_input;

/// No length may pass this, which keeps every product of them within 64 bits.
const LONGEST: usize = 1 << 20;

#[derive(Deserialize)]
pub(super) struct Config {
    #[serde(rename = "hidden_size")]
    pub width: usize,
    #[serde(rename = "intermediate_size")]
    pub hidden: usize,
    #[serde(rename = "num_hidden_layers")]
    pub layers: usize,
    #[serde(rename = "num_attention_heads")]
    pub heads: usize,
    #[serde(rename = "vocab_size")]
    pub vocabulary: usize,
    #[serde(rename = "rms_norm_eps")]
    pub eps: f32,
    #[serde(rename = "tie_word_embeddings", default)]
    pub is_tied: bool,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: usize,
    sliding_window: Option<usize>,
    rope_theta: Option<f32>,
    rope_scaling: Option<Rope>,
    rope_parameters: Option<Rope>,
    /// The tokens that end a text.
    #[serde(skip)]
    pub stops: Vec<u32>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Rope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f32>,
    factor: f32,
    low_freq_factor: f32,
    high_freq_factor: f32,
    original_max_position_embeddings: f32,
}

impl Config {
    pub fn read(source: &Source) -> Result<Self> {
        let path = source.need("config.json")?;
        let all: Value = source::parse(path.clone())?;
        let refusal = |what: String| {
            bad_input(format!(
                "{} has {what}: `generate` runs Llama and Mistral models with SiLU and no biases",
                path.display()
            ))
        };
        if !["llama", "mistral"].contains(&all["model_type"].as_str().unwrap_or_default()) {
            return Err(refusal(format!("the `model_type` {}", all["model_type"])));
        }
        for (key, usual) in [
            ("hidden_act", "silu".into()),
            ("attention_bias", false.into()),
            ("mlp_bias", false.into()),
            ("quantization_config", Value::Null),
        ] {
            if !all[key].is_null() && all[key] != usual {
                return Err(refusal(format!("the `{key}` {}", all[key])));
            }
        }
        let mut config = Self::deserialize(&all).map_err(|cause| source::damaged(&path, cause))?;
        let lengths = [
            config.width,
            config.hidden,
            config.layers,
            config.heads,
            config.vocabulary,
            config.groups(),
            config.head_size(),
        ];
        if lengths.iter().any(|length| !(1..=LONGEST).contains(length))
            || config.heads % config.groups() != 0
            || config.head_size() % 2 != 0
        {
            return Err(source::damaged(
                &path,
                format!(
                    "its sizes must be 1 to {LONGEST}, with heads of an even size in equal groups"
                ),
            ));
        }
        if !config.frequencies()?.iter().all(|it| it.is_finite()) {
            return Err(source::damaged(&path, "its rotary settings are incomplete"));
        }
        let generation: Value = source.json("generation_config.json")?;
        let stops = generation.get("eos_token_id").unwrap_or(&all["eos_token_id"]);
        let stops = stops.as_array().map_or(std::slice::from_ref(stops), |list| list);
        config.stops = stops.iter().filter_map(|stop| stop.as_u64()?.try_into().ok()).collect();
        Ok(config)
    }

    /// The heads of keys and values.
    pub fn groups(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.heads)
    }

    pub fn head_size(&self) -> usize {
        self.head_dim.unwrap_or(self.width / self.heads.max(1))
    }

    /// The most tokens in a sequence. Up to its length, a sliding window changes nothing.
    pub fn context(&self) -> usize {
        self.max_position_embeddings.min(self.sliding_window.unwrap_or(LONGEST)).min(LONGEST)
    }

    /// The angle by which each pair of channels turns from one position to the next.
    pub fn frequencies(&self) -> Result<Vec<f32>> {
        let rope = self.rope_scaling.clone().or(self.rope_parameters.clone()).unwrap_or_default();
        let (base, size) =
            (rope.rope_theta.or(self.rope_theta).unwrap_or(10_000.0), self.head_size());
        let plain =
            (0..size).step_by(2).map(|channel| 1.0 / base.powf(channel as f32 / size as f32));
        let scaled = plain.map(|plain| match rope.rope_type.as_deref().or(rope.r#type.as_deref()) {
            None | Some("default") => Ok(plain),
            Some("linear") => Ok(plain / rope.factor),
            // Slow waves are stretched, fast ones are kept, and those between are blended.
            Some("llama3") => {
                let turns = rope.original_max_position_embeddings * plain / TAU;
                let kept = ((turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor)).clamp(0.0, 1.0);
                Ok((1.0 - kept) * plain / rope.factor + kept * plain)
            }
            Some(other) => Err(bad_input(format!("the model's `rope_type` is `{other}`: `generate` has `default`, `linear` and `llama3`"))),
        });
        scaled.collect()
    }
}

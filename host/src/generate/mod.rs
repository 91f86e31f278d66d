//! `generate`: text from a Llama-family language model.

mod config;
mod llama;
mod source;
mod text;
mod weights;

use std::{
    ffi::OsString,
    io::{self, Write},
    ops::RangeInclusive,
    time::Instant,
};

use clap::Parser;
use kfuse::{
    Backend, Device, Float, Plan, Precision, Result, Tensor, bf16,
    lab::{open_device, print_line},
};
use kfuse_kernels::sample;
use serde::Serialize;

use self::{config::Config, llama::Llama, source::Source, text::Text, weights::Weights};
use crate::{bad_input, parse_index};

/// The tokens of each prompt that one call takes in, which bounds the scores in memory.
const CHUNK: usize = 256;

#[derive(Parser)]
#[command(name = "generate", bin_name = "kfuse generate", about = crate::GENERATE)]
struct Options {
    /// A folder, or a model on the Hugging Face hub, such as HuggingFaceTB/SmolLM2-135M-Instruct
    model: String,
    /// What to answer. Several run as one batch
    #[arg(long, value_name = "TEXT", required = true, allow_hyphen_values = true)]
    prompt: Vec<String>,
    /// Continue the prompt as it is, with no chat template
    #[arg(long)]
    raw: bool,
    /// The most new tokens for each prompt
    #[arg(long, value_name = "N", default_value = "256", value_parser = clap::value_parser!(u32).range(1..))]
    max_tokens: u32,
    /// 0 always takes the likeliest token
    #[arg(long, value_name = "T", default_value = "0.7", value_parser = |text: &str| within(text, 0.0..=100.0))]
    temperature: f32,
    /// Draw from this many of the likeliest tokens; 0 for all
    #[arg(long, value_name = "K", default_value = "50")]
    top_k: u32,
    /// Of those, from the fewest that together have this chance
    #[arg(long, value_name = "P", default_value = "1", value_parser = |text: &str| within(text, 0.0..=1.0))]
    top_p: f32,
    /// The same seed draws the same text
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// auto, fused or unfused
    #[arg(long, default_value = "auto", value_parser = parse_plan)]
    plan: Plan,
    /// f32 or bf16 [default: bf16 on a GPU, and otherwise f32]
    #[arg(long, value_name = "P")]
    precision: Option<Precision>,
    /// cuda, cpu or emulator [default: cuda where there is a GPU]
    #[arg(long, value_name = "B")]
    backend: Option<Backend>,
    /// Which GPU to use, counted from 0
    #[arg(long, value_name = "N", value_parser = parse_index)]
    device: Option<usize>,
    /// Print the texts, their tokens and the rates as JSON
    #[arg(long)]
    json: bool,
}

fn parse_plan(text: &str) -> std::result::Result<Plan, &'static str> {
    let mut plans = [Plan::Auto, Plan::Fused, Plan::Unfused].into_iter();
    plans
        .find(|plan| plan.to_string().eq_ignore_ascii_case(text))
        .ok_or("use auto, fused or unfused")
}

fn within(text: &str, range: RangeInclusive<f32>) -> std::result::Result<f32, String> {
    let number = text.trim().parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| {
        format!(
            "give a number from {} to {}, with a point for any decimals",
            range.start(),
            range.end()
        )
    })
}

#[derive(Default, Serialize)]
struct Answer {
    prompt: String,
    prompt_tokens: Vec<u32>,
    text: String,
    tokens: Vec<u32>,
    /// Whether the model ended the text, and not a limit.
    is_finished: bool,
}

#[derive(Serialize)]
struct Report {
    device: String,
    precision: String,
    prompts: Vec<Answer>,
    prompt_seconds: f64,
    /// These leave out each prompt's first new token, which comes with the prompt.
    tokens_per_second: Option<f64>,
    weight_gb_per_second: Option<f64>,
    launches_per_token: usize,
}

pub(crate) fn main(arguments: &[OsString]) -> Result<()> {
    let options = Options::parse_from(arguments);
    let device = open_device(crate::ptx(), options.backend, options.device)?;
    let usual = if device.backend() == Backend::Cuda { Precision::Bf16 } else { Precision::F32 };
    let report = match options.precision.unwrap_or(usual) {
        Precision::F32 => options.generate::<f32>(&device)?,
        Precision::Bf16 => options.generate::<bf16>(&device)?,
        _ => return Err(bad_input("the model is compiled for --precision f32 and bf16".into())),
    };
    if options.json {
        print_line(
            serde_json::to_string_pretty(&report).expect("a report has only names for keys"),
        );
        return Ok(());
    }
    match &*report.prompts {
        [_] => print_line(""),
        several => {
            several.iter().for_each(|it| print_line(format!("> {}\n{}\n", it.prompt, it.text)))
        }
    }
    let Report { device, precision, prompt_seconds, launches_per_token, .. } = &report;
    let rates = report.tokens_per_second.zip(report.weight_gb_per_second).map(|(tokens, bytes)| {
        format!(" Then came {tokens:.1} tokens a second, at {launches_per_token} launches a token, reading the weights at {bytes:.1} GB/s.")
    });
    let _ = writeln!(
        io::stderr(),
        "On {device} in {precision}, the prompt took {prompt_seconds:.2} s.{}",
        rates.unwrap_or_default()
    );
    Ok(())
}

impl Options {
    /// An answer with no text yet, once `prompt` is known to fit the model.
    fn begin(&self, prompt: &str, text: &Text, config: &Config) -> Result<Answer> {
        let (tokens, context) = (text.encode(prompt)?, config.context());
        let fault = match tokens.len() {
            0 => "a prompt has no tokens: give some text".into(),
            count if count >= context => format!("a prompt has {count} tokens, and the model's context is {context}, with its answer: shorten it"),
            _ if tokens.iter().any(|&it| it as usize >= config.vocabulary) => "the tokenizer gives a token that the model lacks: use the model's own tokenizer.json".into(),
            _ => return Ok(Answer { prompt: prompt.into(), prompt_tokens: tokens, ..Answer::default() }),
        };
        Err(bad_input(fault))
    }

    fn generate<T: Float>(&self, device: &Device) -> Result<Report> {
        let source = Source(self.model.clone());
        let (config, text) = (Config::read(&source)?, Text::read(&source, self.raw)?);
        let mut answers = self
            .prompt
            .iter()
            .map(|it| self.begin(it, &text, &config))
            .collect::<Result<Vec<_>>>()?;
        let (batch, longest) =
            (answers.len(), answers.iter().map(|it| it.prompt_tokens.len()).max().unwrap_or(0));
        // Whole vectors of slots spare the products a copy.
        let sizes =
            [batch, (longest + self.max_tokens as usize).min(config.context()).next_multiple_of(8)];
        llama::ensure_fit::<T>(device, &config, sizes)?;
        let mut model =
            Llama::<T>::load(device, &config, &Weights::open(&source)?, sizes, self.plan)?;

        let top_k = match self.top_k {
            _ if self.temperature == 0.0 => 1,
            0 => u32::MAX,
            some => some,
        };
        let mut step =
            |device: &Device, tokens: &Tensor<u32>, start: &Tensor<i32>, seed: &Tensor<u64>| {
                let (logits, top_k) =
                    (model.forward(device, tokens, start)?, top_k.min(config.vocabulary as u32));
                sample::call(&logits, self.temperature, top_k, self.top_p, seed)
                    .plan(self.plan)
                    .run(device)
            };
        // Neighbouring seeds must not share their later steps' numbers.
        let seed_at = |step: usize| {
            [self.seed.wrapping_add((step as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15))]
        };
        let mut seed = Tensor::from_slice(device, &[], &seed_at(0))?;

        // The prompts end together, and the shorter ones start with padding.
        let (began, mut drawn) = (Instant::now(), Vec::new());
        for first in (0..longest).step_by(CHUNK) {
            let (count, padding) =
                (CHUNK.min(longest - first), |it: &Answer| longest - it.prompt_tokens.len());
            let tokens = answers.iter().flat_map(|it| {
                (first..first + count).map(|at| it.prompt_tokens[at.saturating_sub(padding(it))])
            });
            let tokens = Tensor::from_slice(device, &[batch, count], &tokens.collect::<Vec<_>>())?;
            let start: Vec<i32> =
                answers.iter().map(|it| first as i32 - padding(it) as i32).collect();
            drawn = step(device, &tokens, &Tensor::from_slice(device, &[batch], &start)?, &seed)?
                .to_vec()?;
        }
        let prompt_seconds = began.elapsed().as_secs_f64();

        let (mut tokens, mut start) =
            (Tensor::zeros(device, &[batch, 1])?, Tensor::zeros(device, &[batch])?);
        let (graph, next) = device.capture(|device| step(device, &tokens, &start, &seed))?;
        let mut streams: Vec<_> = answers.iter().map(|it| text.stream(&it.prompt_tokens)).collect();
        let is_open = |it: &Answer| {
            !it.is_finished
                && it.tokens.len() < self.max_tokens as usize
                && it.prompt_tokens.len() + it.tokens.len() < config.context()
        };
        let (began, mut steps) = (Instant::now(), 0);
        loop {
            for ((answer, stream), &token) in
                answers.iter_mut().zip(&mut streams).zip(&drawn).filter(|it| is_open(it.0.0))
            {
                answer.tokens.push(token as u32);
                answer.is_finished = config.stops.contains(&(token as u32));
                let piece =
                    stream.step(&[token as u32]).map_err(text::failure)?.unwrap_or_default();
                answer.text += &piece;
                // A reader that has seen enough ends the text.
                let mut out = io::stdout();
                answer.is_finished |= batch == 1
                    && !self.json
                    && write!(out, "{piece}").and_then(|()| out.flush()).is_err();
            }
            if !answers.iter().any(is_open) {
                break;
            }
            steps += 1;
            tokens.write(
                &answers.iter().map(|it| it.tokens[it.tokens.len() - 1]).collect::<Vec<_>>(),
            )?;
            start.write(
                &answers
                    .iter()
                    .map(|it| (it.prompt_tokens.len() + it.tokens.len() - 1) as i32)
                    .collect::<Vec<_>>(),
            )?;
            seed.write(&seed_at(steps))?;
            graph.replay()?;
            drawn = next.to_vec()?;
        }
        let (seconds, later) = (
            began.elapsed().as_secs_f64(),
            answers.iter().map(|it| it.tokens.len() - 1).sum::<usize>(),
        );
        let rate = |amount: f64| (steps > 0).then(|| amount / seconds);
        Ok(Report {
            device: device.info().name.clone(),
            precision: T::DTYPE.to_string(),
            prompts: answers,
            prompt_seconds,
            tokens_per_second: rate(later as f64),
            weight_gb_per_second: rate(
                (steps * size_of::<T>()) as f64 * llama::multiplied(&config) / 1e9,
            ),
            launches_per_token: graph.launches(),
        })
    }
}

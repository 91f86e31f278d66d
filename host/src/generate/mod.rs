//! `generate`: text from a Llama-family language model.

mod config;
mod decode;
mod llama;
mod matrix;
mod source;
mod text;
mod weights;

use std::{
    ffi::OsString,
    io::{self, Write},
    ops::RangeInclusive,
    path::PathBuf,
};

use clap::Parser;
use kfuse::{
    Backend, Plan, Precision, Result, bf16,
    lab::{open_device, print_line},
};
use serde::Serialize;

use crate::{bad_input, parse_index};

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
    /// Round the layers' weights to 4 bits as they are loaded
    #[arg(long, value_name = "FORMAT", value_parser = ["int4"])]
    quantize: Option<String>,
    /// Save the logits after every token of each prompt and its answer, in a .safetensors file
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,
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
    /// That rate, over the rate at which a copy on the device reads and writes.
    copy_share: Option<f64>,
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
    let rates = report.tokens_per_second.zip(report.weight_gb_per_second).zip(report.copy_share);
    let rates = rates.map(|((tokens, bytes), share)| {
        format!(
            " Then came {tokens:.1} tokens a second, at {launches_per_token} launches a token, reading the weights at {bytes:.1} GB/s, or {:.0}% of the copy rate.",
            100.0 * share
        )
    });
    let _ = writeln!(
        io::stderr(),
        "On {device} in {precision}, the prompt took {prompt_seconds:.2} s.{}",
        rates.unwrap_or_default()
    );
    Ok(())
}

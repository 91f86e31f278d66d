//! `run`

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use image::ImageFormat;
use kfuse_plan::{DType, Extent, Passing, Precision, Storage};
use kfuse_runtime::{AnyTensor, Argument, Pipeline, Plan, Request, Result, Shape, error, require};

use super::{Cli, device, list::signature, say};
use crate::{
    Subject,
    array::{Array, from_f64, show},
    files::{self, FileArray, exact_integer},
    subject::Slot,
};

#[derive(Args)]
pub(super) struct Options {
    /// A pipeline from `list`
    name: String,
    /// An operand: x=FILE, x=FILE.safetensors:TENSOR, or eps=1e-5
    #[arg(long = "in", value_name = "NAME=VALUE")]
    inputs: Vec<String>,
    /// auto, unfused, fused, split, or the name of a cut
    #[arg(long, default_value = "auto")]
    plan: String,
    /// f32, f16, bf16 or mixed [default: that of the files]
    #[arg(long, value_name = "P")]
    precision: Option<Precision>,
    /// The format of the outputs [default: npy, and safetensors for bf16]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Where each output goes, under its own name
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    device: device::Options,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Npy,
    Safetensors,
    Png,
    Jpeg,
}

enum Given<'a> {
    Number(&'a str),
    File(FileArray),
}

fn find_plan(pipeline: &'static Pipeline, name: &str) -> Result<Plan> {
    let plans = || [Plan::Auto].into_iter().chain(pipeline.plans());
    plans().find(|plan| plan.name() == name).ok_or_else(|| {
        let names: Vec<&str> = plans().map(Plan::name).collect();
        error!(Input, "`{}` has no plan `{name}`: use {}", pipeline.name(), names.join(", "))
    })
}

impl Options {
    pub fn run(self, cli: &Cli) -> Result<()> {
        let pipeline = cli.pipeline(&self.name)?;
        let (plan, given) = (find_plan(pipeline, &self.plan)?, self.read_inputs(pipeline)?);
        let precision = self.precision.map_or_else(|| precision_of_files(pipeline, &given), Ok)?;
        let variant = Subject::from(pipeline).variant(precision)?;
        let arrays = variant.inputs().iter().zip(given).map(|(slot, given)| convert(slot, given));
        let arrays: Vec<Array> = arrays.collect::<Result<_>>()?;

        let device = self.device.open(cli.ptx)?;
        let mut tensors: Vec<AnyTensor> =
            arrays.iter().map(|array| array.upload(&device)).collect::<Result<_>>()?;
        let arguments =
            variant.inputs().iter().zip(&tensors).zip(arrays).map(|((slot, tensor), array)| {
                match slot.passing {
                    Passing::ByValue => Argument::Number(slot.dtype, array.raw(0)),
                    Passing::Read => Argument::Read(tensor.view()),
                    Passing::InPlace => Argument::Write(tensor.view()),
                }
            });
        let outputs =
            Request::new(pipeline, precision, plan).run(&device, &arguments.collect::<Vec<_>>())?;
        tensors.extend(outputs);

        // Everything is encoded before anything is written, so a refusal changes no file.
        let encoded = variant.results().map(|index| {
            let (name, array) =
                (&variant.slots[index].name, Array::download(&tensors[index].view())?);
            let value = if array.len() == 1 {
                format!(" = {}", show(array.dtype, array.raw(0)))
            } else {
                String::new()
            };
            let (ending, bytes) = self.encode(name, &array)?;
            Ok((
                self.out.join(format!("{name}.{ending}")),
                bytes,
                format!("{}{}{value}", array.dtype, array.shape),
            ))
        });
        let encoded: Vec<_> = encoded.collect::<Result<_>>()?;
        files::prepare_folder(&self.out)?;
        for (path, bytes, about) in encoded {
            files::write_atomically(&path, &bytes)?;
            say!("{}: {about}, computed on {}", path.display(), device.backend());
        }
        Ok(())
    }

    fn read_inputs(&self, pipeline: &Pipeline) -> Result<Vec<Given<'_>>> {
        let (graph, usage) = (&pipeline.program().graph, signature(pipeline));
        let pairs = self.inputs.iter().map(|text| {
            text.split_once('=').ok_or_else(|| {
                error!(Input, "write `--in {text}` as `--in NAME=VALUE`, for {usage}")
            })
        });
        let pairs: Vec<(&str, &str)> = pairs.collect::<Result<_>>()?;
        for (index, (name, _)) in pairs.iter().enumerate() {
            require!(
                graph.inputs().any(|(input, _)| input.name == *name),
                "there is no operand `{name}` in {usage}"
            );
            require!(
                pairs[..index].iter().all(|(earlier, _)| earlier != name),
                "`{name}` is given twice: drop one"
            );
        }
        let sources = graph.inputs().map(|(input, _)| {
            let found =
                pairs.iter().find(|(name, _)| *name == input.name).map(|&(_, source)| source);
            found.ok_or_else(|| {
                error!(Input, "`{0}` is missing: add `--in {0}=…`, for {usage}", input.name)
            })
        });
        let sources: Vec<&str> = sources.collect::<Result<_>>()?;
        let given =
            graph.inputs().zip(sources).map(|((input, _), source)| match source.parse::<f64>() {
                Ok(_) if matches!(input.extent, Extent::Scalar | Extent::Full) => {
                    Ok(Given::Number(source))
                }
                _ => files::read(source, &input.name).map(Given::File),
            });
        given.collect()
    }

    fn encode(&self, name: &str, array: &Array) -> Result<(&'static str, Vec<u8>)> {
        Ok(
            match self.format.unwrap_or(if array.dtype == DType::Bf16 {
                Format::Safetensors
            } else {
                Format::Npy
            }) {
                Format::Npy => ("npy", files::npy::encode(array)?),
                Format::Safetensors => ("safetensors", files::safetensors::encode(name, array)?),
                Format::Png => ("png", files::picture::encode(name, array, ImageFormat::Png)?),
                Format::Jpeg => ("jpg", files::picture::encode(name, array, ImageFormat::Jpeg)?),
            },
        )
    }
}

fn precision_of_files(pipeline: &Pipeline, given: &[Given]) -> Result<Precision> {
    let inputs = pipeline.program().graph.inputs().zip(given);
    let mut floats = inputs.filter_map(|((input, _), given)| match given {
        Given::File(file) if input.storage == Storage::Io && file.stored.is_float() => {
            Some((&input.name, file.stored.dtype().unwrap_or(DType::F32)))
        }
        _ => None,
    });
    let first = floats.next();
    if let Some(((name, dtype), (other, other_dtype))) =
        first.zip(floats.find(|other| Some(other.1) != first.map(|first| first.1)))
    {
        return Err(error!(
            Input,
            "`{name}` is {dtype} and `{other}` is {other_dtype}: choose one with --precision"
        ));
    }
    let fits = |precision: &Precision| first.is_none_or(|(_, dtype)| precision.io() == dtype);
    Ok(pipeline
        .precisions()
        .chain(Precision::ALL.iter().copied())
        .find(fits)
        .unwrap_or(Precision::F32))
}

fn convert(slot: &Slot, given: Given) -> Result<Array> {
    let (name, dtype) = (&slot.name, slot.dtype);
    match given {
        Given::Number(text) => {
            let raw = match dtype.is_float() {
                true => text.parse().ok().map(|value| from_f64(dtype, value)),
                false => text.parse().ok().and_then(|value| exact_integer(dtype, value)),
            };
            let raw = raw
                .ok_or_else(|| error!(Input, "`{name}` takes {dtype}, which cannot hold {text}"))?;
            Array::from_fn(dtype, Shape::default(), |_| raw)
        }
        Given::File(file) => {
            let is_one = slot.passing != Passing::ByValue || file.shape.elements() == 1;
            require!(
                is_one,
                "`{name}` is one number, and its file has shape {}: write `--in {name}=0.5`",
                file.shape
            );
            let array = file.convert(name, dtype)?;
            if file.stored.dtype() != Some(dtype) {
                eprintln!("note: `{name}` is converted from {} to {dtype}", file.stored.name());
                let infinite = |array: &Array| {
                    (0..array.len()).filter(|&at| array.value(at).is_infinite()).count()
                };
                let is_narrowed = dtype.size() == 2 && infinite(&array) > 0;
                if is_narrowed && infinite(&array) > infinite(&file.convert(name, DType::F32)?) {
                    eprintln!(
                        "warning: `{name}` has values too large for {dtype}, which become infinite: use --precision f32"
                    );
                }
            }
            Ok(array)
        }
    }
}

//! `run`

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use image::ImageFormat;
use kfuse_plan::{DType, Passing, Precision, Storage};
use kfuse_runtime::{AnyTensor, Argument, Pipeline, Plan, Request, Result, error, note};

use super::{
    Cli, device,
    operands::{self, Given},
    say,
};
use crate::{
    Subject,
    array::{Array, show},
    files,
};

#[derive(Args)]
pub(super) struct Options {
    /// A pipeline from `list`
    name: String,
    /// An operand: x=FILE, x=FILE:TENSOR, or eps=1e-5
    #[arg(long = "in", value_name = "NAME=VALUE")]
    inputs: Vec<String>,
    /// auto, unfused, fused, split, or the name of a cut
    #[arg(long, default_value = "auto")]
    plan: String,
    /// f32, f16, bf16 or mixed [default: that of the files]
    #[arg(long, value_name = "P")]
    precision: Option<Precision>,
    /// The format of the outputs [default: npy, and safetensors for bf16]
    #[arg(long, value_enum, ignore_case = true)]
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
    #[value(alias = "jpg")]
    Jpeg,
}

fn find_plan(pipeline: &'static Pipeline, name: &str) -> Result<Plan> {
    let plans = || [Plan::Auto].into_iter().chain(pipeline.plans());
    let found = plans().find(|plan| plan.name() == name);
    found.or_else(|| plans().find(|plan| plan.name().eq_ignore_ascii_case(name))).ok_or_else(|| {
        let names: Vec<&str> = plans().map(Plan::name).collect();
        error!(Input, "`{}` has no plan `{name}`: use {}", pipeline.name(), names.join(", "))
    })
}

impl Options {
    pub fn run(self, cli: &Cli) -> Result<()> {
        let named = cli.pipeline(&self.name)?;
        let given = operands::read(named, &self.inputs, cli.weights.as_deref())?;
        let pipeline = self.twin_for_deep_pictures(cli, named, &given).unwrap_or(named);
        let plan = find_plan(pipeline, &self.plan)?;
        let precision =
            self.precision.map_or_else(|| operands::precision_of_files(pipeline, &given), Ok)?;
        let variant = Subject::from(pipeline).variant(precision)?;

        // Each array is dropped once its copy is made, so the host holds little beside the tensors.
        let device = self.device.open(cli.ptx)?;
        let (mut tensors, mut numbers) = (Vec::new(), Vec::new());
        let slots = variant.inputs().iter().zip(pipeline.definition().examples);
        for ((slot, declared), given) in slots.zip(given) {
            let array = operands::convert(slot, declared, given)?;
            numbers.push(if slot.passing == Passing::ByValue { array.raw(0) } else { 0 });
            tensors.push(array.upload(&device)?);
        }
        let arguments =
            variant.inputs().iter().zip(&tensors).zip(numbers).map(|((slot, tensor), number)| {
                match slot.passing {
                    Passing::ByValue => Argument::Number(slot.dtype, number),
                    Passing::Read => Argument::Read(tensor.view()),
                    Passing::InPlace => Argument::Write(tensor.view()),
                }
            });
        let outputs =
            Request::new(pipeline, precision, plan).run(&device, &arguments.collect::<Vec<_>>())?;
        let all = variant.slots.iter().zip(tensors.into_iter().chain(outputs));
        let results: Vec<(_, AnyTensor)> =
            all.filter(|(slot, _)| slot.passing == Passing::InPlace).collect();
        device.trim_memory();

        // Everything is encoded before anything is written, so a refusal changes no file.
        let encoded = results.into_iter().map(|(slot, tensor)| {
            let array = Array::download(&tensor.view())?;
            drop(tensor);
            let value = match array.len() {
                1 => format!(" = {}", show(array.dtype, array.raw(0))),
                _ => String::new(),
            };
            let about = format!("{}{}{value}", array.dtype, array.shape);
            let (ending, parts) = self.encode(&slot.name, array)?;
            Ok((self.out.join(format!("{}.{ending}", slot.name)), parts, about))
        });
        let encoded: Vec<_> = encoded.collect::<Result<_>>()?;
        files::prepare_folder(&self.out)?;
        for (path, [header, data], about) in encoded {
            files::write_atomically(&path, &[&header, &data])?;
            say!("{}: {about}, computed on {}", path.display(), device.backend());
        }
        Ok(())
    }

    /// The pipeline `NAME_f32`, if it has the same operands and `NAME` would cut a picture to 8 bits.
    fn twin_for_deep_pictures(
        &self,
        cli: &Cli,
        named: &Pipeline,
        given: &[Given],
    ) -> Option<&'static Pipeline> {
        let inputs = || named.program().graph.inputs().map(|(input, _)| input);
        let (deep, _) = inputs().zip(given).find(|(input, given)| {
            input.storage == Storage::Fixed(DType::U8)
                && matches!(given, Given::File(file) if file.is_deep_picture())
        })?;
        let twin = cli.pipeline(&format!("{}_f32", named.name())).ok()?;
        let names = twin.program().graph.inputs().map(|(input, _)| &input.name);
        let fits = names.eq(inputs().map(|input| &input.name))
            && self.precision.is_none_or(|wanted| twin.precisions().any(|it| it == wanted));
        fits.then(|| note!("note: `{}` has 16 bits, so `{}` runs", deep.name, twin.name()))?;
        Some(twin)
    }

    /// The file's ending, and its contents in two parts.
    fn encode(&self, name: &str, array: Array) -> Result<(&'static str, [Vec<u8>; 2])> {
        let usual = if files::npy::holds(array.dtype) { Format::Npy } else { Format::Safetensors };
        let picture = |format| Ok([Vec::new(), files::picture::encode(name, &array, format)?]);
        match self.format.unwrap_or(usual) {
            Format::Png => picture(ImageFormat::Png).map(|parts| ("png", parts)),
            Format::Jpeg => picture(ImageFormat::Jpeg).map(|parts| ("jpg", parts)),
            Format::Npy => Ok(("npy", [files::npy::header(&array)?, array.bytes])),
            Format::Safetensors => {
                Ok(("safetensors", [files::safetensors::header(name, &array), array.bytes]))
            }
        }
    }
}

//! `model`: the study's four image models, end to end, fused and unfused.

mod layers;
mod networks;
mod picture;
mod run;
mod weights;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use clap::Parser;
use kfuse::{
    Backend, Precision, Result, f16,
    lab::{Recorder, open_device, print_line as say, write_floats},
};

use self::{
    networks::{CLASSES, Model},
    picture::Preparation,
    run::{Checked, Input},
    weights::Weights,
};
use crate::{bad_input, ensure_room, hub, parse_index};

pub(crate) const SUMMARY: &str =
    "Classify images with one of the study's four models, fused and unfused";
/// The first name of each class of ImageNet (ILSVRC 2012), whose names come from WordNet.
const CLASS_NAMES: &str = include_str!("classes.txt");

#[derive(Parser)]
#[command(name = "model", bin_name = "kfuse model", about = SUMMARY)]
struct Options {
    #[arg(ignore_case = true)]
    name: Model,
    /// A PNG or JPEG to classify [default: seeded noise]
    #[arg(long, value_name = "FILE")]
    image: Option<String>,
    /// timm's .safetensors; a config.json beside it is read too [default: from the Hugging Face hub]
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// f32, f16, or both with a comma
    #[arg(long, value_name = "P", value_delimiter = ',', default_value = "f32,f16")]
    precision: Vec<Precision>,
    /// The images in a batch, up to 2048; several sizes with commas
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1")]
    #[arg(value_parser = parse_batch)]
    batch: Vec<u16>,
    /// cuda or cpu [default: cuda where there is a GPU]
    #[arg(long, value_name = "B")]
    backend: Option<Backend>,
    /// Which GPU to use, counted from 0
    #[arg(long, value_name = "N", value_parser = parse_index)]
    device: Option<usize>,
    /// Seeded weights in place of trained ones, and so no network
    #[arg(long, conflicts_with = "weights")]
    seeded: bool,
    /// Few samples and no network: the weights are seeded, unless --weights names some
    #[arg(long)]
    quick: bool,
    /// Also write the weights, the last input and its logits there, as .safetensors
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
    /// Where results.json, results.csv and report.html go
    #[arg(long, value_name = "DIR", default_value = "results")]
    out: PathBuf,
}

fn parse_batch(text: &str) -> std::result::Result<u16, &'static str> {
    match text.trim().parse() {
        Ok(_) if text.len() > 1 && text.starts_with('0') => {
            Err("it starts with a zero, as if a comma grouped digits: write 1024, not 1,024")
        }
        Ok(batch @ 1..=2048) => Ok(batch),
        _ => Err("a batch has 1 to 2048 images"),
    }
}

pub(crate) fn main(arguments: &[OsString]) -> Result<()> {
    let options = Options::parse_from(arguments);
    let (model, name) = (options.name, options.name.name());
    if options.precision.iter().any(|it| ![Precision::F32, Precision::F16].contains(it)) {
        return Err(bad_input("the models are compiled for --precision f32 and f16".into()));
    }
    // Rayon panics if it cannot start its threads, so they come before the data takes the memory.
    rayon::broadcast(|_| drop(std::hint::black_box(Box::new(0u8))));
    let device = open_device(crate::ptx(), options.backend, options.device)?;
    let mut recorder = Recorder::new(&device, crate::ptx(), &options.out, options.quick)?;
    if let Some(path) = &options.export {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        tempfile::tempfile_in(folder.unwrap_or(".".as_ref())).map_err(|cause| {
            bad_input(format!("cannot write {}: {cause}; choose another place", path.display()))
        })?;
    }
    let preparation = options.preparation()?;
    let picture = options.image.as_ref().map(|source| preparation.apply(source)).transpose()?;
    say(format!("{name} on {} ({})", device.info().name, device.backend()));
    let (mut weights, has_classes) = options.weights()?;

    for &batch in &options.batch {
        let side = preparation.input_size[2];
        let input = input([batch.into(), side, side, 3], picture.as_deref())?;
        let mut logits = Vec::new();
        for &precision in &options.precision {
            let check =
                if precision == Precision::F32 { Checked::new::<f32> } else { Checked::new::<f16> };
            let checked = check(&device, (model, precision), &mut weights, &input)?;
            let [unfused, fused] = checked.launches();
            say(format!(
                "\n{precision}, batch {batch}: {unfused} launches unfused and {fused} fused give the same bits."
            ));
            if has_classes && picture.is_some() {
                say(top_five(&checked.logits[..CLASSES]));
            }
            checked.record(&mut recorder)?;
            // The rows are safe in memory, and the last save may yet find room.
            let _ = recorder.save_so_far();
            say(format!("\n{}", checked.by_layer(&recorder)?));
            logits.push((format!("logits.{precision}"), checked.logits));
        }
        if let Some(path) = &options.export {
            let shape = [batch.into(), CLASSES];
            let stored =
                weights.tensors.iter().map(|(name, (shape, all))| (&**name, &**shape, &**all));
            let logits = logits.iter().map(|(name, all)| (&**name, &shape[..], &**all));
            let input = [("input", &input.shape[..], &*input.values)];
            write_floats(path, &stored.chain(logits).chain(input).collect::<Vec<_>>())?;
        }
    }
    say(format!("\n{}", recorder.table()));
    recorder.save()?;
    say(format!("Wrote results.json, results.csv and report.html in {}", options.out.display()));
    Ok(())
}

impl Options {
    fn preparation(&self) -> Result<Preparation> {
        let (repository, crop) = self.name.checkpoint();
        let path = match &self.weights {
            Some(weights) => Some(weights.with_file_name("config.json")).filter(|it| it.is_file()),
            None if self.quick || self.seeded => None,
            None => return hub::read(repository, "config.json", Preparation::read),
        };
        path.map_or(Ok(Preparation::usual(crop)), |path| Preparation::read(&path))
    }

    /// The weights, and whether they were trained.
    fn weights(&self) -> Result<(Weights, bool)> {
        let read = |path: &Path| Ok((Weights::read(path, &self.name.name())?, true));
        match &self.weights {
            Some(path) => read(path),
            None if self.quick || self.seeded => {
                say("The weights are seeded, not trained, so no classes are named.");
                Ok((Weights::seeded(), false))
            }
            None => hub::read(self.name.checkpoint().0, "model.safetensors", read),
        }
    }
}

/// The picture again and again, or else noise that differs from image to image.
fn input(shape: [usize; 4], picture: Option<&[f32]>) -> Result<Input> {
    let (count, noise): (usize, _) = (shape.iter().product(), weights::noise("input"));
    ensure_room(4 * count, "the batch")?;
    let value = |at: usize| picture.map_or(2.0 * noise(at), |one| one[at % one.len()]);
    let values = (0..count).map(value).collect();
    Ok(Input { shape, values })
}

fn top_five(logits: &[f32]) -> String {
    let mut ranked: Vec<(f32, &str)> = logits.iter().copied().zip(CLASS_NAMES.lines()).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let weight = |logit: f32| (logit - ranked[0].0).exp();
    let total: f32 = logits.iter().copied().map(weight).sum();
    let line =
        |&(logit, name): &(f32, &str)| format!("{:6.1}%  {name}", 100.0 * weight(logit) / total);
    ranked[..5].iter().map(line).collect::<Vec<_>>().join("\n")
}

//! The operands that `run` is given: numbers and files.

use std::path::Path;

use kfuse_device::parallel;
use kfuse_plan::{DType, Extent, Passing, Precision, Storage};
use kfuse_runtime::{Example, Pipeline, Result, Shape, error, note, require};

use super::list::{domain, signature};
use crate::{
    array::{Array, BLOCK, from_f64, show, to_f64},
    files::{self, Converted, FileArray, Stored, exact_integer, safetensors::Weights},
    subject::Slot,
};

pub(super) enum Given<'a> {
    Number(&'a str),
    File(FileArray),
    /// One that the program has found for itself, and so says nothing about.
    Weight(FileArray),
}

/// Each of the pipeline's inputs, from the values of `--in` or else from its file among the `weights`.
pub(super) fn read<'a>(
    pipeline: &Pipeline,
    inputs: &'a [String],
    weights: Option<&Path>,
) -> Result<Vec<Given<'a>>> {
    let graph = &pipeline.program().graph;
    let file = weights.map(|folder| folder.join(format!("{}.safetensors", pipeline.name())));
    let mut weights = file.as_deref().filter(|it| it.exists()).map(Weights::open).transpose()?;
    let is_weight = |name: &str| weights.as_ref().is_some_and(|it| it.has(name));
    let usage = match (&file, &weights) {
        (Some(file), Some(_)) => {
            let others = graph.inputs().map(|(input, _)| &*input.name).filter(|it| !is_weight(it));
            format!(
                "{}({}), whose weights are in {}",
                pipeline.name(),
                others.collect::<Vec<_>>().join(", "),
                file.display()
            )
        }
        (Some(file), None) => {
            format!("{}, since there is no {}", signature(pipeline), file.display())
        }
        _ => signature(pipeline),
    };
    let pairs = inputs.iter().map(|text| {
        text.split_once('=')
            .ok_or_else(|| error!(Input, "write `--in {text}` as `--in NAME=VALUE`, for {usage}"))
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
        let found = pairs.iter().find(|(name, _)| *name == input.name).map(|&(_, source)| source);
        let name = &input.name;
        require!(
            found.is_some() || is_weight(name),
            "`{name}` is missing: add `--in {name}=…`, for {usage}"
        );
        Ok(found)
    });
    let sources: Vec<Option<&str>> = sources.collect::<Result<_>>()?;
    let given = graph.inputs().zip(sources).map(|((input, passing), source)| {
        let (name, is_number) = (&input.name, |text: &str| text.trim().parse::<f64>().is_ok());
        let Some(source) = source else {
            return weights.as_mut().expect("a weight was found there").read(name).map(Given::Weight);
        };
        let source = match source.trim() {
            flag if input.is_bool && flag.eq_ignore_ascii_case("true") => "1",
            flag if input.is_bool && flag.eq_ignore_ascii_case("false") => "0",
            _ => source,
        };
        if is_number(source) && matches!(input.extent, Extent::Scalar | Extent::Full) {
            return Ok(Given::Number(source.trim()));
        }
        if files::locate(source).is_none() {
            require!(
                !source.contains(',') || !is_number(&source.replace(',', "")),
                "`{name}`: {source} is no number: write its fraction after a point, and no comma, as in 0.001 or 1000"
            );
            require!(
                passing != Passing::ByValue,
                "`{name}`: {source} is neither a number nor a file: write `--in {name}=0.5`"
            );
        }
        files::read(source, name).map(Given::File)
    });
    given.collect()
}

pub(super) fn precision_of_files(pipeline: &Pipeline, given: &[Given]) -> Result<Precision> {
    let inputs = pipeline.program().graph.inputs().zip(given);
    let mut floats = inputs.filter_map(|((input, _), given)| match given {
        Given::File(file) if input.storage == Storage::Io && file.stored.is_float() => Some((
            &input.name,
            file.stored.dtype().filter(|it| it.size() < 8).unwrap_or(DType::F32),
        )),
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

/// The operand as its slot's type. Whatever that changes, and any value outside the `declared`
/// domain, gets a note.
pub(super) fn convert(slot: &Slot, declared: &Example, given: Given) -> Result<Array> {
    let is_weight = matches!(given, Given::Weight(_));
    let Converted { array, has_overflowed } = match given {
        Given::Weight(file) => file.convert(&slot.name, slot.dtype)?,
        Given::Number(text) => convert_number(slot, text)?,
        Given::File(file) => convert_file(slot, file)?,
    };
    let (name, dtype) = (&slot.name, slot.dtype);
    if has_overflowed {
        let remedy = if dtype == DType::F32 { "scale them down" } else { "use --precision f32" };
        note!(
            "warning: `{name}` has values too large for {dtype}, which become infinite: {remedy}"
        );
    }
    // A look-up reports its own stray indices, and some that it never follows have a meaning.
    if let (Some((low, high)), None, None) = (declared.domain, declared.below, declared.below_size)
        && !is_weight
    {
        let stored =
            |end: f64| if dtype.is_float() { to_f64(dtype, from_f64(dtype, end)) } else { end };
        let inside = stored(low)..=stored(high);
        let outside =
            parallel::position(array.len(), BLOCK, |at| !inside.contains(&array.value(at)));
        if let Some(at) = outside {
            note!(
                "warning: `{name}` holds {}, outside its domain of {}, where `check` has not tried it",
                show(dtype, array.raw(at)),
                domain(declared, &[])
            );
        }
    }
    Ok(array)
}

fn convert_number(slot: &Slot, text: &str) -> Result<Converted> {
    let (name, dtype, value) = (&slot.name, slot.dtype, text.parse().unwrap_or(f64::NAN));
    let raw = match dtype {
        // By way of an f64 it would be rounded twice.
        DType::F32 => text.parse().ok().map(|value: f32| value.to_bits().into()),
        _ if dtype.is_float() => Some(from_f64(dtype, value)),
        _ => text.parse().ok().and_then(|value| exact_integer(dtype, value)),
    };
    let raw =
        raw.ok_or_else(|| error!(Input, "`{name}` takes {dtype}, which cannot hold {text}"))?;
    if value != 0.0 && to_f64(dtype, raw) == 0.0 {
        note!("warning: `{name}` is too small for {dtype}, and becomes 0");
    }
    Ok(Converted {
        array: Array::from_fn(dtype, Shape::default(), |_| raw)?,
        has_overflowed: to_f64(dtype, raw).is_infinite() && !text.to_lowercase().contains("inf"),
    })
}

fn convert_file(slot: &Slot, file: FileArray) -> Result<Converted> {
    let (name, dtype, stored) = (&slot.name, slot.dtype, file.stored);
    require!(
        slot.passing != Passing::ByValue || file.shape.elements() == 1,
        "`{name}` is one number, and its file has shape {}: write `--in {name}=0.5`",
        file.shape
    );
    require!(
        !(slot.example.is_additive_mask && file.is_boolean()),
        "`{name}` is added to the scores, so true and false, or 1 and 0, would mask nothing: save floats, 0 to keep an element and -inf to drop it, as `numpy.where(keep, 0, -numpy.inf)` gives"
    );
    if dtype == DType::U8 && file.is_deep_picture() {
        note!("warning: `{name}` takes u8, so its picture loses the lower 8 of its 16 bits");
    }
    let converted = file.convert(name, dtype)?;
    if stored.dtype() != Some(dtype) {
        let how = if stored == Stored::Bool { ", as 1 and 0" } else { "" };
        note!("note: `{name}` is converted from {} to {dtype}{how}", stored.name());
    }
    Ok(converted)
}

//! From a shape on the command line to the shape of each operand.

use std::ops::RangeInclusive;

use kfuse_plan::{Graph, Operator, Product, Sizes, ValueId};
use kfuse_runtime::{Length, MAX_RANK, Pipeline, Result, Shape, error, require};

use crate::subject::Variant;

/// What a subject's shape lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// The axes of its full-size operands.
    Plain,
    /// A matrix product's rows, terms and columns.
    Matrices,
    /// Images, and the channels that a convolution makes of them.
    Convolution,
    /// Images alone.
    Images,
    /// The lengths that the pipeline names.
    Named(&'static [&'static str]),
}

impl Form {
    pub fn of(pipeline: &Pipeline) -> Self {
        let pipeline = pipeline.forward().unwrap_or(pipeline);
        let (graph, sizes) = (&pipeline.program().graph, pipeline.definition().sizes);
        let has = |operator| graph.products().any(|(_, product)| product.operator == operator);
        match graph.products().next() {
            _ if !sizes.is_empty() => Self::Named(sizes),
            None => Self::Plain,
            _ if has(Operator::Attention) => Self::Named(&["batch", "heads", "tokens", "size"]),
            _ if has(Operator::Conv) => Self::Convolution,
            _ if graph.products().any(|(_, it)| it.operator.mixes_channels()) => Self::Matrices,
            _ => Self::Images,
        }
    }

    /// Its numbers of axes, and how it is written.
    fn usage(self) -> (RangeInclusive<usize>, String) {
        let (fewest, usage) = match self {
            Self::Plain => (0, "N or RxC"),
            Self::Matrices => (3, "MxKxN"),
            Self::Convolution => (4, "NxHxWxCxO"),
            Self::Images => (3, "NxHxWxC"),
            Self::Named(sizes) => return (sizes.len()..=sizes.len(), sizes.join(" × ")),
        };
        (fewest..=MAX_RANK, usage.into())
    }

    /// A shape of this form with ragged lengths, and two more that are quick to time.
    pub fn examples(self) -> [&'static [usize]; 3] {
        match self {
            Self::Plain => [&[13, 67], &[1, 1024], &[100, 1024]],
            Self::Matrices => [&[13, 19, 67], &[1, 64, 64], &[100, 128, 256]],
            Self::Convolution => [&[2, 11, 13, 5, 19], &[1, 8, 8, 16, 16], &[1, 14, 14, 32, 64]],
            Self::Images => [&[2, 11, 13, 37], &[1, 8, 8, 16], &[1, 28, 28, 128]],
            Self::Named(sizes) => match sizes.len() {
                1 => [&[871], &[1024], &[102_400]],
                2 => Self::Plain.examples(),
                3 => Self::Matrices.examples(),
                4 => [&[3, 11, 13, 7], &[1, 8, 8, 16], &[4, 28, 28, 32]],
                count => [
                    &[3, 7, 5, 3, 6, 2, 3, 2],
                    &[1, 8, 8, 4, 4, 2, 2, 2],
                    &[2, 16, 16, 8, 16, 2, 2, 2],
                ]
                .map(|lengths| &lengths[..count]),
            },
        }
    }
}

impl Variant {
    pub fn form(&self) -> Form {
        self.subject.pipeline().map_or(Form::Plain, Form::of)
    }

    /// The [examples](Form::examples) of its form. Where the pipeline's own first shape is smaller
    /// than one, as a model's batch is, that stands in its place.
    pub fn examples(&self) -> [&'static [usize]; 3] {
        let pipeline = self.subject.pipeline().filter(|it| !it.definition().sizes.is_empty());
        let own = pipeline.and_then(|it| it.definition().shapes.first().copied());
        let elements = |shape: &[usize]| shape.iter().product::<usize>();
        self.form()
            .examples()
            .map(|usual| own.filter(|it| elements(it) < elements(usual)).unwrap_or(usual))
    }

    /// Fails if `shape` is not of this subject's form.
    pub fn check_form(&self, shape: &Shape) -> Result<()> {
        let (ranks, usage) = self.form().usage();
        require!(
            ranks.contains(&shape.len()),
            "`{}` takes a shape written {usage}, not {shape}",
            self.subject.name()
        );
        Ok(())
    }

    /// The operands' sizes for `shape`, where `number` gives the bits of each input passed by value.
    pub fn sizes(&self, shape: &Shape, number: impl Fn(ValueId) -> u64) -> Result<Sizes> {
        self.sizes_by(shape, &number)
    }

    fn sizes_by(&self, shape: &Shape, number: &dyn Fn(ValueId) -> u64) -> Result<Sizes> {
        self.check_form(shape)?;
        let Some(pipeline) = self.subject.pipeline() else {
            let values = self.slots.iter().map(|slot| slot.extent.shape(shape).to_vec()).collect();
            return Ok(Sizes { frames: vec![shape.to_vec()], values, ..Sizes::default() });
        };
        let graph = &pipeline.program().graph;
        let is_named = !pipeline.definition().sizes.is_empty();
        let shapes = match is_named {
            _ if let Some(forward) = self.forward()? => {
                let sizes = forward.sizes_by(shape, number)?;
                let slots = forward.slots.iter().enumerate();
                let given =
                    slots.filter(|(at, slot)| *at < forward.input_count || slot.dtype.is_float());
                given.map(|(at, _)| sizes.values[forward.value(at)].clone()).collect()
            }
            true => self
                .inputs()
                .iter()
                .map(|it| it.example.lengths.map_or(Vec::new(), |of| of(shape)))
                .collect(),
            false => self.usual_shapes(graph, shape, number),
        };
        let inputs = shapes.iter().enumerate().map(|(id, lengths)| {
            let size = self.slots[id].size.map(|size| shape[size] as u64);
            Ok((Shape::new(lengths)?, size.unwrap_or_else(|| number(id))))
        });
        pipeline.sizes(&*inputs.collect::<Result<Vec<_>>>()?).map_err(|why| match is_named || graph.frames.len() < 2 {
            true => why,
            false => error!(Input, "{why}\nTo say which shapes its operands take, give it `sizes(…)`, and each a `#[shape(…)]`."),
        })
    }

    /// Each input's shape where the pipeline names no lengths: a factor's, or that of what it meets.
    fn usual_shapes(
        &self,
        graph: &Graph,
        shape: &[usize],
        number: impl Fn(ValueId) -> u64,
    ) -> Vec<Vec<usize>> {
        let (mut values, mut frames) =
            (vec![None; graph.values.len()], vec![None; graph.frames.len()]);
        let declared =
            |id: ValueId, usual: &[usize]| as_declared(self.slots[id].example.shape, usual);
        let mut full = shape.to_vec();
        for (stage, product) in graph.products() {
            let frame_of = |id: ValueId| graph.values[id].frame.filter(|_| !graph.is_input(id));
            let earlier: Option<Vec<usize>> =
                frame_of(product.input).and_then(|frame| frames[frame].clone());
            let usual = match product.operator {
                Operator::Attention => vec![shape.to_vec(); 4],
                _ => factor_shapes(product, self.form(), shape, earlier).to_vec(),
            };
            for (id, usual) in product.factors().zip(usual) {
                let own = values[id].get_or_insert_with(|| {
                    if graph.is_input(id) { declared(id, &usual) } else { usual }
                });
                frame_of(id)
                    .into_iter()
                    .for_each(|frame| _ = frames[frame].get_or_insert(own.clone()));
            }
            let shape_of = |id: ValueId| values[id].as_deref().unwrap_or_default();
            let number = |id: ValueId| if graph.is_input(id) { number(id) } else { 1 };
            // The pipeline itself reports sizes that do not fit.
            if let Ok(dimensions) = product.dimensions(graph, shape_of, number) {
                full = dimensions
                    .result(shape_of(product.input), product.counterpart().map_or(&[], shape_of))
                    .collect();
                graph.stages[stage]
                    .frame
                    .into_iter()
                    .for_each(|frame| _ = frames[frame].get_or_insert(full.clone()));
            }
        }
        let inputs = values.into_iter().take(self.input_count).enumerate().map(|(id, known)| {
            let full =
                graph.values[id].frame.and_then(|frame| frames[frame].as_ref()).unwrap_or(&full);
            known.unwrap_or_else(|| declared(id, self.slots[id].extent.shape(full)))
        });
        inputs.collect()
    }
}

/// The usual shapes of a product's input, unless an `earlier` one gave it, and of its weight. Filters are 3×3.
fn factor_shapes(
    product: &Product,
    form: Form,
    shape: &[usize],
    earlier: Option<Vec<usize>>,
) -> [Vec<usize>; 2] {
    let (&outputs, before) = shape.split_last().expect("the form was checked");
    let input =
        earlier.unwrap_or_else(|| if form == Form::Images { shape } else { before }.to_vec());
    let channels = input[input.len() - 1];
    let weight = match product.operator {
        Operator::Matmul => vec![outputs, channels],
        Operator::Int4Matmul => vec![outputs, channels / 2],
        Operator::BatchedMatmul => {
            [&input[..input.len().saturating_sub(2)], &[channels, outputs]].concat()
        }
        Operator::Conv => vec![
            outputs.saturating_mul(product.upscale.map_or(1, |it| it.phases())),
            3,
            3,
            channels,
        ],
        _ => vec![3, 3, channels],
    };
    [input, weight]
}

/// `usual`, as `#[shape(…)]` changes it.
fn as_declared(declared: Option<&[Length]>, usual: &[usize]) -> Vec<usize> {
    let Some(declared) = declared else { return usual.to_vec() };
    let (mut usual, mut lengths) = (usual.iter().rev().copied(), Vec::new());
    for length in declared.iter().rev() {
        match (length, usual.next()) {
            (Length::Leading, next) => lengths.extend(next.into_iter().chain(&mut usual)),
            (Length::Same, next) => lengths.extend(next),
            // With `..`, an axis is listed only where the operand has it.
            (Length::Fixed(_), None) if declared[0] == Length::Leading => {}
            (&Length::Fixed(length), _) => lengths.push(length),
        }
    }
    lengths.reverse();
    lengths
}

#[cfg(test)]
mod tests {
    use super::{Length::*, as_declared};

    #[test]
    fn declared_axes_are_matched_from_the_last() {
        assert_eq!(as_declared(Some(&[Leading, Fixed(1), Same]), &[5, 6, 7, 8]), [5, 6, 1, 8]);
        assert_eq!(as_declared(Some(&[Leading, Fixed(1), Same]), &[8]), [8]);
        assert_eq!(as_declared(Some(&[Fixed(1000), Same]), &[8]), [1000, 8]);
        assert_eq!(as_declared(Some(&[Fixed(1000), Same]), &[5, 6, 8]), [1000, 8]);
    }
}

//! From a shape on the command line to the shape of each operand.

use kfuse_plan::{Graph, Operator, Product, Sizes, ValueId};
use kfuse_runtime::{Length, Result, Shape, require};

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
}

impl Form {
    pub fn of(graph: &Graph) -> Self {
        let has = |operator| graph.products().any(|(_, product)| product.operator == operator);
        match graph.products().next() {
            None => Self::Plain,
            _ if has(Operator::Conv) => Self::Convolution,
            _ if has(Operator::Matmul) => Self::Matrices,
            _ => Self::Images,
        }
    }

    /// Its fewest axes, and how it is written.
    fn usage(self) -> (usize, &'static str) {
        match self {
            Self::Plain => (0, "N or RxC"),
            Self::Matrices => (3, "MxKxN"),
            Self::Convolution => (4, "NxHxWxCxO"),
            Self::Images => (3, "NxHxWxC"),
        }
    }

    /// A shape of this form with ragged lengths, and two more that are quick to time.
    pub fn examples(self) -> [&'static [usize]; 3] {
        match self {
            Self::Plain => [&[13, 67], &[1, 1024], &[100, 1024]],
            Self::Matrices => [&[13, 19, 67], &[1, 64, 64], &[100, 128, 256]],
            Self::Convolution => [&[2, 11, 13, 5, 19], &[1, 8, 8, 16, 16], &[1, 14, 14, 32, 64]],
            Self::Images => [&[2, 11, 13, 37], &[1, 8, 8, 16], &[1, 28, 28, 128]],
        }
    }
}

impl Variant {
    pub fn form(&self) -> Form {
        self.subject.pipeline().map_or(Form::Plain, |pipeline| Form::of(&pipeline.program().graph))
    }

    /// Fails if `shape` is not of this subject's form.
    pub fn check_form(&self, shape: &Shape) -> Result<()> {
        let (rank, usage) = self.form().usage();
        require!(
            shape.len() >= rank,
            "`{}` takes a shape written {usage}, not {shape}",
            self.subject.name()
        );
        Ok(())
    }

    /// The operands' sizes for `shape`, where `number` gives the bits of each input passed by value.
    pub fn sizes(&self, shape: &Shape, number: impl Fn(ValueId) -> u64) -> Result<Sizes> {
        self.check_form(shape)?;
        let Some(pipeline) = self.subject.pipeline() else {
            let inputs = self.inputs().iter().map(|slot| slot.extent.shape(shape).to_vec());
            return Ok(Sizes {
                full: shape.to_vec(),
                inputs: inputs.collect(),
                products: Vec::new(),
            });
        };
        let graph = &pipeline.program().graph;
        let (mut inputs, mut full) = (vec![None; self.input_count], shape.to_vec());
        let declared =
            |id: ValueId, usual: &[usize]| as_declared(self.slots[id].example.shape, usual);
        for (_, product) in graph.products() {
            for (id, usual) in product.factors().zip(factor_shapes(product, self.form(), shape)) {
                inputs[id].get_or_insert_with(|| declared(id, &usual));
            }
            let shape_of = |id: ValueId| inputs[id].as_deref().unwrap_or_default();
            // The pipeline itself reports sizes that do not fit.
            if let Ok(dimensions) = product.dimensions(graph, shape_of, &number) {
                full = dimensions.result(shape_of(product.input)).collect();
            }
        }
        let inputs = inputs.into_iter().enumerate().map(|(id, known)| {
            let lengths = known.unwrap_or_else(|| declared(id, self.slots[id].extent.shape(&full)));
            Ok((Shape::new(&lengths)?, number(id)))
        });
        pipeline.sizes(&*inputs.collect::<Result<Vec<_>>>()?)
    }
}

/// The usual shapes of a product's input and weight. Filters are 3×3.
fn factor_shapes(product: &Product, form: Form, shape: &[usize]) -> [Vec<usize>; 2] {
    let (&outputs, before) = shape.split_last().expect("the form was checked");
    let input = if form == Form::Images { shape } else { before };
    let channels = input[input.len() - 1];
    let weight = match product.operator {
        Operator::Matmul => vec![outputs, channels],
        Operator::Conv => vec![outputs, 3, 3, channels],
        _ => vec![3, 3, channels],
    };
    [input.to_vec(), weight]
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

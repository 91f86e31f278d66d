//! Finds the shape that a call's operands share.

use kfuse_plan::{Dimensions, Extent, Graph, Product, Sizes, ValueId};
use smallvec::SmallVec;

use crate::{Argument, MAX_RANK, Result, Shape, error, require};

/// A call's inputs, as far as shapes depend on them.
pub trait Inputs {
    /// The shape of input `id`; a number has no axes.
    fn shape(&self, id: ValueId) -> &[usize];
    /// The bits of input `id`, if it is a number.
    fn number(&self, id: ValueId) -> u64;
}

impl Inputs for [Argument<'_>] {
    fn shape(&self, id: ValueId) -> &[usize] {
        self.get(id).and_then(Argument::view).map_or(&[], |view| view.shape())
    }

    fn number(&self, id: ValueId) -> u64 {
        if let Some(&Argument::Number(_, bits)) = self.get(id) { bits } else { 0 }
    }
}

impl Inputs for [(Shape, u64)] {
    fn shape(&self, id: ValueId) -> &[usize] {
        &self[id].0
    }

    fn number(&self, id: ValueId) -> u64 {
        self[id].1
    }
}

pub(super) fn dimensions(
    name: &str,
    graph: &Graph,
    product: &Product,
    inputs: &(impl Inputs + ?Sized),
) -> Result<Dimensions> {
    let found = product.dimensions(graph, |id| inputs.shape(id), |id| inputs.number(id));
    found.map_err(|why| error!(Input, "`{name}`: {why}"))
}

/// The pipeline's full shape: that of its products, or of its `Tensor` operands broadcast together.
pub(super) fn full_shape(
    name: &str,
    graph: &Graph,
    inputs: &(impl Inputs + ?Sized),
) -> Result<Shape> {
    let of_kind = |extent: Extent, has_own_shape: bool| {
        let values = graph.inputs().map(|(input, _)| input).enumerate();
        let values =
            values.filter(move |(_, it)| (it.extent, it.has_own_shape) == (extent, has_own_shape));
        values.map(|(id, input)| (&input.name, inputs.shape(id)))
    };
    let mut of_products = None;
    for (_, product) in graph.products() {
        let lengths = dimensions(name, graph, product, inputs)?.result(inputs.shape(product.input));
        let shape = Shape::new(&lengths.collect::<SmallVec<[usize; MAX_RANK]>>())?;
        let first = *of_products.get_or_insert(shape);
        require!(
            first == shape,
            "`{name}`: one product has shape {first} and another {shape}: put them in two pipelines"
        );
    }
    let mut tensors = of_kind(Extent::Full, false);
    let first = match of_products {
        Some(shape) => shape,
        None if let Some((_, shape)) = tensors.next() => Shape::new(shape)?,
        None => {
            let rows = of_kind(Extent::PerRow, false).next().map_or(&[][..], |(_, shape)| shape);
            let listed = of_kind(Extent::PerColumn, false).map(|(_, shape)| shape.iter().product());
            let of_tables =
                of_kind(Extent::Full, true).filter_map(|(_, shape)| shape.last().copied());
            let columns = listed.chain(of_tables).next().unwrap_or(1);
            return Shape::new(&[rows, &[columns]].concat());
        }
    };
    tensors.try_fold(first, |full, (operand, shape)| {
        if *full == *shape {
            return Ok(full);
        }
        let wider = full.broadcast(&Shape::new(shape)?);
        let wider = wider.filter(|wider| of_products.is_none_or(|shape| shape == *wider));
        let whose = if of_products.is_some() { "the product" } else { "the operands before it" };
        Shape::new(&wider.ok_or_else(|| {
            error!(Input, "`{name}`: `{operand}` has shape {shape:?}, which does not broadcast with the {full} of {whose}")
        })?)
    })
}

impl super::Pipeline {
    /// The sizes of a call on `inputs`.
    #[doc(hidden)]
    pub fn sizes(&self, inputs: &(impl Inputs + ?Sized)) -> Result<Sizes> {
        let (name, graph) = (self.name(), &self.program().graph);
        let products =
            graph.products().map(|(id, it)| Ok((id, dimensions(name, graph, it, inputs)?)));
        Ok(Sizes {
            full: full_shape(name, graph, inputs)?.to_vec(),
            inputs: (0..graph.inputs().count()).map(|id| inputs.shape(id).to_vec()).collect(),
            products: products.collect::<Result<_>>()?,
        })
    }
}

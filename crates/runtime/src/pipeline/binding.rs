//! Checks a call's operands.

use std::sync::Arc;

use kfuse_plan::{Extent, Passing, Precision, Value, ValueId};

use super::{Request, launches::Bound, locations::Location};
use crate::{Argument, Device, Result, error, require};

impl Request {
    /// The name, the value and the passing of each input, and then of each output.
    pub(super) fn declared(
        &self,
    ) -> impl Iterator<Item = (&'static str, ValueId, Passing)> + use<> {
        let graph = &self.pipeline.program().graph;
        let inputs =
            graph.inputs().enumerate().map(|(id, (input, passing))| (&*input.name, id, passing));
        inputs.chain(
            graph.outputs.iter().map(|output| (&*output.name, output.value, Passing::InPlace)),
        )
    }

    pub(super) fn check_count(&self, count: usize) -> Result<()> {
        let (name, graph) = (self.pipeline.name(), &self.pipeline.program().graph);
        let expected = graph.inputs().count() + graph.outputs.len();
        require!(count == expected, "`{name}` takes {expected} operands, not {count}");
        Ok(())
    }

    /// Checks each operand, and notes where it lies.
    pub(super) fn bind(
        &self,
        device: &Device,
        bound: &mut Bound,
        arguments: &[Argument],
        kept: &[(ValueId, Argument)],
    ) -> Result<()> {
        let (name, graph) = (self.pipeline.name(), bound.graph());
        let is_temporary = |&(id, _): &(ValueId, Argument)| {
            id < graph.values.len() && graph.producer(id).is_some() && !graph.is_visible(id)
        };
        require!(kept.iter().all(is_temporary), "`{name}`: only a temporary can be kept");
        let checker = Checker { name, device, precision: self.precision };
        checker.no_aliases(arguments.iter().chain(kept.iter().map(|(_, view)| view)))?;
        let kept =
            kept.iter().map(|(id, view)| ((&*graph.values[*id].name, *id, Passing::InPlace), view));
        for ((operand, id, passing), argument) in self.declared().zip(arguments).chain(kept) {
            let value = &graph.values[id];
            checker.operand(operand, value, passing, argument)?;
            let view = match argument {
                Argument::Read(view) | Argument::Write(view) => view,
                Argument::Number(_, bits) => {
                    bound.values[id] = Location::number(*bits);
                    continue;
                }
            };
            let fits =
                |full: &[usize]| checker.shape(operand, value.extent, passing, view.shape(), full);
            if graph.is_input(id) && value.extent != Extent::Scalar {
                let frames =
                    (0..graph.frames.len()).filter(|&it| graph.frames[it].members.contains(&id));
                frames.into_iter().try_for_each(|frame| fits(bound.shapes.frame(Some(frame))))?;
            } else {
                fits(if graph.broadcasts(id) {
                    bound.shapes.of(id)
                } else {
                    bound.shapes.frame(value.frame)
                })?;
            }
            require!(
                passing == Passing::Read || view.layout.is_one_to_one(),
                "`{name}`: `{operand}` is written, so its elements must not overlap"
            );
            require!(
                passing == Passing::Read || view.layout.is_contiguous() || !graph.is_updated(id),
                "`{name}`: `op::update` needs `{operand}` to be contiguous: pass the whole tensor, or a slice of its first axis"
            );
            bound.values[id] = Location { address: view.address(), layout: view.layout };
        }
        bound.place_overwrites();
        Ok(())
    }
}

/// One call's checks.
pub(super) struct Checker<'a> {
    pub name: &'a str,
    pub device: &'a Device,
    pub precision: Precision,
}

impl Checker<'_> {
    /// Checks `argument` as `value`, under the name `operand`.
    pub fn operand(
        &self,
        operand: &str,
        value: &Value,
        passing: Passing,
        argument: &Argument,
    ) -> Result<()> {
        let (name, dtype) = (self.name, value.storage.dtype(self.precision));
        let view = match (passing, argument) {
            (Passing::ByValue, &Argument::Number(given, _)) if given == dtype => return Ok(()),
            (Passing::Read, Argument::Read(view)) | (Passing::InPlace, Argument::Write(view)) => {
                view
            }
            _ => {
                return Err(error!(
                    Input,
                    "`{name}`: `{operand}` is not passed as the pipeline declares it"
                ));
            }
        };
        require!(
            view.is_on(self.device),
            "`{name}`: `{operand}` belongs to another device: create it on this one"
        );
        require!(
            view.dtype() == dtype,
            "`{name}`: `{operand}` holds {}, and must hold {dtype}",
            view.dtype()
        );
        Ok(())
    }

    /// Checks that `shape` suits an operand of `extent` in a frame of the shape `full`. One that is
    /// only read, and so may broadcast, has already had its say in `full`.
    pub fn shape(
        &self,
        operand: &str,
        extent: Extent,
        passing: Passing,
        shape: &[usize],
        full: &[usize],
    ) -> Result<()> {
        let (wanted, is_one) = (extent.shape(full), || shape.iter().all(|&length| length == 1));
        let fits = shape == wanted
            || match extent {
                Extent::Full => passing == Passing::Read,
                Extent::PerRow => shape.split_last() == Some((&1, wanted)),
                Extent::PerColumn => wanted.is_empty() && is_one(),
                Extent::Scalar => is_one(),
            };
        require!(
            fits,
            "`{}`: `{operand}` has shape {shape:?}, but a `{}` of this call must have shape {wanted:?}, as the full shape is {full:?}",
            self.name,
            extent.name()
        );
        Ok(())
    }

    /// Borrows rule this out in typed calls; calls made at run time need the check.
    fn no_aliases<'b>(
        &self,
        arguments: impl Iterator<Item = &'b Argument<'b>> + Clone,
    ) -> Result<()> {
        for argument in arguments.clone() {
            let Argument::Write(written) = argument else { continue };
            let views = arguments.clone().filter_map(Argument::view);
            require!(
                views.filter(|view| Arc::ptr_eq(view.buffer(), written.buffer())).count() == 1,
                "`{}`: a tensor that is written is passed twice: write to another, or declare a `&mut` operand",
                self.name
            );
        }
        Ok(())
    }
}

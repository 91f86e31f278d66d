//! Checks a call's operands.

use std::sync::Arc;

use kfuse_plan::{Extent, Passing, Precision, Value};

use crate::{Argument, Device, Result, Shape, error, require};

/// One call's checks.
pub(super) struct Checker<'a> {
    pub name: &'a str,
    pub device: &'a Device,
    pub precision: Precision,
    pub full: &'a Shape,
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
        let (shape, wanted) = (view.shape(), value.extent.shape(self.full));
        let fits = **shape == *wanted
            || match value.extent {
                Extent::Full => passing == Passing::Read,
                Extent::PerRow => shape.split_last() == Some((&1, wanted)),
                Extent::PerColumn => wanted.is_empty() && shape.elements() == 1,
                Extent::Scalar => shape.elements() == 1,
            };
        require!(
            fits,
            "`{name}`: `{operand}` has shape {shape}, but a `{}` of this call must have shape {wanted:?}, as the full shape is {}",
            value.extent.name(),
            self.full
        );
        require!(
            passing == Passing::Read || view.layout.is_one_to_one(),
            "`{name}`: `{operand}` is written, so its elements must not overlap"
        );
        Ok(())
    }

    /// Borrows rule this out in typed calls; calls made at run time need the check.
    pub fn no_aliases<'b>(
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

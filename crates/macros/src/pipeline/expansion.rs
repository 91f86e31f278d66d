//! Writes out the stages that one call stands for.

use kfuse_plan::{Axis, DType, Derived, Fold, Reduction, Storage, ValueId};
use proc_macro2::Span;
use quote::format_ident;
use syn::{Expr, Ident, Result};

use super::body::{Binding, Body, Context, Destination};

/// A call that stands for several stages.
pub(super) struct Expansion<'a, 'b> {
    pub body: &'a mut Body<'b>,
    pub context: Context<'a>,
    pub span: Span,
}

impl Expansion<'_, '_> {
    /// A name by which later stages of the expansion see `value`.
    pub fn bind(&mut self, value: ValueId) -> Ident {
        let name = format_ident!("__value_{value}", span = self.span);
        self.body.bindings.insert(name.to_string(), Binding { value, is_reference: false });
        name
    }

    pub fn value(&mut self, expression: &Expr) -> Result<(ValueId, Ident)> {
        let value = self.body.value(expression, self.context)?;
        Ok((value, self.bind(value)))
    }

    pub fn length(&mut self, expression: &Expr) -> Result<(ValueId, Ident)> {
        let size = self.body.size(expression, self.context)?;
        let value = self.body.derive("a length", Derived::Number(size, DType::U32), self.span)?;
        Ok((value, self.bind(value)))
    }

    /// Views or indices, under these `names`.
    pub fn derived(&mut self, expression: Expr, names: &[String]) -> Result<Vec<Ident>> {
        let values = self.body.without_stage(&expression, names, self.context)?.unwrap_or_default();
        Ok(values.into_iter().map(|value| self.bind(value)).collect())
    }

    pub fn stage(
        &mut self,
        name: &str,
        expression: Expr,
        destination: Destination,
    ) -> Result<ValueId> {
        let destination = Destination { names: vec![name.into()], ..destination };
        Ok(self.body.stage(&expression, destination, self.span, self.context.hidden)?[0])
    }

    pub fn reduce(&mut self, name: &str, key: Expr, axis: Axis, fold: Fold) -> Result<ValueId> {
        self.stage(
            name,
            key,
            Destination { reduction: Some(Reduction { axis, fold }), ..Default::default() },
        )
    }

    /// Where a stage goes that copies elements of `source`.
    pub fn like(&self, source: ValueId) -> Destination {
        let graph = self.body.recipe.graph();
        let dtype = if let Storage::Fixed(dtype) = graph.values[source].storage {
            Some(dtype)
        } else {
            None
        };
        Destination { dtype, ..Default::default() }
    }
}

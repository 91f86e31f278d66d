//! `op::update`: a write into part of an operand.
//!
//! One stage finds each element's place, and another stores it there. The first start is a scalar, and
//! the others depend on the first coordinate at most, so no two elements have the same place.

use kfuse_plan::{Counted, DType, Derived, Extent, Outline, Read, Size, StageSpec, ValueId};
use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::{Error, Expr, Ident, Result, parse_quote};

use super::{
    body::{Argument, Body, Context, Destination, StageSource},
    expansion::Expansion,
    op::{self, Op},
};

const MOST_AXES: usize = 8;

pub(super) fn misuse(call: &Op) -> Error {
    let remedy = "write `*x = op::update(x, [0, start], values);`, with a start for each axis of the `&mut` operand `x`";
    Error::new_spanned(call.call, remedy)
}

impl Body<'_> {
    /// The operand `target`, which has this `name`, as `call` leaves it.
    pub fn update(&mut self, call: &Op, name: &str, target: ValueId) -> Result<ValueId> {
        let &[operand, starts, values] = &call.arguments[..] else { return Err(misuse(call)) };
        let starts = op::list(starts).filter(|it| (1..=MOST_AXES).contains(&it.len()));
        let parts = op::list(values).unwrap_or(vec![values]);
        let is_sound = self.visible(operand, &[]) == Some(target) && !parts.is_empty();
        let starts = starts.filter(|_| is_sound).ok_or_else(|| misuse(call))?;
        let (context, span) = (Context { owner: name, hidden: &[] }, call.span);
        let parts = parts.into_iter().map(|part| self.value(part, context));
        let parts = parts.collect::<Result<Vec<_>>>()?;

        let mut expansion = Expansion { body: self, context, span };
        let place = expansion.place(target, &starts, &parts)?;
        let destination = Destination { dtype: Some(DType::I64), ..Default::default() };
        let place = expansion.stage(&format!("{name}.place"), parse_quote!(#place), destination)?;

        let reads = [place].into_iter().chain(parts).map(|value| Read { value, window: None });
        let reads: Vec<Read> = reads.collect();
        let spec = StageSpec {
            names: &[name],
            reads: &reads,
            overwrites: Some(target),
            update_rank: Some(starts.len()),
            operations: 4 * reads.len() as u32,
            ..StageSpec::default()
        };
        let result = self.recipe.stage(spec).map_err(|error| self.refusal(span, error))?[0];
        let arguments = reads.iter().enumerate().map(|(index, &read)| Argument {
            name: format_ident!("__read_{index}", span = span),
            read,
            is_reference: false,
        });
        let expression = parse_quote!(::core::default::Default::default());
        self.sources.push(StageSource {
            is_bool: self.recipe.graph().values[target].is_bool,
            is_inlined: true,
            ..StageSource::new(expression, arguments.collect(), Vec::new())
        });
        Ok(result)
    }
}

impl Expansion<'_, '_> {
    /// The expression for the place in `target` of an element of the first of the `parts`.
    fn place(
        &mut self,
        target: ValueId,
        starts: &[&Expr],
        parts: &[ValueId],
    ) -> Result<TokenStream> {
        let (outline, span) = (Outline::Joined(vec![parts[0]], -1, Size::Fixed(0)), self.span);
        let (mut place, mut first) = (quote!(0), None);
        for (axis, &start) in starts.iter().enumerate() {
            let (counted, group) = match axis + 1 == starts.len() {
                true => (Counted::Columns, parts.len() as i64),
                false => (Counted::Axis(axis as i32), 1),
            };
            let position = Derived::Index(outline.clone(), counted);
            let position = self.body.derive_once("op::update", position, span)?;
            let length = Derived::Number(Size::Axis(target, axis as i32), DType::I64);
            let length = self.body.derive_once("op::update", length, span)?;
            let (position, length) = (self.bind(position), self.bind(length));
            let start = self.start(start, first.as_ref())?;
            place = quote_spanned!(span=> ::kfuse::__private::skeleton::place_along(#place, [#position, i64::from(#start)], #length, #group));
            first = first.or(Some(position));
        }
        Ok(place)
    }

    /// A start: a scalar, or one for each place along the `first` axis.
    fn start(&mut self, start: &Expr, first: Option<&Ident>) -> Result<TokenStream> {
        if let Some(literal) = op::literal::<i64>(start) {
            return Ok(quote!(#literal));
        }
        let (value, name) = self.value(start)?;
        match first {
            _ if self.body.recipe.graph().values[value].extent == Extent::Scalar => {
                Ok(quote!(#name))
            }
            Some(first) => {
                let table = self.body.unbroadcast(value, self.span)?;
                let table = self.bind(table);
                Ok(quote!(#table[#first]))
            }
            None => Err(Error::new_spanned(start, "the first start is a number or a `Scalar`")),
        }
    }
}

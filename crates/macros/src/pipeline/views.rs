//! Reads views, indices and lengths, which take no stage.

use kfuse_plan::{Counted, DType, Derived, Outline, Size, ValueId, View};
use proc_macro2::Span;
use syn::{BinOp, Error, Expr, RangeLimits, Result, spanned::Spanned};

use super::{
    body::{Body, Context},
    expression::ungrouped,
    op::{self, Op},
};

impl Body<'_> {
    /// The values of `call`, one for each of `names`, if it is of a view, `indices` or `len`.
    pub fn derived(
        &mut self,
        call: &Op,
        names: &[String],
        context: Context,
    ) -> Result<Option<Vec<ValueId>>> {
        let all = match (&*call.name, &call.arguments[..]) {
            ("len", _) => {
                // With one value for each length, the compiler sees what stages compute alike.
                let length = Derived::Number(self.length_of(call, context)?, DType::I64);
                self.expect_names(call.span, 1, names)?;
                return Ok(Some(vec![self.derive_once(&names[0], length, call.span)?]));
            }
            ("indices", &[lengths])
                if let Some(lengths) = op::list(lengths).filter(|it| !it.is_empty()) =>
            {
                let (last, outline) =
                    (lengths.len() - 1, Outline::Lengths(self.sizes(&lengths, context)?));
                let counted = (0..last as i32).map(Counted::Axis).chain([Counted::Columns]);
                counted.map(|counted| Derived::Index(outline.clone(), counted)).collect()
            }
            ("indices", _) => return Err(call.misuse(&["[height, width]"])),
            ("split", &[source, axis]) if names.len() > 1 => {
                let (source, axis) = (self.value(source, context)?, op::axis(axis)?);
                (0..names.len())
                    .map(|index| Derived::View(source, View::Part(axis, index, names.len())))
                    .collect()
            }
            ("split", _) => {
                return Err(Error::new(
                    call.span,
                    "write `let (a, b) = op::split(x, axis);`, with a name for each part",
                ));
            }
            _ => match self.view(call, context)? {
                Some(view) => vec![view],
                None => return Ok(None),
            },
        };
        self.expect_names(call.span, all.len(), names)?;
        let values =
            names.iter().zip(all).map(|(name, derived)| self.derive(name, derived, call.span));
        values.collect::<Result<_>>().map(Some)
    }

    pub fn derive(&mut self, name: &str, derived: Derived, span: Span) -> Result<ValueId> {
        self.recipe.derive(name, derived).map_err(|error| Error::new(span, error))
    }

    /// A view of `value` as it is. A look-up would see an operand as its readers broadcast it.
    pub fn unbroadcast(&mut self, value: ValueId, span: Span) -> Result<ValueId> {
        let name = self.recipe.graph().values[value].name.clone();
        self.derive_once(&name, Derived::View(value, View::Same), span)
    }

    /// The value that is `derived`, which is added only if the graph lacks it.
    pub fn derive_once(&mut self, name: &str, derived: Derived, span: Span) -> Result<ValueId> {
        let known =
            self.recipe.graph().values.iter().position(|it| it.derived.as_ref() == Some(&derived));
        known.map_or_else(|| self.derive(name, derived, span), Ok)
    }

    fn view(&mut self, call: &Op, context: Context) -> Result<Option<Derived>> {
        let forms: &[&str] = match &*call.name {
            "permute" => &["x, [2, 0, 1]"],
            "transpose" => &["x", "x, 0, 1"],
            "slice" => &["x, axis, start..end", "x, axis, start..end, step"],
            "broadcast" => &["x, [rows, columns]", "x"],
            "reshape" => &["x, [rows, _]"],
            "flatten" => &["x, first_axis, last_axis"],
            "unflatten" => &["x, axis, [groups, _]"],
            _ => return Ok(None),
        };
        let (&source, rest) = call.arguments.split_first().ok_or_else(|| call.misuse(forms))?;
        let source = self.value(source, context)?;
        let list = |expression| op::list(expression).ok_or_else(|| call.misuse(forms));
        let view = match (&*call.name, rest) {
            ("permute", &[axes]) => View::Permute(list(axes).and_then(|_| op::axes(axes))?),
            ("transpose", []) => View::Transpose([-2, -1]),
            ("transpose", &[first, second]) => {
                View::Transpose([op::axis(first)?, op::axis(second)?])
            }
            ("slice", &[axis, range, ref step @ ..])
                if step.len() < 2
                    && let Expr::Range(syn::ExprRange {
                        start,
                        limits: RangeLimits::HalfOpen(_),
                        end,
                        ..
                    }) = ungrouped(range) =>
            {
                let axis = op::axis(axis)?;
                let mut or = |given: Option<&Expr>, usual| {
                    given.map_or(Ok(usual), |it| self.size(it, context))
                };
                let (start, end) = (
                    or(start.as_deref(), Size::Fixed(0))?,
                    or(end.as_deref(), Size::Axis(source, axis))?,
                );
                View::Slice(axis, start, end, or(step.first().copied(), Size::Fixed(1))?)
            }
            ("broadcast", []) => View::Same,
            ("broadcast", &[lengths]) => View::Broadcast(self.sizes(&list(lengths)?, context)?),
            ("reshape", &[lengths]) => {
                View::Reshape(None, self.open_sizes(&list(lengths)?, context)?)
            }
            ("flatten", &[first, last]) => {
                View::Reshape(Some([op::axis(first)?, op::axis(last)?]), vec![None])
            }
            ("unflatten", &[axis, lengths]) => View::Reshape(
                Some([op::axis(axis)?; 2]),
                self.open_sizes(&list(lengths)?, context)?,
            ),
            _ => return Err(call.misuse(forms)),
        };
        Ok(Some(Derived::View(source, view)))
    }

    fn length_of(&mut self, call: &Op, context: Context) -> Result<Size> {
        let [value, axis] = call.arguments[..] else { return Err(call.misuse(&["x, axis"])) };
        Ok(Size::Axis(self.value(value, context)?, op::axis(axis)?))
    }

    pub fn size(&mut self, expression: &Expr, context: Context) -> Result<Size> {
        let remedy = "a length is a literal, a `u32` parameter or `op::len(x, axis)`, or is made of those with +, -, * and /";
        let misuse = || Error::new_spanned(expression, remedy);
        Ok(match ungrouped(expression) {
            Expr::Paren(inner) => self.size(&inner.expr, context)?,
            Expr::Binary(binary) => {
                let operator = match binary.op {
                    BinOp::Add(_) => '+',
                    BinOp::Sub(_) => '-',
                    BinOp::Mul(_) => '*',
                    BinOp::Div(_) => '/',
                    _ => return Err(misuse()),
                };
                Size::Arithmetic(operator, self.sizes(&[&binary.left, &binary.right], context)?)
            }
            other if let Some(length) = op::literal(other) => Size::Fixed(length),
            other if let Some(call) = Op::of(other).filter(|it| it.name == "len") => {
                self.length_of(&call, context)?
            }
            other => {
                let value = self.visible(other, context.hidden);
                Size::Number(
                    value.filter(|&it| self.recipe.graph().is_number(it)).ok_or_else(misuse)?,
                )
            }
        })
    }

    fn sizes(&mut self, lengths: &[&Expr], context: Context) -> Result<Vec<Size>> {
        lengths.iter().map(|length| self.size(length, context)).collect()
    }

    /// Lengths of which one may be `_`.
    fn open_sizes(&mut self, lengths: &[&Expr], context: Context) -> Result<Vec<Option<Size>>> {
        let is_open = |length: &Expr| matches!(length, Expr::Infer(_));
        if let Some(second) = lengths.iter().filter(|it| is_open(it)).nth(1) {
            return Err(Error::new(
                second.span(),
                "only one length can follow from the others: write this one out",
            ));
        }
        lengths
            .iter()
            .map(|it| (!is_open(it)).then(|| self.size(it, context)).transpose())
            .collect()
    }
}

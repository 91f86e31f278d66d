//! Look-ups, and `op::pad` and `op::concat`, which become look-ups in the stage that holds them.

use kfuse_plan::{Counted, DType, Derived, Outline, Size, ValueId};
use proc_macro2::Span;
use quote::format_ident;
use syn::{
    Expr, Ident, Result, parse_quote, parse_quote_spanned, spanned::Spanned, visit_mut::VisitMut,
};

use super::{
    body::Context,
    expression::Reader,
    op::{self, Op},
};

impl Reader<'_, '_> {
    pub fn look_up(&mut self, table: ValueId, index: &Expr) -> Result<Expr> {
        let span = index.span();
        let index = match index {
            Expr::Tuple(tuple) if tuple.elems.len() > 2 => {
                let (count, mut row) = (tuple.elems.len(), tuple.elems[0].clone());
                for (axis, inner) in tuple.elems.iter().enumerate().take(count - 1).skip(1) {
                    let length =
                        self.number(Size::TableAxis(table, axis as i32 - count as i32), span)?;
                    row = parse_quote_spanned!(span=> ::kfuse::__private::skeleton::nested_row(#row, #inner, #length));
                }
                let column = &tuple.elems[count - 1];
                parse_quote_spanned!(span=> (#row, #column))
            }
            other => other.clone(),
        };
        let name = self.table_name(table, span);
        Ok(parse_quote_spanned!(span=> ::kfuse::__private::skeleton::Lookup::at(#name, #index)))
    }

    /// What the stage calls `table`.
    pub fn table_name(&mut self, table: ValueId, span: proc_macro2::Span) -> syn::Ident {
        let known = self.tables.iter().find(|&&(_, known)| known == table);
        known.map(|(name, _)| name.clone()).unwrap_or_else(|| {
            let name = format_ident!("__table_{table}", span = span);
            self.tables.push((name.clone(), table));
            name
        })
    }

    /// The expression that `call` stands for, if it is `pad` or `concat`.
    pub fn joined(&mut self, call: &Op, context: Context) -> Result<Option<Expr>> {
        let (parts, axis, padding) = match (&*call.name, &call.arguments[..]) {
            ("concat", &[parts, axis])
                if let Some(parts) = op::list(parts).filter(|it| !it.is_empty()) =>
            {
                (parts, axis, None)
            }
            ("concat", _) => return Err(call.misuse(&["[a, b], axis"])),
            ("pad", &[part, axis, before, after, filler]) => {
                (vec![part], axis, Some((before, after, filler)))
            }
            ("pad", _) => return Err(call.misuse(&["x, axis, before, after, value"])),
            _ => return Ok(None),
        };
        let (axis, span) = (op::axis(axis)?, call.span);
        let mut tables = Vec::new();
        for part in parts {
            let source = self.body.value(part, context)?;
            tables.push(self.body.unbroadcast(source, part.span())?);
        }
        let (before, after, mut rest) = match padding {
            None => (Size::Fixed(0), Size::Fixed(0), None),
            Some((before, after, filler)) => {
                let mut filler = filler.clone();
                self.visit_expr_mut(&mut filler);
                (self.body.size(before, context)?, self.body.size(after, context)?, Some(filler))
            }
        };
        let outline = Outline::Joined(
            tables.clone(),
            axis,
            Size::Arithmetic('+', vec![before.clone(), after]),
        );
        let [outer, row, column] =
            [Counted::Before(axis), Counted::RowsFrom(axis), Counted::Columns].map(|counted| {
                self.derived(context.owner, Derived::Index(outline.clone(), counted), span)
            });
        let (outer, row, column) = (outer?, row?, column?);

        // `place` counts within one `outer`, where the parts lie end to end, so nothing is divided.
        let (first, place) = (tables[0], Ident::new("__place", span));
        let elements = |length| Size::Arithmetic('*', vec![length, Size::After(first, axis)]);
        let start = self.number(elements(before), span)?;
        for &table in tables.iter().rev() {
            let count = self.number(elements(Size::Axis(table, axis)), span)?;
            let element =
                self.look_up(table, &parse_quote_spanned!(span=> #outer * #count + #place))?;
            rest = Some(match rest {
                None => element,
                Some(rest) => parse_quote! {
                    if (#place as u64) < #count as u64 { #element } else { let #place = #place - #count; #rest }
                },
            });
        }
        Ok(Some(parse_quote!(({ let #place = #row + #column - #start; #rest }))))
    }

    pub fn number(&mut self, size: Size, span: Span) -> Result<Expr> {
        self.derived("a length", Derived::Number(size, DType::I64), span)
    }

    pub fn derived(&mut self, name: &str, derived: Derived, span: Span) -> Result<Expr> {
        let value = self.body.derive_once(name, derived, span)?;
        Ok(self.stand_in(value, span))
    }
}

//! An element's position along an axis, its neighbours there, and rolling windows.

use kfuse_plan::{Counted, DType, Derived, Outline, Size, ValueId};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{Expr, Result, parse_quote, parse_quote_spanned, visit_mut::VisitMut};

use super::{
    body::{Body, Context, Destination},
    expansion::Expansion,
    expression::{Reader, plain_name},
    op::{self, Op},
};

impl Reader<'_, '_> {
    /// The expression that `call` stands for, if it is `position` or `offset`.
    pub fn along(&mut self, call: &Op, context: Context) -> Result<Option<Expr>> {
        match (&*call.name, &call.arguments[..]) {
            ("position", &[source, axis]) => {
                let source = self.body.value(source, context)?;
                self.position_along(source, op::axis(axis)?, call.span).map(Some)
            }
            ("position", _) => Err(call.misuse(&["x, axis"])),
            ("offset", _) => self.offset(call, context).map(Some),
            _ => Ok(None),
        }
    }

    fn index(&mut self, source: ValueId, counted: Counted, span: Span) -> Result<Expr> {
        let outline = Outline::Joined(vec![source], -1, Size::Fixed(0));
        self.derived("a position", Derived::Index(outline, counted), span)
    }

    /// The place in row-major order among `axis` and the later ones.
    fn place(&mut self, source: ValueId, axis: i32, span: Span) -> Result<TokenStream> {
        let column = self.index(source, Counted::Columns, span)?;
        let row = (axis != -1)
            .then(|| self.index(source, Counted::RowsFrom(axis), span))
            .transpose()?
            .into_iter();
        Ok(quote!((#(#row +)* #column)))
    }

    fn position_along(&mut self, source: ValueId, axis: i32, span: Span) -> Result<Expr> {
        match axis {
            -1 => self.index(source, Counted::Columns, span),
            ..-1 => self.index(source, Counted::Axis(axis), span),
            // This may turn out to be the last.
            _ => {
                let (place, stride) = (
                    self.place(source, axis, span)?,
                    self.number(Size::After(source, axis), span)?,
                );
                Ok(parse_quote!((#place / #stride.max(1))))
            }
        }
    }

    fn offset(&mut self, call: &Op, context: Context) -> Result<Expr> {
        let forms = ["x, axis, by, Clamp", "x, [0, 1], [down, across], Wrap", "x, axis, by, Zero"];
        let &[source, axes, steps, edge] = &call.arguments[..] else {
            return Err(call.misuse(&forms));
        };
        let (axes, steps, span) =
            (op::axes(axes)?, op::list(steps).unwrap_or(vec![steps]), call.span);
        // With both signs, two might be the same axis.
        if axes.iter().any(|&axis| (axis < 0) != (axes[0] < 0)) {
            return Err(syn::Error::new(
                span,
                "count these axes all from the first, or all from the last",
            ));
        }
        let distance = match plain_name(edge) {
            _ if axes.len() != steps.len() || kfuse_plan::Axes::new(&axes).is_none() => None,
            Some(name) if name == "Clamp" => Some("clamped"),
            Some(name) if name == "Wrap" => Some("wrapped"),
            Some(name) if name == "Zero" => Some("plain"),
            _ => None,
        };
        let distance =
            format_ident!("{}", distance.ok_or_else(|| call.misuse(&forms))?, span = span);
        let source = self.body.value(source, context)?;
        let table = self.body.unbroadcast(source, span)?;

        // An axis that is counted from the last is known to move the row alone, or the column alone.
        let is_split = axes[0] < 0;
        let start = self.index(source, Counted::RowsFrom(0), span)?;
        let column = self.index(source, Counted::Columns, span)?;
        let [mut bindings, mut start, mut column, mut is_inside] =
            [TokenStream::new(), quote!(#start), quote!(#column), quote!(true)];
        for (number, (axis, step)) in axes.into_iter().zip(steps).enumerate() {
            let [along, by] =
                ["along", "by"].map(|it| format_ident!("__{it}_{number}", span = span));
            let mut step = step.clone();
            self.visit_expr_mut(&mut step);
            bindings.extend(quote_spanned!(span=> let #by = i64::from(#step);));
            if axis == -1 && distance == "plain" {
                column.extend(quote!(.wrapping_add(#by)));
                continue;
            }
            let place = match axis {
                ..-1 => self.index(source, Counted::RowsFrom(axis), span)?.into_token_stream(),
                _ => self.place(source, axis, span)?,
            };
            let length = self.number(Size::Axis(source, axis), span)?;
            let stride = if axis == -1 {
                parse_quote!(1)
            } else {
                self.number(Size::After(source, axis), span)?
            };
            bindings.extend(quote_spanned! {span=>
                let #along = ::kfuse::__private::skeleton::Along { place: #place, length: #length, stride: #stride };
            });
            if axis == -1 { &mut column } else { &mut start }
                .extend(quote!(+ #along.#distance(#by)));
            is_inside.extend(quote!(& #along.has(#by)));
        }
        let name = self.table_name(table, span);
        let is_wanted = if distance == "plain" { is_inside } else { quote!(true) };
        let look_up = match is_split {
            true => quote_spanned!(span=> neighbour(#name, #is_wanted, #start, #column)),
            false => quote_spanned!(span=> at_if(#name, #is_wanted, #start + #column)),
        };
        Ok(
            parse_quote_spanned!(span=> ({ #bindings ::kfuse::__private::skeleton::Lookup::#look_up })),
        )
    }
}

impl Body<'_> {
    /// The value of `call`, if it is a rolling window: two scans, and a stage that joins them.
    pub fn rolling(
        &mut self,
        call: &Op,
        names: &[String],
        context: Context,
    ) -> Result<Option<ValueId>> {
        let fold = match &*call.name {
            "rolling_sum" => quote!(Sum),
            "rolling_mean" => quote!(Mean),
            "rolling_max" => quote!(Max),
            "rolling_min" => quote!(Min),
            _ => return Ok(None),
        };
        let &[source, axis, length] = &call.arguments[..] else {
            return Err(call.misuse(&["x, axis, length"]));
        };
        self.expect_names(call.span, 1, names)?;
        let (skeleton, span) = (quote!(::kfuse::__private::skeleton), call.span);
        let mut expansion = Expansion { body: self, context, span };
        let ((_, x), (_, length)) = (expansion.value(source)?, expansion.length(length)?);
        let position = quote!(op::position(#x, #axis));
        let mut scan = |part: &str, shift: u64, is_reverse: bool| {
            let starts = quote!(#skeleton::is_multiple(#position as u64 + #shift, #length));
            let scan = parse_quote_spanned!(span=> op::scan(#skeleton::Segment::<#skeleton::#fold>::new(#x, #starts), #axis, reverse = #is_reverse));
            let destination = Destination { dtype: Some(DType::F32), ..Default::default() };
            expansion
                .stage(&format!("{}.{part}", names[0]), scan, destination)
                .map(|it| expansion.bind(it))
        };
        let (tail, head) = (scan("tail", 1, true)?, scan("head", 0, false)?);
        let tail = quote!(op::offset(#tail, #axis, 1 - i64::from(#length), Zero));
        let joined = parse_quote_spanned!(span=> f32::from(#skeleton::rolling::<#skeleton::#fold>([#tail, #head], #position, #length)));
        expansion.stage(&names[0], joined, Destination::default()).map(Some)
    }
}

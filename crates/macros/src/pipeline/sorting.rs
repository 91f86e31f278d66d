//! Sorts and histograms, and scatters, which are a sort and look-ups.

use kfuse_plan::{Axis, Counted, DType, Derived, Fold, Outline, Precision, Size, ValueId};
use quote::quote;
use syn::{Expr, Result, parse_quote, parse_quote_spanned};

use super::{
    body::{Body, Context, Destination},
    expansion::Expansion,
    op::Op,
};

impl Body<'_> {
    /// The values of `call`, one for each of `names`, if it sorts, counts or scatters.
    pub fn sorted(
        &mut self,
        call: &Op,
        names: &[String],
        context: Context,
    ) -> Result<Option<Vec<ValueId>>> {
        let (forms, count): (&[&str], _) = match &*call.name {
            "sort" => (&["x", "x, descending = true"], 2),
            "argsort" => (&["x", "x, descending = true"], 1),
            "top_k" => (&["x, k"], 2),
            "histogram" => (&["index, bins"], 1),
            "scatter_add" | "row_scatter_add" => (&["values, index, count"], 1),
            "scatter" | "row_scatter" => (&["values, index, count, otherwise"], 1),
            _ => return Ok(None),
        };
        self.expect_names(call.span, count, names)?;
        let (arguments, [is_descending]) = call.with_flags(["descending"], forms)?;
        let mut expansion = Expansion { body: self, context, span: call.span };
        let (by_rows, name) =
            call.name.strip_prefix("row_").map_or((false, &*call.name), |it| (true, it));
        Ok(Some(match (name, arguments) {
            ("sort" | "argsort", &[source]) => {
                expansion.sort(source, None, is_descending, names)?
            }
            _ if arguments.len() < call.arguments.len() => return Err(call.misuse(forms)),
            ("top_k", &[source, kept]) => expansion.sort(source, Some(kept), true, names)?,
            ("histogram", &[index, bins]) => vec![expansion.histogram(index, bins, &names[0])?],
            ("scatter_add", &[values, index, count]) => {
                vec![expansion.scatter([values, index, count], by_rows, None, &names[0])?]
            }
            ("scatter", &[values, index, count, otherwise]) => {
                vec![expansion.scatter(
                    [values, index, count],
                    by_rows,
                    Some(otherwise),
                    &names[0],
                )?]
            }
            _ => return Err(call.misuse(forms)),
        }))
    }
}

impl Expansion<'_, '_> {
    /// The sorted values, if there are two `names`, and then their columns.
    fn sort(
        &mut self,
        source: &Expr,
        kept: Option<&Expr>,
        is_descending: bool,
        names: &[String],
    ) -> Result<Vec<ValueId>> {
        let ((value, source), span) = (self.value(source)?, self.span);
        let kept = kept.map(|kept| self.length(kept)).transpose()?.map(|it| it.0);
        let flip = is_descending.then(|| quote!(!));
        let key =
            parse_quote_spanned!(span=> #flip ::kfuse::__private::skeleton::Sortable::key(#source));
        let places = self.reduce(&names[names.len() - 1], key, Axis::Ranks(kept), Fold::Order)?;
        let [name, _] = names else { return Ok(vec![places]) };
        // `row()` would count the rows of whatever the values are broadcast to.
        let row =
            Derived::Index(Outline::Joined(vec![places], -1, Size::Fixed(0)), Counted::Before(-1));
        let (row, table) =
            (self.body.derive("a row", row, span)?, self.body.unbroadcast(value, span)?);
        let [table, row, column] = [table, row, places].map(|it| self.bind(it));
        Ok(vec![self.stage(name, parse_quote!(#table[(#row, #column)]), self.like(value))?, places])
    }

    fn histogram(&mut self, index: &Expr, bins: &Expr, name: &str) -> Result<ValueId> {
        let ((_, index), (value, bins), span) = (self.value(index)?, self.length(bins)?, self.span);
        let key = parse_quote_spanned!(span=> ::kfuse::__private::skeleton::bin(#index, #bins));
        self.reduce(name, key, Axis::Bins(value), Fold::Count)
    }

    /// Sorts the indices, finds where each target's run of them starts, and has each target go through
    /// its run. So writes that collide keep the order of their sources, and none needs an atomic.
    fn scatter(
        &mut self,
        [values, index, count]: [&Expr; 3],
        by_rows: bool,
        otherwise: Option<&Expr>,
        name: &str,
    ) -> Result<ValueId> {
        let ((source, values), (places, index), (_, count)) =
            (self.value(values)?, self.value(index)?, self.length(count)?);
        let (graph, span) = (self.body.recipe.graph(), self.span);
        let [source_name, index_name] = [source, places].map(|it| [graph.values[it].name.clone()]);
        let seen = graph.values[source].storage.dtype(Precision::F32).seen();
        let part = |part: &str| format!("{name}.{part}");
        let width = by_rows.then(|| quote!(op::len(#values, -1)));

        let index = self.derived(parse_quote!(op::reshape(#index, [_])), &index_name)?.remove(0);
        let total = quote!(op::len(#index, 0));
        let values = self
            .derived(parse_quote!(op::reshape(#values, [#total, #width])), &source_name)?
            .remove(0);
        let key =
            |index| quote::quote_spanned!(span=> ::kfuse::__private::skeleton::bin(#index, #count));
        let order = self.reduce(
            &part("order"),
            syn::parse2(key(quote!(#index)))?,
            Axis::Ranks(None),
            Fold::Order,
        )?;
        let order = self.bind(order);

        let target =
            self.derived(parse_quote!(op::indices([#count + 1])), &[part("target")])?.remove(0);
        let (last, middle) =
            (key(quote!(#index[#order[__high - 1]])), key(quote!(#index[#order[__middle]])));
        let search = parse_quote!({
            let (mut __low, mut __high) = (0i64, #total);
            // Stray indices are sorted last. A look-up that strays too reports them.
            if __high > 0 && #last == u32::MAX {
                let _ = #index[-1];
            }
            while __low < __high {
                let __middle = (__low + __high) >> 1;
                if i64::from(#middle) < #target { __low = __middle + 1 } else { __high = __middle }
            }
            __low
        });
        let starts = self.stage(
            &part("starts"),
            search,
            Destination { dtype: Some(DType::I64), ..Default::default() },
        )?;
        let starts = self.bind(starts);

        let names = [part("row"), part("column")];
        let place = self.derived(
            parse_quote!(op::indices([#count, #width])),
            &names[..1 + usize::from(by_rows)],
        )?;
        let (row, column) = (&place[0], place.get(1));
        let element = |at| {
            if by_rows {
                quote!(#values[(#order[#at], #column)])
            } else {
                // One axis of indices counts as columns alone, and `row()` makes the result a `Tensor`.
                quote!({ let _ = row(); #values[#order[#at]] })
            }
        };
        let (start, end, term) =
            (quote!(#starts[#row]), quote!(#starts[#row + 1]), element(quote!(__at)));
        let (expression, destination) = match otherwise {
            Some(otherwise) => {
                let last = element(quote!(#end - 1));
                (parse_quote!(if #start < #end { #last } else { #otherwise }), self.like(source))
            }
            None if seen == DType::F64 => (
                parse_quote!((#start..#end).fold(0.0, |__sum, __at| __sum + #term)),
                self.like(source),
            ),
            None if seen == DType::F32 => (
                parse_quote!((#start..#end).fold(0.0, |__sum, __at| __sum + f64::from(#term)) as f32),
                Destination::default(),
            ),
            None => (
                parse_quote!((#start..#end).fold(0i64, |__sum, __at| __sum.wrapping_add(i64::from(#term)))),
                Destination { dtype: Some(DType::I64), ..Default::default() },
            ),
        };
        self.stage(name, expression, destination)
    }
}

//! From the gradient of an element that was looked up to that of its table.

use kfuse_plan::{DType, Extent, Size, ValueId, View};
use proc_macro2::TokenStream;
use quote::quote;
use syn::Result;

use super::{
    backward::{Backward, Own, label, seen},
    slopes::{Access, Slope},
    totals::Term,
    varies,
};

impl Backward<'_> {
    /// `term` is the gradient of the element, and the function `place` says which that is.
    pub fn through_look_up(
        &mut self,
        table: ValueId,
        access: Access,
        term: Term,
        place: &Slope,
    ) -> Result<()> {
        let (graph, own, name) = (self.graph, self.own(table), label(self.graph, table));
        let (stage, domain, [dtype, index]) =
            (term.stage, term.domain, [seen(graph, table), DType::I64].map(Some));
        let (count, columns) =
            (self.length(Size::Elements(own.0))?, self.length(Size::TableAxis(own.0, -1))?);
        let rows = quote!(#count / #columns.max(1));
        let (place, place_name) =
            (self.call(stage, place, quote!(#rows, #columns)), format!("{name}.place"));
        let beside = |code| Term { stage, domain, code };
        let is_beside =
            graph.broadcasts(table) && graph.values[table].frame == graph.stages[stage].frame;
        match access {
            // One element of each row, as a loss picks: every element asks whether it was the one.
            Access::OwnRow if domain == Extent::PerRow && is_beside => {
                let picked = self.place(&format!("{name}.picked"), term, dtype, |it| it)?;
                let wanted = self.place(
                    &place_name,
                    beside(place),
                    index,
                    |it| quote!(#it - row() * #columns),
                )?;
                let code = quote!((if column() == #wanted { #picked } else { 0.0 })).into();
                self.add_term(table, Term { stage, domain: Extent::Full, code });
            }
            // Whole rows, as an embedding reads, need only their rows sorted.
            Access::WholeRow(slot) => {
                let row = self.own(graph.stages[stage].reads[slot].value);
                let code = quote!(let __row = #row as i64; if (0..#rows).contains(&__row) { __row } else { 0 }).into();
                let rows = self.place(
                    &place_name,
                    Term { stage, domain: Extent::PerRow, code },
                    index,
                    |it| it,
                )?;
                let values = self.place(&format!("{name}.rows"), term, dtype, |it| it)?;
                let count = self.length(Size::Before(own.0, -1))?;
                let summed =
                    self.scattered(&name, quote!(op::row_scatter_add(#values, #rows, #count)))?;
                let whole = self.view(summed, View::Like(own.0))?;
                self.add_whole(table, whole);
            }
            _ => {
                // An element that reads nothing adds a zero. Those are dealt out, since one thread sums each place.
                let [by_row, by_column] = varies(domain);
                let [row, column] =
                    [(by_row, quote!(row() * columns())), (by_column, quote!(column()))]
                        .map(|(varies, it)| if varies { it } else { quote!(0) });
                let found = self.place(&place_name, beside(place), index, |it| it)?;
                let code =
                    quote!(if #found < 0 { (#row + #column) % (#count + 1) } else { #found })
                        .into();
                let places = self.place(&place_name, beside(code), index, |it| it)?;
                let around = |it| quote!(if #found < 0 { 0.0 } else { #it });
                let values = self.place(&format!("{name}.elements"), term, dtype, around)?;
                let summed =
                    self.scattered(&name, quote!(op::scatter_add(#values, #places, #count + 1)))?;
                let kept = View::Slice(0, Size::Fixed(0), Size::Number(count.0), Size::Fixed(1));
                let kept = self.view(summed, kept)?;
                let whole = self.view(kept, View::Like(own.0))?;
                self.add_whole(table, whole);
            }
        }
        Ok(())
    }

    fn scattered(&mut self, name: &str, call: TokenStream) -> Result<Own> {
        self.derived([name], call).map(|[summed]| summed)
    }
}

//! From the gradient of a reduction or a scan to that of each of its terms.

use kfuse_plan::{Axis, DType, Extent, Fold, Reduction, Scan, Size, StageId};
use proc_macro2::{Literal, TokenStream};
use quote::quote;
use syn::{Error, Result};

use super::{
    backward::{Backward, Code, Own, label, seen},
    totals::{Term, listed},
};

impl Backward<'_> {
    /// The gradient of a term of stage `id`, whose results have these `totals`.
    pub fn seed_of_terms(
        &mut self,
        id: StageId,
        reduction: Reduction,
        totals: &[Option<Own>],
    ) -> Result<Code> {
        let (stage, Reduction { axis, fold }) = (&self.graph.stages[id], reduction);
        let (result, float) = (self.own(stage.results[0]), self.float(stage.results[0]));
        let (mut given, term) = (Vec::new(), self.expression(id));
        for &total in totals {
            given.push(match (total, axis) {
                (Some(total), Axis::Along(_)) => self.spread(total).map(|it| quote!(#it))?,
                (total, _) => total.map_or(quote!(0.0), |it| quote!(#it)),
            });
        }
        let total = &given[0];
        Ok(match fold {
            _ if let Some(scan) = reduction.scan() => self.seed_of_scan(id, scan, fold, total)?,
            Fold::Sum | Fold::DoubleSum => total.clone().into(),
            Fold::Mean | Fold::DoubleMean => {
                let share = self.share_of_one(id, axis)?;
                quote!(#total * #share).into()
            }
            Fold::MeanVariance => {
                let (share, spread) = (self.share_of_one(id, axis)?, &given[1]);
                term.map(|it| quote!((#total + 2.0 * #spread * (#it - #result)) * #share))
            }
            Fold::LogSumExp => term.map(|it| quote!(#total * ::kfuse::math::exp(#it - #result))),
            // Equal terms share the gradient, as in PyTorch's `amax`.
            Fold::Max | Fold::Min | Fold::DoubleMax | Fold::DoubleMin => {
                let is_tied = term.map(|it| quote!(#it == #result));
                let ties = self.reduce(
                    id,
                    "ties",
                    "sum",
                    is_tied.clone().map(|it| quote!(if #it { 1.0 } else { 0.0 })),
                )?;
                is_tied.map(|it| quote!(if #it { #total / #ties } else { 0.0 * #total / #ties }))
            }
            // The product of the other terms, which no division gives where one is zero.
            Fold::Product | Fold::DoubleProduct => {
                let or = |zero: TokenStream, other: TokenStream| {
                    term.clone().map(|it| quote!({ let __term: #float = #it; if __term == 0.0 { #zero } else { #other } }))
                };
                let zeros = self.reduce(id, "zeros", "sum", or(quote!(1.0), quote!(0.0)))?;
                let rest = self.reduce(id, "rest", "product", or(quote!(1.0), quote!(__term)))?;
                or(
                    quote!(if #zeros == 1.0 { #total * #rest } else { 0.0 }),
                    quote!(if #zeros == 0.0 { #total * (#rest / __term) } else { 0.0 }),
                )
            }
            _ => unreachable!("no other fold gives a float with a slope"),
        })
    }

    /// Another reduction along the axes of stage `id`.
    fn reduce(&mut self, id: StageId, part: &str, fold: &str, code: Code) -> Result<Own> {
        let stage = &self.graph.stages[id];
        let (prefix, axes) = match stage.reduction.map(|it| it.axis) {
            Some(Axis::Row) => ("row_", None),
            Some(Axis::Column) => ("column_", None),
            _ => ("", stage.axes().map(listed)),
        };
        let (function, float) =
            (quote::format_ident!("{prefix}{fold}"), self.float(stage.results[0]));
        let name = format!("{}.{part}", label(self.graph, stage.results[0]));
        let around =
            |it| quote!(op::#function(#float::from({ let __term: #float = #it; __term }), #axes));
        self.place(&name, Term { stage: id, domain: stage.domain, code }, None, around)
    }

    /// One over the number of terms in each result.
    fn share_of_one(&mut self, id: StageId, axis: Axis) -> Result<TokenStream> {
        let stage = &self.graph.stages[id];
        let (result, float) = (self.own(stage.results[0]), self.float(stage.results[0]));
        let (results, terms) = match (axis, stage.domain) {
            (Axis::Row, _) | (_, Extent::PerColumn) => (quote!(1), quote!(columns())),
            (Axis::Column, _) | (_, Extent::PerRow) => (quote!(1), quote!(rows())),
            (Axis::Whole, _) => (quote!(1), quote!((rows() * columns()))),
            _ => (
                self.length(Size::Elements(result.0)).map(|it| quote!(#it))?,
                quote!((rows() * columns())),
            ),
        };
        Ok(quote!((#results as #float / #terms as #float)))
    }

    fn seed_of_scan(
        &mut self,
        id: StageId,
        scan: Scan,
        fold: Fold,
        total: &TokenStream,
    ) -> Result<Code> {
        let result = self.graph.stages[id].results[0];
        let (name, dtype, float) =
            (label(self.graph, result), seen(self.graph, result), self.float(result));
        let Scan { is_reverse, is_exclusive, .. } = scan;
        let (axis, is_back) = (Literal::i32_unsuffixed(scan.axis), !is_reverse);
        let placed = |code: Code| Term { stage: id, domain: Extent::Full, code };
        let function = match fold {
            Fold::Sum | Fold::DoubleSum => {
                let around = |it| quote!(op::cumsum(#float::from(#it), #axis, exclusive = #is_exclusive, reverse = #is_back));
                let later = self.place(
                    &format!("{name}.later"),
                    placed(total.clone().into()),
                    Some(dtype),
                    around,
                )?;
                return Ok(quote!(#later).into());
            }
            Fold::Product => quote!(cumprod),
            Fold::Max => quote!(cummax),
            Fold::Min => quote!(cummin),
            _ => {
                return Err(Error::new(
                    self.span,
                    "of the scans in f64, only `op::cumsum` has a gradient",
                ));
            }
        };
        // Each result is `keep × before + take × term`, so the gradients obey a linear recurrence backwards.
        let (term, single) = (self.expression(id), Some(DType::F32));
        let around =
            |it| quote!(op::#function(#it, #axis, exclusive = true, reverse = #is_reverse));
        let before = self.place(&format!("{name}.before"), placed(term.clone()), single, around)?;
        let (keep, take) = match fold {
            Fold::Product => (term, Code::from(quote!(#before))),
            // Of equal terms the latest wins, as in PyTorch.
            _ => {
                let loses = if fold == Fold::Max { quote!(<) } else { quote!(>) };
                let keep = term.map(|it| quote!((if #it #loses #before { 1.0f32 } else { 0.0 })));
                (keep.clone(), keep.map(|it| quote!((1.0 - #it))))
            }
        };
        let (shift, own) = if is_exclusive {
            (quote!(#total), None)
        } else {
            (quote!(__keep * #total), Some(quote!(+ #total)))
        };
        let step = keep.map(|it| quote!(let __keep = #it; ::kfuse::__private::skeleton::gradient::Affine { scale: __keep, shift: #shift }));
        let around = |it| quote!(op::scan(#it, #axis, exclusive = true, reverse = #is_back));
        let later = self.place(&format!("{name}.later"), placed(step), single, around)?;
        Ok(take.map(|it| quote!(#it * (#later #own))))
    }
}

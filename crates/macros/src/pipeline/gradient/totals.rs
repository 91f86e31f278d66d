//! Adds up the shares of one value's gradient, and sums over whatever the value was broadcast along.

use kfuse_plan::{Axes, DType, Derived, Extent, FrameId, StageId, ValueId, View};
use proc_macro2::{Literal, TokenStream};
use quote::quote;
use syn::Result;

use super::backward::{Backward, Code, Own, label, seen};

/// An expression over a `domain` of the shape that a forward `stage` has.
#[derive(Clone)]
pub(super) struct Term {
    pub stage: StageId,
    pub domain: Extent,
    pub code: Code,
}

#[derive(Clone, Default)]
pub(super) struct Shares {
    /// One for each shape and domain in which the value is read.
    terms: Vec<Term>,
    /// Tensors that have the value's own shape.
    wholes: Vec<Own>,
}

fn sum(parts: impl IntoIterator<Item = Code>) -> Code {
    let (tokens, counts): (Vec<_>, Vec<_>) =
        parts.into_iter().map(|it| (it.tokens, it.operations)).unzip();
    Code {
        tokens: quote!(#(#tokens)+*),
        operations: counts.into_iter().fold(0, u32::saturating_add),
    }
}

/// `axes`, as a reduction takes them.
pub(super) fn listed(axes: Axes) -> TokenStream {
    let axes = axes.list().map(Literal::i32_unsuffixed);
    quote!([#(#axes),*])
}

impl Backward<'_> {
    fn frame(&self, term: &Term) -> Option<FrameId> {
        self.graph.stages[term.stage].frame
    }

    pub fn add_term(&mut self, value: ValueId, term: Term) {
        let is_alike = |it: &Term| (self.frame(it), it.domain) == (self.frame(&term), term.domain);
        match self.shares[value].terms.iter().position(is_alike) {
            Some(at) => {
                let known = &mut self.shares[value].terms[at].code;
                *known = sum([known.clone(), term.code]);
            }
            None => self.shares[value].terms.push(term),
        }
    }

    pub fn add_whole(&mut self, value: ValueId, whole: Own) {
        self.shares[value].wholes.push(whole);
    }

    /// The gradient of `value`, once all its readers have added their shares; or `None` where it is zero.
    pub fn total(&mut self, value: ValueId) -> Result<Option<Own>> {
        let Shares { terms, wholes } = std::mem::take(&mut self.shares[value]);
        if !self.is_active(value) || terms.is_empty() && wholes.is_empty() {
            return Ok(None);
        }
        let home = self.graph.producer(value).or(terms.first().map(|term| term.stage));
        match home.filter(|_| self.graph.values[value].extent != Extent::Full) {
            Some(home) => self.narrow_total(value, home, terms, wholes).map(Some),
            None => self.full_total(value, terms, wholes).map(Some),
        }
    }

    fn full_total(
        &mut self,
        value: ValueId,
        terms: Vec<Term>,
        mut wholes: Vec<Own>,
    ) -> Result<Own> {
        let (graph, name, float) = (self.graph, label(self.graph, value), self.float(value));
        let mut plain = Vec::new();
        for term in terms {
            match self.summed(value, &term)? {
                Some(whole) => wholes.push(whole),
                None => plain.push(term),
            }
        }
        let (producer, own) = (graph.producer(value), self.body.recipe.graph());
        let is_product =
            |it: &Own| own.producer(it.0).is_some_and(|it| own.stages[it].product.is_some());
        let total = match (&plain[..], &wholes[..]) {
            // A result must be a stage that nothing else has given a type.
            ([], [only])
                if !graph.is_input(value) || is_product(only) && !own.values[only.0].is_typed =>
            {
                *only
            }
            _ => {
                let stages: Vec<StageId> = plain.iter().map(|term| term.stage).collect();
                let parts = plain.into_iter().map(|term| self.filling_domain(term));
                let code = sum(parts.chain(wholes.iter().map(|it| quote!(#it).into())));
                // What stays in registers may as well stay exact.
                let is_stored = producer.is_none_or(|it| graph.stages[it].product.is_some());
                let dtype = (!is_stored).then(|| seen(graph, value));
                let total = self.stage(&name, code.map(|it| quote!(#float::from(#it))), dtype)?;
                stages.into_iter().for_each(|stage| self.share_shape(total, stage));
                total
            }
        };
        if self.has_own_shape(value) && graph.values[value].extent == Extent::Full {
            let own = self.own(value);
            self.body.recipe.match_shape(total.0, own.0);
        }
        Ok(total)
    }

    /// Whether the stages that read `value` may have a wider shape than it has.
    fn has_own_shape(&self, value: ValueId) -> bool {
        self.graph
            .producer(value)
            .is_none_or(|it| self.graph.stages[it].reshapes() || self.graph.follows_axes(it))
    }

    /// The axes that were reduced to make `value`, if it comes from reductions along the same ones.
    fn reduced_axes(&self, value: ValueId) -> Option<Axes> {
        let id = self.graph.producer(value)?;
        let reads = self.graph.stages[id].read_values().filter(|&it| self.graph.broadcasts(it));
        let mut axes = reads.map(|read| self.reduced_axes(read));
        match self.graph.follows_axes(id) {
            true => axes.next()?.filter(|&first| axes.all(|it| it == Some(first))),
            // Terms that were reduced before are broadcast along more axes than these.
            false => self.graph.stages[id].axes().filter(|_| {
                let mut members = self.graph.stages[id]
                    .frame
                    .into_iter()
                    .flat_map(|it| &self.graph.frames[it].members);
                members.all(|&it| {
                    self.graph.producer(it).is_none_or(|it| self.graph.stages[it].axes().is_none())
                })
            }),
        }
    }

    /// The sum of `term` along the axes that `value` is broadcast along, if it is meant to be.
    /// Any other broadcast is refused when the gradient is called, since allowing for one costs a pass.
    fn summed(&mut self, value: ValueId, term: &Term) -> Result<Option<Own>> {
        let (graph, name, float) = (self.graph, label(self.graph, value), self.float(value));
        let members = self.frame(term).into_iter().flat_map(|it| &graph.frames[it].members);
        let is_alone = members.into_iter().all(|&it| it == value || !graph.broadcasts(it));
        let reader = graph
            .follows_axes(term.stage)
            .then(|| self.reduced_axes(graph.stages[term.stage].results[0]));
        let is_broadcast = match (&graph.values[value].derived, self.reduced_axes(value)) {
            (_, Some(axes)) if reader.is_none() => {
                let axes = listed(axes);
                let around = |it| quote!(op::sum(#float::from(#it), #axes));
                return self.place(&name, term.clone(), None, around).map(Some);
            }
            (_, axes @ Some(_)) => reader != Some(axes),
            (Some(Derived::View(_, View::Same | View::Reshape(..) | View::Broadcast(_))), _) => {
                !is_alone
            }
            _ => graph.producer(value).is_some() && self.has_own_shape(value),
        };
        if !is_broadcast {
            return Ok(None);
        }
        let wide = self.place(&name, term.clone(), Some(seen(graph, value)), |it| it)?;
        self.sum_to(wide, value).map(Some)
    }

    /// The sum of `wide` along whichever axes `value` is broadcast along in this call.
    pub fn sum_to(&mut self, wide: Own, value: ValueId) -> Result<Own> {
        let (like, float) = (self.own(value).0, self.float(value));
        let sorted = self.view(wide, View::BroadcastFirst(like))?;
        let copies = self.view(sorted, View::Copies(like))?;
        let total =
            self.stage(&label(self.graph, value), quote!(column_sum(#float::from(#copies))), None)?;
        self.view(total, View::Like(like))
    }

    /// The total for a scalar, a row's value or a column's, in the shape of the stage `home`.
    fn narrow_total(
        &mut self,
        value: ValueId,
        home: StageId,
        terms: Vec<Term>,
        wholes: Vec<Own>,
    ) -> Result<Own> {
        let (graph, name, float) = (self.graph, label(self.graph, value), self.float(value));
        let (extent, dtype): (Extent, Option<DType>) =
            (graph.values[value].extent, Some(seen(graph, value)));
        let (reduction, index) = match extent {
            Extent::PerRow => (quote!(row_sum), quote!(row())),
            Extent::PerColumn => (quote!(column_sum), quote!(column())),
            _ => (quote!(sum), quote!(0)),
        };
        let looked_up = |whole: Own| {
            let table = whole.table();
            Code::from(quote!(#table[#index]))
        };
        let is_only = terms.len() == 1 && wholes.is_empty();
        let mut parts: Vec<Code> = wholes.into_iter().map(looked_up).collect();
        for term in terms {
            let is_home = self.frame(&term) == graph.stages[home].frame;
            if is_home && term.domain == extent {
                parts.push(term.code);
                continue;
            }
            let reduction = (term.domain != extent).then_some(&reduction);
            let part =
                self.place(&name, term, dtype, |it| quote!(#reduction(#float::from(#it))))?;
            match is_home || extent == Extent::Scalar {
                true if is_only => return Ok(part),
                true => parts.push(quote!(#part).into()),
                false => parts.push(looked_up(part)),
            }
        }
        self.place(&name, Term { stage: home, domain: extent, code: sum(parts) }, dtype, |it| it)
    }
}

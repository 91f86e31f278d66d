//! From the gradient of attention to those of its queries, keys and values.
//!
//! The scores are computed again by products, and are stored. Each group of heads is one matrix, so
//! the products also sum over the heads that share their keys.

use kfuse_plan::{DType, Product, StageId, View};
use quote::quote;
use syn::Result;

use super::backward::{Backward, Own, label};

impl Backward<'_> {
    pub fn through_attention(&mut self, id: StageId, product: Product, total: Own) -> Result<()> {
        let factors: Vec<_> = product.factors().collect();
        let [q, k, v] = [0, 1, 2].map(|at| self.own(factors[at]));
        let (name, single) =
            (label(self.graph, self.graph.stages[id].results[0]), Some(DType::F32));
        let part = |part: &str| format!("{name}.{part}");
        let [batches, heads, queries] =
            [self.length_of(q, 0)?, self.length_of(q, 1)?, self.length_of(q, 2)?];
        let [groups, keys] = [self.length_of(k, 1)?, self.length_of(k, 2)?];
        let leading = quote!(#batches, #groups, #heads / #groups * #queries);
        let total = self.factor(total, product.input)?;
        let [grouped] =
            self.derived([&part("queries")], quote!(op::reshape(#q, [#leading, op::len(#q, 3)])))?;
        let [given] =
            self.derived([&name], quote!(op::reshape(#total, [#leading, op::len(#v, 3)])))?;
        let [batch, group, row, key] =
            self.derived(["batch", "group", "row", "key"], quote!(op::indices([#leading, #keys])))?;
        let at = quote!(::kfuse::__private::skeleton::gradient::at([
            #batch, #group * (#heads / #groups) + #row / #queries, #row % #queries, #key, #queries, #keys
        ]));

        let across = self.transposed(k)?;
        let score = self.multiply(&part("score"), grouped, across, single)?;
        let across = self.transposed(v)?;
        let pull = self.multiply(&part("pull"), given, across, single)?;
        // Views end both products' kernels here, so that all that follows is one pass over the rows.
        let (score, pull) = (self.view(score, View::Same)?, self.view(pull, View::Same)?);
        let logit = self.expression(id).map(|scoring| {
            let owner = quote!(::kfuse::__private::skeleton::scoring::Scoring);
            quote!({
                let (__scoring, __at) = (#scoring, #at);
                if #owner::sees(&__scoring, __at) { #owner::adjust(&__scoring, #score, __at) } else { f32::NEG_INFINITY }
            })
        });
        let logit = self.stage(&part("logit"), logit, single)?;
        let is_hidden = quote!(#logit == f32::NEG_INFINITY);
        let top = self.stage(&part("top"), quote!(row_max(#logit)), None)?;
        let weight = self.stage(
            &part("weight"),
            quote!(if #is_hidden { 0.0 } else { ::kfuse::math::exp(#logit - #top) }),
            single,
        )?;
        let sum = self.stage(&part("sum"), quote!(row_sum(#weight)), None)?;
        let share = quote!((if #is_hidden { 0.0 } else { #weight * (1.0 / #sum) }));

        let mut wholes = [None; 3];
        if self.is_active(factors[2]) {
            let shares = self.stage(&part("share"), share.clone(), None)?;
            let shares = self.transposed(shares)?;
            wholes[2] = Some(self.multiply(&label(self.graph, factors[2]), shares, given, None)?);
        }
        if self.is_active(factors[0]) || self.is_active(factors[1]) {
            let mean = self.stage(&part("mean"), quote!(row_sum(#share * #pull)), None)?;
            let slope = &self.forward.slopes.of_stage[id][0];
            let code = self.call(id, slope, quote!(#share * (#pull - #mean), #score, #at));
            let scores = self.stage(
                &part("scores"),
                code.map(|it| quote!(if #is_hidden { 0.0 } else { #it })),
                None,
            )?;
            let by_query = self.multiply(&label(self.graph, factors[0]), scores, k, None)?;
            let scores = self.transposed(scores)?;
            wholes[0] = Some(self.view(by_query, View::Like(q.0))?);
            wholes[1] =
                Some(self.multiply(&label(self.graph, factors[1]), scores, grouped, None)?);
        }
        for (value, whole) in factors.into_iter().zip(wholes) {
            whole.into_iter().for_each(|whole| self.add_whole(value, whole));
        }
        Ok(())
    }
}

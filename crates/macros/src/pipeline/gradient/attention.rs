//! From the gradient of attention to those of its queries, keys and values.

use kfuse_plan::{AttentionBackward, BackwardPass, DType, Product, StageId};
use quote::quote;
use syn::Result;

use super::backward::{Backward, Code, Own, label};
use crate::pipeline::body::Destination;

impl Backward<'_> {
    pub fn through_attention(&mut self, id: StageId, forward: Product, total: Own) -> Result<()> {
        let factors: Vec<_> = forward.factors().collect();
        let [q, k, v] = [0, 1, 2].map(|at| self.own(factors[at]).0);
        let gradient = self.factor(total, forward.input)?.0;
        let destination = |pass, statistics, dtype| {
            let backward = Some(AttentionBackward { pass, gradient, statistics });
            let product =
                Product { input: q, weight: Some(k), values: Some(v), backward, ..forward };
            Destination { product: Some(product), dtype, ..Default::default() }
        };
        let (scoring, slope) = (self.expression(id), &self.forward.slopes.of_stage[id][0]);
        let slope = self.call(id, slope, quote!(__seed, __score, __at));
        let (closures, derivative) = (&scoring.tokens, &slope.tokens);
        let code = Code {
            tokens: quote!(::kfuse::__private::skeleton::scoring::with_slope(
                #closures,
                #[inline(always)] move |__seed, __score, __at| #derivative,
            )),
            operations: scoring.operations + slope.operations,
        };

        let name = label(self.graph, self.graph.stages[id].results[0]) + ".statistics";
        let first = destination(BackwardPass::Statistics, None, Some(DType::F32));
        let statistics = Some(self.stage_into(&name, code.clone(), first)?.0);
        let passes = [BackwardPass::Queries, BackwardPass::Keys, BackwardPass::Values];
        for (value, pass) in factors.into_iter().zip(passes) {
            if self.is_active(value) {
                let (name, own) = (label(self.graph, value), destination(pass, statistics, None));
                let whole = self.stage_into(&name, code.clone(), own)?;
                self.add_whole(value, whole);
            }
        }
        Ok(())
    }
}

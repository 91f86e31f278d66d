//! From the gradient of a matrix product to those of its factors.

use kfuse_plan::{DType, Operator, Product, StageId, Storage, ValueId, View};
use quote::quote;
use syn::{Error, Result};

use super::backward::{Backward, Own, label};

impl Backward<'_> {
    pub fn through_product(&mut self, id: StageId, product: Product, total: Own) -> Result<()> {
        let (input, weight) = match (product.operator, product.weight) {
            (Operator::Matmul | Operator::BatchedMatmul, Some(weight)) => (product.input, weight),
            (Operator::Attention, _) => return self.through_attention(id, product, total),
            _ => return self.through_images(id, product, total),
        };
        let (x, w, total) = (self.own(input), self.own(weight), self.factor(total, input)?);
        for factor in [input, weight].into_iter().enumerate() {
            let (is_weight, value) = (factor.0 == 1, factor.1);
            if !self.is_active(value) {
                continue;
            }
            let (left, right) = match (product.operator, is_weight) {
                (Operator::Matmul, false) => (total, w),
                (Operator::Matmul, true) => {
                    let rows = self.as_matrix(total)?;
                    (self.transposed(rows)?, self.as_matrix(x)?)
                }
                (_, false) => (total, self.transposed(w)?),
                (_, true) => (self.transposed(x)?, total),
            };
            let is_batch = product.operator == Operator::BatchedMatmul;
            let whole = self.multiply(
                &label(self.graph, value),
                left,
                right,
                is_batch.then_some(DType::F32),
            )?;
            let whole = if is_batch { self.sum_to(whole, value)? } else { whole };
            self.add_whole(value, whole);
        }
        Ok(())
    }

    pub fn multiply(
        &mut self,
        name: &str,
        left: Own,
        right: Own,
        dtype: Option<DType>,
    ) -> Result<Own> {
        self.stage(name, quote!(op::matmul(#left, #right)), dtype)
    }

    pub fn transposed(&mut self, matrix: Own) -> Result<Own> {
        self.view(matrix, View::Transpose([-2, -1]))
    }

    /// `value` with all its axes but the last as one.
    pub fn as_matrix(&mut self, value: Own) -> Result<Own> {
        self.view(value, View::Reshape(Some([0, -2]), vec![None]))
    }

    /// `value` in a type that can be multiplied by the forward factor `other`.
    pub fn factor(&mut self, value: Own, other: ValueId) -> Result<Own> {
        let graph = self.body.recipe.graph();
        let (root, wanted) =
            (&graph.values[graph.root(value.0)], graph.values[self.own(other).0].storage);
        if matches!(wanted, Storage::Fixed(dtype) if dtype.size() == 1) {
            return Err(Error::new(self.span, "a product of 8-bit factors has no gradient"));
        }
        match root.storage == wanted || graph.takes_any_type(graph.root(value.0)) {
            true => Ok(value),
            false => self.stage(&format!("{}.factor", root.name), quote!(#value), None),
        }
    }
}

//! From the gradient of a view to that of what it views.

use kfuse_plan::{DType, Derived, Size, ValueId, View};
use proc_macro2::Literal;
use quote::quote;
use syn::Result;

use super::backward::{Backward, Own, label};

fn arithmetic(left: Size, operator: char, right: Size) -> Size {
    Size::Arithmetic(operator, vec![left, right])
}

impl Backward<'_> {
    pub fn through_view(&mut self, value: ValueId, total: Own) -> Result<()> {
        let mut own = self.body.recipe.graph().values[self.own(value).0].derived.clone();
        let (Some(Derived::View(_, view)), Some(source)) = (own.take(), self.graph.viewed(value))
        else {
            unreachable!("no other derived value is a float")
        };
        let whole = match view {
            View::Same => total,
            View::Transpose(_) => self.view(total, view)?,
            View::Permute(axes) => {
                let rank = axes.len() as i32;
                let place = |axis| {
                    axes.iter().position(|it| it.rem_euclid(rank) == axis).unwrap_or(0) as i32
                };
                self.view(total, View::Permute((0..rank).map(place).collect()))?
            }
            View::Broadcast(_) => self.sum_to(total, source)?,
            View::Part(axis, index, _) => {
                let start = arithmetic(Size::Axis(total.0, axis), '*', Size::Fixed(index));
                self.padded(total, source, axis, start)?
            }
            View::Slice(axis, start, _, Size::Fixed(1)) => {
                self.padded(total, source, axis, start)?
            }
            View::Slice(axis, start, end, step) => {
                let spaced = self.spaced(total, source, axis, step)?;
                let reach = arithmetic(end, '-', start.clone());
                let cut =
                    self.view(spaced, View::Slice(axis, Size::Fixed(0), reach, Size::Fixed(1)))?;
                self.padded(cut, source, axis, start)?
            }
            _ => self.view(total, View::Like(self.own(source).0))?,
        };
        self.add_whole(source, whole);
        Ok(())
    }

    /// `part` among zeros in the shape of `source`, from `start` along `axis`.
    fn padded(&mut self, part: Own, source: ValueId, axis: i32, start: Size) -> Result<Own> {
        let room = arithmetic(Size::Axis(self.own(source).0, axis), '-', Size::Axis(part.0, axis));
        let after = arithmetic(room, '-', start.clone());
        self.pad(part, source, axis, [start, after])
    }

    /// `total` with `step − 1` zeros after each place along `axis`.
    fn spaced(&mut self, total: Own, source: ValueId, axis: i32, step: Size) -> Result<Own> {
        let lengths = vec![Some(Size::Axis(total.0, axis)), Some(Size::Fixed(1))];
        let parted = self.view(total, View::Reshape(Some([axis; 2]), lengths))?;
        let [outer, inner] = if axis < 0 { [axis - 1, axis] } else { [axis, axis + 1] };
        let padded = self.pad(
            parted,
            source,
            inner,
            [Size::Fixed(0), arithmetic(step, '-', Size::Fixed(1))],
        )?;
        self.view(padded, View::Reshape(Some([outer, inner]), vec![None]))
    }

    fn pad(
        &mut self,
        part: Own,
        source: ValueId,
        axis: i32,
        [before, after]: [Size; 2],
    ) -> Result<Own> {
        let (before, after, axis) =
            (self.length(before)?, self.length(after)?, Literal::i32_unsuffixed(axis));
        let (float, dtype): (_, DType) =
            (self.float(source), super::backward::seen(self.graph, source));
        let code = quote!(#float::from(op::pad(#part, #axis, #before, #after, 0.0)));
        self.stage(&label(self.graph, source), code, Some(dtype))
    }
}

//! Checks the stages whose results do not each have terms of their own: scans, sorts and histograms.

use kfuse_device::Element;
use kfuse_plan::{Axis, DType, Fold, Reduction, axis_in};
use kfuse_runtime::FoldQuestion;

use super::{
    doubles,
    scans::{self, Custom, Run},
};
use crate::array::Array;

/// An element of the result that is wrong, and what it should be.
pub(super) type Wrong = Option<(usize, String)>;

/// An author's fold, with the term at a place.
pub(super) type HostFold<'a> = &'a (dyn Fn(usize, FoldQuestion) -> Run + Sync);

/// One such stage over the shape `full`. Places are in row-major order.
pub(super) struct Ordered<'a> {
    pub reduction: Reduction,
    pub full: &'a [usize],
    pub result: &'a Array,
    pub term: &'a (dyn Fn(usize) -> u64 + Sync),
    /// No bound holds for an author's fold on extreme values, so it is left out there.
    pub custom: Option<HostFold<'a>>,
}

impl Ordered<'_> {
    /// It fails, saying why, where an author's fold breaks a law.
    pub fn check(&self) -> Result<Wrong, String> {
        let Some((axis, is_reverse)) = self.reduction.in_order() else {
            return Ok(first_difference(&self.integers(), self.result));
        };
        let axis = axis_in(self.full, axis)?;
        let [outer, inner] =
            [&self.full[..axis], &self.full[axis + 1..]].map(|it| it.iter().product::<usize>());
        let length = self.full[axis];
        let lines = (0..outer * inner).map(|line| {
            let first = line / inner * length * inner + line % inner;
            self.check_line(line, length, |step| {
                first + inner * if is_reverse { length - 1 - step } else { step }
            })
        });
        lines.filter_map(Result::transpose).next().transpose()
    }

    /// What a sort or a histogram should give.
    fn integers(&self) -> Vec<u64> {
        let keys: Vec<u64> = (0..self.full.iter().product()).map(self.term).collect();
        if let Axis::Bins(_) = self.reduction.axis {
            let mut counts = vec![0; self.result.len()];
            keys.into_iter().for_each(|bin| {
                counts.get_mut(bin as usize).into_iter().for_each(|count| *count += 1)
            });
            return counts;
        }
        let [columns, kept] = [self.full, &self.result.shape].map(|shape| shape[shape.len() - 1]);
        let rows = keys.chunks(columns.max(1)).flat_map(|row| {
            let mut order: Vec<u64> = (0..columns as u64).collect();
            order.sort_by_key(|&column| row[column as usize]);
            order.into_iter().take(kept)
        });
        rows.collect()
    }

    fn check_line(
        &self,
        line: usize,
        length: usize,
        place: impl Fn(usize) -> usize,
    ) -> Result<Wrong, String> {
        // Where the result of so many terms is, if there is one.
        let holder = |count: usize| match self.reduction.scan() {
            Some(scan) => (count + usize::from(scan.is_exclusive))
                .checked_sub(1)
                .filter(|&step| step < length)
                .map(&place),
            None => (count == length).then_some(line),
        };
        let (dtype, found) = (self.result.dtype, |count| Some(self.result.value(holder(count)?)));
        let wrong = match (self.reduction.fold, self.custom) {
            (Fold::IntegerSum, _) => {
                let mut sum = 0u64;
                return Ok((0..=length).find_map(|count| {
                    sum = sum.wrapping_add(
                        count.checked_sub(1).map_or(0, |step| (self.term)(place(step))),
                    );
                    holder(count)
                        .filter(|&at| self.result.raw(at) != sum)
                        .map(|at| (at, (sum as i64).to_string()))
                }));
            }
            (Fold::Custom, None) => None,
            (Fold::Custom, Some(fold)) => {
                let terms: Vec<Run> =
                    (0..length).map(|step| fold(place(step), FoldQuestion::Term)).collect();
                let fold = Custom(&|question| fold(0, question));
                fold.check_laws(&terms)?;
                scans::first_wrong(&fold.prefixes(&terms), dtype, found)
            }
            (fold, _) if dtype == DType::F64 => {
                doubles::check(fold, length, |step| f64::from_raw((self.term)(place(step))), found)
            }
            (fold, _) => scans::check(
                fold,
                length,
                |step| f32::from_raw((self.term)(place(step))),
                dtype,
                found,
            ),
        };
        Ok(wrong.and_then(|(count, expected)| Some((holder(count)?, format!("{expected:?}")))))
    }
}

fn first_difference(expected: &[u64], result: &Array) -> Wrong {
    let at = (0..expected.len()).find(|&at| expected[at] != result.raw(at))?;
    Some((at, expected[at].to_string()))
}

#[cfg(test)]
mod tests {
    use kfuse_runtime::Shape;

    use super::*;

    #[test]
    fn an_unstable_sort_and_a_lost_count_are_found() {
        let wrong = |axis, fold, found: [u64; 3]| {
            let result =
                &Array::from_fn(DType::I64, Shape::new(&[3]).unwrap(), |at| found[at]).unwrap();
            let stage = Ordered {
                reduction: Reduction { axis, fold },
                full: &[3],
                result,
                term: &|at| [2, 0, 2][at],
                custom: None,
            };
            stage.check().unwrap().map(|it| it.0)
        };
        assert_eq!(
            [[1, 0, 2], [1, 2, 0]].map(|it| wrong(Axis::Ranks(None), Fold::Order, it)),
            [None, Some(1)]
        );
        assert_eq!(
            [[1, 0, 2], [1, 0, 1]].map(|it| wrong(Axis::Bins(0), Fold::Count, it)),
            [None, Some(2)]
        );
    }
}

//! Compares each stage of the unfused plan with the same expression as scalar host code, on that
//! stage's actual inputs.
//!
//! Most stages must match by bits. Back ends differ only in their approximate instructions, so a
//! stage that uses one may be as far off as jittering those instructions moves it.

use kfuse_device::{Element, parallel, skeleton::scoring::Question, with_jitter};
use kfuse_plan::{Axis, DType, Edge, Extent, Fold, Operator, Position, Source, Stage, StageId};
use kfuse_runtime::{
    Device, FoldQuestion, HostTable, Layout, Pipeline, Plan, Result, Shape, error,
};

use super::{
    attention::Attention, doubles, folds, ordered::Ordered, products, trace::Trace, updates,
};
use crate::{
    array::{Array, coordinates, from_f64, is_same, narrow, show, to_f64, widen},
    inputs::Values,
    loaded::Loaded,
};

/// Each trial tries one pattern of errors; an expression with a few of them needs this many.
const TRIALS: u32 = 128;

/// Runs the unfused plan, and checks each of its stages.
pub(super) fn check(
    device: &Device,
    pipeline: &'static Pipeline,
    loaded: &mut Loaded,
) -> Result<Trace> {
    let trace = Trace::record(device, pipeline, loaded, Plan::Unfused)?;
    let is_extreme = matches!(loaded.values, Values::Awkward(_));
    trace
        .graph()
        .live_stages()
        .into_iter()
        .try_for_each(|stage| trace.check_stage(stage, is_extreme))?;
    Ok(trace)
}

/// One stage, over its frame.
struct Scope<'a> {
    trace: &'a Trace,
    stage: &'a Stage,
    full: &'a [usize],
    rows: usize,
    columns: usize,
    /// How each read is broadcast to the frame, if it is.
    layouts: Vec<Option<Layout>>,
}

impl<'a> Scope<'a> {
    fn new(trace: &'a Trace, stage: &'a Stage) -> Result<Self> {
        let full = trace.sizes.frame(stage.frame);
        let layouts = stage.read_values().map(|value| {
            let shape = &trace.sizes.values[value];
            let is_broadcast = trace.graph().broadcasts(value) && shape != full;
            is_broadcast
                .then(|| Layout::contiguous(Shape::new(shape)?).broadcast_to(Shape::new(full)?))
                .transpose()
        });
        let [rows, columns] =
            [Extent::PerRow, Extent::PerColumn].map(|it| it.shape(full).iter().product());
        Ok(Self { trace, stage, full, rows, columns, layouts: layouts.collect::<Result<_>>()? })
    }

    /// The rows and columns that the stage's domain spans.
    fn size(&self) -> (usize, usize) {
        let spans = |along: Extent| self.stage.domain.join(along) == self.stage.domain;
        (
            if spans(Extent::PerRow) { self.rows } else { 1 },
            if spans(Extent::PerColumn) { self.columns } else { 1 },
        )
    }

    /// The places, in row-major order, of the elements that go into result `at`.
    fn terms(&self, axis: Axis, at: usize) -> Vec<usize> {
        let (rows, columns) = self.size();
        match axis {
            Axis::Whole => (0..rows * columns).collect(),
            Axis::Row => (at * columns..(at + 1) * columns).collect(),
            Axis::Column => (0..rows).map(|row| row * columns + at).collect(),
            Axis::Along(axes) => {
                let kept = coordinates(&self.trace.sizes.values[self.stage.results[0]], at);
                self.full.iter().enumerate().fold(vec![0], |places, (axis, &length)| {
                    let along = if axes.has(axis, self.full.len()) {
                        0..length
                    } else {
                        kept[axis]..kept[axis] + 1
                    };
                    places
                        .iter()
                        .flat_map(|place| along.clone().map(move |at| place * length + at))
                        .collect()
                })
            }
            Axis::Prefix(_) | Axis::Ranks(_) | Axis::Bins(_) => {
                unreachable!("these have a check of their own")
            }
        }
    }

    /// The bits of the stage's arguments at a row and column.
    fn arguments(&self, row: usize, column: usize) -> Vec<u64> {
        let (&Self { trace, stage, rows, columns, .. }, graph) = (self, self.trace.graph());
        let height = self.full.iter().rev().nth(1).copied().unwrap_or(1);
        let mut arguments = Vec::with_capacity(stage.reads.len());
        for (read, layout) in stage.reads.iter().zip(&self.layouts) {
            let value = &graph.values[read.value];
            if let Source::Position(position) = value.source {
                arguments.push(match position {
                    Position::Row => row,
                    Position::Column => column,
                    Position::Rows => rows,
                    Position::Columns => columns,
                    // Only the reduction takes it, and not the expression.
                    Position::Term => 0,
                } as u64);
                continue;
            }
            let array = trace.array(read.value);
            let seen = |index: usize| {
                widen(array.dtype, array.raw(layout.map_or(index, |it| it.position(index))))
            };
            let Some(window) = read.window else {
                arguments.push(seen(match value.extent {
                    _ if graph.broadcasts(read.value) => row * columns + column,
                    Extent::PerRow => row,
                    Extent::PerColumn => column,
                    _ => 0,
                }));
                continue;
            };
            let around = |centre: usize, length: usize| {
                let wanted = (0..=2 * window.radius)
                    .map(move |step| (centre + step).checked_sub(window.radius));
                wanted.map(move |at| {
                    (at.unwrap_or(0).min(length - 1), at.is_some_and(|at| at < length))
                })
            };
            for (y, is_row_inside) in around(row % height, height) {
                arguments.extend(around(column, columns).map(|(x, is_inside)| {
                    let sees_zero = window.edge == Edge::Zero && !(is_row_inside && is_inside);
                    if sees_zero { 0 } else { seen((row / height * height + y) * columns + x) }
                }));
            }
        }
        arguments
    }
}

impl Trace {
    fn check_stage(&self, id: StageId, is_extreme: bool) -> Result<()> {
        let (stage, expression) = (&self.graph().stages[id], self.pipeline.definition().stages[id]);
        let arrays =
            stage.tables.iter().map(|&table| self.table(table)).collect::<Result<Vec<_>>>()?;
        let seen: Vec<_> =
            arrays.iter().map(|array| |at: usize| widen(array.dtype, array.raw(at))).collect();
        let tables = arrays.iter().zip(&seen).map(|(array, seen)| {
            let length = |extent: Extent| extent.shape(&array.shape).iter().product();
            HostTable { rows: length(Extent::PerRow), columns: length(Extent::PerColumn), seen }
        });
        let tables: Vec<HostTable> = tables.collect();
        let expression = |arguments: &[u64]| expression(arguments, &tables);
        // A mean or a variance that nothing reads is not stored.
        let stored = || stage.results.iter().map(|&value| self.values[value].as_ref());
        let (scope, result) =
            (Scope::new(self, stage)?, stored().flatten().next().expect("the stage is live"));
        let (_, columns) = scope.size();
        let arguments = |index: usize| scope.arguments(index / columns, index % columns);
        let of_element = |at: usize| {
            let Some(reduction) = stage.reduction else {
                let (arguments, dtype) = (arguments(at), result.dtype);
                let is_right = is_explained(dtype, result.raw(at), || expression(&arguments));
                return (!is_right)
                    .then(|| (at, 0, show(dtype, narrow(dtype, expression(&arguments)))));
            };
            let places = scope.terms(reduction.axis, at);
            let (count, bits) =
                (places.len(), |index: usize| expression(&arguments(places[index])));
            let exact = match reduction.fold {
                Fold::IntegerSum => Some((0..count).map(bits).fold(0, u64::wrapping_add)),
                Fold::Any => Some((0..count).any(|index| bits(index) != 0).into()),
                Fold::All => Some((0..count).all(|index| bits(index) != 0).into()),
                _ => None,
            };
            if let Some(total) = exact {
                return (total != result.raw(at)).then(|| (at, 0, (total as i64).to_string()));
            }
            if result.dtype == DType::F64 {
                let found = |terms| (terms == count).then(|| result.value(at));
                return doubles::check(
                    reduction.fold,
                    count,
                    |index| f64::from_raw(bits(index)),
                    found,
                )
                .map(|(_, expected)| (at, 0, format!("{expected:?}")));
            }
            let term = |index: usize| f32::from_raw(bits(index));
            if reduction.fold.finds_place() {
                let sign = if reduction.fold == Fold::ArgMin { -1.0 } else { 1.0 };
                return folds::check_argmax(count, |index| sign * term(index), result.raw(at))
                    .map(|it| (at, 0, it.to_string()));
            }
            let found: Vec<_> = stored().map(|array| Some(array?.value(at))).collect();
            folds::check(reduction.fold, count, term, &found)
                .map(|(which, expected)| (at, which, format!("{expected:?}")))
        };
        let wrong = match stage.product {
            Some(product) => {
                let factors: Vec<&Array> =
                    product.factors().map(|factor| self.array(factor)).collect();
                let dimensions = self.sizes.product(id);
                let wrong = if product.operator == Operator::Attention {
                    let own = scope.arguments(0, 0);
                    let ask =
                        &|question: Question| expression(&[&own, &question.words()[..]].concat());
                    Attention {
                        dimensions,
                        factors: &factors,
                        is_paged: product.pages.is_some(),
                        ask,
                    }
                    .check(result)
                } else if product.operator == Operator::Int4Matmul {
                    let own = scope.arguments(0, 0);
                    let unpack = |words: [u64; 3]| expression(&[&own, &words[..]].concat());
                    let weights = products::unpacked(factors[1], factors[0].dtype, unpack)?;
                    products::check(dimensions, &[factors[0], &weights], result)
                } else {
                    products::check(dimensions, &factors, result)
                };
                wrong.map(|(at, expected)| (at, 0, format!("{expected:?}")))
            }
            None if let Some(target) = stage.update_rank.and(stage.overwrites) => {
                let writes = (0..scope.rows * columns).map(arguments);
                updates::check(self.array(target), writes, result)
                    .map(|(at, expected)| (at, 0, show(result.dtype, expected)))
            }
            None if let Some(reduction) = stage.reduction
                && (reduction.in_order().is_some()
                    || matches!(reduction.fold, Fold::Order | Fold::Count)) =>
            {
                let fold =
                    self.pipeline.definition().folds.iter().find(|it| it.0 == id && !is_extreme);
                let custom = fold.map(|&(_, fold)| {
                    let (arguments, tables) = (&arguments, &tables);
                    move |at, question| match question {
                        FoldQuestion::Term => fold(&arguments(at), tables, question),
                        _ => fold(&[], tables, question),
                    }
                });
                let (term, custom) =
                    (&|at| expression(&arguments(at)), custom.as_ref().map(|it| it as _));
                let wrong = Ordered { reduction, full: scope.full, result, term, custom }.check();
                let wrong = wrong.map_err(|why| {
                    error!(Mismatch, "the fold in `{}` {why}", self.graph().stage_name(id))
                })?;
                wrong.map(|(at, expected)| (at, 0, expected))
            }
            None => parallel::position(result.len(), 64, |at| of_element(at).is_some())
                .and_then(of_element),
        };
        let Some((at, which, expected)) = wrong else { return Ok(()) };
        let (name, result) =
            (&self.graph().values[stage.results[which]].name, self.array(stage.results[which]));
        Err(error!(
            Mismatch,
            "the stage `{name}` is wrong at {:?}: it gives {}, and scalar host code gives {expected}",
            coordinates(&result.shape, at),
            show(result.dtype, result.raw(at))
        ))
    }
}

/// Whether an element with the bits `found` can be what `expression` gives.
fn is_explained(dtype: DType, found: u64, expression: impl Fn() -> u64) -> bool {
    let plain = expression();
    if is_same(dtype, found, narrow(dtype, plain)) {
        return true;
    }
    let seen = |value: u64| to_f64(dtype.seen(), value);
    let stored =
        |value: f64| if dtype.is_float() { to_f64(dtype, from_f64(dtype, value)) } else { value };
    (0..TRIALS).any(|trial| {
        let jittered = with_jitter(trial, &expression);
        let reach = 2.0 * (seen(jittered) - seen(plain)).abs();
        let range = stored(seen(plain) - reach)..=stored(seen(plain) + reach);
        is_same(dtype, found, narrow(dtype, jittered))
            || reach > 0.0 && range.contains(&to_f64(dtype, found))
    })
}

#[cfg(test)]
mod tests {
    use kfuse_device::math::exp;

    use super::*;

    #[test]
    fn an_error_of_one_ulp_is_explained_where_larger_ones_cancel() {
        let ratio = |weight: f32| u64::from((weight / (1.0 + weight)).to_bits());
        for x in (0..2000).map(|it| it as f32 / 500.0) {
            let explains = |found| is_explained(DType::F32, found, || ratio(exp(x)));
            assert!(
                explains(ratio(exp(x).next_up())) && explains(ratio(exp(x).next_down())),
                "{x}"
            );
            assert!(!explains(ratio(exp(x)) + 40), "{x}");
        }
    }
}

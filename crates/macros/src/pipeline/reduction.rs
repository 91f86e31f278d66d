//! Reads a call of a reduction or a scan.

use kfuse_plan::{Axes, Axis, Fold, Reduction, Scan};
use syn::{Error, Expr, Result};

use super::{
    expression::{plain_name, ungrouped},
    op::{self, Op},
};

/// The axis that a function's name starts with, and the rest of the name.
pub(super) fn split_axis(name: &str) -> (Axis, &str) {
    match (name.strip_prefix("row_"), name.strip_prefix("column_")) {
        (Some(fold), _) => (Axis::Row, fold),
        (_, Some(fold)) => (Axis::Column, fold),
        _ => (Axis::Whole, name),
    }
}

/// The fold of this name. Only those that were first released go by a bare one.
fn fold(name: &str, axis: Axis, has_path: bool) -> Option<Fold> {
    Some(match name {
        "sum" => Fold::Sum,
        "mean" => Fold::Mean,
        "max" => Fold::Max,
        "min" => Fold::Min,
        "mean_variance" => Fold::MeanVariance,
        "argmax" if has_path || axis == Axis::Row => Fold::ArgMax,
        _ if !has_path => return None,
        "argmin" => Fold::ArgMin,
        "product" => Fold::Product,
        "fold" => Fold::Custom,
        "any" => Fold::Any,
        "all" => Fold::All,
        "log_sum_exp" => Fold::LogSumExp,
        _ => return None,
    })
}

/// The reduction that `expression` is a call of, and the expression inside it.
pub(super) fn parse(expression: &Expr) -> Result<Option<(Reduction, &Expr)>> {
    if let Some(call) = Op::of(expression) {
        return by_path(&call);
    }
    let Expr::Call(call) = ungrouped(expression) else { return Ok(None) };
    let Some(name) = plain_name(&call.func).map(ToString::to_string) else { return Ok(None) };
    let (axis, rest) = split_axis(&name);
    let Some(fold) = fold(rest, axis, false) else { return Ok(None) };
    match call.args.len() {
        1 => Ok(Some((Reduction { axis, fold }, &call.args[0]))),
        // `max(a, b)` is the maths function.
        _ if axis == Axis::Whole => Ok(None),
        _ => Err(Error::new_spanned(call, format!("`{name}` takes one expression"))),
    }
}

fn by_path<'a>(call: &Op<'a>) -> Result<Option<(Reduction, &'a Expr)>> {
    if let Some(scan) = scan(call)? {
        return Ok(Some(scan));
    }
    let (axis, rest) = split_axis(&call.name);
    let Some(fold) = fold(rest, axis, true) else { return Ok(None) };
    let (axis, terms) = match (axis, &call.arguments[..]) {
        // A program may have a module `op` of its own, with the maths function in it.
        (Axis::Whole, &[_, other])
            if matches!(fold, Fold::Max | Fold::Min)
                && op::list(other).is_none()
                && op::axis(other).is_err() =>
        {
            return Ok(None);
        }
        (_, arguments)
            if fold == Fold::Custom
                && !matches!(
                    (axis, arguments),
                    (Axis::Row, [_])
                        | (Axis::Whole, [_, Expr::Lit(_) | Expr::Unary(_) | Expr::Group(_)])
                ) =>
        {
            return Err(Error::new(
                call.span,
                "a fold keeps its terms in order, so write `op::row_fold(term)` or `op::fold(term, axis)`, with one axis",
            ));
        }
        (Axis::Whole, &[terms, axes]) => {
            let set = Axes::new(&if fold == Fold::Custom {
                vec![op::axis(axes)?]
            } else {
                op::axes(axes)?
            });
            (
                Axis::Along(set.ok_or_else(|| {
                    Error::new_spanned(axes, "name at least one axis, and each once")
                })?),
                terms,
            )
        }
        (Axis::Whole | Axis::Column, _) if fold.finds_place() => {
            return Err(Error::new(
                call.span,
                format!("write `op::row_{rest}(x)` or `op::{rest}(x, axis)`"),
            ));
        }
        (_, &[terms]) => (axis, terms),
        (Axis::Whole, _) => return Err(call.misuse(&["x", "x, 1", "x, [1, 2]"])),
        _ => return Err(call.misuse(&["x"])),
    };
    Ok(Some((Reduction { axis, fold }, terms)))
}

fn scan<'a>(call: &Op<'a>) -> Result<Option<(Reduction, &'a Expr)>> {
    let fold = match &*call.name {
        "cumsum" => Fold::Sum,
        "cumprod" => Fold::Product,
        "cummax" => Fold::Max,
        "cummin" => Fold::Min,
        "scan" => Fold::Custom,
        _ => return Ok(None),
    };
    let forms = ["x, axis", "x, axis, exclusive = true, reverse = true"];
    let (&[terms, axis], [is_exclusive, is_reverse]) =
        call.with_flags(["exclusive", "reverse"], &forms)?
    else {
        return Err(call.misuse(&forms));
    };
    let axis = Axis::Prefix(Scan { axis: op::axis(axis)?, is_reverse, is_exclusive });
    Ok(Some((Reduction { axis, fold }, terms)))
}

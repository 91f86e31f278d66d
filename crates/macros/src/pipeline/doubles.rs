//! Which stages compute in f64.

use kfuse_plan::{DType, Fold, Graph, Reduction, Storage};
use proc_macro2::Span;
use syn::{Error, Expr, Ident, Result, parse_quote_spanned};

use super::inference::Kind;

/// What `kfuse::math64` has.
const FUNCTIONS: &str = "abs acos acosh asin asinh atan atan2 atanh ceil clamp cos cosh erf erfc exp exp2 \
    exp_m1 floor hypot lgamma ln ln_1p log10 log2 max min mul_add pow relu round rsqrt sin sinh sqrt tan tanh trunc";

/// The function that `name` stands for in a pipeline with `precisions(f64)`, if it is one of the maths.
pub(super) fn function(name: &Ident) -> Option<Expr> {
    let is_known = FUNCTIONS.split(' ').any(|it| name == it);
    is_known.then(|| parse_quote_spanned!(name.span()=> ::kfuse::math64::#name))
}

/// Makes `reduction` one of f64s, if its terms are of that `kind`.
pub(super) fn widen(reduction: &mut Reduction, kind: Kind, span: Span) -> Result<()> {
    if kind != Kind::Double
        || matches!(
            reduction.fold,
            Fold::Custom | Fold::Order | Fold::Count | Fold::Any | Fold::All
        )
    {
        return Ok(());
    }
    let remedy = "f64 has sums, means, products, maxima and minima: write this with those, or convert its terms with `as f32`";
    reduction.fold = reduction.fold.in_f64().ok_or_else(|| Error::new(span, remedy))?;
    Ok(())
}

/// The kind of a stage whose syntax shows `found`, and whose `let` or result may name a type.
pub(super) fn kind(found: Kind, named: Option<DType>, is_double: bool) -> Kind {
    match (found, named) {
        (Kind::Other, Some(dtype)) if dtype.is_float() => Kind::of(dtype),
        (Kind::Other, None) if is_double => Kind::Double,
        _ => found,
    }
}

/// Refuses a value whose type would follow a precision that computes in f32.
pub(super) fn check(graph: &Graph, span: Span) -> Result<()> {
    let Some(value) = graph.values.iter().find(|it| !matches!(it.storage, Storage::Fixed(_)))
    else {
        return Ok(());
    };
    let name = &value.name;
    Err(Error::new(
        span,
        format!(
            "`{name}` is computed in f32, so with `precisions(f64)` its `let` must name its type, in a pipeline that is called too"
        ),
    ))
}

//! The functions, constants and literals of C, in Rust.

use crate::{
    cuda::types,
    ir::{Expr, Kind},
};

/// Functions by their names in C or Rust, with no `__` before or `f` after, and their Rust. `$1` is the first argument.
pub(super) const FUNCTIONS: &[(&str, &str)] = &[
    ("abs fabs habs", "abs($1)"),
    ("ceil", "(-floor(-$1))"),
    ("clamp", "clamp($1, $2, $3)"),
    ("copysign", "f32::copysign($1, $2)"),
    ("cos", "cos($1)"),
    ("erf", "erf($1)"),
    ("exp hexp", "exp($1)"),
    ("exp2", "exp2($1)"),
    ("fdivide hdiv", "($1 / $2)"),
    ("floor", "floor($1)"),
    ("fma fmaf_rn hfma mul_add", "mul_add($1, $2, $3)"),
    ("fmod rem", "rem($1, $2)"),
    ("gelu", "gelu($1)"),
    ("hadd fadd_rn", "($1 + $2)"),
    ("hmul fmul_rn", "($1 * $2)"),
    ("hsub fsub_rn", "($1 - $2)"),
    ("log ln hlog", "ln($1)"),
    ("log2", "log2($1)"),
    ("log10", "(ln($1) / core::f32::consts::LN_10)"),
    ("max fmax hmax", "max($1, $2)"),
    ("min fmin hmin", "min($1, $2)"),
    ("normcd normcdf", "(0.5 + 0.5 * erf($1 * core::f32::consts::FRAC_1_SQRT_2))"),
    ("pow", "pow($1, $2)"),
    ("relu", "relu($1)"),
    ("round", "round($1)"),
    ("rsqrt", "rsqrt($1)"),
    ("saturate", "clamp($1, 0.0, 1.0)"),
    ("sigmoid", "sigmoid($1)"),
    ("silu", "silu($1)"),
    ("sin", "sin($1)"),
    ("sqrt hsqrt", "sqrt($1)"),
    ("tanh", "tanh($1)"),
];
/// An operand is widened as it is loaded, and a result rounded as it is stored.
pub(super) const CONVERSIONS: &str = "half2float float2half float2half_rn bfloat162float float2bfloat16 float2bfloat16_rn widen narrow to_f32 from_f32";
pub(super) const CONSTANTS: &[(&str, &str)] = &[
    ("INFINITY CUDART_INF_F HUGE_VALF", "f32::INFINITY"),
    ("NEG_INFINITY", "f32::NEG_INFINITY"),
    ("FLT_MAX", "f32::MAX"),
    ("FLT_MIN", "f32::MIN_POSITIVE"),
    ("FLT_EPSILON", "f32::EPSILON"),
    ("M_PI CUDART_PI_F PI", "core::f32::consts::PI"),
    ("M_E", "core::f32::consts::E"),
    ("M_SQRT2", "core::f32::consts::SQRT_2"),
    ("M_SQRT1_2", "core::f32::consts::FRAC_1_SQRT_2"),
];

pub(super) fn listed(table: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    table.iter().find(|it| it.0.split(' ').any(|it| it == name)).map(|it| it.1)
}

/// The type of an integer literal, if its suffix or its size makes that other than `int`.
pub(super) fn literal_type(text: &str, number: i64) -> Option<&'static str> {
    let text = text.trim_matches(['(', ')', ' ']).to_lowercase();
    if !text.starts_with(|it: char| it.is_ascii_digit()) {
        return None;
    }
    let suffix = &text[text.trim_end_matches(['u', 'l']).len()..];
    let is_unsigned = suffix.contains('u')
        || text.starts_with("0x")
            && i32::try_from(number).is_err()
            && u32::try_from(number).is_ok();
    match (is_unsigned, suffix.contains('l')) {
        _ if let Some(own) =
            ["u8", "u32", "u64", "i64"].into_iter().find(|it| text.ends_with(it)) =>
        {
            Some(own)
        }
        (true, false) if u32::try_from(number).is_ok() => Some("u32"),
        (true, _) => Some("u64"),
        (_, is_long) => (is_long || i32::try_from(number).is_err()).then_some("i64"),
    }
}

/// The 16-bit type that `expression` rounds to, and what it rounds.
pub(super) fn narrowing<'e>(
    expression: &'e Expr,
    resolve: &dyn Fn(&str) -> String,
) -> Option<(&'static str, &'e Expr)> {
    let (name, inner) = match &expression.kind {
        Kind::Cast(ty, inner) => (&*ty.name, &**inner),
        Kind::Call(name, all) if all.len() == 1 => (
            name.strip_prefix("__float2").map_or(&**name, |it| it.trim_end_matches("_rn")),
            &all[0],
        ),
        _ => return None,
    };
    let ty = if name == "bfloat16" { "bf16" } else { types::scalar(&resolve(name))?.0 };
    ty.ends_with("f16").then_some((ty, inner))
}

//! The derivatives of kfuse's maths. At kinks and ties they are PyTorch's.

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::format_ident;
use syn::Ident;

/// Each function, and what a change `d` in each of its arguments `a`, `b` and `c` does to it. `m` is
/// the function's module.
const RULES: &[(&str, &[&str])] = &[
    ("abs", &["if a > 0.0 { d } else if a < 0.0 { -d } else { 0.0 }"]),
    ("acos", &["-d * m::rsqrt(1.0 - a * a)"]),
    ("acosh", &["d * m::rsqrt(a * a - 1.0)"]),
    ("asin", &["d * m::rsqrt(1.0 - a * a)"]),
    ("asinh", &["d / m::hypot(a, 1.0)"]),
    ("atan", &["d / (1.0 + a * a)"]),
    ("atan2", &["d * b / (a * a + b * b)", "-d * a / (a * a + b * b)"]),
    ("atanh", &["d / (1.0 - a * a)"]),
    ("ceil", &["0.0"]),
    (
        "clamp",
        &[
            "if a >= b && a <= c { d } else { 0.0 }",
            "if a < b && b < c { d } else { 0.0 }",
            "if a > c || c < b { d } else { 0.0 }",
        ],
    ),
    ("cos", &["-d * m::sin(a)"]),
    ("cosh", &["d * m::sinh(a)"]),
    ("erf", &["d * 1.1283791670955126 * m::exp(-a * a)"]),
    ("erfc", &["-d * 1.1283791670955126 * m::exp(-a * a)"]),
    ("erfinv", &["let y = m::erfinv(a); d * 0.886226925452758 * m::exp(y * y)"]),
    ("exp", &["d * m::exp(a)"]),
    ("exp2", &["d * 0.6931471805599453 * m::exp2(a)"]),
    ("exp_m1", &["d * m::exp(a)"]),
    ("floor", &["0.0"]),
    (
        "gelu",
        &[
            "d * (0.5 + 0.5 * m::erf(a * 0.7071067811865476) + a * 0.3989422804014327 * m::exp(-0.5 * a * a))",
        ],
    ),
    ("hypot", &["d * a / m::hypot(a, b)", "d * b / m::hypot(a, b)"]),
    (
        "lgamma",
        &["(f64::from(d) * ::kfuse::__private::skeleton::gradient::digamma(f64::from(a))) as F"],
    ),
    ("ln", &["d / a"]),
    ("ln_1p", &["d / (1.0 + a)"]),
    ("log10", &["d * 0.4342944819032518 / a"]),
    ("log2", &["d * 1.4426950408889634 / a"]),
    (
        "max",
        &[
            "if a == b { 0.5 * d } else if a < b { 0.0 } else { d }",
            "if a == b { 0.5 * d } else if a > b { 0.0 } else { d }",
        ],
    ),
    (
        "min",
        &[
            "if a == b { 0.5 * d } else if a > b { 0.0 } else { d }",
            "if a == b { 0.5 * d } else if a < b { 0.0 } else { d }",
        ],
    ),
    ("mul_add", &["d * b", "d * a", "d"]),
    (
        "pow",
        &[
            "if b == 0.0 { 0.0 } else { d * b * m::pow(a, b - 1.0) }",
            "if a == 0.0 && b >= 0.0 { 0.0 } else { d * m::pow(a, b) * m::ln(a) }",
        ],
    ),
    ("relu", &["if a <= 0.0 { 0.0 } else { d }"]),
    ("rem", &["d", "-d * m::trunc(a / b)"]),
    ("round", &["0.0"]),
    ("rsqrt", &["let y = m::rsqrt(a); -0.5 * d * y * y * y"]),
    ("sigmoid", &["let y = m::sigmoid(a); d * y * (1.0 - y)"]),
    ("silu", &["let y = m::sigmoid(a); d * y * m::mul_add(a, 1.0 - y, 1.0)"]),
    ("sin", &["d * m::cos(a)"]),
    ("sinh", &["d * m::cosh(a)"]),
    ("sqrt", &["d / (2.0 * m::sqrt(a))"]),
    ("tan", &["let y = m::tan(a); d * m::mul_add(y, y, 1.0)"]),
    ("tanh", &["let y = m::tanh(a); d * m::mul_add(-y, y, 1.0)"]),
    ("trunc", &["0.0"]),
];

/// The functions whose derivative is infinite or undefined at some finite point.
const SINGULAR: &str =
    "acos acosh asin atan2 atanh erfinv hypot lgamma ln ln_1p log10 log2 pow rsqrt sqrt";

pub(super) fn of(function: &str) -> Option<&'static [&'static str]> {
    RULES.iter().find(|rule| rule.0 == function).map(|rule| rule.1)
}

pub(super) fn is_singular(function: &str) -> bool {
    SINGULAR.split(' ').any(|it| it == function)
}

/// Whether a float's method of this name has the rule of that function.
pub(super) fn is_method(name: &str) -> bool {
    ["abs", "clamp", "max", "min"].contains(&name)
}

/// Whether a float's method of this name leaves it as it is.
pub(super) fn is_pure_method(name: &Ident) -> bool {
    let name = name.to_string();
    is_method(&name) || name.starts_with("is_")
}

/// The code of `rule`, in which `a` is `__a` and so on.
pub(super) fn code(rule: &str, is_double: bool, span: Span) -> TokenStream {
    let (module, float) = if is_double { ("math64", "f64") } else { ("math", "f32") };
    let text = rule.replace("m::", &format!("::kfuse::{module}::")).replace('F', float);
    kfuse_emit::anchored(hidden(text.parse().expect("the rules are Rust")), span)
}

fn hidden(tokens: TokenStream) -> TokenStream {
    let renamed = tokens.into_iter().map(|token| match token {
        TokenTree::Ident(word) if word.to_string().len() == 1 => format_ident!("__{word}").into(),
        TokenTree::Group(group) => Group::new(group.delimiter(), hidden(group.stream())).into(),
        other => other,
    });
    renamed.collect()
}

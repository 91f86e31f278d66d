//! The functions that a model's source defines for itself, where it calls them.

/// Each one's name and source.
pub const HELPERS: &[(&str, &str)] = &[
    ("square", "fn square(x: f32) -> f32 {\n    x * x\n}"),
    ("cube", "fn cube(x: f32) -> f32 {\n    x * x * x\n}"),
    ("sign", "fn sign(x: f32) -> f32 {\n    if abs(x) > 0.0 { 1f32.copysign(x) } else { x }\n}"),
    (
        "leaky_relu",
        "fn leaky_relu(x: f32, slope: f32) -> f32 {\n    if x < 0.0 { slope * x } else { x }\n}",
    ),
    (
        "elu",
        "fn elu(x: f32, alpha: f32) -> f32 {\n    if x < 0.0 { alpha * kfuse::math::exp_m1(x) } else { x }\n}",
    ),
    (
        "celu",
        "fn celu(x: f32, alpha: f32) -> f32 {\n    if x < 0.0 { alpha * kfuse::math::exp_m1(x / alpha) } else { x }\n}",
    ),
    ("softplus", "fn softplus(x: f32) -> f32 {\n    relu(x) + kfuse::math::ln_1p(exp(-abs(x)))\n}"),
    ("softsign", "fn softsign(x: f32) -> f32 {\n    x / (1.0 + abs(x))\n}"),
    (
        "hard_swish",
        "fn hard_swish(x: f32) -> f32 {\n    x * clamp(x * (1.0 / 6.0) + 0.5, 0.0, 1.0)\n}",
    ),
    (
        "mish",
        "/// `x * tanh(ln(1 + exp(x)))`, with one exponential and no division.
fn mish(x: f32) -> f32 {
    let growth = exp(min(x, 20.0));
    let above = growth * (growth + 2.0);
    let scale = rsqrt(above + 2.0);
    x * (above * scale * scale)
}",
    ),
    (
        "gelu_tanh",
        "/// GELU by its tanh approximation.
fn gelu_tanh(x: f32) -> f32 {
    x * sigmoid(1.595_769_2 * (x + 0.044_715 * x * x * x))
}",
    ),
    (
        "shrink",
        "fn shrink(x: f32, bound: f32, bias: f32) -> f32 {
    if x < -bound { x + bias } else if x > bound { x - bias } else { 0.0 }
}",
    ),
    (
        "round_to_even",
        "fn round_to_even(x: f32) -> f32 {
    if x - floor(x) == 0.5 { 2.0 * round(0.5 * x) } else { round(x) }
}",
    ),
    (
        "blend",
        "fn blend(first: f32, second: f32, share: f32) -> f32 {\n    first * (1.0 - share) + second * share\n}",
    ),
    (
        "from_end",
        "/// A negative index counts from the end.
fn from_end(index: i64, length: i64) -> i64 {
    if index < 0 { index + length } else { index }
}",
    ),
    (
        "mirrored",
        "/// The index that a reflection about the first and the last element gives.
fn mirrored(index: i64, length: i64) -> i64 {
    let period = (2 * length - 2).max(1);
    let place = index.abs() % period;
    place.min(period - place)
}",
    ),
    ("quotient", "fn quotient(x: i64, y: i64) -> i64 {\n    x.checked_div(y).unwrap_or(0)\n}"),
    ("remainder", "fn remainder(x: i64, y: i64) -> i64 {\n    x.checked_rem(y).unwrap_or(0)\n}"),
    (
        "modulo",
        "/// The remainder that has the sign of `y`.
fn modulo(x: i64, y: i64) -> i64 {
    let rest = x.checked_rem(y).unwrap_or(0);
    if rest != 0 && (rest < 0) != (y < 0) { rest + y } else { rest }
}",
    ),
];

/// The helpers that `source` calls, each after an empty line.
pub fn called_in(source: &str) -> String {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let is_called = |name: &str| {
        source.match_indices(&format!("{name}(")).any(|(at, _)| !source[..at].ends_with(is_word))
    };
    let called = HELPERS.iter().filter(|it| is_called(it.0));
    called.map(|it| format!("\n{}\n", it.1.replacen("fn ", "#[inline(always)]\nfn ", 1))).collect()
}

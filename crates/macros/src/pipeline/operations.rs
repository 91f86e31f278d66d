//! Estimates the instructions in a stage from its syntax, for the cost model.

use syn::{BinOp, Expr, visit::Visit};

use super::expression::plain_name;

/// What a function or loop that the macro cannot see into counts as.
const UNKNOWN_CALL: u32 = 12;
const UNKNOWN_TURNS: u32 = 4;
/// A look-up, which is by now a call with a path.
const LOOK_UP: u32 = 10;

pub(super) struct Estimate {
    pub operations: u32,
    pub has_unknown_loop: bool,
}

pub(super) fn estimate(expression: &Expr) -> Estimate {
    let mut counter = Counter { total: 0, turns: 1, has_unknown_loop: false };
    counter.visit_expr(expression);
    Estimate { operations: counter.total, has_unknown_loop: counter.has_unknown_loop }
}

struct Counter {
    total: u32,
    /// How often the code being visited runs.
    turns: u32,
    has_unknown_loop: bool,
}

impl Counter {
    fn turns_over(&mut self, range: Option<&Expr>) -> u32 {
        let known = range.and_then(literal_turns);
        self.has_unknown_loop |= known.is_none();
        known.unwrap_or(UNKNOWN_TURNS)
    }
}

impl Visit<'_> for Counter {
    fn visit_expr(&mut self, expression: &Expr) {
        let (own, turns) = match expression {
            Expr::Binary(binary) if matches!(binary.op, BinOp::Div(_) | BinOp::DivAssign(_)) => {
                // Division by a whole literal is a multiplication and a shift.
                let is_cheap = matches!(&*binary.right, Expr::Lit(syn::ExprLit { lit: syn::Lit::Int(it), .. }) if !it.suffix().starts_with('f'));
                (if is_cheap { 3 } else { 9 }, 1)
            }
            Expr::Binary(_) | Expr::If(_) | Expr::Cast(_) => (1, 1),
            Expr::Call(call) if let Some(name) = plain_name(&call.func) => {
                (of_function(&name.to_string()).unwrap_or(UNKNOWN_CALL), 1)
            }
            Expr::Call(call) => {
                let name = if let Expr::Path(path) = &*call.func {
                    path.path.segments.last()
                } else {
                    None
                };
                let known = name.and_then(|name| of_function(&name.ident.to_string()));
                (known.unwrap_or(if call.args.len() == 2 { LOOK_UP } else { 1 }), 1)
            }
            Expr::ForLoop(repeat) => (0, self.turns_over(Some(&repeat.expr))),
            Expr::While(_) | Expr::Loop(_) => (0, self.turns_over(None)),
            Expr::MethodCall(call) if let Some(range) = iterated(call) => {
                (0, self.turns_over(Some(range)))
            }
            _ => (0, 1),
        };
        let outer = self.turns;
        self.total = self.total.saturating_add(outer.saturating_mul(own));
        self.turns = outer.saturating_mul(turns);
        syn::visit::visit_expr(self, expression);
        self.turns = outer;
    }
}

fn of_function(name: &str) -> Option<u32> {
    Some(match name {
        "abs" => 0,
        "max" | "min" | "relu" | "mul_add" | "floor" | "ceil" => 1,
        "clamp" | "trunc" | "bin" => 2,
        "exp2" | "rsqrt" | "round" => 4,
        "exp" | "sqrt" => 8,
        "sigmoid" | "silu" | "gelu" | "tanh" => 14,
        "erf" | "ln" | "log2" | "sin" | "cos" | "log10" | "exp_m1" | "hypot" => 22,
        "tan" | "asin" | "acos" | "atan" | "atan2" | "cosh" | "ln_1p" => 36,
        "sinh" | "asinh" | "acosh" | "atanh" | "erfc" | "erfinv" => 60,
        "philox" | "bits" | "uniform" | "bernoulli" => 50,
        "normal" => 105,
        "lgamma" => 300,
        "pow" | "rem" => 80,
        _ => return None,
    })
}

/// The range over which a call such as `(0..n).rev().map(|i| …)` runs its closure.
fn iterated(call: &syn::ExprMethodCall) -> Option<&Expr> {
    let mut source = &*call.receiver;
    loop {
        source = match source {
            Expr::MethodCall(earlier) if !takes_closure(earlier) => &earlier.receiver,
            Expr::Paren(inner) => &inner.expr,
            Expr::Range(_) if takes_closure(call) => return Some(source),
            _ => return None,
        };
    }
}

fn takes_closure(call: &syn::ExprMethodCall) -> bool {
    call.args.iter().any(|argument| matches!(argument, Expr::Closure(_)))
}

fn literal_turns(range: &Expr) -> Option<u32> {
    let literal = |end: &Option<Box<Expr>>| super::op::literal::<u32>(end.as_deref()?);
    let Expr::Range(range) = range else { return None };
    let is_closed = matches!(range.limits, syn::RangeLimits::Closed(_));
    Some(
        literal(&range.end)?
            .saturating_sub(literal(&range.start)?)
            .saturating_add(is_closed.into()),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_loop_counts_its_literal_turns_and_any_other_is_marked() {
        for (source, expected) in [
            ("for i in 0..10 { x += 1.0 }", (10, false)),
            ("(1..=10).rev().map(|i| x * x).sum()", (10, false)),
            ("for i in 0..n { x += 1.0 }", (4, true)),
            ("(0..n).fold(0.0, |sum, i| sum + x)", (4, true)),
            ("while x { x += 1.0 }", (4, true)),
            ("(low..high).contains(&x)", (0, false)),
        ] {
            let found = super::estimate(&syn::parse_str(source).unwrap());
            assert_eq!((found.operations, found.has_unknown_loop), expected, "{source}");
        }
    }
}

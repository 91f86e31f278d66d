//! Estimates the instructions in a stage from its syntax, for the cost model.

use syn::{BinOp, Expr, visit::Visit};

use super::expression::plain_name;

/// What a function or loop that the macro cannot see into counts as.
const UNKNOWN_CALL: u32 = 12;
const UNKNOWN_TURNS: u32 = 4;
/// A look-up, which is by now a call with a path.
const LOOK_UP: u32 = 10;

pub(super) fn estimate(expression: &Expr) -> u32 {
    let mut counter = Counter { total: 0, turns: 1 };
    counter.visit_expr(expression);
    counter.total
}

struct Counter {
    total: u32,
    /// How often the code being visited runs.
    turns: u32,
}

impl Visit<'_> for Counter {
    fn visit_expr(&mut self, expression: &Expr) {
        let (own, turns) = match expression {
            Expr::Binary(binary) if matches!(binary.op, BinOp::Div(_) | BinOp::DivAssign(_)) => {
                (9, 1)
            }
            Expr::Binary(_) | Expr::If(_) | Expr::Cast(_) => (1, 1),
            Expr::Call(call) if plain_name(&call.func).is_none() && call.args.len() == 2 => {
                (LOOK_UP, 1)
            }
            Expr::Call(call) => {
                (plain_name(&call.func).map_or(1, |name| of_function(&name.to_string())), 1)
            }
            Expr::ForLoop(repeat) => (0, literal_turns(&repeat.expr).unwrap_or(UNKNOWN_TURNS)),
            Expr::While(_) | Expr::Loop(_) => (0, UNKNOWN_TURNS),
            _ => (0, 1),
        };
        let outer = self.turns;
        self.total = self.total.saturating_add(outer.saturating_mul(own));
        self.turns = outer.saturating_mul(turns);
        syn::visit::visit_expr(self, expression);
        self.turns = outer;
    }
}

fn of_function(name: &str) -> u32 {
    match name {
        "abs" => 0,
        "max" | "min" | "relu" | "mul_add" | "floor" => 1,
        "clamp" => 2,
        "exp2" | "rsqrt" | "round" => 4,
        "exp" | "sqrt" => 8,
        "sigmoid" | "silu" | "gelu" | "tanh" => 14,
        "erf" | "ln" | "log2" | "sin" | "cos" => 22,
        "pow" | "rem" => 80,
        _ => UNKNOWN_CALL,
    }
}

fn literal_turns(range: &Expr) -> Option<u32> {
    let literal = |end: &Option<Box<Expr>>| match super::expression::ungrouped(end.as_deref()?) {
        Expr::Lit(syn::ExprLit { lit: syn::Lit::Int(number), .. }) => {
            number.base10_parse::<u32>().ok()
        }
        _ => None,
    };
    let Expr::Range(range) = range else { return None };
    let is_closed = matches!(range.limits, syn::RangeLimits::Closed(_));
    Some(
        literal(&range.end)?
            .saturating_sub(literal(&range.start)?)
            .saturating_add(is_closed.into()),
    )
}

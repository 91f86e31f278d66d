//! Operators that take each element by itself.

use super::{Call, Operator::One, Table};
use crate::{
    Result,
    array::Number,
    element::Element,
    formula::{Formula, call},
    graph::Graph,
    tensor::{Tensor, require_alike},
};

pub const OPERATORS: Table = &[
    (
        "Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish \
         LeakyRelu Log Mish Reciprocal Round Selu Shrink Sigmoid Sin Sinh Softplus Softsign Sqrt Swish \
         Tan Tanh ThresholdedRelu",
        One(of_float),
    ),
    ("Abs BitwiseNot Neg Not Relu Sign", One(of_number)),
    ("IsInf IsNaN", One(classify)),
    (
        "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Max Mean Min Mod Mul Or PRelu Sub Sum Xor",
        One(arithmetic),
    ),
    ("Equal Greater GreaterOrEqual Less LessOrEqual", One(compare)),
    ("Pow", One(power)),
    ("Clip", One(clip)),
    ("Where", One(select)),
    ("Cast CastLike", One(cast)),
    ("Dropout Identity", One(identity)),
];

fn of_float(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (x, setting) = (node.float_input(0)?, |name, usual| Formula::from(node.float(name, usual)));
    let is_approximate = node.choice("approximate", &["none", "tanh"])? == "tanh";
    graph.map([x], |[x]| match node.operator() {
        "Celu" => call("celu", [x, setting("alpha", 1.0)]),
        "Elu" => call("elu", [x, setting("alpha", 1.0)]),
        "Gelu" => call(if is_approximate { "gelu_tanh" } else { "gelu" }, [x]),
        "HardSigmoid" => call(
            "clamp",
            [setting("alpha", 0.2) * x + setting("beta", 0.5), 0f32.into(), 1f32.into()],
        ),
        "HardSwish" => call("hard_swish", [x]),
        "LeakyRelu" => call("leaky_relu", [x, setting("alpha", 0.01)]),
        "Log" => call("ln", [x]),
        "Reciprocal" => Formula::from(1f32) / x,
        "Round" => call("round_to_even", [x]),
        "Selu" => setting("gamma", 1.050_701) * call("elu", [x, setting("alpha", 1.673_263_2)]),
        "Shrink" => call("shrink", [x, setting("lambd", 0.5), setting("bias", 0.0)]),
        "Swish" => match node.float("alpha", 1.0) {
            1.0 => call("silu", [x]),
            alpha => x.clone() * call("sigmoid", [x * alpha]),
        },
        "ThresholdedRelu" => x.clone().infix(">", setting("alpha", 1.0)).choose(x, 0f32),
        name @ ("Acos" | "Acosh" | "Asin" | "Asinh" | "Atan" | "Atanh" | "Ceil" | "Cosh"
        | "Sinh" | "Tan") => call(format!("kfuse::math::{}", name.to_lowercase()), [x]),
        name => call(name.to_lowercase(), [x]),
    })
}

/// The function `name` of floats, or that of an integer type.
fn typed<const N: usize>(name: &str, element: Element, arguments: [Formula; N]) -> Formula {
    call(if element.is_float() { name.to_owned() } else { format!("{element}::{name}") }, arguments)
}

fn wrong_type<T>(element: Element) -> Result<T> {
    Err(format!("it does not take {element}"))
}

fn of_number(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (x, operator) = (node.input(0)?, node.operator());
    let (element, zero) = (x.element, Formula::number(0, x.element));
    let is_unsigned = matches!(element, Element::Unsigned(_));
    if (operator == "Not") != (element == Element::Bool)
        || operator == "BitwiseNot" && element.is_float()
    {
        return wrong_type(element);
    }
    graph.map([x], |[x]| match (operator, element.is_float()) {
        ("Not", _) => Formula::Prefix("!", x.into()),
        ("BitwiseNot", _) => call(format!("<{element} as core::ops::Not>::not"), [x]),
        ("Neg", true) => Formula::Prefix("-", x.into()),
        ("Neg", false) => typed("wrapping_neg", element, [x]),
        (_, true) => call(operator.to_lowercase(), [x]),
        ("Sign", _) if is_unsigned => typed("min", element, [x, Formula::number(1, element)]),
        ("Sign", _) => typed("signum", element, [x]),
        _ if is_unsigned => x,
        ("Abs", _) => typed("wrapping_abs", element, [x]),
        _ => typed("max", element, [x, zero]),
    })
}

fn classify(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let ends = ["detect_negative", "detect_positive"].map(|name| node.flag(name, true));
    graph.combine([node.float_input(0)?], Element::Bool, |[x]| match ends {
        _ if node.operator() == "IsNaN" => call("f32::is_nan", [x]),
        [true, true] => call("f32::is_infinite", [x]),
        [true, false] => x.infix("==", f32::NEG_INFINITY),
        [false, true] => x.infix("==", f32::INFINITY),
        [false, false] => Formula::number(0, Element::Bool),
    })
}

fn arithmetic(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (inputs, operator) = (node.inputs()?, node.operator());
    let element = inputs[0].element;
    require!(
        inputs.len() == 2 || matches!(operator, "Max" | "Mean" | "Min" | "Sum"),
        "it takes two inputs"
    );
    let (is_float, is_integer, is_bool) =
        (element.is_float(), element.is_integer(), element == Element::Bool);
    let infix = |sign: &'static str| Box::new(move |a: Formula, b| a.infix(sign, b));
    let named = |name: &'static str| Box::new(move |a, b| typed(name, element, [a, b]));
    let helper = |name: &'static str| Box::new(move |a, b| call(name, [a, b]));
    // An `i64` holds any `i32`, and so on, but not every `u64`.
    let widened = |name: &'static str| {
        Box::new(move |a: Formula, b: Formula| {
            let wide = [a, b].map(|it| it.converted(element, crate::element::I64));
            call(name, wide).converted(crate::element::I64, element)
        })
    };
    let is_wide = element == Element::Unsigned(64);
    let formula: Box<dyn Fn(Formula, Formula) -> Formula> = match operator {
        "And" if is_bool => infix("&"),
        "Or" if is_bool => infix("|"),
        "Xor" if is_bool => infix("^"),
        "Add" | "Sum" | "Mean" if is_float => infix("+"),
        "Sub" if is_float => infix("-"),
        "Mul" if is_float => infix("*"),
        "Div" if is_float => infix("/"),
        "Mod" if is_float && node.flag("fmod", false) => infix("%"),
        "PRelu" if is_float => helper("leaky_relu"),
        "Max" if !is_bool => named("max"),
        "Min" if !is_bool => named("min"),
        _ if !is_integer => return wrong_type(element),
        "Add" => named("wrapping_add"),
        "Sub" => named("wrapping_sub"),
        "Mul" => named("wrapping_mul"),
        "Div" if !is_wide => widened("quotient"),
        "Mod" if !is_wide => widened(if node.flag("fmod", false) { "remainder" } else { "modulo" }),
        "BitwiseAnd" => infix("&"),
        "BitwiseOr" => infix("|"),
        "BitwiseXor" => infix("^"),
        "BitShift" if matches!(element, Element::Unsigned(_)) => {
            let is_left = node.choice("direction", &["LEFT", "RIGHT"])? == "LEFT";
            Box::new(move |a, b: Formula| {
                let by = typed("min", element, [b, Formula::number(64, element)]);
                let by = by.converted(element, Element::Unsigned(32));
                typed(if is_left { "unbounded_shl" } else { "unbounded_shr" }, element, [a, by])
            })
        }
        _ => return wrong_type(element),
    };
    let mut rest = inputs[1..].iter();
    let all = rest
        .try_fold(inputs[0].clone(), |all, next| graph.map([&all, next], |[a, b]| formula(a, b)))?;
    if operator == "Mean" { graph.map([&all], |[sum]| sum / inputs.len() as f32) } else { Ok(all) }
}

fn compare(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let sides = [node.input(0)?, node.input(1)?];
    require_alike(&sides)?;
    let sign = match node.operator() {
        "Equal" => "==",
        "Greater" => ">",
        "GreaterOrEqual" => ">=",
        "Less" => "<",
        _ => "<=",
    };
    graph.combine(sides, Element::Bool, |[a, b]| a.infix(sign, b))
}

fn power(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let base = node.float_input(0)?;
    let exponent = graph.cast(node.input(1)?, Element::F32)?;
    let known = graph.scalar(&exponent);
    graph.combine([base, &exponent], base.element, |[x, y]| match known {
        Some(Number::Float(2.0)) => call("square", [x]),
        Some(Number::Float(3.0)) => call("cube", [x]),
        _ => call("pow", [x, y]),
    })
}

fn clip(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let mut bounds = [(1, "max"), (2, "min")].into_iter();
    require!(node.input(0)?.element != Element::Bool, "it does not take bool");
    bounds.try_fold(node.input(0)?.clone(), |x, (place, function)| match node.optional(place) {
        Some(bound) => graph.map([&x, bound], |both| typed(function, x.element, both)),
        None => Ok(x),
    })
}

fn select(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (condition, then, otherwise) = (node.input(0)?, node.input(1)?, node.input(2)?);
    require!(condition.element == Element::Bool, "its condition is no bool");
    require_alike(&[then, otherwise])?;
    graph.combine([condition, then, otherwise], then.element, |[condition, a, b]| {
        condition.choose(a, b)
    })
}

fn cast(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    // These concern floats of 8 bits.
    node.ignore(&["saturate", "round_mode"]);
    let to = node.integer("to").map_or_else(|| Ok(node.input(1)?.element), Element::numbered)?;
    graph.cast(node.input(0)?, to)
}

fn identity(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    node.ignore(&["seed", "ratio"]);
    let is_training =
        node.optional(2).is_some_and(|it| graph.scalar(it) != Some(Number::Integer(0.into())));
    require!(!is_training, "training is not supported: export the model in eval mode");
    node.input(0).cloned()
}

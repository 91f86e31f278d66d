//! A formula as Rust, with the brackets that it needs and no others.

use crate::{
    array::Number,
    element::{Element, I64},
    formula::Formula,
    graph::Id,
    length::{Length, listed},
};

/// How tightly an expression holds together, which follows Rust's precedence.
type Strength = u8;

const COMPARISON: Strength = 3;
const SUM: Strength = 7;
const CAST: Strength = 9;
const PREFIX: Strength = 10;
const ATOM: Strength = 11;

/// What a formula's leaves are called.
pub trait Leaves {
    /// The formula that stands in for a value that has no stage.
    fn inlined(&self, id: Id) -> Option<&Formula>;
    fn value(&self, id: Id) -> String;
    /// A table, and whether it holds `bool`s.
    fn table(&self, id: Id) -> (String, bool);
    fn index(&self, from_last: usize) -> String;
}

pub fn written(formula: &Formula, leaves: &impl Leaves) -> String {
    with_strength(formula, leaves).0
}

fn with_strength(formula: &Formula, leaves: &impl Leaves) -> (String, Strength) {
    let part = |part: &Formula, least: Strength| match with_strength(part, leaves) {
        (text, strength) if strength < least => format!("({text})"),
        (text, _) => text,
    };
    let all = |parts: &[Formula]| listed(parts.iter().map(|it| part(it, 0)));
    match formula {
        &Formula::Read(id) => match leaves.inlined(id) {
            Some(inner) => with_strength(inner, leaves),
            None => (leaves.value(id), ATOM),
        },
        Formula::LookUp(id, indices) => {
            let (table, is_bool) = leaves.table(*id);
            let index =
                if indices.len() == 1 { all(indices) } else { format!("({})", all(indices)) };
            if is_bool {
                (format!("{table}[{index}] != 0"), COMPARISON)
            } else {
                (format!("{table}[{index}]"), ATOM)
            }
        }
        &Formula::Index(from_last) => (leaves.index(from_last), ATOM),
        Formula::Variable(name) => (name.to_string(), ATOM),
        Formula::Literal(number, element) => literal(number, *element, false),
        Formula::Prefix(sign, inner) => (format!("{sign}{}", part(inner, ATOM)), PREFIX),
        Formula::Infix(sign, sides) => {
            let strength = match *sign {
                "||" => 1,
                "&&" => 2,
                "|" => 4,
                "^" => 5,
                "&" => 6,
                "+" | "-" => SUM,
                "*" | "/" | "%" => 8,
                _ => COMPARISON,
            };
            // Comparisons do not chain, and `as f32 <` would start generic arguments.
            let left = part(
                &sides[0],
                if *sign == "<" { CAST + 1 } else { strength + u8::from(strength == COMPARISON) },
            );
            (format!("{left} {sign} {}", part(&sides[1], strength + 1)), strength)
        }
        Formula::Call(function, arguments) => (format!("{function}({})", all(arguments)), ATOM),
        Formula::Cast(inner, to) => (format!("{} as {to}", typed(inner, leaves, CAST)), CAST),
        Formula::If(parts) => {
            let (condition, then, otherwise) =
                (part(&parts[0], 1), typed(&parts[1], leaves, 0), typed(&parts[2], leaves, 0));
            let otherwise = if matches!(parts[2], Formula::If(_)) {
                otherwise
            } else {
                format!("{{ {otherwise} }}")
            };
            (format!("if {condition} {{ {then} }} else {otherwise}"), 0)
        }
    }
}

/// A part whose type nothing around it shows.
fn typed(formula: &Formula, leaves: &impl Leaves, least: Strength) -> String {
    let (text, strength) = match formula {
        &Formula::Read(id) if let Some(inner) = leaves.inlined(id) => {
            return typed(inner, leaves, least);
        }
        Formula::Literal(number, element) => literal(number, *element, true),
        _ => with_strength(formula, leaves),
    };
    if strength < least { format!("({text})") } else { text }
}

fn literal(number: &Number, element: Element, has_suffix: bool) -> (String, Strength) {
    let text = match *number {
        Number::Float(value) if value.is_nan() => "f32::NAN".into(),
        Number::Float(f32::INFINITY) => "f32::INFINITY".into(),
        Number::Float(f32::NEG_INFINITY) => "f32::NEG_INFINITY".into(),
        Number::Float(f32::MIN) => "f32::MIN".into(),
        // With no type to go by, Rust takes it for an f64.
        Number::Float(value) if has_suffix && value.to_string().parse() != Ok(f64::from(value)) => {
            format!("{value:?}_f32")
        }
        Number::Float(value) => format!("{value:?}"),
        Number::Integer(Length::Fixed(value)) => match element {
            Element::Bool => (value != 0).to_string(),
            Element::Unsigned(64) => format!("{}_u64", value as u64),
            _ if has_suffix || i32::try_from(value).is_err() => format!("{value}_{element}"),
            _ => value.to_string(),
        },
        // A size is an `i64` in a model's pipeline, and a `u32` in a block's.
        Number::Integer(ref length) => {
            let text = length.written(&|size| format!("i64::from({size})"));
            return match element {
                I64 => (text, if length.as_size().is_some() { ATOM } else { SUM }),
                _ => (format!("({text}) as {element}"), CAST),
            };
        }
    };
    let strength = if text.starts_with('-') { PREFIX } else { ATOM };
    (text, strength)
}

//! Works a formula out where all that it reads is known. That folds shape arithmetic, and lays weights out.

use std::{cmp::Ordering, rc::Rc};

use crate::{
    array::{Array, Number},
    element::{Element, I64},
    formula::Formula,
    graph::{Graph, Id},
    length::Length,
};

/// A result is left to the pipeline if it is larger than this, and far larger than what it reads.
const MOST_FROM_NOTHING: usize = 1 << 16;
const MOST_ELEMENTS: usize = 1 << 28;
pub const MOST_COMPLEXITY: usize = 64;

/// The elements of `formula` over `shape`, unless they are known only when the pipeline runs.
pub fn fold(graph: &Graph, formula: &Formula, shape: &[Length], element: Element) -> Option<Array> {
    let (shape, mut tables) = (fixed(shape)?, Vec::new());
    for part in formula.all() {
        match *part {
            Formula::Read(id) | Formula::LookUp(id, _) => {
                let node = &graph.nodes[id];
                (node.element != Element::Unsigned(64)).then_some(())?;
                tables.push((id, fixed(&node.shape)?, graph.known(id)?));
            }
            // These do not fit the `i64`s that stand for all integers here.
            Formula::Literal(_, Element::Unsigned(64)) => return None,
            _ => {}
        }
    }
    let count: usize = shape.iter().product();
    let read: usize = tables.iter().map(|table| table.2.len()).sum();
    (count <= (8 * read).clamp(MOST_FROM_NOTHING, MOST_ELEMENTS)).then_some(())?;
    let mut place = Place { tables, backwards: vec![0; shape.len()] };
    let (mut floats, mut integers) = (Vec::new(), Vec::new());
    for _ in 0..count {
        match place.value(formula)? {
            Number::Float(value) => {
                floats.push(element.float_from_bits(element.bits_of_float(value)))
            }
            Number::Integer(Length::Fixed(value)) => integers.push(element.wrap(value).into()),
            Number::Integer(length) => integers.push(varying(length, element)?),
        }
        for (index, &length) in place.backwards.iter_mut().zip(shape.iter().rev()) {
            *index = (*index + 1) % length;
            if *index > 0 {
                break;
            }
        }
    }
    (floats.len() == if element.is_float() { count } else { 0 }).then_some(())?;
    Some(if element.is_float() {
        Array::Floats(Rc::new(floats))
    } else {
        Array::of_integers(integers)
    })
}

pub fn fixed(shape: &[Length]) -> Option<Vec<usize>> {
    shape.iter().map(|length| length.fixed()?.try_into().ok()).collect()
}

/// `length` as an `element`, which must be too wide to cut it short.
fn varying(length: Length, element: Element) -> Option<Length> {
    (matches!(element, Element::Signed(32) | I64) && length.complexity() <= MOST_COMPLEXITY)
        .then_some(length)
}

struct Place<'a> {
    tables: Vec<(Id, Vec<usize>, &'a Array)>,
    /// The element's coordinates, from the last.
    backwards: Vec<usize>,
}

impl Place<'_> {
    fn value(&self, formula: &Formula) -> Option<Number> {
        let table = |id: Id| self.tables.iter().find(|table| table.0 == id);
        Some(match formula {
            &Formula::Read(id) => {
                let (_, shape, array) = table(id)?;
                let axes = shape.iter().rev().zip(&self.backwards).rev();
                array.at(axes.fold(0, |place, (length, index)| place * length + index % length))
            }
            Formula::LookUp(id, indices) => {
                let (_, shape, array) = table(*id)?;
                array.at(shape.iter().zip(indices).try_fold(0, |place, (&length, index)| {
                    let index = usize::try_from(self.integer(index)?).ok()?;
                    (index < length).then(|| place * length + index)
                })?)
            }
            &Formula::Index(axis) => integer(self.backwards[axis] as i64),
            Formula::Variable(_) => return None,
            Formula::Literal(number, _) => number.clone(),
            Formula::Prefix("!", part) => integer(i64::from(self.integer(part)? == 0)),
            Formula::Prefix(_, part) => match self.value(part)? {
                Number::Float(value) => Number::Float(-value),
                Number::Integer(value) => Number::Integer(value * -1),
            },
            Formula::Infix(operator, sides) => {
                infix(operator, self.value(&sides[0])?, self.value(&sides[1])?)?
            }
            Formula::Call(function, arguments) => {
                let arguments: Option<Vec<_>> = arguments.iter().map(|it| self.value(it)).collect();
                apply(function.rsplit("::").next()?, &arguments?)?
            }
            &Formula::Cast(ref part, to) => match self.value(part)? {
                _ if to == Element::Unsigned(64) => return None,
                Number::Integer(value) if to.is_float() => Number::Float(value.fixed()? as f32),
                Number::Integer(Length::Fixed(value)) => integer(to.wrap(value)),
                Number::Integer(value) => Number::Integer(varying(value, to)?),
                Number::Float(value) => {
                    integer(Some(value as i64).filter(|&whole| to.wrap(whole) == whole)?)
                }
            },
            Formula::If(parts) => {
                self.value(&parts[if self.integer(&parts[0])? != 0 { 1 } else { 2 }])?
            }
        })
    }

    fn integer(&self, formula: &Formula) -> Option<i64> {
        if let Number::Integer(value) = self.value(formula)? { value.fixed() } else { None }
    }
}

fn integer(value: i64) -> Number {
    Number::Integer(value.into())
}

fn infix(operator: &str, left: Number, right: Number) -> Option<Number> {
    let order = match (left, right) {
        (Number::Float(left), Number::Float(right)) => match operator {
            "+" => return Some(Number::Float(left + right)),
            "-" => return Some(Number::Float(left - right)),
            "*" => return Some(Number::Float(left * right)),
            "/" => return Some(Number::Float(left / right)),
            _ => left.partial_cmp(&right)?,
        },
        (Number::Integer(left), Number::Integer(right)) => {
            let value = match (operator, left.fixed().zip(right.fixed())) {
                ("+", _) => left + right,
                ("-", _) => left - right,
                ("*", _) => left * right,
                ("/", Some((left, right))) => left.checked_div(right)?.into(),
                ("/", _) if left.is_at_least(0) && right.is_at_least(1) => left.over(right)?,
                ("%", Some((left, right))) => left.checked_rem(right)?.into(),
                ("%", _) if left.is_at_least(0) && right.is_at_least(1) => {
                    left.clone() - left.over(&right)? * right
                }
                ("&" | "&&", Some((left, right))) => (left & right).into(),
                ("|" | "||", Some((left, right))) => (left | right).into(),
                ("^", Some((left, right))) => (left ^ right).into(),
                _ => return compare(operator, left.order(&right)?),
            };
            return Some(Number::Integer(value));
        }
        _ => return None,
    };
    compare(operator, order)
}

fn compare(operator: &str, order: Ordering) -> Option<Number> {
    Some(integer(i64::from(match operator {
        "==" => order.is_eq(),
        "!=" => order.is_ne(),
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        ">=" => order.is_ge(),
        _ => return None,
    })))
}

/// The functions that shapes and weights commonly go through.
fn apply(function: &str, arguments: &[Number]) -> Option<Number> {
    use Number::{Float, Integer};
    let by = |operator| infix(operator, arguments[0].clone(), arguments[1].clone());
    let pick = |operator| Some(arguments[usize::from(by(operator)? == integer(0))].clone());
    Some(match (function, arguments) {
        ("sqrt", &[Float(x)]) => Float(x.sqrt()),
        ("floor", &[Float(x)]) => Float(x.floor()),
        ("ceil", &[Float(x)]) => Float(x.ceil()),
        ("abs", &[Float(x)]) => Float(x.abs()),
        ("pow", &[Float(x), Float(y)]) => Float(f64::from(x).powf(y.into()) as f32),
        ("from", [Integer(flag)]) => Float(flag.fixed()? as f32),
        ("max", [_, _]) => pick(">")?,
        ("min", [_, _]) => pick("<")?,
        ("wrapping_add", [_, _]) => by("+")?,
        ("wrapping_sub", [_, _]) => by("-")?,
        ("wrapping_mul", [_, _]) => by("*")?,
        ("wrapping_neg", [Integer(x)]) => Integer(x.clone() * -1),
        ("wrapping_abs", [Integer(x)]) if x.is_at_least(0) => Integer(x.clone()),
        ("quotient", [_, _]) => by("/")?,
        ("remainder", [_, _]) => by("%")?,
        ("modulo", [Integer(x), Integer(y)]) if y.is_at_least(1) => {
            Integer(x.clone() - x.over(y)? * y)
        }
        ("from_end", [Integer(index), _]) if index.is_at_least(0) => arguments[0].clone(),
        ("from_end", [Integer(index), _]) if index.is_negative() => by("+")?,
        _ => return None,
    })
}

//! What an element-wise stage computes.

use std::ops;

use crate::{
    array::Number,
    element::{Element, I64},
    graph::Id,
    length::{Length, ONE},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Formula {
    /// A value's element in the same place, broadcast.
    Read(Id),
    LookUp(Id, Vec<Formula>),
    /// The element's coordinate along an axis, where 0 is the last.
    Index(usize),
    /// A variable of attention's closure.
    Variable(&'static str),
    Literal(Number, Element),
    Prefix(&'static str, Box<Formula>),
    Infix(&'static str, Box<[Formula; 2]>),
    Call(String, Vec<Formula>),
    /// Rust's `as`.
    Cast(Box<Formula>, Element),
    If(Box<[Formula; 3]>),
}

pub fn call<const N: usize>(function: impl Into<String>, arguments: [Formula; N]) -> Formula {
    Formula::Call(function.into(), arguments.into())
}

impl Formula {
    /// `value` as a literal of `element`.
    pub fn number(value: i16, element: Element) -> Self {
        match element.is_float() {
            true => f32::from(value).into(),
            false => Self::Literal(Number::Integer(i64::from(value).into()), element),
        }
    }

    pub fn infix(self, operator: &'static str, other: impl Into<Self>) -> Self {
        let other = other.into();
        match (self.integer(), operator, other.integer()) {
            (_, "+" | "-", Some(0)) | (_, "*" | "/", Some(1)) | (Some(0), "*" | "/" | "%", _) => {
                self
            }
            (Some(0), "+", _) | (Some(1), "*", _) | (_, "*", Some(0)) => other,
            (_, "%", Some(1)) if let Self::Literal(_, element) = other => Self::number(0, element),
            _ => Self::Infix(operator, [self, other].into()),
        }
    }

    /// This where the `condition` holds, if there is one, and else `otherwise`.
    pub fn only_if(self, condition: Option<Self>, otherwise: impl Into<Self>) -> Self {
        match condition {
            Some(condition) => condition.choose(self, otherwise),
            None => self,
        }
    }

    pub fn choose(self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        Self::If([self, then.into(), otherwise.into()].into())
    }

    /// As ONNX's `Cast` converts it. A float is not yet rounded.
    pub fn converted(self, from: Element, to: Element) -> Self {
        match (from, to) {
            _ if from == to || from.is_float() && to.is_float() => self,
            (_, Element::Bool) => self.infix("!=", Self::number(0, from)),
            (Element::Bool, _) if to.is_float() => call("f32::from", [self]),
            _ => Self::Cast(self.into(), if to.is_float() { Element::F32 } else { to }),
        }
    }

    pub fn integer(&self) -> Option<i64> {
        if let Self::Literal(Number::Integer(value), _) = self { value.fixed() } else { None }
    }

    pub fn parts(&self) -> &[Self] {
        match self {
            Self::Read(_) | Self::Index(_) | Self::Variable(_) | Self::Literal(..) => &[],
            Self::Prefix(_, part) | Self::Cast(part, _) => std::slice::from_ref(part),
            Self::LookUp(_, parts) | Self::Call(_, parts) => parts,
            Self::Infix(_, parts) => &**parts,
            Self::If(parts) => &**parts,
        }
    }

    /// Calls `visit` on each part, and on the whole last.
    pub fn for_each(&mut self, visit: &mut impl FnMut(&mut Self)) {
        let parts: &mut [Self] = match self {
            Self::Read(_) | Self::Index(_) | Self::Variable(_) | Self::Literal(..) => &mut [],
            Self::Prefix(_, part) | Self::Cast(part, _) => std::slice::from_mut(part),
            Self::LookUp(_, parts) | Self::Call(_, parts) => parts,
            Self::Infix(_, parts) => &mut **parts,
            Self::If(parts) => &mut **parts,
        };
        parts.iter_mut().for_each(|part| part.for_each(visit));
        visit(self);
    }

    /// It and all its parts.
    pub fn all(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.parts().iter().flat_map(Self::all)).collect()
    }
}

/// Whether all the `conditions` hold, if there are any.
pub fn all_of(conditions: impl IntoIterator<Item = Formula>) -> Option<Formula> {
    conditions.into_iter().reduce(|all, next| all.infix("&&", next))
}

/// The digits of `index` in a row-major array of these `lengths`.
pub fn digits(mut index: Formula, lengths: &[Length]) -> Vec<Formula> {
    let mut digits = Vec::new();
    // An empty array has no index to divide.
    for length in lengths[1..].iter().rev().map(|it| if *it == 0.into() { &ONE } else { it }) {
        digits.push(index.clone() % length);
        index = index / length;
    }
    digits.into_iter().chain([index]).rev().collect()
}

impl From<f32> for Formula {
    fn from(value: f32) -> Self {
        Self::Literal(Number::Float(value), Element::F32)
    }
}

impl From<Length> for Formula {
    fn from(length: Length) -> Self {
        Self::Literal(Number::Integer(length), I64)
    }
}

impl From<&Length> for Formula {
    fn from(length: &Length) -> Self {
        length.clone().into()
    }
}

impl From<i64> for Formula {
    fn from(value: i64) -> Self {
        Length::Fixed(value).into()
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $sign:literal;)*) => {$(
        impl<T: Into<Formula>> ops::$name<T> for Formula {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.infix($sign, other)
            }
        }
    )*};
}

operators! { Add add "+"; Sub sub "-"; Mul mul "*"; Div div "/"; Rem rem "%"; }

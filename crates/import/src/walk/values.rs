//! What an expression is known to be: a number, an address in an array, or a grid.

use crate::{
    cuda::types,
    ir::Type,
    poly::{Poly, Symbol},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Number(Poly),
    Pointer(Pointer),
    /// Of a local variable.
    Address(usize),
    /// A `dim3`, or a short tuple.
    Triple(Box<[Poly; 3]>),
    /// kfuse's `Grid`: its blocks and their threads.
    Grid(Box<[[Poly; 3]; 2]>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pointer {
    /// The array's identity. What comes before its colon says where it is from: `new` for an
    /// allocation, `parameter`, `outside` for a member or a global, `stack` for the host's own, `unclear`
    /// for what may be any other, `global` or `fixed` for one on the device, and in a kernel `argument` or `local`.
    pub root: String,
    /// In bytes, as `size` is.
    pub offset: Poly,
    pub size: Poly,
    /// The scalar type that it reads and writes, if that is known.
    pub scalar: Option<&'static str>,
    pub length: Option<Poly>,
}

pub(super) fn scalar_of(ty: &Type) -> Option<&'static str> {
    Some(types::scalar(types::lanes(&ty.name)?.0)?.0)
}

pub(crate) fn element_size(ty: &Type) -> Poly {
    match types::size(&ty.name) {
        _ if ty.pointers > 1 => 8.into(),
        Some(size) => size.into(),
        None if ty.name == "void" => 1.into(),
        None => Symbol::Free(format!("size:{}", ty.name)).into(),
    }
}

/// The three lengths of a grid or a block. One that is not known to be an integer may have any.
pub(crate) fn dimensions(value: &Value, is_integer: bool) -> [Poly; 3] {
    match value {
        Value::Triple(all) => (**all).clone(),
        other
            if is_integer
                || other.number().as_symbol().is_none_or(
                    |it| !matches!(it, Symbol::Free(name) if !name.starts_with("constant:")),
                ) =>
        {
            [other.number(), 1.into(), 1.into()]
        }
        other => [0, 1, 2].map(|axis| Poly::apply("axis", &other.number(), &axis.into())),
    }
}

impl Value {
    pub fn number(&self) -> Poly {
        match self {
            Self::Number(number) => number.clone(),
            Self::Pointer(it) => &Poly::from(Symbol::Free(it.root.clone())) + &it.offset,
            _ => Symbol::Lost.into(),
        }
    }

    /// The host's value as an array with elements of `size`.
    pub fn pointer(&self, size: &Poly) -> Pointer {
        let number = match self {
            Self::Pointer(it) => return it.clone(),
            other => other.number(),
        };
        let at = |root: &str, offset| Pointer {
            root: root.to_owned(),
            offset,
            size: size.clone(),
            scalar: None,
            length: None,
        };
        let symbols = number.symbols();
        let mut bases = symbols
            .iter()
            .filter(|it| matches!(it, Symbol::Free(name) if name.starts_with("outside:")));
        match (number.as_symbol(), bases.next().filter(|_| bases.next().is_none())) {
            _ if number.constant() == Some(0) => at("null:", 0.into()),
            (Some(Symbol::Free(root)), _) => at(root, 0.into()),
            (Some(Symbol::Apply("part", parts)), _) => {
                Pointer { offset: number.clone(), ..Self::Number(parts[0].clone()).pointer(size) }
            }
            (_, Some(base @ Symbol::Free(root))) if number.split(base).0 == 1.into() => {
                at(root, &number.split(base).1 * size)
            }
            _ => at(&format!("unclear:{number:?}"), 0.into()),
        }
    }

    pub(super) fn allocation(&self) -> Option<String> {
        Some(self.pointer(&1.into()).root).filter(|root| root.starts_with("new:"))
    }
}

//! Variables, members and elements, and what reading or writing one does.

use super::{Access, Action, Pointer, Value, Variable, Walker};
use crate::{
    ir::{Expr, Kind, Span, Type},
    poly::{Poly, Symbol},
};

/// What an expression can be assigned to.
pub(super) enum Place<'a> {
    Variable(usize),
    Memory(Pointer, Option<&'a Expr>),
    Member(Box<Self>, &'a str),
    /// A global, or a member of the function's class.
    Outside(&'a str),
    Nowhere(Value),
}

impl<'a> Walker<'a> {
    pub(super) fn place(&mut self, expression: &'a Expr) -> Place<'a> {
        match &expression.kind {
            Kind::Name(name) => {
                match self.find(name).map(|index| (index, &self.variables[index])) {
                    Some((_, it))
                        if it.ty.is_reference
                            && let Value::Address(index) = it.value
                            && index < self.variables.len() =>
                    {
                        Place::Variable(index)
                    }
                    Some((_, it))
                        if it.ty.is_reference
                            && let Value::Pointer(pointer) = &it.value =>
                    {
                        Place::Memory(pointer.clone(), None)
                    }
                    Some((index, _)) => Place::Variable(index),
                    None => Place::Outside(name),
                }
            }
            Kind::Member(owner, name) => Place::Member(Box::new(self.owner(owner)), name),
            Kind::Index(array, index) => {
                let (base, index) = (self.value(array), self.value(index));
                self.element(base, index.number(), array, expression)
            }
            Kind::Deref(pointer) => match (self.value(pointer), &pointer.kind) {
                (Value::Pointer(element), Kind::Method(array, name, _)) if name == "add" => {
                    self.element(Value::Pointer(element), 0.into(), array, expression)
                }
                (base @ Value::Pointer(_), _) => {
                    self.element(base, 0.into(), expression, expression)
                }
                (Value::Address(index), _) if index < self.variables.len() => {
                    Place::Variable(index)
                }
                (other, _) => self.element(other, 0.into(), expression, expression),
            },
            _ => Place::Nowhere(self.value(expression)),
        }
    }

    fn element(&mut self, base: Value, index: Poly, array: &Expr, whole: &'a Expr) -> Place<'a> {
        match base {
            Value::Pointer(it) => {
                let is_plain = self.calls.is_empty()
                    && array
                        .name()
                        .and_then(|name| self.find(name))
                        .is_some_and(|at| it.root == format!("argument:{at}"));
                let offset = &it.offset + &(&index * &it.size);
                Place::Memory(Pointer { offset, ..it }, is_plain.then_some(whole))
            }
            // A row of a shared or a local array, or a value in a Rust array.
            _ if self.is_device() && self.is_local_array(array) => Place::Nowhere(self.unknown()),
            _ if self.is_device() => {
                self.note(
                    Action::Unknown("reaches memory in a way that is not understood"),
                    whole.span,
                );
                Place::Nowhere(self.unknown())
            }
            other if self.is_rust() => {
                self.touch(&other, whole.span);
                Place::Nowhere(Value::Number(Poly::apply("part", &other.number(), &index)))
            }
            other => Place::Memory(Pointer { offset: index, ..other.pointer(&1.into()) }, None),
        }
    }

    fn is_local_array(&self, array: &Expr) -> bool {
        match &array.kind {
            Kind::Index(outer, _) => self.is_local_array(outer),
            Kind::Name(name) => match self.find(name) {
                Some(index) => {
                    self.variables[index].ty.is_array && self.variables[index].ty.pointers == 0
                }
                None => self
                    .project
                    .globals(name, self.file)
                    .iter()
                    .any(|(_, it)| it.ty.is_array && it.ty.pointers == 0 && it.ty.is_const),
            },
            _ => false,
        }
    }

    pub(super) fn address(&mut self, expression: &'a Expr) -> Value {
        let mut place = self.place(expression);
        let is_member = matches!(place, Place::Member(..));
        while let Place::Member(owner, _) = place {
            place = *owner;
        }
        match place {
            Place::Memory(pointer, _) => Value::Pointer(pointer),
            Place::Variable(index) if !is_member => Value::Address(index),
            Place::Variable(index) => {
                self.variables[index].has_escaped = true;
                self.store(
                    Place::Variable(index),
                    Value::Number(Symbol::Lost.into()),
                    expression.span,
                );
                self.forget(index, expression.span);
                self.unknown()
            }
            Place::Nowhere(value) => value,
            outside => {
                let value = self.load(&outside, expression.span);
                if !self.is_device() {
                    self.store(outside, value.clone(), expression.span);
                }
                value
            }
        }
    }

    pub(super) fn access(
        &mut self,
        pointer: &Pointer,
        [is_read, is_written, is_atomic]: [bool; 3],
        plain: Option<&'a Expr>,
        span: Span,
    ) {
        let action = match self.is_device() {
            true if pointer.root == "local:" => return,
            true => Action::Access(Box::new(Access {
                pointer: pointer.clone(),
                is_read,
                is_written,
                is_atomic,
                is_cached: false,
                plain,
                bounds: self.bounds.clone(),
                is_in_stride_loop: !self.striding.is_empty(),
            })),
            false => Action::Touch(pointer.clone()),
        };
        self.note(action, span);
    }

    pub(super) fn load(&mut self, place: &Place<'a>, span: Span) -> Value {
        match place {
            Place::Variable(index) => {
                let value = self.variables[*index].value.clone();
                value
                    .allocation()
                    .into_iter()
                    .for_each(|root| self.note(Action::Use(root, true), span));
                value
            }
            Place::Memory(pointer, plain) => {
                self.access(pointer, [true, false, false], *plain, span);
                match self.is_device() {
                    true => self.unknown(),
                    false => self.outside(format!("{}[{:?}]", pointer.root, pointer.offset)),
                }
            }
            Place::Member(owner, name) => match (self.load(owner, span), axis_of(name)) {
                (Value::Triple(all), Some(axis)) => Value::Number(all[axis].clone()),
                (other, _) if self.is_device() => Value::Number(Poly::apply(
                    "member",
                    &other.number(),
                    &Symbol::Free((*name).into()).into(),
                )),
                (other, _) => self.outside(format!("{}.{name}", other.pointer(&1.into()).root)),
            },
            Place::Outside(name) => self.global(name, span),
            Place::Nowhere(value) => value.clone(),
        }
    }

    pub(super) fn outside(&self, path: String) -> Value {
        Value::Number(Symbol::Free(format!("outside:{path}@{}", self.era)).into())
    }

    fn global(&mut self, name: &str, span: Span) -> Value {
        if let Some(number) = self.templates.get(name).filter(|_| self.calls.is_empty()) {
            return Value::Number(
                number
                    .parse::<i64>()
                    .map_or(Symbol::Free(format!("constant:{number}")).into(), Poly::from),
            );
        }
        match self.project.globals(name, self.file)[..] {
            [(file, it)]
                if it.ty.is_const
                    && it.ty.pointers == 0
                    && !it.ty.is_array
                    && self.calls.len() < 16 =>
            {
                let (outer, frame) = (
                    std::mem::replace(&mut self.file, file),
                    std::mem::replace(&mut self.frame, self.variables.len()),
                );
                self.calls.push(span);
                let value = it.value.as_ref().map(|value| self.value(value));
                let is_plain = value.as_ref().is_some_and(|it| {
                    matches!(it, Value::Triple(_))
                        || it.number().symbols().iter().all(|it| {
                            !matches!(it, Symbol::Free(name) if name.starts_with("unclear"))
                                && !matches!(it, Symbol::Varying(_))
                        })
                });
                let value = value
                    .filter(|_| is_plain)
                    .unwrap_or(Value::Number(Symbol::Free(format!("constant:{name}")).into()));
                let value = self.converted(value, &it.ty);
                self.calls.pop();
                (self.file, self.frame) = (outer, frame);
                value
            }
            [(file, it), ..]
                if self.is_device()
                    || it.ty.is_array && file.at(it.specifiers).contains("__managed__") =>
            {
                let is_fixed = it.ty.is_const || file.at(it.specifiers).contains("__constant__");
                let pointer = self.pointer_to(
                    format!("{}:{name}", if is_fixed { "fixed" } else { "global" }),
                    &Type { pointers: 0, ..self.concrete(&it.ty) },
                );
                if it.ty.is_array && it.ty.pointers == 0 {
                    return Value::Pointer(pointer);
                }
                self.access(&pointer, [true, false, false], None, span);
                self.unknown()
            }
            _ if self.is_device()
                || self.file.defined.contains(name) && name != "NULL"
                || self.is_type(name) =>
            {
                Value::Number(Symbol::Free(format!("constant:{name}")).into())
            }
            _ if ["NULL", "nullptr"].contains(&name) => Value::Number(0.into()),
            _ => self.outside(format!("{name}#{}", self.versions.get(name).unwrap_or(&0))),
        }
    }

    pub(super) fn store(&mut self, place: Place<'a>, value: Value, span: Span) {
        match place {
            Place::Variable(index) => {
                let Variable { name, ty, has_escaped, .. } = self.variables[index].clone();
                if let Some(root) =
                    value.allocation().filter(|_| has_escaped || self.captured.contains(&*name))
                {
                    self.note(Action::Use(root, true), span);
                }
                self.era += usize::from(self.references.contains(&name));
                self.variables[index].value = self.converted(value, &ty);
                if index < self.frame || self.calls.is_empty() {
                    self.note(Action::Change(self.variables[index].name.clone()), span);
                }
            }
            Place::Memory(pointer, plain) => {
                self.era += usize::from(!self.is_device() && !pointer.root.starts_with("new:"));
                self.access(&pointer, [false, true, false], plain, span);
                if self.is_device() && matches!(value, Value::Pointer(_)) {
                    self.note(Action::Unknown("stores an address"), span);
                }
            }
            Place::Member(owner, name) => match (self.load(&owner, span), axis_of(name)) {
                (Value::Triple(mut all), Some(axis)) => {
                    all[axis] = value.number();
                    self.store(*owner, Value::Triple(all), span);
                }
                _ => {
                    let unknown = Value::Number(self.fresh("outside"));
                    self.store(*owner, unknown, span);
                }
            },
            Place::Outside(_) if self.is_device() => {
                self.note(Action::Unknown("writes a global variable"), span)
            }
            Place::Outside(name) => {
                *self.versions.entry(name).or_default() += 1;
                self.note(Action::Change(name.to_owned()), span);
            }
            Place::Nowhere(_) => self.era += 1,
        }
    }
}

fn axis_of(member: &str) -> Option<usize> {
    ["x", "y", "z", "0", "1", "2"].iter().position(|it| *it == member).map(|place| place % 3)
}

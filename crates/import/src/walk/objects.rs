//! What C++ can do behind a plain name: constructors, operators, references and closures.

use super::{Action, Value, Walker, places::Place};
use crate::{
    cuda::types,
    ir::{Declared, Expr, Kind, Span, Type, last_segment},
    tokens::words,
};

impl<'a> Walker<'a> {
    /// Whether `ty` is a class, whose constructors and operators are out of sight.
    pub(super) fn is_class(&self, ty: &Type) -> bool {
        let Type { name, pointers, is_array, .. } = self.concrete(ty);
        let is_plain =
            ["", "dim3"].contains(&&*name) || name.ends_with("_t") || self.is_type(&name);
        !self.is_device() && !self.is_rust() && pointers == 0 && !is_array && !is_plain
    }

    /// An object is built from its arguments, and is none of them.
    pub(super) fn construct_object(&mut self, declared: &'a Declared, span: Span) -> Value {
        let arguments = declared.value.iter().flat_map(|it| {
            if let Kind::List(all) = &it.kind { all.iter().collect() } else { vec![it] }
        });
        for argument in arguments.collect::<Vec<_>>() {
            let value = self.value(argument);
            self.touch(&value, span);
        }
        Value::Number(self.fresh("outside"))
    }

    /// The value of what stands before a dot, which shows it to be an object.
    pub(super) fn owner(&mut self, expression: &'a Expr) -> Place<'a> {
        if !self.is_device() && !self.is_rust() {
            let is_grid = expression.name().and_then(|it| self.find(it)).is_some_and(|it| {
                matches!(self.variables[it].value, Value::Triple(_))
                    || self.variables[it].ty.name == "dim3"
            });
            let is_pointer = matches!(expression.kind, Kind::Deref(_));
            self.objects.extend((!is_grid && !is_pointer).then(|| self.file.at(expression.span)));
        }
        self.place(expression)
    }

    /// Notes a use of an object as a whole, which may read or write any array that it holds.
    pub(super) fn note_object(&mut self, expression: &Expr) {
        let variable = expression.name().and_then(|it| self.find(it));
        if self.objects.contains(self.file.at(expression.span))
            || variable.is_some_and(|it| self.is_class(&self.variables[it].ty))
        {
            self.note(Action::Object, expression.span);
        }
    }

    /// Whether an argument's value can change though none of its names is assigned.
    pub(super) fn is_indirect(&self, argument: &Expr) -> bool {
        let is_indirect = |it: &&Expr| match &it.kind {
            Kind::Name(name) => self.references.contains(&**name),
            Kind::Call(name, _) => {
                !self.project.find(last_segment(name), self.file, false).is_empty()
            }
            kind => matches!(kind, Kind::Deref(_)),
        };
        !self.is_rust() && argument.descendants().iter().any(is_indirect)
    }

    /// Rust's `"{name}"` reads a variable.
    pub(super) fn format(&mut self, text: &str, span: Span) {
        for name in text.split('{').skip(1).filter_map(|it| words(it).next()) {
            if let Some(index) = self.find(name).filter(|_| self.is_rust()) {
                let value = self.load(&Place::Variable(index), span);
                self.touch(&value, span);
            }
        }
    }

    /// Code out of sight has set a variable. A pointer then has an array of unknown origin.
    pub(super) fn set_elsewhere(&mut self, index: usize) {
        if let Some(ty) =
            self.variables.get(index).map(|it| it.ty.clone()).filter(|it| {
                it.pointers > 0 || types::scalar(&it.name).is_none() && self.is_class(it)
            })
        {
            let value = Value::Number(self.fresh("outside"));
            self.variables[index].value = self.converted(value, &ty);
        }
    }
}

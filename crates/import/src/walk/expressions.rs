//! The value of an expression.

use super::{Pointer, Value, Walker, element_size};
use crate::{
    ir::{Expr, Kind},
    poly::{Poly, Symbol},
};

impl<'a> Walker<'a> {
    pub(super) fn value(&mut self, expression: &'a Expr) -> Value {
        let Some(fuel) = self.fuel.checked_sub(1) else { return self.unknown() };
        let position_reads = self.position_reads;
        self.fuel = fuel;
        let value = self.compute(expression);
        let is_own_read = matches!(expression.kind, Kind::Builtin(..) | Kind::Call(..));
        if is_own_read && self.position_reads > position_reads {
            self.log.positional.insert(expression.id());
        }
        self.log.values.insert(expression.id(), value.clone());
        value
    }

    fn compute(&mut self, expression: &'a Expr) -> Value {
        let span = expression.span;
        match &expression.kind {
            Kind::Int(number) => Value::Number((*number).into()),
            Kind::Float(text) => {
                let whole =
                    text.parse::<f64>().ok().filter(|it| it.fract() == 0.0 && it.abs() < 1e15);
                let number = whole.map_or(Symbol::Free(format!("float:{text}")).into(), |it| {
                    Poly::from(it as i64)
                });
                Value::Number(Poly::apply("float", &number, &0.into()))
            }
            Kind::Text(text) => {
                self.format(text, span);
                Value::Number(Symbol::Free(format!("text:{text}")).into())
            }
            Kind::Builtin(name, axis) => Value::Number(self.builtin(name, *axis)),
            Kind::SizeOf(ty) => {
                let ty = self
                    .find(&ty.name)
                    .map_or(self.concrete(ty), |it| self.variables[it].ty.clone());
                Value::Number(if ty.pointers > 0 { 8.into() } else { element_size(&ty) })
            }
            Kind::Unary(sign, inner) => {
                let inner = self.value(inner).number();
                Value::Number(Poly::apply(sign, &0.into(), &inner))
            }
            Kind::Binary(sign @ ("&&" | "||"), first, second) => {
                self.value(first);
                self.perhaps(span, |this| {
                    this.assume(first, *sign == "&&");
                    this.value(second)
                });
                self.unknown()
            }
            Kind::Binary(sign, first, second) => {
                let (first, second) = (self.value(first), self.value(second));
                arithmetic(sign, first, second)
            }
            Kind::Assign(sign, target, value) => {
                let (mut new, place) = (self.value(value), self.place(target));
                let events = self.log.events.len();
                self.note_object(target);
                if self.log.events.len() > events {
                    new = Value::Number(self.fresh("outside"));
                }
                if !sign.is_empty() {
                    new = arithmetic(sign, self.load(&place, target.span), new);
                }
                self.store(place, new, target.span);
                self.unknown()
            }
            Kind::Name(_) | Kind::Index(..) | Kind::Member(..) | Kind::Deref(_) => {
                self.note_object(expression);
                let place = self.place(expression);
                self.load(&place, span)
            }
            Kind::AddressOf(inner) if self.is_rust() && !self.is_device() => match &inner.kind {
                Kind::Deref(borrowed) => self.value(borrowed),
                _ => self.value(inner),
            },
            Kind::AddressOf(inner) => self.address(inner),
            Kind::Cast(ty, inner) => {
                let value = self.value(inner);
                self.converted(value, ty)
            }
            Kind::Choice(condition, first, second) => {
                self.value(condition);
                let [first, second] = [(first, true), (second, false)].map(|(branch, truth)| {
                    self.perhaps(span, |this| {
                        this.assume(condition, truth);
                        this.value(branch)
                    })
                });
                let (test, numbers) =
                    (self.log.number(condition), (first.number(), second.number()));
                match (&first, &second) {
                    _ if first == second => first,
                    (Value::Number(_), Value::Number(_)) => Value::Number(Poly::apply(
                        "if",
                        &test,
                        &Poly::apply("else", &numbers.0, &numbers.1),
                    )),
                    _ => self.unknown(),
                }
            }
            Kind::Block(before, value) => self.scoped(span.end, |this| {
                this.statements(before);
                this.value(value)
            }),
            Kind::List(parts) => self.triple(parts),
            Kind::Call(name, arguments) => self.call(name, arguments, span),
            Kind::Method(receiver, name, arguments) => self.method(receiver, name, arguments, span),
            Kind::Launch(launch) => self.launch(expression, launch),
            Kind::Opaque(inner) => {
                self.opaque(span, &[inner]);
                self.unknown()
            }
        }
    }

    pub(super) fn triple(&mut self, parts: &'a [Expr]) -> Value {
        let mut numbers: Vec<Poly> = parts.iter().map(|it| self.value(it).number()).collect();
        numbers.resize(numbers.len().max(3), 1.into());
        numbers.try_into().map_or_else(|_| self.unknown(), Value::Triple)
    }

    /// A thread's index is written as its coordinate less its block's start, so that adding the two
    /// gives the coordinate, however the source spells that.
    fn builtin(&mut self, name: &str, axis: usize) -> Poly {
        self.position_reads += 1;
        let Some([grid, block]) = self.launch.clone() else { return self.fresh("unclear") };
        let coordinate = Poly::from(Symbol::Coordinate(axis));
        let block_index = match (grid[axis].constant(), block[axis].constant()) {
            (_, Some(1)) => coordinate.clone(),
            (Some(1), _) => 0.into(),
            _ => Poly::apply("block", &coordinate, &0.into()),
        };
        match name {
            "gridDim" => grid[axis].clone(),
            "blockDim" => block[axis].clone(),
            _ if self.striding.contains(&axis) => self.fresh("unclear"),
            "blockIdx" => block_index,
            _ => &coordinate - &(&block_index * &block[axis]),
        }
    }
}

pub(super) fn arithmetic(sign: &'static str, first: Value, second: Value) -> Value {
    match (sign, first, second) {
        ("+" | "-", Value::Pointer(it), Value::Number(step))
        | ("+", Value::Number(step), Value::Pointer(it)) => Value::Pointer(Pointer {
            offset: Poly::apply(sign, &it.offset, &(&step * &it.size)),
            length: None,
            ..it
        }),
        (_, first, second) => Value::Number(Poly::apply(sign, &first.number(), &second.number())),
    }
}

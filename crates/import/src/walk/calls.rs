//! Calls: of the user's own functions, which are walked in place, and of those that a kernel can use.

use super::{Action, Value, Walker, expressions::arithmetic};
use crate::{
    cuda::types,
    ir::{Expr, Span, Type, last_segment},
    poly::{Poly, Symbol},
    project::Found,
};

const MAX_CALL_DEPTH: usize = 8;
/// The most expressions that are evaluated for one call in host code, and for one that has run out before.
const CALL_FUEL: usize = 1500;
const ARGUMENTS_FUEL: usize = 100;

/// Functions of their arguments alone. Each may also end in `f`.
const MATHS: &str = "abs acos acosh asin asinh atan atan2 atanh cbrt ceil clamp copysign cos cosh cospi erf erfc erfcx \
    erfinv exp exp10 exp2 expm1 fabs fdim fdivide floor fma fmax fmin fmod frexp gelu hypot isfinite isinf isnan ldexp \
    lgamma llrint llround ln log log10 log1p log2 lrint lround max min modf mul_add narrow nearbyint normcdf normcdfinv \
    pow rcbrt relu rem remainder rint rnorm3d round rounded rsqrt sigmoid signbit silu sin sincos sinh sinpi sqrt tan tanh \
    tgamma trunc hexp hexp2 hlog hsqrt hrsqrt hrcp hsin hcos htanh h2exp h2log h2sqrt h2rsqrt h2rcp from_bits from_f32";

/// Intrinsics that start with one of these involve other threads.
const COOPERATING: [&str; 13] = [
    "__sync",
    "__shfl",
    "__ballot",
    "__any",
    "__all",
    "__activemask",
    "__match",
    "__reduce",
    "__threadfence",
    "sync_",
    "warp_",
    "lane_",
    "device_fence",
];

pub(crate) fn is_maths(name: &str) -> bool {
    MATHS
        .split(' ')
        .any(|known| name.strip_prefix(known).is_some_and(|rest| ["", "f"].contains(&rest)))
}

impl<'a> Walker<'a> {
    pub(super) fn call(&mut self, path: &'a str, arguments: &'a [Expr], span: Span) -> Value {
        let name = last_segment(path);
        let mut own = self.project.find(path, self.file, false);
        own.retain(|it| {
            it.function.parameters.len() == arguments.len() && self.find(path).is_none()
        });
        own.retain(|_| {
            self.project
                .visible(self.file)
                .all(|it| it.contents.virtuals.iter().all(|it| it != name))
        });
        // `Type::new` is no free function of that name.
        own.retain(|_| !self.is_rust() || !path.starts_with(char::is_uppercase));
        match (name, arguments) {
            _ if !self.is_device() && self.is_checker(name, arguments) => {
                self.host_call(path, arguments, span)
            }
            _ if !own.is_empty()
                && self.calls.is_empty()
                && !self.is_device()
                && self.fuel > CALL_FUEL =>
            {
                let (fuel, events, variables) =
                    (self.fuel, self.log.events.len(), self.variables.clone());
                self.fuel = if self.too_long.contains(&span) { ARGUMENTS_FUEL } else { CALL_FUEL };
                let (given, value) = (self.fuel, self.inline_each(&own, arguments, span));
                let is_done = self.fuel > 0;
                self.fuel = fuel - (given - self.fuel);
                if is_done {
                    return value;
                }
                // It is then as unknown as a library's function, but its arguments are still on record.
                let calls: Vec<_> = self
                    .log
                    .events
                    .drain(events..)
                    .filter(|it| matches!(it.action, Action::Call(..)))
                    .collect();
                self.log.events.extend(calls);
                self.variables = variables;
                self.too_long.insert(span);
                let values: Vec<Value> = arguments.iter().map(|it| self.value(it)).collect();
                self.unknown_call(name, arguments, &values, span)
            }
            _ if !own.is_empty() && self.calls.len() < MAX_CALL_DEPTH => {
                self.inline_each(&own, arguments, span)
            }
            (_, [only]) if self.is_type(name) => {
                let value = self.value(only);
                self.converted(value, &Type { name: name.into(), ..Type::default() })
            }
            ("dim3", _) => self.triple(arguments),
            ("swap", [first, second]) if !self.is_rust() => {
                let places = [self.place(first), self.place(second)];
                let values = [self.load(&places[1], span), self.load(&places[0], span)];
                places
                    .into_iter()
                    .zip(values)
                    .for_each(|(place, value)| self.store(place, value, span));
                self.unknown()
            }
            _ if own.is_empty() && is_maths(name) => {
                let values = self.arguments(arguments, span);
                self.maths(name, &values)
            }
            _ if self.is_device() => self.intrinsic(name, path, arguments, span),
            _ => self.host_call(path, arguments, span),
        }
    }

    /// Any of the overloads may be the one.
    fn inline_each(&mut self, overloads: &[Found<'a>], arguments: &'a [Expr], span: Span) -> Value {
        let values: Vec<Value> =
            overloads.iter().map(|&it| self.inline(it, arguments, span)).collect();
        if let [only] = &values[..] { only.clone() } else { self.unknown() }
    }

    pub(super) fn is_type(&self, name: &str) -> bool {
        let is_parameter = || {
            self.file.contents.functions.iter().flat_map(|it| &it.templates).any(|it| it.0 == name)
        };
        let resolved =
            self.project.resolved(&Type { name: name.into(), ..Type::default() }, self.file);
        types::is_builtin(&resolved.name) || is_parameter() && self.find(name).is_none()
    }

    /// The values of arguments to a function that may write through any address among them.
    fn arguments(&mut self, arguments: &'a [Expr], span: Span) -> Vec<Value> {
        let values: Vec<Value> = arguments.iter().map(|it| self.value(it)).collect();
        for value in &values {
            match value {
                Value::Pointer(pointer) => self.access(pointer, [true, true, false], None, span),
                &Value::Address(index) => self.overwrite(index, span),
                _ => {}
            }
        }
        values
    }

    pub(super) fn overwrite(&mut self, index: usize, span: Span) {
        if index < self.variables.len() {
            self.forget(index, span);
            self.note(Action::Change(self.variables[index].name.clone()), span);
        }
    }

    fn maths(&mut self, name: &str, values: &[Value]) -> Value {
        let numbers: Vec<Poly> = values.iter().map(Value::number).collect();
        let whole = |it: &Poly| {
            it.replaced(&|symbol| {
                if let Symbol::Apply("float", parts) = symbol {
                    Some(parts[0].clone())
                } else {
                    None
                }
            })
        };
        Value::Number(match (name, &numbers[..]) {
            ("min", [a, b]) => Poly::apply("min", a, b),
            ("max", [a, b]) => Poly::apply("max", a, b),
            ("div_ceil", [a, b]) => a.div_ceil(b),
            ("ceil" | "ceilf", [only])
                if let Some(Symbol::Apply("ratio", parts)) = only.as_symbol() =>
            {
                whole(&parts[0]).div_ceil(&whole(&parts[1]))
            }
            _ => {
                let all = numbers
                    .iter()
                    .fold(Symbol::Free(format!("function:{name}")).into(), |all, it| {
                        Poly::apply("with", &all, it)
                    });
                Poly::apply("float", &all, &0.into())
            }
        })
    }

    fn inline(
        &mut self,
        Found { file, function }: Found<'a>,
        arguments: &'a [Expr],
        span: Span,
    ) -> Value {
        let by_reference =
            |index: usize| function.parameters[index].ty.is_reference && !self.is_rust();
        let kinds: Vec<bool> = (0..arguments.len()).map(by_reference).collect();
        let values = arguments
            .iter()
            .zip(kinds)
            .map(|(it, by_reference)| if by_reference { self.address(it) } else { self.value(it) });
        let values: Vec<Value> = values.collect();
        if self.calls.is_empty() && !self.is_device() {
            self.note(Action::Call(std::ptr::from_ref(function) as usize, values.clone()), span);
        }
        if function.error.is_some() {
            self.note(Action::Unknown("calls a function that does not parse"), span);
        }
        let outer = (self.file, self.frame, std::mem::take(&mut self.returned));
        (self.file, self.frame) = (file, self.variables.len());
        self.calls.push(span);
        self.scoped(span.end, |this| {
            for (parameter, value) in function.parameters.iter().zip(values) {
                this.declare(parameter, value);
                let is_rust = this.is_rust();
                this.variables.last_mut().into_iter().for_each(|it| it.ty.is_reference &= !is_rust);
            }
            // After an early return, the rest runs or not.
            let returns = function
                .body
                .iter()
                .flat_map(|it| it.descendants())
                .filter(|it| matches!(it.kind, crate::ir::Statement::Return(_)));
            match returns.count()
                > usize::from(matches!(
                    function.body.last().map(|it| &it.kind),
                    Some(crate::ir::Statement::Return(_))
                )) {
                true => this.perhaps(span, |this| this.statements(&function.body)),
                false => this.statements(&function.body),
            }
        });
        let value = match &std::mem::replace(&mut self.returned, outer.2)[..] {
            [only] if !function.result.is_reference => {
                self.converted(only.clone(), &function.result)
            }
            _ => self.unknown(),
        };
        self.calls.pop();
        (self.file, self.frame) = (outer.0, outer.1);
        self.log.results.insert(span, function.result.name.clone());
        value
    }

    fn intrinsic(&mut self, name: &str, path: &str, arguments: &'a [Expr], span: Span) -> Value {
        let is_atomic = name.starts_with("atomic");
        if is_atomic || name == "__ldg" {
            let values: Vec<Value> = arguments.iter().map(|it| self.value(it)).collect();
            match values.first() {
                Some(Value::Pointer(target)) => {
                    self.access(target, [true, is_atomic, is_atomic], None, span)
                }
                Some(&Value::Address(index)) => self.overwrite(index, span),
                _ => self
                    .note(Action::Unknown("reaches memory in a way that is not understood"), span),
            }
            if let Some(Action::Access(own)) = self.log.events.last_mut().map(|it| &mut it.action) {
                own.is_cached |= !is_atomic;
            }
            return self.unknown();
        }
        let values = self.arguments(arguments, span);
        let has_address = values.iter().any(|it| matches!(it, Value::Pointer(_)));
        match name {
            _ if COOPERATING.iter().any(|it| name.starts_with(it))
                || name == "shared_array!"
                || path.starts_with("cg::") =>
            {
                self.note(Action::Cooperate, span);
                if name == "shared_array!" {
                    return Value::Pointer(self.pointer_to("local:".into(), &Default::default()));
                }
            }
            _ if name.starts_with("curand")
                || !has_address
                    && (self.is_type(name)
                        || name.starts_with("__")
                        || name.starts_with("make_")) => {}
            "assert" | "assert!" | "debug_assert!" | "assert_eq!" | "infinity" | "lowest"
            | "epsilon" => {}
            "printf" | "print!" | "println!" => {
                self.note(Action::Unknown("prints, and a merge would change the order"), span)
            }
            _ => self.note(Action::Unknown("calls a function whose source is not in sight"), span),
        }
        self.unknown()
    }

    pub(super) fn method(
        &mut self,
        receiver: &'a Expr,
        name: &'a str,
        arguments: &'a [Expr],
        span: Span,
    ) -> Value {
        if !self.is_device() {
            return self.host_method(receiver, name, arguments, span);
        }
        let owner = self.value(receiver);
        let Value::Pointer(array) = &owner else {
            let values = [vec![owner], self.arguments(arguments, span)].concat();
            if !self.is_rust() {
                self.note(Action::Unknown("calls a method"), span);
            }
            return self.number_method(name, &values);
        };
        let values: Vec<Value> = arguments.iter().map(|it| self.value(it)).collect();
        let element = || values.first().map(|index| arithmetic("+", owner.clone(), index.clone()));
        match (name, element(), &array.length) {
            ("len", None, Some(length)) => Value::Number(length.clone()),
            ("as_ptr" | "as_mut_ptr", None, _) => owner.clone(),
            ("add" | "offset" | "get_unchecked" | "get_unchecked_mut", Some(element), _) => element,
            ("read" | "write" | "atomic_add", element, _)
                if let Value::Pointer(target) =
                    element.clone().filter(|_| name == "atomic_add").unwrap_or(owner.clone()) =>
            {
                self.access(
                    &target,
                    [name != "write", name != "read", name == "atomic_add"],
                    None,
                    span,
                );
                self.unknown()
            }
            // A method of a number, called through a reference.
            _ if is_maths(name) => {
                self.access(array, [true, false, false], None, receiver.span);
                self.unknown()
            }
            _ => {
                self.note(Action::Unknown("reaches memory in a way that is not understood"), span);
                self.unknown()
            }
        }
    }

    pub(super) fn number_method(&mut self, name: &str, values: &[Value]) -> Value {
        match name {
            "into" | "try_into" | "widen" => values[0].clone(),
            _ => self.maths(name, values),
        }
    }
}

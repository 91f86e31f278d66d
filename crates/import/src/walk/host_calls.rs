//! What the host's calls do to arrays: the CUDA runtime's, the launches, and the harmless ones.

use super::{Action, Site, Value, Walker, calls::is_maths, dimensions};
use crate::{
    ir::{Expr, Kind, Launch, Span, Statement, Stmt, last_segment},
    poly::{Poly, Symbol},
    project::Found,
};

const ALLOCATORS: [&str; 8] = [
    "cudaMalloc",
    "cudaMallocManaged",
    "cudaMallocAsync",
    "cudaMallocHost",
    "cudaHostAlloc",
    "cudaMallocPitch",
    "cuMemAlloc",
    "cudaMalloc3D",
];
/// These reach no array, and mark no point in a stream.
const HARMLESS: &str = "cudaGetLastError cudaPeekAtLastError cudaGetErrorString cudaGetErrorName cudaDeviceSynchronize \
    cudaThreadSynchronize cudaStreamSynchronize printf fprintf puts fputs fflush exit abort assert atoi atol atof \
    strtol strtoul println! eprintln! print! assert! assert_eq! debug_assert! Ok synchronize";
const CONSTRUCTORS: [&str; 9] = [
    "malloc",
    "calloc",
    "zeros",
    "zeroed",
    "uninitialized",
    "from_slice",
    "as_dbuf",
    "vec!",
    "alloc_zeros",
];
/// Methods that give the same array in another form.
const VIEWS: [&str; 10] = [
    "view",
    "view_mut",
    "as_device_ptr",
    "as_slice",
    "as_mut_slice",
    "as_ptr",
    "as_mut_ptr",
    "as_raw",
    "as_ref",
    "as_mut",
];
/// Methods of C++ that change nothing.
const GETTERS: [&str; 7] = ["data", "get", "data_ptr", "size", "numel", "stride", "length"];

fn is_harmless(name: &str) -> bool {
    HARMLESS.split(' ').any(|known| known == name)
}

impl<'a> Walker<'a> {
    pub(super) fn touch(&mut self, value: &Value, span: Span) {
        let is_array = matches!(value, Value::Pointer(_))
            || self.is_rust()
                && value.number().as_symbol().is_some_and(|it| !matches!(it, Symbol::Length(_)));
        if is_array {
            self.note(Action::Touch(value.pointer(&1.into())), span);
        }
    }

    /// The values of `arguments`. The arrays among them do not escape, and unless `is_use` are not even used.
    fn lent(&mut self, arguments: &'a [Expr], is_use: bool) -> Vec<Value> {
        let first = self.log.events.len();
        let values = arguments.iter().map(|it| self.value(it)).collect();
        let mut events = self.log.events.split_off(first);
        events.retain(|it| is_use || !matches!(it.action, Action::Use(..)));
        events.iter_mut().for_each(|it| {
            if let Action::Use(_, escapes) = &mut it.action {
                *escapes = false
            }
        });
        self.log.events.extend(events);
        values
    }

    /// Whether a call is named like an error check, and is given only statuses and text.
    pub(super) fn is_checker(&self, name: &str, arguments: &[Expr]) -> bool {
        let lower = name.to_lowercase();
        let is_status = |name: &str| {
            self.find(name).is_some_and(|it| self.variables[it].ty.name.starts_with("cudaError"))
        };
        let is_plain = |it: &Expr| match &it.kind {
            Kind::Call(name, _) => name.starts_with("cu"),
            Kind::Name(name) => name.starts_with("__") || is_status(name),
            kind => matches!(kind, Kind::Text(_)),
        };
        let is_about_cuda = lower.contains("cuda")
            || lower.contains("gpu")
            || arguments.iter().any(|it| !matches!(it.kind, Kind::Text(_)));
        ["check", "err", "assert", "safe"].iter().any(|it| lower.contains(it))
            && arguments.iter().all(is_plain)
            && is_about_cuda
    }

    /// A method of the user's that has a getter's name may hand out another array each time.
    fn is_getter(&self, name: &str, receiver: &Expr) -> bool {
        let ty = receiver
            .name()
            .and_then(|it| self.find(it))
            .map_or("", |it| &self.variables[it].ty.name);
        let is_plain = |it: &Found| match &it.function.body[..] {
            [Stmt { kind: Statement::Return(Some(value)), .. }] => value.name().is_some(),
            _ => false,
        };
        let is_a_librarys =
            ["std::", "thrust::", "at::", "torch::"].iter().any(|it| ty.starts_with(it));
        GETTERS.contains(&name)
            && !self.is_rust()
            && (is_a_librarys || self.project.find(name, self.file, false).iter().all(is_plain))
    }

    pub(super) fn host_call(&mut self, path: &'a str, arguments: &'a [Expr], span: Span) -> Value {
        let name = last_segment(path);
        let only_fills = ["cudaFree", "cudaMemset", "drop"].iter().any(|it| name.starts_with(it));
        let is_copy =
            ["cudaMemcpy", "memcpy", "memset", "free"].iter().any(|it| name.starts_with(it))
                && !name.contains("Symbol");
        let is_checker = self.is_checker(name, arguments);
        let values = match only_fills || is_copy {
            true => self.lent(arguments, !only_fills),
            false => arguments.iter().map(|it| self.value(it)).collect(),
        };
        match (name, &values[..]) {
            (_, [Value::Address(index), rest @ ..])
                if ALLOCATORS.contains(&name) && *index < self.variables.len() =>
            {
                rest.iter().for_each(|it| {
                    if let &Value::Address(pitch) = it {
                        self.overwrite(pitch, span)
                    }
                });
                let new = Value::Number(self.fresh("new"));
                self.store(super::places::Place::Variable(*index), new, span);
            }
            _ if ALLOCATORS.contains(&name) => {}
            ("new" | "covering", [count, threads]) if path.ends_with(&format!("Grid::{name}")) => {
                let blocks = if name == "new" {
                    count.clone()
                } else {
                    Value::Number(count.number().div_ceil(&threads.number()))
                };
                return Value::Grid(Box::new([
                    dimensions(&blocks, true),
                    dimensions(threads, true),
                ]));
            }
            ("raw_pointer_cast", [only]) => return only.clone(),
            ("getCurrentCUDAStream", []) => return self.outside(name.to_owned()),
            _ if CONSTRUCTORS.contains(&name) => return self.construct(name, span),
            _ if only_fills || is_copy => {
                let arrays = if name.contains("2D") {
                    [0, 2]
                } else if is_copy {
                    [0, 1]
                } else {
                    [0, 0]
                };
                for value in arrays.iter().filter_map(|&index| values.get(index)) {
                    match value {
                        &Value::Address(index) => self.overwrite(index, span),
                        array => self.note(Action::Touch(array.pointer(&1.into())), span),
                    }
                }
            }
            _ if is_harmless(name) || is_checker || name.starts_with("nvtx") => {
                values.iter().for_each(|it| self.touch(it, span))
            }
            _ => return self.unknown_call(name, arguments, &values, span),
        }
        self.unknown()
    }

    /// An array that starts with the host's values counts as used.
    fn construct(&mut self, name: &str, span: Span) -> Value {
        let new = Value::Number(self.fresh("new"));
        if let Some(root) =
            new.allocation().filter(|_| ["from_slice", "as_dbuf", "vec!"].contains(&name))
        {
            self.note(Action::Use(root, false), span);
        }
        new
    }

    pub(super) fn unknown_call(
        &mut self,
        name: &str,
        arguments: &'a [Expr],
        values: &[Value],
        span: Span,
    ) -> Value {
        let is_runtime = name.starts_with("cuda");
        for (argument, value) in arguments.iter().zip(values) {
            self.touch(value, span);
            match (value, argument.name().and_then(|name| self.find(name))) {
                (&Value::Address(index), _) => {
                    self.overwrite(index, span);
                    self.set_elsewhere(index);
                    self.variables
                        .get_mut(index)
                        .into_iter()
                        .for_each(|it| it.has_escaped |= !is_runtime);
                }
                (Value::Pointer(it), Some(index)) if it.root == "null:" && !is_runtime => {
                    self.set_elsewhere(index)
                }
                // It may take a number by reference.
                (Value::Number(_) | Value::Triple(_), Some(index))
                    if !is_runtime && !self.is_rust() =>
                {
                    self.overwrite(index, span);
                    self.set_elsewhere(index);
                }
                _ => {}
            }
        }
        let why = if name.starts_with("cudaEventRecord") {
            "marks the point between them"
        } else {
            "may use their data"
        };
        self.note(Action::Unknown(why), span);
        if !is_runtime {
            self.era += 1;
            let escaped: Vec<usize> =
                (0..self.variables.len()).filter(|&it| self.variables[it].has_escaped).collect();
            for index in if self.is_rust() { Vec::new() } else { escaped } {
                self.forget(index, span);
                self.set_elsewhere(index);
            }
        }
        // What it makes of a borrowed array may be a part of that.
        let borrowed =
            arguments.iter().zip(values).find(|(it, _)| matches!(it.kind, Kind::AddressOf(_)));
        match (
            self.is_rust(),
            borrowed.filter(|_| self.statement.is_some_and(|(_, it)| it.contains(span))),
        ) {
            (true, Some((_, array))) => {
                Value::Number(Poly::apply("part", &array.number(), &self.fresh("outside")))
            }
            _ => Value::Number(self.fresh("outside")),
        }
    }

    pub(super) fn host_method(
        &mut self,
        receiver: &'a Expr,
        name: &'a str,
        arguments: &'a [Expr],
        span: Span,
    ) -> Value {
        let is_size = ["len", "elements", "shape", "device"].contains(&name);
        let owner = if is_size && self.is_rust() {
            self.lent(std::slice::from_ref(receiver), false).remove(0)
        } else {
            let place = self.owner(receiver);
            self.load(&place, receiver.span)
        };
        let values: Vec<Value> =
            [owner.clone()].into_iter().chain(arguments.iter().map(|it| self.value(it))).collect();
        let whole = owner.pointer(&1.into());
        let path = format!(
            "{}.{name}{:?}",
            whole.root,
            values[1..].iter().map(Value::number).collect::<Vec<_>>()
        );
        match (name, arguments) {
            ("len" | "elements", []) => {
                Value::Number(Symbol::Length(format!("{}{:?}", whole.root, whole.offset)).into())
            }
            _ if VIEWS.contains(&name) => owner,
            ("get_function", [Expr { kind: Kind::Text(kernel), .. }]) => Value::Number(
                Symbol::Free(format!("kernel:{}.{kernel}", self.file.at(receiver.span))).into(),
            ),
            // An operand that is asked for by its name, or a property.
            (_, [Expr { kind: Kind::Text(_), .. }]) => {
                Value::Number(Symbol::Free(format!("outside:{path}")).into())
            }
            _ if is_size => Value::Number(Symbol::Free(format!("outside:{path}")).into()),
            _ if self.is_getter(name, receiver) => self.outside(path),
            _ if CONSTRUCTORS.contains(&name) => self.construct(name, span),
            _ if self.is_rust()
                && (is_maths(name) || ["div_ceil", "into", "try_into"].contains(&name)) =>
            {
                self.number_method(name, &values)
            }
            _ if is_harmless(name) => self.unknown(),
            ("zero" | "copy" | "copy_from" | "copy_to" | "write" | "to_vec" | "as_host_vec", _)
                if self.is_rust() =>
            {
                values.iter().for_each(|it| self.touch(it, span));
                self.unknown()
            }
            (
                "slice" | "index" | "offset" | "add" | "reshape" | "transpose" | "strided"
                | "strided_mut",
                _,
            ) if self.is_rust() => Value::Number(Poly::apply(
                "part",
                &owner.number(),
                &Symbol::Free(format!("outside:{path}")).into(),
            )),
            _ => {
                self.touch(&owner, span);
                if let (Some(index), false) =
                    (receiver.name().and_then(|it| self.find(it)), self.is_rust())
                {
                    self.overwrite(index, span);
                    self.set_elsewhere(index);
                }
                let result = self.unknown_call(name, arguments, &values[1..], span);
                if self.is_rust() {
                    Value::Number(Poly::apply("part", &owner.number(), &result.number()))
                } else {
                    result
                }
            }
        }
    }

    pub(super) fn launch(&mut self, expression: &'a Expr, launch: &'a Launch) -> Value {
        let (mut configuration, arguments) =
            (self.lent(&launch.configuration, true), self.lent(&launch.arguments, true));
        if self.is_device() || !self.calls.is_empty() {
            arguments.iter().for_each(|it| self.touch(it, expression.span));
            self.note(Action::Unknown("launches a kernel"), expression.span);
            return self.unknown();
        }
        let declared = |mut argument: &'a Expr| loop {
            match &argument.kind {
                Kind::Binary("+" | "-", first, _) => argument = first,
                Kind::Cast(ty, _) => break Some(ty.clone()),
                _ => break self.find(argument.name()?).map(|it| self.variables[it].ty.clone()),
            }
        };
        for (value, written) in configuration.iter_mut().zip(&launch.configuration).take(2) {
            if declared(written).is_some_and(|ty| crate::cuda::types::scalar(&ty.name).is_some()) {
                *value = Value::Triple(Box::new(dimensions(value, true)));
            }
        }
        let looked_up =
            self.find(&launch.kernel).map(|it| self.variables[it].value.pointer(&1.into()).root);
        let looked_up =
            looked_up.as_ref().and_then(|it| it.strip_prefix("kernel:")?.rsplit_once('.'));
        let site = Site {
            launch,
            kernel: looked_up.map_or(&*launch.kernel, |it| it.1).to_owned(),
            module: looked_up.map(|it| it.0.to_owned()),
            types: launch.arguments.iter().map(declared).collect(),
            configuration,
            arguments,
            statement: self
                .statement
                .filter(|(id, _)| *id == expression.id())
                .map(|(_, span)| span),
            branch: self.branch.clone(),
            is_indirect: launch.arguments.iter().any(|it| self.is_indirect(it)),
        };
        self.note(Action::Launch(Box::new(site)), expression.span);
        self.unknown()
    }
}

//! Translates expressions, with C's conversions written out. Every float becomes an `f32`.

use super::{
    code::{ATOM, Code, LITERAL, UNARY, common, value_after},
    operands::{Role, computed_as},
    statements::{LANES, Translator},
    vocabulary::{CONSTANTS, CONVERSIONS, FUNCTIONS, listed, literal_type, narrowing},
};
use crate::{
    emit::templates::kind,
    ir::{Expr, Kind, Span, last_segment},
    merge::Mapping,
};

impl<'a> Translator<'_, 'a> {
    pub fn code(&mut self, expression: &'a Expr) -> Result<Code, String> {
        let span = expression.span;
        let coordinates = self
            .merge
            .body(self.index)
            .filter(|_| self.result.is_none())
            .into_iter()
            .flat_map(|it| &it.coordinates);
        if let Some((_, index)) = coordinates.into_iter().find(|it| it.0 == span) {
            return self.coordinate(index.axis, &index.ty, span);
        }
        let is_load = match &expression.kind {
            Kind::Call(name, _) => name == "__ldg",
            Kind::Member(_, lane) => lane == LANES[self.lane],
            kind => {
                matches!(kind, Kind::Index(..) | Kind::Deref(_) | Kind::Name(_) | Kind::Method(..))
            }
        };
        if let Some(entry) = if is_load { self.entry_at(span, false)? } else { None } {
            return self.load(entry, expression);
        }
        if let Some((ty, inner)) = narrowing(expression, &|it| self.resolved(it)) {
            return Ok(Code::atom(
                format!("{ty}::narrow({}).widen()", self.code(inner)?.to("f32").text),
                "f32",
            ));
        }
        Ok(match &expression.kind {
            Kind::Int(number) if let Some(ty) = literal_type(self.file.at(span), *number) => {
                Code::atom(
                    format!(
                        "{}_{ty}",
                        if ty == "u64" { (*number as u64).to_string() } else { number.to_string() }
                    ),
                    ty,
                )
            }
            Kind::Int(number) => Code {
                text: number.to_string(),
                ty: LITERAL,
                binding: if *number < 0 { UNARY } else { ATOM },
            },
            Kind::Float(text)
                if let Some(number) = text.parse::<f32>().ok().filter(|it| it.is_finite()) =>
            {
                Code {
                    text: format!("{number:?}"),
                    ty: "f32",
                    binding: if text.starts_with('-') { UNARY } else { ATOM },
                }
            }
            Kind::Name(name) => return self.name(name, span),
            Kind::Unary("+", inner) => self.code(inner)?,
            Kind::Unary(operator, inner) => match (*operator, self.code(inner)?) {
                ("-", inner) if inner.ty.starts_with('u') || inner.ty == "bool" => {
                    Code::binary("-", Code::zero("i32"), inner)
                }
                ("-", inner) => {
                    Code { text: format!("-{}", inner.within(ATOM)), ty: inner.ty, binding: UNARY }
                }
                (operator, inner) => {
                    let ty = if operator == "~" {
                        common(inner.ty, "i32")
                    } else if self.merge.host.is_rust() {
                        inner.ty
                    } else {
                        "bool"
                    };
                    Code { text: format!("!{}", inner.to(ty).within(UNARY)), ty, binding: UNARY }
                }
            },
            Kind::Binary(operator, first, second) => {
                Code::binary(operator, self.code(first)?, self.code(second)?)
            }
            Kind::Cast(ty, inner)
                if ty.pointers == 0
                    && let Some(ty) = self.type_of(ty) =>
            {
                self.code(inner)?.to(ty)
            }
            Kind::Choice(test, first, second) => {
                let (test, first, second) =
                    (self.code(test)?.to("bool"), self.code(first)?, self.code(second)?);
                let ty = if first.ty == second.ty && first.ty != LITERAL {
                    first.ty
                } else {
                    common(common(first.ty, second.ty), "i32")
                };
                Code::choice(&test, &first.to(ty).text, &second.to(ty).text, ty)
            }
            Kind::Member(owner, lane) if lane == LANES[self.lane] && self.operands.lanes > 1 => {
                self.code(owner)?
            }
            Kind::List(parts) if parts.len() as i64 == self.operands.lanes => {
                self.code(&parts[self.lane])?
            }
            Kind::Block(before, last) if before.is_empty() => self.code(last)?,
            Kind::Block(before, last) => {
                let (outer, mut lines) = (self.scope.len(), Vec::new());
                for statement in before {
                    let crate::ir::Statement::Declare(declared) = &statement.kind else {
                        return self.refuse(statement.span);
                    };
                    lines.extend(self.declaration(declared, statement.span)?);
                }
                let (value, name) = (self.code(last)?, self.names.fresh("value"));
                self.scope.truncate(outer);
                lines.push(super::code::Line::Set(name.clone(), value.clone()));
                Code { text: value_after(&lines, &name, &value), binding: 0, ..value }
            }
            Kind::Call(name, arguments) => {
                return self.call(name, &arguments.iter().collect::<Vec<_>>(), span);
            }
            Kind::Method(owner, name, arguments) => {
                return self.call(
                    &format!(".{name}"),
                    &[&**owner].into_iter().chain(arguments).collect::<Vec<_>>(),
                    span,
                );
            }
            _ => return self.refuse(span),
        })
    }

    fn load(&mut self, entry: usize, expression: &'a Expr) -> Result<Code, String> {
        let used = self.stage().uses.iter().find(|it| it.span == expression.span);
        let is_look_up =
            used.is_some_and(|it| self.operands.role(self.merge, self.index, it) == Role::LookUp);
        let is_written_here = used.is_some_and(|used| {
            self.stage().uses.iter().any(|it| it.root == used.root && it.access.is_written)
        });
        match (&expression.kind, self.operands.entries[entry].role) {
            (Kind::Index(_, index), _)
                if is_look_up && used.is_some_and(|it| it.access.plain.is_some()) =>
            {
                let (index, entry) = (self.code(index)?, &self.operands.entries[entry]);
                let ty = if matches!(index.ty, "i64" | "u64" | "u32") { "i64" } else { "i32" };
                Ok(Code::atom(format!("{}[{}]", entry.name, index.to(ty).text), entry.value.ty))
            }
            (_, role) if is_look_up || role == Role::Total => self.refuse(expression.span),
            _ => {
                if is_written_here
                    && self.is_in_loop(expression.span)
                    && !self.written.contains_key(&entry)
                {
                    self.written.insert(
                        entry,
                        self.names.fresh(&format!("new_{}", self.operands.entries[entry].name)),
                    );
                }
                Ok(self.current(entry))
            }
        }
    }

    fn coordinate(&self, axis: usize, ty: &str, span: Span) -> Result<Code, String> {
        let code = match (&self.merge.mappings[self.index], self.merge.counts.len()) {
            _ if self.operands.lanes > 1 => return self.refuse(span),
            (Mapping::Axes(order), 2) => Code::atom(
                if order[axis] == self.operands.column_axis { "column()" } else { "row()" },
                "i64",
            ),
            (Mapping::Axes(order) | Mapping::Flat(order), 1 | 2)
                if order[0] == self.operands.column_axis =>
            {
                Code::binary(
                    "+",
                    Code::binary("*", Code::atom("row()", "i64"), Code::atom("columns()", "i64")),
                    Code::atom("column()", "i64"),
                )
            }
            _ => return self.refuse(span),
        };
        Ok(code.to(computed_as(ty).unwrap_or("i64")))
    }

    fn name(&mut self, name: &str, span: Span) -> Result<Code, String> {
        let (stage, is_own) = (self.stage(), self.result.is_none());
        if let Some((_, local)) = self.scope.iter().rfind(|it| it.0 == name) {
            return if local.text.is_empty() { self.refuse(span) } else { Ok(local.clone()) };
        }
        if let Some(index) = self
            .merge
            .body(self.index)
            .into_iter()
            .flat_map(|it| &it.indices)
            .rfind(|it| it.name == name && is_own)
        {
            return self.coordinate(index.axis, &index.ty, span);
        }
        if let Some(operand) = stage
            .operands
            .iter()
            .find(|it| it.declared.name == name && it.array.is_none() && is_own)
        {
            let entry = self.operands.number(self.merge, operand)?;
            return Ok(self.operands.entries[entry].value.clone());
        }
        match (
            &self.project.globals(name, self.file)[..],
            stage.templates.get(name),
            listed(CONSTANTS, last_segment(name)),
        ) {
            (_, Some(number), _) if number.parse::<u32>().is_ok() => {
                Ok(match computed_as(kind(stage, name)) {
                    Some(ty @ ("u32" | "i64" | "u64")) => Code::atom(format!("{number}_{ty}"), ty),
                    _ => Code::atom(number, LITERAL),
                })
            }
            (&[(file, it)], ..)
                if let (Some(value), true) =
                    (&it.value, it.ty.is_const && !it.ty.is_array && self.steps < 1 << 14) =>
            {
                self.steps += 1 << 6;
                let outer = (
                    std::mem::replace(&mut self.file, file),
                    std::mem::take(&mut self.scope),
                    self.result.replace("f32"),
                );
                let value = self.code(value).map(|value| {
                    self.type_of(&it.ty)
                        .filter(|it| *it != "i32" || value.ty != LITERAL)
                        .map_or(value.clone(), |ty| value.to(ty))
                });
                self.steps -= 1 << 6;
                (self.file, self.scope, self.result) = outer;
                value
            }
            _ if let Some(ty) = listed(&[("INT_MAX", "i32"), ("UINT_MAX", "u32")], name) => {
                Ok(Code::atom(format!("{ty}::MAX"), ty))
            }
            (_, _, Some(text)) => Ok(Code::atom(text, "f32")),
            _ => self.refuse(span),
        }
    }

    /// A method's name starts with a dot.
    fn call(&mut self, path: &str, arguments: &[&'a Expr], span: Span) -> Result<Code, String> {
        let name = last_segment(path).trim_start_matches(['.', '_']);
        if let Some(lane) = arguments
            .get(self.lane)
            .filter(|_| name.starts_with("make_") && arguments.len() as i64 == self.operands.lanes)
        {
            return self.code(lane);
        }
        let mut values: Vec<Code> =
            arguments.iter().map(|it| self.code(it)).collect::<Result<_, _>>()?;
        if let [own] = self.project.find(path, self.file, false)[..]
            && own.function.parameters.len() == values.len()
        {
            let (name, types) = self.helper(own, span)?;
            let values: Vec<String> =
                values.into_iter().zip(&types).map(|(it, ty)| it.to(ty).text).collect();
            return Ok(Code::atom(format!("{name}({})", values.join(", ")), types[values.len()]));
        }
        let cast = self.type_of(&crate::ir::Type { name: path.to_owned(), ..Default::default() });
        let ty = values.iter().fold("i32", |all, it| common(all, it.ty));
        match (
            name,
            &values[..],
            listed(FUNCTIONS, name).or_else(|| listed(FUNCTIONS, name.strip_suffix('f')?)),
        ) {
            (_, [_], _) if cast.is_some() || CONVERSIONS.split(' ').any(|it| it == name) => {
                Ok(values.remove(0).to(cast.unwrap_or("f32")))
            }
            ("isnan" | "is_nan", [only], _) => {
                Ok(Code::atom(format!("f32::is_nan({})", only.clone().to("f32").text), "bool"))
            }
            ("min" | "max" | "abs", all, _)
                if ty != "f32" && !(name == "abs" && ty.starts_with('u')) =>
            {
                Ok(Code::atom(
                    format!(
                        "{ty}::{name}({})",
                        all.iter().map(|it| it.clone().to(ty).text).collect::<Vec<_>>().join(", ")
                    ),
                    ty,
                ))
            }
            (.., Some(pattern)) if pattern.matches('$').count() == values.len() => {
                let least =
                    if pattern.starts_with('(') && !pattern.contains("ln(") { ATOM } else { 0 };
                let fill = |text: String, (index, value): (usize, Code)| {
                    text.replace(&format!("${}", index + 1), &value.to("f32").within(least))
                };
                let text = values.into_iter().enumerate().fold(pattern.to_owned(), fill);
                Ok(match text.strip_prefix('(').and_then(|it| it.strip_suffix(')')) {
                    Some(inner) => Code { text: inner.to_owned(), ty: "f32", binding: 7 },
                    None => Code::atom(text, "f32"),
                })
            }
            _ => self.refuse(span),
        }
    }
}

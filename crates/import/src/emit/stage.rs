//! Rewrites one stage's own text to stand in a merged kernel.

use super::{
    kernel::Writer,
    naming::is_changed,
    rewrite::{Rewriter, braced, bracketed},
};
use crate::{
    ir::{Expr, Kind, Span, Statement, Stmt},
    merge::{is_only_indexed, shape::Body},
    tokens::words,
};

impl<'a> Writer<'_, 'a> {
    /// An expression of a stage, with its local variables written out so that it can stand outside the stage.
    pub fn standalone(
        &self,
        stage: usize,
        expression: &Expr,
        depth: usize,
    ) -> Result<String, String> {
        let mut rewriter = self.rewriter(stage)?;
        rewriter.names.extend(self.naming.names(self.merge, stage));
        for index in self.merge.body(stage).into_iter().flat_map(|it| &it.indices) {
            rewriter.names.insert(index.name.clone(), self.as_index(stage, &index.ty, index.axis));
        }
        let statements =
            self.merge.stages[stage].kernel.function.body.iter().flat_map(Stmt::descendants);
        let locals: Vec<_> = statements
            .filter_map(|it| if let Statement::Declare(it) = &it.kind { Some(it) } else { None })
            .collect();
        let is_replaced = |it: &Expr| rewriter.edits.iter().any(|edit| edit.0.contains(it.span));
        let mut edits = Vec::new();
        for node in expression.descendants().into_iter().filter(|it| !is_replaced(it)) {
            let Some(name) = node.name() else { continue };
            let Some(local) =
                locals.iter().rfind(|it| it.name == name && it.declarator.end <= node.span.start)
            else {
                continue;
            };
            let is_kept =
                |body: &Body| body.statements.iter().any(|it| it.span.contains(local.declarator));
            if rewriter.names.contains_key(name) && !self.merge.body(stage).is_some_and(is_kept) {
                continue;
            }
            let value = local
                .value
                .as_ref()
                .filter(|_| depth < 8)
                .ok_or_else(|| format!("the bound `{name}` is not understood"))?;
            let text = self.standalone(stage, value, depth + 1)?;
            let ty = rewriter.renamed(&local.ty.name);
            edits.push((
                node.span,
                if self.is_rust || ty.is_empty() {
                    bracketed(&text)
                } else {
                    format!("({ty}){}", bracketed(&text))
                },
            ));
        }
        rewriter.edits.extend(edits);
        Ok(rewriter.text(expression.span))
    }

    fn as_index(&self, stage: usize, ty: &str, axis: usize) -> String {
        let name = self.naming.coordinate(&self.merge.mappings[stage], axis);
        let ty = self.merge.stages[stage].templates.get(ty).map_or(ty, String::as_str);
        match (ty == self.naming.index_type, self.is_rust) {
            (true, _) => name.to_owned(),
            (false, true) => format!("({name} as {ty})"),
            (false, false) => format!("({ty}){name}"),
        }
    }

    pub fn rewriter(&self, index: usize) -> Result<Rewriter<'a>, String> {
        let (stage, naming) = (self.merge.stages[index], self.naming);
        let mut rewriter = Rewriter {
            file: stage.kernel.file,
            names: naming.names(self.merge, index),
            edits: Vec::new(),
        };
        if let Some(body) = self.merge.body(index) {
            rewriter.names.retain(|name, _| !is_changed(stage, name));
            let renamed = body.indices.iter().filter(|it| naming.can_rename(self.merge, index, it));
            rewriter.names.extend(renamed.map(|it| {
                (
                    it.name.clone(),
                    naming.coordinate(&self.merge.mappings[index], it.axis).to_owned(),
                )
            }));
            rewriter.edits.extend(
                body.coordinates
                    .iter()
                    .map(|(span, it)| (*span, self.as_index(index, &it.ty, it.axis))),
            );
            let exit = if self.is_rust { "break 'stage" } else { "return" };
            rewriter.edits.extend(body.exits.iter().map(|&it| {
                (
                    it,
                    format!(
                        "{exit}{}",
                        if stage.kernel.file.at(it).ends_with(';') { ";" } else { "" }
                    ),
                )
            }));
        }
        // The read-only cache does not see what the same kernel writes.
        for used in stage.uses.iter().filter(|used| {
            used.access.is_cached
                && self.merge.uses().any(|it| it.1.root == used.root && it.1.access.is_written)
        }) {
            let Span { start, end } = used.span;
            if !stage.kernel.file.at(used.span).starts_with("__ldg") {
                return Err(format!(
                    "{} reads through the read-only cache what another stage writes",
                    stage.kernel.file.cite(used.span)
                ));
            }
            rewriter.edits.extend([
                (Span { start, end: start + "__ldg".len() }, "(*".into()),
                (Span { start: end, end }, ")".into()),
            ]);
        }
        let nodes: Vec<&Expr> = stage.kernel.function.nodes();
        for (place, operand) in stage.operands.iter().enumerate() {
            let parameter = &naming.parameters[naming.places[index][place]];
            // A slice cannot stand beside a pointer through which its elements are written.
            let is_now_raw = operand.ty.is_slice && !parameter.operand.ty.is_slice;
            if is_now_raw && !is_only_indexed(stage, place)
                || operand.ty.is_slice != parameter.operand.ty.is_slice && !is_now_raw
            {
                return Err(format!(
                    "`{}` takes `{}` in another form than an earlier stage",
                    stage.name(),
                    operand.declared.name
                ));
            }
            for plain in stage
                .uses
                .iter()
                .filter(|it| it.operand == Some(place))
                .filter_map(|it| it.access.plain)
            {
                let value = nodes.iter().find_map(|it| match &it.kind {
                    Kind::Assign(_, target, value)
                        if target.id() == plain.id() && target.span.contains(value.span) =>
                    {
                        Some(value.span)
                    }
                    _ => None,
                });
                let around = |inner: Span| {
                    [
                        Span { end: inner.start, ..plain.span },
                        Span { start: inner.end, ..plain.span },
                    ]
                };
                match (&parameter.variable, value, &plain.kind) {
                    (Some(name), Some(value), _) => rewriter.edits.extend(
                        around(value).into_iter().zip([format!("{name} = "), String::new()]),
                    ),
                    (Some(name), None, _) => rewriter.edits.push((plain.span, name.clone())),
                    (None, _, Kind::Index(_, at)) if is_now_raw => rewriter.edits.extend(
                        around(at.span)
                            .into_iter()
                            .zip([format!("(*{}.add(", parameter.name), "))".into()]),
                    ),
                    _ => {}
                }
            }
            let lengths = nodes.iter().filter(|it| is_now_raw && matches!(&it.kind, Kind::Method(owner, ..) if owner.name() == Some(&operand.declared.name)));
            rewriter
                .edits
                .extend(lengths.map(|it| (it.span, format!("{}_length", parameter.name))));
        }
        Ok(rewriter)
    }

    /// One stage's work at an element.
    pub fn stage(&self, index: usize) -> Result<String, String> {
        let (stage, rewriter) = (self.merge.stages[index], self.rewriter(index)?);
        let body = self.merge.body(index).ok_or("a stage has no body")?;
        let statement = |it: &&Stmt| match &it.kind {
            Statement::Declare(declared) if !self.is_rust => format!(
                "{} {};\n",
                rewriter.text(declared.specifiers).trim(),
                rewriter.lines(declared.declarator)
            ),
            _ if self.is_rust && !rewriter.file.at(it.span).ends_with([';', '}']) => {
                rewriter.lines(it.span) + ";\n"
            }
            _ => rewriter.lines(it.span) + "\n",
        };
        let statements: String = body.statements.iter().map(statement).collect();
        let variable = |ty: &str, name: &str, value: &str| {
            if self.is_rust {
                format!("let {name} = {value};\n")
            } else {
                format!("{ty} {name} = {value};\n")
            }
        };
        let mut own = String::new();
        for it in body.indices.iter().filter(|it| {
            !self.naming.can_rename(self.merge, index, it)
                && words(&statements).any(|word| word == it.name)
        }) {
            let value = self.as_index(index, &it.ty, it.axis);
            own += &variable(
                &rewriter.renamed(&it.ty),
                &it.name,
                value.strip_prefix('(').and_then(|it| it.strip_suffix(')')).unwrap_or(&value),
            );
        }
        for (operand, &place) in stage
            .operands
            .iter()
            .zip(&self.naming.places[index])
            .filter(|it| is_changed(stage, &it.0.declared.name))
        {
            own += &variable("auto", &operand.declared.name, &self.naming.parameters[place].name)
                .replace("let ", "let mut ");
        }
        let mut names: Vec<&str> = body
            .statements
            .iter()
            .filter_map(
                |it| if let Statement::Declare(it) = &it.kind { Some(&*it.name) } else { None },
            )
            .collect();
        names.extend(own.lines().filter_map(|it| words(it.split('=').next()?).last()));
        let (count, has_locals) = (names.len(), !names.is_empty() || !own.is_empty());
        names.sort_unstable();
        names.dedup();
        if names.len() < count && !self.is_rust {
            return Err(format!("`{}` declares one name twice", stage.name()));
        }
        let mut namespace = String::new();
        if !self.merge.host.found.function.namespace.starts_with(&stage.kernel.function.namespace) {
            namespace =
                format!("using namespace ::{};\n", stage.kernel.function.namespace.join("::"));
        }
        let statements_in_scope = format!("{namespace}{own}{statements}");
        let text = &statements_in_scope;
        let text = match (body.exits.is_empty(), self.is_rust) {
            (false, true) => braced("'stage:", text),
            (false, false) => braced("[&]", text) + "();",
            _ if has_locals || !namespace.is_empty() => braced("", text),
            _ => text.trim_end().to_owned(),
        };
        let own_test = self.own_test(index, 0).ok().flatten().filter(|it| {
            self.merge.has_own_bounds && self.test(0).ok().flatten().as_ref() != Some(it)
        });
        let inner = own_test
            .as_ref()
            .filter(|_| body.exits.is_empty())
            .map_or(&text, |_| &statements_in_scope);
        Ok(format!(
            "// {}\n{}",
            stage.name(),
            self.conditional(&own_test.unwrap_or_default(), inner)
        ))
    }
}

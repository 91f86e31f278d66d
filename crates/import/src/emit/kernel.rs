//! Writes the body of a merged kernel from the stages' own statements.

use super::{
    naming::{Naming, Parameter},
    rewrite::{braced, bracketed, free_words, indentation, indented},
};
use crate::{
    ir::{Span, Statement},
    merge::Merge,
};

const AXES: [&str; 3] = ["x", "y", "z"];

pub(super) struct Writer<'m, 'a> {
    pub merge: &'m Merge<'a>,
    pub naming: &'m Naming<'a>,
    pub is_rust: bool,
}

impl Writer<'_, '_> {
    /// The statements between the kernel's braces.
    pub fn body(&self) -> Result<String, String> {
        let (merge, last) = (self.merge, self.merge.stages.len() - 1);
        let stages = (0..=last).filter(|&it| merge.body(it).is_some()).map(|it| self.stage(it));
        let early_reader = |it: &Parameter| merge.early_reader(&it.operand.array.as_ref()?.root);
        let loads = self.naming.parameters.iter().filter_map(|it| {
            let element = format!(
                "{}[{}]",
                it.name,
                self.naming.coordinate(&merge.mappings[early_reader(it)?], 0)
            );
            Some(self.declare(
                &super::written_type(merge, it.stage, it.operand),
                it.variable.as_ref()?,
                &element,
            ))
        });
        let work = loads.collect::<String>() + &stages.collect::<Result<Vec<_>, _>>()?.join("\n");
        let dropped =
            self.naming.parameters.iter().filter(|it| early_reader(it).is_none()).filter_map(
                |it| {
                    let (name, ty) =
                        (it.variable.as_ref()?, super::written_type(merge, it.stage, it.operand));
                    Some(if self.is_rust {
                        format!("let mut {name}: {ty} = Default::default();\n")
                    } else {
                        format!("{ty} {name}{{}};\n")
                    })
                },
            );
        let dropped: String = dropped.collect();
        match merge.body(last) {
            Some(_) => self.over_elements(&(dropped + &work)),
            None => self.within_last_stage(&dropped, &work),
        }
    }

    fn declare(&self, ty: &str, name: &str, value: &str) -> String {
        if self.is_rust {
            format!("let {name} = {value};\n")
        } else {
            format!("const {ty} {name} = {value};\n")
        }
    }

    pub fn conditional(&self, condition: &str, body: &str) -> String {
        match (condition, self.is_rust) {
            ("", _) => body.to_owned(),
            (_, true) => braced(&format!("if {condition}"), body),
            (_, false) => braced(&format!("if ({condition})"), body),
        }
    }

    /// The thread's place in the grid along an axis, and the threads along that.
    fn position(&self, axis: usize) -> [String; 2] {
        let (name, ty) = (AXES[axis], &self.naming.index_type);
        if self.is_rust {
            let [block, size, own, blocks] = ["block_idx", "block_dim", "thread_idx", "grid_dim"]
                .map(|it| format!("thread::{it}_{name}() as usize"));
            return [format!("{block} * {size} + {own}"), format!("{blocks} * {size}")];
        }
        let widened =
            if crate::cuda::types::size(ty) == Some(8) { format!("({ty})") } else { String::new() };
        [
            format!("{widened}blockIdx.{name} * blockDim.{name} + threadIdx.{name}"),
            format!("{widened}gridDim.{name} * blockDim.{name}"),
        ]
    }

    /// `work` at each of the thread's elements.
    fn over_elements(&self, work: &str) -> Result<String, String> {
        let (merge, naming, ty) = (self.merge, self.naming, &self.naming.index_type);
        let mut flat = String::new();
        for (order, name) in &naming.flat {
            let mut index = naming.coordinates[order[order.len() - 1]].clone();
            for &axis in order.iter().rev().skip(1) {
                index = format!(
                    "{} * {} + {}",
                    bracketed(&index),
                    self.count(axis)?,
                    naming.coordinates[axis]
                );
            }
            flat += &self.declare(ty, name, &index);
        }
        let (strided, plain): (Vec<usize>, Vec<usize>) =
            (0..merge.counts.len()).partition(|&it| merge.strides[it]);
        let mut text = flat + work;
        for &axis in &strided {
            let (name, [first, step], test) = (
                &naming.coordinates[axis],
                self.position(axis),
                self.test(axis)?.ok_or("a loop has no bound")?,
            );
            text = match self.is_rust {
                true => format!(
                    "let mut {name} = {first};\n{}",
                    braced(&format!("while {test}"), &format!("{text}\n{name} += {step};"))
                ),
                false => {
                    braced(&format!("for ({ty} {name} = {first}; {test}; {name} += {step})"), &text)
                }
            };
        }
        let tests: Vec<Option<String>> =
            plain.iter().map(|&it| self.test(it)).collect::<Result<_, _>>()?;
        let declared: String = plain
            .iter()
            .map(|&it| self.declare(ty, &naming.coordinates[it], &self.position(it)[0]))
            .collect();
        Ok(declared
            + &self
                .conditional(&tests.into_iter().flatten().collect::<Vec<_>>().join(" && "), &text))
    }

    /// The last stage as it was, with `work` put in where a thread first has an element.
    fn within_last_stage(&self, dropped: &str, work: &str) -> Result<String, String> {
        let (merge, naming, ty) = (self.merge, self.naming, &self.naming.index_type);
        let (last, function) =
            (merge.stages.len() - 1, merge.stages[merge.stages.len() - 1].kernel.function);
        let (mut rewriter, stride) = (self.rewriter(last)?, merge.stages[last].log.strides.first());
        let is_seen = |name: &str| {
            (0..last).any(|it| {
                merge.stages[it]
                    .changes(merge.stages[it].kernel.function.body_span)
                    .any(|it| it == name)
            })
        };
        if let Some(name) = merge.stages[last]
            .changes(function.body_span)
            .find(|name| !is_seen(name) && free_words(work).any(|it| it.text == *name))
        {
            return Err(format!(
                "a variable of `{}` would hide `{name}`",
                merge.stages[last].name()
            ));
        }
        let first = stride.map_or(self.position(0)[0].clone(), |it| {
            if self.is_rust { format!("{} as usize", it.counter) } else { it.counter.clone() }
        });
        let (element, test, coordinates) = match naming.flat.first() {
            None => (&naming.coordinates[0], self.test(0)?.unwrap_or_default(), String::new()),
            Some((order, name)) if naming.flat.len() == 1 => {
                let counts: Vec<String> =
                    order.iter().map(|&it| self.count(it)).collect::<Result<_, _>>()?;
                let of_axis = |(place, &axis): (usize, &usize)| {
                    let above: String =
                        counts[..place].iter().map(|it| format!(" / {it}")).collect();
                    let within = if place + 1 < order.len() {
                        format!(" % {}", counts[place])
                    } else {
                        String::new()
                    };
                    self.declare(ty, &naming.coordinates[axis], &format!("{name}{above}{within}"))
                };
                (
                    name,
                    format!("{name} < {}", counts.join(" * ")),
                    order.iter().enumerate().map(of_axis).collect(),
                )
            }
            Some(_) => return Err("the stages count their elements in different orders".into()),
        };
        let guarded =
            self.conditional(if stride.is_some() { "" } else { &test }, &(coordinates + work));
        let inserted = format!(
            "{dropped}{}\n// {}\n",
            braced("", &(self.declare(ty, element, &first) + &guarded)),
            merge.stages[last].name()
        );
        let inner = Span { start: function.body_span.start + 1, end: function.body_span.end - 1 };
        let Some(Statement::Loop(repeat)) = stride.map(|it| &it.statement.kind) else {
            return Ok(inserted + &unindented(&rewriter.text(inner)));
        };
        let margin =
            indentation(&rewriter.file.text, stride.map_or(0, |it| it.statement.span.start));
        let (body, inserted) = (repeat.body_span, indented(&inserted, &format!("{margin}    ")));
        let at = |offset: usize| Span { start: offset, end: offset };
        match rewriter.file.at(body).starts_with('{') {
            true => {
                let ends_line = rewriter.file.at(body)[1..]
                    .trim_start_matches([' ', '\t', '\r'])
                    .starts_with('\n');
                let text = if ends_line {
                    format!("\n{}", inserted.trim_end())
                } else {
                    format!("\n{inserted}{margin}   ")
                };
                rewriter.edits.push((at(body.start + 1), text));
            }
            false => rewriter.edits.extend([
                (at(body.start), format!("{{\n{inserted}{margin}    ")),
                (at(body.end), format!("\n{margin}}}")),
            ]),
        }
        Ok(unindented(&rewriter.text(inner)))
    }

    /// What keeps the merged kernel's coordinate within the range.
    pub fn test(&self, axis: usize) -> Result<Option<String>, String> {
        let merge = self.merge;
        if merge.has_own_bounds {
            let mut tests: Vec<String> = Vec::new();
            for stage in (0..merge.stages.len()).filter(|&it| merge.body(it).is_some()) {
                tests.extend(self.own_test(stage, axis)?.filter(|it| !tests.contains(it)));
            }
            return Ok(Some(tests.join(" || ")));
        }
        // A guard serves if its stage counts the same way, and has no need of a grid that is short.
        let has_guard = |&it: &usize| {
            merge.mappings[it] == merge.mappings[merge.leader]
                && merge.body(it).is_some()
                && merge.shape(it).axes[axis].guard.is_some()
        };
        let Some(stage) = Some(merge.launcher)
            .filter(|&it| merge.body(it).is_some())
            .or(Some(merge.leader))
            .filter(has_guard)
        else {
            return Ok(None);
        };
        self.own_test(stage, axis)
    }

    pub fn own_test(&self, stage: usize, axis: usize) -> Result<Option<String>, String> {
        let Some(guard) = &self.merge.shape(stage).axes[axis].guard else { return Ok(None) };
        let sign = if guard.is_inclusive { "<=" } else { "<" };
        let [low, high] = guard.sides.map(|it| self.standalone(stage, it, 0));
        Ok(Some(format!("{} {sign} {}", if self.is_rust { bracketed(&low?) } else { low? }, high?)))
    }

    fn count(&self, axis: usize) -> Result<String, String> {
        let guard = self.merge.shape(self.merge.leader).axes[axis]
            .guard
            .as_ref()
            .ok_or("an axis has no bound")?;
        let count = bracketed(&self.standalone(self.merge.leader, guard.sides[1], 0)?);
        Ok(if self.is_rust { format!("({count} as usize)") } else { count })
    }
}

/// `text` with no blank lines at its ends, and moved left as far as its first line goes.
fn unindented(text: &str) -> String {
    let margin = format!("\n{}", indentation(text, text.len() - text.trim_start().len()));
    text.trim().replace(&margin, "\n")
}

//! The changes that put a merged kernel into the user's files.

use super::{
    Merged,
    rewrite::{Rewriter, braced, indentation, indented},
};
use crate::{
    ir::{File, Span},
    merge::{Merge, stage::Operand},
    project::Project,
    tokens::{Token, tokens},
};

pub(crate) const APART: &str = "\
#ifndef KFUSE_APART
#define KFUSE_APART
// Whether two arrays share no byte.
extern \"C++\" template <typename A, typename B>
inline bool kfuse_apart(const A* a, size_t a_count, const B* b, size_t b_count) {
    return (size_t)(a + a_count) <= (size_t)b || (size_t)(b + b_count) <= (size_t)a;
}
#endif";

/// A replacement in a file's original text.
#[derive(Clone)]
pub(crate) struct Edit<'a> {
    pub file: &'a File,
    pub span: Span,
    pub text: String,
}

impl<'a> Merged<'a> {
    /// The changes that replace the launches, and those that add the kernel.
    pub fn edits(
        &self,
        project: &'a Project,
        merge: &Merge<'a>,
    ) -> Result<[Vec<Edit<'a>>; 2], String> {
        let (file, last) = (merge.host.found.file, merge.stages[merge.stages.len() - 1]);
        let statements: Vec<Span> =
            merge.stages.iter().filter_map(|it| it.site.statement).collect();
        let tests: Vec<String> = merge
            .tests
            .iter()
            .map(|[first, second]| format!("kfuse_apart({first}, {second})"))
            .collect();
        let (test, launch) = (tests.join(" && "), self.launch(merge));
        let is_alone = statements
            .windows(2)
            .all(|pair| file.at(Span { start: pair[0].end, end: pair[1].start }).trim().is_empty());
        let mut replaced = Vec::new();
        for (stage, &span) in merge.stages.iter().zip(&statements) {
            let (old, is_last) = (file.at(span), std::ptr::eq(*stage, last));
            let all_old = if is_alone {
                statements.iter().map(|it| file.at(*it)).collect::<Vec<_>>().join("\n")
            } else {
                old.to_owned()
            };
            let text = match (is_last, tests.is_empty()) {
                (true, true) => launch.clone(),
                (true, false) => format!(
                    "{} {}",
                    braced(&format!("if ({test})"), &launch),
                    braced("else", &all_old)
                ),
                (false, false) if !is_alone => braced(&format!("if (!({test}))"), old),
                (false, _) => String::new(),
            };
            let text = if tests.is_empty() {
                text
            } else {
                indented(&text, indentation(&file.text, span.start)).trim().to_owned()
            };
            replaced.push(edit(file, span, text)?);
        }
        let added = if merge.host.is_rust() {
            self.added_in_rust(merge, &mut replaced)?
        } else {
            self.added_in_c(project, merge)?
        };
        Ok([replaced, added])
    }

    /// The change that puts it after the last stage's kernel.
    pub fn appended(&self, merge: &Merge<'a>) -> Result<Edit<'a>, String> {
        let kernels = merge.stages.iter().map(|it| it.kernel);
        let file = merge.stages[merge.stages.len() - 1].kernel.file;
        let own = kernels.filter(|it| std::ptr::eq(it.file, file)).map(|it| it.function.item);
        let item = own.max().unwrap_or_default();
        let text = indented(&self.kernel, indentation(&file.text, item.start));
        edit(file, Span { start: item.end, end: item.end }, format!("\n\n{}", text.trim_end()))
    }

    /// The last launch's statement, changed to launch this kernel.
    fn launch(&self, merge: &Merge) -> String {
        let (host, last) = (merge.host.found, merge.stages[merge.stages.len() - 1]);
        let (launch, launcher) = (last.site.launch, merge.stages[merge.launcher].site.launch);
        let text = |&(operand, is_length): &(&Operand, bool)| {
            if is_length {
                host.file.at(operand.arguments[1].span).to_owned()
            } else {
                operand.text(host)
            }
        };
        let arguments = self.arguments.iter().map(text).collect::<Vec<_>>().join(", ");
        let grid = launch
            .configuration
            .iter()
            .zip(&launcher.configuration)
            .take(2)
            .skip(usize::from(launch.is_kfuses));
        let mut edits: Vec<(Span, String)> =
            grid.map(|(old, new)| (old.span, host.file.at(new.span).to_owned())).collect();
        if !merge.host.is_rust() {
            let rewriter = Rewriter { file: host.file, names: Default::default(), edits };
            let configuration: Vec<String> =
                launch.configuration.iter().map(|it| rewriter.text(it.span)).collect();
            let templates = if self.templates.is_empty() {
                String::new()
            } else {
                format!("<{}>", self.templates.join(", "))
            };
            return format!(
                "{}{templates}<<<{}>>>({arguments});",
                self.name,
                configuration.join(", ")
            );
        }
        let module = last.site.module.as_ref().map(|it| format!("{it}.")).unwrap_or_default();
        edits.push((launch.name_span, module + &self.name));
        edits.extend(launch.arguments.first().zip(launch.arguments.last()).map(|(first, last)| {
            (Span { start: first.span.start, end: last.span.end }, arguments)
        }));
        Rewriter { file: host.file, names: Default::default(), edits }
            .text(last.site.statement.unwrap_or(last.span))
    }

    fn added_in_c(&self, project: &'a Project, merge: &Merge<'a>) -> Result<Vec<Edit<'a>>, String> {
        let (file, host) = (merge.host.found.file, merge.host.found.function);
        super::scope::check(project, merge)?;
        // A function's comment stays with it.
        let is_comment =
            |line: &&str| ["//", "/*", "*"].iter().any(|it| line.trim_start().starts_with(it));
        let line_start =
            host.item.start - indentation(&file.text, host.item.start).len().min(host.item.start);
        let comment: usize =
            file.text.get(..line_start).filter(|it| it.ends_with('\n')).map_or(0, |it| {
                it.split_inclusive('\n')
                    .rev()
                    .take_while(|it| is_comment(it) && !it.contains("*/"))
                    .map(str::len)
                    .sum()
            });
        let start = if comment > 0 { line_start - comment } else { host.item.start };
        let before = |text: &str| edit(file, Span { start, end: start }, format!("{text}\n\n"));
        let later =
            merge.stages.iter().map(|it| it.kernel).filter(|it| {
                std::ptr::eq(it.file, file) && it.function.item.start > host.item.start
            });
        let mut edits = match later.max_by_key(|it| it.function.item.end).map(|it| it.function) {
            None => vec![before(&self.kernel)?],
            Some(kernel) if kernel.namespace == host.namespace => {
                let after = Span { start: kernel.item.end, end: kernel.item.end };
                vec![
                    before(&format!("{};", self.signature))?,
                    edit(file, after, format!("\n\n{}", self.kernel))?,
                ]
            }
            Some(kernel) => {
                return Err(format!("`{}` is defined later, in another namespace", kernel.name));
            }
        };
        if !merge.tests.is_empty() && !file.text.contains("kfuse_apart") {
            edits.insert(
                0,
                before(
                    &format!("\n{APART}")
                        [usize::from(line_start == host.item.start || comment > 0)..],
                )?,
            );
        }
        Ok(edits)
    }

    fn added_in_rust(
        &self,
        merge: &Merge<'a>,
        replaced: &mut Vec<Edit<'a>>,
    ) -> Result<Vec<Edit<'a>>, String> {
        let (host, last) = (merge.host.found.file, merge.stages[merge.stages.len() - 1]);
        if merge.stages.iter().any(|it| !std::ptr::eq(it.kernel.file, last.kernel.file)) {
            return Err("the kernels are in different files".into());
        }
        // Where the last kernel is imported by its name, so is this one.
        for item in host
            .contents
            .items
            .iter()
            .filter(|it| it.names == ["use"] && last.site.launch.is_kfuses)
        {
            let text = host.at(item.span);
            let is_import = |it: &Token| {
                it.text == last.name()
                    && text[it.span.end..].trim_start().starts_with([',', '}', ';'])
            };
            for word in tokens(text).filter(is_import) {
                let (before, at) =
                    (&text[..word.span.start], |start: usize| Span { start, end: start });
                replaced.push(match before.contains('{') {
                    true if before.ends_with("::") => {
                        let path =
                            before.rsplit([',', '{']).next().unwrap_or_default().trim_start();
                        edit(
                            host,
                            at(item.span.start + word.span.start),
                            format!("{}, {path}", self.name),
                        )?
                    }
                    true => edit(
                        host,
                        at(item.span.start + word.span.start),
                        format!("{}, ", self.name),
                    )?,
                    false => edit(
                        host,
                        at(item.span.start),
                        format!(
                            "{before}{};\n{}",
                            self.name,
                            indentation(&host.text, item.span.start)
                        ),
                    )?,
                });
            }
        }
        Ok(vec![self.appended(merge)?])
    }
}

fn edit(file: &File, span: Span, text: String) -> Result<Edit<'_>, String> {
    let original = |at: usize| {
        file.original_offset(at)
            .map_err(|_| format!("the code at {} comes from a macro", file.place(at)))
    };
    Ok(Edit { file, span: Span { start: original(span.start)?, end: original(span.end)? }, text })
}

/// `file` with the `edits` made. A line that is left empty goes, and new lines end as the file's do.
pub(crate) fn apply(file: &File, edits: &mut [&Edit]) -> String {
    edits.sort_by_key(|it| (it.span.start, it.span.end));
    let (old, mut new, mut start) = (&file.original, String::new(), 0);
    for edit in edits.iter() {
        new += old.get(start..edit.span.start).unwrap_or_default();
        start = start.max(edit.span.end);
        let rest = old[start..].split_inclusive('\n').next().unwrap_or_default();
        if edit.text.is_empty()
            && rest.trim().is_empty()
            && new.trim_end_matches([' ', '\t']).ends_with('\n')
        {
            new.truncate(new.trim_end_matches([' ', '\t']).len());
            start += rest.len();
        }
        new += &edit
            .text
            .replace('\r', "")
            .replace('\n', if old.contains("\r\n") { "\r\n" } else { "\n" });
    }
    new + &old[start..]
}

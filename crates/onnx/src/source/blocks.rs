//! Finds runs of statements that repeat, such as a network's layers, and makes each a pipeline that is called.

use std::{collections::HashMap, ops::Range};

use super::statement::{Body, Form, Statement, VariableId, mention};
use crate::length::listed;

const FEWEST_STATEMENTS: usize = 5;
const MOST_STATEMENTS: usize = 200;
const MOST_RESULTS: usize = 2;

pub struct Block {
    pub name: String,
    /// As they stand at its first call.
    pub statements: Vec<Statement>,
    /// The arguments of each call.
    pub calls: Vec<Vec<VariableId>>,
    pub sizes: Vec<String>,
    pub results: Vec<VariableId>,
}

/// One place where a block might stand.
struct Run {
    range: Range<usize>,
    /// Its text with no variable's number, so that two runs which do the same have the same.
    pattern: String,
    defined: Vec<VariableId>,
    arguments: Vec<VariableId>,
}

impl Body {
    /// Replaces repeated statements with calls of the blocks that it returns.
    pub fn take_blocks(
        &mut self,
        sizes: &[String],
        mut name: impl FnMut() -> String,
    ) -> Vec<Block> {
        let mut blocks = Vec::new();
        while let Some((runs, places)) = self.best_runs() {
            let statements = self.statements[runs[0].range.clone()].to_vec();
            let text: String = statements.iter().map(|it| &*it.text).collect();
            let is_used = |size: &&String| {
                text.split(|it: char| !it.is_alphanumeric() && it != '_').any(|word| word == *size)
            };
            let (name, sizes): (_, Vec<String>) =
                (name(), sizes.iter().filter(is_used).cloned().collect());
            let results =
                |run: &Run| places.iter().map(|&place| run.defined[place]).collect::<Vec<_>>();
            for run in runs.iter().rev() {
                let (defined, arguments) =
                    (results(run), run.arguments.iter().map(|&it| mention(it)));
                let names = listed(defined.iter().map(|&it| mention(it)));
                let pattern = if defined.len() > 1 { format!("({names})") } else { names };
                let text = format!(
                    "let {pattern} = {name}::inline({});",
                    listed(arguments.chain(sizes.clone()))
                );
                self.statements.splice(run.range.clone(), [Statement { text, defined }]);
            }
            let results = results(&runs[0]);
            blocks.push(Block {
                name,
                statements,
                sizes,
                results,
                calls: runs.into_iter().map(|it| it.arguments).collect(),
            });
        }
        blocks
    }

    /// The runs that save the most lines, and the places of their results among what they define.
    fn best_runs(&self) -> Option<(Vec<Run>, Vec<usize>)> {
        let mut numbers = HashMap::new();
        let outlines = self.statements.iter().enumerate().map(|(place, it)| {
            let is_apart = it.defined.is_empty()
                || it.text.contains("::inline(")
                || it.mentions().filter(|own| it.defined.contains(&own.0)).count()
                    > it.defined.len();
            *numbers
                .entry(if is_apart { place.to_string() } else { it.written(|_| String::new()) })
                .or_insert(place)
        });
        let (outlines, count): (Vec<usize>, _) = (outlines.collect(), self.statements.len());
        let mut last_reader = vec![0; self.variables.len()];
        (0..count).for_each(|place| {
            self.statements[place].mentions().for_each(|it| last_reader[it.0] = place)
        });
        self.results.iter().for_each(|&it| last_reader[it] = count);

        let starts_of = |first: usize, length: usize| {
            let mut starts = vec![first];
            for start in first + length..=count - length {
                let is_next = start >= starts[starts.len() - 1] + length
                    && outlines[start..][..length] == outlines[first..][..length];
                starts.extend(is_next.then_some(start));
            }
            starts
        };
        // A block is found where it stands twice in a row, and may then stand elsewhere too.
        let mut candidates = Vec::new();
        for length in FEWEST_STATEMENTS..=MOST_STATEMENTS.min(count / 2) {
            let doubled = (0..=count - 2 * length).filter(|&first| {
                outlines[first..][..length] == outlines[first + length..][..length]
            });
            candidates
                .extend(doubled.take(length + 1).map(|first| (starts_of(first, length), length)));
        }
        candidates.sort_by_key(|(starts, length)| std::cmp::Reverse((starts.len() - 1) * length));
        let mut best: Option<((usize, isize), _)> = None;
        for (starts, length) in candidates.into_iter().take(400) {
            let mut runs: Vec<Run> =
                starts.into_iter().map(|start| self.run(start..start + length)).collect();
            let pattern = runs[runs.len() / 2].pattern.clone();
            runs.retain(|run| run.pattern == pattern);
            let is_result = |&place: &usize| {
                runs.iter().any(|run| last_reader[run.defined[place]] >= run.range.end)
            };
            let places: Vec<usize> = (0..runs[0].defined.len()).filter(is_result).collect();
            // A layer is best cut where one value passes.
            let worth = (
                (runs.len() - 1) * length / places.len().max(1),
                -(runs[0].arguments.len() as isize),
            );
            if runs.len() > 1
                && self.can_call(&runs[0], &places)
                && best.as_ref().is_none_or(|it| worth > it.0)
            {
                best = Some((worth, (runs, places)));
            }
        }
        best.map(|it| it.1)
    }

    fn run(&self, range: Range<usize>) -> Run {
        let (mut pattern, mut defined, mut arguments) = (String::new(), Vec::new(), Vec::new());
        for statement in &self.statements[range.clone()] {
            defined.extend(&statement.defined);
            pattern += &statement.written(|id| {
                if let Some(place) = defined.iter().position(|&it| it == id) {
                    return format!("<{place} {}>", self.variables[id].form == Form::Stage);
                }
                arguments.extend((!arguments.contains(&id)).then_some(id));
                let (place, variable) =
                    (arguments.iter().position(|&it| it == id), &self.variables[id]);
                let kind = match variable.form {
                    Form::Stage | Form::View => "tensor".into(),
                    Form::Columns => "columns".into(),
                    _ => id.to_string(),
                };
                format!("<{place:?} {kind} {} {}>", variable.element, variable.shape.len())
            });
        }
        Run { range, pattern, defined, arguments }
    }

    /// Whether a pipeline of these statements would give what they give where they stand.
    fn can_call(&self, run: &Run, results: &[usize]) -> bool {
        let statements = &self.statements[run.range.clone()];
        let is_mentioned =
            |mention| statements.iter().flat_map(Statement::mentions).any(|it| it == mention);
        let can_pass = |&id: &VariableId| {
            let is_plain =
                matches!(self.variables[id].form, Form::Stage | Form::View | Form::Columns);
            is_plain && !(is_mentioned((id, true)) && is_mentioned((id, false)))
        };
        // With no view, all of a pipeline's stages have one shape.
        let has_view = statements
            .iter()
            .any(|it| it.text.contains("op::reshape") || it.text.contains("op::permute"));
        (1..=if has_view { MOST_RESULTS } else { 1 }).contains(&results.len())
            && results.iter().all(|&place| self.variables[run.defined[place]].form == Form::Stage)
            && run.arguments.iter().all(can_pass)
    }
}

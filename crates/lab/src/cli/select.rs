//! The lists of operations, precisions and shapes that commands take.

use std::str::FromStr;

use kfuse_plan::Precision;
use kfuse_runtime::{Error, Pipeline, Result, Shape, error, note, require};

use super::Cli;
use crate::Subject;

/// One value of `--shape`.
#[derive(Clone, Debug)]
pub(super) struct Shapes(Vec<Shape>);

impl FromStr for Shapes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts: Vec<&str> = text.split(',').collect();
        let shapes: Vec<Shape> = parts.iter().map(|part| part.parse()).collect::<Result<_>>()?;
        let digits = |part: Option<&str>| {
            part.filter(|it| it.bytes().all(|byte| byte.is_ascii_digit())).map_or(0, str::len)
        };
        let looks_grouped = |pair: &[&str]| {
            (1..=3).contains(&digits(pair[0].rsplit(['x', 'X']).next()))
                && digits(pair[1].split(['x', 'X']).next()) == 3
        };
        if parts.windows(2).any(looks_grouped) {
            note!(
                "note: `{text}` is a list of {} shapes, {}. For one number, leave its commas out.",
                parts.len(),
                parts.join(" and ")
            );
        }
        Ok(Self(shapes))
    }
}

impl Shapes {
    pub fn joined(lists: &[Self]) -> Vec<Shape> {
        lists.iter().flat_map(|list| list.0.iter().copied()).collect()
    }
}

/// Those of `subject`'s precisions that are `wanted`; all of them if none is.
pub(super) fn precisions(subject: &Subject, wanted: &[Precision]) -> Vec<Precision> {
    let mut precisions = subject.precisions();
    precisions.retain(|precision| wanted.is_empty() || wanted.contains(precision));
    precisions
}

impl Cli {
    fn names(&self) -> impl Iterator<Item = &str> {
        let kernels = self.kernels.iter().map(|kernel| kernel.description().name);
        self.subjects.iter().map(Subject::name).chain(kernels.map(|name| -> &str { name }))
    }

    /// The operations that were asked for by name, as `list` spells them; none if `all` was.
    pub(super) fn spelled(&self, names: &[String]) -> Result<Vec<&str>> {
        let mut spelled = Vec::new();
        for name in names.iter().map(|name| name.trim()) {
            if name.eq_ignore_ascii_case("all") {
                return Ok(Vec::new());
            }
            let found = self.names().find(|&it| it == name);
            let found = found.or_else(|| self.names().find(|it| it.eq_ignore_ascii_case(name)));
            let found = found.ok_or_else(|| error!(Input, "{}", self.unknown(name)))?;
            spelled.extend((!spelled.contains(&found)).then_some(found));
        }
        Ok(spelled)
    }

    /// The subjects with these names, in that order; all of them for no names or for `all`.
    pub(super) fn select(&self, names: &[String]) -> Result<Vec<&Subject>> {
        require!(
            self.names().next().is_some(),
            "this program has no pipelines: name their crate in it, as in `use kernels as _;`"
        );
        let called = |name| self.subjects.iter().filter(move |subject| subject.name() == name);
        Ok(match &self.spelled(names)?[..] {
            [] => self.subjects.iter().collect(),
            names => names.iter().copied().flat_map(called).collect(),
        })
    }

    /// Says what is left out of the operations that were asked for by name.
    pub(super) fn note_left_out(
        &self,
        names: &[String],
        wanted: &[Precision],
        has_work: impl Fn(&str) -> bool,
    ) -> Result<()> {
        for name in self.spelled(names)? {
            let subjects = self.subjects.iter().filter(|subject| subject.name() == name);
            let own: Vec<Precision> = subjects.flat_map(Subject::precisions).collect();
            let missing = wanted.iter().filter(|it| !own.is_empty() && !own.contains(it));
            match &missing.map(|precision| precision.name()).collect::<Vec<_>>()[..] {
                [] if has_work(name) => {}
                [] => note!(
                    "note: `{name}` is left out, as it does not run in that style or shape on this back end"
                ),
                missing => note!(
                    "note: `{name}` is left out in {}, which it is not compiled in",
                    missing.join(" and ")
                ),
            }
        }
        Ok(())
    }

    fn unknown(&self, name: &str) -> String {
        const MOST_TYPOS: usize = 2;
        let nearest = self.names().map(|known| (strsim::levenshtein(known, name), known));
        let (typos, nearest) = nearest.min_by_key(|&(typos, _)| typos).unwrap_or_default();
        let mut text = format!(
            "there is no operation `{name}`: the nearest is `{nearest}`, and `list` shows them all"
        );
        // The name may be one that a command of the program's own takes.
        if typos > MOST_TYPOS {
            for (command, summary, _) in &self.commands {
                text += &format!("\nSee also the command `{command}`. {summary}");
            }
        }
        text
    }

    pub(super) fn pipeline(&self, name: &str) -> Result<&'static Pipeline> {
        let found: Vec<_> =
            self.select(&[name.to_owned()])?.into_iter().filter_map(Subject::pipeline).collect();
        match found[..] {
            [only] => Ok(only),
            [] => Err(error!(
                Input,
                "`{name}` is a hand-written pair or kernel, and this command takes a pipeline: `list` shows them"
            )),
            _ => Err(error!(
                Input,
                "`{name}` stands for {} pipelines, and this command takes one: give it a name of its own",
                found.len()
            )),
        }
    }
}

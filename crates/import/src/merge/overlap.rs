//! Whether two arrays with different names may be one.

use std::collections::HashMap;

use crate::{
    ir::{Declared, Language},
    project::Found,
    tokens::words,
    walk::{Action, Log, Value},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Relation {
    Apart,
    /// Nothing shows that they overlap, and nothing rules it out.
    Unproven,
    /// Something shows that they may.
    Suspect(String),
}

/// Each function's calls: their places and their arguments.
pub(crate) type Callers = HashMap<usize, Vec<(String, Vec<Value>)>>;

/// A host function that launches kernels.
#[derive(Clone, Copy)]
pub(crate) struct Host<'a> {
    pub found: Found<'a>,
    pub log: &'a Log<'a>,
    pub callers: &'a Callers,
}

fn origin(root: &str) -> &str {
    root.split(':').next().unwrap_or(root)
}

impl Host<'_> {
    pub fn is_rust(&self) -> bool {
        self.found.file.language == Language::Rust
    }

    /// The two roots differ.
    pub fn relation(&self, first: &str, second: &str) -> Relation {
        let escapes = |root: &str| {
            self.log
                .events
                .iter()
                .any(|it| matches!(&it.action, Action::Use(it, true) if it == root))
        };
        let is_own = |root: &str| {
            self.parameter(root).is_some_and(|(_, it)| match self.is_rust() {
                true => {
                    let is_raw = ["Pointer", "Ptr"].iter().any(|word| it.ty.name.contains(word));
                    !(is_raw || it.ty.is_const && it.ty.name.starts_with("Device"))
                }
                false => it.ty.is_restrict,
            })
        };
        let holds = |outer: &str, inner: &str| {
            inner
                .strip_prefix("outside:")
                .and_then(|it| it.strip_prefix(outer))
                .is_some_and(|it| it.starts_with('.'))
        };
        match (origin(first), origin(second)) {
            ("null" | "fixed" | "text" | "stack", _)
            | (_, "null" | "fixed" | "text" | "stack")
            | ("new", "new" | "parameter" | "global")
            | ("parameter" | "global", "new")
            | ("global", "global") => Relation::Apart,
            ("unclear", _) | (_, "unclear") => {
                Relation::Suspect("what one of them points at depends on the path taken".into())
            }
            ("parameter", "parameter") if is_own(first) || is_own(second) => {
                self.by_callers(first, second, Relation::Apart)
            }
            ("parameter", "parameter") => self.by_callers(first, second, Relation::Unproven),
            _ if self.is_rust() && !holds(first, second) && !holds(second, first) => {
                Relation::Apart
            }
            ("new", _) if !escapes(first) => Relation::Apart,
            (_, "new") if !escapes(second) => Relation::Apart,
            _ => Relation::Unproven,
        }
    }

    fn parameter(&self, root: &str) -> Option<(usize, &Declared)> {
        let index = root.strip_prefix("parameter:")?.parse().ok()?;
        Some((index, self.found.function.parameters.get(index)?))
    }

    fn by_callers(&self, first: &str, second: &str, otherwise: Relation) -> Relation {
        let calls = self
            .callers
            .get(&(std::ptr::from_ref(self.found.function) as usize))
            .map_or(&[][..], Vec::as_slice);
        let (Some((first, _)), Some((second, _))) = (self.parameter(first), self.parameter(second))
        else {
            return otherwise;
        };
        let roots = |values: &[Value]| [first, second].map(|it| values[it].pointer(&1.into()).root);
        let may_be_one = |[a, b]: [String; 2]| {
            a == b && origin(&a) != "null" || [a, b].iter().any(|it| origin(it) == "unclear")
        };
        if let Some((place, _)) = calls.iter().find(|(_, values)| may_be_one(roots(values))) {
            return Relation::Suspect(format!("the call at {place} may pass one array for both"));
        }
        // Only then are all its callers in sight.
        let is_closed = self.found.function.is_private
            || self.found.file.contents.functions.iter().any(|it| it.name == "main");
        let bodies =
            self.found.file.contents.functions.iter().map(|it| self.found.file.at(it.body_span));
        let is_only_called =
            bodies.flat_map(words).filter(|it| *it == self.found.function.name).count()
                <= calls.len();
        let are_apart =
            calls.iter().all(|(_, values)| roots(values).iter().all(|it| origin(it) == "new"));
        if is_closed && is_only_called && !calls.is_empty() && are_apart {
            Relation::Apart
        } else {
            otherwise
        }
    }
}

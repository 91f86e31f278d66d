//! The template parameters of a merged kernel, and the stages' arguments within it.

use super::rewrite::bracketed;
use crate::{
    cuda::types,
    merge::{Merge, stage::Stage},
    tokens::words,
};

/// What stands before a template parameter's name: `typename`, `int` and so on.
pub(crate) fn kind<'a>(stage: &Stage<'a>, parameter: &str) -> &'a str {
    let own = stage.kernel.function.templates.iter().find(|it| it.0 == parameter);
    let text =
        own.map_or("", |it| stage.kernel.file.at(it.1)).split('=').next().unwrap_or_default();
    text.trim().strip_suffix(parameter).unwrap_or(text).trim()
}

/// Each with its kind. A name in a template argument may be local to the host's function, so it is passed on.
pub(super) fn parameters<'a>(merge: &Merge<'a>) -> Result<Vec<(&'a str, &'a str)>, String> {
    let (host, mut all) = (merge.host.found, Vec::new());
    for stage in merge.stages.iter().filter(|_| !merge.host.is_rust()) {
        for (parameter, _) in &stage.kernel.function.templates {
            let value = &*stage.templates[parameter];
            let is_global = |word: &str| {
                types::is_builtin(word)
                    || ["true", "false"].contains(&word)
                    || host.file.defined.contains(word)
            };
            for word in words(value).filter(|it| !is_global(it) && !value.contains("::")) {
                let hosts = host
                    .function
                    .templates
                    .iter()
                    .find(|it| it.0 == word)
                    .and_then(|it| host.file.at(it.1).split(word).next());
                let kind = hosts
                    .filter(|_| word != value)
                    .map(str::trim)
                    .or((word == value).then(|| kind(stage, parameter)));
                let kind = kind.ok_or_else(|| {
                    format!(
                        "the template argument `{value}` ({}) is not understood",
                        host.file.place(stage.span.start)
                    )
                })?;
                all.extend(all.iter().all(|it: &(&str, _)| it.0 != word).then_some((word, kind)));
            }
        }
    }
    Ok(all)
}

/// A stage's template argument, in a form that can stand wherever its parameter did, as in `T(0)`.
pub(super) fn argument(stage: &Stage, parameter: &str) -> String {
    let value = &stage.templates[parameter];
    match (types::scalar(value), kind(stage, parameter)) {
        (Some((rust, _)), _) if value.contains(' ') => {
            format!("::{}int{}_t", if rust.starts_with('u') { "u" } else { "" }, &rust[1..])
        }
        (_, "typename" | "class") => value.clone(),
        (_, "int") if value.parse::<u32>().is_ok() => value.clone(),
        (_, kind) => format!("(({kind}){})", bracketed(value)),
    }
}

//! Whether a kernel's text means, where the merged kernel goes, what it meant where it was.

use std::ptr;

use crate::{
    ir::File,
    merge::{Merge, stage::Stage},
    project::Project,
    tokens::words,
};

/// The headers that nvcc does not include by itself, and that kernels use.
const HEADERS: [&str; 8] = [
    "cuda_fp",
    "cuda_bf",
    "curand",
    "cuComplex",
    "cooperative_groups",
    "math_constants",
    "cfloat",
    "float.h",
];

pub(super) fn check(project: &Project, merge: &Merge) -> Result<(), String> {
    let host = merge.host.found;
    for stage in &merge.stages {
        let (name, place) =
            (stage.name(), stage.kernel.file.place(stage.kernel.function.item.start));
        let mut own =
            words(stage.kernel.file.at(stage.kernel.function.item)).filter(|it| *it != name);
        let is_moved = host.function.namespace != stage.kernel.function.namespace;
        let namespaces = |word: &str| {
            let items = project.visible(host.file).flat_map(|it| &it.contents.items);
            let mut all: Vec<_> = items
                .filter(|it| it.names.iter().any(|it| it == word))
                .map(|it| &it.namespace)
                .collect();
            all.dedup();
            all.len()
        };
        let is_local =
            |word: &str| stage.changes(stage.kernel.function.body_span).any(|it| it == word);
        let differs = |word: &&str| {
            [host.file, stage.kernel.file].iter().any(|it| it.redefined.contains(*word))
                || is_local(word) && host.file.defined.contains(*word)
                || is_moved && namespaces(word) > 1
        };
        if let Some(word) = own.find(differs) {
            return Err(format!(
                "`{word}` may mean something else in `{name}` ({place}) than where it is launched"
            ));
        }
        if let Some(needed) = unseen(project, host.file, stage) {
            return Err(format!(
                "`{name}` ({place}) needs `{needed}`, which {} does not include",
                host.file.path.display()
            ));
        }
    }
    Ok(())
}

/// Something that a kernel in another file needs, and that `file` lacks.
fn unseen<'a>(project: &'a Project, file: &'a File, stage: &Stage<'a>) -> Option<&'a str> {
    let home = stage.kernel.file;
    let others: Vec<&File> =
        project.visible(home).filter(|it| !ptr::eq(*it, file) && !project.sees(file, it)).collect();
    let value = |of: &'a File, word: &str| of.macros.iter().find(|it| it.0 == word);
    let is_its_own = |word: &&str| {
        let is_item = others
            .iter()
            .flat_map(|it| &it.contents.items)
            .any(|it| it.names.iter().any(|it| it == word));
        *word != stage.name()
            && (is_item
                || !others.is_empty()
                    && value(home, word).is_some()
                    && value(home, word) != value(file, word))
    };
    let is_missing = |header: &&String| {
        HEADERS.iter().any(|it| header.starts_with(it))
            && project.visible(file).all(|it| !it.includes.contains(header))
    };
    let header = || others.iter().flat_map(|it| &it.includes).find(is_missing).map(String::as_str);
    words(home.at(stage.kernel.function.item)).find(is_its_own).or_else(header)
}

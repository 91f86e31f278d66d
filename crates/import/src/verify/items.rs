//! The part of a program that some kernels need.

use std::{collections::HashSet, ptr};

use crate::{
    ir::{File, Item, Language},
    merge::Merge,
    project::Project,
    tokens::words,
};

/// The files that the stages see, each after those that it includes.
pub(super) fn files<'a>(project: &'a Project, merge: &Merge<'a>) -> Vec<&'a File> {
    let mut all: Vec<&File> = Vec::new();
    let own = merge
        .stages
        .iter()
        .map(|it| it.kernel.file)
        .chain((!merge.host.is_rust()).then_some(merge.host.found.file));
    for file in own.flat_map(|it| project.visible(it)) {
        all.extend(all.iter().all(|it| !ptr::eq(*it, file)).then_some(file));
    }
    all
}

/// The stages' kernels and all that they name, in the order of the source.
pub(super) fn needed<'a>(project: &'a Project, merge: &Merge<'a>) -> Vec<(&'a File, &'a Item)> {
    let files = files(project, merge);
    let all: Vec<_> = files
        .iter()
        .flat_map(|&file| file.contents.items.iter().map(move |it| (file, it)))
        .filter(|(file, it)| is_for_device(file, it))
        .collect();
    let templates =
        merge.stages.iter().flat_map(|it| it.templates.values()).flat_map(|it| words(it));
    let mut names: HashSet<&str> =
        merge.stages.iter().map(|it| it.name()).chain(templates).collect();
    loop {
        let found: Vec<_> = all
            .iter()
            .copied()
            .filter(|(_, it)| it.names.iter().any(|name| names.contains(&**name)))
            .collect();
        let count = names.len();
        names.extend(found.iter().flat_map(|(file, it)| words(file.at(it.span))));
        if names.len() == count {
            return found;
        }
    }
}

/// A kernel's variable may share its name with something of the host's.
fn is_for_device(file: &File, item: &Item) -> bool {
    let text = file.at(item.span);
    let head = text.split(['{', '=']).next().unwrap_or(text);
    let has = |wanted: &[&str]| words(head).any(|it| wanted.contains(&it));
    match file.language {
        Language::Rust => item.names != ["use"] && !text.contains("launch"),
        Language::Cuda => {
            has(&["__device__", "__global__", "__constant__", "constexpr"])
                || !head.contains('(')
                    && has(&["const", "struct", "class", "enum", "typedef", "using"])
                    && !text.contains("<<<")
        }
    }
}

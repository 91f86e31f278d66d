//! Starts a user's project.

use std::{collections::BTreeMap, ffi::OsString};

use anyhow::{Context, Result};
pub use kfuse_project::Project;

use crate::Usage;

/// The project that `DIR [--git URL] [--python]` asks for, in any order.
pub fn parse(arguments: &[OsString]) -> Option<Project<'_>> {
    let (mut words, mut folder, mut git, mut has_python) = (arguments.iter(), None, None, false);
    while let Some(word) = words.next() {
        match word.to_str() {
            Some("--python") => has_python = true,
            Some("--git") if git.is_none() => git = Some(words.next()?.to_str()?),
            _ if folder.is_none() => folder = Some(word.as_ref()),
            _ => return None,
        }
    }
    Some(Project { folder: folder?, git, has_python })
}

pub fn run(project: Project) -> Result<()> {
    let shown = project.folder.display();
    project.require_free().map_err(Usage)?;
    let outcome = project.write(project.folder, BTreeMap::new());
    outcome.with_context(|| Usage(format!("cannot write {shown}")))?;
    println!("Made {shown}. Its README.md says what to try.");
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn options_stand_anywhere() {
        let words = ["--python", "here", "--git", "url"].map(Into::into);
        let expected =
            super::Project { folder: "here".as_ref(), git: Some("url"), has_python: true };
        assert_eq!(super::parse(&words), Some(expected));
        assert_eq!(super::parse(&words[..3]), None);
    }
}

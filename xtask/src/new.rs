//! Starts a user's project from `template/`.

use std::{collections::BTreeMap, ffi::OsString, fs, path::Path};

use anyhow::{Context, Result, ensure};

use crate::{Usage, cargo::root};

/// Each file's place in the project, and its text.
const FILES: &[(&str, &str)] = &[
    (".cargo/config.toml", include_str!("../template/config.toml")),
    (".gitignore", "/target\n/results\n"),
    ("Cargo.toml", include_str!("../template/Cargo.toml.in")),
    ("README.md", include_str!("../template/README.md")),
    ("rust-toolchain.toml", include_str!("../../rust-toolchain.toml")),
    ("kernels/Cargo.toml", include_str!("../template/kernels/Cargo.toml.in")),
    ("kernels/src/lib.rs", include_str!("../template/kernels/src/lib.rs")),
    ("host/Cargo.toml", include_str!("../template/host/Cargo.toml.in")),
    ("host/build.rs", include_str!("../template/host/build.rs")),
    ("host/src/main.rs", include_str!("../template/host/src/main.rs")),
    ("host/tests/kernels.rs", include_str!("../template/host/tests/kernels.rs")),
];

/// What `--python` adds. A file that is listed twice has both texts.
const PYTHON_FILES: &[(&str, &str)] = &[
    ("README.md", include_str!("../template/python/README.md")),
    ("pyproject.toml", include_str!("../template/python/pyproject.toml")),
    ("python/Cargo.toml", include_str!("../template/python/Cargo.toml.in")),
    ("python/build.rs", include_str!("../template/host/build.rs")),
    ("python/src/lib.rs", include_str!("../template/python/src/lib.rs")),
];

/// Words that no module can be named after: Rust's and Python's keywords, and what the binding imports.
const RESERVED: &str = "and as assert async await break class const continue crate def del dyn elif \
    else enum except extern false finally fn for from gen global if impl import in is lambda let loop \
    match mod move mut nonlocal not or pass pub raise ref return self static struct super trait true \
    try type unsafe use where while with yield cupy jax numpy torch";

#[derive(Debug, PartialEq)]
pub struct Project<'a> {
    pub folder: &'a Path,
    /// The repository that it depends on, in place of this checkout.
    pub git: Option<&'a str>,
    pub has_python: bool,
}

impl<'a> Project<'a> {
    /// The project that `DIR [--git URL] [--python]` asks for, in any order.
    pub fn parse(arguments: &'a [OsString]) -> Option<Self> {
        let (mut words, mut folder, mut git, mut has_python) =
            (arguments.iter(), None, None, false);
        while let Some(word) = words.next() {
            match word.to_str() {
                Some("--python") => has_python = true,
                Some("--git") if git.is_none() => git = Some(words.next()?.to_str()?),
                _ if folder.is_none() => folder = Some(word.as_ref()),
                _ => return None,
            }
        }
        Some(Self { folder: folder?, git, has_python })
    }
}

pub fn run(Project { folder, git, has_python }: Project) -> Result<()> {
    let is_free =
        fs::read_dir(folder).map_or(!folder.exists(), |mut entries| entries.next().is_none());
    ensure!(is_free, Usage(format!("{} is in use: name a new or empty folder", folder.display())));
    let name = package_name(&std::path::absolute(folder)?);
    let source = |crate_folder: &str| match git {
        Some(url) => format!("git = {}", serde_json::Value::from(url)),
        None => format!(
            "path = {}",
            serde_json::Value::from(root().join(crate_folder).to_string_lossy())
        ),
    };
    // The lock file gives the project the versions that kfuse is tested with.
    let lock = fs::read_to_string(root().join("Cargo.lock"))?;
    let mut files = BTreeMap::from([("Cargo.lock", lock)]);
    for &(place, text) in FILES.iter().chain(PYTHON_FILES.iter().filter(|_| has_python)) {
        files.entry(place).or_default().push_str(text);
    }
    for (place, text) in files {
        let text = text
            .replace("@NAME@", &name)
            .replace("@MODULE@", &module_name(&name))
            .replace("@MEMBERS@", if has_python { r#", "python""# } else { "" })
            .replace("@KFUSE@", &source("crates/kfuse"))
            .replace("@CORE@", &source("crates/core"))
            .replace("@BUILDER@", &source("crates/builder"))
            .replace("@PYTHON@", &source("bindings/python"));
        let path = folder.join(place);
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::write(&path, text))
            .with_context(|| Usage(format!("cannot write {}", path.display())))?;
    }
    println!("Made {}. Its README.md says what to try.", folder.display());
    Ok(())
}

/// The folder's name, made into one that cargo takes and that no dependency has.
fn package_name(folder: &Path) -> String {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let name: String = name
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' })
        .collect();
    let is_taken =
        ["kernels", "kfuse", "test", "build", "deps", "examples", "incremental"].contains(&&*name);
    if is_taken || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        format!("my-{name}")
    } else {
        name
    }
}

fn module_name(package: &str) -> String {
    let prefix = if RESERVED.split(' ').any(|it| it == package) { "my_" } else { "" };
    format!("{prefix}{}", package.replace('-', "_"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn options_stand_anywhere_and_a_module_has_a_name_that_imports() {
        let words = ["--python", "here", "--git", "url"].map(Into::into);
        let expected =
            super::Project { folder: "here".as_ref(), git: Some("url"), has_python: true };
        assert_eq!(super::Project::parse(&words), Some(expected));
        assert_eq!(super::Project::parse(&words[..3]), None);
        assert_eq!(["my-kernels", "torch"].map(super::module_name), ["my_kernels", "my_torch"]);
    }

    #[test]
    fn any_folder_gives_a_name_that_cargo_takes() {
        let names =
            ["My Kernels", "3d", "kernels"].map(|folder| super::package_name(folder.as_ref()));
        assert_eq!(names, ["my-kernels", "my-3d", "my-kernels"]);
    }
}

//! A user's project, from `template/`. Programs do not use this crate, and it may change in any release.
#![forbid(unsafe_code)]

use std::{collections::BTreeMap, fs, io, path::Path};

/// Each file's place in the project, and its text.
const FILES: &[(&str, &str)] = &[
    (".cargo/config.toml", include_str!("../template/config.toml")),
    (".gitignore", "/target\n/results\n"),
    // The lock file gives the project the versions that kfuse is tested with.
    ("Cargo.lock", include_str!("../../../Cargo.lock")),
    ("Cargo.toml", include_str!("../template/Cargo.toml.in")),
    ("README.md", include_str!("../template/README.md")),
    ("rust-toolchain.toml", include_str!("../../../rust-toolchain.toml")),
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

/// What to make.
#[derive(Debug, PartialEq)]
pub struct Project<'a> {
    /// Where it will be, which also gives it its name.
    pub folder: &'a Path,
    /// The repository that it depends on, in place of this checkout.
    pub git: Option<&'a str>,
    /// Whether `pip install .` makes it a module.
    pub has_python: bool,
}

impl Project<'_> {
    /// Refuses a folder that holds anything.
    pub fn require_free(&self) -> Result<(), String> {
        let entries = fs::read_dir(self.folder);
        match entries.map_or(!self.folder.exists(), |mut entries| entries.next().is_none()) {
            true => Ok(()),
            false => {
                Err(format!("{} is in use: name a new or empty folder", self.folder.display()))
            }
        }
    }

    /// Writes it in `folder`. Its `own` files replace the template's, and an empty one is left out.
    pub fn write(&self, folder: &Path, own: BTreeMap<String, String>) -> io::Result<()> {
        let name = package_name(&std::path::absolute(self.folder)?);
        let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
        let source =
            |crate_folder: &str| match (self.git, checkout.unwrap_or(folder).join(crate_folder)) {
                (Some(url), _) => format!("git = {}", serde_json::Value::from(url)),
                (None, path) => {
                    format!("path = {}", serde_json::Value::from(path.to_string_lossy()))
                }
            };
        let mut files = BTreeMap::<String, String>::new();
        for &(place, text) in FILES.iter().chain(PYTHON_FILES.iter().filter(|_| self.has_python)) {
            files.entry(place.into()).or_default().push_str(text);
        }
        files.extend(own);
        for (place, text) in files.into_iter().filter(|file| !file.1.is_empty()) {
            let text = text
                .replace("@NAME@", &name)
                .replace("@MODULE@", &module_name(&name))
                .replace("@MEMBERS@", if self.has_python { r#", "python""# } else { "" })
                .replace("@KFUSE@", &source("crates/kfuse"))
                .replace("@CORE@", &source("crates/core"))
                .replace("@BUILDER@", &source("crates/builder"))
                .replace("@PYTHON@", &source("bindings/python"));
            let path = folder.join(place);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::write(&path, text)?;
        }
        Ok(())
    }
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
    fn any_folder_gives_names_that_cargo_and_python_take() {
        let names =
            ["My Kernels", "3d", "kernels"].map(|folder| super::package_name(folder.as_ref()));
        assert_eq!(names, ["my-kernels", "my-3d", "my-kernels"]);
        assert_eq!(["my-kernels", "torch"].map(super::module_name), ["my_kernels", "my_torch"]);
    }
}

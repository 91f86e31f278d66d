//! Starts a user's project from `template/`.

use std::{fs, path::Path};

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

/// The project depends on this checkout, or on the repository at `git`.
pub fn run(folder: &Path, git: Option<&str>) -> Result<()> {
    let is_free =
        fs::read_dir(folder).map_or(!folder.exists(), |mut entries| entries.next().is_none());
    ensure!(is_free, Usage(format!("{} is in use: name a new or empty folder", folder.display())));
    let name = package_name(&std::path::absolute(folder)?);
    let source = |crate_folder: &str| match git {
        Some(url) => format!("git = {}", serde_json::Value::from(url)),
        None => format!(
            "path = {}",
            serde_json::Value::from(root().join("crates").join(crate_folder).to_string_lossy())
        ),
    };
    // The lock file gives the project the versions that kfuse is tested with.
    let lock = fs::read_to_string(root().join("Cargo.lock"))?;
    for &(place, text) in FILES.iter().chain(&[("Cargo.lock", &*lock)]) {
        let text = text
            .replace("@NAME@", &name)
            .replace("@KFUSE@", &source("kfuse"))
            .replace("@CORE@", &source("core"))
            .replace("@BUILDER@", &source("builder"));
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

#[cfg(test)]
mod tests {
    #[test]
    fn any_folder_gives_a_name_that_cargo_takes() {
        let names =
            ["My Kernels", "3d", "kernels"].map(|folder| super::package_name(folder.as_ref()));
        assert_eq!(names, ["my-kernels", "my-3d", "my-kernels"]);
    }
}

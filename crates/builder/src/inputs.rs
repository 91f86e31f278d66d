//! Tells the outer cargo what the GPU build read, so that a change to any of it starts another.

use std::{fs, path::Path};

use serde_json::Value;

use crate::{Context, Error, places::watch};

/// Watches the files that cargo lists in `dep_info`.
pub(crate) fn watch_sources(dep_info: &Path, cache: &Path) -> Result<(), Error> {
    for source in dependencies(&fs::read_to_string(dep_info).context("read", dep_info)?) {
        // The build writes in the cache itself, so watching that would always ask for another build.
        if !Path::new(&source).starts_with(cache) {
            watch(source.as_ref());
        }
    }
    Ok(())
}

/// Watches the variables that a crate reads by `env!`, which rustc lists in `dep_info`.
pub(crate) fn watch_variables(dep_info: &Path) -> Result<(), Error> {
    let rules = fs::read_to_string(dep_info).context("read", dep_info)?;
    let variables = rules.lines().filter_map(|line| line.strip_prefix("# env-dep:"));
    for name in variables.filter_map(|variable| variable.split('=').next()) {
        println!("cargo::rerun-if-env-changed={name}");
    }
    Ok(())
}

/// Watches the variables that the build scripts of the GPU build watch.
pub(crate) fn watch_build_scripts(messages: &[Value]) -> Result<(), Error> {
    for folder in messages.iter().filter_map(|message| message["out_dir"].as_str()) {
        let path = Path::new(folder).with_file_name("output");
        let printed = fs::read(&path).context("read", &path)?;
        for line in String::from_utf8_lossy(&printed).lines() {
            if let Some((_, name)) = line.split_once(":rerun-if-env-changed=") {
                println!("cargo::rerun-if-env-changed={name}");
            }
        }
    }
    Ok(())
}

/// The files after the colon of a Makefile rule, in which a space is escaped.
fn dependencies(rule: &str) -> Vec<String> {
    let files = rule.split_once(": ").map_or("", |(_, files)| files).replace("\\ ", "\0");
    files.split_whitespace().map(|file| file.replace('\0', " ")).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_source_path_may_hold_spaces() {
        let files = super::dependencies("lib.a: /my\\ project/lib.rs /other.rs\n");
        assert_eq!(files, ["/my project/lib.rs", "/other.rs"]);
    }
}

//! The command `suggest`. Its rules are tested in `crates/import`.

mod cu_files;
mod rust;

use std::{fs, path::Path};

use serde_json::Value;

use crate::program::kfuse;

fn write(folder: &Path, files: &[(&str, &str)]) {
    files.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
}

/// The chains that `suggest` prints as JSON.
fn chains(folder: &Path, arguments: &str) -> Vec<Value> {
    let printed = kfuse(folder, &format!("suggest {arguments} --json")).assert(0, &[]).stdout;
    serde_json::from_value(serde_json::from_str::<Value>(&printed).unwrap()["chains"].take())
        .unwrap()
}

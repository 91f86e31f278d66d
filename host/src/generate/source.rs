//! Where a model's files are: in a folder, or on the hub.

use std::{fs, path::PathBuf};

use kfuse::{Error, Result};
use serde::de::DeserializeOwned;

use crate::{bad_input, hub};

pub(super) struct Source(pub String);

impl Source {
    /// The file's path, unless the model has no such file.
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        let (name, folder) = (&self.0, PathBuf::from(&self.0));
        if folder.is_dir() {
            return Ok(Some(folder.join(file)).filter(|path| path.exists()));
        }
        if folder.exists() || name.split('/').count() != 2 || name.starts_with(['.', '/']) {
            return Err(bad_input(format!(
                "{name} is no folder: name the folder that holds config.json, or a model on the hub as OWNER/NAME"
            )));
        }
        match hub::download(name, file) {
            Ok(path) => Ok(Some(path)),
            Err(failure) if failure.is_absent => Ok(None),
            Err(hub::Failure { cause, .. }) => Err(bad_input(format!(
                "{name} is no folder, and the download of its {file} failed: {cause}; check the name, and try again"
            ))),
        }
    }

    pub fn need(&self, file: &str) -> Result<PathBuf> {
        self.find(file)?.ok_or_else(|| {
            bad_input(format!("{} has no {file}: give a model as `transformers` saves it", self.0))
        })
    }

    pub fn json<T: DeserializeOwned + Default>(&self, file: &str) -> Result<T> {
        self.find(file)?.map_or(Ok(T::default()), parse)
    }
}

pub(super) fn text(path: &PathBuf) -> Result<String> {
    let bytes = fs::read(path).map_err(|cause| damaged(path, cause))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

pub(super) fn parse<T: DeserializeOwned>(path: PathBuf) -> Result<T> {
    serde_json::from_str(&text(&path)?).map_err(|cause| damaged(&path, cause))
}

pub(super) fn damaged(path: &std::path::Path, cause: impl std::fmt::Display) -> Error {
    bad_input(format!(
        "cannot read {}: {cause}; if it was downloaded, delete it and download it again",
        path.display()
    ))
}

//! Files from the Hugging Face hub, in the cache that its other clients share.

use std::path::{Path, PathBuf};

use kfuse::Result;

use crate::bad_input;

/// What `read` makes of `file` of `repository`, which is downloaded if the cache lacks it.
pub(crate) fn read<T>(
    repository: &str,
    file: &str,
    read: impl Fn(&Path) -> Result<T>,
) -> Result<T> {
    let path = download(repository, file).map_err(|Failure { cause, .. }| {
        bad_input(format!(
            "the download of {repository}'s {file} failed: {cause}; try again, or use --weights FILE or --quick"
        ))
    })?;
    read(&path).map_err(|cause| {
        // The file is `REPOSITORY/snapshots/COMMIT/FILE`, and a link to data elsewhere in there.
        let folder = path.ancestors().nth(3).unwrap_or(&path).display();
        bad_input(format!("{cause}\nThe hub's cache is damaged: delete {folder}, and try again."))
    })
}

pub(crate) struct Failure {
    pub cause: String,
    /// Whether the repository, or offline the cache, simply has no such file.
    #[cfg_attr(not(feature = "generate"), expect(dead_code))]
    pub is_absent: bool,
}

#[cfg(feature = "hub")]
pub(crate) fn download(repository: &str, file: &str) -> Result<PathBuf, Failure> {
    use hf_hub::HFError::{EntryNotFound, LocalEntryNotFound};

    // These are the values that the hub's Python client takes for true.
    let offline = std::env::var("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
    let is_offline = ["1", "on", "yes", "true"].contains(&&*offline);
    let (owner, name) = repository.split_once('/').unwrap_or_default();
    let path = hf_hub::HFClientSync::new().and_then(|client| {
        client.model(owner, name).download_file().filename(file).local_files_only(is_offline).send()
    });
    path.map_err(|cause| Failure {
        is_absent: matches!(cause, EntryNotFound { .. } | LocalEntryNotFound { .. }),
        cause: cause.to_string(),
    })
}

#[cfg(not(feature = "hub"))]
pub(crate) fn download(_: &str, _: &str) -> Result<PathBuf, Failure> {
    Err(Failure {
        cause: "this program was built without the feature `hub`".into(),
        is_absent: false,
    })
}

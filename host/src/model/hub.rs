//! Files from the Hugging Face hub, in the cache that its other clients share.

use std::{
    env,
    error::Error,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use hf_hub::{Cache, CacheRepo, Repo};
use kfuse::Result;

use super::bad_input;

const MAX_BYTES: u64 = 1 << 30;

/// The path of `file` of `repository`, which is downloaded if the cache lacks it.
pub(super) fn fetch(repository: &str, file: &str) -> Result<PathBuf> {
    let home = env::var_os("HF_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".cache/huggingface")));
    let folder = env::var_os("HF_HUB_CACHE").map(PathBuf::from).or(home.map(|it| it.join("hub")));
    let folder = folder.ok_or_else(|| bad_input("there is no home folder: set HF_HOME".into()))?;
    let snapshots = folder.join(Repo::model(repository.to_owned()).folder_name()).join("snapshots");
    let cache = Cache::new(folder).model(repository.to_owned());
    if let Some(path) = cache.get(file) {
        return Ok(path);
    }
    let endpoint = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let url = format!("{}/{repository}/resolve/main/{file}", endpoint.trim_end_matches('/'));
    eprintln!("Downloading {url}");
    download(&cache, &snapshots, &url, file).map_err(|cause| {
        bad_input(format!(
            "the download of {repository}'s {file} failed: {cause}; try again, or use --weights FILE or --quick"
        ))
    })
}

/// `hf-hub`'s own download needs headers on a ranged request that mirrors of the hub leave out.
fn download(
    cache: &CacheRepo,
    snapshots: &Path,
    url: &str,
    file: &str,
) -> Result<PathBuf, Box<dyn Error>> {
    let agent = || {
        let patience = Duration::from_secs(300);
        ureq::builder().try_proxy_from_env(true).timeout_read(patience)
    };
    let about = agent().redirects(0).build().head(url).call()?;
    let is_commit = |text: &&str| text.len() == 40 && text.bytes().all(|it| it.is_ascii_hexdigit());
    let commit =
        about.header("x-repo-commit").filter(is_commit).ok_or("the hub names no commit")?;
    let folder = &snapshots.join(commit);
    let path = folder.join(file);
    fs::create_dir_all(folder)?;
    // The reader fails if the body is shorter than was announced, so a broken file is never kept.
    let mut body = agent().build().get(url).call()?.into_reader().take(MAX_BYTES);
    let mut partial = tempfile::NamedTempFile::new_in(folder)?;
    if io::copy(&mut body, &mut partial)? == MAX_BYTES {
        return Err("it is over 1 GiB".into());
    }
    partial.persist(&path)?;
    cache.create_ref(commit)?;
    Ok(path)
}

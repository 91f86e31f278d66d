//! The folder that holds tuning caches and profiles, and the care that its files need.

use std::{
    env,
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Result, error};

/// Far above any real cache: an entry is about 200 bytes.
const MAX_BYTES: u64 = 64 << 20;

/// `KFUSE_HOME`, or else `kfuse` in the user's cache folder.
pub(super) fn path(folder: &str, name: &str) -> PathBuf {
    let variable =
        |name: &str| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let home = variable("KFUSE_HOME").unwrap_or_else(|| cache().unwrap_or_default().join("kfuse"));
    let name: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    home.join(folder).join(format!("{name}.json"))
}

/// Reads a file of at most `format`; an error says what is wrong with it.
pub(super) fn read<T: DeserializeOwned>(path: &Path, format: u32) -> Result<Option<T>, String> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let mut text = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut text)) {
        Err(cause)
            if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            return Ok(None);
        }
        outcome => outcome.map_err(|cause| format!("cannot be read ({cause})"))?,
    };
    let (text, ..) = encoding_rs::UTF_8.decode(&text);
    let damaged = |cause| format!("is damaged ({cause})");
    let found = serde_json::from_str::<Header>(&text).map_err(damaged)?.format;
    if found > format {
        return Err(format!("is from a newer kfuse (format {found})"));
    }
    serde_json::from_str(&text).map(Some).map_err(damaged)
}

/// Moves an unusable file out of the way, and keeps it.
pub(super) fn set_aside(path: &Path, why: &str, remedy: &str) {
    let names = (1..).map(|number| path.with_extension(format!("{number}.aside")));
    let aside = names
        .take(1000)
        .find(|name| !name.exists())
        .unwrap_or_else(|| path.with_extension("aside"));
    let moved = fs::rename(path, &aside)
        .map_or("it is ignored".into(), |()| format!("it is now {}", aside.display()));
    crate::note!("kfuse: warning: {} {why}, so {moved}; {remedy}", path.display());
}

/// Holds off other writers of `path` until it is dropped, or the process dies.
pub(super) fn lock(path: &Path) -> Result<File> {
    let open = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let file = File::create(path.with_extension("lock"))?;
        file.lock().map(|()| file)
    };
    open().map_err(|cause| unwritable(path, &cause))
}

/// Replaces `path` in one step. The lock makes the partial file this process's own.
pub(super) fn write(path: &Path, _lock: &File, value: &impl Serialize) -> Result<()> {
    // A link stays a link.
    let path = &fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let partial = path.with_extension("partial");
    let write = || {
        let mut file = File::create(&partial)?;
        file.write_all(&serde_json::to_vec_pretty(value)?)?;
        file.sync_all()?;
        fs::rename(&partial, path)
    };
    write().map_err(|cause| unwritable(path, &cause))
}

fn unwritable(path: &Path, cause: &io::Error) -> crate::Error {
    error!(
        Input,
        "cannot write {}: {cause}; set KFUSE_HOME to a folder that you can write",
        path.display()
    )
}

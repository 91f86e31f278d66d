//! Writing files atomically.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use kfuse_runtime::{Result, error};

/// As many links in a row as Linux follows.
const MOST_LINKS: usize = 40;

/// Makes `folder`, and shows that files can be written there before any work is done for them.
pub(crate) fn prepare_folder(folder: &Path) -> Result<()> {
    let outcome = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    outcome.map(drop).map_err(|cause| {
        error!(
            Input,
            "cannot write in {}: {cause}; choose another folder with --out",
            folder.display()
        )
    })
}

/// Replaces the file at `path` with `parts` in one step, so that a reader or a crash never meets
/// half of it. A link is followed. A pipe or a device is written to, and stays what it is.
pub(crate) fn write_atomically(path: &Path, parts: &[&[u8]]) -> Result<()> {
    let fill = |file: &mut File| parts.iter().try_for_each(|part| file.write_all(part));
    let write = || -> io::Result<()> {
        let (old, target) = (fs::metadata(path).ok(), final_target(path)?);
        let Some(target) = target.filter(|_| old.as_ref().is_none_or(|old| old.is_file())) else {
            return fill(&mut File::options().append(true).open(path)?);
        };
        // Made as any new file is, since a temporary one would be readable by its owner alone.
        let mut file = tempfile::Builder::new()
            .prefix(".kfuse")
            .make_in(target.parent().unwrap_or(&target), |path| File::create_new(path))?;
        fill(file.as_file_mut())?;
        old.into_iter().try_for_each(|old| file.as_file().set_permissions(old.permissions()))?;
        file.as_file().sync_all()?;
        file.persist(&target).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(|cause| {
        error!(Input, "cannot write {}: {cause}; choose another place", path.display())
    })
}

/// Where the links from `path` end, whether or not a file is there; or `None` if they lead to an
/// open stream, as `/dev/stdout` does.
fn final_target(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        if path.starts_with("/proc") || path.starts_with("/dev/fd") {
            return Ok(None);
        }
        match fs::read_link(&path) {
            Ok(next) => path = path.with_file_name(next),
            Err(_) => return Ok(Some(path)),
        }
    }
    Err(io::Error::other("its links go round in a circle"))
}

//! The folder that the server keeps to.

use std::{
    env, fs, io,
    path::{Component, Path, PathBuf},
};

pub(crate) struct Folder(PathBuf);

impl Folder {
    pub fn current() -> io::Result<Self> {
        env::current_dir()?.canonicalize().map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Refuses a path that leads outside, by its links too. It need not exist yet.
    pub fn check(&self, path: &Path) -> Result<(), String> {
        let whole = self.0.join(path);
        let existing =
            whole.ancestors().find(|it| it.symlink_metadata().is_ok()).unwrap_or(&self.0);
        let climbs = whole
            .strip_prefix(existing)
            .is_ok_and(|rest| rest.components().any(|it| it == Component::ParentDir));
        match !climbs && existing.canonicalize().is_ok_and(|it| it.starts_with(&self.0)) {
            true => Ok(()),
            false => Err(format!(
                "{} is outside {}, where the server was started: name a path under that",
                path.display(),
                self.0.display()
            )),
        }
    }

    /// The same for a folder whose files are written through their links.
    pub fn check_entries(&self, path: &Path) -> Result<(), String> {
        self.check(path)?;
        fs::read_dir(self.0.join(path))
            .into_iter()
            .flatten()
            .flatten()
            .try_for_each(|it| self.check(&it.path()))
    }

    /// Where the commands keep profiles and tuned plans.
    pub fn home(&self) -> Result<PathBuf, String> {
        let home = env::var_os("KFUSE_HOME")
            .map(PathBuf::from)
            .filter(|it| self.check(it).is_ok())
            .unwrap_or(".kfuse".into());
        self.check_entries(&home).map(|()| self.0.join(home))
    }
}

//! Why a build failed.

use std::{fmt, path::Path};

/// A failed build: its cause, and what to do about it.
pub struct Error(pub(crate) String);

impl std::error::Error for Error {}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// A build script's `main` prints its error with `Debug`, so that is the readable form too.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

macro_rules! fail {
    ($($message:tt)*) => {
        return Err($crate::Error(format!($($message)*)))
    };
}

pub(crate) use fail;

pub(crate) trait Context<T> {
    fn context(self, action: &str, path: &Path) -> Result<T, Error>;
}

impl<T, E: fmt::Display> Context<T> for Result<T, E> {
    fn context(self, action: &str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error(format!("cannot {action} {}: {cause}", path.display())))
    }
}

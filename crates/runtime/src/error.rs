//! What can go wrong.

/// The result of anything in kfuse that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its message names the cause and, where there is one, the remedy.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
}

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request makes no sense: a wrong shape, name or file. Nothing was changed.
    Input,
    /// The back end cannot be used here: no GPU, an old driver, or a build without it.
    Unavailable,
    /// There is not enough memory. Nothing was changed.
    OutOfMemory,
    /// A kernel or the driver failed.
    Fault,
    /// A check found a wrong result.
    Mismatch,
}

impl Error {
    /// An error of `kind`.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into().into() }
    }

    /// Its broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// `unwrap` and `main` print errors with `Debug`, so that is the readable form too.
impl std::fmt::Debug for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.message)
    }
}

/// Makes an [`Error`] of a kind, with a formatted message.
#[doc(hidden)]
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)*))
    };
}

/// Returns an [`ErrorKind::Input`] error unless the condition holds.
#[doc(hidden)]
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::error!(Input, $($message)*));
        }
    };
}

/// Prints a line on the error stream. Unlike `eprintln!`, it does not panic if that is closed.
#[doc(hidden)]
#[macro_export]
macro_rules! note {
    ($($message:tt)*) => {{
        use ::std::io::Write as _;
        let _ = writeln!(::std::io::stderr(), $($message)*);
    }};
}

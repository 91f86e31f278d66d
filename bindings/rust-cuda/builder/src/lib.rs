//! Compiles a kernel crate that is written for rust-cuda to PTX, from a build script.
//!
//! This has the interface of rust-cuda's `cuda_builder`, but the compiler is rustc's own NVPTX back
//! end, and not `rustc_codegen_nvvm`. An option that it cannot honour has no method here.
//!
//! ```no_run
//! let out = std::path::PathBuf::from(std::env::var("OUT_DIR").unwrap());
//! cuda_builder::CudaBuilder::new("kernels").copy_to(out.join("kernels.ptx")).build().unwrap();
//! ```
#![forbid(unsafe_code)]

use std::{
    fmt, fs, io,
    path::{Path, PathBuf},
};

/// The build of one kernel crate.
#[derive(Debug)]
#[must_use = "nothing is compiled until `build` is called"]
pub struct CudaBuilder {
    folder: PathBuf,
    /// Where a copy of the PTX goes.
    pub ptx_file_copy_path: Option<PathBuf>,
    /// The oldest cards that must run it.
    pub arch: NvvmArch,
    /// Whether `a * b + c` may be rounded once.
    pub fma_contraction: bool,
}

/// Why there is no PTX.
#[derive(Debug)]
#[non_exhaustive]
pub enum CudaBuilderError {
    /// The kernel crate's folder is missing.
    CratePathDoesntExist(PathBuf),
    /// The file for `copy_to` cannot be written.
    FailedToCopyPtxFile(io::Error),
    /// The compiler's errors have been printed.
    BuildFailed,
}

macro_rules! architectures {
    ($($target:literal: $($(#[$default:meta])? $name:ident),*;)*) => {
        /// A compute capability. The PTX is for the newest of `sm_75`, `sm_80` and `sm_90` that it
        /// runs, and the driver compiles that for any later card.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[allow(missing_docs, reason = "the names say it all")]
        pub enum NvvmArch {
            $($($(#[$default])? $name,)*)*
        }

        impl NvvmArch {
            fn target(self) -> u32 {
                match self {
                    $($(Self::$name)|* => $target,)*
                }
            }
        }
    };
}

architectures! {
    75: #[default] Compute75;
    80: Compute80, Compute86, Compute87, Compute88, Compute89;
    90: Compute90, Compute90a, Compute100, Compute100f, Compute100a, Compute101, Compute101f,
        Compute101a, Compute103, Compute103f, Compute103a, Compute110, Compute110f, Compute110a,
        Compute120, Compute120f, Compute120a, Compute121, Compute121f, Compute121a;
}

impl CudaBuilder {
    /// The build of the crate in `folder`, which is relative to the calling package.
    pub fn new(folder: impl AsRef<Path>) -> Self {
        let (folder, arch) = (folder.as_ref().to_owned(), NvvmArch::default());
        Self { folder, ptx_file_copy_path: None, arch, fma_contraction: true }
    }

    /// Copies the PTX to the file `path`.
    pub fn copy_to(self, path: impl AsRef<Path>) -> Self {
        Self { ptx_file_copy_path: Some(path.as_ref().to_owned()), ..self }
    }

    /// Sets the oldest cards that must run it; by default those of compute capability 7.5.
    pub fn arch(self, arch: NvvmArch) -> Self {
        Self { arch, ..self }
    }

    /// Sets whether `a * b + c` may be rounded once, as it may by default.
    pub fn fma_contraction(self, fma_contraction: bool) -> Self {
        Self { fma_contraction, ..self }
    }

    /// Compiles the crate, and gives the path of its PTX.
    pub fn build(self) -> Result<PathBuf, CudaBuilderError> {
        if !self.folder.is_dir() {
            return Err(CudaBuilderError::CratePathDoesntExist(self.folder));
        }
        let built =
            kfuse_builder::build_module(&self.folder, self.arch.target(), self.fma_contraction);
        let module = built.map_err(|error| {
            eprintln!("{error}");
            CudaBuilderError::BuildFailed
        })?;
        let Some(copy) = self.ptx_file_copy_path else { return Ok(module) };
        fs::copy(module, &copy).map(|_| copy).map_err(CudaBuilderError::FailedToCopyPtxFile)
    }
}

impl fmt::Display for CudaBuilderError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::CratePathDoesntExist(folder) => write!(
                formatter,
                "there is no folder {}: name the kernel crate's, from the calling package",
                folder.display()
            ),
            Self::FailedToCopyPtxFile(cause) => {
                write!(formatter, "cannot copy the PTX: {cause}; give `copy_to` a file in OUT_DIR")
            }
            Self::BuildFailed => formatter.write_str("the GPU build failed: its errors are above"),
        }
    }
}

impl std::error::Error for CudaBuilderError {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_crate_is_named() {
        let error = CudaBuilder::new("no-such-kernels").build().unwrap_err();
        assert!(error.to_string().contains("no folder no-such-kernels"), "{error}");
    }

    #[test]
    fn no_architecture_gets_a_later_target_than_it_runs() {
        let architectures = [NvvmArch::default(), NvvmArch::Compute89, NvvmArch::Compute120];
        assert_eq!(architectures.map(NvvmArch::target), [75, 80, 90]);
    }
}

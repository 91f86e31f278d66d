//! The compiled kernels that a program carries.

/// A kernel crate's PTX, for each GPU generation that was built. Get it from `include_ptx!()`.
#[derive(Clone, Copy)]
pub struct Ptx {
    archives: Archives,
    /// The program's and the kernel crate's.
    name: &'static str,
    compiler: &'static str,
    hash: &'static str,
}

/// Each target's number, and its compressed modules.
type Archives = &'static [(u32, &'static [u8])];

impl Ptx {
    /// No PTX: enough for the `cpu` and `emulator` back ends.
    pub const NONE: Self = Self { archives: &[], name: "", compiler: "", hash: "" };

    /// # Safety
    /// `kfuse-builder` made this from the kernel crate that the program links.
    #[doc(hidden)]
    pub const unsafe fn new(
        (archives, [name, compiler, hash]): (Archives, [&'static str; 3]),
    ) -> Self {
        Self { archives, name, compiler, hash }
    }

    /// The generations that were built: 90 for `sm_90`.
    pub fn targets(&self) -> impl Iterator<Item = u32> {
        self.archives.iter().map(|&(target, _)| target)
    }

    pub(crate) fn name(&self) -> &'static str {
        self.name
    }

    /// The version of the compiler that made it.
    pub fn compiler(&self) -> &'static str {
        self.compiler
    }

    /// Changes whenever any kernel does.
    pub fn hash(&self) -> &'static str {
        self.hash
    }

    /// Each entry's name and module, for `target`.
    #[doc(hidden)]
    pub fn modules(&self, target: u32) -> crate::Result<Vec<(String, String)>> {
        let found = self.archives.iter().find(|&&(built, _)| built == target);
        let text = found.and_then(|&(_, archive)| {
            std::io::read_to_string(ruzstd::decoding::StreamingDecoder::new(archive).ok()?).ok()
        });
        let text = text.ok_or_else(|| {
            crate::error!(
                Unavailable,
                "no PTX for sm_{target}: rebuild with KFUSE_TARGETS=sm_{target}"
            )
        })?;
        let modules = text.split("// kfuse_entry ").filter_map(|module| module.split_once('\n'));
        Ok(modules.map(|(name, module)| (name.to_owned(), module.to_owned())).collect())
    }
}

impl std::fmt::Debug for Ptx {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "Ptx({} for {:?})", self.hash, self.targets().collect::<Vec<_>>())
    }
}

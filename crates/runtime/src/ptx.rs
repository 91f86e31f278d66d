//! The compiled kernels that a program carries.

/// A kernel crate's PTX, for each GPU generation that was built. Get it from `include_ptx!()`.
#[derive(Clone, Copy)]
pub struct Ptx {
    archives: Archives,
    /// The program's and the kernel crate's.
    name: &'static str,
    compiler: &'static str,
    hash: &'static str,
    /// The pipelines that it was cut down to, with commas between; empty if it has all.
    chosen: &'static str,
}

/// Each target's number, and its compressed modules.
type Archives = &'static [(u32, &'static [u8])];

impl Ptx {
    /// No PTX: enough for the `cpu` and `emulator` back ends.
    pub const NONE: Self = Self { archives: &[], name: "", compiler: "", hash: "", chosen: "" };

    /// # Safety
    /// `kfuse-builder` made this from the kernel crate that the program links.
    #[doc(hidden)]
    pub const unsafe fn new(
        (archives, [name, compiler, hash, chosen]): (Archives, [&'static str; 4]),
    ) -> Self {
        Self { archives, name, compiler, hash, chosen }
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

    /// The pipelines that `KFUSE_OPS` kept. There are none if it was not set, and all were kept.
    #[doc(hidden)]
    pub fn chosen(&self) -> Vec<String> {
        self.chosen.split_terminator(',').map(str::to_owned).collect()
    }

    /// Each entry's name and module, for `target`.
    #[doc(hidden)]
    pub fn modules(&self, target: u32) -> crate::Result<Vec<(String, String)>> {
        let under_each_name = |(names, module): (Vec<String>, String)| {
            let first = names[0].clone();
            names.into_iter().map(move |name| (name.clone(), module.replace(&first, &name)))
        };
        Ok(self.distinct_modules(target)?.into_iter().flat_map(under_each_name).collect())
    }

    /// Each module, after the names of the entries that it serves. Its own is the first.
    #[doc(hidden)]
    pub fn distinct_modules(&self, target: u32) -> crate::Result<Vec<(Vec<String>, String)>> {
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
        let names = |line: &str| line.split(' ').map(str::to_owned).collect();
        Ok(modules.map(|(line, module)| (names(line), module.to_owned())).collect())
    }
}

impl std::fmt::Debug for Ptx {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "Ptx({} for {:?})", self.hash, self.targets().collect::<Vec<_>>())
    }
}

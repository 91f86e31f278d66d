//! Packs the PTX that a program carries. Each kernel is a module, as the driver compiles all that it is given.

use std::{env, path::Path};

use zstd::zstd_safe::CParameter;

use crate::{
    Context, Error,
    link::{Kernel, Linked},
    places::{hash_of, write_if_changed},
};

/// Starts the line that names a module's entries. The runtime splits on it.
const SEPARATOR: &str = "// kfuse_entry ";
/// A higher level takes longer than compiling an edited pipeline does.
const QUICK_LEVEL: i32 = 9;
/// It saves nearly a quarter, and takes twenty times as long.
const SMALL_LEVEL: i32 = 16;

pub(crate) struct Archive {
    level: i32,
    /// Rust source that includes each target's file.
    targets: String,
    hashes: Vec<String>,
}

impl Archive {
    /// A program for several targets is one that travels, so its size matters more than its build's time.
    pub fn new(targets: usize) -> Self {
        let level = if targets > 1 { SMALL_LEVEL } else { QUICK_LEVEL };
        Self { level, targets: String::new(), hashes: Vec::new() }
    }

    pub fn add(&mut self, target: u32, linked: &Linked, folder: &Path) -> Result<(), Error> {
        let module = |kernel: &Kernel| {
            format!("{SEPARATOR}{}\n{}", kernel.names.join(" "), linked.module(&[kernel]))
        };
        let text: String = linked.kernels.iter().map(module).collect();
        let path = folder.join(format!("sm_{target}.ptx.zst"));
        write_if_changed(&path, compress(&text, self.level).context("compress", &path)?)?;
        self.targets += &format!("({target}, include_bytes!({path:?})), ");
        self.hashes.push(hash_of(&text));
        Ok(())
    }

    /// The argument of the runtime's `Ptx::new`, as Rust source.
    pub fn index(&self, package: &str, compiler: &str, ops: &str) -> String {
        let name = format!("{} {package}", env::var("CARGO_PKG_NAME").unwrap_or_default());
        let (targets, hash) = (&self.targets, hash_of(&self.hashes));
        format!("(&[{targets}], [{name:?}, {compiler:?}, {hash:?}, {ops:?}])")
    }
}

/// Kernels resemble others that lie far away in the archive, which a wide window finds.
fn compress(text: &str, level: i32) -> std::io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(level)?;
    compressor.set_parameter(CParameter::WindowLog(25))?;
    compressor.set_parameter(CParameter::EnableLongDistanceMatching(true))?;
    compressor.compress(text.as_bytes())
}

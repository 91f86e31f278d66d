//! What a hand-written kernel launches and takes.

use std::fmt;

use kfuse_plan::{Profile, occupancy::Limits};
use kfuse_runtime::{Described, Resources, Result, harness::Harness};
use serde::Serialize;

use crate::{check::kernel::named_sizes, output::figure};

#[derive(Debug, Serialize)]
pub(crate) struct KernelExplanation {
    kernel: &'static str,
    instance: &'static str,
    entry: &'static str,
    sizes: String,
    device: String,
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared_bytes: u32,
    /// Each array once, and one that is changed in place twice.
    bytes: usize,
    /// The time of a copy of as many bytes.
    copy_us: f64,
    registers: Option<usize>,
    local_bytes: Option<usize>,
    /// Known only from a driver, which alone counts static shared memory.
    resident_blocks: Option<usize>,
    resident_share: Option<f64>,
}

impl KernelExplanation {
    pub fn new(
        (harness, sizes): (&Harness, &[usize]),
        profile: &Profile,
        resources: &dyn Fn(&Described) -> Result<Option<Resources>>,
    ) -> Result<Self> {
        let launch @ Described { geometry, bytes, .. } = harness.describe(sizes)?;
        let (resources, is_cached) = (resources(&launch)?, bytes <= profile.cache_bytes);
        let rate = if is_cached { profile.cache_gb_per_s } else { profile.memory_gb_per_s };
        let resident_blocks = resources.and_then(|it| it.resident_blocks);
        let most = Limits::of(profile.capability).threads as f64;
        Ok(Self {
            kernel: harness.description().name,
            instance: harness.description().instance,
            entry: launch.code.entry,
            sizes: named_sizes(harness, sizes),
            device: profile.name.clone(),
            grid: geometry.grid(),
            block: geometry.block(),
            dynamic_shared_bytes: geometry.shared_bytes,
            bytes,
            copy_us: profile.kernel_us + bytes as f64 / rate / 1e3,
            registers: resources.map(|it| it.registers),
            local_bytes: resources.map(|it| it.local_bytes),
            resident_blocks,
            resident_share: resident_blocks
                .map(|it| it as f64 * f64::from(geometry.threads) / most),
        })
    }
}

impl fmt::Display for KernelExplanation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { kernel, sizes, device, bytes, dynamic_shared_bytes, .. } = self;
        let axes = |[x, y, z]: [u32; 3]| format!("{x}×{y}×{z}");
        let instance =
            if self.instance.is_empty() { "".into() } else { format!("<{}>", self.instance) };
        writeln!(out, "{kernel}{instance}, written by hand, at {sizes}, on {device}")?;
        write!(out, "  It launches {} blocks of {} threads", axes(self.grid), axes(self.block))?;
        match dynamic_shared_bytes {
            0 => writeln!(out, ".")?,
            _ => writeln!(out, ", with {dynamic_shared_bytes} bytes of dynamic shared memory.")?,
        }
        match self.registers.zip(self.local_bytes) {
            Some((registers, stack)) => {
                writeln!(out, "  A thread takes {registers} registers and {stack} bytes of stack.")?
            }
            None => writeln!(
                out,
                "  Its registers are unknown: that needs its PTX, and a GPU or ptxas."
            )?,
        }
        if let Some((blocks, share)) = self.resident_blocks.zip(self.resident_share) {
            let percent = 100.0 * share;
            writeln!(
                out,
                "  {blocks} blocks fit on a multiprocessor: {percent:.0}% of its threads."
            )?;
        }
        write!(
            out,
            "  It must move {bytes} bytes, for which a copy takes {} µs.",
            figure(self.copy_us)
        )
    }
}

//! How many blocks fit on a multiprocessor, by the limits in NVIDIA's programming guide.

/// What one multiprocessor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Resident threads.
    pub threads: usize,
    /// Resident blocks.
    pub blocks: usize,
    /// The most shared memory that one block can have.
    pub shared_bytes: usize,
    /// Shared memory that the system adds to each block's.
    reserved_bytes: usize,
    /// Shared memory is given out in multiples of this.
    shared_unit: usize,
}

/// Reads a compute capability as `86`, `8.6` or `sm_86`.
pub fn parse_capability(text: &str) -> Result<u32, String> {
    let digits = text.trim().to_lowercase().replace("sm_", "").replace('.', "");
    let capability = digits.parse().ok().filter(|capability| (75..1000).contains(capability));
    capability.ok_or_else(|| {
        format!("`{text}` is no compute capability from 7.5 on: write 8.6, 86 or sm_86")
    })
}

impl Limits {
    /// The limits at a compute capability: 86 for 8.6.
    pub fn of(capability: u32) -> Self {
        let (threads, blocks, shared_kib) = match capability {
            ..80 => (1024, 16, 64),
            80 => (2048, 32, 163),
            81..=88 => (1536, 16, 99),
            90..110 => (2048, 32, 227),
            _ => (1536, 24, 99),
        };
        let (reserved_bytes, shared_unit) = if capability < 80 { (0, 256) } else { (1024, 128) };
        Self { threads, blocks, shared_bytes: shared_kib << 10, reserved_bytes, shared_unit }
    }

    /// The resident blocks of a kernel, and what limits them.
    pub fn resident_blocks(
        &self,
        threads: usize,
        registers: usize,
        shared_bytes: usize,
    ) -> (usize, &'static str) {
        let warps = threads.div_ceil(32).max(1);
        // Each of four schedulers has 16,384 registers, given to warps 256 at a time.
        let by_registers = 4 * (16_384 / (32 * registers.max(1)).next_multiple_of(256)) / warps;
        let taken = (shared_bytes + self.reserved_bytes).max(1).next_multiple_of(self.shared_unit);
        let limits = [
            (self.threads / 32 / warps, "threads"),
            (self.blocks, "blocks"),
            (by_registers, "registers"),
            ((self.shared_bytes + self.reserved_bytes) / taken, "shared memory"),
        ];
        limits
            .into_iter()
            .reduce(|least, other| if other.0 < least.0 { other } else { least })
            .unwrap_or(limits[0])
    }
}

#[cfg(test)]
mod tests {
    use super::Limits;

    #[test]
    fn the_scarcest_resource_is_named() {
        let hopper = Limits::of(90);
        assert_eq!(hopper.resident_blocks(256, 32, 0), (8, "threads"));
        assert_eq!(hopper.resident_blocks(256, 41, 0), (5, "registers"));
        assert_eq!(hopper.resident_blocks(128, 40, 64 << 10), (3, "shared memory"));
        assert_eq!(hopper.resident_blocks(32, 16, 0), (32, "blocks"));
    }
}

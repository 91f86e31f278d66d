//! The few properties of a device from which times are predicted.

use crate::order::Machine;

/// What the cost model knows about a device. `calibrate` measures it; nothing in it is specific to
/// a pipeline.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Profile {
    /// The version of this record's format.
    pub format: u32,
    /// The card's name, as its driver gives it.
    pub name: String,
    /// `measured`, `data sheet` or `estimated`.
    pub source: String,
    /// Its compute capability: 90 for 9.0.
    pub capability: u32,
    /// Its multiprocessors.
    pub multiprocessors: usize,
    /// The size of its last-level cache.
    pub cache_bytes: usize,
    /// The rate of a kernel that copies far more than the cache holds.
    pub memory_gb_per_s: f64,
    /// The rate of one that copies within the cache.
    pub cache_gb_per_s: f64,
    /// Billions of f32 instructions a second.
    pub giga_operations_per_s: f64,
    /// The time from one launch call to the next.
    pub call_us: f64,
    /// The time of the smallest kernel, in a graph.
    pub kernel_us: f64,
    /// What each round of a reduction within a block adds to that.
    pub round_us: f64,
    /// What combining blocks adds: a fence, an atomic and a second read.
    pub atomic_us: f64,
}

/// The f32 lanes of a multiprocessor.
fn lanes(capability: u32) -> f64 {
    if matches!(capability, 75 | 80) { 64.0 } else { 128.0 }
}

impl Profile {
    /// The version that this build writes.
    pub const FORMAT: u32 = 1;

    /// A profile from what a data sheet or the driver says. Cards reach about nine tenths of their
    /// peak bandwidth, and latencies differ little between them, so those are typical figures.
    pub fn estimate(
        name: &str,
        capability: u32,
        multiprocessors: usize,
        cache_bytes: usize,
        peak_gb_per_s: f64,
    ) -> Self {
        Self {
            format: Self::FORMAT,
            name: name.to_owned(),
            source: "estimated".into(),
            capability,
            multiprocessors,
            cache_bytes,
            memory_gb_per_s: 0.9 * peak_gb_per_s,
            cache_gb_per_s: 2.0 * peak_gb_per_s,
            giga_operations_per_s: 1.5 * lanes(capability) * multiprocessors as f64,
            call_us: 2.8,
            kernel_us: if capability >= 90 { 0.7 } else { 1.5 },
            round_us: 0.4,
            atomic_us: 1.8,
        }
    }

    /// What the order of sums depends on.
    pub fn machine(&self) -> Machine {
        let Self { multiprocessors, capability, .. } = *self;
        Machine { multiprocessors, has_clusters: capability >= 90, has_wgmma: capability == 90 }
    }

    /// The time in which each f32 lane finishes one instruction.
    pub fn cycle_us(&self) -> f64 {
        lanes(self.capability) * self.multiprocessors as f64 / self.giga_operations_per_s / 1e3
    }

    /// Whether every figure is positive and finite.
    pub fn is_plausible(&self) -> bool {
        let rates = [self.memory_gb_per_s, self.cache_gb_per_s, self.giga_operations_per_s];
        let times = [self.call_us, self.kernel_us, self.round_us, self.atomic_us];
        (1..1 << 16).contains(&self.multiprocessors)
            && self.cache_bytes > 0
            && rates.iter().chain(&times).all(|figure| figure.is_finite() && *figure > 0.0)
    }
}

//! How `Plan::Auto` chooses: the stored winner if there is one, and else the cost model's plan.
//! Nothing here times anything.

mod cache;
mod profiles;
mod store;

use std::{env, sync::LazyLock};

pub use cache::{Cache, Entry};
use kfuse_plan::{Precision, Profile, Sizes, cost};
pub use profiles::{profile_named, profile_of, save_profile};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{Device, Pipeline, Plan, Shape};

/// Choices that change speed and never bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tuning {
    /// The threads in a block, where no sum's order depends on them: 64 to 512, a power of two.
    pub threads: Option<u32>,
    /// The most registers for each thread: 24 to 255.
    pub registers: Option<u32>,
}

impl Tuning {
    pub(crate) fn is_valid(self) -> bool {
        self.threads.is_none_or(|threads| [64, 128, 256, 512].contains(&threads))
            && self.registers.is_none_or(|registers| (24..=255).contains(&registers))
    }
}

/// Shapes that share a choice: the binary logarithms of their elements and of their columns.
pub type SizeClass = (u32, u32);

/// The size class of a call, from its largest shape. Columns count only where the pipeline tells them apart.
pub fn size_class(pipeline: &Pipeline, full: &[usize]) -> SizeClass {
    let columns = full.last().filter(|_| pipeline.has_columns()).copied().unwrap_or(1);
    (full.iter().product::<usize>().max(1).ilog2(), columns.max(1).ilog2())
}

fn is_set(variable: &str) -> bool {
    let value = env::var_os(variable).unwrap_or_default().to_string_lossy().to_lowercase();
    !["", "0", "false", "no", "n", "off"].contains(&value.trim())
}

/// Whether `KFUSE_UNFUSED` asks for the unfused plan everywhere.
pub(crate) fn is_rolled_back() -> bool {
    static IS_SET: LazyLock<bool> = LazyLock::new(|| is_set("KFUSE_UNFUSED"));
    *IS_SET
}

/// One device's choices so far.
#[derive(Default)]
pub(crate) struct Chooser {
    made: FxHashMap<(usize, Precision, SizeClass), (Plan, Tuning)>,
    /// Read when the first choice is made.
    known: Option<(Cache, Profile)>,
}

impl Chooser {
    #[inline]
    pub fn choose(
        &mut self,
        device: &Device,
        pipeline: &'static Pipeline,
        precision: Precision,
        full: &Shape,
        sizes: impl FnOnce() -> Sizes,
    ) -> (Plan, Tuning) {
        let class = size_class(pipeline, full);
        *self.made.entry((std::ptr::from_ref(pipeline) as usize, precision, class)).or_insert_with(
            || {
                let (cache, profile) =
                    self.known.get_or_insert_with(|| (Cache::load(device), profile_of(device)));
                let (plan, tuning, why) = decide(cache, profile, pipeline, precision, &sizes());
                if is_set("KFUSE_LOG") {
                    crate::note!(
                        "kfuse: `{}` in {precision} at {full}: the plan `{plan}`, {why}",
                        pipeline.name()
                    );
                }
                (plan, tuning)
            },
        )
    }
}

/// What `auto` runs, and why.
pub fn decide(
    cache: &Cache,
    profile: &Profile,
    pipeline: &'static Pipeline,
    precision: Precision,
    sizes: &Sizes,
) -> (Plan, Tuning, &'static str) {
    if is_rolled_back() {
        return (Plan::Unfused, Tuning::default(), "because KFUSE_UNFUSED is set");
    }
    match cache.winner(pipeline, precision, size_class(pipeline, sizes.largest())) {
        Some((plan, tuning)) => (plan, tuning, "which `tune` found fastest"),
        None => {
            let program = pipeline.program();
            let best = cost::best_plan(program, precision, sizes, profile);
            let spills = |plan| cost::must_spill(program, plan, precision);
            let why = if program.plans.iter().any(spills) && !spills(best) {
                "which the cost model expects to be fastest of those that need not spill"
            } else {
                "which the cost model expects to be fastest"
            };
            (Plan::named(&best.name), Tuning::default(), why)
        }
    }
}

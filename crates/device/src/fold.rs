//! An author's own way to combine elements.

/// The most fields in a [`Fold`].
pub const MAX_FIELDS: usize = 4;
#[cfg(not(target_arch = "nvptx64"))]
const _: () = assert!(MAX_FIELDS == kfuse_plan::Fold::Custom.state_words());

/// A small struct that stands for a run of elements, for `op::scan`, `op::fold` and `op::row_fold`.
///
/// Kernels group the runs in a fixed way of their own, and keep their order. So `combine` must be
/// associative, up to rounding, and need not commute. `check` tests that, and the identity.
pub trait Fold: Fields {
    /// A run of no elements.
    const IDENTITY: Self;

    /// This run, followed by a `later` one.
    fn combine(self, later: Self) -> Self;

    /// The value of a run.
    fn finish(self) -> f32;
}

/// A struct of up to four `f32`s, `i32`s or `u32`s, which threads can exchange. Derive this.
pub trait Fields: Copy + Send + Sync + 'static {
    #[doc(hidden)]
    const COUNT: usize;

    #[doc(hidden)]
    fn to_words(self) -> [u32; MAX_FIELDS];

    #[doc(hidden)]
    fn from_words(words: [u32; MAX_FIELDS]) -> Self;
}

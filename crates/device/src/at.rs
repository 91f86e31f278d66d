//! Where a score lies, as attention's closures see it.

/// The place of one score in `op::attention`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct At {
    /// The sequence.
    pub batch: i32,
    /// The head of the query.
    pub head: i32,
    /// The query.
    pub query: i32,
    /// The key.
    pub key: i32,
    /// How many queries each head has.
    pub queries: i32,
    /// How many keys it has.
    pub keys: i32,
}

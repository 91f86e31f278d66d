//! Steps along one axis of a dense array, which divide only at its edges.

/// An element's place, as one axis sees it.
#[derive(Clone, Copy, Debug)]
pub struct Along {
    /// The place in row-major order among this axis and the later ones.
    pub place: i64,
    /// The axis's length.
    pub length: i64,
    /// The product of the later axes' lengths.
    pub stride: i64,
}

impl Along {
    #[inline(always)]
    fn count(self) -> i64 {
        self.length * self.stride
    }

    /// The distance in elements to the one that is `by` steps on, inside the array or not.
    #[inline(always)]
    pub fn plain(self, by: i64) -> i64 {
        by.max(-self.length).min(self.length) * self.stride
    }

    /// Whether that one is inside.
    #[inline(always)]
    pub fn has(self, by: i64) -> bool {
        ((self.place + self.plain(by)) as u64) < self.count() as u64
    }

    /// The distance to it, or to the nearest one that is inside.
    #[inline(always)]
    pub fn clamped(self, by: i64) -> i64 {
        if self.has(by) {
            return self.plain(by);
        }
        let first = self.place % self.stride.max(1) - self.place;
        if by < 0 { first } else { first + self.count() - self.stride }
    }

    /// The distance to it, where the axis is a ring.
    #[inline(always)]
    pub fn wrapped(self, by: i64) -> i64 {
        let by = if by.unsigned_abs() > self.length as u64 { by % self.length.max(1) } else { by };
        self.plain(by) - if self.has(by) { 0 } else { by.signum() * self.count() }
    }
}

//! The neighbourhood that a stencil stage sees.

/// The `SIDE` × `SIDE` elements around a stage's own, as `window(x, radius, edge)` gives them.
#[derive(Clone, Copy, Debug)]
pub struct Window<T, const SIDE: usize>([[T; SIDE]; SIDE]);

impl<T: Copy, const SIDE: usize> Window<T, SIDE> {
    /// A window from its rows, top first.
    #[inline(always)]
    pub const fn new(rows: [[T; SIDE]; SIDE]) -> Self {
        Self(rows)
    }

    /// The element `down` rows below and `right` columns after the centre.
    ///
    /// # Panics
    /// If either offset is beyond the window's radius.
    #[inline(always)]
    pub fn at(&self, down: i32, right: i32) -> T {
        let radius = (SIDE / 2) as i32;
        self.0[(radius + down) as usize][(radius + right) as usize]
    }
}

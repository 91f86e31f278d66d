//! A stencil's tile, and the planes in which it keeps the values that windows read.

use core::marker::PhantomData;

use crate::{
    Element, Window,
    skeleton::{RowIndex, Space, TilesSchedule},
};

/// The columns of a plane, border included.
pub const PITCH: u32 = 128;
/// The rows of a strip, which one thread computes at once so that windows share their loads.
pub const STRIP: usize = 4;

/// The columns that a tile with a border of `margin` produces: whole 32-byte sectors of f32.
pub const fn width(margin: u32) -> u32 {
    (PITCH - 2 * margin) / 8 * 8
}

/// The size of one plane, whose cells are 32 bits.
pub const fn plane_bytes(height: u32, margin: u32) -> u32 {
    4 * PITCH * (height + 2 * margin)
}

/// Where a tile lies. Its cells are counted from the corner of its border.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// The image's first row.
    pub(crate) image: RowIndex,
    /// The image's row and column at cell (0, 0); negative where the border hangs over.
    pub(crate) top: i64,
    pub(crate) left: i64,
    /// The first and last cells that lie in the image, down and across.
    pub(crate) rows: (u32, u32),
    pub(crate) columns: (u32, u32),
    /// The rows that the tile produces, and its border.
    pub(crate) height: u32,
    pub(crate) margin: u32,
}

impl Frame {
    #[inline(always)]
    pub(crate) fn new(space: &Space, schedule: &TilesSchedule, tile: u64, margin: u32) -> Self {
        let (rest, across) = schedule.across.divide(tile);
        let (image, down) = schedule.down.divide(rest);
        let height = schedule.tile_height as u32;
        let top = (down * u64::from(height)) as i64 - i64::from(margin);
        let left = (across * u64::from(width(margin))) as i64 - i64::from(margin);
        let inside = |start: i64, length: u64, cells: u32| {
            ((-start).max(0) as u32, (length as i64 - start).min(cells.into()) as u32 - 1)
        };
        let rows = inside(top, schedule.height, height + 2 * margin);
        let columns = inside(left, space.columns, width(margin) + 2 * margin);
        Self { image: space.row(image * schedule.height), top, left, rows, columns, height, margin }
    }

    /// Whether the whole tile, border included, lies in the image.
    #[inline(always)]
    pub(crate) fn is_interior(&self) -> bool {
        let border = 2 * self.margin - 1;
        self.rows == (0, self.height + border) && self.columns == (0, width(self.margin) + border)
    }

    /// The cells in the image within `reach` of the tile proper: rows and columns, ends excluded.
    #[inline(always)]
    pub(crate) fn cells(&self, reach: u32) -> ((u32, u32), (u32, u32)) {
        let clip = |(first, last): (u32, u32), length: u32| {
            (first.max(self.margin - reach), (last + 1).min(self.margin + length + reach))
        };
        (clip(self.rows, self.height), clip(self.columns, width(self.margin)))
    }
}

/// A value of type `T` at each cell of a tile.
#[derive(Clone, Copy, Debug)]
pub struct Plane<T> {
    address: u64,
    value: PhantomData<T>,
}

/// A plane, seen through a window of `SIDE` × `SIDE`. Outside the image it clamps, or sees zero.
#[derive(Clone, Copy, Debug)]
pub struct Windowed<T, const SIDE: usize, const CLAMPS: bool>(Plane<T>);

impl<T: Element> Plane<T> {
    #[inline(always)]
    pub(crate) fn new(address: u64) -> Self {
        Self { address, value: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn at(&self, row: u32, column: u32) -> u64 {
        self.address + u64::from(4 * (row * PITCH + column))
    }

    /// This plane through a window.
    #[inline(always)]
    pub fn windowed<const SIDE: usize, const CLAMPS: bool>(self) -> Windowed<T, SIDE, CLAMPS> {
        Windowed(self)
    }
}

/// A list of [`Windowed`] planes.
pub trait Windows: Copy {
    /// One window of each.
    type Values: Copy;

    /// The windows around a cell. With no `frame`, none of them may leave the image.
    fn around(
        &self,
        row: u32,
        column: u32,
        frame: Option<&Frame>,
        load: &impl Fn(u64) -> u32,
    ) -> Self::Values;
}

impl Windows for () {
    type Values = ();

    #[inline(always)]
    fn around(&self, _: u32, _: u32, _: Option<&Frame>, _: &impl Fn(u64) -> u32) {}
}

impl<T: Element, const SIDE: usize, const CLAMPS: bool, Rest: Windows> Windows
    for (Windowed<T, SIDE, CLAMPS>, Rest)
{
    type Values = (Window<T, SIDE>, Rest::Values);

    #[inline(always)]
    fn around(
        &self,
        row: u32,
        column: u32,
        frame: Option<&Frame>,
        load: &impl Fn(u64) -> u32,
    ) -> Self::Values {
        let radius = SIDE as u32 / 2;
        let mut cells = [[T::default(); SIDE]; SIDE];
        for (down, cells) in cells.iter_mut().enumerate() {
            for (right, cell) in cells.iter_mut().enumerate() {
                let wanted = (row + down as u32 - radius, column + right as u32 - radius);
                let nearest = frame.map_or(wanted, |Frame { rows, columns, .. }| {
                    (wanted.0.max(rows.0).min(rows.1), wanted.1.max(columns.0).min(columns.1))
                });
                let word = load(self.0.0.at(nearest.0, nearest.1));
                *cell = T::from_raw(if CLAMPS || nearest == wanted { word.into() } else { 0 });
            }
        }
        (Window::new(cells), self.1.around(row, column, frame, load))
    }
}

//! Look-ups: `table[index]` and `table[(row, column)]` in a stage.

mod sealed {
    /// Tables trust what an index says of itself.
    pub trait Sealed {}
}

/// An integer that can index a table.
pub trait Coordinate: Copy + sealed::Sealed {
    /// Whether it is from 0 to below `length`, and its value if so.
    fn within(self, length: u64) -> (u64, bool);
}

macro_rules! coordinates {
    ($($unsigned:ty, $most:expr => $($type:ty)*;)*) => {$($(
        impl sealed::Sealed for $type {}

        impl Coordinate for $type {
            #[inline(always)]
            fn within(self, length: u64) -> (u64, bool) {
                // A negative one becomes larger than any length that it is compared with.
                let place = self as $unsigned;
                (place as u64, place < length.min($most) as $unsigned)
            }
        }
    )*)*};
}

// In 32 bits a look-up takes half the instructions.
coordinates! {
    u32, 1 << 31 => u8 i8 u16 i16 i32;
    u64, u64::MAX => u32 u64 i64 usize isize;
}

/// What stands between the brackets.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot index a table",
    note = "write `table[index]` or `table[(row, column)]`, with integers"
)]
pub trait Index: Copy + sealed::Sealed {
    /// How far into `rows` × `columns` elements of `size` it is, and whether it is one of them.
    fn locate(self, rows: u64, columns: u64, size: u64) -> (u64, bool);
}

impl<T: Coordinate> Index for T {
    #[inline(always)]
    fn locate(self, rows: u64, columns: u64, size: u64) -> (u64, bool) {
        let (place, is_inside) = self.within(rows * columns);
        (place.wrapping_mul(size), is_inside)
    }
}

impl<R: Coordinate, C: Coordinate> sealed::Sealed for (R, C) {}

impl<R: Coordinate, C: Coordinate> Index for (R, C) {
    #[inline(always)]
    fn locate(self, rows: u64, columns: u64, size: u64) -> (u64, bool) {
        // A row that is out of range has no columns, which leaves one test for each element.
        let (row, is_a_row) = self.0.within(rows);
        let (column, is_inside) = self.1.within(if is_a_row { columns } else { 0 });
        (row.wrapping_mul(columns * size).wrapping_add(column.wrapping_mul(size)), is_inside)
    }
}

/// The row at `inner` of `length` within `outer`, for a look-up by more than two indices. It is −1
/// if either is out of range, but for an `outer` past the table's end, which the look-up finds.
#[inline(always)]
pub fn nested_row(outer: impl Coordinate, inner: impl Coordinate, length: i64) -> i64 {
    // No table reaches this bound, and the product below it cannot overflow.
    let (outer, is_outer_inside) = outer.within((1 << 61) >> length.max(1).ilog2());
    let (inner, is_inside) = inner.within(length as u64);
    let row = (outer as i64).wrapping_mul(length).wrapping_add(inner as i64);
    if is_outer_inside & is_inside { row } else { -1 }
}

/// One axis of an update. From the place `outer` among the earlier axes, it gives that of `group`
/// number `position + start` along an axis of `length`. What falls outside has a negative place.
#[inline(always)]
pub fn place_along(outer: i64, [position, start]: [i64; 2], length: i64, group: i64) -> i64 {
    let index = position.wrapping_add(start);
    let is_inside = (outer >= 0) & ((index as u64) < length as u64 / group as u64);
    if is_inside { outer * length + index * group } else { -group }
}

impl super::TableOperand {
    /// The place of [`Lookup::neighbour`]'s element, and whether the table has it.
    #[inline(always)]
    pub(super) fn neighbour(&self, start: i64, column: i64) -> (u64, bool) {
        let starts = (self.rows * self.columns + 1).saturating_sub(self.columns);
        let is_inside = ((start as u64) < starts) & ((column as u64) < self.columns);
        (start.wrapping_add(column) as u64, is_inside)
    }
}

/// A table, as a stage sees it.
pub trait Lookup<Value>: Copy {
    /// The element at `index`. One that is out of range is zero, and is reported.
    fn at(self, index: impl Index) -> Value;

    /// The same if it `is_wanted`. Otherwise it is zero, whatever the index.
    #[inline(always)]
    fn at_if(self, is_wanted: bool, index: impl Index) -> Value
    where
        Value: Default,
    {
        if is_wanted { self.at(index) } else { Value::default() }
    }

    /// The element in `column` of the row that starts at element `start`, if it `is_wanted` and is
    /// there; and otherwise zero. The components of a chunk share the test of their row.
    fn neighbour(self, is_wanted: bool, start: i64, column: i64) -> Value;
}

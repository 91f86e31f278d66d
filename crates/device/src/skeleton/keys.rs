//! The terms of a sort and of a histogram, which are 32-bit keys.

use super::Coordinate;

/// The key of an index that is negative or too large.
pub const NO_BIN: u32 = u32::MAX;

/// `index`, if it is from 0 to below `bins`.
#[inline(always)]
pub fn bin(index: impl Coordinate, bins: u32) -> u32 {
    let (place, is_inside) = index.within(bins.into());
    if is_inside { place as u32 } else { NO_BIN }
}

/// A value that can be sorted.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sorted",
    note = "cast it to an `f32`, an `i32` or a `u32`"
)]
pub trait Sortable {
    /// A number that rises with the value. Both zeros are equal, and NaN is above all else.
    fn key(self) -> u32;
}

impl Sortable for f32 {
    #[inline(always)]
    fn key(self) -> u32 {
        let size = self.to_bits() & 0x7fff_ffff;
        match self.is_nan() {
            true => u32::MAX,
            false if self < 0.0 => (1 << 31) - size,
            false => (1 << 31) + size,
        }
    }
}

macro_rules! integers {
    ($($wide:ty, $offset:expr => $($type:ty)*;)*) => {$($(
        impl Sortable for $type {
            #[inline(always)]
            fn key(self) -> u32 {
                <$wide>::from(self) as u32 ^ $offset
            }
        }
    )*)*};
}

integers! {
    u32, 0 => bool u8 u16 u32;
    i32, 1 << 31 => i8 i16 i32;
}

/// A key with its column below it, so that no two are equal, and the first of equals comes first.
#[inline(always)]
pub(super) fn entry(key: u32, column: u32) -> u64 {
    u64::from(key) << 32 | u64::from(column)
}

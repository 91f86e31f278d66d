//! Results that do not lie as their sums do: upscaled ones, and those stored through a permutation.

use super::{Member, ProductSchedule, Products};
use crate::{
    skeleton::{Divisor, Space, arguments::plain},
    unroll::unroll,
};

plain! {
    /// How one axis of the sums spreads out in the result.
    pub struct Upscaling {
        /// Its length in the sums.
        pub sums: Divisor,
        /// The places that each of those becomes.
        pub factor: Divisor,
        /// The places that are dropped at its start.
        pub crop: u64,
        /// Its length in the result.
        pub length: u64,
    }

    /// Where each sum goes, and how the threads of an epilogue share them. All counts are under 2³⁰.
    pub struct Placement {
        /// The rows of the sums.
        pub rows: u64,
        /// Their columns.
        pub columns: u64,
        /// Whether those differ from the result's.
        pub is_upscaled: u64,
        /// Across, down, and deep.
        pub axes: [Upscaling; 3],
        /// Whether a thread takes chunks, and not single elements. The operands then have two row
        /// axes at most, whose strides fit 32 bits.
        pub has_chunks: u64,
        /// Whether the result is dense along its rows.
        pub is_dense: u64,
        /// 2 to this power of neighbouring threads share a row of the sums.
        pub sharing_bits: u64,
        /// Their chunks, or elements, are 2 to this power apart.
        pub apart_bits: u64,
    }

    /// A product with a [`Placement`].
    pub struct PlacedSchedule {
        /// The product.
        pub product: ProductSchedule,
        /// Where its sums go.
        pub placement: Placement,
    }
}

/// Where the first phase of a row of sums lies. That may be cropped, and then the fields wrap around.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    row: u32,
    places: [u32; 3],
}

/// A column of the sums: which of the result's it is, and its phase along each axis.
#[derive(Clone, Copy)]
pub(super) struct Column {
    pub index: u32,
    /// Whether the sums have it.
    pub is_kept: bool,
    phases: [u32; 3],
    /// How many rows of the result its phase comes after the first.
    rows: u32,
}

impl Placement {
    /// The placement for tiles that are `side` wide.
    #[cfg(not(target_arch = "nvptx64"))]
    pub(super) fn new(
        facts: &crate::skeleton::launch::KernelFacts,
        operands: &crate::skeleton::launch::Operands,
        dimensions: &kfuse_plan::Dimensions,
        side: usize,
    ) -> Self {
        let mut axes = [Upscaling::default(); 3];
        if let Some(kfuse_plan::Upscaled { upscale, sums, lengths, .. }) = dimensions.upscaled {
            axes = [2, 1, 0].map(|axis| Upscaling {
                sums: Divisor::new(sums[axis]),
                factor: Divisor::new(upscale.factors[axis] as usize),
                crop: upscale.crops[axis][0].into(),
                length: lengths[axis] as u64,
            });
        }
        let channels = operands.lengths().1;
        let has_chunks = channels.is_multiple_of(facts.vector_width)
            && operands.space.row_axes <= 2
            && operands.fits_32_bits();
        let piece = if has_chunks { facts.vector_width } else { 1 };
        let is_dense =
            |&(index, size): &(usize, usize)| operands.list[index].column_stride == size as u64;
        // The columns of all the phases across, which lie side by side in a result that is dense down its rows.
        let abreast = axes[0].factor.value() as usize * channels;
        let is_dense = facts.vectors.last().is_none_or(is_dense);
        let (sharing, apart) = match is_dense {
            true => (32 / piece, 1),
            false if abreast.is_power_of_two() && abreast <= side.min(32 * channels) => {
                (abreast / channels, channels / piece)
            }
            false => (1, 1),
        };
        Self {
            rows: dimensions.rows() as u64,
            columns: dimensions.columns as u64,
            is_upscaled: dimensions.upscaled.is_some().into(),
            axes,
            has_chunks: has_chunks.into(),
            is_dense: is_dense.into(),
            sharing_bits: sharing.ilog2().into(),
            apart_bits: apart.ilog2().into(),
        }
    }

    #[inline(always)]
    pub(super) fn origin(&self, sums_row: u32) -> Origin {
        let mut origin = Origin { row: sums_row, places: [0; 3] };
        if self.is_upscaled != 0 {
            let mut rest = sums_row;
            unroll!(axis in 3 => {
                let (Upscaling { sums, factor, crop, .. }, place) = (&self.axes[axis], &mut origin.places[axis]);
                (rest, *place) = sums.divide_small(rest);
                *place = place.wrapping_mul(factor.value() as u32).wrapping_sub(*crop as u32);
            });
            origin.row = self.row_at(rest, origin.places);
        }
        origin
    }

    #[inline(always)]
    fn row_at(&self, image: u32, [x, y, z]: [u32; 3]) -> u32 {
        let within = |outer: u32, axis: usize, place: u32| {
            outer.wrapping_mul(self.axes[axis].length as u32).wrapping_add(place)
        };
        within(within(within(image, 2, z), 1, y), 0, x)
    }

    /// What a column of the sums stands for in the result's `space`.
    #[inline(always)]
    pub(super) fn column(&self, space: &Space, sums_column: u32) -> Column {
        let is_kept = sums_column < self.columns as u32;
        if self.is_upscaled == 0 {
            return Column { index: sums_column, is_kept, phases: [0; 3], rows: 0 };
        }
        let (phase, index) = space.by_columns.divide_small(sums_column);
        let (rest, x) = self.axes[0].factor.divide_small(phase);
        let (z, y) = self.axes[1].factor.divide_small(rest);
        Column { index, is_kept, phases: [x, y, z], rows: self.row_at(0, [x, y, z]) }
    }

    /// The result's row of a sum, unless that is cropped or past the last column.
    #[inline(always)]
    pub(super) fn row(&self, origin: Origin, column: Column) -> Option<u32> {
        let mut is_inside = true;
        unroll!(axis in 3 => {
            is_inside &= origin.places[axis].wrapping_add(column.phases[axis]) < self.axes[axis].length as u32;
        });
        (column.is_kept & (is_inside | (self.is_upscaled == 0)))
            .then_some(origin.row.wrapping_add(column.rows))
    }
}

/// A [`PlacedSchedule`] of which the compiler knows whether it is upscaled.
pub struct Placed<'a, const IS_UPSCALED: bool>(pub &'a PlacedSchedule);

impl<const IS_UPSCALED: bool> Products for Placed<'_, IS_UPSCALED> {
    const IS_PLACED: bool = true;

    #[inline(always)]
    fn sharers(&self) -> u32 {
        self.0.product.sharers()
    }

    #[inline(always)]
    fn tiles(&self) -> u32 {
        self.0.product.tiles()
    }

    #[inline(always)]
    fn member(&self, space: &Space, block: u32) -> Member {
        let Placement { rows, columns, .. } = self.0.placement;
        self.0.product.member(&Space { rows, columns, ..*space }, block)
    }

    #[inline(always)]
    fn placement(&self) -> Placement {
        Placement { is_upscaled: IS_UPSCALED.into(), ..self.0.placement }
    }
}

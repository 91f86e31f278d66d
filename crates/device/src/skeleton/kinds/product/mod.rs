//! Matrix products, convolutions and pooling, and where each tap of each result lies.
//!
//! Both factors are *lines* of channels, a fixed distance apart: a line for each pixel of the
//! input, and one for each tap of each filter. A matrix has a line for each row.

#[cfg(not(target_arch = "nvptx64"))]
pub(super) mod cpu;
pub(super) mod gpu;
#[cfg(not(target_arch = "nvptx64"))]
pub(crate) mod launch;
mod placement;

pub use self::placement::{Placed, PlacedSchedule, Placement};
use crate::skeleton::{Arrays, Divisor, MAX_ROW_AXES, Partials, RowIndex, Space, arguments::plain};

plain! {
    /// Where a factor's lines lie. Each starts on 16 bytes.
    pub struct Factor {
        /// The first line.
        pub address: u64,
        /// The bytes from one line to the next: under 2³².
        pub pitch: u64,
    }

    /// How a filter moves along one axis of an image. Everything is under 2³⁰.
    pub struct Sweep {
        /// The image's length.
        pub length: u64,
        /// The step from one output to the next.
        pub stride: u64,
        /// What is added before the image.
        pub padding: u64,
        /// The step from one tap to the next.
        pub dilation: u64,
        /// The result's length.
        pub output: Divisor,
    }

    /// A product's factors, and how its tiles are shared out.
    pub struct ProductSchedule {
        /// The rows, or the images.
        pub input: Factor,
        /// The matrix, or the filters.
        pub weight: Factor,
        /// The elements in a line.
        pub channels: u64,
        /// The pieces in which a line is copied, the last perhaps ragged: vectors, or by tensor maps, steps.
        pub pieces: Divisor,
        /// Down the image.
        pub down: Sweep,
        /// Across it.
        pub across: Sweep,
        /// The cells of the filter.
        pub taps: u64,
        /// Those in one row of it.
        pub filter_width: Divisor,
        /// The rows of a tile, or fewer where the whole result has fewer and a tensor map brings them.
        /// For short sums, those of a block's whole band.
        pub tile_height: u64,
        /// The columns of a tile, or fewer where a convolution has fewer and a tensor map brings its filters.
        pub tile_width: u64,
        /// Tiles down the result.
        pub tiles_down: u64,
        /// Tiles across it.
        pub tiles_across: u64,
        /// The steps of a whole sum.
        pub steps: u64,
        /// Those in each part of it.
        pub span: u64,
        /// Blocks that share a tile.
        pub parts: Divisor,
        /// Whether those are a cluster.
        pub is_clustered: u64,
        /// Whether the epilogue's operands are whole, aligned chunks, on one row axis.
        pub is_aligned: u64,
        /// Whether the card is older than `sm_80`. Only the emulator needs telling.
        pub is_turing: u64,
        /// Where parts meet that are no cluster, or where an epilogue that reduces leaves its states.
        pub partials: Partials,
        /// The weight of a second product, which has the right half of each tile.
        pub second_weight: Factor,
        /// The steps of the input that a prologue computes at a time.
        pub window_steps: u64,
        /// The blocks that fetch the weights of their tiles together: 1 or 2.
        pub sharers: u64,
    }

    /// A batch of matrix products.
    pub struct BatchedSchedule {
        /// The first of them.
        pub first: ProductSchedule,
        /// The rows of each.
        pub rows: u64,
        /// Divides by the blocks of each.
        pub blocks: Divisor,
        /// The bytes of its partial results.
        pub partial_bytes: u64,
        /// A row for each of them.
        pub batches: Space,
        /// Each factor's strides along those row axes: in bytes, or along its tensor map's third axis.
        pub strides: [[u64; MAX_ROW_AXES]; 2],
        /// Whether each factor has a line for each term, and not for each row or column of the result.
        pub is_transposed: [u64; 2],
    }
}

impl BatchedSchedule {
    /// The first row of product number `batch`, a space of its rows alone, and its schedule.
    #[inline(always)]
    pub(super) fn batch(&self, space: &Space, batch: u64) -> (RowIndex, Space, ProductSchedule) {
        let (place, mut schedule) = (self.batches.row(batch), self.first);
        schedule.input.address += place.offset(&self.strides[0]);
        schedule.weight.address += place.offset(&self.strides[1]);
        schedule.partials.states += batch * self.partial_bytes;
        schedule.partials.counters += 4 * batch * schedule.tiles_down * schedule.tiles_across;
        (space.row(batch * self.rows), Space { rows: self.rows, ..*space }, schedule)
    }
}

/// Where the tensor maps of a batch have one product's factors.
#[derive(Clone, Copy, Debug)]
pub struct InBatch {
    pub(super) matrices: [u32; 2],
    pub(super) is_transposed: [bool; 2],
}

/// The product that a tile belongs to.
#[derive(Clone, Copy)]
pub struct Member {
    pub(super) first: RowIndex,
    pub(super) space: Space,
    pub(super) schedule: ProductSchedule,
    /// The number of the tile, or of a part of it, within this product.
    pub(super) block: u32,
    pub(super) batch: Option<InBatch>,
}

/// The schedule of one product, or of a batch.
pub trait Products: Sync {
    /// Whether the result may lie otherwise than the sums do.
    const IS_PLACED: bool = false;

    /// The tiles of all.
    fn tiles(&self) -> u32;
    /// As [`ProductSchedule::sharers`].
    fn sharers(&self) -> u32;
    /// The product of `block`, which counts through all.
    fn member(&self, space: &Space, block: u32) -> Member;
    /// Where the sums go, if [`Self::IS_PLACED`]. A member's space then has only their rows and columns.
    #[inline(always)]
    fn placement(&self) -> Placement {
        Placement::default()
    }
}

impl Products for ProductSchedule {
    #[inline(always)]
    fn sharers(&self) -> u32 {
        self.sharers as u32
    }

    #[inline(always)]
    fn tiles(&self) -> u32 {
        self.tiles_down as u32 * self.tiles_across as u32
    }

    #[inline(always)]
    fn member(&self, space: &Space, block: u32) -> Member {
        Member { first: RowIndex::flat(0), space: *space, schedule: *self, block, batch: None }
    }
}

impl Products for BatchedSchedule {
    #[inline(always)]
    fn sharers(&self) -> u32 {
        self.first.sharers as u32
    }

    #[inline(always)]
    fn tiles(&self) -> u32 {
        self.batches.rows as u32 * self.first.tiles()
    }

    #[inline(always)]
    fn member(&self, space: &Space, block: u32) -> Member {
        let (number, block) = self.blocks.divide_small(block);
        let ((first, space, schedule), place) =
            (self.batch(space, number.into()), self.batches.row(number.into()));
        let batch = InBatch {
            matrices: [
                place.offset(&self.strides[0]) as u32,
                place.offset(&self.strides[1]) as u32,
            ],
            is_transposed: [self.is_transposed[0] != 0, self.is_transposed[1] != 0],
        };
        Member { first, space, schedule, block, batch: Some(batch) }
    }
}

impl Member {
    /// A batch's `arrays` from this product's first row on.
    #[inline(always)]
    pub(super) fn own<A: Arrays>(&self, arrays: A) -> A {
        if self.batch.is_some() { arrays.starting_at(&self.first) } else { arrays }
    }
}

/// Tells the compiler the types of the closure that turns a 4-bit code into a weight.
#[inline(always)]
pub fn unpacking(unpack: impl Fn(f32, i32, i32) -> f32) -> impl Fn(f32, i32, i32) -> f32 {
    unpack
}

/// What a product of single channels does with its taps.
pub mod pooling {
    /// Multiplies each by the filter's, and sums.
    pub const WEIGHTED: u8 = 0;
    /// Takes the largest.
    pub const MAX: u8 = 1;
    /// Takes the mean.
    pub const MEAN: u8 = 2;
}

/// A place in the input, which may lie in the padding: there the fields wrap around.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pixel {
    pub line: u32,
    pub y: u32,
    pub x: u32,
}

impl Pixel {
    /// A row of a matrix.
    #[inline(always)]
    pub fn at_line(line: u32) -> Self {
        Self { line, y: 0, x: 0 }
    }
}

impl ProductSchedule {
    /// The pixel under the first tap of the result's `row`.
    #[inline(always)]
    pub(super) fn origin(&self, row: u32) -> Pixel {
        self.place(row).1
    }

    /// The same, after its image.
    #[inline(always)]
    pub(super) fn place(&self, row: u32) -> (u32, Pixel) {
        let (rest, x) = self.across.output.divide_small(row);
        let (image, y) = self.down.output.divide_small(rest);
        let first = |sweep: &Sweep, output: u32| {
            output.wrapping_mul(sweep.stride as u32).wrapping_sub(sweep.padding as u32)
        };
        let (y, x) = (first(&self.down, y), first(&self.across, x));
        let line = image.wrapping_mul(self.down.length as u32).wrapping_add(y);
        (image, Pixel { line: line.wrapping_mul(self.across.length as u32).wrapping_add(x), y, x })
    }

    /// How far `tap` is from the first.
    #[inline(always)]
    pub(super) fn reach(&self, tap: u32) -> Pixel {
        let (y, x) = self.filter_width.divide_small(tap);
        let y = y.wrapping_mul(self.down.dilation as u32);
        let x = x.wrapping_mul(self.across.dilation as u32);
        Pixel { line: y.wrapping_mul(self.across.length as u32).wrapping_add(x), y, x }
    }

    /// The line at `reach` from `origin`, and whether that is in the image.
    #[inline(always)]
    pub(super) fn under(&self, origin: Pixel, reach: Pixel) -> (u32, bool) {
        let is_inside = (origin.y.wrapping_add(reach.y) < self.down.length as u32)
            & (origin.x.wrapping_add(reach.x) < self.across.length as u32);
        (origin.line.wrapping_add(reach.line), is_inside)
    }

    /// How far down and across tile number `tile` is. Tiles that run together form a block of 16
    /// rows, so that they find each other's factors in the cache.
    #[inline(always)]
    pub(super) fn tile(&self, tile: u32) -> (u32, u32) {
        let in_band = 16 * self.tiles_across as u32;
        let (top, rest) = (tile / in_band.max(1) * 16, tile % in_band.max(1));
        let height = (self.tiles_down as u32 - top).clamp(1, 16);
        (top + rest % height, rest / height)
    }
}

impl Factor {
    /// The address of `line`.
    #[inline(always)]
    pub(super) fn line(&self, line: u32) -> u64 {
        self.address.wrapping_add(u64::from(line) * u64::from(self.pitch as u32))
    }
}

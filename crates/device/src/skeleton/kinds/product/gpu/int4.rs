//! A product of few rows whose weights are 4-bit codes, which the author's closure unpacks in registers.
//!
//! ```text
//!   a line of codes   │ warp 0 │ warp 1 │ … │ warp 7 │ warp 0 │ …     A step is 128 terms.
//!   a step            │ lane 0 │ lane 1 │ lane 2 │ lane 3 │           Each four lanes have another line.
//! ```
//!
//! The weights are `mma`'s first factor, and the input its second. Both take a lane's 32 terms in the order
//! in which they lie, so neither is rearranged. The warps' sums meet in the patch, and are added in turn.

use super::patch::{Patch, cell};
use crate::{
    Float, Region,
    arch::{self, matrix, memory::dynamic_shared, sync},
    math::mul_add,
    memory,
    skeleton::{
        Arrays, Chunk, Factor, ProductSchedule, Space,
        gpu::{Access, Values, has_mma},
    },
    unroll::unroll,
};

const HEIGHT: u32 = 16;
const WARPS: u32 = 8;
const STEP: u32 = 128;
/// How many of the block's rounds of steps the cache is asked for ahead of their loads.
const ROUNDS_AHEAD: u32 = 3;
#[cfg(not(target_arch = "nvptx64"))]
const _: () = assert!(STEP as usize == kfuse_plan::INT4_STEP);

/// A lane's sums of 16 outputs, for each half of the rows.
type Sums = [[f32; 4]; 2];

/// The threads that [`int4`] needs.
pub const INT4_THREADS: u32 = 32 * WARPS;

/// Its shared memory, for tiles of this `width`.
pub const fn int4_shared_bytes(width: u32) -> u32 {
    4 * WARPS * HEIGHT * width
}

/// Computes a tile of `WIDTH` = `16 * SIXTEENS` columns, which `P` products share, and stores `stages` of it.
///
/// `unpack` takes a product's number, a code, and that code's output and input. `settle` settles its tables.
#[inline(always)]
pub unsafe fn int4<
    T: Float,
    const WIDTH: u32,
    const SIXTEENS: usize,
    const P: usize,
    const L: usize,
    I,
    O,
>(
    space: &Space,
    schedule: &ProductSchedule,
    (inputs, outputs, (unpack, settle)): (I, O, (impl Fn(usize, f32, [i32; 2]) -> f32, impl Fn())),
    stages: impl Fn([f32; P], Values<I>) -> (Values<O>, ()),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let (down, across) = schedule.tile(sync::block_index());
    let corner = (down * HEIGHT, across * (WIDTH / P as u32));
    let rows = (space.rows as u32 - corner.0).min(HEIGHT);
    let tile = Tile::<WIDTH, P> { schedule, corner, rows, columns: space.columns as u32 };
    sync::await_previous_kernel();
    // SAFETY: the skeletons' contract. Each warp fills its own part of the patch before the barrier.
    unsafe {
        if const { has_mma::<T>() } {
            tile.by_tensor_cores::<T, SIXTEENS>(&unpack, &settle);
        } else {
            tile.by_multiply_adds::<T>(&unpack);
        }
        sync::block_barrier();
        let patch = Patch::whole(dynamic_shared(), corner, rows).in_parts(WARPS, HEIGHT);
        let threads = (sync::thread_index(), INT4_THREADS);
        patch.finish::<WIDTH, P, L, 1, I, O, ()>(
            (space, schedule),
            threads,
            (inputs, outputs, ()),
            &stages,
        );
    }
}

struct Tile<'a, const WIDTH: u32, const P: usize> {
    schedule: &'a ProductSchedule,
    corner: (u32, u32),
    rows: u32,
    /// The result's columns.
    columns: u32,
}

/// A lane's 32 codes of a step, in its two lines of each 16.
type Codes = [[u32; 4]; 2];
/// The same terms of its upper and its lower row of the input.
type Input = [[[u32; 4]; 4]; 2];

impl<const WIDTH: u32, const P: usize> Tile<'_, WIDTH, P> {
    /// The product and the output of the tile's `column`, which lies in the part from `first` on.
    /// One past the result repeats the last, and its sums are dropped.
    #[inline(always)]
    fn output(&self, first: u32, column: u32) -> (usize, u32) {
        let each = WIDTH / P as u32;
        ((first / each) as usize, (self.corner.1 + first % each + column).min(self.columns - 1))
    }

    #[inline(always)]
    fn codes(&self, (product, output): (usize, u32), term: u32) -> u64 {
        let ProductSchedule { weight, second_weight, .. } = *self.schedule;
        Factor::line(&if product == 0 { weight } else { second_weight }, output)
            + u64::from(term / 2)
    }

    #[inline(always)]
    fn input<T>(&self, row: u32, term: u32) -> u64 {
        let line = self.schedule.input.line(self.corner.0 + row.min(self.rows - 1));
        line + u64::from(term) * size_of::<T>() as u64
    }

    /// # Safety
    /// No other lane of this warp has that cell.
    #[inline(always)]
    unsafe fn put(&self, (row, column): (u32, u32), sum: f32) {
        let line = sync::thread_index() / 32 * HEIGHT + row;
        let address = dynamic_shared() + u64::from(4 * WIDTH * line) + cell(row, column);
        // SAFETY: the launch has `int4_shared_bytes`, and each warp has lines of its own.
        unsafe { memory::store(Region::Shared, address, sum) }
    }

    /// The first of this lane's terms in the step from `start` on. Past the end it repeats the last 32.
    #[inline(always)]
    fn first_term(&self, start: u32) -> u32 {
        let own = (start + sync::thread_index() % 4 * 32).min(self.schedule.channels as u32 - 32);
        // The compiler must see that all 32 are in one group, so that they share its look-ups.
        sync::compute_now(own.into()) as u32 & 0x3fff_ffe0
    }

    /// # Safety
    /// The kernel before has finished.
    #[inline(always)]
    unsafe fn load_codes(&self, sixteen: usize, term: u32) -> Codes {
        let mut codes = [[0; 4]; 2];
        unroll!(half in 2 => {
            let output = self.output(16 * sixteen as u32, 8 * half as u32 + sync::thread_index() % 32 / 4);
            // SAFETY: lines start on 16 bytes, and have whole runs of 32 terms, of which this is one.
            codes[half] = unsafe { arch::memory::load(Region::Global, self.codes(output, term), 16) };
        });
        codes
    }

    /// Asks the cache for the codes of a `round` of all the warps' steps. Four threads share each line.
    #[inline(always)]
    fn prefetch(&self, round: u32) {
        let (column, part) = (sync::thread_index() / 4, sync::thread_index() % 4);
        let term = (4 * round + part) * (WARPS * STEP / 4);
        if column < WIDTH && term < self.schedule.channels as u32 {
            let each = WIDTH / P as u32;
            let output = self.output(column / each * each, column % each);
            // SAFETY: the term is in this line of the codes.
            unsafe { arch::hopper::prefetch(self.codes(output, term)) };
        }
    }

    /// # Safety
    /// The kernel before has finished.
    #[inline(always)]
    unsafe fn load_input<T>(&self, term: u32, input: &mut Input) {
        unroll!(half in 2 => unroll!(vector in 4 => if half == 0 || self.rows > 8 {
            let first = self.input::<T>(8 * half as u32 + sync::thread_index() % 32 / 4, term);
            // SAFETY: lines start on 16 bytes, and have whole runs of 32 terms, of which this is one.
            input[half][vector] = unsafe { arch::memory::load(Region::Global, first + 16 * vector as u64, 16) };
        }));
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    unsafe fn by_tensor_cores<T: Float, const SIXTEENS: usize>(
        &self,
        unpack: &impl Fn(usize, f32, [i32; 2]) -> f32,
        settle: &impl Fn(),
    ) {
        let (lane, end) = (sync::thread_index() % 32, self.schedule.channels as u32);
        let (mut start, mut sums) = (sync::thread_index() / 32 * STEP, [[[0.0; 4]; 2]; SIXTEENS]);
        let (mut terms, unpack) =
            (([[[0; 4]; 2]; SIXTEENS], [[[0; 4]; 4]; 2]), (unpack, settle, Biases::new()));
        // SAFETY: the caller brings the whole warp, whose lanes take the same steps.
        unsafe {
            if start < end {
                let first = self.first_term(start);
                unroll!(sixteen in SIXTEENS => terms.0[sixteen] = self.load_codes(sixteen, first));
                self.load_input::<T>(first, &mut terms.1);
            }
            unroll!(round in 2 => self.prefetch(1 + round as u32));
            while start + STEP <= end {
                self.prefetch(start / (WARPS * STEP) + ROUNDS_AHEAD);
                self.add_step::<T, SIXTEENS, false>((&mut sums, &mut terms), start, unpack);
                start += WARPS * STEP;
            }
            // A wide tile has no registers for this, and is given only whole steps.
            if SIXTEENS == 2 && start < end {
                self.add_step::<T, SIXTEENS, true>((&mut sums, &mut terms), start, unpack);
            }
            unroll!(sixteen in SIXTEENS => unroll!(own in 8 => {
                let row = (own / 4 * 8 + own % 2) as u32 + lane % 4 * 2;
                let column = (16 * sixteen + own / 2 % 2 * 8) as u32 + lane / 4;
                self.put((row, column), sums[sixteen][own / 4][own % 4]);
            }));
        }
    }

    /// Adds the step from `start` on, and loads the warp's next. If it `IS_RAGGED` it is the last, and a
    /// lane whose terms are past the end gives zeros.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    unsafe fn add_step<T: Float, const SIXTEENS: usize, const IS_RAGGED: bool>(
        &self,
        (sums, (codes, input)): (&mut [Sums; SIXTEENS], &mut ([Codes; SIXTEENS], Input)),
        start: u32,
        (unpack, settle, biases): (&impl Fn(usize, f32, [i32; 2]) -> f32, &impl Fn(), Biases),
    ) {
        let (first, next) = (self.first_term(start), self.first_term(start + WARPS * STEP));
        let lane = sync::thread_index() % 32;
        let kept = |word: u32| if !IS_RAGGED || first == start + lane % 4 * 32 { word } else { 0 };
        // SAFETY: the caller brings the whole warp, after the kernel before has finished.
        unsafe {
            unroll!(sixteen in SIXTEENS => {
                // The compiler shares no look-up across an `mma`, so all 32 of a line come first.
                let mut weights = [[0; 4]; 8];
                unroll!(slice in 8 => unroll!(own in 4 => {
                    let (product, output) = self.output(16 * sixteen as u32, own as u32 % 2 * 8 + lane / 4);
                    let mut pair = [0.0; 2];
                    unroll!(second in 2 => {
                        let term = 4 * slice + own / 2 * 2 + second;
                        let code = biases.code(codes[sixteen][own % 2][term / 8], term % 8);
                        pair[second] = unpack(product, code, [output as i32, (first | term as u32) as i32]);
                    });
                    weights[slice][own] = kept(T::narrow_pair(pair[0], pair[1]));
                }));
                settle();
                // Turing's shorter `mma`s leave no registers for two lines of a wide tile at once.
                if cfg!(not(kfuse_sm80)) && SIXTEENS > 2 {
                    sync::end_basic_block(self.columns + sixteen as u32);
                }
                if !IS_RAGGED {
                    codes[sixteen] = self.load_codes(sixteen, next);
                }
                unroll!(slice in 8 => unroll!(half in 2 => if half == 0 || self.rows > 8 {
                    let (words, sums) = (&input[half][slice / 2], &mut sums[sixteen][half]);
                    let input = [kept(words[slice % 2 * 2]), kept(words[slice % 2 * 2 + 1])];
                    *sums = matrix::multiply_add(T::IS_BF16, weights[slice], input, *sums);
                }));
            });
            if !IS_RAGGED {
                self.load_input::<T>(next, input);
            }
        }
    }

    /// A lane has a column, and takes its warp's terms in order.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    unsafe fn by_multiply_adds<T: Float>(&self, unpack: &impl Fn(usize, f32, [i32; 2]) -> f32) {
        let (mut column, end) = (sync::thread_index() % 32, self.schedule.channels as u32);
        while column < WIDTH {
            let (product, output) = self.output(column, 0);
            let (mut term, mut sums) = (sync::thread_index() / 32 * STEP, [0.0; 16]);
            // SAFETY: lines start on 16 bytes, and have whole runs of 32 terms. Each lane has its own columns.
            unsafe {
                while term < end {
                    let codes =
                        memory::load::<u16>(Region::Global, self.codes((product, output), term));
                    let mut weights = [0.0; 4];
                    unroll!(next in 4 => {
                        let place = [output as i32, (term + next as u32) as i32];
                        weights[next] = T::rounded(unpack(product, f32::from(codes >> (4 * next) & 15), place));
                    });
                    unroll!(row in 16 => if (row as u32) < self.rows {
                        let input = Chunk::<T, 4>::load(Region::Global, self.input::<T>(row as u32, term));
                        unroll!(next in 4 => sums[row] = mul_add(input.value(next), weights[next], sums[row]));
                    });
                    term +=
                        if (term + 4).is_multiple_of(STEP) { 4 + (WARPS - 1) * STEP } else { 4 };
                }
                unroll!(row in 16 => self.put((row as u32, column), sums[row]));
            }
            column += 32;
        }
    }
}

/// For each of five places of a code in an f32's mantissa, the number at which that place counts ones.
/// A conversion instruction would run at an eighth of the rate.
#[derive(Clone, Copy)]
struct Biases([u32; 5]);

impl Biases {
    const fn at(place: usize) -> u32 {
        (150 - 4 * place as u32) << 23
    }

    /// In registers, since an instruction has room for only one constant, which is the mask.
    #[inline(always)]
    fn new() -> Self {
        let (mut all, zero) = ([0; 5], sync::thread_index() / INT4_THREADS);
        unroll!(place in 5 => all[place] = sync::compute_now((Self::at(place) + zero).into()) as u32);
        Self(all)
    }

    /// Code number `index` of `word`.
    #[inline(always)]
    fn code(self, word: u32, index: usize) -> f32 {
        let (word, place) = if index < 5 { (word, index) } else { (word >> 12, index - 3) };
        f32::from_bits(word & 15 << (4 * place) | self.0[place]) - f32::from_bits(Self::at(place))
    }
}

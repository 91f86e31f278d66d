//! A product of few rows and a small weight, whose time is all latency.
//!
//! ```text
//!   shared memory │ window: the input's rows │ the weights' lines │ each warp's sums │
//! ```
//!
//! A block takes 16 rows of 16 columns, and fetches all their terms at once. Its warps take the steps in
//! turn, with the weight as `mma`'s first factor. Their sums then meet, and each thread finishes one element.

use super::{
    few_rows::FactorWindow,
    loader::{STEP_BYTES, swizzled},
};
use crate::{
    Multiplicand, Region,
    arch::{self, hopper, matrix, memory::dynamic_shared, sync},
    memory,
    skeleton::{
        Arrays, Factor, ProductSchedule, Space,
        gpu::{Access, Values, uniform_warp},
    },
    unroll::unroll,
};

const SIDE: u32 = 16;
/// The threads that [`direct`] needs.
pub const DIRECT_THREADS: u32 = SIDE * SIDE;
const WARPS: u32 = DIRECT_THREADS / 32;
/// A step of one weight.
const STAGE_BYTES: u32 = SIDE * STEP_BYTES;
/// A row of sums, with a gap that spreads a warp's stores over the banks.
const LINE_BYTES: u32 = 4 * (SIDE + 4);

/// The shared memory that follows the window, for so many `products` and `steps`.
pub const fn direct_shared_bytes(products: u32, steps: u32) -> u32 {
    products * (steps * STAGE_BYTES + WARPS * SIDE * LINE_BYTES)
}

/// Computes a tile of each of `P` products of one input, and stores `stages` of them. `T` has 16 bits.
#[inline(always)]
pub unsafe fn direct<T: Multiplicand, const P: usize, I, O>(
    space: &Space,
    schedule: &ProductSchedule,
    (inputs, outputs, ()): (I, O, ()),
    stages: impl Fn([f32; P], Values<I>) -> (Values<O>, ()),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let tile = Tile::<P>::new(space, schedule);
    // SAFETY: the skeletons' contract. The window has room for each step of the tile's rows.
    unsafe {
        let fill = core::convert::identity(
            #[inline(always)]
            || {
                let to = tile.window.address(0, 0);
                tile.start_copies(
                    &schedule.input,
                    (tile.top, tile.rows),
                    (to, tile.window.step_bytes),
                );
            },
        );
        tile.run::<T, I, O>((inputs, outputs), fill, stages);
    }
}

/// The same, of what `prologue` gives. The input has at most 16 rows.
#[inline(always)]
pub unsafe fn direct_after_prologue<T: Multiplicand, const P: usize, I, O>(
    space: &Space,
    schedule: &ProductSchedule,
    (inputs, outputs, prologue): (I, O, impl Fn(FactorWindow)),
    stages: impl Fn([f32; P], Values<I>) -> (Values<O>, ()),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let tile = Tile::<P>::new(space, schedule);
    // SAFETY: the skeletons' contract. The whole block fills the window, which has room for every step.
    unsafe {
        let fill = core::convert::identity(
            #[inline(always)]
            || tile.window.fill::<T>((space, schedule), 0..schedule.steps as u32, &prologue),
        );
        tile.run::<T, I, O>((inputs, outputs), fill, stages);
    }
}

/// For each 8 rows, a lane's sums of the steps' first halves and of their second ones.
type Sums = [[[f32; 4]; 2]; 2];

struct Tile<'a, const P: usize> {
    space: &'a Space,
    schedule: &'a ProductSchedule,
    window: FactorWindow,
    top: u32,
    left: u32,
    /// Those of its rows and columns that are in the result.
    rows: u32,
    columns: u32,
}

impl<'a, const P: usize> Tile<'a, P> {
    #[inline(always)]
    fn new(space: &'a Space, schedule: &'a ProductSchedule) -> Self {
        let (block, down) = (sync::block_index(), (schedule.tiles_down as u32).max(1));
        let (top, left) = (block % down * SIDE, block / down * SIDE);
        let (rows, columns) =
            ((space.rows as u32 - top).min(SIDE), (space.columns as u32 - left).min(SIDE));
        let window = FactorWindow::new(&Space { rows: rows.into(), ..*space }, schedule);
        Self { space, schedule, window, top, left, rows, columns }
    }

    #[inline(always)]
    fn weight(&self, product: usize) -> &Factor {
        if product == 0 { &self.schedule.weight } else { &self.schedule.second_weight }
    }

    /// Where the steps of a product's weight start. The sums follow those of the last.
    #[inline(always)]
    fn stages(&self, product: usize) -> u64 {
        let steps = self.schedule.steps as u32;
        dynamic_shared() + u64::from(self.window.step(steps) + product as u32 * steps * STAGE_BYTES)
    }

    #[inline(always)]
    fn cell(&self, warp: u32, product: usize, (row, column): (u32, u32)) -> u64 {
        let line = (warp * P as u32 + product as u32) * SIDE + row;
        self.stages(P) + u64::from(line * LINE_BYTES + 4 * column)
    }

    /// Starts to copy `count` lines from `first` on, to steps that lie so many bytes `apart`.
    #[inline(always)]
    unsafe fn start_copies(
        &self,
        factor: &Factor,
        (first, count): (u32, u32),
        (to, apart): (u64, u32),
    ) {
        let thread = sync::thread_index();
        let (line, vector, mut step) = (thread / 8 % SIDE, thread % 8, thread / 8 / SIDE);
        while line < count && step < self.schedule.steps as u32 {
            let byte = step * STEP_BYTES + 16 * vector;
            // SAFETY: the caller has room for the steps. Lines are whole vectors, and past their end nothing is read.
            unsafe {
                arch::memory::start_copy_or_zeros(
                    to + u64::from(step * apart + swizzled(line, vector)),
                    factor.line(first + line) + u64::from(byte),
                    byte < 2 * self.schedule.channels as u32,
                );
            }
            step += DIRECT_THREADS / 8 / SIDE;
        }
    }

    /// `fill` brings the input into the window, or starts to.
    #[inline(always)]
    unsafe fn run<T: Multiplicand, I, O>(
        &self,
        (inputs, outputs): (I, O),
        fill: impl Fn(),
        stages: impl Fn([f32; P], Values<I>) -> (Values<O>, ()),
    ) where
        I: Arrays<Lines: Access>,
        O: Arrays<Lines: Access>,
    {
        if !hopper::IS_PRESENT {
            return;
        }
        hopper::declare_bounds::<256, 2>();
        let own = (sync::thread_index() / SIDE, sync::thread_index() % SIDE);
        let row = self.space.row((self.top + own.0.min(self.rows - 1)).into());
        let (inputs, outputs, column) =
            (inputs.lines(&row), outputs.lines(&row), self.left + own.1);
        // SAFETY: the skeletons' contract. Barriers part the copies from the products, and the warps' sums
        // from their readers. Each element of the result goes to one thread.
        unsafe {
            // The weights come from memory while the kernel before still runs.
            let mut step = own.0;
            while self.top == 0 && own.1 < self.columns && step < self.schedule.steps as u32 {
                unroll!(product in P => hopper::prefetch(self.weight(product).line(column) + u64::from(step * STEP_BYTES)));
                step += DIRECT_THREADS / SIDE;
            }
            sync::await_previous_kernel_after(inputs.address_bits());
            let values = (own.0 < self.rows && own.1 < self.columns).then(
                #[inline(always)]
                || inputs.read::<false>(column.into()),
            );
            unroll!(product in P => {
                self.start_copies(self.weight(product), (self.left, self.columns), (self.stages(product), STAGE_BYTES));
            });
            fill();
            arch::memory::finish_copies();
            sync::block_barrier();
            self.multiply::<T>();
            sync::block_barrier();
            if let Some(values) = values {
                let mut totals = [0.0; P];
                unroll!(product in P => unroll!(warp in WARPS as usize => {
                    totals[product] += memory::load::<f32>(Region::Shared, self.cell(warp as u32, product, own));
                }));
                outputs.write(column.into(), stages(totals, values).0);
            }
        }
    }

    /// Has each warp add up its steps, and leave its sums in its own cells.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    unsafe fn multiply<T: Multiplicand>(&self) {
        // SAFETY: the whole block is here, and the copies have arrived. A line past the last repeats it.
        unsafe {
            let (warp, lane) = (uniform_warp(), sync::thread_index() % 32);
            let (mut sums, mut step): ([Sums; P], _) = ([[[[0.0; 4]; 2]; 2]; P], warp);
            while step < self.schedule.steps as u32 {
                let mut weights = [[[0; 4]; 4]; P];
                unroll!(product in P => unroll!(slice in 4 => {
                    let place = swizzled((lane % 16).min(self.columns - 1), 2 * slice as u32 + lane / 16);
                    weights[product][slice] = matrix::load_four(self.stages(product) + u64::from(step * STAGE_BYTES + place));
                }));
                unroll!(eight in 2 => if eight == 0 || self.rows > 8 {
                    let (row, mut terms) = ((8 * eight as u32 + lane % 8).min(self.rows - 1), [[0; 4]; 2]);
                    unroll!(half in 2 => {
                        let byte = step * STEP_BYTES + 16 * (4 * half as u32 + lane / 8);
                        terms[half] = matrix::load_four(self.window.address(row, byte));
                    });
                    unroll!(slice in 2 => unroll!(half in 2 => unroll!(product in P => {
                        let (own, sums) = (&terms[half], &mut sums[product][eight][half]);
                        let columns = [own[2 * slice], own[2 * slice + 1]];
                        *sums = matrix::multiply_add(T::IS_BF16, weights[product][2 * half + slice], columns, *sums);
                    })));
                });
                step += WARPS;
            }
            unroll!(eight in 2 => if eight == 0 || self.rows > 8 {
                unroll!(product in P => unroll!(at in 4 => {
                    let ([first, second], own) = (&sums[product][eight], at as u32);
                    let place = (8 * eight as u32 + lane % 4 * 2 + own % 2, own / 2 * 8 + lane / 4);
                    memory::store(Region::Shared, self.cell(warp, product, place), first[at] + second[at]);
                }));
            });
        }
    }
}

//! Scans along any axis, with the stages around them, in one pass.
//!
//! ```text
//!   a line     │ tile 0 │ tile 1 │ tile 2 │ …     One block takes them in turn, or each has its own.
//!   a tile     │ warp 0 │ warp 1 │ …              Their totals meet in shared memory.
//!   a warp     │ item 0 │ item 1 │ …              In each item, a lane has a chunk.
//! ```
//!
//! Where the scanned axis is not the last, neighbouring lanes take neighbouring lines instead, so
//! that their loads coalesce. Each prefix is grouped by its place alone, and never by which block
//! finished first, so every run gives the same bits.

mod chain;
mod team;

use self::{chain::Chain, team::Team};
use crate::{
    arch::sync,
    skeleton::{
        Arrays, Reduction, RowIndex, ScanSchedule, Space, Words,
        gpu::{Access, Values, handover},
        scan_form::Form,
    },
    unroll::unroll,
};

/// Scans `terms` along each row, in tiles of `U` chunks of `L` for each thread.
///
/// `stages` gets the scans' results before and after its element, and gives terms for reductions
/// whose order is free. If it `FINISHES`, one thread calls `finish` with each row's results.
#[inline(always)]
pub unsafe fn scan<
    const L: usize,
    const U: usize,
    const IS_REVERSE: bool,
    const FINISHES: bool,
    F: Form,
    I,
    O,
    S: Reduction,
    R: Reduction,
>(
    space: &Space,
    schedule: &ScanSchedule,
    (inputs, outputs, _, _): (I, O, S, R),
    terms: impl Fn(Values<I>) -> S::Term,
    stages: impl Fn(Values<I>, S::Result, S::Result) -> (Values<O>, R::Term),
    finish: impl Fn(&RowIndex, (S::Result, R::Result)),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let team = Team::new::<F>(schedule);
    let is_chained = F::IS_CHAINED.unwrap_or(schedule.totals != 0);
    // Arithmetic in 32 bits takes half the instructions.
    let narrow = |count: u64| if F::BY_VECTORS { u64::from(count as u32) } else { count };
    sync::await_previous_kernel();
    // SAFETY: the skeletons' contract. No branch around a barrier or a shuffle differs within a
    // block, and each element of a line in the space goes to one thread.
    unsafe {
        let block = if is_chained {
            prefetch::<L, U, IS_REVERSE, F, I>(space, schedule, team, inputs);
            handover::ticket(schedule.partials.counters)
        } else {
            sync::block_index()
        };
        let (first_tile, group) =
            if is_chained { schedule.groups.divide_small(block) } else { (0, block) };
        let chain = Chain { schedule, team, group: group.into() };
        let (line, rows) = (
            narrow(chain.group * u64::from(team.lines) + u64::from(team.line)),
            narrow(space.rows),
        );
        let (row, is_line) = (row_of::<F>(space, line.min(narrow(rows - 1))), line < rows);
        let (inputs, outputs) = (inputs.lines(&row), outputs.lines(&row));
        let chunks = if F::BY_VECTORS {
            narrow(space.columns) / L as u64
        } else {
            space.columns.div_ceil(L as u64)
        };
        let chunks = if is_line { chunks } else { 0 };
        let in_order = |step: usize| if IS_REVERSE { L - 1 - step } else { step };

        let (mut carry, mut reduced, mut tile) = (S::EMPTY, R::EMPTY, first_tile);
        loop {
            let team = team.pinned();
            let first =
                (team.position & !(team.lanes - 1)) * U as u32 + (team.position & (team.lanes - 1));
            // The first column of an item's chunk, and how many of its elements are in the line.
            let place = |item: usize| {
                let chunk = narrow(
                    u64::from(tile) * u64::from(team.threads * U as u32)
                        + u64::from(first + item as u32 * team.lanes),
                );
                let column =
                    narrow(if IS_REVERSE { chunks.wrapping_sub(chunk + 1) } else { chunk })
                        .wrapping_mul(L as u64);
                let count = if F::BY_VECTORS {
                    L
                } else {
                    space.columns.wrapping_sub(column).min(L as u64) as usize
                };
                (column, if chunk < chunks { count } else { 0 })
            };
            let values = load::<L, U, F, _>(&inputs, &place);
            let mut befores = [S::EMPTY; U];
            // Kept, so that the stages before the scan run once, and their operands' registers are freed.
            let mut kept = [[S::Term::default(); L]; U];
            unroll!(item in U => unroll!(step in L => if in_order(step) < place(item).1 {
                kept[item][step] = terms(values[item][in_order(step)]);
                befores[item] = S::push(befores[item], kept[item][step]);
            }));
            let totals = team.in_warp::<S, U>(&mut befores);
            let (before, total) = if F::SPREAD > 1 {
                let [within, before, total] = team.across_items::<S>(totals[0], F::SPREAD);
                befores[0] = S::merge(within, befores[0]);
                (before, total)
            } else {
                let mut total = S::EMPTY;
                unroll!(item in U => (befores[item], total) = (S::merge(total, befores[item]), S::merge(total, totals[item])));
                team.across_warps::<S>(total)
            };
            if is_chained {
                carry = Chain { team: team.pinned(), ..chain }.look_back::<S>(tile, total);
            }
            let start = S::merge(carry, before);
            unroll!(item in U => {
                let ((column, count), mut own) = (place(item), befores[item]);
                let mut results = O::Lines::no_results::<L>();
                unroll!(step in L => if in_order(step) < count {
                    // The small terms meet each other before they meet the large prefix.
                    let result = |own: S::State| S::finish(S::merge(start, own), space.columns);
                    let (values, before) = (values[item][in_order(step)], result(own));
                    own = S::push(own, kept[item][step]);
                    let (stored, term) = stages(values, before, result(own));
                    reduced = R::push(reduced, term);
                    O::Lines::set_component(&mut results, in_order(step), stored);
                    if !F::BY_VECTORS {
                        outputs.write(column + in_order(step) as u64, stored);
                    }
                });
                if F::BY_VECTORS && count > 0 {
                    outputs.write_aligned(column, &results);
                }
            });
            (carry, tile) = (S::merge(carry, total), tile + 1);
            if is_chained || F::SPREAD > 1 || tile == schedule.tiles as u32 {
                break;
            }
        }

        if !FINISHES {
            if is_chained {
                chain.leave::<S>(first_tile);
            }
            return;
        }
        if R::State::COUNT > 0 {
            reduced = team.total::<R>(reduced);
        }
        let states = if is_chained {
            chain.hand_in::<S, R>(first_tile, (carry, reduced))
        } else {
            Some((carry, reduced))
        };
        if let Some(states) = states {
            // A per-row operand that is changed in place has been read by the other lanes.
            sync::warp_barrier();
            if team.position == 0 && is_line {
                finish(&row, <(S, R)>::finish(states, space.columns));
            }
        }
    }
}

#[inline(always)]
fn row_of<F: Form>(space: &Space, line: u64) -> RowIndex {
    if F::BY_VECTORS { RowIndex::Index32(line as u32, 0) } else { space.row(line) }
}

/// Starts to bring a later block's tile into the cache, so that the memory works while tiles wait for each other.
#[inline(always)]
unsafe fn prefetch<
    const L: usize,
    const U: usize,
    const IS_REVERSE: bool,
    F: Form,
    I: Arrays<Lines: Access>,
>(
    space: &Space,
    schedule: &ScanSchedule,
    team: Team,
    inputs: I,
) {
    let (tile, group) = schedule.groups.divide_small(sync::block_index() + schedule.ahead as u32);
    let line = u64::from(group) * u64::from(team.lines) + u64::from(team.line);
    // One element of each thread reaches every 64 bytes, whichever way the lines lie.
    let items = (L * U) as u64;
    let step = (u64::from(tile) * u64::from(team.threads) + u64::from(team.position)) * items
        + u64::from(team.line) % items;
    if schedule.ahead != 0 && line < space.rows && step < space.columns {
        let column = if IS_REVERSE { space.columns - 1 - step } else { step };
        // SAFETY: that element is in the space.
        unsafe { inputs.lines(&row_of::<F>(space, line)).prefetch::<true>(column) };
    }
}

/// The values of a thread's chunks. Those outside the line mean nothing.
#[inline(always)]
unsafe fn load<const L: usize, const U: usize, F: Form, I: Access>(
    inputs: &I,
    place: &impl Fn(usize) -> (u64, usize),
) -> [[I::Values; L]; U] {
    let mut values = [[I::component(&I::no_chunks::<L>(), 0); L]; U];
    // SAFETY: the caller's `place` gives only columns of the lines.
    unsafe {
        if F::BY_VECTORS {
            if place(0).1 > 0 {
                // A chunk past the end loads the first again, so that no branch splits the loads.
                let column =
                    |item: usize| if place(item).1 > 0 { place(item).0 } else { place(0).0 };
                let mut chunks = [I::no_chunks::<L>(); U];
                unroll!(item in U => chunks[item] = inputs.read_aligned::<L, false>(column(item)));
                unroll!(item in U => unroll!(component in L => values[item][component] = I::component(&chunks[item], component)));
            }
        } else if place(0).1 == L && place(U - 1).1 == L {
            unroll!(item in U => unroll!(component in L => values[item][component] = inputs.read::<false>(place(item).0 + component as u64)));
        } else {
            unroll!(item in U => unroll!(component in L => if component < place(item).1 {
                values[item][component] = inputs.read::<false>(place(item).0 + component as u64);
            }));
        }
    }
    values
}

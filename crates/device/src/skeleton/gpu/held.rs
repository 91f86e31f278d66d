//! Row kernels whose operands stay in registers: the usual case, of aligned rows on one row axis.
//!
//! The passes are straight-line code over the same registers, so the compiler keeps what they
//! share instead of computing it again. Terms are added in the same order as in `rows`.

use super::{access::Access, team::Team};
use crate::{
    Element, Region,
    arch::sync,
    skeleton::{Array, Chunk, Line, Reduction, RowIndex, RowsSchedule, Space, Words},
    unroll::unroll,
};

/// The chunks that the order of sums gives a thread. With `TURNS` of 1, as many lanes share them.
const CHUNKS: u32 = 4;
#[cfg(not(target_arch = "nvptx64"))]
const _: () = assert!(CHUNKS as usize == kfuse_plan::order::HELD_CHUNKS);

/// One thread's view of the row that it helps with.
#[derive(Debug)]
pub struct HeldRow<const L: usize, const TURNS: usize> {
    index: RowIndex,
    width: u64,
    /// The chunk of each turn. A turn past the end repeats the last, so stages see only real data.
    chunks: [u32; TURNS],
    is_own: [bool; TURNS],
    is_in_tensor: bool,
    team: Team,
}

/// A list of operands in registers.
pub trait Held {
    /// One value of each.
    type Values;

    /// The values in one lane of one turn.
    fn values(&self, turn: usize, lane: usize) -> Self::Values;
}

impl Held for () {
    type Values = ();

    #[inline(always)]
    fn values(&self, _: usize, _: usize) {}
}

impl<T: Element, const L: usize, const TURNS: usize, Rest: Held> Held
    for ([Chunk<T, L>; TURNS], Rest)
{
    type Values = (T::Value, Rest::Values);

    #[inline(always)]
    fn values(&self, turn: usize, lane: usize) -> Self::Values {
        (self.0[turn].value(lane), self.1.values(turn, lane))
    }
}

/// Calls `body` for this thread's row. A block has one row for each team.
#[inline(always)]
pub unsafe fn held_rows<const L: usize, const TURNS: usize>(
    space: &Space,
    schedule: &RowsSchedule,
    body: impl Fn(&mut HeldRow<L, TURNS>),
) {
    // SAFETY: no thread has returned yet, and a row kernel's launch has `MAILBOX_BYTES`.
    let team = unsafe { Team::new(schedule) };
    let first = (sync::block_index() >> schedule.part_bits as u32) * schedule.rows_per_block as u32;
    let row_of = |thread: u32| first + (thread >> schedule.thread_bits as u32);
    let (row, rows) = (row_of(sync::thread_index()), space.rows as u32);
    // Lanes past the last row repeat it, in the warp that has it.
    if row_of(sync::thread_index() & !31) >= rows {
        return;
    }
    let start = team.part * schedule.span as u32;
    let end = (start + schedule.span as u32).min(space.columns as u32 / L as u32);
    let (mut chunks, mut is_own) = ([0; TURNS], [false; TURNS]);
    unroll!(turn in TURNS => {
        let chunk = start + match TURNS {
            1 => team.thread / CHUNKS + team.thread % CHUNKS * (team.threads / CHUNKS),
            _ => team.thread + turn as u32 * team.threads,
        };
        (chunks[turn], is_own[turn]) = (chunk.min(end - 1), chunk < end);
    });
    let (index, is_in_tensor) = (RowIndex::Narrow(row.min(rows - 1), 0), row < rows);
    sync::await_previous_kernel_after(chunks[TURNS - 1] ^ row);
    body(&mut HeldRow { index, width: space.columns, chunks, is_own, is_in_tensor, team });
}

impl<const L: usize, const TURNS: usize> HeldRow<L, TURNS> {
    /// This row of an `array` that is stored, or loaded late.
    #[inline(always)]
    pub fn line<T: Element>(&self, array: Array<T, false>) -> Line<T, false> {
        array.line(&self.index)
    }

    /// Loads this thread's chunks of `array`.
    #[inline(always)]
    pub unsafe fn hold<T: Element>(&self, array: Array<T, false>) -> [Chunk<T, L>; TURNS] {
        let (line, mut held) = (self.line(array), [Chunk::ZERO; TURNS]);
        unroll!(turn in TURNS => {
            // SAFETY: the skeletons' contract; the runtime found the array dense and aligned.
            held[turn] = unsafe { Chunk::load(Region::Global, line.dense_at(self.column(turn))) };
        });
        held
    }

    /// This row's value of a per-row `array`.
    #[inline(always)]
    pub unsafe fn read<T: Element>(&self, array: Array<T, true>) -> T::Value {
        // SAFETY: `held_rows` keeps the row below `space.rows`, and the array has a `T` for each.
        unsafe { (array.line(&self.index), ()).read::<false>(0) }.0
    }

    /// Comes between the loads and the first reduction, so that the wait hides behind the loads.
    #[inline(always)]
    pub unsafe fn await_team(&self) {
        // SAFETY: a cluster has one row, so none of its threads returned early, and all call this.
        unsafe { self.team.await_members() }
    }

    /// Stores this row's value of a per-row `array`.
    #[inline(always)]
    pub unsafe fn write<T: Element>(&self, array: Array<T, true>, value: T::Value) {
        // SAFETY: the skeletons' contract; one thread of the row writes, after the others have read.
        unsafe {
            sync::warp_barrier();
            if self.team.is_leader() && self.is_in_tensor {
                (array.line(&self.index), ()).write(0, (value, ()));
            }
        }
    }

    /// Reduces `terms` over the row. Every thread of the row gets the same bits.
    #[inline(always)]
    pub unsafe fn reduce<I: Held, R: Reduction>(
        &mut self,
        (inputs, _): (I, R),
        terms: impl Fn(I::Values) -> R::Term,
    ) -> R::Result {
        let mut state = R::EMPTY;
        unroll!(turn in TURNS => {
            let mut own = R::EMPTY;
            unroll!(lane in L => own = R::push(own, terms(inputs.values(turn, lane))));
            let own = core::hint::select_unpredictable(self.is_own[turn], own, R::EMPTY);
            state = if turn == 0 { own } else { R::merge(state, own) };
        });
        // SAFETY: a warp returns early as a whole, and never in a team wider than a warp, so every
        // thread that shuffles or waits is here.
        unsafe {
            if TURNS == 1 {
                let (own, first) = (state, sync::thread_index() % 32 / CHUNKS * CHUNKS);
                unroll!(turn in CHUNKS as usize => {
                    let next = own.map_words(0, &mut |_, bits| sync::shuffle(bits, first + turn as u32));
                    state = if turn == 0 { next } else { R::merge(state, next) };
                });
            }
            R::finish(self.team.combine::<R>(state, CHUNKS / TURNS as u32), self.width)
        }
    }

    /// Stores `stages` at each element of the row. The `late` lines are loaded a turn ahead of their use.
    #[inline(always)]
    pub unsafe fn map<I: Held, Late: Access, O: Access>(
        &mut self,
        (inputs, late, outputs): (I, Late, O),
        stages: impl Fn(I::Values, Late::Values) -> (O::Values, ()),
    ) {
        // SAFETY: the skeletons' contract. Each chunk is stored by one thread, after the lanes that
        // repeat it have loaded it; a reduction has already waited for the other warps. The late
        // lines are aligned as the held ones are, and this kernel stores no per-column value.
        unsafe {
            sync::warp_barrier();
            let mut ahead = late.read_aligned::<L, false>(self.column(0));
            unroll!(turn in TURNS => {
                let chunks = ahead;
                if turn + 1 < TURNS {
                    ahead = late.read_aligned::<L, false>(self.column((turn + 1) % TURNS));
                }
                if self.is_own[turn] & self.is_in_tensor {
                    let mut results = O::no_results::<L>();
                    unroll!(lane in L => {
                        let (values, ()) = stages(inputs.values(turn, lane), Late::lane(&chunks, lane));
                        O::set_lane(&mut results, lane, values);
                    });
                    outputs.write_aligned(self.column(turn), &results);
                }
            });
        }
    }

    #[inline(always)]
    fn column(&self, turn: usize) -> u64 {
        u64::from(self.chunks[turn]) * L as u64
    }
}

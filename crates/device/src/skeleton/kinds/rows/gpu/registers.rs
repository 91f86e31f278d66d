//! Row kernels whose operands stay in registers: the usual case, of aligned rows on one row axis.
//!
//! The passes are straight-line code over the same registers, so the compiler keeps what they
//! share instead of computing it again. Terms are added in the same order as in `rows`.

use super::{groups::ColumnStates, team::Team};
use crate::{
    Element, Region,
    arch::sync,
    skeleton::{
        Array, Chunk, Line, Position, Reduction, RowIndex, RowsSchedule, Space, Words,
        gpu::{Access, FactorWindow},
    },
    unroll::unroll,
};

/// The chunks that the order of sums gives a thread. With `ITEMS` of 1, as many lanes share them.
pub(super) const CHUNKS: u32 = 4;
#[cfg(not(target_arch = "nvptx64"))]
const _: () = assert!(CHUNKS as usize == kfuse_plan::order::ITEMS_IN_REGISTERS);

/// One thread's view of the row that it helps with.
#[derive(Debug)]
pub struct RegisterRow<const L: usize, const ITEMS: usize> {
    index: RowIndex,
    width: u64,
    /// The chunk of each item. An item past the end repeats the last, so stages see only real data.
    chunks: [u32; ITEMS],
    is_own: [bool; ITEMS],
    is_in_tensor: bool,
    team: Team,
}

/// A list of operands in registers.
pub trait Fragments {
    /// One value of each.
    type Values;

    /// The values in one component of one item.
    fn values(&self, item: usize, component: usize) -> Self::Values;
}

impl Fragments for () {
    type Values = ();

    #[inline(always)]
    fn values(&self, _: usize, _: usize) {}
}

impl<T: Element, const L: usize, const ITEMS: usize, Rest: Fragments> Fragments
    for ([Chunk<T, L>; ITEMS], Rest)
{
    type Values = (T::Value, Rest::Values);

    #[inline(always)]
    fn values(&self, item: usize, component: usize) -> Self::Values {
        (self.0[item].value(component), self.1.values(item, component))
    }
}

/// Calls `body` for this thread's row. A block has one row for each team.
#[inline(always)]
pub unsafe fn register_rows<const L: usize, const ITEMS: usize>(
    space: &Space,
    schedule: &RowsSchedule,
    body: impl Fn(&mut RegisterRow<L, ITEMS>),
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
    let mut own = RegisterRow::new(space, schedule, team, row);
    sync::await_previous_kernel_after(own.chunks[ITEMS - 1] ^ row);
    body(&mut own);
}

/// Calls `body` for every row, as the prologue of a product. All threads of the block call this.
#[inline(always)]
pub unsafe fn factor_rows<const L: usize>(
    space: &Space,
    schedule: &RowsSchedule,
    window: FactorWindow,
    body: impl Fn(&mut RegisterRow<L, { CHUNKS as usize }>, u32),
) {
    // SAFETY: a prologue's row has one part, so the team has no cluster to meet.
    let mut team = unsafe { Team::new(&RowsSchedule { part_bits: 0, ..*schedule }) };
    let (bits, mut first) = (schedule.thread_bits as u32, 0);
    while first < space.rows as u32 {
        let row = first + (sync::thread_index() >> bits);
        // What follows from this would hold registers through the product, if it were hoisted out.
        team.thread = sync::compute_now(team.thread.into()) as u32;
        body(&mut RegisterRow::new(space, schedule, team.with_slots(window.slots(row)), row), row);
        first += sync::block_size() >> bits;
    }
}

impl<const L: usize, const ITEMS: usize> RegisterRow<L, ITEMS> {
    #[inline(always)]
    pub(super) fn new(space: &Space, schedule: &RowsSchedule, team: Team, row: u32) -> Self {
        let rows = space.rows as u32;
        let start = team.part * schedule.span as u32;
        let end = (start + schedule.span as u32).min(space.columns as u32 / L as u32);
        let (mut chunks, mut is_own) = ([0; ITEMS], [false; ITEMS]);
        unroll!(item in ITEMS => {
            let chunk = start + match ITEMS {
                1 => team.thread / CHUNKS + team.thread % CHUNKS * (team.threads / CHUNKS),
                _ => team.thread + item as u32 * team.threads,
            };
            (chunks[item], is_own[item]) = (chunk.min(end - 1), chunk < end);
        });
        let (index, is_in_tensor) = (RowIndex::Index32(row.min(rows - 1), 0), row < rows);
        Self { index, width: space.columns, chunks, is_own, is_in_tensor, team }
    }

    /// This row of an `array` that is stored, or loaded late.
    #[inline(always)]
    pub fn line<T: Element>(&self, array: Array<T, false>) -> Line<T, false> {
        array.line(&self.index)
    }

    /// Loads this thread's chunks of `array`.
    #[inline(always)]
    pub unsafe fn load<T: Element>(&self, array: Array<T, false>) -> [Chunk<T, L>; ITEMS] {
        let (line, mut fragment) = (self.line(array), [Chunk::ZERO; ITEMS]);
        unroll!(item in ITEMS => {
            // SAFETY: the skeletons' contract; the runtime found the array dense and aligned.
            fragment[item] = unsafe { Chunk::load(Region::Global, line.dense_at(self.column(item))) };
        });
        fragment
    }

    /// The columns of this thread's chunks. The compiler sees that each chunk starts on a multiple
    /// of `L`, and so draws the random numbers of four neighbours at once.
    #[inline(always)]
    pub fn column_numbers(&self) -> [Chunk<Position, L>; ITEMS] {
        let mut fragment = [Chunk::ZERO; ITEMS];
        unroll!(item in ITEMS => unroll!(component in L => {
            let column = self.column(item) & !(L as u64 - 1) | component as u64;
            fragment[item].insert(component, Position::from_raw(column));
        }));
        fragment
    }

    /// This row's value of a per-row `array`.
    #[inline(always)]
    pub unsafe fn read<T: Element>(&self, array: Array<T, true>) -> T::Value {
        // SAFETY: `register_rows` keeps the row below `space.rows`, and the array has a `T` for each.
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
    pub unsafe fn reduce<I: Fragments, R: Reduction>(
        &mut self,
        (inputs, _): (I, R),
        terms: impl Fn(I::Values) -> R::Term,
    ) -> R::Result {
        let mut state = R::EMPTY;
        unroll!(item in ITEMS => {
            let mut own = R::EMPTY;
            unroll!(component in L => own = R::push(own, terms(inputs.values(item, component))));
            let own = core::hint::select_unpredictable(self.is_own[item], own, R::EMPTY);
            state = if item == 0 { own } else { R::merge(state, own) };
        });
        // SAFETY: a warp returns early as a whole, and never in a team wider than a warp, so every
        // thread that shuffles or waits is here.
        unsafe {
            if ITEMS == 1 {
                let (own, first) = (state, sync::thread_index() % 32 / CHUNKS * CHUNKS);
                unroll!(item in CHUNKS as usize => {
                    let next = own.map_words(0, &mut |_, bits| sync::shuffle(bits, first + item as u32));
                    state = if item == 0 { next } else { R::merge(state, next) };
                });
            }
            R::finish(self.team.combine::<R>(state, CHUNKS / ITEMS as u32), self.width)
        }
    }

    /// Stores `stages` at each element of the row. The `late` lines are loaded an item ahead of their use.
    #[inline(always)]
    pub unsafe fn map<I: Fragments, Late: Access, O: Access>(
        &mut self,
        (inputs, late, outputs): (I, Late, O),
        stages: impl Fn(I::Values, Late::Values) -> (O::Values, ()),
    ) {
        // SAFETY: the skeletons' contract. Each chunk is stored by one thread, after the lanes that
        // repeat it have loaded it; a reduction has already waited for the other warps. The late
        // lines are aligned as the others are, and this kernel stores no per-column value.
        unsafe {
            sync::warp_barrier();
            let mut ahead = late.read_aligned::<L, false>(self.column(0));
            unroll!(item in ITEMS => {
                let chunks = ahead;
                if item + 1 < ITEMS {
                    ahead = late.read_aligned::<L, false>(self.column((item + 1) % ITEMS));
                }
                if self.is_own[item] & self.is_in_tensor {
                    let mut results = O::no_results::<L>();
                    unroll!(component in L => {
                        let (values, ()) = stages(inputs.values(item, component), Late::component(&chunks, component));
                        O::set_component(&mut results, component, values);
                    });
                    outputs.write_aligned(self.column(item), &results);
                }
            });
        }
    }

    /// Adds the `terms` of each element to the state of its column.
    #[inline(always)]
    pub fn push_down<I: Fragments, R: Reduction>(
        &self,
        (inputs, _): (I, R),
        states: &mut ColumnStates<R, L>,
        terms: impl Fn(I::Values) -> R::Term,
    ) {
        if self.is_in_tensor {
            unroll!(item in ITEMS => {
                let mut own = states.get(item);
                unroll!(component in L => {
                    own[component] = R::push(own[component], terms(inputs.values(item, component)));
                });
                states.set(item, own);
            });
        }
    }

    /// The first column of an item, unless that repeats another, or this row is past the last.
    #[inline(always)]
    pub(super) fn own_column(&self, item: usize) -> Option<u64> {
        (self.is_own[item] & self.is_in_tensor).then_some(self.column(item))
    }

    /// Leaves `stages` of each element in a product's `window`, as row number `row` of its input.
    #[inline(always)]
    pub unsafe fn map_to_factor<T: Element, I: Fragments>(
        &self,
        (inputs, window, row): (I, FactorWindow, u32),
        stages: impl Fn(I::Values) -> ((T::Value, ()), ()),
    ) {
        unroll!(item in ITEMS => if self.is_own[item] & self.is_in_tensor {
            let mut values = [T::Value::default(); L];
            unroll!(component in L => values[component] = stages(inputs.values(item, component)).0.0);
            let byte = self.chunks[item] * Chunk::<T, L>::BYTES as u32;
            // SAFETY: one thread has each chunk of each row, and the window keeps its alignment.
            unsafe { Chunk::<T, L>::pack(&values).scatter(|offset| window.place(row, byte + offset)) };
        });
    }

    #[inline(always)]
    fn column(&self, item: usize) -> u64 {
        u64::from(self.chunks[item]) * L as u64
    }
}

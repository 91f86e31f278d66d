//! Chains of stencils through shared memory. A block has a tile, and a thread one column of it.

use crate::skeleton::gpu::{Access, Values, combine, combining_bytes};
use crate::{
    Element, Region,
    arch::{memory::dynamic_shared, sync},
    memory,
    skeleton::{
        Arrays, Lines, Reduction, Space, TilesSchedule, Words,
        tile::{self, Frame, Plane, STRIP, Windows},
    },
    unroll::unroll,
};

/// The rows that a thread loads at once where no window is read: enough to hide the latency.
const LOADING_STRIP: usize = 12;

/// One tile, in the making.
#[derive(Debug)]
pub struct Tile<R: Reduction> {
    frame: Frame,
    /// Unused shared memory for planes.
    next_plane: u64,
    state: R::State,
}

/// Calls `body` for each tile, then `finish` once with the results of the reductions.
#[inline(always)]
pub unsafe fn tiles<const MARGIN: u32, R: Reduction>(
    space: &Space,
    schedule: &TilesSchedule,
    _: R,
    body: impl Fn(&mut Tile<R>),
    finish: impl Fn(R::Result),
) {
    let planes = dynamic_shared() + combining_bytes(R::State::COUNT as usize) as u64;
    sync::await_previous_kernel();
    let mut state = R::EMPTY;
    let mut index = u64::from(sync::block_index());
    // SAFETY: `index` is the same throughout a block, so all its threads reach each barrier. The
    // launch has `combining_bytes` before the planes, and a partial result for each block.
    unsafe {
        while index < schedule.count {
            let frame = Frame::new(space, schedule, index, MARGIN);
            let mut tile = Tile { frame, next_plane: planes, state };
            body(&mut tile);
            state = tile.state;
            sync::block_barrier();
            index += u64::from(sync::grid_size());
        }
        if let Some(total) = combine::across_grid::<R>(state, &schedule.partials) {
            finish(R::finish(total, space.rows * space.columns));
        }
    }
}

impl<R: Reduction> Tile<R> {
    /// Keeps `stages` at each cell within `reach` of the tile.
    ///
    /// # Safety
    /// `reach` is at most the tile's margin. Each window is on a plane of this tile, whose own
    /// reach is at least `reach` plus the window's radius.
    #[inline(always)]
    pub unsafe fn plane<T: Element, I: Arrays<Lines: Access>, W: Windows>(
        &mut self,
        reach: u32,
        sources: (I, W),
        stages: impl Fn(Values<I>, W::Values) -> T,
    ) -> Plane<T> {
        let plane = Plane::new(self.next_plane);
        self.next_plane += u64::from(tile::plane_bytes(self.frame.height, self.frame.margin));
        // SAFETY: the skeletons' contract. The launch has room for every plane.
        unsafe {
            let keep = |row: u32, column: u32, value: T| {
                memory::store(Region::Shared, plane.at(row, column), value.to_raw() as u32);
            };
            if size_of::<W>() == 0 {
                sweep::<LOADING_STRIP, _, _, _>(&self.frame, reach, sources, stages, keep);
            } else {
                sweep::<STRIP, _, _, _>(&self.frame, reach, sources, stages, keep);
            }
            sync::block_barrier();
        }
        plane
    }

    /// Stores `stages` at each cell of the tile, and takes their terms.
    ///
    /// # Safety
    /// Each window is on a plane of this tile, whose reach is at least the window's radius.
    #[inline(always)]
    pub unsafe fn output<I: Arrays<Lines: Access>, W: Windows, O: Arrays<Lines: Access>>(
        &mut self,
        sources: (I, W),
        outputs: O,
        stages: impl Fn(Values<I>, W::Values) -> (Values<O>, R::Term),
    ) {
        let Self { frame, state, .. } = self;
        let (rows, columns) = frame.cells(0);
        let lines = outputs.lines(&frame.image).below((frame.top + i64::from(rows.0)) as u64);
        let column = (frame.left + i64::from(columns.0 + sync::thread_index())) as u64;
        let mut line = lines;
        // SAFETY: the skeletons' contract. Each cell is in the image, and comes once, top first.
        unsafe {
            sweep::<STRIP, _, _, _>(frame, 0, sources, stages, |_, _, (values, term)| {
                line.write(column, values);
                line = line.below(1);
                *state = R::push(*state, term);
            });
        }
    }
}

/// Evaluates `stages` down this thread's column of the cells within `reach`, `S` rows at a time.
#[inline(always)]
unsafe fn sweep<const S: usize, I: Arrays<Lines: Access>, W: Windows, Out: Copy>(
    frame: &Frame,
    reach: u32,
    (inputs, windows): (I, W),
    stages: impl Fn(Values<I>, W::Values) -> Out,
    mut take: impl FnMut(u32, u32, Out),
) {
    let ((mut row, end), columns) = frame.cells(reach);
    let column = columns.0 + sync::thread_index();
    if column >= columns.1 {
        return;
    }
    let image_column = (frame.left + i64::from(column)) as u64;
    let mut lines = inputs.lines(&frame.image).below((frame.top + i64::from(row)) as u64);
    // SAFETY: the skeletons' contract. Each cell is in the image, and the planes reach further.
    unsafe {
        let load = |address: u64| memory::load::<u32>(Region::Shared, address);
        let mut next = |moves_on: bool| {
            let values = lines.read::<false>(image_column);
            lines = lines.below(moves_on.into());
            values
        };
        while (size_of::<W>() == 0 || frame.is_interior()) && row + S as u32 <= end {
            let mut values = [next(true); S];
            unroll!(item in S => if item > 0 { values[item] = next(true) });
            let around = |item: usize| windows.around(row + item as u32, column, None, &load);
            let mut results = [stages(values[0], around(0)); S];
            unroll!(item in S => if item > 0 { results[item] = stages(values[item], around(item)) });
            unroll!(item in S => take(row + item as u32, column, results[item]));
            row += S as u32;
        }
        while row < end {
            // An item past the end repeats the last row, so that no branch splits the loads.
            let own = |item: usize| (row + item as u32).min(end - 1);
            let mut values = [next(own(1) > row); STRIP];
            unroll!(item in STRIP => if item > 0 { values[item] = next(own(item + 1) > own(item)) });
            let around = |item: usize| windows.around(own(item), column, Some(frame), &load);
            let mut results = [stages(values[0], around(0)); STRIP];
            unroll!(item in STRIP => if item > 0 { results[item] = stages(values[item], around(item)) });
            unroll!(item in STRIP => if row + (item as u32) < end { take(own(item), column, results[item]) });
            row += STRIP as u32;
        }
    }
}

//! Chains of stencils, tile by tile, with the planes in the cache.

use crate::skeleton::cpu::{
    Runs, Values,
    fold::{Fold, merge_tree},
    in_parallel,
    run::evaluate,
};
use crate::{
    Element,
    skeleton::{
        Arrays, Lines, Reduction, Space, TilesSchedule, Words,
        tile::{self, Frame, PITCH, Plane, Windows},
    },
};

/// One tile, in the making.
pub struct Tile<R: Reduction> {
    frame: Frame,
    planes: Vec<Vec<u32>>,
    fold: Fold<R>,
}

/// Calls `body` for each tile, then `finish` once with the results of the reductions.
#[inline]
pub unsafe fn tiles<const MARGIN: u32, R: Reduction>(
    space: &Space,
    schedule: &TilesSchedule,
    _: R,
    body: impl Fn(&mut Tile<R>) + Sync,
    finish: impl Fn(R::Result),
) {
    let total = merge_tree::<R>(&mut in_parallel(schedule.count, &|index| {
        let frame = Frame::new(space, schedule, index, MARGIN);
        let mut tile = Tile { frame, planes: Vec::new(), fold: Fold::new() };
        body(&mut tile);
        tile.fold.total()
    }));
    if R::State::COUNT > 0 {
        finish(R::finish(total, space.rows * space.columns));
    }
}

impl<R: Reduction> Tile<R> {
    /// Keeps `stages` at each cell within `reach` of the tile.
    ///
    /// # Safety
    /// `reach` is at most the tile's margin. Each window is on a plane of this tile, whose own
    /// reach is at least `reach` plus the window's radius.
    #[inline]
    pub unsafe fn plane<T: Element, I: Arrays<Lines: Runs>, W: Windows>(
        &mut self,
        reach: u32,
        sources: (I, W),
        stages: impl Fn(Values<I>, W::Values) -> T,
    ) -> Plane<T> {
        let mut cells =
            vec![0u32; tile::plane_bytes(self.frame.height, self.frame.margin) as usize / 4];
        let keep = |row: u32, column: u32, words: &[u32]| {
            cells[(row * PITCH + column) as usize..][..words.len()].copy_from_slice(words);
        };
        // SAFETY: `sweep` keeps to the image, and the caller's planes cover each window in `reach`.
        unsafe {
            sweep(
                &self.frame,
                reach,
                sources,
                (),
                #[inline(always)]
                |values, windows| ((), stages(values, windows).to_raw() as u32),
                keep,
            );
        }
        let plane = Plane::new(cells.as_ptr() as u64);
        self.planes.push(cells);
        plane
    }

    /// Stores `stages` at each cell of the tile, and takes their terms, whose order is free.
    ///
    /// # Safety
    /// Each window is on a plane of this tile, whose reach is at least the window's radius.
    #[inline]
    pub unsafe fn output<I: Arrays<Lines: Runs>, W: Windows, O: Arrays<Lines: Runs>>(
        &mut self,
        sources: (I, W),
        outputs: O,
        stages: impl Fn(Values<I>, W::Values) -> (Values<O>, R::Term),
    ) {
        // SAFETY: with no reach, `sweep` stores only this tile's cells, which no other task has,
        // and the caller's planes cover each window.
        unsafe {
            sweep(&self.frame, 0, sources, outputs, stages, |_, _, terms| self.fold.push(terms))
        }
    }
}

/// Evaluates `stages` along each row of the cells within `reach`.
#[inline]
unsafe fn sweep<
    I: Arrays<Lines: Runs>,
    W: Windows,
    O: Arrays<Lines: Runs>,
    Term: Copy + Default,
>(
    frame: &Frame,
    reach: u32,
    (inputs, windows): (I, W),
    outputs: O,
    stages: impl Fn(Values<I>, W::Values) -> (Values<O>, Term),
    mut take: impl FnMut(u32, u32, &[Term]),
) {
    let (rows, (first, end)) = frame.cells(reach);
    let run = ((frame.left + i64::from(first)) as u64, (end - first) as usize);
    let mut terms = [Term::default(); PITCH as usize];
    let stages = &stages;
    for row in rows.0..rows.1 {
        let down = (frame.top + i64::from(row)) as u64;
        let lines =
            (&inputs.lines(&frame.image).below(down), &outputs.lines(&frame.image).below(down));
        // SAFETY: the skeletons' contract. The run is in the image, and the planes reach further.
        unsafe {
            let load = |address: u64| *(address as *const u32);
            macro_rules! along_row {
                ($frame:expr) => {{
                    let at_cell = std::convert::identity(
                        #[inline(always)]
                        move |index: usize, values| {
                            stages(values, windows.around(row, first + index as u32, $frame, &load))
                        },
                    );
                    evaluate(lines, run, &at_cell, terms.as_mut_ptr())
                }};
            }
            if size_of::<W>() == 0 || frame.is_interior() {
                along_row!(None);
            } else {
                along_row!(Some(frame));
            }
        }
        take(row, first, &terms[..run.1]);
    }
}

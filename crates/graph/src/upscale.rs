//! A sub-pixel convolution, whose columns spread out over the places of a larger image.

/// The options `upscale` and `crop` of a `conv2d`, along the depth, the height and the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Upscale {
    /// The places that each pixel becomes, which are its *phases*.
    pub factors: [u32; 3],
    /// The places that are then dropped at the start and at the end.
    pub crops: [[u32; 2]; 3],
}

/// The sizes of an upscaled result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Upscaled {
    /// The options.
    pub upscale: Upscale,
    /// The lengths of the convolution's sums. The depth is 1 if the options leave it alone.
    pub sums: [usize; 3],
    /// The same for the result.
    pub lengths: [usize; 3],
    /// The result's last axis.
    pub channels: usize,
}

impl Upscale {
    /// Whether it changes the axis before the height.
    pub fn has_depth(&self) -> bool {
        (self.factors[0], self.crops[0]) != (1, [0; 2])
    }

    /// The phases along all axes together.
    pub fn phases(&self) -> usize {
        self.factors.iter().fold(1, |all, &it| all.saturating_mul(it as usize))
    }

    /// The result for sums of this `plane` and so many `columns`, or why there is none.
    pub(crate) fn resolve(
        self,
        leading: &[usize],
        plane: [usize; 2],
        columns: usize,
    ) -> Result<Upscaled, String> {
        let depth = if self.has_depth() { leading.last().copied() } else { Some(1) };
        let depth = depth.ok_or("`upscale` names a depth, and no axis comes before the height")?;
        let (sums, phases, mut lengths) = ([depth, plane[0], plane[1]], self.phases(), [0; 3]);
        if !columns.is_multiple_of(phases) {
            return Err(format!("`upscale` needs a multiple of {phases} filters"));
        }
        for (axis, [before, after]) in self.crops.into_iter().enumerate() {
            let whole = sums[axis].saturating_mul(self.factors[axis] as usize);
            lengths[axis] =
                whole.checked_sub(before as usize + after as usize).ok_or_else(|| {
                    format!("`crop` drops {before} and {after} places of only {whole}")
                })?;
        }
        Ok(Upscaled { upscale: self, sums, lengths, channels: columns / phases })
    }
}

impl Upscaled {
    /// The row and the column of the sum that is the result's element `index`.
    pub fn source(&self, index: usize) -> (usize, usize) {
        let (mut rest, mut column) = (index / self.channels, index % self.channels);
        let (mut row, mut rows, mut columns) = (0, 1, self.channels);
        for axis in (0..3).rev() {
            let place = rest % self.lengths[axis] + self.upscale.crops[axis][0] as usize;
            let factor = self.upscale.factors[axis] as usize;
            (row, column) = (row + place / factor * rows, column + place % factor * columns);
            (rows, columns) = (rows * self.sums[axis], columns * factor);
            rest /= self.lengths[axis];
        }
        (row + rest * rows, column)
    }
}

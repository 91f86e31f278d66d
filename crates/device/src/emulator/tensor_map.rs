//! Where the lines of a copy by the tensor memory accelerator (TMA) lie.

use kfuse_plan::Sweep;

/// An array of 8-bit or 16-bit elements, and how the tensor memory accelerator copies it. Axes are innermost
/// first, and each but the first two lies right around the one before.
#[derive(Clone, Debug)]
pub struct TensorMap {
    /// Its first element.
    pub address: u64,
    /// Its axes.
    pub lengths: Vec<u64>,
    /// The bytes from one line to the next.
    pub pitch: u64,
    /// For a batch of matrices, the bytes for each step along the third axis. A box then lies along the second.
    pub batch_pitch: Option<u64>,
    /// The elements of a line in one copy, which take 128 bytes.
    pub piece: u32,
    /// The lines in one copy.
    pub lines: u32,
    /// For images, how a filter moves across and down. Other lines are taken along the last axis.
    pub sweeps: Option<[Sweep; 2]>,
}

impl TensorMap {
    /// The bytes to line `line` of the box whose first is at `corner` along the other axes, unless
    /// it lies outside the array. In images it is the pixel at `reach` from that output's first.
    pub(super) fn line(&self, corner: &[u32], reach: [u32; 2], line: u32) -> Option<u64> {
        let mut place: Vec<i64> = corner.iter().map(|&at| (at as i32).into()).collect();
        let mut steps = i64::from(line);
        for ((at, sweep), reach) in place.iter_mut().zip(self.sweeps.iter().flatten()).zip(reach) {
            let [padding, stride, outputs] =
                [sweep.padding, sweep.stride, sweep.output].map(|it| it as i64);
            let output = (*at + padding) / stride + steps;
            (*at, steps) =
                (output % outputs * stride - padding + i64::from(reach), output / outputs);
        }
        if let (Some(pitch), &[first, batch]) = (self.batch_pitch, corner) {
            let line = u64::from(first) + u64::from(line);
            let is_inside = line < self.lengths[1] && u64::from(batch) < self.lengths[2];
            return is_inside.then(|| u64::from(batch) * pitch + line * self.pitch);
        }
        *place.last_mut()? += steps;
        place
            .into_iter()
            .zip(&self.lengths[1..])
            .try_rfold(0, |line, (at, &length)| {
                Some(line * length + u64::try_from(at).ok().filter(|&at| at < length)?)
            })
            .map(|line| line * self.pitch)
    }
}

//! Sums in the order that eager PyTorch takes on a Hopper card, so that they round as its sums do.

use super::{
    Call,
    indexing::padded,
    products::factor,
    window::{Sweep, channels_last},
};
use crate::{
    Result,
    formula::{Formula, call, digits},
    graph::{Graph, Id, Keeping},
    length::{Length, ONE, product},
    tensor::{Tensor, in_order, picked},
};

const WARP: i64 = 32;

/// How a convolution goes through its terms: a block of channels at a time, and every tap within each block.
#[derive(Clone, Copy)]
pub struct TermOrder {
    channels: i64,
    /// The channels of a block. Single ones are added by f32 multiply-adds, and not on the tensor cores.
    block: i64,
    is_from_last_tap: bool,
}

impl TermOrder {
    /// What cuDNN most often takes for `node`, which has so many input `channels`.
    pub fn of_cudnn(node: &Call, channels: i64) -> Self {
        let is_transposed = node.operator() == "ConvTranspose";
        let is_strided = node.integers("strides").is_some_and(|all| all.iter().any(|&it| it > 1));
        let block = match (channels, is_transposed) {
            (..8, _) | (8, false) => 1,
            (..=16, _) => 16,
            (33.., true) if is_strided => 64,
            _ => 32,
        };
        Self { channels, block, is_from_last_tap: is_transposed && block == 1 }
    }

    /// The factors of a convolution by one tap, whose channels are the terms of this one in that order (im2col).
    pub fn factors(
        self,
        graph: &mut Graph,
        [x, weight]: [&Tensor; 2],
        sweeps: &[Sweep],
    ) -> Result<Vec<Id>> {
        let (order, channels) = (channels_last(x.rank()), self.channels);
        let spare = (-channels).rem_euclid(self.block);
        let mut margins = vec![[0.into(), 0.into()]; x.rank()];
        margins[1][1] = spare.into();
        let weight = padded(graph, weight, &margins, "constant", 0f32.into())?;
        for (margin, sweep) in margins[2..].iter_mut().zip(sweeps) {
            *margin = [sweep.before.into(), sweep.after.into()];
        }
        let x = factor(graph, x, &order)?;
        let x = graph.kept(&graph.tensor(x, order.clone()), Keeping::Rounded)?;
        let x = padded(graph, &x, &margins, "constant", 0f32.into())?;

        let blocks = Length::from((channels + spare) / self.block);
        let pieces = [&[blocks], &weight.shape[2..]].concat();
        let channel_and_taps = |piece: Formula, within: Formula| {
            let place = digits(piece, &pieces);
            let taps =
                sweeps.iter().zip(&place[1..]).map(|(sweep, tap)| match self.is_from_last_tap {
                    true => Formula::from(sweep.filter - 1) - tap.clone(),
                    false => tap.clone(),
                });
            (place[0].clone() * self.block + within, Vec::from_iter(taps))
        };

        let terms = product(&pieces) * self.block;
        let shape = [weight.shape[0].clone(), ONE, ONE, terms.clone()];
        let filters = graph.generate(&shape, in_order(4), x.element, |place| {
            let (channel, taps) =
                channel_and_taps(place[3].clone() / self.block, place[3].clone() % self.block);
            weight.at(&[vec![place[0].clone(), channel], taps].concat())
        })?;

        let outputs = sweeps.iter().map(Sweep::output).collect::<Result<Vec<_>>>()?;
        let (pixels, stored) = ([&x.shape[..1], &outputs].concat(), picked(&x.shape, &order));
        let flat = graph.reshaped(x.id, vec![product(&stored)])?;
        // With a block as a row and one index, the elements of a vector share the look-up's divisions.
        let mut lengths = vec![product(&pixels), product(&pieces)];
        lengths.extend((self.block > 1).then(|| self.block.into()));
        let patches = graph.generate(&lengths, in_order(lengths.len()), x.element, |place| {
            let pixel = digits(place[0].clone(), &pixels);
            let (mut of_column, taps) =
                channel_and_taps(place[1].clone(), place.get(2).cloned().unwrap_or(0.into()));
            let mut of_row = pixel[0].clone() * product(&stored[1..]);
            for (axis, (sweep, tap)) in sweeps.iter().zip(taps).enumerate() {
                let step = product(&stored[axis + 2..]);
                of_row = of_row + pixel[axis + 1].clone() * (step.clone() * sweep.stride);
                of_column = of_column + tap * (step * sweep.dilation);
            }
            Formula::LookUp(flat, vec![of_row + of_column])
        })?;

        let [patches, filters] = [patches, filters].map(|it| match self.block {
            1 => graph.kept(&it, Keeping::Unrounded),
            _ => Ok(it),
        });
        Ok(vec![graph.reshaped(patches?.id, [pixels, vec![terms]].concat())?, filters?.id])
    }
}

/// The count of a group's `elements`, if PyTorch shares them equally among the lanes of one warp.
pub fn for_one_warp(elements: &Length) -> Option<i64> {
    let elements = elements.fixed().filter(|it| (2..512).contains(it))?;
    let lanes = elements.min(WARP);
    (lanes.count_ones() == 1 && elements % lanes == 0).then_some(elements)
}

/// The mean and the variance of each of the `rows` of so many `elements`, by Welford's method: each lane takes every so
/// many elements in turn, and then the upper half of the lanes joins the lower until one is left.
pub fn moments_by_lanes(graph: &mut Graph, rows: &Tensor, elements: i64) -> Result<[Tensor; 2]> {
    let (last, lanes) = (rows.rank() - 1, elements.min(WARP));
    let part = |graph: &mut Graph, whole: &Tensor, number: i64, width: i64| {
        graph.slice(whole, last, [(number * width).into(), ((number + 1) * width).into()], 1)
    };
    let mut mean = part(graph, rows, 0, lanes)?;
    let mut squares = graph.map([&mean], |[_]| 0f32.into())?;
    for turn in 1..elements / lanes {
        let x = part(graph, rows, turn, lanes)?;
        let next =
            graph.map([&x, &mean], |[x, mean]| mean.clone() + (x - mean) / (turn + 1) as f32)?;
        let next = graph.kept(&next, Keeping::Unrounded)?;
        let sum = graph.map([&x, &mean, &next, &squares], |[x, mean, next, squares]| {
            call("mul_add", [x.clone() - mean, x - next, squares])
        })?;
        (mean, squares) = (next, graph.kept(&sum, Keeping::Unrounded)?);
    }
    for width in (0..lanes.ilog2()).rev().map(|bits| 1 << bits) {
        let [lower, upper] = [0, 1].map(|half| part(graph, &mean, half, width));
        let [own, other] = [0, 1].map(|half| part(graph, &squares, half, width));
        let (lower, upper, weight) = (lower?, upper?, (elements / width) as f32 / 4.0);
        let middle = graph.map([&lower, &upper], |[a, b]| a.clone() + (b - a) * 0.5f32)?;
        let sum = graph.map([&lower, &upper, &own?, &other?], |[a, b, own, other]| {
            own + other + call("square", [b - a]) * weight
        })?;
        mean = graph.kept(&middle, Keeping::Unrounded)?;
        squares = graph.kept(&sum, Keeping::Unrounded)?;
    }
    Ok([mean, graph.map([&squares], |[squares]| squares / elements as f32)?])
}

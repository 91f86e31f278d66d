//! How a filter or a pool moves over an image of one to three dimensions.

use super::{Call, indexing::padded};
use crate::{
    Result,
    formula::Formula,
    graph::Graph,
    length::{Length, listed},
    tensor::Tensor,
};

/// The largest filter, stride, dilation or padding.
pub const MOST: i64 = 1 << 16;

/// The movement along one axis.
#[derive(Clone)]
pub struct Sweep {
    pub length: Length,
    pub filter: i64,
    pub stride: i64,
    pub dilation: i64,
    pub before: i64,
    pub after: i64,
}

/// An attribute with `count` numbers, each `usual` by default and never less.
pub fn setting(node: &Call, name: &'static str, count: usize, usual: i64) -> Result<Vec<i64>> {
    let values = node.integers(name).unwrap_or_else(|| vec![usual; count]);
    require!(
        values.len() == count && values.iter().all(|it| (usual..=MOST).contains(it)),
        "`{name}` must hold {count} numbers from {usual} to {MOST}"
    );
    Ok(values)
}

/// The order in memory that kfuse's convolutions take.
pub fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

impl Sweep {
    /// One for each axis of the images `x`, with the padding that `pads` gives.
    pub fn all(node: &Call, x: &Tensor, filter: &[Length]) -> Result<Vec<Self>> {
        let count = filter.len();
        require!(
            (1..=3).contains(&count) && x.rank() == count + 2,
            "only images of one to three dimensions are supported"
        );
        let (strides, dilations) =
            (setting(node, "strides", count, 1)?, setting(node, "dilations", count, 1)?);
        let pads = setting(node, "pads", 2 * count, 0)?;
        let each = (0..count).map(|axis| {
            let filter = filter[axis].fixed().filter(|it| (1..=MOST).contains(it));
            Ok(Self {
                length: x.shape[2 + axis].clone(),
                filter: filter
                    .ok_or_else(|| format!("a filter's lengths must be fixed, from 1 to {MOST}"))?,
                stride: strides[axis],
                dilation: dilations[axis],
                before: pads[axis],
                after: pads[count + axis],
            })
        });
        each.collect()
    }

    /// The same with the padding that `auto_pad` asks for.
    pub fn padded(node: &Call, x: &Tensor, filter: &[Length]) -> Result<Vec<Self>> {
        let (mut sweeps, rule) = (Self::all(node, x, filter)?, padding_rule(node)?);
        for sweep in sweeps.iter_mut().filter(|_| rule.starts_with("SAME")) {
            let length = if sweep.stride == 1 { 1 } else { sweep.fixed_length()? };
            sweep.share_padding(sweep.reach() - 1 - (length - 1).rem_euclid(sweep.stride), rule);
        }
        Ok(sweeps)
    }

    pub fn share_padding(&mut self, total: i64, rule: &str) {
        self.before = (total.max(0) + i64::from(rule != "SAME_UPPER")) / 2;
        self.after = total.max(0) - self.before;
    }

    /// Leaves an axis of `length` as it is.
    pub fn still(length: &Length) -> Self {
        Self { length: length.clone(), filter: 1, stride: 1, dilation: 1, before: 0, after: 0 }
    }

    pub fn fixed_length(&self) -> Result<i64> {
        self.length.fixed().ok_or("its padding depends on a size: fix that with --size".into())
    }

    /// From the first tap to the last.
    pub fn reach(&self) -> i64 {
        (self.filter - 1) * self.dilation + 1
    }

    pub fn output(&self) -> Result<Length> {
        let room = self.length.clone() + (self.before + self.after - self.reach());
        require!(!room.is_negative(), "its filter is larger than its padded input");
        Ok(room.over(self.stride).ok_or("its result depends on a size: fix that with --size")? + 1)
    }

    /// Where `tap` of the result's `place` falls in the image, and the tests of whether that is inside.
    pub fn source(&self, place: Formula, tap: Formula) -> (Formula, Vec<Formula>) {
        let index = place * self.stride + tap * self.dilation;
        let starts = (self.before > 0).then(|| index.clone().infix(">=", self.before));
        let ends =
            (self.after > 0).then(|| index.clone().infix("<", self.length.clone() + self.before));
        (index - self.before, starts.into_iter().chain(ends).collect())
    }
}

pub fn padding_rule(node: &Call) -> Result<&'static str> {
    node.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
}

/// kfuse pads both sides of an axis alike. This pads `x` with `filler` where the `sweeps` need more.
pub fn pad_unevenness(
    graph: &mut Graph,
    x: &Tensor,
    sweeps: &mut [Sweep],
    filler: f32,
) -> Result<Tensor> {
    let mut margins = vec![[0.into(), 0.into()]; x.rank()];
    for (sweep, margin) in sweeps.iter_mut().zip(&mut margins[2..]) {
        let even = Sweep { after: sweep.before, ..sweep.clone() };
        if even.output().ok() != Some(sweep.output()?) {
            *margin = [sweep.before.into(), sweep.after.into()];
            sweep.length = sweep.length.clone() + (sweep.before + sweep.after);
            sweep.before = 0;
        }
        sweep.after = sweep.before;
    }
    padded(graph, x, &margins, "constant", filler.into())
}

/// The settings of a two-dimensional convolution or pooling, as a pipeline writes them.
pub fn settings([down, across]: [&Sweep; 2], is_pool: bool) -> String {
    let pair = |of: fn(&Sweep) -> i64| [of(down), of(across)];
    let size = pair(|it| it.filter);
    let all = [
        ("size", size, !is_pool),
        (
            "stride",
            pair(|it| it.stride),
            pair(|it| it.stride) == if is_pool { size } else { [1; 2] },
        ),
        ("padding", pair(|it| it.before), pair(|it| it.before) == [0; 2]),
        ("dilation", pair(|it| it.dilation), pair(|it| it.dilation) == [1; 2]),
    ];
    listed(all.into_iter().filter(|(.., is_usual)| !is_usual).map(|(name, [first, second], _)| {
        if first == second {
            format!("{name} = {first}")
        } else {
            format!("{name} = ({first}, {second})")
        }
    }))
}

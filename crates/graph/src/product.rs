//! Matrix products, convolutions, pooling and attention: stages that give a tensor of a new shape.

use crate::{
    AttentionBackward, AttentionCounts, BackwardPass, Graph, Upscale, Upscaled, ValueId, attention,
};

/// The longest axis, and the most rows or terms, of a product. Kernels count them, and the bytes
/// from one padded row to the next, in 32 bits.
pub const MAX_PRODUCT_LENGTH: usize = 1_000_000_000;

/// A stage that reads its operands whole. Pooling is one with no weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Product {
    /// What it computes.
    pub operator: Operator,
    /// The rows, or the channels-last images.
    pub input: ValueId,
    /// The matrix or the filters.
    pub weight: Option<ValueId>,
    /// Attention's values. Its queries are the input, and its keys the weight.
    pub values: Option<ValueId>,
    /// The table of pages, where attention's keys and values lie in a paged cache.
    pub pages: Option<ValueId>,
    /// Set where attention is a stage of its own gradient.
    pub backward: Option<AttentionBackward>,
    /// Each of [`SETTINGS`], down and across.
    pub settings: [[Setting; 2]; 4],
    /// Set where a convolution's columns spread out over a larger image.
    pub upscale: Option<Upscale>,
}

/// The names of a product's settings. Only pooling has a `size`; a filter brings its own.
pub const SETTINGS: [&str; 4] = ["size", "stride", "padding", "dilation"];

/// What a [`Product`] computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// `[…, K]` by `[N, K]`.
    Matmul,
    /// `[…, K]` by `[N, K / 2]` bytes, each of which holds two codes. The stage's expression turns a code into a weight.
    Int4Matmul,
    /// `[…, M, K]` by `[…, K, N]`, whose leading axes broadcast.
    BatchedMatmul,
    /// `[…, H, W, C]` by `[O, height, width, C]`.
    Conv,
    /// `[…, H, W, C]` by `[height, width, C]`, each channel by itself.
    Depthwise,
    /// The largest of each window.
    MaxPool,
    /// The mean of each window, padding counted.
    MeanPool,
    /// The mean of each image.
    GlobalMeanPool,
    /// `[B, H, queries, size]` over the keys and values of `[B, H or fewer, keys, size]`.
    Attention,
}

/// A stride, say: a literal, or a number that the caller passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    /// A literal.
    Fixed(u32),
    /// A `u32` parameter.
    Input(ValueId),
}

/// How a filter moves along one axis of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sweep {
    /// The image's length.
    pub length: usize,
    /// The filter's.
    pub filter: usize,
    /// The step from one output to the next.
    pub stride: usize,
    /// What is added before and after the image.
    pub padding: usize,
    /// The step from one tap to the next.
    pub dilation: usize,
    /// The result's length.
    pub output: usize,
}

/// The sizes of one product. A matrix product is a 1×1 filter over images of one pixel, or in a
/// batch, of one row of pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimensions {
    /// What it computes.
    pub operator: Operator,
    /// The product of the result's leading axes.
    pub images: usize,
    /// Down, then across.
    pub sweeps: [Sweep; 2],
    /// The input's last axis.
    pub channels: usize,
    /// The sums in each row.
    pub columns: usize,
    /// Set where those are not the result's last axis.
    pub upscaled: Option<Upscaled>,
    /// Zeros, but for attention.
    pub attention: AttentionCounts,
}

impl Operator {
    /// Those that go by a bare name.
    pub const BARE: [Self; 6] = [
        Self::Matmul,
        Self::Conv,
        Self::Depthwise,
        Self::MaxPool,
        Self::MeanPool,
        Self::GlobalMeanPool,
    ];

    /// Its name in a pipeline.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Matmul => "matmul",
            Self::Int4Matmul => "op::int4_matmul",
            Self::BatchedMatmul => "op::matmul",
            Self::Conv => "conv2d",
            Self::Depthwise => "depthwise_conv2d",
            Self::MaxPool => "max_pool2d",
            Self::MeanPool => "mean_pool2d",
            Self::GlobalMeanPool => "global_mean_pool2d",
            Self::Attention => "op::attention",
        }
    }

    /// Whether it has a second factor.
    pub const fn has_weight(self) -> bool {
        self.mixes_channels() || matches!(self, Self::Depthwise | Self::Attention)
    }

    /// Whether each result sums over all channels.
    pub const fn mixes_channels(self) -> bool {
        matches!(self, Self::Matmul | Self::Int4Matmul | Self::BatchedMatmul | Self::Conv)
    }

    /// The last axes of its input and its result, which it changes.
    pub const fn inner_axes(self) -> usize {
        match self {
            Self::Matmul | Self::Int4Matmul => 1,
            Self::BatchedMatmul | Self::Attention => 2,
            _ => 3,
        }
    }

    /// The result's axes before those. It is `None` where the factors' do not broadcast.
    fn leading<'a>(
        self,
        input: &'a [usize],
        weight: &'a [usize],
    ) -> impl Iterator<Item = Option<usize>> + use<'a> {
        let inner = self.inner_axes();
        let weight =
            if self == Self::BatchedMatmul { &weight[..weight.len() - inner] } else { &[] };
        let both = [&input[..input.len() - inner], weight];
        (0..both[0].len().max(both[1].len())).rev().map(move |back| {
            match both.map(|shape| shape.iter().rev().nth(back).copied().unwrap_or(1)) {
                [1, length] | [length, 1] => Some(length),
                [length, other] => (length == other).then_some(length),
            }
        })
    }
}

impl Product {
    /// The input, then any weight, values, gradient and statistics.
    pub fn factors(&self) -> impl Iterator<Item = ValueId> + use<> {
        let (gradient, statistics) = self.backward.map(|it| (it.gradient, it.statistics)).unzip();
        let others = [self.weight, self.values, gradient, statistics.flatten()];
        [self.input].into_iter().chain(others.into_iter().flatten())
    }

    /// The factor beside the input that the result's shape depends on.
    pub fn counterpart(&self) -> Option<ValueId> {
        let is_of_values = self.backward.is_some_and(|it| it.pass == BackwardPass::Values);
        if is_of_values { self.values } else { self.weight }
    }

    /// The factors that have the input's type, as all but codes and statistics have.
    pub(crate) fn like_factors(&self) -> impl Iterator<Item = ValueId> + use<> {
        self.factors().take(if self.operator == Operator::Int4Matmul { 1 } else { 4 })
    }

    /// Its sizes, from each input's shape and each number's value; or why they do not fit.
    pub fn dimensions<'a>(
        &self,
        graph: &Graph,
        shape: impl Fn(ValueId) -> &'a [usize],
        number: impl Fn(ValueId) -> u64,
    ) -> Result<Dimensions, String> {
        let (operator, x, weight) = (self.operator, shape(self.input), self.weight.map(&shape));
        let refuse = |why: &str| {
            let shown =
                |id: ValueId| format!("`{}` of shape {:?}", graph.values[id].name, shape(id));
            let shown: Vec<String> = self.factors().map(shown).collect();
            Err(format!("{} of {}: {why}", operator.name(), shown.join(" and ")))
        };
        if let (Some(keys), Some(values)) = (weight, self.values) {
            let forward = attention::dimensions([x, keys, shape(values)], self.pages.map(&shape));
            let own = forward.and_then(|forward| match self.backward {
                Some(it) => attention::backward(forward, it.pass, [x, shape(it.gradient)]),
                None => Ok(forward),
            });
            return own.or_else(|why| refuse(&why));
        }
        let [size, stride, padding, dilation] = self.settings.map(|pair| {
            pair.map(|setting| match setting {
                Setting::Fixed(value) => value as usize,
                Setting::Input(id) => number(id) as usize,
            })
        });
        let (image, filter, channels, inner, columns): (_, [usize; 2], _, _, _) = match (
            operator, x, weight,
        ) {
            (Operator::Matmul, &[.., k], Some(&[n, inner])) => ([1, 1], [1, 1], k, inner, n),
            (Operator::Int4Matmul, &[.., k], Some(&[n, bytes]))
                if k == 2 * bytes && k % 32 == 0 =>
            {
                ([1, 1], [1, 1], k, k, n)
            }
            (Operator::Int4Matmul, ..) => {
                return refuse(
                    "it takes […, inputs] and [outputs, inputs / 2], where the inputs are a multiple of 32",
                );
            }
            (Operator::BatchedMatmul, &[.., m, k], Some(&[.., inner, n])) if k == inner => {
                ([1, m], [1, 1], k, inner, n)
            }
            (Operator::BatchedMatmul, ..) => return refuse("it takes […, M, K] and […, K, N]"),
            (Operator::Conv, &[.., h, w, c], Some(&[n, y, x, inner])) => {
                ([h, w], [y, x], c, inner, n)
            }
            (Operator::Depthwise, &[.., h, w, c], Some(&[y, x, inner])) => {
                ([h, w], [y, x], c, inner, c)
            }
            (Operator::GlobalMeanPool, &[.., h, w, c], _) => ([h, w], [h, w], c, c, c),
            (_, &[.., h, w, c], None) => ([h, w], size, c, c, c),
            (Operator::Matmul, ..) => return refuse("it takes […, inputs] and [outputs, inputs]"),
            _ => {
                return refuse(
                    "images are […, height, width, channels], filters [outputs, height, width, channels], and depthwise ones [height, width, channels]",
                );
            }
        };
        if channels != inner {
            let hint = if operator == Operator::Matmul { "" } else { ", since channels come last" };
            return refuse(&format!(
                "the inner sizes {channels} and {inner} differ; they are the last axis of both{hint}"
            ));
        }
        if operator == Operator::GlobalMeanPool && image.contains(&0) {
            return refuse("an image with no pixels has no mean");
        }
        if [filter, stride, dilation].as_flattened().contains(&0) {
            return refuse("a window, a stride and a dilation are each 1 or more");
        }
        let padded = [0usize, 1].map(|axis| image[axis] + 2 * padding[axis]);
        let reach = [0usize, 1].map(|axis| (filter[axis] - 1).saturating_mul(dilation[axis]));
        let reach = reach.map(|reach| reach.saturating_add(1));
        if operator != Operator::BatchedMatmul && (reach[0] > padded[0] || reach[1] > padded[1]) {
            return refuse(&format!(
                "the filter spans {reach:?}, and the padded input only {padded:?}; pad more, or use a smaller filter"
            ));
        }
        let sweeps = [0usize, 1].map(|axis| Sweep {
            length: image[axis],
            filter: filter[axis],
            stride: stride[axis],
            padding: padding[axis],
            dilation: dilation[axis],
            output: (padded[axis] + stride[axis] - reach[axis]) / stride[axis],
        });
        let leading = operator.leading(x, weight.unwrap_or_default());
        let Some(images) =
            leading.into_iter().try_fold(1usize, |all, length| Some(all.saturating_mul(length?)))
        else {
            return refuse("the axes before the last two do not broadcast");
        };
        let plane = sweeps.map(|it| it.output);
        let upscaled = self.upscale.map(|it| it.resolve(&x[..x.len() - 3], plane, columns));
        let upscaled = match upscaled.transpose() {
            Ok(upscaled) => upscaled,
            Err(why) => return refuse(&why),
        };
        let phases = self.upscale.map_or(1, |it| it.phases());
        let counts = [
            [images, padded[0], padded[1]],
            [images, plane[0].saturating_mul(plane[1]), phases],
            [filter[0], filter[1], if operator.mixes_channels() { channels } else { 1 }],
            [columns, filter[0], filter[1]],
        ];
        let count = |lengths: [usize; 3]| {
            lengths.into_iter().fold(1usize, |count, length| count.saturating_mul(length.max(1)))
        };
        if counts.into_iter().any(|lengths| count(lengths) >= MAX_PRODUCT_LENGTH) {
            return refuse("rows, columns and terms each number under 10^9; run it in slices");
        }
        Ok(Dimensions {
            operator,
            images,
            sweeps,
            channels,
            columns,
            upscaled,
            attention: AttentionCounts::default(),
        })
    }
}

impl Sweep {
    /// How far the filter's last tap is from its first.
    pub fn reach(&self) -> usize {
        (self.filter - 1) * self.dilation
    }
}

impl Dimensions {
    /// The rows of sums: one for each pixel.
    pub fn rows(&self) -> usize {
        self.images * self.sweeps[0].output * self.sweeps[1].output
    }

    /// The products that have a weight of their own, and the rows of each.
    pub fn batches(&self) -> (usize, usize) {
        match self.operator {
            Operator::BatchedMatmul => (self.images, self.sweeps[1].output),
            _ => (1, self.rows()),
        }
    }

    /// The cells of the filter.
    pub fn taps(&self) -> usize {
        self.sweeps[0].filter * self.sweeps[1].filter
    }

    /// The terms in each result.
    pub fn terms(&self) -> usize {
        self.taps() * if self.operator.mixes_channels() { self.channels } else { 1 }
    }

    /// Its multiplications and additions. Attention counts them as if it had no mask.
    pub fn flops(&self) -> f64 {
        if self.operator == Operator::Attention {
            let is_thrice =
                matches!(self.attention.backward, Some(BackwardPass::Queries | BackwardPass::Keys));
            let terms = (1 + usize::from(is_thrice)) * self.channels + self.columns;
            return 2.0 * self.rows() as f64 * self.attention.keys as f64 * terms as f64;
        }
        let each = if self.operator.has_weight() { 2.0 } else { 1.0 };
        each * self.rows() as f64 * self.columns as f64 * self.terms() as f64
    }

    /// The result's shape, from those of the input and its [counterpart](Product::counterpart).
    pub fn result<'a>(
        &self,
        input: &'a [usize],
        weight: &'a [usize],
    ) -> impl Iterator<Item = usize> + use<'a> {
        let (input, last) = match self.attention.backward {
            Some(pass) => {
                let like = if pass.is_by_keys() { weight } else { input };
                (like, [1, like[like.len() - 2], pass.width(self.channels, self.columns)])
            }
            None if let Some(Upscaled { lengths: [_, height, width], channels, .. }) =
                self.upscaled =>
            {
                (input, [height, width, channels])
            }
            None => (input, [self.sweeps[0].output, self.sweeps[1].output, self.columns]),
        };
        let last = last.into_iter().skip(3 - self.operator.inner_axes());
        let depth = self.upscaled.filter(|it| it.upscale.has_depth()).map(|it| it.lengths[0]);
        let input = &input[..input.len() - usize::from(depth.is_some())];
        self.operator.leading(input, weight).flatten().chain(depth).chain(last)
    }

    /// The row and the column of the sum that is the result's element `index`.
    pub fn source(&self, index: usize) -> (usize, usize) {
        self.upscaled
            .map_or_else(|| (index / self.columns, index % self.columns), |it| it.source(index))
    }

    /// The input's pixel under `tap` of the result's `row`, unless that is padding.
    pub fn pixel(&self, row: usize, tap: usize) -> Option<usize> {
        let [down, across] = self.sweeps;
        let along = |sweep: Sweep, output: usize, tap: usize| {
            let place = (output * sweep.stride + tap * sweep.dilation).checked_sub(sweep.padding);
            place.filter(|&place| place < sweep.length)
        };
        let y = along(down, row / across.output % down.output, tap / across.filter)?;
        let x = along(across, row % across.output, tap % across.filter)?;
        Some((row / across.output / down.output * down.length + y) * across.length + x)
    }
}

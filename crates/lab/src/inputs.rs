//! Generated inputs. Each element is a function of its index, so none need be kept on the host.

use kfuse_plan::{DType, Extent, Passing, Sizes};
pub(crate) use kfuse_runtime::harness::mix;
use kfuse_runtime::{Exact, Layout, Result, Shape, require};

use crate::{
    Agreement,
    array::{Array, from_f64, to_f64},
    check::regimes::Regime,
    subject::{Slot, Variant},
};

/// What kind of values fill the inputs. Simpler kinds are first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Values {
    /// Sums of these are exact, so one lost term shows.
    SmallIntegers,
    /// Uniform over the domain.
    Typical,
    /// One in this many is a zero, a subnormal, an extreme, an infinity or NaN.
    Awkward(u32),
    /// Finite, but far from ordinary.
    Unusual(Regime),
}

/// How an operand lies in its tensor. Simpler ways are first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Strides {
    #[default]
    Dense,
    /// Each row is followed by this many unused elements.
    Padded(usize),
    /// One row, or one image, repeated.
    RepeatedRows,
    /// One column, repeated.
    RepeatedColumns,
    EveryOther,
    Transposed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Placement {
    pub strides: Strides,
    pub offset: usize,
}

/// One set of operands.
#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub shape: Shape,
    pub values: Values,
    /// For each slot; any that are missing are dense and aligned.
    pub placements: Vec<Placement>,
    pub seed: u64,
    /// Whether strides and the like vary over their domains, or each takes its lowest value.
    pub varies_settings: bool,
}

/// One slot of a case: where its view lies in its tensor, and what that tensor holds.
#[derive(Clone, Debug)]
pub(crate) struct Filling {
    pub dtype: DType,
    pub shape: Shape,
    pub strides: Vec<usize>,
    pub offset: usize,
    /// The tensor's length: the view's reach, and a guard after it.
    pub room: usize,
    layout: Layout,
    is_dense: bool,
    values: Values,
    domain: (f64, f64),
    has_domain: bool,
    specials: Vec<u64>,
    seed: u64,
}

/// Unused elements after each view, where a stray write would land.
const GUARD: usize = 16;

impl Case {
    pub fn typical(shape: Shape, seed: u64) -> Self {
        Self {
            shape,
            values: Values::Typical,
            placements: Vec::new(),
            seed,
            varies_settings: false,
        }
    }

    pub fn sizes(&self, variant: &Variant) -> Result<Sizes> {
        let setting = |index: usize| {
            let filling = self.filling(variant, index, &Sizes::default());
            filling.map_or(0, |filling| filling.raw_at(filling.offset))
        };
        variant.sizes(
            &self.shape,
            |index| if variant.slots[index].is_setting { setting(index) } else { 0 },
        )
    }

    pub fn fillings(&self, variant: &Variant) -> Result<Vec<Filling>> {
        let sizes = self.sizes(variant)?;
        (0..variant.slots.len()).map(|index| self.filling(variant, index, &sizes)).collect()
    }

    fn values_of(&self, variant: &Variant, index: usize) -> Values {
        let is_array = |slot: &Slot| slot.dtype.is_float() && slot.extent == Extent::Full;
        let is_unusual = match self.values {
            Values::Unusual(Regime::Ends) => variant.slots[index].dtype.is_float(),
            Values::Unusual(_) if variant.has_short_range() => {
                variant.inputs().iter().position(is_array) == Some(index)
            }
            Values::Unusual(_) => is_array(&variant.slots[index]),
            usual => return usual,
        };
        if is_unusual { self.values } else { Values::Typical }
    }

    fn domain(&self, variant: &Variant, index: usize, sizes: &Sizes) -> Result<(f64, f64)> {
        let slot = &variant.slots[index];
        if let Some(&length) = slot.size.and_then(|size| self.shape.get(size)) {
            return Ok((length as f64, length as f64));
        }
        let (low, high) = slot.example.domain.unwrap_or(default_domain(slot.dtype));
        if let Some(&length) = slot.example.below_size.and_then(|size| self.shape.get(size)) {
            require!(low < length as f64, "`{}` has no values below {length}", slot.name);
            return Ok((low, length as f64 - 1.0));
        }
        let Some(count) = slot.example.below else {
            return Ok((low, if slot.is_setting && !self.varies_settings { low } else { high }));
        };
        let frame =
            variant.subject.pipeline().and_then(|it| it.program().graph.values[index].frame);
        let full = frame.and_then(|frame| sizes.frames.get(frame)).map_or(sizes.largest(), |it| it);
        let high = count.along().shape(full).iter().product::<usize>() as f64 - 1.0;
        require!(
            low <= high,
            "`{}` has no values when there are so few {}",
            slot.name,
            count.name()
        );
        Ok((low, high))
    }

    fn filling(&self, variant: &Variant, index: usize, sizes: &Sizes) -> Result<Filling> {
        let (slot, domain) = (&variant.slots[index], self.domain(variant, index, sizes)?);
        let shape = Shape::new(sizes.values.get(variant.value(index)).map_or(&[], |own| own))?;
        let Placement { strides, offset } = self.placements.get(index).copied().unwrap_or_default();
        let repeats = matches!(strides, Strides::RepeatedRows | Strides::RepeatedColumns);
        let is_updated =
            variant.subject.pipeline().is_some_and(|it| it.program().graph.is_updated(index));
        let must_be_dense = variant.subject.pair().is_some()
            || is_updated
            || repeats && slot.passing != Passing::Read;
        let kind = if must_be_dense { Strides::Dense } else { strides };
        let strides = kind.of(&shape);
        let reach: usize = shape
            .iter()
            .zip(&strides)
            .map(|(length, stride)| length.saturating_sub(1) * stride)
            .sum();
        let room = offset + reach + 1 + GUARD;
        Ok(Filling {
            dtype: slot.dtype,
            layout: Layout::strided(offset, &shape, &strides, room)?,
            is_dense: kind == Strides::Dense,
            values: self.values_of(variant, index),
            domain,
            has_domain: slot.example.domain.is_some(),
            specials: specials(variant, slot, domain),
            seed: mix(self.seed, index as u64),
            shape,
            strides,
            offset,
            room,
        })
    }
}

impl Strides {
    fn of(self, shape: &[usize]) -> Vec<usize> {
        let mut order: Vec<usize> = (0..shape.len()).rev().collect();
        if self == Self::Transposed {
            order.reverse();
        }
        let (mut strides, mut stride) =
            (vec![0; shape.len()], if self == Self::EveryOther { 2 } else { 1 });
        for (depth, axis) in order.into_iter().enumerate() {
            if !matches!((self, depth), (Self::RepeatedColumns, 0) | (Self::RepeatedRows, 1)) {
                strides[axis] = stride;
                stride *= shape[axis].max(1);
            }
            if let (Self::Padded(gap), 0) = (self, depth) {
                stride += gap;
            }
        }
        strides
    }
}

fn default_domain(dtype: DType) -> (f64, f64) {
    match dtype {
        _ if dtype.is_float() => (-2.0, 2.0),
        _ if dtype.is_unsigned() => (0.0, 255.0),
        _ => (-100.0, 100.0),
    }
}

/// The awkward values that lie in a slot's domain, if it declares one.
fn specials(variant: &Variant, slot: &Slot, (low, high): (f64, f64)) -> Vec<u64> {
    let dtype = slot.dtype;
    let mut specials: Vec<u64> =
        [low, high, 0.0, -0.0, 1.0, -1.0].map(|value| from_f64(dtype, value)).into();
    if !dtype.is_float() {
        specials.retain(|&raw| (low..=high).contains(&to_f64(dtype, raw)));
        return specials;
    }
    let (infinity, sign) = (from_f64(dtype, f64::INFINITY), from_f64(dtype, -0.0));
    specials.extend([1, sign | 1, 77, infinity, sign | infinity, from_f64(dtype, f64::NAN)]);
    // An overflow in only one half is no fault of a pair that keeps its own arithmetic.
    if variant.subject.agreement() == Agreement::Bits {
        specials.extend([
            infinity - 1,
            sign | (infinity - 1),
            from_f64(dtype, 100.0),
            from_f64(dtype, -100.0),
        ]);
    }
    // A pair's domain says what is typical; a pipeline's is a promise that stages may rely on.
    if slot.example.domain.is_some() && variant.subject.pipeline().is_some() {
        specials.retain(|&raw| (low..=high).contains(&to_f64(dtype, raw)));
    }
    specials
}

impl Filling {
    /// The bits at `position` of the tensor.
    #[inline]
    pub fn raw_at(&self, position: usize) -> u64 {
        let (random, (low, high)) = (mix(self.seed, position as u64), self.domain);
        let uniform = low + (high - low) * ((random >> 32) as f64 / 4_294_967_296.0);
        let value = match self.values {
            Values::Awkward(rarity)
                if (random as u32).is_multiple_of(rarity) && !self.specials.is_empty() =>
            {
                return self.specials[(random >> 32) as usize % self.specials.len()];
            }
            Values::SmallIntegers if (low..=high).contains(&uniform.round()) => uniform.round(),
            Values::Unusual(regime) => {
                let place = (position, self.shape.last().copied().unwrap_or(1));
                let value = regime.value(self.seed, place, self.has_domain.then_some(self.domain));
                if !self.has_domain {
                    return from_f64(self.dtype, value);
                }
                value
            }
            _ => uniform,
        };
        let raw = from_f64(self.dtype, value);
        // Rounding may have left the domain; the neighbour on the other side of `value` has not.
        match to_f64(self.dtype, raw) {
            rounded if (low..=high).contains(&rounded) || low == high || !self.dtype.is_float() => {
                raw
            }
            rounded if rounded.abs() > value.abs() => raw - 1,
            _ => raw + 1,
        }
    }

    /// Where element `index` of the view lies in the tensor.
    #[inline]
    pub fn position(&self, index: usize) -> usize {
        self.offset + if self.is_dense { index } else { self.layout.position(index) }
    }

    /// The view's elements.
    pub fn array(&self) -> Result<Array> {
        Array::from_fn(self.dtype, self.shape, |index| self.raw_at(self.position(index)))
    }

    /// The view's elements for a reference, each moved by `nudge` of itself, up or down by `trial`.
    /// In a constant regime equal values move alike, so that a constant row stays constant.
    pub fn exact(&self, extent: Extent, nudge: f64, trial: u64) -> Exact {
        let shape = [&*self.shape, if extent == Extent::PerRow { &[1] } else { &[] }].concat();
        let (filling, nudge) = (self.clone(), if self.dtype.is_float() { nudge } else { 0.0 });
        let keeps_ties = matches!(self.values, Values::Unusual(regime) if regime.is_constant());
        Exact::from_fn(&shape, move |index| {
            let value = to_f64(filling.dtype, filling.raw_at(filling.position(index)));
            let key = if keeps_ties { value.to_bits() } else { !(index as u64) };
            match nudge == 0.0 {
                true => value,
                false if mix(filling.seed ^ trial, key) & 1 == 0 => value * (1.0 + nudge),
                false => value * (1.0 - nudge),
            }
        })
    }

    /// The largest finite magnitude among its first elements. All are drawn alike, so those show its scale.
    pub fn scale(&self) -> f64 {
        let sample = 0..self.shape.elements().min(4096);
        let sizes = sample.map(|at| to_f64(self.dtype, self.raw_at(self.position(at))).abs());
        sizes.filter(|size| size.is_finite()).fold(0.0, f64::max)
    }
}

//! Gives numbers to what the source leaves open, for a prediction or a trial.

use std::collections::BTreeMap;

use crate::{
    cuda::types,
    merge::{
        Merge,
        cells::as_remainder,
        stage::{Operand, Stage, Use},
    },
    poly::{Poly, Symbol},
};

/// The elements of a chain whose source does not say.
pub(crate) const USUAL_ELEMENTS: f64 = (1 << 26) as f64;
/// An integer that nothing constrains. As an offset it keeps vectors aligned.
const USUAL_INTEGER: f64 = 8.0;

pub(crate) struct Sizes<'m, 'a> {
    merge: &'m Merge<'a>,
    known: BTreeMap<Symbol, f64>,
    pub is_assumed: bool,
}

/// An operator that is worked out from its parts. Any other symbol is given a number.
fn operation(name: &str) -> Option<fn(f64, f64) -> f64> {
    Some(match name {
        "/" => |a, b| (a / b).trunc(),
        "ratio" => |a, b| a / b,
        "min" => f64::min,
        "max" => f64::max,
        "float" | "short" => |a, _| a,
        "whole" => |a, _| a.trunc(),
        "<<" => |a, b| a * b.exp2(),
        ">>" => |a, b| (a / b.exp2()).floor(),
        "&" => |a, b| (a as i64 & b as i64) as f64,
        "~" => |_, b| -b - 1.0,
        _ => return None,
    })
}

impl<'m, 'a> Sizes<'m, 'a> {
    /// With about `elements`, if that is open. Unless `is_round`, no length is a multiple of a block.
    pub fn new(merge: &'m Merge<'a>, elements: f64, is_round: bool) -> Self {
        let mut this = Self { merge, known: BTreeMap::new(), is_assumed: false };
        let rank = |index: usize| merge.shape(index).axes.len();
        let axes =
            || (0..merge.stages.len()).flat_map(|index| (0..3).map(move |axis| (index, axis)));
        for (index, axis) in axes() {
            let (stage, threads) = (merge.stages[index], [256.0, 16.0, 8.0][rank(index) - 1]);
            stage.block[axis].as_symbol().into_iter().for_each(|_| {
                this.fix(&stage.block[axis], if axis < rank(index) { threads } else { 1.0 })
            });
            if axis >= rank(index) {
                this.fix(&stage.grid[axis], 1.0);
            }
        }
        this.choose_counts(elements, is_round);
        for used in merge.uses().map(|it| it.1) {
            let index = used.access.pointer.offset.divided_exactly(&used.access.pointer.size);
            index
                .and_then(|it| as_remainder(&it))
                .into_iter()
                .for_each(|(_, divisor)| this.fix(&divisor, 64.0));
        }
        let (total, longest) =
            (this.elements(), merge.counts.iter().map(|it| this.of(it)).fold(1.0, f64::max));
        let lengths = merge
            .stages
            .iter()
            .flat_map(|it| &it.operands)
            .filter_map(|it| it.array.as_ref()?.length.as_ref());
        lengths
            .filter(|it| matches!(it.as_symbol(), Some(Symbol::Length(_))))
            .for_each(|it| this.fix(it, total));
        for (index, axis) in axes().filter(|&(index, axis)| axis < rank(index)) {
            let (stage, own) = (merge.stages[index], &merge.shape(index).axes[axis]);
            own.guard.iter().for_each(|it| this.fix(&it.bound, total));
            let blocks = (own.guard.as_ref().map_or(total, |it| this.of(&it.bound))
                / this.of(&stage.block[axis]))
            .ceil();
            let is_by_length =
                stage.grid[axis].symbols().iter().any(|it| matches!(it, Symbol::Length(_)));
            // What else sizes a grid is most often the count of multiprocessors.
            this.fix(
                &stage.grid[axis],
                if is_by_length {
                    total
                } else if stage.grid[axis].as_symbol().is_some() {
                    blocks
                } else {
                    132.0
                },
            );
        }
        // A pitch holds a row.
        let slopes = merge
            .uses()
            .filter_map(|(index, it)| merge.cell(index, it))
            .filter(|it| it.slopes.len() > 1)
            .flat_map(|it| it.slopes);
        slopes.for_each(|it| this.fix(&it, (longest / 8.0).ceil() * 8.0));
        let (floats, integers): (Vec<&Operand>, Vec<_>) = merge
            .stages
            .iter()
            .flat_map(|it| &it.operands)
            .filter(|it| it.array.is_none())
            .partition(|it| !is_integer(&it.ty.name));
        integers.iter().for_each(|it| this.fix(&it.value.number(), USUAL_INTEGER));
        floats.iter().enumerate().for_each(|(index, it)| {
            this.fix(&it.value.number(), 0.875 - (index % 8) as f64 / 16.0)
        });
        this
    }

    /// Gives all the unknowns of the counts about the same value.
    fn choose_counts(&mut self, elements: f64, is_round: bool) {
        let mut open: Vec<Symbol> = self.merge.counts.iter().flat_map(|it| self.open(it)).collect();
        open.sort();
        open.dedup();
        self.is_assumed = !open.is_empty();
        let mut side = 1.0;
        while side < elements && {
            self.known.extend(open.iter().map(|it| (it.clone(), side * 2.0)));
            self.elements() <= elements * 1.5
        } {
            side *= 2.0;
        }
        for (index, symbol) in open.into_iter().enumerate() {
            self.known
                .insert(symbol, if is_round { side } else { side + 3.0 + 2.0 * index as f64 });
        }
    }

    fn open(&self, number: &Poly) -> Vec<Symbol> {
        let of_symbol = |symbol: &Symbol| match symbol {
            Symbol::Apply(name, parts)
                if operation(name).is_some() && !self.known.contains_key(symbol) =>
            {
                parts.iter().flat_map(|it| self.open(it)).collect()
            }
            _ => Vec::from_iter(self.given(symbol).is_none().then(|| symbol.clone())),
        };
        number.terms().flat_map(|it| it.0).flat_map(of_symbol).collect()
    }

    fn fix(&mut self, number: &Poly, value: f64) {
        self.known.extend(self.open(number).into_iter().map(|it| (it, value)));
    }

    fn given(&self, symbol: &Symbol) -> Option<f64> {
        let written = || match symbol {
            Symbol::Free(name) => match name.split_once(':')? {
                ("float", text) => text.parse().ok(),
                ("size", _) => Some(4.0),
                ("constant", name) => {
                    self.merge.host.found.file.macros.iter().find(|it| it.0 == name)?.1.parse().ok()
                }
                _ => None,
            },
            _ => None,
        };
        self.known.get(symbol).copied().or_else(written)
    }

    pub fn of(&self, number: &Poly) -> f64 {
        let of_symbol = |symbol: &Symbol| match symbol {
            Symbol::Apply(name, parts) if let Some(operation) = operation(name) => {
                operation(self.of(&parts[0]), self.of(&parts[1]))
            }
            _ => self.given(symbol).unwrap_or(USUAL_INTEGER),
        };
        number
            .terms()
            .map(|(symbols, coefficient)| {
                symbols.iter().map(of_symbol).product::<f64>() * coefficient as f64
            })
            .sum::<f64>()
            + 0.0
    }

    pub fn elements(&self) -> f64 {
        self.merge.counts.iter().map(|it| self.of(it).max(1.0)).product()
    }

    /// The bytes from its argument's start that a use can reach, if that is known.
    pub fn reach(&self, index: usize, used: &'a Use<'a>) -> Option<f64> {
        let counts = &self.merge.counts;
        let by_cell =
            self.merge.cell(index, used).and_then(|it| Some(&it.extent(counts)? + &it.start));
        let bytes = by_cell
            .or_else(|| Some(&self.merge.footprint((index, used))? * &used.access.pointer.size))?;
        Some(self.of(&bytes))
    }

    pub fn threads(&self, stage: &Stage) -> f64 {
        stage.grid.iter().chain(&stage.block).map(|it| self.of(it)).product()
    }
}

pub(crate) fn is_integer(name: &str) -> bool {
    types::scalar(name).is_some() && !types::is_float(name)
}

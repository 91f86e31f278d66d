//! What each array of a chain is to a pipeline: a tensor, a broadcast, a look-up or a sum.

use std::collections::HashSet;

use super::code::Code;
use crate::{
    cuda::types,
    emit::naming::preferred_name,
    merge::{
        Merge,
        cells::{as_quotient, as_remainder},
        stage::{Operand, Use},
    },
    poly::{Poly, Symbol},
};

/// Rust's keywords, and what a pipeline's body gives a meaning of its own.
const RESERVED: &str = "as async await box break const continue crate do dyn else enum extern false final fn for gen if impl in \
    let loop macro match mod move mut override priv pub ref return self static struct super trait true try type typeof unsafe \
    unsized use virtual where while yield abstract become abs clamp column columns cos erf exp exp2 floor gelu ln log2 matmul max \
    mean min mul_add pow relu rem round row rows rsqrt sigmoid silu sin sqrt sum tanh window device call run pipeline _";

/// The names that a pipeline has given out.
#[derive(Clone, Default)]
pub(super) struct Names(HashSet<String>);

impl Names {
    pub fn fresh(&mut self, wanted: &str) -> String {
        let mut base = String::new();
        for (letter, previous) in wanted.chars().zip(" ".chars().chain(wanted.chars())) {
            base += if letter.is_uppercase() && previous.is_lowercase() { "_" } else { "" };
            base.extend(letter.to_lowercase());
        }
        let base = if base == "in" { "input" } else { base.trim_matches('_') };
        let base = if base.starts_with(char::is_alphabetic) { base } else { "value" };
        let numbered = (2..).map(|number| format!("{base}_{number}"));
        [base.to_owned()]
            .into_iter()
            .chain(numbered)
            .find(|it| {
                !RESERVED.split_whitespace().any(|word| word == it) && self.0.insert(it.clone())
            })
            .unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Tensor,
    PerColumn,
    PerRow,
    Scalar,
    LookUp,
    /// The target of a reduction.
    Total,
    Number,
}

pub(super) struct Entry<'a> {
    pub operand: &'a Operand<'a>,
    pub name: String,
    pub role: Role,
    /// What it is stored as. It is empty for a float of any precision.
    pub element: &'static str,
    /// What it holds after the stages so far.
    pub value: Code,
    pub is_written: bool,
}

pub(super) struct Operands<'a> {
    pub entries: Vec<Entry<'a>>,
    pub names: Names,
    /// The leader's axis that runs along a row.
    pub column_axis: usize,
    /// The length of a row, where a flat index is divided by one.
    columns: Option<Poly>,
    /// The values in each element of a vector type.
    pub lanes: i64,
}

/// The type in which a stage computes with `name`.
pub(super) fn computed_as(name: &str) -> Option<&'static str> {
    Some(match types::scalar(types::lanes(name)?.0)?.0 {
        // Indices are signed in a pipeline.
        "u64" if name.ends_with("size") || name.ends_with("size_t") => "i64",
        float if float.contains('f') => "f32",
        other => other,
    })
}

impl<'a> Operands<'a> {
    pub fn new(merge: &Merge<'a>) -> Self {
        let written = merge
            .uses()
            .filter(|it| it.1.access.is_written && !it.1.access.is_atomic)
            .find_map(|(index, it)| merge.cell(index, it));
        let column_axis = written
            .and_then(|cell| cell.slopes.iter().position(|it| *it == cell.width))
            .unwrap_or(0);
        let lanes = merge
            .uses()
            .filter_map(|(_, it)| it.access.pointer.size.constant())
            .zip(merge.uses())
            .map(|(size, (index, it))| {
                let own = it.operand.and_then(|at| {
                    types::size(types::lanes(&merge.stages[index].operands[at].ty.name)?.0)
                });
                own.map_or(1, |own| size / own)
            });
        Self {
            entries: Vec::new(),
            names: Names::default(),
            column_axis,
            columns: None,
            lanes: lanes.max().unwrap_or(1),
        }
    }

    /// The entry of an array, as `used` reaches it.
    pub fn array(
        &mut self,
        merge: &Merge<'a>,
        index: usize,
        used: &'a Use<'a>,
    ) -> Result<usize, String> {
        let stage = merge.stages[index];
        let cited = stage.kernel.file.cite(used.span);
        let operand = &stage.operands[used
            .operand
            .ok_or_else(|| format!("{cited} is a global, which a pipeline must be passed"))?];
        let role = self.role(merge, index, used);
        let is_ever_written =
            merge.uses().any(|(_, it)| it.root == used.root && it.access.is_written);
        if is_ever_written && !matches!(role, Role::Tensor | Role::Total) {
            return Err(format!(
                "{cited} is not the thread's own element of an array that is written"
            ));
        }
        let own_size = types::lanes(&operand.ty.name).and_then(|it| types::size(it.0));
        let is_whole = |it: Poly| {
            own_size.is_none_or(|size| {
                it == (size * if role == Role::Tensor { self.lanes } else { 1 }).into()
            })
        };
        if !is_whole(used.access.pointer.size.clone())
            || self.lanes > 1 && !matches!(role, Role::Tensor | Role::Scalar)
        {
            return Err(format!("{cited} has another count of values in an element than the rest"));
        }
        let is_same = |it: &Entry| {
            it.operand
                .array
                .as_ref()
                .is_some_and(|it| it.root == used.root && it.offset == used.base)
        };
        let is_alike = |own: Role| own == role || role == Role::LookUp && own == Role::Tensor;
        let known = self.entries.iter().position(|it| is_same(it) && is_alike(it.role));
        if known.is_none()
            && is_ever_written
            && self
                .entries
                .iter()
                .any(|it| it.operand.array.as_ref().is_some_and(|it| it.root == used.root))
        {
            return Err(format!("{cited} is another part of an array that is written"));
        }
        known.map_or_else(|| self.add(merge, operand, role), Ok)
    }

    pub fn number(&mut self, merge: &Merge<'a>, operand: &'a Operand<'a>) -> Result<usize, String> {
        let known =
            self.entries.iter().position(|it| it.operand.is_same(operand, merge.host.found));
        known.map_or_else(|| self.add(merge, operand, Role::Number), Ok)
    }

    pub fn add(
        &mut self,
        merge: &Merge,
        operand: &'a Operand<'a>,
        role: Role,
    ) -> Result<usize, String> {
        let ty = &operand.ty.name;
        let functions =
            merge.stages.iter().map(|it| it.kernel.function).chain([merge.host.found.function]);
        let is_generic = functions.flat_map(|it| &it.templates).any(|it| it.0 == *ty);
        let computed = computed_as(ty).or(is_generic.then_some("f32"));
        let stored = types::lanes(ty).and_then(|it| types::scalar(it.0)).map_or("", |it| it.0);
        let element = if role == Role::Number || stored == "u64" {
            computed.unwrap_or_default()
        } else {
            stored
        };
        let is_known =
            ["", "f32", "f16", "bf16", "u8", "i8", "i32", "u32", "i64"].contains(&element);
        let computed =
            computed.filter(|_| is_known).ok_or_else(|| format!("a pipeline takes no `{ty}`"))?;
        let name = self.names.fresh(&preferred_name(operand));
        let value =
            if role == Role::Total { Code::zero(computed) } else { Code::atom(&name, computed) };
        self.entries.push(Entry { operand, name, role, element, value, is_written: false });
        Ok(self.entries.len() - 1)
    }

    pub fn role(&mut self, merge: &Merge, index: usize, used: &Use) -> Role {
        let (size, zero) = (&used.access.pointer.size, Poly::from(0));
        let Some(cell) = merge.cell(index, used).filter(|it| it.start == zero && it.width == *size)
        else {
            let at = merge
                .mapped(index, &used.access.pointer.offset)
                .divided_exactly(size)
                .unwrap_or_default();
            let by_row = as_quotient(&at).map(|(a, b)| (a.clone(), b.clone(), Role::PerRow));
            return match as_remainder(&at).map(|(a, b)| (a, b, Role::PerColumn)).or(by_row) {
                Some((number, length, role))
                    if merge.counts.len() == 1
                        && number == Symbol::Coordinate(0).into()
                        && length.is_uniform()
                        && *self.columns.get_or_insert(length.clone()) == length =>
                {
                    role
                }
                _ => Role::LookUp,
            };
        };
        let moving: Vec<usize> =
            (0..cell.slopes.len()).filter(|&it| cell.slopes[it] != zero).collect();
        match moving[..] {
            [] if used.access.is_atomic => Role::Total,
            [] => Role::Scalar,
            _ if used.access.is_atomic => Role::LookUp,
            _ if moving.len() == cell.slopes.len()
                && cell.slopes[self.column_axis] == *size
                && cell.pitch(&merge.counts).is_some() =>
            {
                Role::Tensor
            }
            [only] if cell.slopes[only] == *size && only == self.column_axis => Role::PerColumn,
            [only] if cell.slopes[only] == *size && cell.slopes.len() == 2 => Role::PerRow,
            _ => Role::LookUp,
        }
    }
}

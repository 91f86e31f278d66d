//! The arrays and the launches of one trial, in numbers.

use crate::{
    cuda::types,
    emit::{Merged, naming::preferred_name},
    merge::{Merge, stage::Operand},
    sizes::{Sizes, is_integer},
};

/// The room on each side of an array, for kernels that look at neighbours.
const MARGIN_BYTES: u64 = 1 << 16;
/// An array whose reach is unknown has this many elements for each of the chain's.
const SPARE_ELEMENTS: f64 = 4.0;
const MAX_BYTES: u64 = 4 << 30;

pub(super) struct Case {
    pub is_assumed: bool,
    pub elements: u64,
    pub arrays: Vec<Array>,
    /// Each stage's, and then the merged kernel's.
    pub launches: Vec<Launch>,
}

pub(super) struct Array {
    root: String,
    pub name: String,
    /// As Rust names it.
    pub element: &'static str,
    pub bytes: u64,
    pub comparison: Comparison,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Comparison {
    /// The merge does not store it.
    None,
    Bits,
    /// Floats are added to it atomically, in any order.
    Close,
}

pub(super) struct Launch {
    pub grid: [u64; 3],
    pub block: [u64; 3],
    pub shared_bytes: u64,
    pub arguments: Vec<Argument>,
}

pub(super) enum Argument {
    /// An array, the byte that it starts at, and its length if it has one.
    Array(usize, u64, u64),
    Null,
    Integer(i64),
    Float(f64),
}

impl Case {
    pub fn new(
        merge: &Merge,
        merged: &Merged,
        elements: f64,
        is_round: bool,
    ) -> Result<Self, String> {
        let sizes = Sizes::new(merge, elements, is_round);
        let mut case = Self {
            is_assumed: sizes.is_assumed,
            elements: sizes.elements() as u64,
            arrays: Vec::new(),
            launches: Vec::new(),
        };
        for (index, stage) in merge.stages.iter().enumerate() {
            for (place, operand) in stage.operands.iter().enumerate() {
                let is_generic = merge
                    .host
                    .found
                    .function
                    .templates
                    .iter()
                    .chain(&stage.kernel.function.templates)
                    .any(|it| it.0 == operand.ty.name);
                let element = types::lanes(&operand.ty.name)
                    .and_then(|it| types::scalar(it.0))
                    .or(is_generic.then_some(("f32", 4)));
                let element = element.filter(|_| {
                    operand.array.is_some()
                        || is_generic
                        || types::scalar(&operand.ty.name).is_some()
                });
                let (element, _) = element.ok_or_else(|| {
                    format!(
                        "values of `{}`, which `{}` takes, cannot be generated",
                        operand.ty.name,
                        stage.name()
                    )
                })?;
                let Some(array) = operand.array.as_ref().filter(|it| it.root != "null:") else {
                    continue;
                };
                let uses = || stage.uses.iter().filter(|it| it.operand == Some(place));
                let reaches = uses().map(|it| {
                    sizes.reach(index, it).unwrap_or(
                        sizes.elements() * SPARE_ELEMENTS * sizes.of(&it.access.pointer.size),
                    )
                });
                let length =
                    array.length.as_ref().map_or(0.0, |it| sizes.of(it) * sizes.of(&array.size));
                let bytes = ((sizes.of(&array.offset) + reaches.fold(length, f64::max)) as u64)
                    .min(MAX_BYTES)
                    .next_multiple_of(16)
                    + 2 * MARGIN_BYTES;
                let comparison = if merge.dropped.contains(&array.root) {
                    Comparison::None
                } else {
                    Comparison::Bits
                };
                let known =
                    case.arrays.iter().position(|it| it.root == array.root).unwrap_or_else(|| {
                        case.arrays.push(Array {
                            root: array.root.clone(),
                            name: preferred_name(operand),
                            element,
                            bytes,
                            comparison,
                        });
                        case.arrays.len() - 1
                    });
                case.arrays[known].bytes = bytes.max(case.arrays[known].bytes);
                if element.contains('f') && uses().any(|it| it.access.is_atomic) {
                    case.arrays[known].comparison = Comparison::Close;
                }
            }
        }
        if case.arrays.iter().map(|it| it.bytes).sum::<u64>() > MAX_BYTES {
            return Err("its arrays would take over 4 GiB".into());
        }
        let own =
            merge.stages.iter().enumerate().map(|(index, it)| {
                (index, index, it.operands.iter().map(|it| (it, false)).collect())
            });
        for (launcher, last, operands) in
            own.chain([(merge.launcher, merge.stages.len() - 1, merged.arguments.clone())])
        {
            let (operands, stage): (Vec<_>, _) = (operands, merge.stages[launcher]);
            let arguments = operands
                .into_iter()
                .map(|(it, is_length)| case.argument(&sizes, it, is_length))
                .collect();
            let [grid, block] =
                [&stage.grid, &stage.block].map(|it| it.each_ref().map(|it| sizes.of(it) as u64));
            if block.iter().map(|&it| it as f64).product::<f64>() > 1024.0
                || grid.contains(&0)
                || block.contains(&0)
            {
                return Err(format!(
                    "no sizes were found that suit the grid of `{}`",
                    stage.name()
                ));
            }
            let shared_bytes = merge.stages[last]
                .site
                .configuration
                .get(2)
                .map_or(0, |it| sizes.of(&it.number()) as u64);
            case.launches.push(Launch { grid, block, shared_bytes, arguments });
        }
        Ok(case)
    }

    fn argument(&self, sizes: &Sizes, operand: &Operand, is_length: bool) -> Argument {
        let Some(array) = &operand.array else {
            let value = sizes.of(&operand.value.number());
            return if is_integer(&operand.ty.name) {
                Argument::Integer(value as i64)
            } else {
                Argument::Float(if value.is_finite() { value } else { 1.0 })
            };
        };
        let length = array.length.as_ref().map_or(0, |it| sizes.of(it) as u64);
        match self.arrays.iter().position(|it| it.root == array.root) {
            _ if is_length => Argument::Integer(length as i64),
            Some(index) => {
                Argument::Array(index, MARGIN_BYTES + sizes.of(&array.offset) as u64, length)
            }
            None => Argument::Null,
        }
    }
}

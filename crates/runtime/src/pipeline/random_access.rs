//! Operands that are read by random access: tables, and the factors of products.
//!
//! Their kernels take evenly spaced lines, aligned for a product. An operand that lies otherwise is
//! first copied to scratch. So one kernel serves every layout, and no layout changes a bit.

use kfuse_device::emulator::Allowance;
use kfuse_plan::{DType, Graph, Operator, Precision, Program, ValueId};

use super::{Pipeline, target::Compiled};
use crate::{Layout, MAX_RANK, Result, error};

/// How a kernel needs a random-access operand to lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// Contiguous.
    Table,
    /// Each line starts on 16 bytes.
    AlignedLines,
    /// Each also ends there.
    WholeVectors,
    /// One of the last two axes is dense, and each line along it starts on 16 bytes.
    Matrices,
    /// The same where that is the last axis.
    Heads,
}

/// An operand as lines: its last axis, once for each place along the others.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Lines {
    pub address: u64,
    pub count: usize,
    pub length: usize,
    /// The size of an element, and the bytes from one line to the next.
    pub size: usize,
    pub pitch: usize,
    /// Whether the lines run along the last axis but one.
    pub is_transposed: bool,
    /// For [`Need::Matrices`] and [`Need::Heads`], the strides in elements, with the last axis last.
    pub strides: [usize; MAX_RANK],
    /// The bytes from its first element to the last that may be read.
    reach: usize,
}

/// The random-access operands of a program's live stages.
pub(super) fn needs(Program { graph, .. }: &Program) -> Vec<(ValueId, Need)> {
    let mut needs = Vec::new();
    for need in graph.live_stages().into_iter().flat_map(|stage| of_stage(graph, stage)) {
        if !needs.contains(&need) {
            needs.push(need);
        }
    }
    needs
}

/// A stage's tables, what it updates, and its product's factors.
fn of_stage(graph: &Graph, stage: usize) -> impl Iterator<Item = (ValueId, Need)> {
    let own = &graph.stages[stage];
    let tables = own.tables.iter().copied().chain(own.update_rank.map(|_| own.results[0]));
    tables.map(|table| (table, Need::Table)).chain(factors(graph, stage))
}

pub(super) fn factors(graph: &Graph, stage: usize) -> impl Iterator<Item = (ValueId, Need)> {
    graph.stages[stage].product.into_iter().flat_map(|product| {
        let need = match product.operator {
            Operator::BatchedMatmul => Need::Matrices,
            Operator::Attention => Need::Heads,
            operator if operator.mixes_channels() => Need::AlignedLines,
            _ => Need::WholeVectors,
        };
        product.factors().map(move |value| (value, need))
    })
}

impl Lines {
    /// The operand where it lies, if that meets the `need`.
    pub fn in_place(address: u64, layout: &Layout, size: usize, need: Need) -> Option<Self> {
        let packed = Self::packed(address, &layout.shape, size, need);
        if layout.shape.elements() == 0 {
            return Some(packed);
        }
        if need == Need::Table {
            return layout.is_contiguous().then_some(packed);
        }
        if need == Need::Heads {
            return Self::matrices(address, layout, size, false);
        }
        if need == Need::Matrices {
            return [false, true]
                .into_iter()
                .find_map(|it| Self::matrices(address, layout, size, it));
        }
        let (bytes, pitch) = (packed.length * size, layout.line_stride()? * size);
        let pitch = if packed.count == 1 { packed.pitch } else { pitch };
        let is_whole = need == Need::AlignedLines || bytes == packed.pitch;
        let fits = (address | pitch as u64).is_multiple_of(16) && (bytes..1 << 32).contains(&pitch);
        (is_whole && fits).then_some(Self {
            pitch,
            reach: (packed.count - 1) * pitch + bytes,
            ..packed
        })
    }

    fn matrices(address: u64, layout: &Layout, size: usize, is_transposed: bool) -> Option<Self> {
        let strides = layout.strides_from(MAX_RANK - layout.shape.len());
        let (dense, across) = (1 + usize::from(is_transposed), 2 - usize::from(is_transposed));
        let (length, pitch) =
            (layout.shape[layout.shape.len() - dense], strides[MAX_RANK - across] * size);
        let starts =
            strides[..MAX_RANK - 2].iter().fold(pitch, |all, stride| all | (stride * size));
        let fits = (length == 1 || strides[MAX_RANK - dense] == 1)
            && (address | starts as u64).is_multiple_of(16)
            && pitch < 1 << 32;
        let (count, reach) = (layout.distinct() / length, layout.span() * size);
        fits.then_some(Self { address, count, length, size, pitch, is_transposed, strides, reach })
    }

    /// A copy at `address`.
    pub fn packed(address: u64, shape: &[usize], size: usize, need: Need) -> Self {
        let (length, count) =
            shape.split_last().map_or((1, 1), |(&last, rest)| (last, rest.iter().product()));
        let pitch = (length * size).next_multiple_of(if need == Need::Table { 1 } else { 16 });
        Self { address, count, length, size, pitch, reach: count * pitch, ..Self::default() }
    }

    /// Their layout, as a tensor of `shape`.
    pub fn layout(&self, shape: crate::Shape) -> Layout {
        let mut layout = Layout::contiguous(shape);
        for stride in layout.strides.iter_mut().take(shape.len().saturating_sub(1)) {
            *stride = *stride / self.length * (self.pitch / self.size);
        }
        layout
    }

    pub fn allowance(&self) -> Allowance {
        Allowance {
            address: self.address,
            bytes: self.reach,
            element_bytes: self.size,
            is_writable: false,
        }
    }
}

/// The kernel that copies elements of `dtype`.
pub(super) fn copier(dtype: DType) -> Result<&'static Compiled> {
    let (name, precision) = match dtype {
        DType::F32 => ("copy", Precision::F32),
        DType::F16 => ("copy", Precision::F16),
        DType::Bf16 => ("copy", Precision::Bf16),
        _ if dtype.size() == 1 => ("copy_u8", Precision::F32),
        DType::U16 | DType::I16 => ("copy_u16", Precision::F32),
        DType::I64 | DType::U64 | DType::F64 => ("copy_i64", Precision::F32),
        _ => ("copy_u32", Precision::F32),
    };
    let pipeline = Pipeline::built_in(name)
        .ok_or_else(|| error!(Fault, "this program lacks kfuse's own pipelines"))?;
    Ok(&pipeline.facts(precision)?[0])
}

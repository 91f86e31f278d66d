//! `.safetensors` files. Only the tensor that is asked for is read.

use std::{fs::File, path::Path};

use kfuse_plan::DType;
use kfuse_runtime::{Result, Shape, error, require};
use safetensors::tensor::{Dtype, Metadata, TensorView};

use super::{FileArray, Stored, read_part, write_atomically};
use crate::array::Array;

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;

const TYPES: &[(Dtype, Stored)] = &[
    (Dtype::F64, Stored::Float(8)),
    (Dtype::F32, Stored::Float(4)),
    (Dtype::F16, Stored::Float(2)),
    (Dtype::BF16, Stored::Bf16),
    (Dtype::I64, Stored::Signed(8)),
    (Dtype::I32, Stored::Signed(4)),
    (Dtype::I16, Stored::Signed(2)),
    (Dtype::I8, Stored::Signed(1)),
    (Dtype::U64, Stored::Unsigned(8)),
    (Dtype::U32, Stored::Unsigned(4)),
    (Dtype::U16, Stored::Unsigned(2)),
    (Dtype::U8, Stored::Unsigned(1)),
    (Dtype::BOOL, Stored::Unsigned(1)),
];

/// Reads the tensor that is `named`; or else the only one, or the one called as the `operand` is.
pub(super) fn read(
    file: &mut File,
    length: u64,
    named: Option<&str>,
    operand: &str,
) -> Result<FileArray> {
    let header_bytes = bytemuck::pod_read_unaligned::<u64>(&read_part(file, 0, 8, length)?).to_le();
    require!(
        header_bytes <= MAX_HEADER,
        "its header claims {header_bytes} bytes, so it is damaged"
    );
    let header: Metadata = serde_json::from_slice(&read_part(file, 8, header_bytes, length)?)
        .map_err(|cause| error!(Input, "its header is damaged: {cause}"))?;
    let mut names = header.offset_keys();
    names.sort();
    let name = named.unwrap_or(if let [only] = &*names { only } else { operand });
    let info = header.info(name).ok_or_else(|| {
        let more = if names.len() > 10 { ", …" } else { "" };
        error!(
            Input,
            "it has no tensor `{name}`: write FILE:NAME with one of {}{more}",
            names[..names.len().min(10)].join(", ")
        )
    })?;
    let stored = TYPES.iter().find(|(dtype, _)| *dtype == info.dtype).map(|&(_, stored)| stored);
    let stored = stored.ok_or_else(|| {
        error!(Input, "`{name}` holds {}: save it as f32, f16, bf16 or integers", info.dtype)
    })?;
    let shape = Shape::new(&info.shape)?;
    let start = (8 + header_bytes).saturating_add(info.data_offsets.0 as u64);
    let bytes = read_part(file, start, (shape.elements() * stored.size()) as u64, length)?;
    Ok(FileArray {
        stored,
        shape,
        bytes,
        is_big_endian: false,
        is_column_major: false,
        is_picture: false,
    })
}

/// Writes named arrays, each with its shape, to a `.safetensors` file, atomically.
pub fn write_floats(path: &Path, arrays: &[(&str, &[usize], &[f32])]) -> Result<()> {
    let views = arrays.iter().map(|&(name, shape, values)| {
        Ok((name, TensorView::new(Dtype::F32, shape.to_vec(), bytemuck::cast_slice(values))?))
    });
    let encoded =
        views.collect::<Result<Vec<_>, _>>().and_then(|views| safetensors::serialize(views, None));
    let unfit = |cause| error!(Input, "cannot encode {}: {cause}", path.display());
    write_atomically(path, &encoded.map_err(unfit)?)
}

pub(crate) fn encode(name: &str, array: &Array) -> Result<Vec<u8>> {
    let is_it = |stored: &Stored| stored.dtype() == Some::<DType>(array.dtype);
    let dtype =
        TYPES.iter().find(|(_, stored)| is_it(stored)).map_or(Dtype::F32, |&(dtype, _)| dtype);
    let encoded = TensorView::new(dtype, array.shape.to_vec(), &array.bytes)
        .and_then(|view| safetensors::serialize([(name, view)], None));
    encoded.map_err(|cause| error!(Fault, "cannot encode `{name}`: {cause}"))
}

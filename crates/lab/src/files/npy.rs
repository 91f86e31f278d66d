//! NumPy's `.npy` files.

use std::io::Read;

use kfuse_plan::DType;
use kfuse_runtime::{Result, Shape, error, require};
use npyz::{Endianness, NpyHeader, Order, TypeChar};

use super::{FileArray, Stored, read_next};
use crate::array::Array;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// A plain array's header is about a hundred bytes; NumPy itself stops at 10,000.
const MAX_HEADER: u64 = 10_000;

pub(super) fn read(file: &mut dyn Read, length: u64) -> Result<FileArray> {
    let start = read_next(file, 0, length.min(12), length)?;
    let data_start = match *start {
        [_, _, _, _, _, _, 1, _, a, b, ..] => 10 + u64::from(u16::from_le_bytes([a, b])),
        [_, _, _, _, _, _, _, _, a, b, c, d] => 12 + u64::from(u32::from_le_bytes([a, b, c, d])),
        _ => return Err(error!(Input, "it is cut off within its header")),
    };
    require!(
        (12..=MAX_HEADER).contains(&data_start),
        "its header claims {data_start} bytes, so it is damaged or no plain array"
    );
    let text = [start, read_next(file, 12, data_start - 12, length)?].concat();
    require!(
        !text.windows(3).any(|part| part == b"'|O"),
        "it holds Python objects, as a ragged list or a dictionary does: save an array of floats or integers"
    );
    // The parser's time doubles with each level of brackets, and a plain array has two.
    require!(
        text.iter().skip(10).filter(|byte| b"([{".contains(byte)).count() <= 4,
        "it holds records, not numbers: save one field as its own array"
    );
    let header = NpyHeader::from_reader(&*text)
        .map_err(|cause| error!(Input, "its header is damaged: {cause}"))?;
    let unsupported =
        || error!(Input, "it holds {}: save it as floats or integers", header.dtype().descr());
    let npyz::DType::Plain(element) = header.dtype() else { return Err(unsupported()) };
    let stored = match (element.type_char(), element.size_field() as usize) {
        (TypeChar::Float, size @ (2 | 4 | 8)) => Stored::Float(size),
        (TypeChar::Int, size @ (1 | 2 | 4 | 8)) => Stored::Signed(size),
        (TypeChar::Uint, size @ (1 | 2 | 4 | 8)) => Stored::Unsigned(size),
        (TypeChar::Bool, 1) => Stored::Bool,
        // NumPy saves the bfloat16 of `ml_dtypes` as two raw bytes.
        (TypeChar::RawData, 2) => Stored::Narrow(DType::Bf16),
        _ => return Err(unsupported()),
    };
    let shape =
        Shape::new(&header.shape().iter().map(|&length| length as usize).collect::<Vec<_>>())?;
    Ok(FileArray {
        stored,
        shape,
        bytes: read_next(file, data_start, (shape.elements() * stored.size()) as u64, length)?,
        is_big_endian: element.endianness() == Endianness::Big,
        is_column_major: header.order() == Order::Fortran,
        is_picture: false,
    })
}

/// Whether NumPy has this type.
pub(crate) fn holds(dtype: DType) -> bool {
    !matches!(dtype, DType::Bf16 | DType::E4M3 | DType::E5M2)
}

/// What goes before the array's own bytes.
pub(crate) fn header(array: &Array) -> Result<Vec<u8>> {
    let (dtype, name) = (array.dtype, array.dtype.name());
    require!(holds(dtype), "a .npy file cannot hold {dtype}: use --format safetensors");
    let order = if dtype.size() == 1 { '|' } else { '<' };
    let shape: String = array.shape.iter().map(|length| format!("{length}, ")).collect();
    let text = format!(
        "{{'descr': '{order}{}{}', 'fortran_order': False, 'shape': ({shape}), }}",
        &name[..1],
        dtype.size()
    );
    // The data starts at a multiple of 64 bytes, after ten of magic, version and length.
    let text = format!("{text:0$}\n", (text.len() + 11).next_multiple_of(64) - 11);
    Ok([MAGIC, &[1, 0], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat())
}

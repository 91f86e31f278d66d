//! NumPy's `.npy` files.

use std::fs::File;

use kfuse_plan::DType;
use kfuse_runtime::{Result, Shape, error, require};
use npyz::{Endianness, NpyHeader, Order, TypeChar, WriterBuilder};

use super::{FileArray, Stored, read_part};
use crate::array::Array;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// A plain array's header is about a hundred bytes; NumPy itself stops at 10,000.
const MAX_HEADER: u64 = 10_000;

/// `start` is the file's first twelve bytes.
pub(super) fn read(file: &mut File, length: u64, start: &[u8]) -> Result<FileArray> {
    let data_start = match *start {
        [_, _, _, _, _, _, 1, _, a, b, ..] => 10 + u64::from(u16::from_le_bytes([a, b])),
        [_, _, _, _, _, _, _, _, a, b, c, d] => 12 + u64::from(u32::from_le_bytes([a, b, c, d])),
        _ => return Err(error!(Input, "it is cut off within its header")),
    };
    require!(
        data_start <= MAX_HEADER,
        "its header claims {data_start} bytes, so it is damaged or no plain array"
    );
    let text = read_part(file, 0, data_start, length)?;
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
        (TypeChar::Uint | TypeChar::Bool, size @ (1 | 2 | 4 | 8)) => Stored::Unsigned(size),
        _ => return Err(unsupported()),
    };
    let shape =
        Shape::new(&header.shape().iter().map(|&length| length as usize).collect::<Vec<_>>())?;
    Ok(FileArray {
        stored,
        shape,
        bytes: read_part(file, data_start, (shape.elements() * stored.size()) as u64, length)?,
        is_big_endian: element.endianness() == Endianness::Big,
        is_column_major: header.order() == Order::Fortran,
        is_picture: false,
    })
}

/// NumPy has no bf16, so that is not for this.
pub(crate) fn encode(array: &Array) -> Result<Vec<u8>> {
    fn encode_as<T: npyz::AutoSerialize + kfuse_device::Element>(
        array: &Array,
    ) -> std::io::Result<Vec<u8>> {
        let (shape, mut bytes) =
            (array.shape.iter().map(|&length| length as u64).collect::<Vec<_>>(), Vec::new());
        let mut writer = npyz::WriteOptions::new()
            .default_dtype()
            .shape(&shape)
            .writer(&mut bytes)
            .begin_nd()?;
        writer.extend((0..array.len()).map(|index| T::from_raw(array.raw(index))))?;
        writer.finish()?;
        Ok(bytes)
    }
    let encoded = match array.dtype {
        DType::F16 => encode_as::<kfuse_device::f16>(array),
        DType::U8 => encode_as::<u8>(array),
        DType::I8 => encode_as::<i8>(array),
        DType::I32 => encode_as::<i32>(array),
        DType::U32 => encode_as::<u32>(array),
        DType::I64 => encode_as::<i64>(array),
        DType::F32 => encode_as::<f32>(array),
        other => {
            return Err(error!(Input, "a .npy file cannot hold {other}: use --format safetensors"));
        }
    };
    encoded.map_err(|cause| error!(Fault, "cannot encode a .npy file: {cause}"))
}

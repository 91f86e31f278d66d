//! `.safetensors` files. Only the tensor that is asked for is read.

use std::{
    collections::HashMap,
    fs::File,
    io::{Seek, SeekFrom},
    path::Path,
};

use kfuse_plan::DType;
use kfuse_runtime::{Error, Result, Shape, error, require};
use serde::{Deserialize, Serialize};

use super::{FileArray, Stored, choose, read_next, write_atomically};
use crate::array::Array;

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;

const TYPES: &[Stored] = &[
    Stored::Float(8),
    Stored::Float(4),
    Stored::Float(2),
    Stored::Narrow(DType::Bf16),
    Stored::Narrow(DType::E4M3),
    Stored::Narrow(DType::E5M2),
    Stored::Signed(8),
    Stored::Signed(4),
    Stored::Signed(2),
    Stored::Signed(1),
    Stored::Unsigned(8),
    Stored::Unsigned(4),
    Stored::Unsigned(2),
    Stored::Unsigned(1),
    Stored::Bool,
];

/// One tensor in a header. The `safetensors` crate refuses a whole file for one type that it lacks.
#[derive(Serialize, Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: [u64; 2],
}

/// The format's name for a type.
fn in_header(name: &str) -> String {
    let prefix = if matches!(name, "e4m3" | "e5m2") { "F8_" } else { "" };
    prefix.to_owned() + &name.to_uppercase()
}

/// Each tensor's entry, and the header's own length.
type Header = (HashMap<String, serde_json::Value>, u64);

/// A file from which many tensors are read.
pub(crate) struct Weights<'a> {
    path: &'a Path,
    file: File,
    length: u64,
    header: Header,
}

impl<'a> Weights<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let mut file = File::open(path).map_err(|cause| unreadable(path, &cause))?;
        let length = file.metadata().map_or(0, |about| about.len());
        let header = read_header(&mut file, length).map_err(|cause| unreadable(path, &cause))?;
        Ok(Self { path, file, length, header })
    }

    pub fn has(&self, name: &str) -> bool {
        self.header.0.contains_key(name)
    }

    /// A tensor that it [has](Self::has).
    pub fn read(&mut self, name: &str) -> Result<FileArray> {
        read_tensor(&mut self.file, self.length, &self.header, name)
            .map_err(|cause| Error::new(cause.kind(), unreadable(self.path, &cause).to_string()))
    }
}

fn unreadable(path: &Path, cause: &dyn std::fmt::Display) -> Error {
    error!(Input, "cannot read the weights in {}: {cause}", path.display())
}

fn damaged(cause: serde_json::Error) -> Error {
    error!(Input, "its header is damaged: {cause}")
}

pub(super) fn read(
    file: &mut File,
    length: u64,
    named: Option<&str>,
    operand: &str,
) -> Result<FileArray> {
    let header = read_header(file, length)?;
    read_tensor(file, length, &header, &choose(header.0.keys().cloned().collect(), named, operand)?)
}

fn read_header(file: &mut File, length: u64) -> Result<Header> {
    let header_bytes = bytemuck::pod_read_unaligned::<u64>(&read_next(file, 0, 8, length)?).to_le();
    require!(
        header_bytes <= MAX_HEADER,
        "its header claims {header_bytes} bytes, so it is damaged"
    );
    let mut header: HashMap<String, serde_json::Value> =
        serde_json::from_slice(&read_next(file, 8, header_bytes, length)?).map_err(damaged)?;
    header.remove("__metadata__");
    Ok((header, header_bytes))
}

fn read_tensor(
    file: &mut File,
    length: u64,
    (header, header_bytes): &Header,
    name: &str,
) -> Result<FileArray> {
    let Entry { dtype, shape, data_offsets: [first, end] } =
        Entry::deserialize(&header[name]).map_err(damaged)?;
    let stored = TYPES.iter().copied().find(|stored| in_header(&stored.name()) == dtype);
    let stored = stored.ok_or_else(|| {
        error!(Input, "`{name}` holds {dtype}: save it as f32, f16, bf16 or integers")
    })?;
    let shape = Shape::new(&shape)?;
    let (start, bytes) =
        ((8 + header_bytes).saturating_add(first), (shape.elements() * stored.size()) as u64);
    require!(
        end.checked_sub(first) == Some(bytes),
        "its header is damaged: the offsets of `{name}` do not fit its shape"
    );
    file.seek(SeekFrom::Start(start.min(length))).map_err(|cause| error!(Input, "{cause}"))?;
    Ok(FileArray {
        stored,
        shape,
        bytes: read_next(file, start, bytes, length)?,
        is_big_endian: false,
        is_column_major: false,
        is_picture: false,
    })
}

/// Writes named arrays, each with its shape, to a `.safetensors` file, atomically.
pub fn write_floats(path: &Path, arrays: &[(&str, &[usize], &[f32])]) -> Result<()> {
    let mut parts = Vec::new();
    for (index, &(name, shape, values)) in arrays.iter().enumerate() {
        require!(
            Shape::new(shape)?.elements() == values.len()
                && arrays[..index].iter().all(|it| it.0 != name),
            "cannot encode {}: `{name}` comes twice, or does not have the shape {shape:?}",
            path.display()
        );
        parts.push(bytemuck::cast_slice(values));
    }
    let header = encode_header(arrays.iter().map(|it| (it.0, "f32", it.1, size_of_val(it.2))));
    write_atomically(path, &[&[&*header], &*parts].concat())
}

/// What goes before the array's own bytes.
pub(crate) fn header(name: &str, array: &Array) -> Vec<u8> {
    encode_header([(name, array.dtype.name(), &*array.shape, array.bytes.len())].into_iter())
}

/// The header of tensors, each with its name, type, shape and bytes, that follow in this order.
fn encode_header<'a>(
    tensors: impl Iterator<Item = (&'a str, &'a str, &'a [usize], usize)>,
) -> Vec<u8> {
    let entries = tensors.scan(0, |end, (name, dtype, shape, bytes)| {
        let data_offsets = [std::mem::replace(end, *end + bytes as u64), *end];
        let entry = Entry { dtype: in_header(dtype), shape: shape.to_vec(), data_offsets };
        Some((name.to_owned(), serde_json::json!(entry)))
    });
    let mut text = serde_json::Value::Object(entries.collect()).to_string().into_bytes();
    text.resize(text.len().next_multiple_of(8), b' ');
    [&(text.len() as u64).to_le_bytes()[..], &text].concat()
}

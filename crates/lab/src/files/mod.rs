//! Reading arrays from users' files.

mod convert;
pub(crate) mod npy;
mod npz;
pub(crate) mod picture;
pub(crate) mod safetensors;
mod write;

use std::{
    fs::File,
    io::{Read, Seek},
    path::Path,
};

use kfuse_plan::DType;
use kfuse_runtime::{Result, error, require};

pub(crate) use self::{
    convert::{Converted, FileArray, Stored, exact_integer},
    write::{prepare_folder, write_atomically},
};
use crate::array::ensure_room;

/// The file that `source` names, and the tensor after its colon.
pub(crate) fn locate(source: &str) -> Option<(&str, Option<&str>)> {
    let named = source.match_indices(':').map(|(at, _)| (&source[..at], Some(&source[at + 1..])));
    [(source, None)].into_iter().chain(named).find(|(path, _)| Path::new(path).is_file())
}

/// Reads `FILE`, or `FILE:NAME`. The contents tell the format, not the file's ending.
pub(crate) fn read(source: &str, operand: &str) -> Result<FileArray> {
    // Rayon panics if it cannot start its threads, so they come before the data takes the memory.
    rayon::broadcast(|_| drop(std::hint::black_box(Box::new(0u8))));
    let (path, tensor) = locate(source).ok_or_else(|| {
        error!(Input, "`{operand}`: there is no file {source}; it takes an array from a file")
    })?;
    let open = || {
        let mut file = File::open(path).map_err(|cause| error!(Input, "{cause}"))?;
        let length = file.metadata().map_or(0, |about| about.len());
        let start = read_next(&mut file, 0, length.min(12), length)?;
        file.rewind().map_err(|cause| error!(Input, "{cause}"))?;
        if start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06") {
            return npz::read(file, tensor, operand);
        }
        if start.get(8) == Some(&b'{') && !start.starts_with(npy::MAGIC) {
            return safetensors::read(&mut file, length, tensor, operand);
        }
        require!(tensor.is_none(), "only a .safetensors or .npz file has named tensors");
        match &*start {
            start if start.starts_with(npy::MAGIC) => npy::read(&mut file, length),
            [0x89, b'P', b'N', b'G', ..] | [0xff, 0xd8, ..] => {
                picture::read(Path::new(path), length)
            }
            _ => Err(error!(Input, "it is no .npy, .npz, .safetensors, PNG or JPEG file")),
        }
    };
    open().map_err(|cause| {
        kfuse_runtime::Error::new(cause.kind(), format!("`{operand}`: cannot read {path}: {cause}"))
    })
}

/// The shape and the elements of an array in a file, as `run` reads an f32 operand called `name`.
///
/// `source` is a `.npy`, `.npz` or `.safetensors` file, `FILE:TENSOR`, a PNG or a JPEG. A picture is
/// turned upright, loses its alpha, and is `[height, width]` or `[3, height, width]`, from 0 to 1.
pub fn read_floats(source: &str, name: &str) -> Result<(Vec<usize>, Vec<f32>)> {
    let array = read(source, name)?.convert(name, DType::F32)?.array;
    ensure_room(array.bytes.len())?;
    let mut values = vec![0.0; array.len()];
    bytemuck::cast_slice_mut(&mut values).copy_from_slice(&array.bytes);
    Ok((array.shape.to_vec(), values))
}

/// Of the tensors in a file: the one that is `named`; or else the only one, or the `operand`'s.
fn choose(mut names: Vec<String>, named: Option<&str>, operand: &str) -> Result<String> {
    names.sort_unstable();
    let name = named.unwrap_or(if let [only] = &*names { only } else { operand });
    require!(
        names.iter().any(|known| known == name),
        "it has no tensor `{name}`: write FILE:NAME with one of {}{}",
        names[..names.len().min(10)].join(", "),
        if names.len() > 10 { ", …" } else { "" }
    );
    Ok(name.to_owned())
}

/// Reads `bytes` from a reader that is at `start`, once its `length` shows that they are there.
fn read_next(reader: &mut dyn Read, start: u64, bytes: u64, length: u64) -> Result<Vec<u8>> {
    let end = start.saturating_add(bytes);
    require!(end <= length, "it is cut off: its header calls for {end} bytes, and it has {length}");
    ensure_room(bytes as usize)?;
    let mut part = vec![0; bytes as usize];
    reader
        .read_exact(&mut part)
        .map_err(|cause| error!(Input, "it is cut off or damaged: {cause}"))?;
    Ok(part)
}

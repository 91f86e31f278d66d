//! Users' files: reading arrays, and writing anything atomically.

pub(crate) mod npy;
pub(crate) mod picture;
pub(crate) mod safetensors;

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom, Write},
    path::Path,
};

use kfuse_device::{Element, bf16, f16};
use kfuse_plan::DType;
use kfuse_runtime::{Layout, Result, Shape, error, require};

use crate::array::{Array, from_f64, to_f64};

/// The type of the numbers in a file, which may be one that tensors do not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stored {
    Float(usize),
    Bf16,
    Signed(usize),
    Unsigned(usize),
}

/// An array as a file holds it.
pub(crate) struct FileArray {
    pub stored: Stored,
    pub shape: Shape,
    pub bytes: Vec<u8>,
    pub is_big_endian: bool,
    pub is_column_major: bool,
    /// Whether its integers are brightness, which a float operand takes as 0 to 1.
    pub is_picture: bool,
}

/// Reads `FILE`, or `FILE.safetensors:NAME`. The contents tell the format, not the file's ending.
pub(crate) fn read(source: &str, operand: &str) -> Result<FileArray> {
    let named = source.match_indices(':').map(|(at, _)| (&source[..at], Some(&source[at + 1..])));
    let (path, tensor) = [(source, None)]
        .into_iter()
        .chain(named)
        .find(|(path, _)| Path::new(path).is_file())
        .ok_or_else(|| {
            error!(Input, "`{operand}`: there is no file {source}; it takes an array from a file")
        })?;
    let open = || {
        let mut file = File::open(path).map_err(|cause| error!(Input, "{cause}"))?;
        let length = file.metadata().map_or(0, |about| about.len());
        let start = read_part(&mut file, 0, length.min(12), length)?;
        if start.get(8) == Some(&b'{') && !start.starts_with(npy::MAGIC) {
            return safetensors::read(&mut file, length, tensor, operand);
        }
        require!(tensor.is_none(), "only a .safetensors file has named tensors");
        match &*start {
            start if start.starts_with(npy::MAGIC) => npy::read(&mut file, length, start),
            [0x89, b'P', b'N', b'G', ..] | [0xff, 0xd8, ..] => {
                picture::read(Path::new(path), length)
            }
            [b'P', b'K', ..] => Err(error!(
                Input,
                "it is a zip archive (.npz or .pt): save the array with numpy.save or safetensors"
            )),
            _ => Err(error!(Input, "it is no .npy, .safetensors, PNG or JPEG file")),
        }
    };
    open().map_err(|cause| {
        kfuse_runtime::Error::new(cause.kind(), format!("`{operand}`: cannot read {path}: {cause}"))
    })
}

/// The shape and the elements of an array in a file, as `run` reads an f32 operand called `name`.
///
/// `source` is a `.npy`, a `.safetensors`, `FILE.safetensors:TENSOR`, a PNG or a JPEG. A picture is
/// turned upright, loses its alpha, and is `[height, width]` or `[3, height, width]`, from 0 to 1.
pub fn read_floats(source: &str, name: &str) -> Result<(Vec<usize>, Vec<f32>)> {
    let array = read(source, name)?.convert(name, DType::F32)?;
    Ok((array.shape.to_vec(), (0..array.len()).map(|index| array.value(index) as f32).collect()))
}

/// Reads `bytes` from `start`, once the file's `length` shows that they are there.
fn read_part(file: &mut File, start: u64, bytes: u64, length: u64) -> Result<Vec<u8>> {
    let end = start.saturating_add(bytes);
    require!(end <= length, "it is cut off: its header calls for {end} bytes, and it has {length}");
    let mut part = Vec::new();
    part.try_reserve_exact(bytes as usize)
        .map_err(|_| error!(OutOfMemory, "the host has no room for its {bytes} bytes"))?;
    let read =
        file.seek(SeekFrom::Start(start)).and_then(|_| file.take(bytes).read_to_end(&mut part));
    require!(
        read.map_err(|cause| error!(Input, "{cause}"))? as u64 == bytes,
        "it shrank while it was read"
    );
    Ok(part)
}

impl Stored {
    pub fn size(self) -> usize {
        match self {
            Self::Bf16 => 2,
            Self::Float(size) | Self::Signed(size) | Self::Unsigned(size) => size,
        }
    }

    pub fn name(self) -> String {
        let kind = match self {
            Self::Bf16 => "bf",
            Self::Float(_) => "f",
            Self::Signed(_) => "i",
            Self::Unsigned(_) => "u",
        };
        format!("{kind}{}", 8 * self.size())
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float(_) | Self::Bf16)
    }

    /// The same type among tensors', if they have it.
    pub fn dtype(self) -> Option<DType> {
        DType::ALL.iter().copied().find(|dtype| dtype.name() == self.name())
    }
}

impl FileArray {
    /// The elements as `dtype`, in row-major order. An integer operand takes only what it can hold.
    pub fn convert(&self, operand: &str, dtype: DType) -> Result<Array> {
        let (size, name) = (self.stored.size(), self.stored.name());
        require!(
            dtype.is_float() || !self.stored.is_float(),
            "`{operand}` takes {dtype}, and its file holds {name}: save it as integers"
        );
        let strides: Vec<usize> =
            (0..self.shape.len()).map(|axis| self.shape[..axis].iter().product()).collect();
        let column_major = Layout::strided(0, &self.shape, &strides, self.shape.elements())?;
        let raw = |index: usize| {
            let position = if self.is_column_major { column_major.position(index) } else { index };
            let mut bytes = [0; 8];
            bytes[..size].copy_from_slice(&self.bytes[position * size..][..size]);
            if self.is_big_endian {
                bytes[..size].reverse();
            }
            u64::from_le_bytes(bytes)
        };
        let integer = |index: usize| match self.stored {
            Stored::Signed(_) => {
                i128::from((raw(index) << (64 - 8 * size)) as i64 >> (64 - 8 * size))
            }
            _ => i128::from(raw(index)),
        };
        let brightest = if self.is_picture { (u64::MAX >> (64 - 8 * size)) as f64 } else { 1.0 };
        if self.stored.dtype() == Some(dtype) {
            return Array::from_fn(dtype, self.shape, raw);
        }
        if self.is_picture && dtype == DType::U8 {
            return Array::from_fn(dtype, self.shape, |index| {
                from_f64(dtype, raw(index) as f64 / brightest * 255.0)
            });
        }
        if !dtype.is_float() {
            if let Some(index) = (0..self.shape.elements())
                .find(|&index| exact_integer(dtype, integer(index)).is_none())
            {
                return Err(error!(
                    Input,
                    "`{operand}` takes {dtype}, which cannot hold element {index} of its file, {}",
                    integer(index)
                ));
            }
            return Array::from_fn(dtype, self.shape, |index| {
                exact_integer(dtype, integer(index)).unwrap_or(0)
            });
        }
        Array::from_fn(dtype, self.shape, |index| {
            let value = match self.stored.dtype() {
                Some(stored) if stored.is_float() => to_f64(stored, raw(index)),
                _ if self.stored.is_float() => f64::from_bits(raw(index)),
                _ => integer(index) as f64 / brightest,
            };
            // Straight from f64, since going by way of f32 would round twice.
            match dtype {
                DType::F16 => f16::from_f64_const(value).to_raw(),
                DType::Bf16 => bf16::from_f64(value).to_raw(),
                _ => from_f64(dtype, value),
            }
        })
    }
}

/// The bits of `value` in an integer type, if that holds it.
pub(crate) fn exact_integer(dtype: DType, value: i128) -> Option<u64> {
    match dtype {
        DType::U8 => value.try_into().ok().map(u8::to_raw),
        DType::I8 => value.try_into().ok().map(i8::to_raw),
        DType::I32 => value.try_into().ok().map(i32::to_raw),
        DType::U32 => value.try_into().ok().map(u32::to_raw),
        _ => value.try_into().ok().map(i64::to_raw),
    }
}

/// Makes `folder`, and shows that files can be written there before any work is done for them.
pub(crate) fn prepare_folder(folder: &Path) -> Result<()> {
    let outcome = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    outcome.map(drop).map_err(|cause| {
        error!(
            Input,
            "cannot write in {}: {cause}; choose another folder with --out",
            folder.display()
        )
    })
}

/// Replaces the file at `path` in one step, so that a reader or a crash never meets half of it.
pub(crate) fn write_atomically(path: &Path, contents: &[u8]) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // Made as any new file is, since a temporary one would be readable by its owner alone.
        let mut file = tempfile::Builder::new()
            .prefix(".kfuse")
            .make_in(folder, |path| File::create_new(path))?;
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(|cause| {
        error!(Input, "cannot write {}: {cause}; choose another place", path.display())
    })
}

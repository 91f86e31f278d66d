//! Tensors from one `.safetensors` file or several, read one at a time.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::PathBuf,
};

use kfuse::{Float, Result, bf16, f16};
use safetensors::{Dtype, tensor::Metadata};
use serde::Deserialize;

use super::source::{self, Source};
use crate::{bad_input, ensure_room};

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;

pub(super) struct Weights(Vec<Shard>);

struct Shard {
    path: PathBuf,
    file: File,
    /// Where the data starts.
    start: u64,
    header: Metadata,
}

#[derive(Default, Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl Weights {
    pub fn open(source: &Source) -> Result<Self> {
        let index: Index = source.json("model.safetensors.index.json")?;
        let mut files: BTreeSet<&str> = index.weight_map.values().map(String::as_str).collect();
        files.extend(files.is_empty().then_some("model.safetensors"));
        let shards = files.into_iter().map(|name| {
            if name.contains(['/', '\\']) {
                return Err(bad_input(format!("the model's index names {name}, which is outside its folder: put its files side by side")));
            }
            let path = source.need(name)?;
            Shard::open(path.clone()).map_err(|cause| source::damaged(&path, cause))
        });
        shards.collect::<Result<_>>().map(Self)
    }

    /// The elements of the tensors of these names and numbers of rows, one below another. With no `columns`, they are vectors.
    pub fn stacked<T: Float>(
        &self,
        parts: &[(&str, usize)],
        columns: Option<usize>,
    ) -> Result<Vec<T>> {
        let shape = |rows: usize| Vec::from_iter([rows].into_iter().chain(columns));
        let whole = shape(parts.iter().map(|part| part.1).sum());
        ensure_room(8 * whole.iter().product::<usize>(), "the model")?;
        let mut elements = Vec::with_capacity(whole.iter().product());
        for &(name, rows) in parts {
            let name = format!("{name}.weight");
            let shard = self.0.iter().find(|shard| shard.header.info(&name).is_some());
            let shard = shard.ok_or_else(|| {
                bad_input(format!(
                    "the weights have no `{name}`: give the config.json that belongs to them"
                ))
            })?;
            shard.append(&name, &shape(rows), &mut elements)?;
        }
        Ok(elements)
    }
}

impl Shard {
    fn open(path: PathBuf) -> io::Result<Self> {
        let (mut file, mut length) = (File::open(&path)?, [0; 8]);
        file.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length).min(MAX_HEADER);
        let header: Metadata = serde_json::from_reader(io::BufReader::new((&file).take(length)))
            .map_err(|cause| io::Error::other(format!("it is no .safetensors file ({cause})")))?;
        if file.metadata()?.len().saturating_sub(8 + length) < header.data_len() as u64 {
            return Err(io::Error::other("it is cut off"));
        }
        Ok(Self { path, file, start: 8 + length, header })
    }

    fn append<T: Float>(&self, name: &str, shape: &[usize], elements: &mut Vec<T>) -> Result<()> {
        let info = self.header.info(name).expect("the caller found it here");
        let misfit =
            |what: String| bad_input(format!("`{name}` in {} {what}", self.path.display()));
        if info.shape != shape {
            return Err(misfit(format!(
                "has the shape {:?}, and config.json asks for {shape:?}: give the one that belongs to it",
                info.shape
            )));
        }
        let (mut bytes, mut file) =
            (vec![0; info.data_offsets.1 - info.data_offsets.0], &self.file);
        let place = SeekFrom::Start(self.start + info.data_offsets.0 as u64);
        file.seek(place)
            .and_then(|_| file.read_exact(&mut bytes))
            .map_err(|cause| source::damaged(&self.path, cause))?;
        let (first, pairs, fours) =
            (elements.len(), bytes.as_chunks().0.iter(), bytes.as_chunks().0.iter());
        match info.dtype {
            Dtype::F32 => elements.extend(fours.map(|&it| T::narrow(f32::from_le_bytes(it)))),
            Dtype::F16 => {
                elements.extend(pairs.map(|&it| T::narrow(f16::from_le_bytes(it).to_f32())))
            }
            Dtype::BF16 => {
                elements.extend(pairs.map(|&it| T::narrow(bf16::from_le_bytes(it).to_f32())))
            }
            other => return Err(misfit(format!("holds {other}: save it as f32, f16 or bf16"))),
        }
        match elements[first..].iter().all(|it| it.widen().is_finite()) {
            true => Ok(()),
            false => Err(misfit(
                "holds NaN or an infinity, so the file is damaged: download it again".into(),
            )),
        }
    }
}

//! Reads a model's file, and its tensors from there or from the files beside it.

use std::{
    cell::Cell,
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    rc::Rc,
};

use prost::{Message, bytes::Bytes};

use crate::{Result, array::Array, element::Element, length::Length, proto};

/// The limit of Protocol Buffers, beyond which ONNX keeps weights in other files.
const MOST_BYTES: u64 = 2 << 30;
/// The memory that a model's tensors may take once they are read.
const MOST_HELD: u64 = 16 << 30;
const MOST_NODES: usize = 100_000;

pub struct Source {
    pub graph: proto::Graph,
    pub opset: i64,
    folder: PathBuf,
    held: Cell<u64>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let unreadable = |cause| format!("it cannot be read: {cause}");
        let about = fs::metadata(path).map_err(unreadable)?;
        require!(about.is_file(), "it is no file: name the model's .onnx file");
        require!(
            about.len() <= MOST_BYTES,
            "it is over the 2 GiB that an ONNX file can have: export it with external data"
        );
        let bytes = Bytes::from(fs::read(path).map_err(unreadable)?);
        let folder = std::path::absolute(path).map_err(unreadable)?.with_file_name("");
        Self::decode(bytes, folder)
    }

    pub fn decode(bytes: Bytes, folder: PathBuf) -> Result<Self> {
        require!(
            !bytes.starts_with(b"version https://git-lfs"),
            "it is a pointer of Git LFS, not the model: run `git lfs pull`"
        );
        let damaged = |why: &str| {
            format!("it is damaged, or no ONNX model ({why}): export or download it again")
        };
        let model = proto::Model::decode(bytes).map_err(|why| damaged(&why.to_string()))?;
        let graph = model.graph.filter(|it| !it.outputs.is_empty());
        let graph = graph.ok_or_else(|| damaged("it has no graph with an output"))?;
        require!(!model.opsets.is_empty(), "{}", damaged("it names no opset"));
        require!(graph.nodes.len() <= MOST_NODES, "it has over {MOST_NODES} nodes: split it");
        let opset = model.opsets.iter().find(|it| is_standard(&it.domain));
        Ok(Self { graph, opset: opset.map_or(0, |it| it.version), folder, held: Cell::new(0) })
    }

    /// A tensor's type, shape and elements.
    pub fn tensor(&self, tensor: &proto::Tensor) -> Result<(Element, Vec<Length>, Array)> {
        let element = Element::numbered(tensor.element.into())?;
        let count = (tensor.shape.iter())
            .try_fold(1u64, |all, &length| all.checked_mul(length.try_into().ok()?))
            .ok_or_else(|| format!("it is damaged: {:?} is no shape", tensor.shape))?;
        let each = if element.is_float() { size_of::<f32>() } else { size_of::<Length>() };
        self.held.set(self.held.get().saturating_add(count.saturating_mul(each as u64)));
        require!(self.held.get() <= MOST_HELD, "the weights are over the limit of 16 GiB in f32");
        let raw = match tensor.is_external {
            true => self.external(tensor, count * element.bytes() as u64)?,
            false => tensor.raw.clone(),
        };
        let array = match element {
            _ if !raw.is_empty() => {
                let word =
                    |bytes: &[u8]| bytes.iter().rfold(0, |all, &it| all << 8 | u64::from(it));
                Array::of_bits(element, raw.chunks_exact(element.bytes()).map(word))
            }
            Element::F32 => Array::Floats(Rc::new(tensor.floats.clone())),
            Element::Signed(64) => Array::of_integers(tensor.signed.iter().copied()),
            Element::Unsigned(32 | 64) => Array::of_bits(element, tensor.unsigned.iter().copied()),
            _ => Array::of_bits(element, tensor.narrow.iter().map(|&it| it as u64)),
        };
        require!(
            array.len() as u64 == count,
            "it is damaged: it has {} elements for the shape {:?}",
            array.len(),
            tensor.shape
        );
        Ok((element, tensor.shape.iter().map(|&it| it.into()).collect(), array))
    }

    fn external(&self, tensor: &proto::Tensor, length: u64) -> Result<Bytes> {
        let entry = |key| tensor.external.iter().find(|it| it.key == key).map(|it| &*it.value);
        let location = entry("location").unwrap_or_default();
        let unreadable = |cause| {
            format!(
                "its data in {location:?} cannot be read: {cause}; keep that file beside the model"
            )
        };
        let path = self.folder.join(location).canonicalize().map_err(unreadable)?;
        require!(
            path.starts_with(self.folder.canonicalize().map_err(unreadable)?),
            "its data in {location:?} lies, or links, outside the model's folder: copy both into one folder"
        );
        let (start, about) = (
            entry("offset").unwrap_or("0").parse::<u64>(),
            fs::metadata(&path).map_err(unreadable)?,
        );
        let start =
            start.ok().filter(|it| about.is_file() && it.saturating_add(length) <= about.len());
        let start = start.filter(|_| entry("length").is_none_or(|it| it.parse() == Ok(length)));
        let start = start.ok_or_else(|| {
            format!(
                "{location:?} is cut off, or is another model's data: export or download both again"
            )
        })?;
        let (mut file, mut bytes) =
            (File::open(path).map_err(unreadable)?, vec![0; length as usize]);
        file.seek(SeekFrom::Start(start))
            .and_then(|_| file.read_exact(&mut bytes))
            .map_err(unreadable)?;
        Ok(bytes.into())
    }
}

pub fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

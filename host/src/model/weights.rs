//! A model's weights under timm's names: from a file, or seeded.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    rc::Rc,
};

use kfuse::{Result, bf16, f16};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};

use super::{bad_input, ensure_room, layers::Activation};

/// The largest file that is read: ten times ResNet-50's.
const MAX_BYTES: u64 = 1 << 30;

/// How a seeded tensor's values are spread.
#[derive(Clone, Copy, Debug)]
pub(super) enum Seeding {
    /// So that a layer multiplies its input's mean square by `gain`.
    Filter { gain: f32 },
    /// Within 0.2 of this.
    Around(f32),
}

impl Seeding {
    /// A filter makes up for what its activation takes away, and adds little to a residual.
    pub fn for_layer(activation: Activation, has_residual: bool) -> Self {
        let gain = match activation {
            _ if has_residual => 0.25,
            Activation::Identity => 1.0,
            Activation::Relu | Activation::Relu6 => 2.0,
            Activation::Silu => 4.0,
        };
        Self::Filter { gain }
    }
}

pub(super) struct Weights {
    pub tensors: BTreeMap<String, (Vec<usize>, Rc<[f32]>)>,
    /// The start of a message about the file; there is none for seeded weights.
    misfit: Option<String>,
    used: BTreeSet<String>,
}

impl Weights {
    pub fn seeded() -> Self {
        Self { tensors: BTreeMap::new(), misfit: None, used: BTreeSet::new() }
    }

    pub fn read(path: &Path, model: &str) -> Result<Self> {
        let file = path.display();
        if fs::metadata(path).is_ok_and(|about| about.len() > MAX_BYTES) {
            return Err(bad_input(format!("{file} is over 1 GiB, so it is not {model}'s weights")));
        }
        let bytes =
            fs::read(path).map_err(|cause| bad_input(format!("cannot read {file}: {cause}")))?;
        let stored = SafeTensors::deserialize(&bytes).map_err(|cause| {
            bad_input(format!(
                "{file} is cut off, damaged or no .safetensors file ({cause}): if it was downloaded, delete it and download it again"
            ))
        })?;
        ensure_room(2 * bytes.len(), "the model")?;
        let mut tensors = BTreeMap::new();
        for (name, view) in stored.iter().filter(|(name, _)| !name.ends_with("batches_tracked")) {
            let values = floats(&view).ok_or_else(|| {
                let held = view.dtype();
                bad_input(format!("`{name}` in {file} holds {held}: save it as f32, f16 or bf16"))
            })?;
            tensors.insert(name.to_owned(), (view.shape().to_vec(), values));
        }
        let misfit = Some(format!("{file} does not hold timm's weights for {model}"));
        Ok(Self { tensors, misfit, used: BTreeSet::new() })
    }

    /// The tensor `layer.part`, which must have `shape`.
    pub fn get(
        &mut self,
        layer: &str,
        part: &str,
        shape: &[usize],
        seeding: Seeding,
    ) -> Result<Rc<[f32]>> {
        let name = format!("{layer}.{part}");
        self.used.insert(name.clone());
        let Some(misfit) = &self.misfit else {
            ensure_room(4 * shape.iter().product::<usize>(), "the model")?;
            let make = |name: &String| (shape.to_vec(), seed(name, shape, seeding));
            return Ok(self.tensors.entry(name).or_insert_with_key(make).1.clone());
        };
        match self.tensors.get(&name) {
            Some((found, values)) if found == shape => Ok(values.clone()),
            Some((found, _)) => {
                Err(bad_input(format!("{misfit}: `{name}` has shape {found:?}, not {shape:?}")))
            }
            None => Err(bad_input(format!("{misfit}: `{name}` is missing"))),
        }
    }

    /// A deeper model's file has all that a shallower one asks for, and more.
    pub fn refuse_unused(&self) -> Result<()> {
        match self.misfit.as_ref().zip(self.tensors.keys().find(|name| !self.used.contains(*name)))
        {
            Some((misfit, name)) => Err(bad_input(format!("{misfit}, which has no `{name}`"))),
            None => Ok(()),
        }
    }
}

fn floats(view: &TensorView) -> Option<Rc<[f32]>> {
    let (pairs, fours) = (view.data().as_chunks().0.iter(), view.data().as_chunks().0.iter());
    match view.dtype() {
        Dtype::F32 => Some(fours.map(|&bytes| f32::from_le_bytes(bytes)).collect()),
        Dtype::F16 => Some(pairs.map(|&bytes| f16::from_le_bytes(bytes).to_f32()).collect()),
        Dtype::BF16 => Some(pairs.map(|&bytes| bf16::from_le_bytes(bytes).to_f32()).collect()),
        _ => None,
    }
}

fn seed(name: &str, shape: &[usize], seeding: Seeding) -> Rc<[f32]> {
    let (middle, reach) = match seeding {
        Seeding::Around(middle) => (middle, 0.2),
        Seeding::Filter { gain } => {
            (0.0, (3.0 * gain / shape[1..].iter().product::<usize>() as f32).sqrt())
        }
    };
    let noise = noise(name);
    (0..shape.iter().product()).map(|index| middle + reach * noise(index)).collect()
}

/// A value in [−1, 1) for each index. Stored logits depend on these, so no crate may change them.
pub(super) fn noise(name: &str) -> impl Fn(usize) -> f32 + use<> {
    let mix = |state: u64| {
        let state = (state ^ state >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (state ^ state >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
    };
    let start = name.bytes().fold(1, |state, byte| mix(state ^ u64::from(byte)));
    move |index| (mix(start.wrapping_add(index as u64)) as i64 >> 40) as f32 / 8_388_608.0
}

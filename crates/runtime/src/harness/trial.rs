//! A checked kernel's operands on a device. Nothing else can reach them, so launching it is safe.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Array, Contents, Harness, Operand, Start, operand::mix};
use crate::{AnyTensor, Argument, Device, Grid, Parameter, Result, error, foreign};

/// Unused elements on each side of an array, where a stray access through a raw pointer would land.
const GUARD: usize = 4096;

/// One set of operands, ready to be launched on.
#[derive(Debug)]
pub struct Trial {
    harness: &'static Harness,
    sizes: Vec<usize>,
    grid: Grid,
    operands: Vec<Operand>,
    /// For each array, with its guards.
    tensors: Vec<AnyTensor>,
    seed: u64,
    poison: u8,
}

impl Trial {
    /// Generates the operands. Every byte of the outputs and of the guards is `poison`.
    pub fn new(
        (harness, sizes): (&'static Harness, &[usize]),
        device: &Device,
        seed: u64,
        poison: u8,
    ) -> Result<Self> {
        let ((grid, operands), sizes) = (harness.setup(sizes)?, sizes.to_vec());
        let mut trial = Self { harness, sizes, grid, operands, tensors: Vec::new(), seed, poison };
        let tensors = trial.arrays().enumerate().map(|(index, array)| {
            let (room, size) = (array.elements() + 2 * GUARD, array.dtype.size());
            let mut tensor = AnyTensor::unfilled(device, array.dtype, &[room])?;
            let (mut whole, first) = (Contents::zeros(room * size)?, trial.first(index, array)?);
            whole.bytes_mut().fill(poison);
            whole.bytes_mut()[GUARD * size..][..first.bytes().len()].copy_from_slice(first.bytes());
            tensor.write(whole.bytes()).map(|()| tensor)
        });
        trial.tensors = tensors.collect::<Result<_>>()?;
        Ok(trial)
    }

    /// The operands that are arrays.
    pub fn arrays(&self) -> impl Iterator<Item = &Array> {
        self.operands.iter().filter_map(Operand::array)
    }

    fn first(&self, index: usize, array: &Array) -> Result<Contents> {
        array.generate(mix(self.seed, index as u64), self.poison)
    }

    /// Queues the kernel.
    pub fn enqueue(&self, device: &Device) -> Result<()> {
        let mut tensors = self.tensors.iter();
        let parameters = self.operands.iter().map(|operand| match operand {
            Operand::Value(value) => Ok(value.copied()),
            Operand::Array(array) => {
                let tensor = tensors.next().expect("each array has a tensor");
                let view = tensor.strided(GUARD, &[array.elements()], &[1])?;
                let is_read = array.start == Start::Input;
                Ok(Parameter::of(if is_read {
                    Argument::Read(view)
                } else {
                    Argument::Write(view)
                }))
            }
        });
        let parameters: Vec<Parameter> = parameters.collect::<Result<_>>()?;
        let kernel = (self.harness.code()?, self.harness.0.name);
        // SAFETY: the harness vouches for these operands, and only this kernel has changed them.
        unsafe { foreign::launch(device, kernel, self.grid, &parameters) }
    }

    /// Waits, and reads every array. It fails if an input or a guard has changed.
    pub fn results(&self) -> Result<Vec<Contents>> {
        let arrays = self.arrays().zip(&self.tensors).enumerate();
        let results = arrays.map(|(index, (array, tensor))| {
            let (name, count, size) = (array.name, array.elements(), array.dtype.size());
            let read = |offset: usize, length: usize| {
                let mut part = Contents::zeros(length * size)?;
                tensor.strided(offset, &[length], &[1])?.read(part.bytes_mut()).map(|()| part)
            };
            for offset in [0, GUARD + count] {
                if let Some(at) =
                    read(offset, GUARD)?.bytes().iter().position(|&it| it != self.poison)
                {
                    let element = (offset + at / size) as i64 - GUARD as i64;
                    return Err(error!(
                        Mismatch,
                        "it writes outside `{name}`, at element {element} of {count}"
                    ));
                }
            }
            let contents = read(GUARD, count)?;
            if array.start == Start::Input && contents.bytes() != self.first(index, array)?.bytes()
            {
                return Err(error!(Mismatch, "it changes `{name}`, which it may only read"));
            }
            Ok(contents)
        });
        results.collect()
    }

    /// What the reference leaves in every array, if there is one. Its outputs start as zeros.
    pub fn expected(&self) -> Result<Option<Vec<Contents>>> {
        let Some(reference) = self.harness.0.reference else { return Ok(None) };
        let arrays = self.arrays().enumerate();
        let arrays = arrays.map(|(index, array)| array.generate(mix(self.seed, index as u64), 0));
        let mut arrays: Vec<Contents> = arrays.collect::<Result<_>>()?;
        catch_unwind(AssertUnwindSafe(|| reference(&self.sizes, &mut arrays)))
            .map_err(|_| error!(Input, "the reference of `{}` panicked", self.harness.0.name))?;
        Ok(Some(arrays))
    }
}

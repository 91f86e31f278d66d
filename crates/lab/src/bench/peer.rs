//! A loop written by hand, timed beside a pipeline on the CPU.

use std::time::{Duration, Instant};

use kfuse_plan::DType;
use kfuse_runtime::{Result, Shape};

use crate::{array::Array, loaded::Loaded};

#[derive(Clone, Debug)]
pub(crate) struct CpuPeer {
    pub name: String,
    pub op: String,
    pub function: fn(&[&[f32]], &mut [f32]),
}

/// A peer with its own copy of a case's operands.
pub(super) struct LoadedPeer<'a> {
    pub peer: &'a CpuPeer,
    inputs: Vec<Vec<f32>>,
    output: Vec<f32>,
    shape: Shape,
}

impl<'a> LoadedPeer<'a> {
    pub fn new(peer: &'a CpuPeer, loaded: &Loaded) -> Self {
        let (inputs, outputs) = loaded.fillings.split_at(loaded.variant.input_count);
        let inputs = inputs.iter().map(|input| {
            let value = |index| f32::from_bits(input.raw_at(input.position(index)) as u32);
            (0..input.shape.elements()).map(value).collect()
        });
        let shape = outputs.first().map_or_else(Shape::default, |output| output.shape);
        Self { peer, inputs: inputs.collect(), output: vec![f32::NAN; shape.elements()], shape }
    }

    pub fn time(&mut self, iterations: usize) -> Duration {
        let inputs: Vec<&[f32]> = self.inputs.iter().map(Vec::as_slice).collect();
        let start = Instant::now();
        (0..iterations).for_each(|_| (self.peer.function)(&inputs, &mut self.output));
        start.elapsed()
    }

    pub fn result(&mut self) -> Result<Array> {
        self.time(1);
        Array::from_fn(DType::F32, self.shape, |index| self.output[index].to_bits().into())
    }
}

//! A call on a framework's own arrays, stream and allocator, whose types are known only at run time.

use std::{
    ffi::c_void,
    ops::Range,
    sync::{Arc, PoisonError},
};

use kfuse_device::{Element, bf16, e4m3, e5m2, f16};
use kfuse_plan::{DType, Passing, Storage, ValueId};
use smallvec::SmallVec;

use super::{
    Arguments, Pipeline, Plan, Request, overlap,
    remembered::{Key, Queued},
    shapes::Shapes,
};
use crate::{
    AnyTensor, Argument, Device, MAX_RANK, Result, Shape, arena::Lease, error, host,
    memory::Buffer, require,
};

/// An operand that is someone else's.
#[derive(Clone, Debug)]
pub enum Lent {
    /// A number, as its type and bits.
    Number(DType, u64),
    /// An array.
    Array(LentArray),
    /// The members of a list, of which there is at least one.
    List(Vec<LentArray>),
}

/// Elements in someone else's memory.
#[derive(Clone, Debug)]
pub struct LentArray {
    /// Their type.
    pub dtype: DType,
    /// Where the first one is.
    pub address: u64,
    /// The lengths of its axes.
    pub shape: Shape,
    /// The step along each axis, in elements. With none, it is contiguous.
    pub strides: SmallVec<[usize; MAX_RANK]>,
    /// Whether kfuse may write it.
    pub is_writable: bool,
}

/// A framework's stream, and its allocator.
pub struct Lender<'a> {
    /// The `CUstream` for this call.
    pub stream: *mut c_void,
    /// Gives the address of so many bytes of scratch. No lock of kfuse's is held meanwhile.
    pub allocate: &'a mut dyn FnMut(usize) -> Result<u64>,
}

impl Lent {
    /// The type of the number, or of the elements.
    pub fn dtype(&self) -> DType {
        if let Self::Number(dtype, _) = self { *dtype } else { self.arrays()[0].dtype }
    }

    pub(super) fn arrays(&self) -> &[LentArray] {
        match self {
            Self::Number(..) => &[],
            Self::Array(array) => std::slice::from_ref(array),
            Self::List(members) => members,
        }
    }

    /// Its shape and a number's bits, as [`Request::outputs`] takes them.
    pub fn outline(&self) -> (Shape, u64) {
        match *self {
            Self::Number(_, bits) => (Shape::SCALAR, bits),
            Self::Array(LentArray { shape, .. }) => (shape, 0),
            // Only scalars come of a list.
            Self::List(_) => (Shape::SCALAR, 0),
        }
    }

    /// The bits of `value` as a `dtype`, if that is a float.
    pub fn float_bits(dtype: DType, value: f64) -> Option<u64> {
        let single = value as f32;
        Some(match dtype {
            DType::F64 => value.to_raw(),
            DType::F32 => single.to_raw(),
            DType::F16 => f16::from_f64(value).to_raw(),
            DType::Bf16 => bf16::from_f64(value).to_raw(),
            DType::E4M3 => e4m3::narrow(single).to_raw(),
            DType::E5M2 => e5m2::narrow(single).to_raw(),
            _ => return None,
        })
    }

    /// The bits of `value` as a `dtype`, if that is an integer type that holds it.
    pub fn integer_bits(dtype: DType, value: i128) -> Option<u64> {
        let count = 1i128 << (8 * dtype.size());
        let least = if dtype.is_unsigned() { 0 } else { -count / 2 };
        (!dtype.is_float() && (least..least + count).contains(&value))
            .then(|| value.rem_euclid(count) as u64)
    }
}

impl LentArray {
    /// The elements from its first to its last.
    pub fn span(&self) -> usize {
        match self.shape.elements() {
            count if count == 0 || self.strides.is_empty() => count,
            _ => (self.shape.iter().zip(&self.strides)).fold(1, |span: usize, (length, stride)| {
                span.saturating_add((length - 1).saturating_mul(*stride))
            }),
        }
    }

    fn bytes(&self) -> Range<u64> {
        self.address
            ..self.address.saturating_add(self.span().saturating_mul(self.dtype.size()) as u64)
    }

    /// A tensor over its whole span.
    fn cover(&self, device: &Device) -> Result<AnyTensor> {
        let span = Shape::new(&[self.span()])?;
        let buffer =
            Buffer::borrowed(&device.shared.heap, self.address, span.elements(), self.dtype)?;
        Ok(AnyTensor::over(device, Arc::new(buffer), self.dtype, span))
    }
}

impl Request {
    /// The request for inputs of these types. The first one that follows the precision chooses it.
    pub fn for_types(
        pipeline: &'static Pipeline,
        dtype: impl Fn(ValueId) -> DType,
    ) -> Result<Self> {
        let (graph, name) = (&pipeline.program().graph, pipeline.name());
        let chooser = graph.inputs().position(|(input, _)| input.storage == Storage::Io);
        let found = pipeline.precisions().find(|it| chooser.is_none_or(|id| it.io() == dtype(id)));
        let Some(precision) = found else {
            let (id, mut known) = (
                chooser.unwrap_or(0),
                Vec::from_iter(pipeline.precisions().map(|it| it.io().name())),
            );
            known.sort_unstable();
            known.dedup();
            let (operand, known) = (&graph.values[id].name, known.join(" or "));
            return Err(error!(
                Input,
                "`{name}`: `{operand}` holds {}, and must hold {known}",
                dtype(id)
            ));
        };
        Ok(Self::new(pipeline, precision, Plan::Auto))
    }

    /// Fails unless each of the `inputs` has the type that this precision gives it.
    pub fn check_types(&self, inputs: &[Lent]) -> Result<()> {
        for ((input, _), given) in self.pipeline.program().graph.inputs().zip(inputs) {
            let (name, wanted) = (self.pipeline.name(), input.storage.dtype(self.precision));
            let mut members = given.arrays().iter().map(|it| it.dtype);
            let found = members.find(|&it| it != wanted).unwrap_or(given.dtype());
            require!(
                found == wanted,
                "`{name}`: `{}` holds {found}, and must hold {wanted}",
                input.name
            );
        }
        Ok(())
    }

    /// The type and the shape of each output, from each input's shape and each number's bits.
    pub fn outputs(&self, inputs: &[(Shape, u64)]) -> Result<Vec<(DType, Shape)>> {
        let (graph, name) = (&self.pipeline.program().graph, self.pipeline.name());
        let count = graph.inputs().count();
        require!(inputs.len() == count, "`{name}` takes {count} operands, not {}", inputs.len());
        let shapes = Shapes::new(name, graph, inputs)?;
        let output = |id: ValueId| {
            Ok((graph.values[id].storage.dtype(self.precision), Shape::new(shapes.of(id))?))
        };
        graph.outputs.iter().map(|it| output(it.value)).collect()
    }

    /// Queues the work on `operands`, which are the inputs and then the outputs. With no `lender` it
    /// also waits. It leaves the thread's CUDA context as it found it.
    ///
    /// On a lender's stream, an index that was out of range is reported by a later call, which then queues nothing.
    ///
    /// # Safety
    /// - Each array meets the terms of [`crate::Tensor::from_raw`] over its span, but for overlap,
    ///   which is checked. So does the scratch, which nothing else uses until the work has finished.
    /// - The stream is a live one of the device's context, and other work on the arrays is ordered with it.
    pub unsafe fn run_lent(
        &self,
        device: &Device,
        operands: &[Lent],
        lender: Option<Lender>,
    ) -> Result<()> {
        let _context = Device::keep_context(device.backend());
        let Some(Lender { stream, allocate }) = lender else {
            // A stray index must reach the thread whose call met it.
            let _turn = device.shared.waiting_call.lock().unwrap_or_else(PoisonError::into_inner);
            let outcome = host::in_own_pool(|| self.execute_lent(device, operands, None));
            return outcome.and(device.synchronize());
        };
        device.check_indices()?;
        let mut lease = Lease { stream, address: 0, bytes: 0, wanted: 0, queued: Vec::new() };
        let key = Key::new(self, operands);
        let known = device.engine().remembered.find(&key);
        if let Some(known) = known {
            if known.scratch_bytes > 0 {
                (lease.address, lease.bytes) =
                    (allocate(known.scratch_bytes)?, known.scratch_bytes);
            }
            if lease.address == known.scratch_address {
                let mut engine = device.engine();
                // SAFETY: these commands were checked for operands and scratch that lay just as these do.
                return known
                    .commands
                    .iter()
                    .try_for_each(|it| unsafe { engine.submit_on(it, stream) });
            }
        }
        self.execute_lent(device, operands, Some(&mut lease))?;
        while lease.wanted > lease.bytes {
            (lease.address, lease.bytes) = (allocate(lease.wanted)?, lease.wanted);
            self.execute_lent(device, operands, Some(&mut lease))?;
        }
        let Lease { queued: commands, address: scratch_address, bytes: scratch_bytes, .. } = lease;
        device.engine().remembered.add(key, Queued { commands, scratch_address, scratch_bytes });
        Ok(())
    }

    fn execute_lent(
        &self,
        device: &Device,
        operands: &[Lent],
        lease: Option<&mut Lease>,
    ) -> Result<()> {
        let name = self.pipeline.name();
        self.check_count(operands.len())?;
        let arrays = || {
            let all = self.declared().zip(operands);
            all.flat_map(|((operand, _, passing), it)| {
                it.arrays().iter().map(move |array| (operand, passing == Passing::InPlace, array))
            })
        };
        if let Some((operand, ..)) =
            arrays().find(|(_, is_written, it)| *is_written && !it.is_writable)
        {
            return Err(error!(
                Input,
                "`{name}`: `{operand}` is read-only, and the pipeline writes it: pass a copy"
            ));
        }
        overlap::refuse(
            name,
            arrays().map(|(operand, is_written, it)| (operand, it.bytes(), is_written)),
        )?;
        let about = |operand| move |why| error!(Input, "`{name}`: in `{operand}`, {why}");
        let tensors =
            arrays().map(|(operand, _, array)| array.cover(device).map_err(about(operand)));
        let tensors: SmallVec<[AnyTensor; 8]> = tensors.collect::<Result<_>>()?;
        let views = arrays().zip(&tensors).map(
            |((operand, is_written, LentArray { shape, strides, .. }), cover)| {
                let dense = crate::Layout::contiguous(*shape).strides;
                let strides = if strides.is_empty() { &dense[..shape.len()] } else { strides };
                let view = cover.strided(0, shape, strides).map_err(about(operand))?;
                Ok(if is_written { Argument::Write(view) } else { Argument::Read(view) })
            },
        );
        let mut views = views.collect::<Result<Arguments>>()?.into_iter();
        let (mut arguments, mut lists) = (Arguments::new(), Vec::new());
        let has_lists = operands.iter().any(|it| matches!(it, Lent::List(_)));
        for operand in operands {
            let number = if let &Lent::Number(dtype, bits) = operand {
                Some(Argument::Number(dtype, bits))
            } else {
                None
            };
            let members = views.by_ref().take(operand.arrays().len()).chain(number);
            if has_lists { lists.push(members.collect()) } else { arguments.extend(members) }
        }
        match has_lists {
            true => self.execute_lists(device, &lists, true, lease),
            false => self.execute(device, &arguments, &[], true, lease),
        }
    }
}

//! Tensors whose element type is known only at run time.

use std::{fmt, sync::Arc};

use kfuse_device::{Element, emulator::Allowance};
use kfuse_plan::DType;

use super::{Layout, Shape};
use crate::{Device, Result, error, memory::Buffer, require};

/// A contiguous tensor of any element type.
pub struct AnyTensor {
    pub(super) device: Device,
    buffer: Arc<Buffer>,
    dtype: DType,
    pub(super) layout: Layout,
}

/// Elements of an [`AnyTensor`]. The layout always lies within the tensor.
#[derive(Clone, Copy)]
pub struct AnyView<'a> {
    tensor: &'a AnyTensor,
    pub(crate) layout: Layout,
}

/// An operand of a call.
#[derive(Clone, Copy, Debug)]
pub enum Argument<'a> {
    /// A number, as its type and bits.
    Number(DType, u64),
    /// A view that is read.
    Read(AnyView<'a>),
    /// A view that is written, and perhaps read.
    Write(AnyView<'a>),
}

impl AnyTensor {
    /// A tensor with arbitrary contents.
    pub fn unfilled(device: &Device, dtype: DType, shape: &[usize]) -> Result<Self> {
        let shape = Shape::new(shape)?;
        Ok(Self::over(
            device,
            Buffer::new(&device.shared.heap, shape.elements() * dtype.size())?,
            dtype,
            shape,
        ))
    }

    /// `buffer` holds exactly these elements.
    pub(crate) fn over(device: &Device, buffer: Arc<Buffer>, dtype: DType, shape: Shape) -> Self {
        let device = Device { shared: device.shared.clone(), recording: None };
        Self { device, buffer, dtype, layout: Layout::contiguous(shape) }
    }

    /// A tensor whose every byte is `byte`, at once even during a capture.
    pub fn filled(device: &Device, dtype: DType, shape: &[usize], byte: u8) -> Result<Self> {
        let tensor = Self::unfilled(device, dtype, shape)?;
        tensor.device.fill(&tensor.view(), byte)?;
        Ok(tensor)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// All of it.
    pub fn view(&self) -> AnyView<'_> {
        AnyView { tensor: self, layout: self.layout }
    }

    /// Any part of it; see [`Tensor::strided`](crate::Tensor::strided).
    pub fn strided(
        &self,
        offset: usize,
        shape: &[usize],
        strides: &[usize],
    ) -> Result<AnyView<'_>> {
        let layout = Layout::strided(offset, shape, strides, self.layout.shape.elements())?;
        Ok(AnyView { tensor: self, layout })
    }

    /// Replaces the contents, after the work that is already queued.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let (shape, size) = (self.layout.shape, self.dtype.size());
        require!(
            bytes.len() == self.buffer.bytes,
            "shape {shape} holds {} elements, but {} were given",
            shape.elements(),
            bytes.len() / size
        );
        // SAFETY: the buffer is this long.
        unsafe { self.device.engine().upload(self.buffer.address, bytes) }
    }
}

impl<'a> AnyView<'a> {
    /// The lengths of its axes.
    pub fn shape(&self) -> &Shape {
        &self.layout.shape
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.tensor.dtype
    }

    /// Waits for the device, and copies the elements into `bytes` in row-major order.
    pub fn read(&self, bytes: &mut [u8]) -> Result<()> {
        let size = self.dtype().size();
        require!(
            bytes.len() == self.shape().elements() * size,
            "the buffer does not fit shape {}",
            self.shape()
        );
        // SAFETY: each length below is that of the view's span, which lies within its tensor.
        let download =
            |to: &mut [u8]| unsafe { self.tensor.device.engine().download(self.address(), to) };
        if self.layout.is_contiguous() {
            return download(bytes);
        }
        let mut span = zeroed_vec(self.layout.span() * size)?;
        download(&mut span)?;
        for (index, element) in bytes.chunks_exact_mut(size).enumerate() {
            element.copy_from_slice(&span[self.layout.position(index) * size..][..size]);
        }
        Ok(())
    }

    pub(crate) fn buffer(&self) -> &'a Arc<Buffer> {
        &self.tensor.buffer
    }

    pub(crate) fn address(&self) -> u64 {
        self.buffer().address + (self.layout.offset * self.dtype().size()) as u64
    }

    pub(crate) fn is_on(&self, device: &Device) -> bool {
        Arc::ptr_eq(&self.buffer().heap, &device.shared.heap)
    }

    /// The address and length of a view that must be contiguous and on `device`.
    pub(crate) fn contiguous_on(&self, device: &Device, user: &str) -> Result<(u64, usize)> {
        require!(
            self.is_on(device),
            "{user}: a tensor belongs to another device: create it on this one"
        );
        require!(
            self.layout.is_contiguous(),
            "{user}: this needs a contiguous view, with no strides or broadcast"
        );
        Ok((self.address(), self.shape().elements() * self.dtype().size()))
    }

    pub(crate) fn allowance(&self, is_writable: bool) -> Allowance {
        let element_bytes = self.dtype().size();
        Allowance {
            address: self.address(),
            bytes: self.layout.span() * element_bytes,
            element_bytes,
            is_writable,
        }
    }
}

/// A vector of zeros, or an error where `vec!` would abort.
pub(crate) fn zeroed_vec<T: Element>(count: usize) -> Result<Vec<T>> {
    let mut zeros = Vec::new();
    zeros.try_reserve_exact(count).map_err(|_| {
        error!(
            OutOfMemory,
            "the host has no room for {} bytes: read a slice at a time",
            count * size_of::<T>()
        )
    })?;
    zeros.resize(count, T::default());
    Ok(zeros)
}

impl<'a> Argument<'a> {
    /// A number passed by value.
    pub fn number<T: Element>(value: T) -> Self {
        Self::Number(T::DTYPE, value.to_raw())
    }

    /// The view, unless this is a number.
    pub fn view(&self) -> Option<&AnyView<'a>> {
        match self {
            Self::Number(..) => None,
            Self::Read(view) | Self::Write(view) => Some(view),
        }
    }
}

impl fmt::Debug for AnyView<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{} on {}", self.dtype(), self.shape(), self.tensor.device.backend())
    }
}

impl fmt::Debug for AnyTensor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.view().fmt(formatter)
    }
}

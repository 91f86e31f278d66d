//! Tensors and views with their element type in Rust's.

use std::{fmt, marker::PhantomData, ops::RangeBounds};

use kfuse_device::Element;

use super::{AnyTensor, AnyView, Argument, Shape, any::zeroed_vec};
use crate::{Device, Error, Result, require};

/// An array on a device, contiguous and row-major. It has up to 8 axes and 2⁴⁰ elements.
///
/// Dropping it is safe at any time: its memory outlives the work that uses it.
pub struct Tensor<T> {
    pub(crate) tensor: AnyTensor,
    element: PhantomData<T>,
}

/// Elements of a tensor to read, with any strides. A stride of 0 broadcasts.
///
/// A view whose rows have unit stride is read by vectors. Any other is slower, and right.
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    pub(crate) view: AnyView<'a>,
    element: PhantomData<&'a T>,
}

/// Elements of a tensor to write, no two of which coincide.
pub struct ViewMut<'a, T> {
    pub(crate) view: AnyView<'a>,
    element: PhantomData<&'a mut T>,
}

impl<T: Element> Tensor<T> {
    /// A copy of `data`, which is in row-major order.
    pub fn from_slice(device: &Device, shape: &[usize], data: &[T]) -> Result<Self> {
        let wanted = Shape::new(shape)?.elements();
        require!(
            wanted == data.len(),
            "shape {shape:?} holds {wanted} elements, but {} were given",
            data.len()
        );
        let mut tensor = Self::try_from(AnyTensor::unfilled(device, T::DTYPE, shape)?)?;
        tensor.write(data)?;
        Ok(tensor)
    }

    /// A tensor of zeros.
    pub fn zeros(device: &Device, shape: &[usize]) -> Result<Self> {
        AnyTensor::filled(device, T::DTYPE, shape, 0)?.try_into()
    }

    /// The lengths of its axes.
    pub fn shape(&self) -> &[usize] {
        &self.tensor.layout.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.tensor.layout.shape.elements()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.tensor.device
    }

    /// Replaces the contents, after the work that is already queued. It does not wait for that work,
    /// unless earlier uploads are still waiting for it: 64 of them, or 16 MiB.
    pub fn write(&mut self, data: &[T]) -> Result<()> {
        self.tensor.write(bytemuck::cast_slice(data))
    }

    /// Waits for the device, and returns the elements.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.view().to_vec()
    }

    /// All of it, to read.
    pub fn view(&self) -> View<'_, T> {
        View { view: self.tensor.view(), element: PhantomData }
    }

    /// All of it, to write.
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut { view: self.tensor.view(), element: PhantomData }
    }

    /// The view that starts at element `offset`, with `strides` counted in elements.
    pub fn strided(
        &self,
        offset: usize,
        shape: &[usize],
        strides: &[usize],
    ) -> Result<View<'_, T>> {
        Ok(View { view: self.tensor.strided(offset, shape, strides)?, element: PhantomData })
    }

    /// As [`Self::strided`], to write. Each stride must step over all that the smaller ones reach.
    pub fn strided_mut(
        &mut self,
        offset: usize,
        shape: &[usize],
        strides: &[usize],
    ) -> Result<ViewMut<'_, T>> {
        let view = self.tensor.strided(offset, shape, strides)?;
        require!(
            view.layout.is_one_to_one(),
            "strides {strides:?} overlap in shape {shape:?}, so the view cannot be written"
        );
        Ok(ViewMut { view, element: PhantomData })
    }
}

macro_rules! view_methods {
    ($view:ident) => {
        impl<T: Element> $view<'_, T> {
            /// The lengths of its axes.
            pub fn shape(&self) -> &[usize] {
                self.view.shape()
            }

            /// The distance between neighbours along each axis, in elements.
            pub fn strides(&self) -> &[usize] {
                &self.view.layout.strides[..self.shape().len()]
            }

            /// The part within `range` along `axis`.
            pub fn slice(mut self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
                self.view.layout = self.view.layout.slice(axis, range)?;
                Ok(self)
            }

            /// The same elements with two axes swapped.
            pub fn transpose(mut self, first: usize, second: usize) -> Result<Self> {
                self.view.layout = self.view.layout.transpose(first, second)?;
                Ok(self)
            }

            /// The same elements in another shape. The view must be contiguous.
            pub fn reshape(mut self, shape: &[usize]) -> Result<Self> {
                self.view.layout = self.view.layout.reshape(shape)?;
                Ok(self)
            }

            /// Waits for the device, and returns the elements in row-major order.
            pub fn to_vec(&self) -> Result<Vec<T>> {
                let mut elements = zeroed_vec(self.view.shape().elements())?;
                self.view.read(bytemuck::cast_slice_mut(&mut elements))?;
                Ok(elements)
            }
        }

        impl<T> fmt::Debug for $view<'_, T> {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                write!(formatter, "{}({:?})", stringify!($view), self.view)
            }
        }
    };
}

view_methods!(View);
view_methods!(ViewMut);

impl<T: Element> View<'_, T> {
    /// The same elements repeated to fill `shape`, by NumPy's rules.
    pub fn broadcast_to(mut self, shape: &[usize]) -> Result<Self> {
        self.view.layout = self.view.layout.broadcast_to(Shape::new(shape)?)?;
        Ok(self)
    }
}

impl<T> fmt::Debug for Tensor<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Tensor({:?})", self.tensor)
    }
}

#[doc(hidden)]
impl<T: Element> TryFrom<AnyTensor> for Tensor<T> {
    type Error = Error;

    fn try_from(tensor: AnyTensor) -> Result<Self> {
        require!(
            tensor.dtype() == T::DTYPE,
            "the tensor holds {}, not {}",
            tensor.dtype(),
            T::DTYPE
        );
        Ok(Self { tensor, element: PhantomData })
    }
}

#[doc(hidden)]
impl<'a, T: Element> TryFrom<AnyView<'a>> for View<'a, T> {
    type Error = Error;

    fn try_from(view: AnyView<'a>) -> Result<Self> {
        require!(view.dtype() == T::DTYPE, "the tensor holds {}, not {}", view.dtype(), T::DTYPE);
        Ok(Self { view, element: PhantomData })
    }
}

impl AnyTensor {
    /// Any part of it, to write, if it holds `T`.
    pub fn typed_mut<T: Element>(
        &mut self,
        offset: usize,
        shape: &[usize],
    ) -> Result<ViewMut<'_, T>> {
        let strides = super::Layout::contiguous(Shape::new(shape)?).strides;
        let View { view, .. } =
            View::<T>::try_from(self.strided(offset, shape, &strides[..shape.len()])?)?;
        Ok(ViewMut { view, element: PhantomData })
    }
}

impl<'a, T: Element> From<&'a Tensor<T>> for View<'a, T> {
    fn from(tensor: &'a Tensor<T>) -> Self {
        tensor.view()
    }
}

impl<'a, T: Element> From<&'a View<'_, T>> for View<'a, T> {
    fn from(view: &'a View<'_, T>) -> Self {
        *view
    }
}

impl<'a, T: Element> From<&'a ViewMut<'_, T>> for View<'a, T> {
    fn from(view: &'a ViewMut<'_, T>) -> Self {
        Self { view: view.view, element: PhantomData }
    }
}

impl<'a, T: Element> From<&'a mut Tensor<T>> for ViewMut<'a, T> {
    fn from(tensor: &'a mut Tensor<T>) -> Self {
        tensor.view_mut()
    }
}

impl<'a, T: Element> From<&'a mut ViewMut<'_, T>> for ViewMut<'a, T> {
    fn from(view: &'a mut ViewMut<'_, T>) -> Self {
        Self { view: view.view, element: PhantomData }
    }
}

impl<'a, T> From<View<'a, T>> for Argument<'a> {
    fn from(view: View<'a, T>) -> Self {
        Self::Read(view.view)
    }
}

impl<'a, T> From<ViewMut<'a, T>> for Argument<'a> {
    fn from(view: ViewMut<'a, T>) -> Self {
        Self::Write(view.view)
    }
}

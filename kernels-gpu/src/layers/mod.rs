//! The layers of the image models. Images are channels-last, and batch norm is its scale and shift.

#[cfg(not(target_arch = "nvptx64"))]
mod reference;

use kfuse::prelude::*;

/// A convolution with batch norm, and perhaps a residual and an activation.
macro_rules! normed {
    ($(#[$doc:meta])* $name:ident($($residual:ident)?) = $convolve:ident, $shape:literal $(, $activation:ident)?) => {
        $(#[$doc])*
        #[pipeline(
            precisions(f32, f16),
            shapes($shape),
            reference = |x, w, scale, shift, $($residual,)? stride, padding| {
                let value = reference::$convolve(x, w, stride, padding) * scale + shift $(+ $residual)?;
                $(let value = reference::$activation(value);)?
                value
            },
        )]
        pub fn $name(
            x: Tensor,
            w: Tensor,
            scale: PerColumn<f32>,
            shift: PerColumn<f32>,
            $($residual: Tensor,)?
            stride: u32,
            #[domain(1..=2)] padding: u32,
        ) -> Tensor {
            let convolved = $convolve(x, w, stride = stride, padding = padding);
            let value = mul_add(convolved, scale, shift);
            $(let value = value + $residual;)?
            $(let value = $activation(value);)?
            value
        }
    };
}

normed! {
    /// A convolution and batch norm.
    conv_bn() = conv2d, "32x56x56x64x64"
}

normed! {
    /// A convolution, batch norm and ReLU.
    conv_bn_relu() = conv2d, "32x56x56x64x64", relu
}

normed! {
    /// A convolution, batch norm and ReLU6.
    conv_bn_relu6() = conv2d, "32x56x56x64x64", relu6
}

normed! {
    /// A convolution, batch norm and SiLU.
    conv_bn_silu() = conv2d, "32x56x56x64x64", silu
}

normed! {
    /// A convolution and batch norm, plus a residual.
    conv_bn_add(residual) = conv2d, "32x56x56x64x64"
}

normed! {
    /// A convolution and batch norm, plus a residual, then ReLU.
    conv_bn_add_relu(residual) = conv2d, "32x56x56x64x64", relu
}

normed! {
    /// A depthwise convolution, batch norm and ReLU6.
    depthwise_bn_relu6() = depthwise_conv2d, "32x56x56x144", relu6
}

normed! {
    /// A depthwise convolution, batch norm and SiLU.
    depthwise_bn_silu() = depthwise_conv2d, "32x56x56x144", silu
}

fn relu6(x: f32) -> f32 {
    clamp(x, 0.0, 6.0)
}

/// The largest of each 3×3 window, at every other pixel.
#[pipeline(precisions(f32, f16), shapes("32x112x112x64"), reference = reference::max_pool)]
pub fn max_pool(x: Tensor) -> Tensor {
    max_pool2d(x, size = 3, stride = 2, padding = 1)
}

/// The mean of each image, as one pixel.
#[pipeline(precisions(f32, f16), shapes("32x56x56x144"), reference = reference::mean_pixel)]
pub fn mean_pixel(x: Tensor) -> Tensor {
    global_mean_pool2d(x)
}

/// `x·wᵀ + bias`.
#[pipeline(precisions(f32, f16), shapes("32x2048x1000"), reference = |x, w, bias| x.matmul(w) + bias)]
pub fn linear(x: Tensor, w: Tensor, bias: PerColumn<f32>) -> Tensor {
    let product: f32 = matmul(x, w);
    product + bias
}

/// The first layer of squeeze-and-excite: `silu(x·wᵀ + bias)`.
#[pipeline(precisions(f32, f16), shapes("32x1152x48"), reference = |x, w, bias| reference::silu(x.matmul(w) + bias))]
pub fn squeeze(x: Tensor, w: Tensor, bias: PerColumn<f32>) -> Tensor {
    let product: f32 = matmul(x, w);
    let biased = product + bias;
    silu(biased)
}

/// The second layer of squeeze-and-excite: `sigmoid(x·wᵀ + bias)`.
#[pipeline(precisions(f32, f16), shapes("32x48x1152"), reference = |x, w, bias| reference::sigmoid(x.matmul(w) + bias))]
pub fn excite(x: Tensor, w: Tensor, bias: PerColumn<f32>) -> Tensor {
    let product: f32 = matmul(x, w);
    let biased = product + bias;
    sigmoid(biased)
}

/// Each image times its own `gate`, which is one pixel.
#[pipeline(precisions(f32, f16), shapes("32x56x56x144"), reference = |x, gate| x * gate)]
pub fn gated(x: Tensor, #[shape(.., 1, 1, _)] gate: Tensor) -> Tensor {
    x * gate
}

//! The image layers in f64.

use kfuse::Exact;

pub use crate::catalogue::reference::silu;

/// How a filter moves over channels-last images.
struct Sweep {
    pixels: Exact,
    /// The height and the width of an image, of the filter and of a result.
    sides: [[usize; 2]; 3],
    stride: usize,
    padding: usize,
}

impl Sweep {
    fn new(x: &Exact, filter: [usize; 2], stride: usize, padding: usize) -> Self {
        let image = [3, 2].map(|back| x.shape()[x.shape().len() - back]);
        let result = [0, 1].map(|axis| (image[axis] + 2 * padding - filter[axis]) / stride + 1);
        Self { pixels: x.clone(), sides: [image, filter, result], stride, padding }
    }

    /// Folds `add(total, column, tap, pixel)` over the taps that lie inside the image.
    fn fold(
        self,
        (columns, start): (usize, f64),
        add: impl Fn(f64, usize, usize, &[f64]) -> f64 + Send + Sync + 'static,
    ) -> Exact {
        let (shape, pixels) = (self.pixels.shape(), self.pixels.to_vec());
        let ([[height, width], filter, result], channels) = (self.sides, shape[shape.len() - 1]);
        let shape = [&shape[..shape.len() - 3], &result, &[columns]].concat();
        Exact::from_positions(&shape, move |row, column| {
            let (image, y, x) =
                (row / result[1] / result[0], row / result[1] % result[0], row % result[1]);
            (0..filter[0] * filter[1]).fold(start, |total, tap| {
                let y = (y * self.stride + tap / filter[1]).wrapping_sub(self.padding);
                let x = (x * self.stride + tap % filter[1]).wrapping_sub(self.padding);
                if y >= height || x >= width {
                    return total;
                }
                let first = ((image * height + y) * width + x) * channels;
                add(total, column, tap, &pixels[first..][..channels])
            })
        })
    }
}

fn whole(number: &Exact) -> usize {
    number.to_vec()[0] as usize
}

fn channels(x: &Exact) -> usize {
    x.shape()[x.shape().len() - 1]
}

pub fn conv2d(x: &Exact, w: &Exact, stride: &Exact, padding: &Exact) -> Exact {
    let (filter, weights) = ([w.shape()[1], w.shape()[2]], w.to_vec());
    let sweep = Sweep::new(x, filter, whole(stride), whole(padding));
    sweep.fold((w.shape()[0], 0.0), move |total, column, tap, pixel| {
        let weights = &weights[(column * filter[0] * filter[1] + tap) * pixel.len()..];
        total + pixel.iter().zip(weights).map(|(value, weight)| value * weight).sum::<f64>()
    })
}

pub fn depthwise_conv2d(x: &Exact, w: &Exact, stride: &Exact, padding: &Exact) -> Exact {
    let (filter, weights) = ([w.shape()[0], w.shape()[1]], w.to_vec());
    let sweep = Sweep::new(x, filter, whole(stride), whole(padding));
    sweep.fold((channels(x), 0.0), move |total, column, tap, pixel| {
        total + pixel[column] * weights[tap * pixel.len() + column]
    })
}

pub fn max_pool(x: &Exact) -> Exact {
    Sweep::new(x, [3, 3], 2, 1)
        .fold((channels(x), f64::NEG_INFINITY), |most, column, _, pixel| most.max(pixel[column]))
}

pub fn mean_pixel(x: &Exact) -> Exact {
    let image = [3, 2].map(|back| x.shape()[x.shape().len() - back]);
    let sum = |total, column: usize, _, pixel: &[f64]| total + pixel[column];
    Sweep::new(x, image, 1, 0).fold((channels(x), 0.0), sum) / (image[0] * image[1]) as f64
}

pub fn relu(x: Exact) -> Exact {
    x.map(|x| x.max(0.0))
}

pub fn relu6(x: Exact) -> Exact {
    x.map(|x| x.clamp(0.0, 6.0))
}

pub fn sigmoid(x: Exact) -> Exact {
    x.map(|x| 1.0 / (1.0 + libm::exp(-x)))
}

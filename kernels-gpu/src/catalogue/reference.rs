//! Functions in f64 that several references share.

use kfuse::Exact;

pub fn relu(x: Exact) -> Exact {
    x.map(|x| x.max(0.0))
}

pub fn silu(x: Exact) -> Exact {
    x.map(|x| x / (1.0 + libm::exp(-x)))
}

/// A picture of `[H, W, C]`, resized bilinearly with the pixels' centres at halves.
pub fn resize(image: &Exact, [height, width]: [usize; 2]) -> Exact {
    let (&[h, w, channels], pixels) = (image.shape(), image.to_vec()) else { panic!("three axes") };
    let weights = |at: usize, to: usize, from: usize| {
        let centre = ((at as f64 + 0.5) * from as f64 / to as f64 - 0.5).max(0.0);
        let (first, share) = (centre as usize, centre - libm::floor(centre));
        [(first, 1.0 - share), ((first + 1).min(from - 1), share)]
    };
    Exact::from_positions(&[height, width, channels], move |pixel, channel| {
        let of_row = |(y, down): (usize, f64)| {
            let taps = weights(pixel % width, width, w);
            taps.map(|(x, across)| down * across * pixels[(y * w + x) * channels + channel])
        };
        weights(pixel / width, height, h).into_iter().flat_map(of_row).sum()
    })
}

/// The standard normal distribution function.
pub fn normal_cdf(x: &Exact) -> Exact {
    x.map(|x| 0.5 * libm::erfc(-x * core::f64::consts::FRAC_1_SQRT_2))
}

pub fn log_sum_exp(x: &Exact) -> Exact {
    let top = x.row_max();
    (x - &top).map(libm::exp).row_sum().map(libm::log) + top
}

pub fn softmax(x: &Exact) -> Exact {
    (x - log_sum_exp(x)).map(libm::exp)
}

/// `x` over its root mean square, taken by `mean`.
pub fn unit_scale(x: &Exact, eps: &Exact, mean: fn(&Exact) -> Exact) -> Exact {
    x / (mean(&(x * x)) + eps).map(libm::sqrt)
}

/// `x` with mean 0 and variance 1, taken by `mean`.
pub fn standardize(x: &Exact, eps: &Exact, mean: fn(&Exact) -> Exact) -> Exact {
    unit_scale(&(x - mean(x)), eps, mean)
}

/// A scan along the last axis.
pub fn along_rows(x: &Exact, step: impl Fn(f64, f64) -> f64) -> Exact {
    x.scan(x.shape().len() - 1, step)
}

/// The numbers that `op::uniform` draws for a shape.
pub fn uniform(shape: &[usize], seed: &Exact) -> Exact {
    let seed = seed.at(0, 0) as u64;
    Exact::from_fn(shape, move |index| kfuse::random::uniform(seed, index as u64).into())
}

/// `count` rows of `width`, each the sum of the rows of `values` that have its number in `index`.
pub fn add_by_index(values: &Exact, index: &Exact, [count, width]: [usize; 2]) -> Exact {
    let (mut sums, index) = (Exact::from_fn(&[count, width], |_| 0.0).to_vec(), index.to_vec());
    for (at, value) in values.to_vec().into_iter().enumerate() {
        sums[index[at / width] as usize * width + at % width] += value;
    }
    Exact::from_fn(&[count, width], move |at| sums[at])
}

/// Gives the 3×3 pixels around an element of `image`, row by row. Beyond an edge they are the nearest.
pub fn neighbourhood(image: &Exact) -> impl Fn(usize) -> [f64; 9] + use<> {
    let mut axes = image.shape().iter().rev().copied();
    let (width, height) = (axes.next().unwrap_or(1), axes.next().unwrap_or(1));
    let pixels = image.to_vec();
    move |index| {
        let (top, row, column) =
            (index / width / height * height, index / width % height, index % width);
        core::array::from_fn(|tap| {
            let row = (row + tap / 3).saturating_sub(1).min(height - 1);
            let column = (column + tap % 3).saturating_sub(1).min(width - 1);
            pixels[(top + row) * width + column]
        })
    }
}

/// The weights for 4-bit `codes`, where `unpack` takes a code, its output and its input.
pub fn int4(
    codes: &Exact,
    unpack: impl Fn(f64, usize, usize) -> f64 + Send + Sync + 'static,
) -> Exact {
    let (shape, codes) = ([codes.shape()[0], 2 * codes.shape()[1]], codes.clone());
    Exact::from_positions(&shape, move |output, input| {
        let code = codes.at(output, input / 2) as u8 >> (input % 2 * 4) & 15;
        unpack(code.into(), output, input)
    })
}

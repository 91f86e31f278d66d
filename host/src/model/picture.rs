//! From a picture to a network's input, as the weights' configuration says.

use std::{fs, path::Path};

use image::{
    ImageReader, Rgb32FImage,
    imageops::{self, FilterType},
};
use kfuse::{Result, lab::read_floats};
use serde::Deserialize;

use super::{bad_input, ensure_room};

const MAX_SIDE: usize = 2048;

/// What timm's `config.json` calls `pretrained_cfg`.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Preparation {
    /// Channels, height and width.
    pub input_size: [usize; 3],
    /// The share of the picture's shorter side that the network sees.
    crop_pct: f64,
    interpolation: Interpolation,
    mean: [f32; 3],
    std: [f32; 3],
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Interpolation {
    Nearest,
    Bilinear,
    Bicubic,
    Lanczos,
}

impl Preparation {
    /// What each model's usual weights ask for.
    pub fn usual(crop_pct: f64) -> Self {
        let (mean, std) = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
        Self {
            input_size: [3, 224, 224],
            crop_pct,
            interpolation: Interpolation::Bicubic,
            mean,
            std,
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Configuration {
            pretrained_cfg: Preparation,
        }
        let misfit = |cause: String| {
            bad_input(format!("{} is not timm's configuration: {cause}", path.display()))
        };
        let text = fs::read(path).map_err(|cause| misfit(cause.to_string()))?;
        let read = serde_json::from_str::<Configuration>(&encoding_rs::UTF_8.decode(&text).0);
        let this = read.map_err(|cause| misfit(cause.to_string()))?.pretrained_cfg;
        let [channels, height, width] = this.input_size;
        let is_sound = (channels, height) == (3, width)
            && (32..=MAX_SIDE).contains(&width)
            && (0.25..=1.0).contains(&this.crop_pct)
            && this.std.iter().all(|&spread| spread > 0.0);
        let limits = "`input_size` must be a square of 32 to 2048 in 3 channels, `crop_pct` 0.25 to 1, and `std` positive";
        is_sound.then_some(this).ok_or_else(|| misfit(limits.into()))
    }

    /// The middle of the picture at `source`, resized and normalised, as `[height, width, 3]`.
    pub fn apply(&self, source: &str) -> Result<Vec<f32>> {
        let (shape, planes) = read_floats(source, "--image")?;
        // An array's scale is unknown, so it is not taken for a picture.
        let format = ImageReader::open(source).and_then(ImageReader::with_guessed_format);
        let is_picture = format.is_ok_and(|reader| reader.format().is_some());
        let (channels, height, width) = match *shape {
            [height @ (1..), width @ (1..)] if is_picture => (1, height, width),
            [3, height @ (1..), width @ (1..)] if is_picture => (3, height, width),
            _ => return Err(bad_input(format!("{source} is no picture: use a PNG or a JPEG"))),
        };
        // Cutting a square first keeps a long thin picture from growing huge.
        let short = height.min(width);
        let (top, left) = ((height - short) / 2, (width - short) / 2);
        // The square, and the rows that resizing keeps between its two passes.
        ensure_room(12 * short * short + 16 * short * 4 * self.input_size[2], "the picture")?;
        let square = Rgb32FImage::from_fn(short as u32, short as u32, |x, y| {
            let pixel = (top + y as usize) * width + left + x as usize;
            [0, 1, 2].map(|channel| planes[channel % channels * height * width + pixel]).into()
        });
        let filter = match self.interpolation {
            Interpolation::Nearest => FilterType::Nearest,
            Interpolation::Bilinear => FilterType::Triangle,
            Interpolation::Bicubic => FilterType::CatmullRom,
            Interpolation::Lanczos => FilterType::Lanczos3,
        };
        let side = self.input_size[2] as u32;
        let outer = (f64::from(side) / self.crop_pct) as u32;
        let (resized, margin) =
            (imageops::resize(&square, outer, outer, filter), (outer - side) / 2);
        let middle = imageops::crop_imm(&resized, margin, margin, side, side).to_image();
        let normalise = |(at, value): (usize, &f32)| (value - self.mean[at % 3]) / self.std[at % 3];
        Ok(middle.iter().enumerate().map(normalise).collect())
    }
}

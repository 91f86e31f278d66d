//! PNG and JPEG. A grey picture is `[height, width]`, and a colour one `[3, height, width]`, so
//! that a stencil runs over each channel.

use std::{io::Cursor, path::Path};

use image::{DynamicImage, ExtendedColorType, ImageDecoder, ImageFormat, ImageReader, ImageResult};
use kfuse_runtime::{Result, Shape, error, require};

use super::{FileArray, Stored};
use crate::array::{Array, ensure_room};

/// The most pixels in a picture: 32,768 on a side.
const MAX_PIXELS: u64 = 1 << 30;
/// Neither format packs more pixels than this in a byte: one-bit PNG at deflate's best is 8,256.
const MAX_PIXELS_PER_BYTE: u64 = 10_000;

pub(super) fn read(path: &Path, length: u64) -> Result<FileArray> {
    let damaged = |cause| error!(Input, "the picture is damaged or cut off: {cause}");
    let open = || -> ImageResult<_> {
        let mut reader = ImageReader::open(path)?.with_guessed_format()?;
        reader.no_limits();
        Ok((reader.format(), reader.into_decoder()?))
    };
    let (format, mut decoder) = open().map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    require!(
        u64::from(width) * u64::from(height)
            <= MAX_PIXELS.min(length.saturating_mul(MAX_PIXELS_PER_BYTE)),
        "it claims {width}×{height} pixels in {length} bytes, and a picture has at most 2^30"
    );
    require!(
        format != Some(ImageFormat::Jpeg) || has_jpeg_end(path),
        "the picture is cut off before its end"
    );
    // The picture and its planes, or its turned copy; a progressive JPEG's decoder takes as much again.
    ensure_room(
        decoder.total_bytes() as usize * if format == Some(ImageFormat::Jpeg) { 4 } else { 2 },
    )?;
    let orientation = decoder.orientation().map_err(damaged)?;
    let mut picture = DynamicImage::from_decoder(decoder).map_err(damaged)?;
    picture.apply_orientation(orientation);

    let (colour, side) = (picture.color(), [picture.height() as usize, picture.width() as usize]);
    let (channels, pixel_bytes) =
        (if colour.has_color() { 3 } else { 1 }, usize::from(colour.bytes_per_pixel()));
    let size = pixel_bytes / usize::from(colour.channel_count());
    let pixels = || picture.as_bytes().chunks_exact(pixel_bytes);
    let planes = (0..channels)
        .flat_map(|channel| pixels().flat_map(move |pixel| &pixel[channel * size..][..size]));
    let mut bytes = Vec::with_capacity(pixels().len() * channels * size);
    bytes.extend(planes);
    Ok(FileArray {
        stored: Stored::Unsigned(size),
        shape: Shape::new(&[if channels == 3 { &[3][..] } else { &[] }, &side].concat())?,
        bytes,
        is_big_endian: cfg!(target_endian = "big"),
        is_column_major: false,
        is_picture: true,
    })
}

/// The JPEG decoder fills a missing end with grey, so this looks for an end marker after a scan.
/// A thumbnail has both too, but comes before the picture's own scan.
fn has_jpeg_end(path: &Path) -> bool {
    let bytes = std::fs::read(path).unwrap_or_default();
    let mut at = 2;
    while let Some(&[0xff, marker, high, low]) = bytes.get(at..at + 4) {
        match marker {
            0xda => break,
            0xff => at += 1,
            _ => at += 2 + usize::from(u16::from_be_bytes([high, low])),
        }
    }
    bytes.get(at..).is_some_and(|scans| scans.windows(2).any(|pair| pair == [0xff, 0xd9]))
}

/// The height and width of `shape` as a picture, and its channels.
pub(crate) fn geometry(name: &str, shape: &Shape) -> Result<(u32, u32, usize)> {
    let sides = 1..=usize::from(u16::MAX);
    match **shape {
        [.., height, width]
            if shape.len() <= 3 && sides.contains(&height) && sides.contains(&width) =>
        {
            let channels = shape.elements() / (height * width);
            require!(
                channels == 1 || channels == 3,
                "`{name}` has {channels} channels, and a picture has 1 or 3: use --format npy"
            );
            Ok((height as u32, width as u32, channels))
        }
        _ => Err(error!(
            Input,
            "`{name}` has shape {shape}, and a picture is [height, width] or [3, height, width], up to 65535 a side: use --format npy"
        )),
    }
}

/// Floats run from 0 for black to 1 for white, and integers to 255; the rest is clipped.
pub(crate) fn encode(name: &str, array: &Array, format: ImageFormat) -> Result<Vec<u8>> {
    let (height, width, channels) = geometry(name, &array.shape)?;
    ensure_room(4 * array.len())?;
    let (scale, plane) = (if array.dtype.is_float() { 255.0 } else { 1.0 }, array.len() / channels);
    let sample = |index: usize| {
        (array.value(index % channels * plane + index / channels) * scale).round() as u8
    };
    let (samples, mut bytes) =
        ((0..array.len()).map(sample).collect::<Vec<u8>>(), Cursor::new(Vec::new()));
    let colour = if channels == 3 { ExtendedColorType::Rgb8 } else { ExtendedColorType::L8 };
    image::write_buffer_with_format(&mut bytes, &samples, width, height, colour, format)
        .map_err(|cause| error!(Fault, "cannot encode `{name}`: {cause}"))?;
    Ok(bytes.into_inner())
}

//! Has the driver describe an array to the tensor memory accelerator.

use std::{ffi::c_void, mem::transmute};

use super::{launch::look_up, status};
use kfuse_runtime::{Result, gpu::TensorMap};

const UINT8: u32 = 0;
const UINT16: u32 = 1;
const NO_INTERLEAVE: u32 = 0;
const SWIZZLE_128: u32 = 3;
const PROMOTE_256: u32 = 3;
const FILL_ZEROS: u32 = 0;

/// `CUtensorMap`.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Encoded([u64; 16]);

/// Both take the result and the array, then what differs, then the steps along each axis and four options.
macro_rules! encoding {
    ($($middle:ty),*) => {
        unsafe extern "C" fn(
            *mut Encoded, u32, u32, u64, *const u64, *const u64, $($middle,)* *const u32, u32, u32, u32, u32,
        ) -> u32
    };
}

type EncodeBoxes = encoding!(*const u32);
type EncodePixels = encoding!(*const i32, *const i32, u32, u32);

pub(super) struct Encoder {
    boxes: EncodeBoxes,
    pixels: EncodePixels,
}

impl Encoder {
    pub fn new() -> Result<Self> {
        let boxes = look_up(c"cuTensorMapEncodeTiled")?;
        let pixels = look_up(c"cuTensorMapEncodeIm2col")?;
        // SAFETY: in CUDA 12.0 the functions have these signatures.
        Ok(unsafe {
            Self {
                boxes: transmute::<*mut c_void, EncodeBoxes>(boxes),
                pixels: transmute::<*mut c_void, EncodePixels>(pixels),
            }
        })
    }

    pub fn encode(&self, map: &TensorMap) -> Result<Encoded> {
        let (mut encoded, rank) = (Encoded::default(), map.lengths.len());
        let (mut pitches, mut steps) = ([map.pitch; 3], [1; 4]);
        for axis in 1..rank - 1 {
            pitches[axis] = pitches[axis - 1] * map.lengths[axis];
        }
        pitches[1] = map.batch_pitch.unwrap_or(pitches[1]);
        let element = if map.piece == 128 { UINT8 } else { UINT16 };
        macro_rules! call {
            ($function:expr, $($middle:expr),*) => {
                // SAFETY: each array has an entry for each axis that the driver reads.
                unsafe {
                    $function(
                        &mut encoded, element, rank as u32, map.address, map.lengths.as_ptr(), pitches.as_ptr(),
                        $($middle,)* steps.as_ptr(), NO_INTERLEAVE, SWIZZLE_128, PROMOTE_256, FILL_ZEROS,
                    )
                }
            };
        }
        let code = if let Some(sweeps) = map.sweeps {
            // How far the filter's first tap goes beyond each end of the image.
            let before = sweeps.map(|sweep| -(sweep.padding as i32));
            let after = sweeps.map(|sweep| sweep.padding as i32 - sweep.reach() as i32);
            [steps[1], steps[2]] = sweeps.map(|sweep| sweep.stride as u32);
            call!(self.pixels, before.as_ptr(), after.as_ptr(), map.piece, map.lines)
        } else {
            let mut lengths = [map.piece, 1, 1, 1];
            lengths[if map.batch_pitch.is_some() { 1 } else { rank - 1 }] = map.lines;
            call!(self.boxes, lengths.as_ptr())
        };
        status::check("cuTensorMapEncode", code).map(|()| encoded)
    }
}

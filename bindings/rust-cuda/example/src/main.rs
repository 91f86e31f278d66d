//! A plain `cust` host. It checks and times the five kernels, and then those of each PTX file that
//! it is given, such as the one that `nvcc --ptx kernels.cu` writes.

use std::{env, error::Error, fs};

use cust::{error::CudaResult, memory::DeviceCopy, prelude::*};
use sha2::{Digest, Sha256};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
/// Checks one kernel of a module, and gives its time in µs.
type Trial = fn(Function, &Stream) -> Result<f32>;

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));
const TRIALS: [(&str, Trial); 5] = [
    ("vector_sum", vector_sum),
    ("tiled_product", tiled_product),
    ("histogram", histogram),
    ("warp_sum", warp_sum),
    ("sha256", sha256),
];
const ELEMENTS: usize = 1 << 26;

fn main() -> Result<()> {
    let _context = cust::quick_init()?;
    let stream = Stream::new(StreamFlags::DEFAULT, None)?;
    let mut modules = vec![Module::from_ptx(PTX, &[])?];
    for path in env::args_os().skip(1) {
        let read = |cause| format!("cannot read {}: {cause}", path.display());
        modules.push(Module::from_ptx(fs::read_to_string(&path).map_err(read)?, &[])?);
    }
    println!("{}: µs in Rust, then in each other module", Device::get_device(0)?.name()?);
    for (name, trial) in TRIALS {
        print!("{name:14}");
        for module in &modules {
            print!("{:10.1}", trial(module.get_function(name)?, &stream)?);
        }
        println!();
    }
    Ok(())
}

/// Launches once, checks `output`, and then gives the median of 15 samples of 10 launches.
fn measure<T: DeviceCopy + Default>(
    (stream, output): (&Stream, &DeviceBuffer<T>),
    is_right: impl Fn(&[T]) -> bool,
    launch: impl Fn() -> CudaResult<()>,
) -> Result<f32> {
    let mut results = vec![T::default(); output.len()];
    launch()?;
    stream.synchronize()?;
    output.copy_to(&mut results)?;
    if !is_right(&results) {
        return Err("the results are wrong".into());
    }
    let (start, end) = (Event::new(EventFlags::DEFAULT)?, Event::new(EventFlags::DEFAULT)?);
    let mut samples = [0.0; 15];
    for sample in &mut samples {
        start.record(stream)?;
        (0..10).try_for_each(|_| launch())?;
        end.record(stream)?;
        end.synchronize()?;
        *sample = end.elapsed_time_f32(&start)? * 100.0;
    }
    samples.sort_by(f32::total_cmp);
    Ok(samples[7])
}

/// Bytes with no pattern, by xorshift.
fn noise(count: usize, mut state: u32) -> Vec<u8> {
    let next = |_| {
        state ^= state << 13;
        state ^= state >> 17;
        state ^= state << 5;
        (state >> 24) as u8
    };
    (0..count).map(next).collect()
}

/// Small whole numbers, whose sums are exact in any order.
fn floats(count: usize, seed: u32) -> Vec<f32> {
    noise(count, seed).into_iter().map(|byte| f32::from(byte % 5) - 2.0).collect()
}

fn vector_sum(kernel: Function, stream: &Stream) -> Result<f32> {
    let (a, b, n) = (floats(ELEMENTS, 1), floats(ELEMENTS, 2), ELEMENTS);
    let (left, right, c) =
        (a.as_slice().as_dbuf()?, b.as_slice().as_dbuf()?, DeviceBuffer::<f32>::zeroed(n)?);
    let (left, right, out) = (left.as_device_ptr(), right.as_device_ptr(), c.as_device_ptr());
    measure(
        (stream, &c),
        |c| (0..n).all(|i| c[i] == a[i] + b[i]),
        // SAFETY: all three arrays have `n` elements.
        || unsafe { launch!(kernel<<<n as u32 / 256, 256, 0, stream>>>(left, n, right, n, out)) },
    )
}

fn tiled_product(kernel: Function, stream: &Stream) -> Result<f32> {
    let (n, cells, tiles) = (2048usize, 2048 * 2048usize, 2048 / 16);
    let (a, b) = (floats(cells, 1), floats(cells, 2));
    let (left, right, c) =
        (a.as_slice().as_dbuf()?, b.as_slice().as_dbuf()?, DeviceBuffer::<f32>::zeroed(cells)?);
    let (left, right, out) = (left.as_device_ptr(), right.as_device_ptr(), c.as_device_ptr());
    let expected = |at: usize| (0..n).map(|i| a[at / n * n + i] * b[i * n + at % n]).sum::<f32>();
    measure(
        (stream, &c),
        |c| (0..cells).step_by(397).all(|at| c[at] == expected(at)),
        // SAFETY: blocks are 16×16, and all three arrays are `n` × `n`.
        || unsafe {
            launch!(kernel<<<(tiles, tiles), (16, 16), 0, stream>>>(left, cells, right, cells, out, n, n, n))
        },
    )
}

fn histogram(kernel: Function, stream: &Stream) -> Result<f32> {
    let (bytes, mut expected) = (noise(ELEMENTS, 1), [0; 256]);
    bytes.iter().for_each(|&byte| expected[usize::from(byte)] += 1);
    let (input, bins) = (bytes.as_slice().as_dbuf()?, DeviceBuffer::<u32>::zeroed(256)?);
    let (input, out) = (input.as_device_ptr(), bins.as_device_ptr());
    measure(
        (stream, &bins),
        |bins| bins == expected,
        // SAFETY: there are 256 threads in a block, and 256 bins.
        || unsafe { launch!(kernel<<<1024, 256, 0, stream>>>(input, ELEMENTS, out)) },
    )
}

fn warp_sum(kernel: Function, stream: &Stream) -> Result<f32> {
    let x = floats(ELEMENTS, 1);
    let (input, total) = (x.as_slice().as_dbuf()?, DeviceBuffer::<f32>::zeroed(1)?);
    let (input, out) = (input.as_device_ptr(), total.as_device_ptr());
    measure(
        (stream, &total),
        |total| total == [x.iter().sum::<f32>()],
        // SAFETY: blocks hold whole warps, and the total has one element.
        || unsafe { launch!(kernel<<<1024, 256, 0, stream>>>(input, ELEMENTS, out)) },
    )
}

fn sha256(kernel: Function, stream: &Stream) -> Result<f32> {
    let (bytes, n) = (noise(ELEMENTS, 1), ELEMENTS / 64);
    let (input, digests) = (bytes.as_slice().as_dbuf()?, DeviceBuffer::<u8>::zeroed(32 * n)?);
    let (input, out) = (input.as_device_ptr(), digests.as_device_ptr());
    let expected = |i: usize| Sha256::digest(&bytes[64 * i..][..64]);
    measure(
        (stream, &digests),
        |digests| (0..n).step_by(97).all(|i| digests[32 * i..][..32] == expected(i)[..]),
        // SAFETY: there is a digest for each message.
        || unsafe { launch!(kernel<<<n as u32 / 128, 128, 0, stream>>>(input, n, out)) },
    )
}
